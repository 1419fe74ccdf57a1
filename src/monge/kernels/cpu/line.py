"""Transport on a line, where a convex cost pairs sorted points in order."""

import numpy as np

from monge.kernels.cpu.compiler import inlined, kernel
from monge.kernels.cpu.tiles import Array


@inlined
def _cost(gap: float, p: float) -> float:
    return gap * gap if p == 2 else abs(gap) if p == 1 else abs(gap) ** p


@kernel
def staircase(x: Array, a: Array, y: Array, b: Array, p: float) -> tuple[Array, Array, Array, Array, Array, Array]:
    """The north-west corner path through all the bins: its rows, columns, flows and costs, and the potentials on it.

    The masses are integers with equal totals.
    """
    n, m = len(x), len(y)
    rows, columns, flows = np.empty(n + m - 1, np.int32), np.empty(n + m - 1, np.int32), np.empty(n + m - 1, np.int64)
    costs, f, g = np.empty(n + m - 1), np.empty(n), np.empty(m)
    i, j, source, target, new_row, f[0] = 0, 0, a[0], b[0], False, 0.0
    for step in range(n + m - 1):
        rows[step], columns[step], flows[step], costs[step] = i, j, min(source, target), _cost(x[i] - y[j], p)
        if new_row:
            f[i] = costs[step] - g[j]
        else:
            g[j] = costs[step] - f[i]
        source, target = source - flows[step], target - flows[step]
        # Where either may move on, the nearer pair keeps the potentials small.
        new_row = j == m - 1 or (
            i < n - 1 and source == 0 and (target > 0 or abs(x[i + 1] - y[j]) < abs(x[i] - y[j + 1]))
        )
        if step < n + m - 2:
            i, j = i + new_row, j + (not new_row)
            source, target = (a[i], target) if new_row else (source, b[j])
    return rows, columns, flows, costs, f, g


@kernel
def monotone_costs(x: Array, a: Array, y: Array, b: Array, p: float, out: Array, start: int, stop: int) -> None:
    """The mean cost alone, for rows of sorted points with integer masses. An empty `a` or `b` means equal masses."""
    n, m, uniform = x.shape[1], y.shape[1], a.size == 0
    for k in range(start, stop):
        xs, ys, total, mass = x[k], y[k], 0.0, 0
        if uniform and n == m:
            for i in range(n):
                total += _cost(xs[i] - ys[i], p)
            out[k] = total / n
            continue
        i, j, source, target = 0, 0, m if uniform else a[k, 0], n if uniform else b[k, 0]
        while i < n and j < m:
            moved = min(source, target)
            total, mass = total + moved * _cost(xs[i] - ys[j], p), mass + moved
            source, target = source - moved, target - moved
            i, j = i + (source == 0), j + (target == 0)
            source = source if source else m if uniform else a[k, min(i, n - 1)]
            target = target if target else n if uniform else b[k, min(j, m - 1)]
        out[k] = total / mass


@kernel
def middle_ranks(atoms: Array, shares: Array, places: Array) -> Array:
    """For sorted places, the mean of the shares under them and up to them. `shares` has one before each atom."""
    ranks, under, up_to = np.empty(len(places)), 0, 0
    for k in range(len(places)):
        while under < len(atoms) and atoms[under] < places[k]:
            under += 1
        while up_to < len(atoms) and atoms[up_to] <= places[k]:
            up_to += 1
        ranks[k] = (shares[under] + shares[up_to]) / 2
    return ranks


@kernel
def cumulative_gaps(x: Array, a: Array, y: Array, b: Array) -> tuple[Array, Array]:
    """For two sorted measures, their distinct points and the difference of the masses up to each."""
    n, m = len(x), len(y)
    atoms, gaps, i, j, used, gap = np.empty(n + m), np.empty(n + m), 0, 0, 0, 0.0
    for _ in range(n + m):
        left, right = x[min(i, n - 1)] if i < n else np.inf, y[min(j, m - 1)] if j < m else np.inf
        first = left <= right
        place, gap = min(left, right), gap + (a[min(i, n - 1)] if first else -b[min(j, m - 1)])
        used += used == 0 or place > atoms[used - 1]
        atoms[used - 1], gaps[used - 1], i, j = place, gap, i + first, j + (not first)
    return atoms[:used], gaps[:used]
