"""Optimal transport and Wasserstein barycenters. Every function takes a geometry first, then the masses."""

import importlib
from typing import Any

from monge import gaussian
from monge.barycenters.fixed import barycenter
from monge.barycenters.free import free_barycenter
from monge.barycenters.means import euclidean_mean, pooled_mean, symmetric_kl_mean
from monge.barycenters.result import Barycenter
from monge.core.errors import ConvergenceError, ConvergenceWarning
from monge.core.iteration import Progress
from monge.core.tracing import grad
from monge.geometry import Graph, Grid, Mesh, Points
from monge.losses.cumulative import cramer_distance, kolmogorov_smirnov
from monge.losses.dual_norms import dudley_norm, flat_norm, witness
from monge.losses.mmd import mmd
from monge.losses.padding import pad
from monge.losses.phi import Entropy, phi_divergence, phi_dual
from monge.losses.sinkhorn import sinkhorn_divergence
from monge.matrices.nearest import Neighbours, nearest
from monge.matrices.pairwise import pairwise
from monge.transport.algebra import glue, split_permutations
from monge.transport.assignment import assign
from monge.transport.colour import transfer_color
from monge.transport.distance import sliced_wasserstein, wasserstein
from monge.transport.paths import Cloud
from monge.transport.plan import Plan
from monge.transport.quantiles import monotone_map, quantile
from monge.transport.result import Transport
from monge.transport.scaling import Scaling, scale_matrix
from monge.transport.solve import solve
from monge.transport.transform import c_transform, legendre_transform

__version__ = "0.1.0"

__all__ = [
    "Barycenter",
    "Cloud",
    "ConvergenceError",
    "ConvergenceWarning",
    "Entropy",
    "Graph",
    "Grid",
    "Mesh",
    "Neighbours",
    "Plan",
    "Points",
    "Progress",
    "Scaling",
    "Transport",
    "assign",
    "barycenter",
    "c_transform",
    "cramer_distance",
    "dudley_norm",
    "euclidean_mean",
    "flat_norm",
    "free_barycenter",
    "gaussian",
    "glue",
    "grad",
    "kolmogorov_smirnov",
    "legendre_transform",
    "mmd",
    "monotone_map",
    "nearest",
    "pad",
    "pairwise",
    "phi_divergence",
    "phi_dual",
    "pooled_mean",
    "quantile",
    "scale_matrix",
    "sinkhorn_divergence",
    "sliced_wasserstein",
    "solve",
    "split_permutations",
    "symmetric_kl_mean",
    "transfer_color",
    "wasserstein",
    "witness",
]


def __getattr__(name: str) -> Any:
    """The modules that need other packages are imported at their first use."""
    if name not in ("estimators", "io", "plot"):
        raise AttributeError(f"module 'monge' has no attribute {name!r}")
    return importlib.import_module(f"monge.{name}")
