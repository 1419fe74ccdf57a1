"""Exact transport. The error is the value's, relative to a reference whose dual certificate is checked in NumPy."""

from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.harness import Case, Contender

GOAL = 1e-9


def squares(x, y):
    return np.maximum(np.square(x).sum(1)[:, None] + np.square(y).sum(1) - 2 * x @ y.T, 0)


def weighted_clouds(n, dimension):
    return *data.clouds("uniform", n, dimension), *np.random.default_rng(2).dirichlet(np.ones(n), 2)


def matrix(kind, n):
    x, y, a, b = weighted_clouds(n, 2)
    return squares(x, y) if kind == "geometric" else np.random.default_rng(3).random((n, n)), None, a, b


def images(n):
    cells = np.indices((n, n), float).reshape(2, -1).T
    return cells, cells, *data.photographs(n)[:2]


def solved(given):
    import monge

    x, y, a, b = given
    return monge.solve(x if y is None else monge.Grid(a.shape) if a.ndim > 1 else monge.Points(x, y), a, b)


def ours(given, effort):
    return lambda: solved(given).value


def pot(given, effort):
    import ot

    x, y, a, b = given
    return lambda: ot.emd2(a.ravel(), b.ravel(), x if y is None else ot.dist(x, y), numItermax=10**10)


def certified(given):
    """A lower bound on the value: monge's f, with a c-transform recomputed here. At most 30,000 columns are checked."""
    (x, y, a, b), result = given, solved(given)
    f, g = result.f.ravel(), result.g.ravel().copy()
    for start in range(0, min(len(g), 30_000), 200):
        block = slice(start, start + 200)
        g[block] = ((x[:, block] if y is None else squares(x, y[block])) - f[:, None]).min(0)
    return a.ravel() @ f + b.ravel() @ g


def relative_error(given, expected, value):
    return abs(value / expected - 1)


def transport(name, given, speedup=None, **options):
    peers = [Contender("POT", pot, compiles=False)] if speedup else []
    return Case(
        f"exact, {name}", given, relative_error, Contender("monge", ours), peers, certified, GOAL, speedup, **options
    )


def warm_up():
    solved(images(32))


def assignment(library, given, effort):
    """Each peer is charged for the cost matrix of a pair of clouds."""
    import lap
    import ot
    from scipy.optimize import linear_sum_assignment

    import monge

    x, y = given
    if library == "monge":
        return lambda: monge.assign(x if y is None else monge.Points(x, y))[1]
    solver = {
        "SciPy": lambda costs: linear_sum_assignment(costs)[1],
        "lap": lambda costs: lap.lapjv(costs)[1],
        "POT": lambda costs: ot.emd([], [], costs, numItermax=10**10).argmax(1),
    }[library]
    return lambda: solver(x if y is None else squares(x, y))


def matching_cost(given, columns):
    x, y = given
    assert len(set(columns)) == len(x)
    return (x[np.arange(len(x)), columns] if y is None else np.square(x - y[columns])).sum()


def assignment_case(name, given, libraries, speedup):
    return Case(
        f"exact, assignment, {name}",
        given,
        lambda given, expected, columns: abs(matching_cost(given, columns) / expected - 1),
        Contender("monge", partial(assignment, "monge")),
        [Contender(library, partial(assignment, library), compiles=False) for library in libraries],
        lambda given: matching_cost(given, assignment("lap", given, None)()),
        GOAL,
        speedup,
    )


def on_a_line(library, given, effort):
    import ot
    from scipy.stats import wasserstein_distance

    import monge

    return {
        "monge": lambda: monge.wasserstein(monge.Points(*given, p=1)),
        "POT": lambda: ot.wasserstein_1d(*given),
        "POT emd2_1d": lambda: ot.emd2_1d(*given, metric="euclidean"),
        "SciPy": lambda: wasserstein_distance(*given),
    }[library]


def grid_graph(n=256):
    """Two photographs as integer masses with one total, on a grid whose edges have random integer lengths."""
    from scipy.sparse import coo_array

    cells = np.arange(n * n).reshape(n, n)
    ends = np.append(cells[:-1], cells[:, :-1]), np.append(cells[1:], cells[:, 1:])
    a, b = np.rint(data.photographs(n)[:2].reshape(2, -1) * 1e7).astype(np.int64)
    b[b.argmax()] += a.sum() - b.sum()
    return coo_array((np.random.default_rng(0).integers(10, 20, len(ends[0])), ends), (n * n, n * n)), a, b


def our_flow(given, effort):
    import monge

    return lambda: monge.solve(monge.Graph(given[0], p=1), *given[1:]).value


def lipschitz_bound(given):
    """The lower bound that monge's potential proves, once it is confirmed to be 1-Lipschitz."""
    import monge

    lengths, a, b = given
    f = monge.solve(monge.Graph(lengths, p=1), a, b).f
    assert (np.abs(f[lengths.row] - f[lengths.col]) <= lengths.data).all()
    return f @ (a - b)


def or_tools(given, effort):
    from ortools.graph.python.min_cost_flow import SimpleMinCostFlow

    lengths, a, b = given

    def run():
        network, (left, right) = SimpleMinCostFlow(), lengths.coords
        capacities, costs = np.full(2 * len(left), a.sum()), np.tile(lengths.data, 2)
        network.add_arcs_with_capacity_and_unit_cost(np.append(left, right), np.append(right, left), capacities, costs)
        network.set_nodes_supplies(np.arange(len(a)), a - b)
        network.solve()
        return network.optimal_cost()

    return run


CASES = [
    *(transport(f"{n:,} points in {d}-D", partial(weighted_clouds, n, d), 20) for n in (4000, 8000) for d in (2, 3)),
    transport("4,000 points in 50-D", partial(weighted_clouds, 4000, 50), 5),
    *(transport(f"{kind} matrix, n = 4,000", partial(matrix, kind, 4000), 3) for kind in ("geometric", "random")),
    transport("100 points in 2-D", partial(weighted_clouds, 100, 2), 2),
    transport("photographs 64²", partial(images, 64), 500),
    transport("photographs 128²", partial(images, 128), memory=1e9, grows_from=("exact, photographs 64²", 12)),
    transport(
        "photographs 256²",
        partial(images, 256),
        memory=1e9,
        grows_from=("exact, photographs 128²", 12),
        warm_up=warm_up,
    ),
    transport("100,000 points in 2-D", partial(weighted_clouds, 100_000, 2), memory=1e9, warm_up=warm_up),
    *(
        assignment_case(f"{name}, n = {n:,}", partial(given, n), ["lap", "SciPy", "POT"], 2)
        for n in (200, 4000)
        for name, given in (
            ("random matrix", lambda n: matrix("random", n)[:2]),
            ("2-D clouds", lambda n: data.clouds("uniform", n, 2)),
        )
    ),
    assignment_case("256 points in 3,072-D", lambda: data.clouds("uniform", 256, 3072), ["SciPy"], 1),
    Case(
        "exact, a million points on a line",
        lambda: tuple(np.random.default_rng(0).normal([[0], [1]], [[1], [2]], (2, 10**6))),
        relative_error,
        Contender("monge", partial(on_a_line, "monge")),
        [Contender(library, partial(on_a_line, library)) for library in ("POT", "POT emd2_1d", "SciPy")],
        lambda given: np.abs(np.sort(given[0]) - np.sort(given[1])).mean(),
        GOAL,
        3,
    ),
    Case(
        "exact, W1 on a 256² grid graph",
        grid_graph,
        relative_error,
        Contender("monge", our_flow),
        [Contender("OR-Tools", or_tools, compiles=False)],
        lipschitz_bound,
        GOAL,
        2,
    ),
]
