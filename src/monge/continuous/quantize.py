"""`quantize`: the few points that are nearest to a measure."""

import contextlib
import math
from functools import cache, partial
from typing import Any

import numpy as np

from monge.barycenters.descent import Atoms
from monge.barycenters.free import free_barycenter
from monge.barycenters.result import Average, Barycenter
from monge.continuous.diagram import Domain, Laguerre
from monge.continuous.grids import check_grid, draw, read_densities
from monge.core import checks, pool
from monge.core.arrays import Array, ArrayLike
from monge.core.extras import require
from monge.core.iteration import Control, ProgressOption
from monge.core.memory import require_memory
from monge.geometry import Grid, Points
from monge.kernels.cpu import clustering

# Each point moves this many times the way to its centroid. Anything under 2 lowers the cost.
OVERSHOOT = 1.7
# Seeds drawn between returns to Python, and the atoms that stand for a density on a line.
SEEDS_AT_A_TIME, LINE_ATOMS = 256, 2**14
PATIENCE = 20_000


def _on_a_line(x: Array, a: Array, size: int) -> Atoms:
    """The global optimum, by dynamic programming over the sorted distinct points."""
    x, owners = np.unique(x[a > 0], return_inverse=True)
    a, size = np.bincount(owners, a[a > 0]), min(size, len(x))
    require_memory(4 * size * len(x), "this quantisation", "Bin the points first.")
    masses, moments = (np.append(0, np.cumsum(terms)) for terms in (a, a * (x - a @ x)))
    best, starts, cuts = np.append(0, np.full(len(x), -np.inf)), np.empty((size, len(masses)), np.int32), [len(x)]
    for row in starts:
        clustering.add_cluster(masses, moments, best.copy(), best, row)
    for row in starts[::-1]:
        cuts.insert(0, row[cuts[0]])
    shares = np.add.reduceat(a, cuts[:-1])
    centres = np.add.reduceat(a * x, cuts[:-1]) / shares
    return Atoms(centres[:, None], shares, float(a @ np.square(x - centres.repeat(np.diff(cuts)))), gap=0.0)


@cache
def _thread_pools() -> Any:
    return require("threadpoolctl", "sklearn", "Quantising samples").ThreadpoolController()


def _fitted(model: Any, x: Array, a: Array) -> Atoms:
    with contextlib.ExitStack() as stack:
        if pool.forked():  # OpenMP would wait for ever for its parent's threads
            stack.enter_context(_thread_pools().limit(limits=1, user_api="openmp"))
        model.fit(x, sample_weight=a)
    centres, shares = model.cluster_centers_, np.bincount(model.labels_, a, model.n_clusters)
    moments = np.column_stack([np.bincount(model.labels_, a * axis, len(shares)) for axis in x.T])
    gain = np.square(moments - shares[:, None] * centres).sum(1) @ (1 / np.maximum(shares, 1e-300))
    return Atoms(centres, shares, model.inertia_, gain / max(model.inertia_, 1e-12 * x.var(0).sum(), 1e-300))


def _of_samples(x: Array, a: Array, size: int, control: Control, random: np.random.Generator) -> Atoms:
    x, a, most = x[a > 0], a[a > 0], int(min(control.max_iter, PATIENCE))
    if len(set(x[: 4 * size, 0].tolist())) < size and len(np.unique(x[:, 0])) < size:  # too few distinct points?
        x, owners = np.unique(x, axis=0, return_inverse=True)
        a = np.bincount(owners, a)
    k_means = require("sklearn.cluster", "sklearn", "Quantising samples").KMeans
    model = k_means(min(size, len(x)), max_iter=most, tol=control.tol, random_state=random.integers(2**31))
    atoms, control.n_iter = _fitted(model, x, a), model.n_iter_
    if atoms.error > control.tol > 0 and control.n_iter < most:  # its own test is against the samples' variance
        atoms = _fitted(model.set_params(init=atoms.points, tol=0, max_iter=most - control.n_iter), x, a)
        control.n_iter += model.n_iter_
    return atoms


def _seeds(domain: Domain, size: int, equal: bool, random: np.random.Generator) -> Array:
    if equal:
        return draw(domain.grid, domain.masses, size, random)
    if domain.dimension == 1:
        parts = math.ceil(max(LINE_ATOMS, 16 * size) / np.count_nonzero(domain.masses))
        x = (np.arange(parts * domain.masses.size) + 0.5) / (parts * domain.masses.size) - 0.5
        return _on_a_line(x, domain.masses.repeat(parts) / parts, size).points
    samples = draw(domain.grid, domain.masses, 4 * size + 2000, random)
    axes, costs = samples.T.copy(), np.full(len(samples), 9.0)
    dice = np.array_split(random.random(size), 1 + size // SEEDS_AT_A_TIME)
    return samples[np.concatenate([clustering.spread_seeds(axes, costs, some) for some in dice])]


def _lloyd(domain: Domain, points: Array, equal: bool, control: Control) -> Atoms:
    """Move the points towards the centroids of their cells, which are Voronoi's or else have equal masses."""
    size, weights, error = len(points), np.zeros(len(points)), 1.0
    while True:
        cells = Laguerre(domain, points)
        diagram, value, balance = cells.diagram(weights[cells.order]), 0.0, 0.0
        if equal:
            wanted = np.full(size, 1 / size)
            if diagram.sums[:, 4].min() < 1e-12:
                diagram = cells.first_diagram(wanted)
            diagram, balance = cells.balance(
                wanted, diagram, Control(1, None, False), 1e-6 if error < 2 * control.tol else min(1e-2, error)
            )
            value = diagram.weights @ (wanted - diagram.sums[:, 0])
        masses, moves = diagram.sums[:, 0], cells.centroids(diagram) - cells.points
        value, control.n_iter = value + cells.cost(diagram), control.n_iter + 1
        error = float(masses @ np.square(moves).sum(1)) / value
        control.tell_error(error)
        if (error <= control.tol and balance <= 1e-6) or control.n_iter >= min(control.max_iter, PATIENCE):
            return Atoms(
                domain.centre + domain.unit * cells.points,
                wanted if equal else masses,
                domain.unit**2 * value,
                max(error, balance),
            )
        points, weights = cells.points + moves * (1 if equal else OVERSHOOT), diagram.weights * (error < 0.3)


def quantize(
    geometry: Grid | Points,
    masses: ArrayLike | None = None,
    *,
    size: int,
    equal_masses: bool = False,
    seed: Any = 0,
    tol: float = 1e-4,
    max_iter: int | None = None,
    progress: ProgressOption = False,
) -> Barycenter:
    """The measure on `size` points that is nearest in W2 to a density on a `Grid`, or to the samples of `Points`.

    It is the global optimum on a line, and otherwise a local one by Lloyd's method from k-means++. `equal_masses` gives
    every point the same mass, as in stippling. The result has `points`, `masses` and `value`, which is W2². It stops
    when moving the points would gain less than `tol` of the value.

    >>> import monge
    >>> quantize(monge.Points([0, 1, 2, 10, 12]), size=2).points
    array([ 1., 11.])
    """
    size, random = checks.count("size", size), np.random.default_rng(seed)
    if not isinstance(geometry, Points):
        check_grid(geometry, "quantize")
    elif geometry.batch_shape or not geometry.shared_support or (geometry._metric.name, geometry.p) != ("euclidean", 2):
        raise ValueError("quantize needs Points(x) of one cloud, with the euclidean metric and p=2")
    (a,), style = read_densities(geometry.shapes[0], False, masses=masses)
    total, a, style = a.sum(), a / a.sum(), style.merge(geometry.style)
    with Control(tol, max_iter, progress) as control:
        if isinstance(geometry, Grid):
            domain = Domain(geometry, a)
            atoms = _lloyd(domain, _seeds(domain, size, equal_masses, random), equal_masses, control)
        elif equal_masses:
            found = free_barycenter([geometry.x], [a], size=size, seed=seed, tol=tol, max_iter=max_iter)
            atoms, control.n_iter = Atoms(found.points, found.masses, found.value, found.error, found.gap), found.n_iter
        else:
            atoms = (
                _on_a_line(geometry.x[:, 0], a, size)
                if geometry.on_a_line
                else _of_samples(geometry.x, a, size, control, random)
            )
    order = np.lexsort(atoms.points.T[::-1])
    plain = len(geometry.dimensions) == 1 if isinstance(geometry, Grid) else geometry._plain_numbers
    average = Average(
        atoms.masses[order], total, 0.0, atoms.error, control.n_iter, partial(float, atoms.value), atoms.gap
    )
    support = partial(np.asarray, atoms.points[order, 0] if plain else atoms.points[order])
    result = Barycenter([average], order.shape, support, (), style, False, control.tol)
    control.conclude(result, [atoms.error])
    return result
