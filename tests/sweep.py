"""Seeded random problems across solvers, geometries, float widths and scales, each checked on its own evidence.

`python -m tests.sweep FIRST LAST` runs those seeds and prints the ones that fail.
"""

import signal
import sys
import warnings

import numpy as np
from pytest import approx
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path
from scipy.special import kl_div, logsumexp, xlogy

import monge
from tests import reference

SECONDS = 60


class Draw:
    """Inputs are rounded to the float width first, so that the checks see exactly what the solver does."""

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.dtype, self.unit = self.pick(np.float64, np.float32), 10.0 ** random.integers(-8, 9)
        self.slack = 1 if self.dtype is np.float64 else 100

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def size(self, most=40):
        return self.pick(*self.random.integers(1, 6, 1), *self.random.integers(2, most, 6), 10 * most // 2)

    def points(self, n, d):
        random = self.random
        kinds = (
            random.random((n, d)),
            random.standard_t(2, (n, d)),
            random.random((3, d))[random.integers(3, size=n)] + random.normal(0, 1e-3, (n, d)),
            random.integers(4, size=(n, d)),
        )
        return (self.unit * (self.pick(*kinds) + self.pick(0, 0, 0, 3, 100))).astype(self.dtype)

    def masses(self, *shape):
        masses = self.random.random(shape) ** self.pick(0, 1, 8) * (self.random.random(shape) < self.pick(1, 1, 0.5))
        masses.flat[self.random.integers(masses.size)] = 1
        return (masses * 10.0 ** self.random.integers(-3, 4)).astype(self.dtype)

    def geometry(self, shared=False):
        """A geometry, its costs in float64, and the shapes of its masses."""
        random, kind = self.random, self.pick("points", "points", "grid", "graph", "matrix")
        metric, p = self.pick(
            ("euclidean", 2), ("euclidean", 2), ("euclidean", 1), ("cityblock", 1), ("chebyshev", 1.5)
        )
        n, m, d = self.size(), self.size(), self.pick(1, 2, 3, 30)
        if kind == "points":
            x, y = self.points(n, d), self.points(m, d)
            y = x if shared else y
            return (
                monge.Points(x, y, metric=metric, p=p),
                reference.costs(x.astype(float), y.astype(float), metric, p),
                (len(x),),
                (len(y),),
            )
        if kind == "grid":
            shape = self.pick((n,), tuple(random.integers(1, 15, 2)), tuple(random.integers(1, 6, 3)))
            spacing = self.unit * random.uniform(0.5, 2, len(shape))
            cells = reference.cells(shape, spacing)
            return (
                monge.Grid(shape, spacing=spacing, metric=metric, p=p),
                reference.costs(cells, cells, metric, p),
                shape,
                shape,
            )
        if kind == "graph":
            lengths = csr_array(
                self.unit
                * np.triu(random.uniform(0.5, 2, (n, n)) * (np.eye(n, k=1) + (random.random((n, n)) < 2 / n) > 0), 1)
            )
            return monge.Graph(lengths, p=p), shortest_path(lengths, directed=False) ** p, (n,), (n,)
        costs = (self.unit * self.pick(random.normal, random.integers)(-1, 3, (n, n if shared else m))).astype(
            self.dtype
        )
        return costs, costs.astype(float), costs.shape[:1], costs.shape[1:]

    def problem(self, balanced):
        geometry, costs, *shapes = self.geometry()
        given = [self.masses(*shape) for shape in shapes]
        given = [masses / masses.sum() for masses in given] if balanced else given
        return geometry, given, costs, *(masses.ravel().astype(float) for masses in given), np.abs(costs).mean() or 1.0


def exact(draw):
    geometry, given, costs, a, b, _ = draw.problem(balanced := draw.pick(True, False))
    mass = None if balanced else min(a.sum(), b.sum()) * draw.random.uniform(0.1, 1)
    found = monge.solve(geometry, *given, mass=mass)._solutions[0]
    plan, size = found.coupling.dense(), 1e-9 * np.abs(costs).max() + 1e-300
    assert max((plan.sum(1) - a).max(), (plan.sum(0) - b).max()) < 1e-8 * draw.slack * plan.sum()
    assert plan.sum() == approx(mass or a.sum(), rel=1e-8)
    slack = costs - found.f[:, None] - found.g
    assert slack.min() > -size
    assert np.vdot(plan, slack) <= size * plan.sum()
    assert found.value == approx(np.vdot(plan, costs), abs=size * plan.sum())
    for spare, potential in () if balanced else ((a - plan.sum(1), found.f), (b - plan.sum(0), found.g)):
        assert spare @ (potential.max() - potential) <= size * (a.sum() + b.sum())


def entropic(draw):
    kind = draw.pick("balanced", "kl", "tv", "partial")
    geometry, given, costs, a, b, scale = draw.problem(kind == "balanced")
    eps, rho = (
        scale * 10.0 ** draw.random.uniform(-4, 1),
        scale * 10.0 ** draw.random.uniform(-1, 1) + np.abs(costs.min()),
    )
    options = {"rho": rho, "penalty": kind} if kind in ("kl", "tv") else {}
    options = {"mass": min(a.sum(), b.sum()) * draw.random.uniform(0.1, 1)} if kind == "partial" else options
    found = monge.solve(geometry, *given, eps=eps, **options)._solutions[0]
    plan, allowed = reference.plan_from(found, costs, a, b, eps), 3e-6 * draw.slack
    assert found.mass == approx(plan.sum(), rel=allowed)
    for sums, masses, potential in (plan.sum(1), a, found.f), (plan.sum(0), b, found.g):
        wanted = masses * np.exp(np.minimum(-potential / rho, 700)) if kind == "kl" else masses
        if kind in ("tv", "partial"):  # at a bound, a marginal may be off on one side
            top, bottom = (rho, -rho) if kind == "tv" else (potential.max(), -np.inf)
            wanted = np.where(potential >= top - 1e-6 * eps, np.minimum(sums, masses), wanted)
            wanted = np.where(potential <= bottom + 1e-6 * eps, np.maximum(sums, masses), wanted)
        assert np.abs(sums - wanted).sum() <= allowed * plan.sum() + 1e-300


def exact_unbalanced(draw):
    (geometry, given, costs, a, b, scale), penalty = draw.problem(False), draw.pick("kl", "tv")
    rho = scale * 10.0 ** draw.random.uniform(-2, 2) + np.abs(costs.min()) * (costs.min() < 0)
    found = monge.solve(geometry, *given, rho=rho, penalty=penalty)._solutions[0]
    plan, measure = found.coupling.dense(), kl_div if penalty == "kl" else lambda x, y: np.abs(x - y)
    plan[plan < 1e-290] = 0  # SciPy's ratio would underflow
    primal = np.vdot(plan, costs) + rho * (measure(plan.sum(1), a).sum() + measure(plan.sum(0), b).sum())
    duals = [
        -rho * np.expm1(-v[w > 0] / rho) if penalty == "kl" else np.minimum(v[w > 0], rho)
        for v, w in ((found.f, a), (found.g, b))
    ]
    assert (costs - found.f[:, None] - found.g)[np.ix_(a > 0, b > 0)].min() > -1e-9 * (np.abs(costs).max() + rho)
    bound, size = a[a > 0] @ duals[0] + b[b > 0] @ duals[1], 1e-10 * rho * (a.sum() + b.sum())
    assert (found.value, bound) == approx((primal, primal), rel=2e-6, abs=size)


def divergence(draw):
    x, y = (draw.points(draw.size(20), d) for d in [draw.pick(1, 2, 30)] * 2)
    geometry = monge.Points(x, y)
    shift, eps = (
        draw.unit * draw.random.normal(size=x.shape[1]),
        (float(geometry.scale) or 1) * 10.0 ** draw.random.uniform(-3, 1),
    )
    value, moved = (monge.sinkhorn_divergence(monge.Points(x, z), eps=eps) for z in (y, y.astype(float) + shift))
    gap = y.mean(0, float) - x.mean(0, float)
    assert value >= (1 - 1e-3) * gap @ gap - 1e-4 * eps
    assert moved - value == approx(shift @ (shift + 2 * gap), abs=1e-5 * draw.slack * (moved + value + eps))


def barycenter(draw):
    geometry, costs, _, shape = draw.geometry(shared=True)
    measures, weights = np.array([draw.masses(*shape) for _ in range(draw.pick(1, 2, 4))]), draw.random.random(4) + 0.01
    weights, eps = (
        weights[: len(measures)] / weights[: len(measures)].sum(),
        (np.abs(costs).mean() or 1) * 10.0 ** draw.random.uniform(-2.5, 0),
    )
    average = monge.barycenter(geometry, measures, weights, eps=eps, debias=False)._averages[0]
    w = average.state.reshape(len(measures), -1)
    assert np.abs(weights @ w).max(where=average.masses > 1e-9, initial=0) < 1e-4 * (1 + np.abs(w).max())
    errors = []
    for own, b in zip(w, measures.reshape(len(w), -1).astype(float), strict=True):
        logs = own[:, None] - costs / eps
        errors.append(np.abs(np.exp(logs - logsumexp(logs, 0)) @ (b / b.sum()) - average.masses).sum())
    assert weights @ errors < 3e-4


def many(draw):
    geometry, costs, first, second = draw.geometry()
    rows, columns = ([draw.masses(*shape) for _ in range(count)] for shape, count in ((first, 2), (second, 5)))
    matrix, p = monge.pairwise(geometry, rows, columns).astype(float), getattr(geometry, "p", 1)
    expected = [[monge.wasserstein(costs, a.ravel().astype(float), b.ravel()) for b in columns] for a in rows]
    assert matrix**p == approx(np.array(expected), rel=1e-8 * draw.slack, abs=1e-12 * np.abs(costs).max())
    assert monge.nearest(geometry, rows, columns, k=2).distances == approx(np.sort(matrix)[:, :2], rel=1e-6, abs=0)


def laguerre(draw):
    d = draw.pick(1, 2, 2, 3)
    shape = tuple(draw.random.integers(1, 6, d))
    grid, density = (
        monge.Grid(shape, spacing=draw.unit * draw.random.uniform(0.3, 2, d)),
        draw.masses(*shape).astype(float),
    )
    points, masses = draw.points(n := draw.size(20), d).astype(float), draw.masses(n).astype(float)
    result = monge.semidiscrete(grid, density, points, masses)
    cells = draw.random.choice(density.size, 20_000, p=density.ravel() / density.sum())
    x = grid.points.x[cells] + grid.spacing * draw.random.uniform(-0.5, 0.5, (len(cells), d))
    reduced, shares = reference.costs(x, points) - result.potential, masses / masses.sum()
    owners = np.unique(points, axis=0, return_inverse=True)[1]
    found, wanted = (
        np.bincount(owners[np.flatnonzero(masses)[reduced[:, masses > 0].argmin(1)]], minlength=n),
        np.bincount(owners, shares, n),
    )
    assert np.abs(found / len(x) - wanted).max() < 0.02
    assert result.value == approx(reduced.min(1).mean() + shares @ result.potential, abs=0.04 * reduced.min(1).std())


def gromov(draw):
    x, y = (draw.points(draw.size(10), draw.pick(1, 2, 3)).astype(float) for _ in range(2))
    p, a, b = draw.pick(1, 2), draw.masses(len(x)).astype(float), draw.masses(len(y)).astype(float)
    first, second = reference.costs(x, x, p=p), reference.costs(y, y, p=p)
    size = np.mean(first**2) + np.mean(second**2) or 1.0
    eps = draw.pick(0, 1) * size * 10.0 ** draw.random.uniform(-2.5, 0)
    result = monge.gromov_wasserstein(monge.Points(x, p=p), monge.Points(y, p=p), a, b, eps=eps)
    plan, a, b = result.plan.toarray(), a / a.sum(), b / b.sum()
    gradient, constant = -4 * first @ plan @ second, a @ first**2 @ a + b @ second**2 @ b
    linear = np.vdot(plan, gradient) + (eps * kl_div(plan, np.outer(a, b)).sum() if eps else 0)
    assert reference.marginal_error(plan, a, b) < 1e-5
    assert result.cost == approx(constant + np.vdot(plan, gradient) / 2, abs=1e-5 * size)
    assert monge.solve(gradient, a, b, eps=eps).value == approx(linear, abs=1e-4 * (size + constant))


def quantum(draw):
    def state(n, rank):
        factor = (
            draw.random.normal(size=(n, rank, 2))
            @ [1, draw.pick(0, 1j)]
            * 10.0 ** -np.linspace(0, draw.pick(0, 3), rank)
        )
        return factor @ factor.conj().T / np.square(np.abs(factor)).sum()

    (n, m), eps = draw.random.integers(1, 5, 2), draw.unit * 10.0 ** draw.random.uniform(-3, 0)
    a, b, cost = state(n, draw.random.integers(1, 6)), state(m, draw.random.integers(1, 6)), draw.unit * state(n * m, 9)
    result = monge.quantum.solve(cost, a, b, eps=eps)
    blocks, spectrum = result.coupling.reshape(n, m, n, m), np.linalg.eigvalsh(result.coupling).clip(0)
    assert np.abs(np.einsum("ikjk->ij", blocks) - a).max() + np.abs(np.einsum("kikj->ij", blocks) - b).max() < 1e-7
    assert result.value == approx(
        np.trace(cost @ result.coupling).real + eps * xlogy(spectrum, spectrum).sum(), abs=1e-6 * draw.unit
    )


def on_grids(draw):
    """Their values are within about a cell of the discrete distances."""
    shape = draw.pick((draw.size(),), tuple(draw.random.integers(1, 30, 2)), tuple(draw.random.integers(1, 8, 3)))
    spacing, (a, b) = draw.unit * draw.random.uniform(0.5, 2, len(shape)), (draw.masses(*shape) for _ in range(2))
    solver, p = draw.pick((monge.brenier, 2), (monge.beckmann, 1), (monge.benamou_brenier, 2))
    grid = monge.Grid(shape, spacing=spacing, p=p)
    expected = monge.wasserstein(grid, a, b)
    assert solver(grid, a, b).value ** (1 / p) == approx(expected, abs=0.8 * np.linalg.norm(spacing) + 0.02 * expected)


def batch(draw):
    """Each member against a solve of its own, on the dense costs."""
    (geometry, costs, *shapes), count = draw.geometry(), draw.pick(2, 3, 5, 9)
    a, b = (np.array([draw.masses(*shape) for _ in range(count)], float) for shape in shapes)
    a, b = (masses / masses.sum(tuple(range(1, masses.ndim)), keepdims=True) for masses in (a, b))
    eps = (scale := np.abs(costs).mean() or 1) * 10 ** draw.random.uniform(-3, 0)
    options, shared = draw.pick({}, {"rho": scale + abs(costs.min())}, {"mass": 0.6}), draw.pick(False, True)
    found = monge.solve(geometry, a, b[0] if shared else b, eps=eps, **options)
    for k in 0, count - 1:
        alone = monge.solve(costs, a[k].ravel(), b[0 if shared else k].ravel(), eps=eps, **options)
        assert found.value[k] == approx(alone.value, abs=2e-5 * scale * draw.slack)
        assert found.cost[k] == approx(alone.cost, abs=3e-5 * np.abs(costs).max() * draw.slack + 1e-300)


def gradient(draw):
    """In the points, against the chain rule through their matrix."""
    d = draw.pick(1, 2, 3, 9)
    x, y = (draw.points(draw.size(20), d).astype(float) for _ in range(2))
    a, b = (masses / masses.sum() for masses in (draw.masses(len(z)).astype(float) for z in (x, y)))
    scale = (costs := reference.costs(x, y)).mean() or 1
    options = {"eps": scale * 10 ** draw.random.uniform(-3, 0)} | draw.pick({}, {"rho": scale}, {"mass": 0.6})

    def cost(geometry):
        return monge.solve(geometry, a, b, tol=1e-9, **options).cost

    slopes = 2 * monge.grad(cost, costs)[1][:, :, None] * (x[:, None] - y)
    value, dx, dy = monge.grad(lambda u, v: cost(monge.Points(u, v)), x, y)
    allowed = 1e-4 * (np.abs(slopes).sum() + value / scale**0.5) + 1e-8 * scale**0.5
    assert max(np.abs(dx - slopes.sum(1)).sum(), np.abs(dy + slopes.sum(0)).sum()) <= allowed


def dual_norm(draw):
    """The witness is feasible, and attains the cost of a plan."""
    d = draw.pick(1, 2, 3)
    x, y = (draw.points(draw.size(10), d).astype(float) for _ in range(2))
    a, b = (draw.masses(len(z)).astype(float) * draw.pick(1, np.sign(draw.random.normal(size=len(z)))) for z in (x, y))
    points, net, flat = monge.Points(x, y), np.append(a, -b), draw.pick(True, False)
    bound, distances = draw.unit if flat else 1, reference.costs(*[np.vstack([x, y])] * 2, p=1)
    f = np.concatenate(monge.witness(points, a, b, norm="flat" if flat else "dudley", bound=bound))
    value = monge.flat_norm(points, a, b, bound=bound) if flat else monge.dudley_norm(points, a, b)
    assert f @ net == approx(value, abs=1e-8 * bound * np.abs(net).sum())
    assert np.abs(f).max() <= bound * (1 + 1e-9)
    slope = 1 if flat else 1 - np.abs(f).max()
    assert (np.abs(f[:, None] - f) <= slope * distances + 1e-8 * bound + 1e-12 * distances.max()).all()


def fisher_rao(draw):
    """It raises unless its duality gap closes, and lies between growing in place and moving nothing."""
    geometry, costs, *shapes = draw.geometry()
    geometry, (a, b) = geometry if costs.min() >= 0 else np.abs(geometry), (draw.masses(*shape) for shape in shapes)
    rho = (np.abs(costs).mean() or 1) ** (2 / getattr(geometry, "p", 1)) * 10 ** draw.random.uniform(-2, 2)
    totals = np.array([a.sum(dtype=float), b.sum(dtype=float)])
    share = float(monge.wasserstein_fisher_rao(geometry, a, b, rho=rho)) ** 2 / (rho * totals.sum())
    assert np.ptp(totals**0.5) ** 2 / totals.sum() - 1e-5 <= share <= 1 + 1e-5


def free(draw):
    d, count = draw.pick(1, 2, 3), draw.pick(1, 2, 4)
    clouds = [draw.points(draw.size(15), d) for _ in range(count)]
    masses = [draw.masses(len(x)) for x in clouds]
    found = monge.free_barycenter(clouds, masses, **draw.pick({}, {"size": int(draw.random.integers(1, 20))}))
    values = [
        monge.wasserstein(monge.Points(found.points.astype(float), x.astype(float)), found.masses, b) ** 2
        for x, b in zip(clouds, masses, strict=True)
    ]
    rounding = 1e-10 * (draw.slack * float(max(np.abs(x).max() for x in clouds))) ** 2 + 1e-300
    assert np.mean(values) == approx(float(found.value), rel=1e-5 * draw.slack, abs=rounding)


CHECKS = [exact, entropic, entropic, exact_unbalanced, divergence, barycenter, many, laguerre, gromov, quantum] * 2
CHECKS += [on_grids, batch, gradient, dual_norm, fisher_rao, free]


def check(seed):
    CHECKS[seed % len(CHECKS)](Draw(seed))


def main(first, last):
    def hung(*_):
        raise TimeoutError

    failures = 0
    signal.signal(signal.SIGALRM, hung)
    warnings.simplefilter("error")
    for seed in range(first, last):
        signal.alarm(SECONDS)
        try:
            check(seed)
        except Exception as error:
            failures, trace = failures + 1, error.__traceback__
            while trace.tb_next:
                trace = trace.tb_next
            where = f"{trace.tb_frame.f_code.co_name}:{trace.tb_lineno}"
            print(seed, CHECKS[seed % len(CHECKS)].__name__, where, repr(error)[:110], flush=True)
    print(f"{failures} of {last - first} failed")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
