"""The one scaling loop, with its marginal rules, annealing and acceleration."""
