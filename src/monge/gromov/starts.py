"""Where to start: the problem has many local minima, so several starts race on a small copy of it."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from monge.core.arrays import Array, Style
from monge.core.iteration import Control
from monge.geometry import Points
from monge.geometry.matrix import DenseMatrix
from monge.gromov.descent import Local, first_plan, settle
from monge.gromov.energy import CloudEnergy, Energy
from monge.gromov.spaces import Space

# The bins of the small copy, and the starts that race on it.
SMALL, ANCHORED = 64, 6
# The starts that go on to the whole problem, and the share by which their gradients must differ.
FINALISTS, DISTINCT = 3, 0.05
# With this few bins, some random starts race too.
FEW, RANDOM = 16, 12
FEWEST_ANCHORS, MOST_ANCHORS = 4, 64
# An energy under this share of its scale is zero.
ZERO = 1e-12


def _signature(space: Space) -> Array:
    """What each bin is like, whatever the numbering."""
    mean = space.times(space.masses)
    further = space.times(space.masses * mean) / (space.masses @ np.abs(mean) or 1)
    return np.column_stack([mean, space.times(space.masses, True), np.sqrt(np.abs(space.squares)), further])


def _refined(features: tuple[Array, Array], spaces: tuple[Space, Space], random: np.random.Generator) -> list[Array]:
    """One more feature: a hash of the others' features as each bin sees them. It tells apart bins of a graph whose own
    features are equal, and is too faint to matter otherwise.
    """
    size = np.abs(features[0]).max() + 1e-300
    mix, tone = random.normal(0, 3 / size, features[0].shape[1]), random.uniform(3, 6) / size
    hashes = (
        np.cos(tone * space.costs) @ (space.masses * np.sin(own @ mix))
        for own, space in zip(features, spaces, strict=True)
    )
    return [np.column_stack([own, 0.01 * size * more]) for own, more in zip(features, hashes, strict=True)]


def _by_anchors(energy: Energy, choice: int, alike: bool = False) -> Points:
    """Bins are described by their costs to a few anchors, and each anchor is matched by what is known so far.

    That breaks symmetries one at a time, so it finds an isometry of a cycle or a grid. `choice` varies the first match.
    Only spaces that are `alike` can be isometric, and are worth many anchors.
    """
    x, y = energy.x.for_matching(), energy.y.for_matching()
    u, v, random = _signature(x), _signature(y), np.random.default_rng(choice)
    gaps = np.where(x.masses > 0, u[:, 0] - u[:, 0].min() + 1e-300, -1)
    for count in range(MOST_ANCHORS):
        codes = np.rint(u @ random.random(u.shape[1]) / (1e-9 * np.abs(u).max() + 1e-300))
        _, groups, sizes = np.unique(codes, return_inverse=True, return_counts=True)
        tied = (sizes[groups] > 1) & (gaps > 0)
        if count >= FEWEST_ANCHORS and not (alike and tied.any()):
            break
        i = np.array([np.argmax(gaps * tied if tied.any() and count >= FEWEST_ANCHORS else gaps)])
        misfit = np.square(v - u[i]).sum(1)
        if energy.features is not None:
            misfit = energy.alpha * misfit + (1 - energy.alpha) * energy.features.pair_costs(
                i.repeat(len(v)), np.arange(len(v))
            )
        ranked = np.argsort(np.where(y.masses > 0, misfit, np.inf), kind="stable")
        j = np.array([ranked[random.integers(min(len(ranked), 1 + len(ranked) // 4)) if choice and count < 2 else 0]])
        u, v = np.column_stack([u, own := x.between(slice(None), i)]), np.column_stack([v, y.between(slice(None), j)])
        if alike and tied.any() and not isinstance(energy, CloudEnergy):
            u, v = _refined((u, v), (x, y), random)
        apart = np.abs(own[:, 0] - own[i, 0])
        gaps = np.where(x.masses > 0, np.minimum(gaps, apart) if count else apart, -1)
    return Points(u, v)


def _turned_axes(energy: CloudEnergy) -> Iterator[Array]:
    """Summaries that lay the clouds' principal axes on each other, with the first three each way round."""
    (s, u), (t, v) = (np.linalg.eigh(space.x.T * space.masses @ space.x) for space in (energy.x, energy.y))
    d = min(len(s), len(t))
    u, v, sizes = u[:, ::-1][:, :d], v[:, ::-1][:, :d], np.sqrt(np.abs(s[::-1][:d] * t[::-1][:d]))
    skews = (energy.x.masses @ (energy.x.x @ u) ** 3) * (energy.y.masses @ (energy.y.x @ v) ** 3)
    for signs in itertools.product((1, -1), repeat=min(d, 3)):
        yield u * (sizes * np.where(skews < 0, -1, 1) * np.append(signs, np.ones(d - len(signs)))) @ v.T


def _small_copy(space: Space) -> tuple[Array, Array]:
    """Bins that cover the mass, each with that of the bins nearest to it."""
    if len(space.masses) <= SMALL:
        return np.arange(len(space.masses)), space.masses
    covering, random = space.for_matching(), np.random.default_rng(0)
    bins = np.unique(np.searchsorted(np.cumsum(space.masses), random.random(SMALL)).clip(0, len(space.masses) - 1))
    masses = np.bincount(covering.between(slice(None), bins).argmin(1), space.masses, len(bins))
    return bins[masses > 0], masses[masses > 0]


def _lifted(energy: Energy, small: Energy, bins: tuple[Array, Array], found: Local) -> Points:
    """The cost of each full pair, if the small plan held for all the others."""
    if isinstance(energy, CloudEnergy):
        return energy.gradient(found.summary)[0]  # type: ignore[return-value]
    plan = found.plan.tocoo()
    u, v = (
        space.between(slice(None), some[index]) * np.sqrt(2 * energy.alpha * plan.data)
        for space, some, index in zip((energy.x, energy.y), bins, plan.coords, strict=True)
    )
    return Points(u, v)


def contenders(energy: Energy) -> list[Local]:
    """The plans that are worth a descent on the whole problem, the best first."""
    # Between clouds that cannot be isometric, their axes are the better guide.
    means = [space.masses @ _signature(space) for space in (energy.x, energy.y)]
    alike = np.allclose(means[0], means[1], 1e-4, 0)
    whole = [first_plan(energy, _by_anchors(energy, 0, alike))] if alike or not isinstance(energy, CloudEnergy) else []
    if whole and abs(whole[0].value) <= ZERO * energy.scale:
        return [whole[0]._replace(error=0.0)]
    copies = _small_copy(energy.x), _small_copy(energy.y)
    bins, masses = zip(*copies, strict=True)
    tiny = max(len(energy.x.masses), len(energy.y.masses)) <= SMALL
    small = energy if tiny else energy.take(bins, masses)
    summaries = [small.of_product(), *(_turned_axes(small) if isinstance(small, CloudEnergy) else ())]
    costs = [small.gradient(summary)[0] for summary in summaries]
    costs += [_by_anchors(small, choice) for choice in range(ANCHORED if len(summaries) == 1 or tiny else 1)]
    costs += [] if small.features is None else [small.features]
    sizes, random = (len(masses[0]), len(masses[1])), np.random.default_rng(0)
    costs += [DenseMatrix(random.random(sizes), Style()) for _ in range(RANDOM if max(sizes) <= FEW else 0)]
    raced = [settle(small, first_plan(small, start), Control(1e-3, None, False), 30) for start in costs]
    raced.sort(key=lambda found: found.value)
    if tiny:
        return [found._replace(error=math.inf) for found in raced[:2]]
    distinct = [raced[0]]
    for found in raced[1:]:
        if all(small.distance(found.summary, other.summary) > DISTINCT * small.scale for other in distinct):
            distinct.append(found)
    whole += [first_plan(energy, _lifted(energy, small, bins, found)) for found in distinct[:FINALISTS]]
    whole.append(first_plan(energy, energy.gradient(energy.of_product())[0]))
    return sorted(whole, key=lambda found: found.value)
