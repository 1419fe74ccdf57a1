"""`free_barycenter`: the average of point clouds, on atoms of its own."""

import math
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from monge.barycenters.descent import Atoms, Descent
from monge.barycenters.frechet import Space
from monge.barycenters.inputs import read_weights
from monge.barycenters.line import free_on_a_line
from monge.barycenters.matching import Matching, Splitting, equal_parts, settle
from monge.barycenters.multimarginal import multimarginal
from monge.barycenters.result import Average, Barycenter
from monge.core import checks
from monge.core.arrays import Array, ArrayLike, align_columns, member_of, stack
from monge.core.iteration import Control, ProgressOption
from monge.geometry.clouds import Clouds, read_clouds
from monge.geometry.points import read_points

DEFAULT_TOLERANCE = 1e-6
# Rematching goes on while a sweep gains this share of the cost. As a start for another cost, it stops sooner.
MATCHING_GAIN, ROUGH_GAIN = 3e-4, 3e-2
# Atoms split freely for up to this many inputs. Each input can add about twice its size, which every solve pays for.
MOST_TO_SPLIT = 16


class _Options(NamedTuple):
    space: Space
    size: int | None
    init: Array | None
    eps: float
    free_masses: bool
    seed: Any


def _descend(points: list[Array], masses: list[Array], weights: Array, options: _Options, control: Control) -> Atoms:
    space, size, init, eps, free_masses, seed = options
    centres = np.array([b @ y for b, y in zip(masses, points, strict=True)])
    centred, centre = [y - c for y, c in zip(points, centres, strict=True)], weights @ centres
    order = np.lexsort((np.random.default_rng(seed).random(len(weights)), -weights))
    first, counts = int(order[0]), [len(y) for y in points]
    if size is None and not eps and len(points) <= MOST_TO_SPLIT:
        matching: Matching = Splitting(centred, masses, weights, first)
    else:
        size = size or max(counts)
        x = equal_parts(centred[first], masses[first], size) if init is None else init - centre
        matching = Matching(centred, masses, weights, x, np.full(size, 1 / size))
    settle(matching, order, MATCHING_GAIN if space.quadratic and not eps else ROUGH_GAIN, control)
    x, a = space.project(matching.x + centre), matching.a / matching.a.sum()
    descent = Descent(space, points, masses, weights, eps)
    given = math.inf if init is None else descent.value(init, a)
    if descent.value(x, a) > given and init is not None:
        descent.value(x := init, a)
    floor = float(weights @ np.square(centres - centre).sum(1)) if space.quadratic else 0.0
    return descent.run(x, a, free_masses, floor, control)


def _read_init(init: ArrayLike, clouds: Clouds, size: int | None) -> Array:
    atoms = read_points("init", align_columns("init", init, clouds.names))[0]
    if atoms.shape[-1] != clouds.points[0].shape[-1]:
        raise ValueError(
            f"init has points in {atoms.shape[-1]} dimensions, but the clouds have {clouds.points[0].shape[-1]}"
        )
    if size not in (None, atoms.shape[-2]):
        raise ValueError(f"init has {atoms.shape[-2]} points, but size is {size}")
    return atoms


def _solve(
    points: list[Array], masses: list[Array], weights: Array, options: _Options, exact: bool, control: Control
) -> Atoms:
    """Inputs and points that have no mass are left out."""
    space, kept = options.space, np.flatnonzero(weights)
    points, weights = [points[s][masses[s] > 0] for s in kept], weights[kept]
    masses = [masses[s][masses[s] > 0] / masses[s].sum() for s in kept]
    on_a_line = points[0].shape[1] == 1 and space.metric.name == "euclidean" and space.p >= 1
    if exact:
        return multimarginal(space, points, masses, weights, control)
    if on_a_line and not options.eps and not (options.free_masses and options.size):
        atoms, found, value = free_on_a_line([y[:, 0] for y in points], masses, weights, space.p, options.size)
        return Atoms(atoms[:, None], found, value, gap=0.0)
    return _descend(points, masses, weights, options, control)


def free_barycenter(
    clouds: Any,
    masses: Any = None,
    weights: ArrayLike | None = None,
    *,
    size: int | None = None,
    init: ArrayLike | None = None,
    metric: str = "euclidean",
    p: float = 2,
    eps: float = 0,
    free_masses: bool = False,
    method: Literal["multimarginal"] | None = None,
    seed: Any = 0,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: ProgressOption = False,
) -> Barycenter:
    """The cloud nearest to the inputs in the weighted mean of transport costs. Its atoms are the result's `points`.

    It is exact on a line. Elsewhere the problem is not convex, and this is a local minimum from a good start.

    Args:
        clouds: the K inputs, each (m, d), or (m,) on a line. Their sizes may differ. More leading axes are a batch.
        masses: for each cloud, its masses or None for uniform ones. Each is scaled to total 1.
        weights: (K,), scaled to total 1; equal by default. Several rows give one barycenter each.
        size: the number of atoms, which then have equal masses. By default atoms split as the inputs' masses require.
        init: the atoms (size, d) to start from.
        metric, p: as for `Points`: "euclidean", "sphere", "haversine" or "cosine" with any p, or "cityblock" with p=1.
        eps: if positive, the costs are the values of entropic transport. That draws the atoms together.
        free_masses: optimise the masses of the `size` atoms too.
        method: "multimarginal" finds the global minimum, for a few small inputs.
        seed: for the order in which inputs of equal weight are matched.
        tol: stop when moving the atoms would gain less than this share of the value; 1e-6 by default.
        max_iter, progress: as for `solve`.

    >>> free_barycenter([[[0, 0], [0, 2]], [[4, 1]]]).points
    array([[2. , 0.5],
           [2. , 1.5]])
    """
    given, eps = read_clouds(clouds, masses), checks.number("eps", eps, zero=True)
    shares, weight_style = read_weights(weights, len(given.points), "clouds")
    space = Space(metric, checks.number("p", p), given.points[0].shape[-1])
    size = None if size is None else checks.count("size", size)
    if method not in (None, "multimarginal"):
        raise ValueError(f"method must be None or 'multimarginal', not {method!r}")
    if method and (size or eps or init is not None):
        raise ValueError("method='multimarginal' is exact and chooses its own atoms, so it takes no size, init or eps")
    embedded = [space.metric.embed(f"clouds[{s}]", cloud) for s, cloud in enumerate(given.points)]
    start = None if init is None else space.metric.embed("init", _read_init(init, given, size))
    options = _Options(space, size if start is None else start.shape[-2], None, eps / space.unit, free_masses, seed)
    shape = checks.batch_shape(
        clouds=given.batch_shape, weights=shares.shape[:-1], init=() if start is None else start.shape[:-2]
    )

    found = []
    with Control(DEFAULT_TOLERANCE if tol is None else tol, max_iter, progress) as control:
        for k, index in enumerate(np.ndindex(shape)):
            control.begin(k, 1, math.prod(shape))
            points, each = [member_of(y, 2, index) for y in embedded], [member_of(b, 1, index) for b in given.masses]
            own, options = (
                member_of(shares, 1, index),
                options._replace(init=None if start is None else member_of(start, 2, index)),
            )
            atoms = _solve(points, each, own, options, method is not None, control)
            found.append((atoms, float(own @ [b.sum() for b in each]), control.n_iter))
    most, averages, places = max(len(atoms.masses) for atoms, _, _ in found), [], []
    for atoms, total, n_iter in found:
        spare, value = (0, most - len(atoms.masses)), partial(float, space.unit * atoms.value)
        gap = None if atoms.gap is None else space.unit * atoms.gap
        averages.append(Average(np.pad(atoms.masses, spare), total, eps, atoms.error, n_iter, value, gap))
        places.append(np.pad(space.restore(atoms.points), (spare, (0, 0)), "edge"))
    support = stack(places, shape)[..., 0] if given.on_a_line else stack(places, shape)
    style = given.style.merge(weight_style)
    result = Barycenter(averages, (most,), partial(np.asarray, support), shape, style, False, control.tol)
    control.conclude(result, [average.error for average in averages])
    return result
