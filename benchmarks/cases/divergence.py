"""The Sinkhorn divergence between float32 clouds. The error is relative to a float64 reference."""

from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.harness import Case, Contender

# GeomLoss has no stopping test. This is about the accuracy at which it is used.
GOAL = 1e-2


def problem(n, dimension, blur):
    """GeomLoss's cost has a half in it, so its blur stands for eps = 2 blur², and its value is half of ours."""
    x, y = data.clouds("unlike", n, dimension)
    return x.astype(np.float32), y.astype(np.float32), 2 * blur**2


def ours(given, tol):
    import monge

    x, y, eps = given
    return lambda: monge.sinkhorn_divergence(monge.Points(x, y), eps=eps, tol=tol)


def geomloss(backend, given, scaling):
    import torch
    from geomloss import SamplesLoss

    x, y, eps = given
    loss = SamplesLoss("sinkhorn", blur=(eps / 2) ** 0.5, scaling=scaling, backend=backend)
    return lambda: 2 * loss(torch.from_numpy(x), torch.from_numpy(y)).item()


def ott(given, threshold):
    import jax
    from ott.geometry.pointcloud import PointCloud
    from ott.tools.sinkhorn_divergence import sinkhorn_divergence

    x, y, eps = given
    options = {"threshold": threshold, "inner_iterations": 2}
    run = jax.jit(lambda x, y: sinkhorn_divergence(PointCloud, x, y, epsilon=eps, solve_kwargs=options)[0])
    compiled = run.lower(x, y).compile()
    return lambda: float(compiled(x, y))


def _checked_value(x, y, eps):
    """The dual objective at monge's tightly solved potentials, with their marginals confirmed in plain NumPy."""
    import monge

    result, rows, columns = monge.solve(monge.Points(x, y), eps=eps, tol=1e-5), [], 0
    for start in range(0, len(x), 500):
        block = x[start : start + 500]
        costs = np.square(block).sum(1)[:, None] + np.square(y).sum(1) - 2 * block @ y.T
        plan = np.exp((result.f[start : start + 500, None] + result.g - costs) / eps) / (len(x) * len(y))
        rows, columns = [*rows, *plan.sum(1)], columns + plan.sum(0)
    assert np.abs(np.array(rows) - 1 / len(x)).sum() + np.abs(columns - 1 / len(y)).sum() < 2e-5
    return result.f.mean() + result.g.mean() - eps * (sum(rows) - 1)


def reference(given):
    x, y, eps = given[0].astype(float), given[1].astype(float), given[2]
    return _checked_value(x, y, eps) - _checked_value(x, x, eps) / 2 - _checked_value(y, y, eps) / 2


def relative_error(given, expected, value):
    return abs(value / expected - 1)


def case(n, dimension, blur, backends, speedup):
    scalings = [0.5, 0.7, 0.8, 0.9, 0.95, 0.98]
    peers = [Contender(f"GeomLoss {backend}", partial(geomloss, backend), scalings) for backend in backends]
    return Case(
        f"divergence, {n:,} points in {dimension}-D, to 1%",
        partial(problem, n, dimension, blur),
        relative_error,
        Contender("monge", ours, [1e-1, 1e-2, 1e-3]),
        [*peers, Contender("OTT", ott, [1e-1, 1e-2, 1e-3])],
        reference,
        GOAL,
        speedup,
        also=[Contender("monge, default tol", ours)],
    )


CASES = [
    case(20_000, 3, 0.05, ["multiscale"], 20),
    case(5_000, 64, 0.2, ["tensorized", "online"], 3),
    # Checked against a tenth of the points, so its error is mostly that of sampling.
    Case(
        "divergence, 200,000 points in 3-D, default",
        partial(problem, 200_000, 3, 0.05),
        relative_error,
        Contender("monge", ours),
        reference=lambda given: reference((given[0][:20_000], given[1][:20_000], given[2])),
        goal=5e-2,
        memory=1e9,
        warm_up=lambda: ours(problem(8_000, 3, 0.05), None)(),
    ),
]
