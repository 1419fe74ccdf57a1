"""Optimal transport and Wasserstein barycenters. Every function takes a geometry first, then the masses."""

from monge.barycenters.fixed import barycenter
from monge.barycenters.result import Barycenter
from monge.core.errors import ConvergenceError, ConvergenceWarning
from monge.core.iteration import Progress
from monge.geometry import Grid, Points
from monge.losses.sinkhorn import sinkhorn_divergence
from monge.transport.plan import Plan
from monge.transport.result import Transport
from monge.transport.scaling import Scaling, scale_matrix
from monge.transport.solve import solve
from monge.transport.transform import c_transform

__version__ = "0.1.0"

__all__ = [
    "Barycenter",
    "ConvergenceError",
    "ConvergenceWarning",
    "Grid",
    "Plan",
    "Points",
    "Progress",
    "Scaling",
    "Transport",
    "barycenter",
    "c_transform",
    "scale_matrix",
    "sinkhorn_divergence",
    "solve",
]
