"""On the torch device that MONGE_DEVICE names, with float32 inputs that are already there.

For clouds, the error is the L1 violation of both marginals of the plan of the potentials, scaled to total 1.
"""

import os
from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.cases import barycenter
from benchmarks.harness import Case, Contender

DEVICE = os.environ.get("MONGE_DEVICE")
GOAL, BLUR = 1e-3, 0.02 * 1024


def problem(n, dimension):
    x, y = (cloud.astype(np.float32) for cloud in data.clouds("unlike", n, dimension))
    return x, y, 1e-2 * float(x.var(0).sum() + y.var(0).sum() + np.square(x.mean(0) - y.mean(0)).sum())


def on_device(solve, *arrays):
    """The call to time. Fetching its results waits for the device."""
    import torch

    tensors = [torch.as_tensor(array, device=DEVICE) for array in arrays]
    return lambda: np.array([result.cpu().numpy() for result in solve(*tensors)], float)


def ours(given, effort):
    import monge

    def solve(x, y):
        result = monge.solve(monge.Points(x, y), eps=given[2], tol=GOAL)
        return result.f, result.g

    return on_device(solve, *given[:2])


def flash(backend, tf32, given, iterations):
    from flash_sinkhorn import SamplesLoss

    options = {"eps": given[2], "n_iters": iterations, "use_epsilon_scaling": False, "allow_tf32": tf32}
    return on_device(SamplesLoss(blur=given[2] ** 0.5, backend=backend, potentials=True, **options), *given[:2])


def flash_multiscale(given, tol):
    from flash_sinkhorn import SamplesLoss

    return on_device(SamplesLoss(blur=given[2] ** 0.5, backend="multiscale", potentials=True, tol=tol), *given[:2])


def geomloss(given, scaling):
    from geomloss import SamplesLoss

    loss = SamplesLoss(blur=(given[2] / 2) ** 0.5, scaling=scaling, debias=False, potentials=True)
    return on_device(lambda x, y: [2 * potential.ravel() for potential in loss(x, y)], *given[:2])


def ott(given, iterations):
    import jax
    from ott.geometry.pointcloud import PointCloud
    from ott.problems.linear.linear_problem import LinearProblem
    from ott.solvers.linear.sinkhorn import Sinkhorn

    @jax.jit
    def run(x, y):
        result = Sinkhorn(True, -1.0, max_iterations=iterations)(LinearProblem(PointCloud(x, y, epsilon=given[2])))
        return result.f, result.g

    clouds = jax.device_put(given[:2], jax.devices(DEVICE)[0])
    with jax.default_matmul_precision("highest"):
        compiled = run.lower(*clouds).compile()
    return lambda: np.array(compiled(*clouds), float)


def marginal_error(given, _, potentials):
    import torch

    x, y, f, g = (torch.as_tensor(array, dtype=torch.float64, device=DEVICE) for array in (*given[:2], *potentials))
    rows, columns = [], torch.zeros_like(g)
    for block, own in zip(x.split(1000), f.split(1000), strict=True):
        plan = ((own[:, None] + g - torch.cdist(block, y) ** 2) / given[2]).exp()
        rows.append(plan.sum(1))
        columns += plan.sum(0)
    return sum(float((sums / sums.sum() - 1 / len(sums)).abs().sum()) for sums in (torch.cat(rows), columns))


def our_barycenter(images, effort):
    import monge

    grid = monge.Grid(images.shape[1:])
    return on_device(lambda m: [monge.barycenter(grid, m, eps=BLUR**2, debias=False).masses], images.astype(np.float32))


def pot_barycenter(dtype, method, images, iterations):
    from ot.bregman import convolutional_barycenter2d

    options = {"reg": (BLUR / 1023) ** 2, "method": method, "numItermax": iterations, "stopThr": 0, "warn": False}
    return on_device(lambda measures: [convolutional_barycenter2d(measures, **options)], images.astype(dtype))


counted = partial(Contender, counts_iterations=True)
PEERS = [
    counted("flash-sinkhorn", partial(flash, "alternating", False)),
    counted("flash-sinkhorn in TF32", partial(flash, "alternating", True)),
    Contender("flash-sinkhorn multiscale", flash_multiscale, [GOAL, GOAL / 2, GOAL / 4]),
    counted("OTT", ott),
    Contender("GeomLoss", geomloss, [0.5, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999]),
]
_CASES = [
    *(
        Case(f"GPU, {n:,} points in {d}-D", partial(problem, n, d), marginal_error, Contender("monge", ours), PEERS,
             goal=GOAL, speedup=2)
        for n in (10_000, 100_000)
        for d in (3, 64)
    ),
    Case(
        "GPU, barycenter of 4 photographs 1024²",
        partial(data.photographs, 1024),
        lambda images, expected, masses: barycenter.distance(0, images, expected, masses[0]),
        Contender("monge", our_barycenter),
        [
            counted("POT in float32", partial(pot_barycenter, np.float32, "sinkhorn")),
            counted("POT", partial(pot_barycenter, np.float64, "sinkhorn")),
            counted("POT in logs", partial(pot_barycenter, np.float64, "sinkhorn_log")),
        ],
        partial(barycenter.reference, BLUR**2, False),
        speedup=10,
    ),
]  # fmt: skip
CASES = _CASES if DEVICE else []
