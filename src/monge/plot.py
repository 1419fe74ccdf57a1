"""Pictures of results. Each function draws on `ax`, or on Matplotlib's current axes, and returns those axes.

Further keywords go to the Matplotlib call that draws the main thing.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from monge.barycenters.result import Barycenter
from monge.continuous.beckmann import Beckmann
from monge.continuous.brenier import Brenier
from monge.continuous.ranks import Quantiles
from monge.continuous.semidiscrete import Semidiscrete
from monge.core.arrays import Array, ArrayLike, to_numpy
from monge.core.extras import require
from monge.core.iteration import Progress
from monge.geometry import Grid, Mesh, Points
from monge.transport.result import Transport

_collections = require("matplotlib.collections", "plot", "monge.plot")
SOURCE, TARGET = "tab:blue", "tab:orange"
# The most links in a plan, and the most arrows along a side of a grid.
MOST_LINKS, MOST_ARROWS = 20_000, 24


def _axes(ax: Any, **options: Any) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.gcf().add_subplot(**options) if options else pyplot.gca()


def _plain(values: ArrayLike) -> Array:
    return to_numpy("values", values)[0]


def _geometry(result: Any) -> Any:
    if not isinstance(result, Transport) or result._batch_shape:
        raise ValueError("this draws one result of solve on detached arrays; from a batch, pick one as in `result[0]`")
    return result._solutions[0].coupling.geometry


def _in_the_plane(geometry: Any) -> tuple[Array, Array] | None:
    """Both clouds as they are drawn, with longitude across."""
    if not isinstance(geometry, Points) or geometry.x.shape[1] != 2:
        return None
    way = -1 if geometry.metric == "haversine" else 1
    return geometry.x[:, ::way], geometry.y[:, ::way]


def _image(ax: Any, grid: Grid, values: Array, **options: Any) -> None:
    (top, left), (height, width) = grid.origin - grid.spacing / 2, grid.spacing * grid.dimensions
    ax.imshow(values, extent=(left, left + width, top + height, top), **options)


def _dots(ax: Any, points: Array, masses: Array, **options: Any) -> None:
    size = min(30, 3000 / len(masses) + 1) * masses / (masses.mean() or 1)
    ax.scatter(*points.T, **{"s": size, "linewidths": 0} | options)
    ax.set_aspect("equal")


def plan(result: Transport, ax: Any = None, **options: Any) -> Any:
    """Links between two clouds in the plane, as dark as their masses; for other geometries, the matrix."""
    geometry, ax = _geometry(result), _axes(ax)
    if (clouds := _in_the_plane(geometry)) is None:
        ax.imshow(_plain(result.plan.toarray()), **{"cmap": "Greys", "aspect": "auto"} | options)
        ax.set(xlabel="target", ylabel="source")
        return ax
    links = result.plan.tosparse(float(result.mass) * 1e-3 / max(geometry.shape) if result.eps else 0).tocoo()
    kept = np.argsort(links.data)[-MOST_LINKS:]
    ends = np.stack([clouds[0][links.row[kept]], clouds[1][links.col[kept]]], 1)
    shade = {"alpha": 0.8 * links.data[kept] / links.data.max()} if len(kept) else {}
    ax.add_collection(_collections.LineCollection(ends, **{"color": "0.2", "linewidth": 0.7} | shade | options))
    for cloud, axis, colour in zip(clouds, (1, 0), (SOURCE, TARGET), strict=True):
        _dots(ax, cloud, _plain(result.plan.sum(axis)), color=colour, zorder=3)
    return ax


def arrows(grid: Grid, vectors: ArrayLike, masses: ArrayLike, ax: Any = None, **options: Any) -> Any:
    """Vectors (*shape, 2) over the masses on a 2-D grid, at some of the cells that have mass."""
    ax, masses, step = _axes(ax), _plain(masses), max(grid.dimensions) // MOST_ARROWS + 1
    some = np.s_[step // 2 :: step, step // 2 :: step]
    held = masses[some] > 1e-3 * masses.max()
    starts, moves = grid.points.x.reshape(*grid.dimensions, 2)[some][held], _plain(vectors)[some][held]
    _image(ax, grid, masses, cmap="Blues")
    ax.quiver(*starts.T[::-1], *moves.T[::-1], **{"angles": "xy", "scale_units": "xy", "scale": 1} | options)
    return ax


def map(result: Transport | Brenier, ax: Any = None, **options: Any) -> Any:
    """An arrow from each source bin to its mean destination; on a line, the map's graph."""
    geometry, places, ax = (
        result._grid if isinstance(result, Brenier) else _geometry(result),
        _plain(result.map()),
        _axes(ax),
    )
    points = geometry.points if isinstance(geometry, Grid) else geometry
    if points.x.shape[1] == 1:
        order = np.argsort(points.x[:, 0])
        ax.plot(points.x[order, 0], places.ravel()[order], **options)
        ax.set(xlabel="source", ylabel="destination")
    elif (clouds := _in_the_plane(points)) is None:
        raise ValueError(f"a map can be drawn in 1-D or 2-D, not in {points.x.shape[1]}-D")
    elif isinstance(geometry, Grid):
        moves, masses = (
            places - points.x.reshape(places.shape),
            result._ends[0][0] if isinstance(result, Brenier) else _plain(result.plan.sum(1)),
        )
        arrows(geometry, moves, masses.reshape(geometry.dimensions), ax, **options)
    elif isinstance(result, Transport):
        moves = (places - points.x)[:, :: -1 if points.metric == "haversine" else 1]
        _dots(ax, clouds[1], _plain(result.plan.sum(0)), color=TARGET)
        ax.quiver(
            *clouds[0].T, *moves.T, **{"angles": "xy", "scale_units": "xy", "scale": 1, "color": SOURCE} | options
        )
    return ax


def potentials(result: Transport, ax: Any = None, *, side: str = "f", **options: Any) -> Any:
    """The potential "f" on the source or "g" on the target: a picture, coloured points, a surface or a curve."""
    if side not in ("f", "g"):
        raise ValueError(f"side must be 'f' or 'g', not {side!r}")
    geometry, values = _geometry(result), _plain(getattr(result, side))
    if isinstance(mesh := getattr(geometry, "paths", geometry), Mesh):
        return surface(mesh, values, ax, **options)
    ax = _axes(ax)
    if values.ndim > 2:
        raise ValueError(f"a potential can be drawn in 1-D or 2-D, not in {values.ndim}-D")
    if values.ndim == 2:
        _image(ax, geometry, values, **options)
    elif clouds := _in_the_plane(geometry):
        _dots(ax, clouds[side == "g"], np.ones(len(values)), c=values, **options)
    else:
        x = geometry.positions(int(side == "g"))[:, 0] if geometry.on_a_line else np.arange(len(values))
        ax.plot(np.sort(x), values[np.argsort(x)], **{"label": side} | options)
    return ax


def barycenters(result: Barycenter, ax: Any = None, **options: Any) -> Any:
    """A barycenter, or a batch with one or two axes as a row or a grid of them. Curves on a line are overlaid."""
    batch, masses, ax = result._batch_shape, _plain(result.masses), _axes(ax)
    shape, (rows, columns) = masses.shape[len(batch) :], (1, 1, *batch)[-2:]
    points = None if result.points is None else _plain(result.points)
    points = (
        points[..., None] if points is not None and points.shape == masses.shape and points.shape[-1] > 2 else points
    )
    if len(batch) > 2 or len(shape) > 2 or (len(shape) == 1 and points is not None and points.shape[-1] > 2):
        raise ValueError("this draws barycenters in 1-D or 2-D, with up to two batch axes; `surface` draws a mesh")
    masses = masses.reshape(rows, columns, *shape)
    if len(shape) == 2:
        tiles = masses / masses.max((2, 3), keepdims=True)
        ax.imshow(tiles.transpose(0, 2, 1, 3).reshape(rows * shape[0], -1), **{"cmap": "Greys"} | options)
        ax.set_axis_off()
        return ax
    points = np.arange(shape[0])[:, None] if points is None else points
    points = np.broadcast_to(points, batch + points.shape[-2:]).reshape(*masses.shape, -1)
    for row, column in np.ndindex(rows, columns):
        x, a = points[row, column], masses[row, column]
        if x.shape[1] == 1:
            ax.plot(np.sort(x[:, 0]), a[np.argsort(x[:, 0])], **options)
        else:
            _dots(ax, x + 1.1 * np.ptp(points, axis=(0, 1, 2)) * [column, -row], a, **{"color": SOURCE} | options)
    return ax


def surface(mesh: Mesh, values: ArrayLike, ax: Any = None, **options: Any) -> Any:
    """Values on a mesh's vertices. A mesh in space needs axes with `projection="3d"`."""
    if (values := _plain(values)).shape != mesh.shapes[0]:
        raise ValueError(f"values has shape {values.shape}, but the mesh has {mesh.shape[0]} vertices")
    if mesh.vertices.shape[1] == 2:
        (ax := _axes(ax)).tripcolor(*mesh.vertices.T, values, triangles=mesh.faces, **{"shading": "gouraud"} | options)
        ax.set_aspect("equal")
        return ax
    if (ax := _axes(ax, projection="3d")).name != "3d":
        raise ValueError("a mesh in space needs axes made with projection='3d'")
    from mpl_toolkits.mplot3d.art3d import Poly3DCollection

    options = {"array": values[mesh.faces].mean(1), "linewidth": 0, "antialiased": False} | options
    ax.add_collection3d(Poly3DCollection(mesh.vertices[mesh.faces], **options))
    ax.auto_scale_xyz(*mesh.vertices.T)
    ax.set_aspect("equal")
    ax.set_axis_off()
    return ax


def cells(result: Semidiscrete, ax: Any = None, **options: Any) -> Any:
    """Laguerre cells in the plane, with their centroids."""
    if (centroids := _plain(result.centroids)).shape[1:] != (2,):
        raise ValueError("cells can be drawn only in 2-D")
    outlines = _collections.PolyCollection(
        result.cells, **{"facecolor": "none", "edgecolor": "0.3", "linewidth": 0.6} | options
    )
    (ax := _axes(ax)).add_collection(outlines)
    _dots(ax, centroids, _plain(result.cell_masses), color=SOURCE)
    return ax


def ranks(quantiles: Quantiles, ax: Any = None, **options: Any) -> Any:
    """A sample in the plane, coloured by how far each point's rank is from the centre of the square."""
    if (found := _plain(quantiles.ranks)).shape[1:] != (2,):
        raise ValueError("ranks can be drawn only in 2-D")
    _dots(ax := _axes(ax), quantiles._sample.x, np.ones(len(found)), c=np.abs(found - 0.5).max(1), **options)
    return ax


def flow(result: Beckmann, ax: Any = None, **options: Any) -> Any:
    """Beckmann's flow as arrows over its potential, on a 2-D grid or a mesh."""
    geometry, vectors, potential = result._geometry, _plain(result.flow), _plain(result.potential)
    lengths = np.linalg.norm(vectors, axis=-1)
    if isinstance(geometry, Mesh):
        ax, some = surface(geometry, potential, ax), np.argsort(lengths)[: -(MOST_ARROWS**2) : -1]
        moves = vectors[some] * np.ptp(geometry.vertices) / (MOST_ARROWS * lengths.max() or 1)
        ax.quiver(*geometry.vertices[geometry.faces[some]].mean(1).T, *moves.T, **{"color": "black"} | options)
    elif potential.ndim == 2:
        reach = 2 * (geometry.spacing * geometry.dimensions).max() / (MOST_ARROWS * lengths.max() or 1)
        ax = arrows(geometry, vectors * reach * geometry.spacing / geometry.spacing.max(), lengths, ax, **options)
        ax.images[-1].set(data=potential, cmap="coolwarm", clim=(potential.min(), potential.max()))
    else:
        raise ValueError("a flow on a grid can be drawn only in 2-D")
    return ax


def frames(result: Any, ax: Any = None, *, count: int = 6, **options: Any) -> Any:
    """Masses over time, from `benamou_brenier` or `flows.jko`: pictures side by side, or curves on a line."""
    masses, ax = _plain(result.masses), _axes(ax)
    masses = masses[np.linspace(0, len(masses) - 1, min(count, len(masses))).round().astype(int)]
    if masses.ndim == 2:
        ax.plot(masses.T, **options)
    elif masses.ndim == 3:
        gaps = np.pad(masses, ((0, 0), (0, 0), (0, 1)), constant_values=np.nan)
        ax.imshow(np.hstack(list(gaps))[:, :-1], **{"cmap": "magma"} | options)
        ax.set_axis_off()
    else:
        raise ValueError("frames can be drawn in 1-D or 2-D")
    return ax


def convergence(history: Sequence[Progress], ax: Any = None, **options: Any) -> Any:
    """The error at each iteration, from `progress=history.append`. Faint lines mark where eps falls."""
    if not history:
        raise ValueError("history is empty; fill it by solving with progress=history.append")
    (_, errors, eps, _), ax = np.array(history, float).T, _axes(ax)
    ax.semilogy(np.arange(1, len(errors) + 1), errors, **options)
    for stage in np.flatnonzero(np.diff(eps) < 0):
        ax.axvline(stage + 1.5, color="0.85", zorder=0)
    ax.set(xlabel="iteration", ylabel="error")
    return ax
