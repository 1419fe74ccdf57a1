"""Transport between two measures: the entry points, and their results."""
