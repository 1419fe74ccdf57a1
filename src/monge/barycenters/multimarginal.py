"""The multi-marginal form: a plan over tuples of one point from each input, with an atom at each tuple's mean."""

import math

import numpy as np

from monge.barycenters.descent import Atoms
from monge.barycenters.frechet import Space
from monge.core.arrays import Array
from monge.core.errors import ConvergenceError
from monge.core.iteration import Control

MOST_TUPLES, BLOCK = 10**7, 2**16
# HiGHS's tolerances, which are absolute.
TOLERANCES = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


def _staircase(masses: list[Array]) -> Array:
    """The tuples of the north-west corner rule, which can carry the masses."""
    steps = np.concatenate([np.full(len(b) - 1, s) for s, b in enumerate(masses)])
    steps = steps[np.argsort(np.concatenate([np.cumsum(b)[:-1] for b in masses]), kind="stable")]
    counts = [np.append(0, np.cumsum(steps == s)) for s in range(len(masses))]
    return np.asarray(np.ravel_multi_index(counts, [len(b) for b in masses]))


def multimarginal(space: Space, points: list[Array], masses: list[Array], weights: Array, control: Control) -> Atoms:
    """HiGHS solves on the tuples found so far, and those that would improve it join them."""
    from scipy.optimize import linprog
    from scipy.sparse import csr_array

    shape, pooled, b = [len(y) for y in points], np.concatenate(points), np.concatenate(masses)
    if (count := math.prod(shape)) > MOST_TUPLES:
        raise ValueError(
            f"method='multimarginal' prices every tuple of points, and there are over {MOST_TUPLES:,} (about "
            f"1e{math.log10(count):.0f}). Leave method out"
        )
    starts = np.cumsum([0, *shape])

    def members(tuples: Array, values: Array) -> csr_array:
        columns = (np.column_stack(np.unravel_index(tuples, shape)) + starts[:-1]).ravel()
        rows = np.tile(values, len(tuples)), columns, np.arange(len(tuples) + 1) * len(shape)
        return csr_array(rows, (len(tuples), len(b)))

    blocks = np.array_split(np.arange(count), count // BLOCK + 1)
    costs = np.concatenate([space.means(members(block, weights), pooled)[1] for block in blocks])
    used, unit = _staircase(masses), costs.mean() or 1.0
    while True:
        found = linprog(
            costs[used] / unit, None, None, members(used, np.ones(len(shape))).T, b * len(b), options=TOLERANCES
        )
        if not found.success:
            raise ConvergenceError(f"HiGHS could not solve the multi-marginal program: {found.message}")
        potentials = unit * found.eqlin.marginals
        reduced = (costs.reshape(shape) - sum(np.ix_(*np.split(potentials, starts[1:-1])))).ravel()
        value = costs[used] @ found.x / len(b)
        gap, control.n_iter = max(0.0, value - b @ potentials - reduced.min()), control.n_iter + 1
        error = gap / (value + 1e-4 * unit)
        control.tell(error, 0.0, 1 - 1 / (1 + control.n_iter / 4))
        reduced[used] = 0
        better = np.flatnonzero(reduced < -1e-12 * unit)
        if not len(better) or control.n_iter >= control.max_iter:
            break
        # The best tuple for each point, as the best overall would all mend one flaw.
        ranked = better[np.argsort(reduced[better])]
        picks = [ranked[np.unique(index, return_index=True)[1]] for index in np.unravel_index(ranked, shape)]
        used = np.union1d(used, np.concatenate([*picks, ranked[: len(b)]]))
    carrying = found.x > 1e-13
    atoms = space.means(members(used[carrying], weights), pooled)[0]
    return Atoms(atoms, found.x[carrying] / found.x[carrying].sum(), value, error, gap)
