"""Where mass can sit, and what moving it costs. The only layer that chooses kernels."""

import sys
from typing import Any

from monge.geometry.graph import Graph
from monge.geometry.grid import Grid
from monge.geometry.matrix import DenseMatrix, SparseMatrix
from monge.geometry.points import Points
from monge.geometry.protocol import Geometry

__all__ = ["Geometry", "Graph", "Grid", "Points", "as_geometry"]


def as_geometry(geometry: Any, copy: bool = True) -> Geometry:
    """The geometry itself, or that of a cost matrix. A result that reads the costs later needs `copy`."""
    if isinstance(geometry, Geometry):
        return geometry
    sparse = sys.modules.get("scipy.sparse")
    return SparseMatrix(geometry) if sparse and sparse.issparse(geometry) else DenseMatrix.checked(geometry, copy)
