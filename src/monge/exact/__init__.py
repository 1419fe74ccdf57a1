"""Exact transport: the one network simplex, and where its arcs come from."""
