"""Entropic transport between clouds. The error is the L1 violation of both marginals, from the dense plan."""

from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.harness import Case, Contender


def problem(kind, n, share):
    x, y = data.clouds(kind, n, 2)
    return x, y, share * (x.var(0).sum() + y.var(0).sum() + np.square(x.mean(0) - y.mean(0)).sum())


def ours(given, effort):
    import monge

    x, y, eps = given

    def run():
        result = monge.solve(monge.Points(x, y), eps=eps)
        return result.f - eps * np.log(len(x) * len(y)), result.g

    return run


def pot(method, given, iterations):
    import ot

    x, y, eps = given
    a, b = ot.unif(len(x)), ot.unif(len(y))
    return lambda: ot.sinkhorn(a, b, ot.dist(x, y), eps, method=method, numItermax=iterations, stopThr=0, warn=False)


def ott(in_logs, momentum, given, iterations):
    import jax

    jax.config.update("jax_enable_x64", True)
    from ott.geometry.geometry import Geometry
    from ott.geometry.pointcloud import PointCloud
    from ott.problems.linear.linear_problem import LinearProblem
    from ott.solvers.linear.acceleration import Momentum
    from ott.solvers.linear.sinkhorn import Sinkhorn

    x, y, eps = given
    solver = Sinkhorn(in_logs, -1.0, max_iterations=iterations, momentum=Momentum(start=30) if momentum else None)

    @jax.jit
    def run(x, y):
        costs = PointCloud(x, y).cost_matrix
        geometry = (
            Geometry(costs, epsilon=eps) if in_logs else Geometry(costs, jax.numpy.exp(-costs / eps), epsilon=eps)
        )
        result = solver(LinearProblem(geometry))
        return result.f, result.g

    compiled = run.lower(x, y).compile()
    return lambda: jax.block_until_ready(compiled(x, y))


def geomloss(given, iterations):
    from geomloss.ot import solve_sample

    x, y, eps = given

    def run():
        result = solve_sample(x, y, reg=eps, max_iter=iterations)
        return result.potential_a - eps * np.log(len(x) * len(y)), result.potential_b

    return run


def marginal_error(given, _, output):
    """`output` is a plan, or potentials for which the plan is exp((f + g - C) / eps)."""
    x, y, eps = given
    if isinstance(output, tuple):
        f, g = (np.asarray(potential, float) for potential in output)
        output = np.exp((f[:, None] + g - np.square(x[:, None] - y).sum(2)) / eps)
    return np.abs(output.sum(1) - 1 / len(x)).sum() + np.abs(output.sum(0) - 1 / len(y)).sum()


counted = partial(Contender, counts_iterations=True)
PEERS = [
    counted("OTT with momentum", partial(ott, False, True)),
    counted("POT", partial(pot, "sinkhorn")),
    counted("OTT", partial(ott, False, False)),
    counted("OTT in logs with momentum", partial(ott, True, True)),
    counted("POT stabilised", partial(pot, "sinkhorn_stabilized")),
    counted("GeomLoss", geomloss),
]


def case(kind, n, share, speedup=None):
    name, given = f"solve, {n:,} {kind} points, eps {share:.0e}", partial(problem, kind, n, share)
    return Case(
        name, given, marginal_error, Contender("monge", ours), PEERS if speedup else (), goal=1e-6, speedup=speedup
    )


CASES = (
    [case(kind, 2000, share, 10) for share in (1e-2, 1e-3) for kind in ("uniform", "unlike")]
    + [case(kind, 2000, share) for share in (1e-4, 1e-5) for kind in ("uniform", "clustered")]
    + [case("uniform", 50, share, 2) for share in (1e-1, 1e-2, 1e-3)]
)
