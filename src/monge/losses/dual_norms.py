"""The flat and Dudley norms: W1 for signed measures of any total, as mass may also be removed or made at a price."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from monge.autodiff.call import loss
from monge.autodiff.gradients import CostGradients, Differentiable, Gradients
from monge.core import checks
from monge.core.arrays import Array, ArrayLike, Style, batch_indices, member_of, merge_styles, stack
from monge.exact.bordered import solve_bordered
from monge.geometry import Geometry, Grid, Points, as_geometry
from monge.geometry.derivatives import pair_gradients
from monge.geometry.protocol import COLUMNS, ROWS, Entries


class _Answer(NamedTuple):
    """A plan on the pooled bins, which moves at a cost of `moved` and leaves `removed` unmatched, and a witness."""

    plan: Entries
    moved: float
    removed: float
    witness: Callable[[], Array]  # it takes a pass from every bin, so it waits until it is wanted


class _Pooled:
    """The difference of the two measures, on one support."""

    def __init__(self, geometry: Geometry, a: Array, b: Array) -> None:
        geometry = geometry.points if isinstance(geometry, Grid) else geometry
        self.split, self.net = 0, a - b if geometry.halves()[ROWS] is geometry else np.append(a, -b)
        if isinstance(geometry, Points):
            self.split = len(self.net) - len(b)
            points = np.vstack([geometry.x, geometry.y]) if self.split else geometry.x
            geometry = Points(points, metric=geometry.metric, p=1)
        self.geometry, self.sources, self.sinks = geometry, np.flatnonzero(self.net > 0), np.flatnonzero(self.net < 0)
        self.latest: tuple[float, Array] | None = None

    @cached_property
    def _distances(self) -> Geometry:
        """From every bin to the sinks."""
        part = self.geometry.take(None, self.sinks)
        return part if isinstance(part, Points) else as_geometry(part.dense() ** (1 / self.geometry.p), copy=False)

    @cached_property
    def _from_sources(self) -> Geometry:
        return self._distances.take(self.sources, None)

    def solve(self, bound: float) -> _Answer:
        """The flat norm with abs(f) <= bound is transport with that price on each unit of mass that is not matched."""
        sources, sinks, total = self.sources, self.sinks, np.abs(self.net).sum()
        if not (len(sources) and len(sinks)):
            level = np.full(len(self.net), bound * np.sign(self.net.sum()))
            return _Answer((sources[:0], sinks[:0], np.empty(0)), 0.0, total, lambda: level)
        masses = self.net[sources], -self.net[sinks]
        near = self.latest[1] if self.latest and 0.5 < self.latest[0] / bound < 2 else None
        solution = solve_bordered(self._from_sources, masses, (bound, bound), near)
        self.latest = bound, solution.f
        rows, columns, flows = next(solution.coupling.entries(np.zeros(len(sources))))
        removed = max(0.0, total - 2 * solution.mass)
        return _Answer(
            (sources[rows], sinks[columns], flows),
            solution.coupling.cost,
            removed * (removed > 1e-14 * total),
            lambda: np.minimum(bound, self._distances.cheapest(ROWS, solution.g, 1)[0]),
        )


# The norm, its witness, and the plans whose weighted distances give its gradient.
_Found = tuple[float, Callable[[], Array], list[tuple[float, Entries]]]


def _flat(pooled: _Pooled, bound: float) -> _Found:
    answer = pooled.solve(bound)
    return answer.moved + bound * answer.removed, answer.witness, [(1.0, answer.plan)]


def _dudley(pooled: _Pooled, _: float) -> _Found:
    """The most, over the slope t, of the norm with Lip f <= t and abs(f) <= 1 - t. Each plan is a line above that."""
    diameter = pooled.geometry.highest_cost() ** (1 / pooled.geometry.p)
    rising, falling = (
        pooled.solve(diameter + 1),
        _Answer((np.empty(0, int),) * 3, 0.0, np.abs(pooled.net).sum(), pooled.net.copy),
    )
    if rising.moved <= rising.removed:  # a constant witness is best
        return rising.removed, lambda: np.full(len(pooled.net), np.sign(pooled.net.sum())), []
    while True:
        up, down = rising.moved - rising.removed, falling.moved - falling.removed
        t = (falling.removed - rising.removed) / (up - down)
        answer, ceiling = pooled.solve((1 - t) / t), rising.removed + t * up
        value = t * answer.moved + (1 - t) * answer.removed
        # Where 1 - t has few digits, the ceiling is out of reach, and the same lines come again.
        if value >= ceiling * (1 - 1e-12) or not down < answer.moved - answer.removed < up:
            break
        rising, falling = (answer, falling) if answer.moved > answer.removed else (rising, answer)
    plans = [(-t * down / (up - down), rising.plan), (t * up / (up - down), falling.plan)]
    return value, lambda: t * answer.witness(), plans


def _signed(name: str, values: ArrayLike | None, shape: checks.Shape) -> tuple[Array, Style]:
    if values is None:
        return checks.masses(name, None, shape)[::2]
    array, style = checks.finite(name, values)
    return (
        (np.zeros(shape).ravel(), Style())
        if array.shape == () and array == 0
        else (checks.flatten(name, array, shape), style)
    )


class _Norms:
    def __init__(self, geometry: Any, a: Any, b: Any, norm: Callable[[_Pooled, float], _Found], bound: float) -> None:
        self.geometry = as_geometry(geometry, exact=True)
        (self.a, first), (self.b, second) = (
            _signed("a", a, self.geometry.shapes[ROWS]),
            _signed("b", b, self.geometry.shapes[COLUMNS]),
        )
        self.style, bound = merge_styles(self.geometry.style, first, second), checks.number("bound", bound)
        self.shape = checks.batch_shape(geometry=self.geometry.batch_shape, a=self.a.shape[:-1], b=self.b.shape[:-1])
        self.members = [
            _Pooled(self.geometry.member(i), member_of(self.a, 1, i), member_of(self.b, 1, i))
            for i in batch_indices(self.shape)
        ]
        self.found = [norm(member, bound) for member in self.members]

    def witnesses(self) -> tuple[Array, Array]:
        (n, m), pooled = self.geometry.shape, stack([witness() for _, witness, _ in self.found], self.shape)
        return pooled[..., :n], pooled[..., -m:].copy()

    def pull(self, cotangent: Array, gradients: Gradients) -> None:
        on_a, on_b = self.witnesses()
        for index, member, (_, _, plans) in zip(batch_indices(self.shape), self.members, self.found, strict=True):
            gradients.add_masses("a", self.a, index, cotangent[index] * on_a[index])
            gradients.add_masses("b", self.b, index, -cotangent[index] * on_b[index])
            costs = CostGradients(gradients, self.geometry, index)
            blocks = [(rows, columns, cotangent[index] * share * masses) for share, (rows, columns, masses) in plans]
            if not member.split:
                costs.add_pairs(member.geometry, blocks)
            elif costs.wants() and isinstance(member.geometry, Points):
                pooled = np.add(*pair_gradients(member.geometry, blocks))
                costs.add(ROWS, pooled[: member.split])
                costs.add(COLUMNS, pooled[member.split :])

    def result(self) -> Differentiable:
        return Differentiable(self.style.wrap(stack([value for value, _, _ in self.found], self.shape)), self.pull)


@loss()
def flat_norm(
    geometry: Any, a: ArrayLike | None = None, b: ArrayLike | None = None, *, bound: float = 1
) -> Differentiable:
    """The most of <f, a - b> over 1-Lipschitz f with abs(f) <= bound. Masses may be negative, and `b=0` is no mass.

    The geometry's distance counts, and its p does not. A square matrix holds the distances on one support.

    >>> import monge
    >>> float(monge.flat_norm(monge.Points([0], [0.5]), [3], [1]))
    2.5
    """
    return _Norms(geometry, a, b, _flat, bound).result()


@loss()
def dudley_norm(geometry: Any, a: ArrayLike | None = None, b: ArrayLike | None = None) -> Differentiable:
    """The most of <f, a - b> over f with Lip f + max abs(f) <= 1. The arguments are those of `flat_norm`.

    >>> import monge
    >>> float(monge.dudley_norm(monge.Points([0], [2])))
    1.0
    """
    return _Norms(geometry, a, b, _dudley, 1).result()


def witness(
    geometry: Any,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    *,
    norm: Literal["flat", "dudley"] = "flat",
    bound: float = 1,
) -> tuple[Any, Any]:
    """The function f that attains `flat_norm` or `dudley_norm`, on the bins of a and on those of b."""
    if norm not in ("flat", "dudley") or (norm == "dudley" and bound != 1):
        raise ValueError(f"norm must be 'flat', or 'dudley' with no bound, not {norm!r} with bound={bound!r}")
    norms = _Norms(geometry, a, b, _flat if norm == "flat" else _dudley, bound)
    first, second = (
        norms.style.wrap(values.reshape(norms.shape + shape))
        for values, shape in zip(norms.witnesses(), norms.geometry.shapes, strict=True)
    )
    return first, second
