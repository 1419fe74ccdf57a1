"""Gromov-Wasserstein: matching spaces by the costs within each."""
