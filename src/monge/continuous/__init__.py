"""Transport of densities: to points, between grids, as a flow, and over time."""
