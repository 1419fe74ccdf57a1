"""Where to start: the problem has many local minima, so several starts race on a small copy of it."""

import itertools

import numpy as np

from monge.core.arrays import Array
from monge.geometry import Geometry, Points
from monge.gromov.descent import Local, first_plan, settle_small
from monge.gromov.energy import CloudEnergy, Energy
from monge.gromov.spaces import Space

# The bins of the small copy, and the starts that race on it.
SMALL, ANCHORED = 64, 6
# The starts that go on to the whole problem, and the share by which their gradients must differ.
FINALISTS, DISTINCT = 3, 0.05
# With this few bins, some random starts race too.
FEW, RANDOM = 16, 12
FEWEST_ANCHORS, MOST_ANCHORS = 4, 64
# A start has settled when a step gains this share of its value; or that share, if it is only a guide.
CLOSE, ROUGH = 1e-6, 1e-3
# Up to this many bins, a descent is fastest on tables, in compiled code.
COMPILED = 128


def _refined(u: Array, v: Array, spaces: tuple[Space, Space], random: np.random.Generator) -> list[Array]:
    """One more feature: a hash of the others' features as each bin sees them. It tells apart bins of a graph whose own
    features are equal, and is too faint to matter otherwise.
    """
    size = np.abs(u).max() + 1e-300
    mix, tone = random.normal(0, 3 / size, u.shape[1]), random.uniform(3, 6) / size
    hashes = (
        (space.masses * np.sin(own @ mix)) @ np.cos(tone * space.costs).T
        for own, space in zip((u, v), spaces, strict=True)
    )
    return [_with(own, 0.01 * size * more) for own, more in zip((u, v), hashes, strict=True)]


def _with(features: Array, more: Array) -> Array:
    return np.concatenate([features, more[..., None]], -1)


def _tied(features: Array, random: np.random.Generator) -> Array:
    codes = np.rint(features @ random.random(features.shape[1]) / (1e-9 * np.abs(features).max() + 1e-300))
    _, groups, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    return sizes[groups] > 1


def _by_anchors(energy: Energy, tries: int, alike: bool = False) -> tuple[Array, Array]:
    """Features of the first space's bins, and for each try those of the second: their costs to a few anchors.

    Each anchor is matched by what is known so far. That breaks symmetries one at a time, so it finds an isometry of a
    cycle or a grid. Later tries vary the first two matches. Only spaces that are `alike` are worth many anchors.
    """
    x, y, random, each = energy.x.for_matching(), energy.y.for_matching(), np.random.default_rng(0), np.arange(tries)
    u, v, barred = x.signature, y.signature[None].repeat(tries, 0), np.where(y.masses > 0, 0, np.inf)
    gaps = np.where(x.masses > 0, u[:, 0] - u[:, 0].min() + 1e-300, -1)
    ranks = (random.random((2, tries)) * (1 + np.count_nonzero(y.masses) // 4)).astype(int) * (each > 0)
    for count in range(MOST_ANCHORS if alike else FEWEST_ANCHORS):
        torn = alike and (tied := _tied(u, random) & (gaps > 0)).any()
        if count >= FEWEST_ANCHORS and not torn:
            break
        i = np.array([(gaps if count < FEWEST_ANCHORS else gaps * tied).argmax()])
        misfit = np.vecdot(differences := v - u[i], differences)
        if energy.features is not None:
            misfit = energy.alpha * misfit + (1 - energy.alpha) * energy.features.take(i, None).dense()
        j = (misfit + barred).argsort(kind="stable")[each, ranks[count]] if count < 2 else (misfit + barred).argmin(1)
        u, v = _with(u, own := x.between(slice(None), i)[:, 0]), _with(v, y.between(slice(None), j).T)
        if torn and not isinstance(energy, CloudEnergy):
            u, v = _refined(u, v, (x, y), random)
        gaps = np.minimum(gaps, np.abs(own - own[i])) if count else np.where(x.masses > 0, np.abs(own - own[i]), -1)
    return u, v


def _turned_axes(energy: CloudEnergy) -> Array:
    """Summaries that lay the clouds' principal axes on each other, with the first three each way round."""
    (s, u), (t, v) = (np.linalg.eigh(space.x.T * space.masses @ space.x) for space in (energy.x, energy.y))
    d = min(len(s), len(t))
    u, v, sizes = u[:, ::-1][:, :d], v[:, ::-1][:, :d], np.sqrt(np.abs(s[::-1][:d] * t[::-1][:d]))
    skews = (energy.x.masses @ (energy.x.x @ u) ** 3) * (energy.y.masses @ (energy.y.x @ v) ** 3)
    signs = np.array([first + (1,) * (d - len(first)) for first in itertools.product((1, -1), repeat=min(d, 3))])
    return u * (np.copysign(sizes, skews) * signs[:, None]) @ v.T


def _first_costs(energy: Energy, whole: bool) -> Array:
    """The matrices whose optimal plans start the race on a small problem, which may be the `whole` one."""
    summaries, clouds = energy.of_product()[None], isinstance(energy, CloudEnergy)
    if isinstance(energy, CloudEnergy):
        summaries = np.concatenate([summaries, _turned_axes(energy)])
    u, v = _by_anchors(energy, 1 if clouds and not whole else ANCHORED)
    costs = [energy.tables(summaries), (u[0] - u) @ (v - u[0]).mT]
    if energy.features is not None:
        costs.append(energy.features.dense()[None])
    if max(shape := costs[0].shape[1:]) <= FEW:
        costs.append(np.random.default_rng(0).random((RANDOM, *shape)))
    return np.concatenate(costs)


def _small_copy(space: Space) -> tuple[Array, Array]:
    """Bins that cover the mass, each with that of the bins nearest to it."""
    if len(space.masses) <= SMALL:
        return np.arange(len(space.masses)), space.masses
    covering, random = space.for_matching(), np.random.default_rng(0)
    bins = np.unique(np.searchsorted(np.cumsum(space.masses), random.random(SMALL)).clip(0, len(space.masses) - 1))
    masses = np.bincount(covering.between(slice(None), bins).argmin(1), space.masses, len(bins))
    return bins[masses > 0], masses[masses > 0]


def _lifted(energy: Energy, bins: tuple[Array, Array], found: Local) -> Geometry:
    """The cost of each full pair, if the small plan held for all the others."""
    if isinstance(energy, CloudEnergy):
        return energy.gradient(found.summary)[0]
    u, v = (
        space.between(slice(None), some[index]) * np.sqrt(2 * energy.alpha * found.plan.masses)
        for space, some, index in zip((energy.x, energy.y), bins, found.plan[:2], strict=True)
    )
    return Points(u, v)


def contenders(energy: Energy) -> list[Local]:
    """The plans that are worth a descent on the whole problem, the best first."""
    means = [space.masses @ space.signature for space in (energy.x, energy.y)]
    alike = bool((np.abs(means[0] - means[1]) <= 1e-4 * np.abs(means[1])).all())
    tiny, costs = max(len(energy.x.masses), len(energy.y.masses)) <= SMALL, list[Geometry]()
    # Between clouds that cannot be isometric, their axes are the better guide.
    if alike or not (tiny or isinstance(energy, CloudEnergy)):
        u, v = _by_anchors(energy, 1, alike)
        costs.append(Points(u, v[0]))
        if alike and abs((found := first_plan(energy, costs[0])).value) <= energy.floor:
            return [found._replace(error=0.0)]
    if tiny:
        return [next(settle_small(energy, _first_costs(energy, True), CLOSE))]
    bins, masses = zip(_small_copy(energy.x), _small_copy(energy.y), strict=True)
    small, distinct = energy.take(bins, masses), list[Local]()
    for found in settle_small(small, _first_costs(small, False), ROUGH):
        if all(small.distance(found.summary, other.summary) > DISTINCT * small.scale for other in distinct):
            distinct.append(found)
        if len(distinct) == FINALISTS:
            break
    costs += [_lifted(energy, bins, found) for found in distinct]
    return started_from(energy, [*costs, energy.gradient(energy.of_product())[0]])


def started_from(energy: Energy, costs: list[Geometry]) -> list[Local]:
    """The optimal plans for these costs, the best first. On a small problem, the best of their descents."""
    if max(costs[0].shape) <= COMPILED:
        return [next(settle_small(energy, np.array([cost.dense() for cost in costs]), CLOSE))]
    return sorted((first_plan(energy, cost) for cost in costs), key=lambda found: found.value)
