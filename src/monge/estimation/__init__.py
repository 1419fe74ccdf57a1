"""Fitting models to data under transport losses."""

from monge.estimation.barycentric import Dictionary, barycentric_coordinates, dictionary
from monge.estimation.mixtures import mixture_weights
from monge.estimation.parametric import fit
from monge.estimation.search import Fit

__all__ = ["Dictionary", "Fit", "barycentric_coordinates", "dictionary", "fit", "mixture_weights"]
