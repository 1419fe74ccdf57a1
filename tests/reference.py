"""Plain NumPy versions of the definitions, which share no code with the library."""

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import block_array, block_diag, kron
from scipy.spatial import ConvexHull
from scipy.spatial.distance import cdist
from scipy.special import kl_div, logsumexp


def log(masses):
    with np.errstate(divide="ignore"):
        return np.log(masses)


def costs(x, y, metric="euclidean", p=2):
    if metric == "haversine":
        (lat, lon), (lat2, lon2) = np.radians(x).T[:, :, None], np.radians(y).T
        half = np.sin((lat - lat2) / 2) ** 2 + np.cos(lat) * np.cos(lat2) * np.sin((lon - lon2) / 2) ** 2
        return (2 * 6371.0088 * np.arcsin(np.sqrt(half))) ** p
    if metric == "sphere":
        x, y = (v / np.linalg.norm(v, axis=1, keepdims=True) for v in (x, y))
        return (2 * np.arctan2(cdist(x, y), cdist(x, -y))) ** p
    return (metric(x, y) if callable(metric) else np.maximum(cdist(x, y, metric), 0)) ** p


def cells(shape, spacing=1.0, origin=0.0):
    return origin + np.indices(shape).reshape(len(shape), -1).T * np.asarray(spacing, float)


def reference_measure(a, b):
    return np.outer(a, b) / np.sqrt(a.sum() * b.sum())


def plan_from(result, cost, a, b, eps):
    """The plan that the result's potentials stand for."""
    f, g = np.ravel(result.f).astype(float), np.ravel(result.g).astype(float)
    return np.exp(log(reference_measure(a, b)) + (f[:, None] + g - cost) / eps)


def marginal_error(plan, a, b):
    return (np.abs(plan.sum(1) - a).sum() + np.abs(plan.sum(0) - b).sum()) / a.sum()


def primal_value(plan, cost, a, b, eps, rho=(np.inf, np.inf)):
    value = (plan[plan > 0] * cost[plan > 0]).sum() + eps * kl_div(plan, reference_measure(a, b)).sum()
    for marginal, masses, strength in (plan.sum(1), a, rho[0]), (plan.sum(0), b, rho[1]):
        value += strength * kl_div(marginal, masses).sum() if strength < np.inf else 0
    return value


def sinkhorn(cost, a, b, eps, rho=(np.inf, np.inf), iterations=1500):
    """The plan, by textbook log-domain iterations. The masses must be positive."""
    kernel, g = np.log(reference_measure(a, b)) - cost / eps, np.zeros(len(b))
    for _ in range(iterations):
        f = (np.log(a) - np.logaddexp.reduce(kernel + g, 1)) / (1 + eps / rho[0])
        g = (np.log(b) - np.logaddexp.reduce(kernel + f[:, None], 0)) / (1 + eps / rho[1])
    return np.exp(kernel + f[:, None] + g)


def divergence(cross, left, right, a, b, eps, rho=np.inf):
    def value(cost, u, v):
        return primal_value(sinkhorn(cost, u, v, eps, (rho, rho)), cost, u, v, eps, (rho, rho))

    own = (value(left, a, a) + value(right, b, b)) / 2
    return value(cross, a, b) - own + eps / 2 * (np.sqrt(a.sum()) - np.sqrt(b.sum())) ** 2


def projections(cost, measures, weights, eps, rho=(np.inf, np.inf), iterations=3000):
    """The undebiased barycenter and its plans, by iterated Bregman projections."""
    u, row_power, column_power = np.zeros((len(measures), len(cost))), 1 / (1 + eps / rho[0]), 1 / (1 + eps / rho[1])
    for _ in range(iterations):
        v = column_power * (log(measures) - np.logaddexp.reduce(u[:, :, None] - cost / eps, 1))
        sums = np.logaddexp.reduce(v[:, None] - cost / eps, 2)
        slack = 1 - row_power
        mean = logsumexp(slack * sums, 0, b=weights[:, None]) / slack if slack else weights @ sums
        u = row_power * (mean - sums)
    return np.exp(mean), np.exp(u[:, :, None] + v[:, None] - cost / eps)


def barycenter_program(costs, measures, weights):
    """The optimum of the whole linear program by HiGHS, or None if there is none."""
    n, weights = len(costs[0]), np.divide(weights, np.sum(weights))
    rows = block_diag([kron(np.eye(n), np.ones((1, len(b)))) for b in measures])
    columns = block_diag([kron(np.ones((1, n)), np.eye(len(b))) for b in measures])
    constraints = block_array([[rows, -np.tile(np.eye(n), (len(costs), 1))], [columns, None]])
    prices = np.concatenate([w * cost.ravel() for w, cost in zip(weights, costs, strict=True)] + [np.zeros(n)])
    wanted = np.concatenate([np.zeros(n * len(costs))] + [b / b.sum() for b in measures])
    bounds = np.column_stack([np.zeros(len(prices)), np.where(prices < np.inf, np.inf, 0)])
    return linprog(np.where(prices < np.inf, prices, 0), A_eq=constraints, b_eq=wanted, bounds=bounds).fun


def flat_mesh(nx, ny, spacing=1.0):
    """A rectangle whose vertices are those of `cells((nx, ny))`."""
    corners = np.arange(nx * ny).reshape(nx, ny)[:-1, :-1].reshape(-1, 1)
    return cells((nx, ny), spacing), np.vstack([corners + np.array([0, ny, 1]), corners + np.array([1, ny, ny + 1])])


def sphere_mesh(n):
    heights, turns = (2 * np.arange(n) + 1) / n - 1, np.arange(n) * np.pi * (3 - 5**0.5)
    vertices = np.column_stack(
        [np.sqrt(1 - heights**2) * np.cos(turns), np.sqrt(1 - heights**2) * np.sin(turns), heights]
    )
    return vertices, ConvexHull(vertices).simplices


def random_masses(random, shape, empty=0.0):
    masses = random.uniform(0.1, 1, shape) * (random.random(shape) >= empty)
    masses.flat[0] += 0.1
    return masses / masses.sum()


def clustered(random, n, dimension=2, clusters=6, spread=0.02):
    return random.random((clusters, dimension))[random.integers(clusters, size=n)] + random.normal(
        0, spread, (n, dimension)
    )
