"""Optimal transport and Wasserstein barycenters. Every function takes a geometry first, then the masses."""

import importlib
from typing import Any

from monge import estimation, flows, gaussian, quantum
from monge.barycenters.fixed import barycenter
from monge.barycenters.free import free_barycenter
from monge.barycenters.means import euclidean_mean, pooled_mean, symmetric_kl_mean
from monge.barycenters.result import Barycenter
from monge.continuous.barycenter import brenier_barycenter
from monge.continuous.beckmann import Beckmann, beckmann
from monge.continuous.brenier import Brenier, brenier
from monge.continuous.dynamic import Path, benamou_brenier
from monge.continuous.maps import push_forward
from monge.continuous.quantize import quantize
from monge.continuous.ranks import Quantiles
from monge.continuous.sampled import semidiscrete_sampled
from monge.continuous.semidiscrete import Semidiscrete, semidiscrete
from monge.core.errors import ConvergenceError, ConvergenceWarning
from monge.core.iteration import Progress
from monge.core.tracing import grad
from monge.geometry import Graph, Grid, Mesh, Points
from monge.gromov.barycenter import gromov_barycenter
from monge.gromov.result import Alignment
from monge.gromov.solve import gromov_wasserstein
from monge.losses.cumulative import cramer_distance, kolmogorov_smirnov
from monge.losses.dual_norms import dudley_norm, flat_norm, witness
from monge.losses.fisher_rao import wasserstein_fisher_rao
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
    "Alignment",
    "Barycenter",
    "Beckmann",
    "Brenier",
    "Cloud",
    "ConvergenceError",
    "ConvergenceWarning",
    "Entropy",
    "Graph",
    "Grid",
    "Mesh",
    "Neighbours",
    "Path",
    "Plan",
    "Points",
    "Progress",
    "Quantiles",
    "Scaling",
    "Semidiscrete",
    "Transport",
    "assign",
    "barycenter",
    "beckmann",
    "benamou_brenier",
    "brenier",
    "brenier_barycenter",
    "c_transform",
    "cramer_distance",
    "dudley_norm",
    "estimation",
    "euclidean_mean",
    "flat_norm",
    "flows",
    "free_barycenter",
    "gaussian",
    "glue",
    "grad",
    "gromov_barycenter",
    "gromov_wasserstein",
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
    "push_forward",
    "quantile",
    "quantize",
    "quantum",
    "scale_matrix",
    "semidiscrete",
    "semidiscrete_sampled",
    "sinkhorn_divergence",
    "sliced_wasserstein",
    "solve",
    "split_permutations",
    "symmetric_kl_mean",
    "transfer_color",
    "wasserstein",
    "wasserstein_fisher_rao",
    "witness",
]


def __getattr__(name: str) -> Any:
    """The modules that need other packages are imported at their first use."""
    if name not in ("estimators", "io", "plot"):
        raise AttributeError(f"module 'monge' has no attribute {name!r}")
    return importlib.import_module(f"monge.{name}")
