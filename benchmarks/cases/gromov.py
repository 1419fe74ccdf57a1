"""Gromov-Wasserstein, unbalanced transport and a particle flow. Each error is recomputed from the dense plan or points.

For Gromov-Wasserstein it is the objective, infinite if the marginals miss by over 1e-3. Every plan is first rescaled to
meet them, since missing them lowers the objective. A peer that ends at a worse one counts with the time that it took.
"""

from functools import partial

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import kl_div

from benchmarks import data
from benchmarks.cases import solve
from benchmarks.harness import Case, Contender


def shapes(n, eps):
    """A bent sheet in space against a skewed blob in the plane, each with a mean squared distance of 1."""
    random = np.random.default_rng(0)
    t, height = random.random((2, n))
    clouds = (
        np.column_stack([(1 + t) * np.cos(4 * t), (1 + t) * np.sin(4 * t), height]),
        random.gamma(4, size=(n, 2)) * [2, 1],
    )
    return *(x / np.sqrt(2 * x.var(0).sum()) for x in clouds), eps


def ours(given, effort):
    import monge

    x, y, eps = given
    return lambda: monge.gromov_wasserstein(monge.Points(x), monge.Points(y), eps=eps).plan


def pot(given, effort):
    import ot

    x, y, eps = given
    if not eps:
        return lambda: ot.gromov.gromov_wasserstein(ot.dist(x), ot.dist(y), symmetric=True, numItermaxEmd=10**8)
    return lambda: ot.gromov.entropic_gromov_wasserstein(
        ot.dist(x), ot.dist(y), epsilon=eps, symmetric=True, tol=1e-7, stopThr=1e-7
    )


def ott(given, effort):
    import jax

    jax.config.update("jax_enable_x64", True)
    from ott.geometry.pointcloud import PointCloud
    from ott.problems.quadratic.quadratic_problem import QuadraticProblem
    from ott.solvers.linear.sinkhorn import Sinkhorn
    from ott.solvers.quadratic.gromov_wasserstein import GromovWasserstein

    @jax.jit
    def run(x, y):
        # OTT's linearised cost is half the gradient.
        solver = GromovWasserstein(Sinkhorn(threshold=1e-4), epsilon=given[2] / 2, threshold=1e-6, warm_start=True)
        return solver(QuadraticProblem(PointCloud(x).to_LRCGeometry(), PointCloud(y).to_LRCGeometry())).matrix

    compiled = run.lower(*given[:2]).compile()
    return lambda: np.asarray(compiled(*given[:2]))


def objective(given, _, plan):
    (x, y, eps), plan = given, np.asarray(plan)
    first, second, a, b = cdist(x, x, "sqeuclidean"), cdist(y, y, "sqeuclidean"), plan.sum(1), plan.sum(0)
    if not np.abs(a - 1 / len(a)).sum() + np.abs(b - 1 / len(b)).sum() < 1e-3:
        return np.inf
    a, b, right = np.full(len(a), 1 / len(a)), np.full(len(b), 1 / len(b)), np.ones(len(b))
    for _ in range(200 if eps else 1):
        right = b / ((left := a / (plan @ right)) @ plan)
    plan = left[:, None] * plan * right
    return (
        a @ first**2 @ a
        + b @ second**2 @ b
        - 2 * np.vdot(first @ plan, plan @ second)
        + eps * kl_div(plan, np.outer(a, b)).sum()
    )


def large(given, effort):
    import monge

    return lambda: monge.gromov_wasserstein(monge.Points(given[0]), monge.Points(given[1])).value


RHO = 0.1


def our_unbalanced(given, effort):
    import monge

    x, y, eps = given
    return lambda: monge.solve(monge.Points(x, y), eps=eps, rho=RHO).plan


def pot_unbalanced(method, given, iterations):
    import ot

    (x, y, eps), uniform = given, ot.unif(len(given[0]))
    options = {"method": method, "reg_type": "kl", "numItermax": iterations, "stopThr": 0}
    return lambda: ot.unbalanced.sinkhorn_unbalanced(uniform, uniform, ot.dist(x, y), eps, RHO, **options)


def ott_unbalanced(given, iterations):
    import jax

    jax.config.update("jax_enable_x64", True)
    from ott.geometry.geometry import Geometry
    from ott.geometry.pointcloud import PointCloud
    from ott.problems.linear.linear_problem import LinearProblem
    from ott.solvers.linear.sinkhorn import Sinkhorn

    (x, y, eps), n = given, len(given[0])

    @jax.jit
    def run(x, y):
        # OTT's entropy is relative to the counting measure, which a constant in the cost makes up for.
        geometry, tau = Geometry(PointCloud(x, y).cost_matrix + 2 * eps * np.log(n), epsilon=eps), RHO / (RHO + eps)
        return Sinkhorn(True, -1.0, max_iterations=iterations, recenter_potentials=True)(
            LinearProblem(geometry, tau_a=tau, tau_b=tau)
        ).matrix

    compiled = run.lower(x, y).compile()
    return lambda: np.asarray(compiled(x, y))


def unbalanced_error(given, expected, plan):
    return np.abs(np.asarray(plan) - expected).sum() / expected.sum()


def unbalanced_reference(given):
    import monge

    return monge.solve(monge.Points(*given[:2]), eps=given[2], rho=RHO, tol=1e-11).plan.toarray()


EPS, STEPS, STEP = 2 * 0.05**2, 100, 0.05


def flow_clouds():
    return [cloud.astype(np.float32) for cloud in data.clouds("unlike", 10_000, 3)]


def our_flow(given, effort):
    import monge

    energy = monge.flows.Loss(monge.sinkhorn_divergence, given[1], eps=EPS)
    return lambda: monge.flows.particles(energy, given[0], time=STEP * STEPS, steps=STEPS, frames=2).points[-1]


def geomloss_flow(given, effort):
    import torch
    from geomloss import SamplesLoss

    def run():
        x, y, loss = *map(torch.tensor, given), SamplesLoss(blur=(EPS / 2) ** 0.5, backend="multiscale")
        for _ in range(STEPS):
            (gradient,) = torch.autograd.grad(2 * loss(x.requires_grad_(), y), x)
            x = x.detach() - STEP * len(x) * gradient
        return x.numpy()

    return run


def final_loss(given, _, points):
    import monge

    return monge.sinkhorn_divergence(monge.Points(points.astype(float), given[1].astype(float)), eps=EPS)


counted = partial(Contender, counts_iterations=True)
CASES = [
    *(
        Case(
            f"Gromov-Wasserstein, {n:,} points, eps {eps:g}",
            partial(shapes, n, eps),
            objective,
            Contender("monge", ours),
            [Contender("POT", pot, compiles=False), *[Contender("OTT", ott, compiles=False)] * (eps > 0)],
            speedup=5,
            worse_counts=True,
        )
        for eps in (0, 0.05)
        for n in (1000, 3000)
    ),
    Case(
        "Gromov-Wasserstein, 20,000 points in 3-D",
        partial(data.clouds, "unlike", 20_000, 3),
        lambda *given: given[2],
        Contender("monge", large),
        memory=2e9,
        warm_up=lambda: large(data.clouds("unlike", 700, 3), None)(),
    ),
    Case(
        "unbalanced, 2,000 points, eps 1e-03",
        partial(solve.problem, "unlike", 2000, 1e-3),
        unbalanced_error,
        Contender("monge", our_unbalanced),
        [
            counted("POT, translation invariant", partial(pot_unbalanced, "sinkhorn_translation_invariant")),
            counted("POT", partial(pot_unbalanced, "sinkhorn")),
            counted("OTT", ott_unbalanced),
        ],
        unbalanced_reference,
        1e-4,
        10,
    ),
    Case(
        "particle flow, 10,000 points, 100 steps",
        flow_clouds,
        final_loss,
        Contender("monge", our_flow, compiles=False),
        [Contender("GeomLoss multiscale", geomloss_flow, compiles=False)],
        speedup=20,
        worse_counts=True,
    ),
]
