"""Each gradient rule, once, in NumPy."""
