"""Where mass can sit, and what moving it costs. The only layer that chooses kernels."""

import sys
from typing import Any

from monge.core.arrays import refuse_traced
from monge.geometry.graph import Graph
from monge.geometry.grid import Grid
from monge.geometry.matrix import DenseMatrix, SparseMatrix
from monge.geometry.mesh import Mesh
from monge.geometry.network import Network
from monge.geometry.points import Points
from monge.geometry.protocol import Geometry

__all__ = ["Geometry", "Graph", "Grid", "Mesh", "Network", "Points", "as_geometry"]


def as_geometry(geometry: Any, copy: bool = True, exact: bool = False) -> Geometry:
    """The geometry itself, or that of a cost matrix. A result that reads the costs later needs `copy`."""
    if isinstance(geometry, Network):
        if exact and geometry.distance == "heat":
            raise ValueError("distance='heat' needs a positive eps; exact transport takes distance='geodesic'")
        return geometry.solved_as
    if isinstance(geometry, Geometry):
        if geometry.traced_arrays:
            refuse_traced("geometry", geometry)
            return geometry.detached()  # type: ignore[attr-defined]
        return geometry
    sparse = sys.modules.get("scipy.sparse")
    return SparseMatrix(geometry) if sparse and sparse.issparse(geometry) else DenseMatrix.checked(geometry, copy)
