"""The exact barycenter on a fixed support: chooses the linear program's bins and arcs, and certifies its answer."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from monge.core.arrays import Array
from monge.core.errors import NO_PLAN
from monge.core.iteration import Control
from monge.core.memory import require_memory
from monge.exact.interior import Interior
from monge.exact.solver import solve_exact
from monge.geometry.coupling import Solution
from monge.geometry.protocol import COLUMNS, ROWS, Entries, Geometry
from monge.kernels.cpu.marginals import mean_excess

# Arcs taken for each bin at the start, and at each pricing.
CANDIDATES, ADDED = 6, 3
# The share of the guess's mass that its lightest bins may hold and still be left out at first.
LEFT_OUT = 3e-3
# Bins lighter than this share of their input are priced, but not solved for.
NEGLIGIBLE = 1e-15
# The masses are found to about 1e-9, so a gap is not held relative to a value under this share of the mean cost.
NEAR_ZERO = 1e-2
# Costs this many times that between neighbours are left out of that mean.
BAN = 1e7
# Steps without progress after which the method gives up.
PATIENCE = 10
# The most starts, and the growth of the margins from each to the next.
STARTS, WIDER = 8, 30.0


class Guess(NamedTuple):
    """A rough barycenter, each input's potential on its bins, and how far off those may be."""

    masses: Array
    f: Array
    unit: float


class Optimum(NamedTuple):
    masses: Array
    value: float
    gap: float
    error: float
    potentials: Array  # a valid dual's c-transforms on the barycenter's bins, one row for each input


class _Program:
    """Costs and potentials count from the guess's potential on the inputs, times their input's weight."""

    def __init__(self, costs: Sequence[Geometry], measures: Sequence[Array], weights: Array, guess: Guess) -> None:
        self.costs, self.measures, self.weights, self.unit = costs, measures, weights, guess.unit
        used = [np.flatnonzero(b > NEGLIGIBLE) for b in measures]
        self.parts = [cost.take(None, some) for cost, some in zip(costs, used, strict=True)]
        self.starts = np.cumsum([0, *map(len, used)])
        self.places = np.full(len(guess.masses), -1)  # of each bin among those in use
        b = np.concatenate([b[some] / b[some].sum() for b, some in zip(measures, used, strict=True)])
        self.transforms = guess.f
        self._begin(b, guess)

    def _begin(self, b: Array, guess: Guess) -> None:
        ranked = np.argsort(guess.masses)
        chosen = np.zeros(len(ranked), bool)
        # However diffuse the guess, some optimum has no more atoms than the inputs have together.
        chosen[ranked[np.cumsum(guess.masses[ranked]) > LEFT_OUT][-len(b) :]] = True
        offsets, lists = [], []
        for s, part in enumerate(self.parts):
            count = CANDIDATES * min(4, max(1, round(chosen.sum() / part.shape[COLUMNS])))
            g, (columns, rows, costs) = part.cheapest(COLUMNS, guess.f[s], count)
            offsets.append(g)
            lists.append((rows, columns + self.starts[s], costs))
        self.offsets = np.concatenate(offsets)
        self.interior = interior = Interior(b, self.starts, np.zeros(len(b)), 0.0)
        f, by_row = self._cheapest(CANDIDATES)
        rows, heads, costs = (np.concatenate(parts) for parts in zip(*lists, by_row, strict=True))
        # Each input's bin needs an arc, however little the guess puts near it.
        best = np.lexsort((costs - guess.f[interior.owners[heads], rows], heads))
        chosen[rows[best[np.unique(heads[best], return_index=True)[1]]]] = True
        chosen = np.flatnonzero(chosen)
        self._admit(chosen)
        margins, sums = self.unit * self.weights[:, None], f[:, chosen].sum(0) - self.unit
        interior.level = sums.min() - self.unit
        interior.add_bins(f[:, chosen] - margins, guess.masses[chosen] + 0.3 / len(chosen), sums - interior.level)
        tails, heads, costs = self._new((rows, heads, costs))
        z = interior.reduced_costs(tails, heads, costs)
        x = (interior.a[tails] * self.weights[interior.owners[heads]]) / z
        x *= ((b + 0.3 / np.diff(self.starts)[interior.owners]) / np.bincount(heads, x))[heads]
        interior.add_arcs(tails, heads, costs, x, z)

    def _admit(self, bins: Array) -> None:
        n, sizes = len(self.interior.a) + len(bins), np.diff(self.starts)
        size = 8 * (3 * n * n + np.square(np.minimum(n, sizes)).sum() + n * sizes.max()) + 2000 * n * len(sizes)
        require_memory(size, "this exact barycenter", "Leave eps out for a sharp entropic one.")
        self.places[bins] = np.arange(n - len(bins), n)

    def _cheapest(self, count: int) -> tuple[Array, Entries]:
        """The c-transforms of g on every bin, and the pairs that come nearest to them."""
        minima, lists = np.empty((len(self.parts), len(self.places))), []
        g = self.offsets + self.interior.g / self.weights[self.interior.owners]
        for s, part in enumerate(self.parts):
            minima[s], (rows, columns, costs) = part.cheapest(ROWS, g[self.starts[s] : self.starts[s + 1]], count)
            lists.append((rows, columns + self.starts[s], costs))
        rows, heads, costs = (np.concatenate(parts) for parts in zip(*lists, strict=True))
        return self.weights[:, None] * minima, (rows, heads, costs)

    def _new(self, pairs: Entries, known: int | None = None) -> Entries:
        """The arcs among the pairs whose bins are in use. Of the first `known` bins, only those that would improve."""
        interior, tails = self.interior, self.places[pairs[0]]
        tails, heads, costs = tails[tails >= 0], pairs[1][tails >= 0], pairs[2][tails >= 0]
        costs = self.weights[interior.owners[heads]] * (costs - self.offsets[heads])
        if known is not None:
            wanted = (tails >= known) | (interior.reduced_costs(tails, heads, costs) < 0)
            tails, heads, costs = tails[wanted], heads[wanted], costs[wanted]
        keys, firsts = np.unique(tails * len(interior.b) + heads, return_index=True)
        firsts = firsts[~np.isin(keys, interior.tails * len(interior.b) + interior.heads, assume_unique=True)]
        return tails[firsts], heads[firsts], costs[firsts]

    def price(self) -> float:
        """Bring in the bins and arcs that the potentials violate. Return the lower bound that they prove."""
        interior, (f, pairs) = self.interior, self._cheapest(ADDED)
        known, excess = len(interior.a), f.sum(0) - interior.level
        mean = interior.slackness / (len(interior.x) + known)
        least = mean * known * 30  # a new variable starts with at most a thirtieth of a bin's mean mass
        bins = np.flatnonzero((excess < 0) & (self.places < 0))
        bins = bins[np.argsort(excess[bins])[: known // 4 + 8]]
        self._admit(bins)
        y = np.maximum(-excess[bins], least)
        interior.add_bins(f[:, bins] - np.maximum(y / len(f), least), mean / y, y)
        tails, heads, costs = self._new(pairs, known)
        z = np.maximum(np.abs(interior.reduced_costs(tails, heads, costs)), least)
        interior.add_arcs(tails, heads, costs, mean / z, z)
        self.transforms = f / self.weights[:, None]
        return float((interior.b * interior.g).sum() + excess.min() + interior.level) + self.constant

    @property
    def constant(self) -> float:
        return float((self.interior.b * self.offsets * self.weights[self.interior.owners]).sum())

    def masses(self) -> Array:
        """The method's masses, without those that are on their way to zero."""
        a, y, masses = self.interior.a, self.interior.y, np.zeros(len(self.places))
        used = np.flatnonzero(self.places >= 0)
        masses[used] = np.where((a * self.unit < y) & (a < 1e-3 / len(a)), 0, a)[self.places[used]]
        return masses / masses.sum()

    def run(self, control: Control, aim: float, ceiling: float) -> tuple[Array, float]:
        """Step until the relative gap seems to be `aim`, or stops falling. Return the best masses and lower bound."""
        interior, bound, best, marked, lowest = self.interior, -math.inf, self.masses(), control.n_iter, math.inf
        while control.n_iter < control.max_iter and control.n_iter - marked < PATIENCE:
            control.n_iter += 1
            try:
                with np.errstate(over="raise", divide="raise", invalid="raise"):
                    violation = interior.step()
            except FloatingPointError:
                break
            estimate, masses = float((interior.costs * interior.x).sum()) + self.constant, self.masses()
            arcs, bound = len(interior.x), max(bound, self.price())
            if bound > ceiling:
                raise ValueError(
                    f"{NO_PLAN}: no barycenter can reach every input by the pairs that the geometry allows"
                )
            doubt = abs(estimate - bound) + violation * max(self.unit, abs(estimate - self.constant))
            if doubt < 0.9 * lowest or (len(interior.x) > arcs and violation < 0.1):
                marked = control.n_iter
            if doubt < lowest:
                lowest, best = doubt, masses
            error = doubt / (abs(estimate) + NEAR_ZERO * self.unit)
            control.tell(error, 0.0, math.log(min(error, 1) + 1e-300) / math.log(max(aim, 1e-16) / 2))
            # Under this, the normal equations have no digits left.
            if error < aim / 4 or interior.slackness < 1e-5 * lowest < 1e-11 * self.unit:
                break
        return best, bound


def _transports(costs: Sequence[Geometry], measures: Sequence[Array], masses: Array) -> list[Solution]:
    # Bans get the allowance of float32 for stranded mass, as these masses are not exact to the last digit.
    return [solve_exact(cost, masses, b, narrow=True) for cost, b in zip(costs, measures, strict=True)]


def solve_program(
    costs: Sequence[Geometry], measures: Sequence[Array], weights: Array, guess: Guess, control: Control, aim: float
) -> Optimum:
    """Measures and weights have total 1. It tries for a relative gap of `aim`, and insists on `control.tol`.

    The method jams if its start is much further off than its margins. It then starts again, with wider ones.
    """
    best, value, bound, unit, ceiling = guess.masses, math.inf, -math.inf, guess.unit, math.inf
    if any(cost.may_forbid for cost in costs):
        ceiling = float(weights @ [cost.highest_cost() for cost in costs])
    scale = max(unit, mean_excess(costs[int(weights.argmax())].typical_costs(), BAN * unit))
    for _ in range(STARTS):
        program = _Program(costs, measures, weights, guess)
        masses, proven = program.run(control, aim, ceiling + 1e-6 * abs(ceiling) + unit)
        bound = max(bound, proven)
        try:
            plans = _transports(costs, measures, masses)
        except ValueError:  # these masses cannot reach some input
            guess = guess._replace(unit=WIDER * guess.unit)
        else:
            if (found := float(weights @ [plan.value for plan in plans])) < value:
                best, value = masses, found
            guess = Guess(
                masses,
                np.array([plan.f for plan in plans]),
                max(WIDER * guess.unit, min(value - bound, WIDER**3 * guess.unit)),
            )
        gap = max(0.0, value - bound)
        error = gap / max(abs(value), NEAR_ZERO * scale) if gap < math.inf else gap
        if error <= control.tol or control.n_iter >= control.max_iter:
            break
    return Optimum(best, value, gap, error, program.transforms)
