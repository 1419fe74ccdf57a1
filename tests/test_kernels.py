"""Every operator against dense NumPy, whichever kernel is behind it."""

import itertools

import numba
import numpy as np
import pytest
import scipy.sparse
from pytest import approx
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax

import monge
from monge.geometry import as_geometry, operators, points
from monge.kernels.cpu import laplacian
from monge.kernels.cpu.elementary import exp, log
from monge.kernels.cpu.ordering import kd_order
from tests import reference


@numba.njit
def exp_and_log(values):
    return np.array([exp(v) for v in values]), np.array([log(abs(v)) for v in values])


@pytest.mark.parametrize(("dtype", "reach"), [(np.float32, 86), (np.float64, 700)])
def test_exp_and_log_are_accurate(random, dtype, reach):
    values = np.concatenate([random.uniform(-reach, reach, 5000), 1 + random.normal(0, 1e-3, 500), [1e-30]]).astype(
        dtype
    )
    exps, logs = exp_and_log(values)
    assert exps.dtype == logs.dtype == dtype
    np.testing.assert_allclose(exps, np.exp(values.astype(float)), rtol=2 * np.finfo(dtype).eps)
    np.testing.assert_allclose(logs, np.log(abs(values.astype(float))), rtol=3 * np.finfo(dtype).eps)
    exps, logs = exp_and_log(np.array([-np.inf, -1e4, 0], dtype))
    assert (exps.tolist(), logs[2]) == ([0, 0, 1], -np.inf)


def banned(random):
    cost = random.normal(size=(70, 45))
    cost[random.random(cost.shape) < 0.6] = np.inf
    return cost


def sparse(random):
    cost = banned(random)
    return scipy.sparse.coo_array((cost[cost < np.inf], np.nonzero(cost < np.inf)), cost.shape)


GEOMETRIES = {
    "plane": lambda r: monge.Points(r.random((700, 2)), r.random((530, 2)) + 1),
    "outliers": lambda r: monge.Points(r.standard_cauchy((300, 3)), r.standard_cauchy((200, 3))),
    "12-D": lambda r: monge.Points(r.random((70, 12)), r.random((33, 12))),
    "40-D": lambda r: monge.Points(r.random((70, 40)), r.random((33, 40)), p=1),
    "sphere": lambda r: monge.Points(r.normal(size=(90, 3)), metric="sphere", p=1.5),
    "matrix": banned,
    "sparse": sparse,
    "line": lambda r: monge.Grid(150, spacing=0.3),
    "line, p=1": lambda r: monge.Grid(50, p=1),
    "image": lambda r: monge.Grid((37, 21), spacing=(1, 0.4)),
    "volume": lambda r: monge.Grid((5, 1, 9, 11)),
    "cityblock": lambda r: monge.Grid((13, 9, 3), spacing=(1, 2, 3), metric="cityblock", p=1),
    "chebyshev": lambda r: monge.Grid((9, 8), metric="chebyshev"),
}


def check_operator(random, operator, cost, eps, accuracy, batch):
    n, m = cost.shape
    finite = np.where(cost < np.inf, cost, 0)
    log_mass = reference.log(reference.random_masses(random, (1, m), empty=0.3))
    # Potentials that send the mass far away, and then drift by ever more.
    potential = finite[random.integers(n, size=max(batch, 1))] / eps
    for drift in 0, 0.1, 3, 100:
        potential = potential + drift * random.normal(size=potential.shape)
        exponents, out = (potential + log_mass)[:, None] - cost / eps, np.empty((len(potential), n))
        operator.softmin(potential, log_mass, out)
        slack = 5 * accuracy + 4e-15 * (np.abs(potential).max() + finite.max() / eps + 100)
        np.testing.assert_allclose(out, -logsumexp(exponents, 2), atol=slack, rtol=0)
    h, weights, values = potential[0] + log_mass[0], softmax(exponents[0], 1), random.normal(size=(m, 3))
    np.testing.assert_allclose(operator.mean(h, values), weights @ values, atol=20 * slack)
    np.testing.assert_allclose(operator.mean_cost(h), (weights * finite).sum(1), atol=20 * slack * finite.max())
    found = np.zeros(cost.shape)
    for rows, columns, shares in operator.entries(h, np.full(n, 1e-9)):
        np.add.at(found, (rows, columns), shares)
    np.testing.assert_allclose(found, weights, atol=2e-9 + slack)


@pytest.mark.parametrize("name", GEOMETRIES)
@pytest.mark.parametrize("share", [10, 2e-2, 1e-3, 1e-6])
@pytest.mark.parametrize(("accuracy", "batch"), [(1e-16, 0), (1e-5, 0), (1e-16, 1), (1e-7, 1), (1e-5, 3), (1e-12, 3)])
def test_operators_match_dense_sums(random, name, share, accuracy, batch):
    geometry = as_geometry(GEOMETRIES[name](random))
    cost = geometry.toarray()
    eps = share * np.median(np.abs(cost[cost < np.inf]))
    gibbs = geometry.gibbs(eps, accuracy, batch)
    check_operator(random, gibbs.rows, cost, eps, accuracy, batch)
    check_operator(random, gibbs.columns, cost.T, eps, accuracy, batch)


def test_tiles_that_do_not_fit_in_storage_are_streamed(random, monkeypatch):
    monkeypatch.setattr(operators, "STORAGE", 700 * 200 * 4)
    geometry = GEOMETRIES["plane"](random)
    operator = geometry.gibbs(0.01, 1e-7, 1).rows
    check_operator(random, operator, geometry.toarray(), 0.01, 1e-7, 1)
    assert operator.room < 530


@pytest.mark.parametrize("metric", ["euclidean", cdist])
def test_costs_too_many_to_keep_are_made_in_blocks(random, monkeypatch, metric):
    geometry = monge.Points(random.random((100, 30)), random.random((70, 30)), metric=metric)
    cost = geometry.toarray()
    monkeypatch.setattr(points, "KEPT_PAIRS", 0)
    monkeypatch.setattr(operators, "BLOCK_ENTRIES", 1)
    gibbs = geometry.gibbs(0.1, 1e-12, 2)
    assert len(gibbs.rows.spans) == 4
    check_operator(random, gibbs.rows, cost, 0.1, 1e-12, 2)
    check_operator(random, gibbs.columns, cost.T, 0.1, 1e-12, 2)


def test_many_light_points_beside_a_heavy_one_are_not_dropped():
    y = np.concatenate([[0], np.full(50_000, 1.0)])[:, None]
    h, out = np.concatenate([[0], np.full(50_000, -4.0)])[None], np.empty((1, 1))
    monge.Points([[0.0]], y).gibbs(0.1, 1e-5).rows.softmin(h, np.zeros_like(h), out)
    assert out.item() == pytest.approx(-np.log1p(50_000 * np.exp(-14)), abs=1e-5)


def test_kd_order_makes_aligned_runs_compact(random):
    order = kd_order(line := random.random((1000, 1)), 8)
    runs = line[order, 0].reshape(-1, 8)
    assert sorted(order) == list(range(1000))
    assert (runs.max(1)[:-1] < runs.min(1)[1:]).all()


def test_sampled_cholesky_is_exact_on_a_cycle(random):
    n, weights = 40, 10 ** random.uniform(-3, 3, 40)
    left = random.permutation(n)
    right, ground, target = np.roll(left, 1), random.random(n), random.normal(size=n)
    matrix = np.zeros((n, n))
    matrix[left, right] = matrix[right, left] = -weights
    expected = np.linalg.solve(matrix + np.diag(ground - matrix.sum(1)), target)
    laplacian.solve(laplacian.factorise(left, right, weights, ground, random.random(7)), target)
    np.testing.assert_allclose(target, expected, rtol=1e-9)


@pytest.mark.parametrize(("metric", "p"), [("cityblock", 1), ("euclidean", 2)])
@pytest.mark.parametrize("batch", [1, 2, 3])
def test_soft_minima_on_every_tiny_grid(random, metric, p, batch):
    """Their few lines share vectors in every possible way. The eps is too small for a whole kernel."""
    for shape in [*itertools.product(range(1, 10), repeat=2), *itertools.product(range(1, 6), repeat=3)]:
        grid = monge.Grid(shape, metric=metric, p=p)
        h, found = 2000 * random.random((batch, grid.shape[0])), np.empty((batch, grid.shape[0]))
        for source, addend in (h, h[:1]), (h[:1], h):
            grid.gibbs(1e-3, batch=batch).rows.softmin(source, addend, found)
            assert found == approx(-logsumexp((h + h[0])[:, None] - 1e3 * grid.toarray(), 2)), shape


def test_a_near_tie_at_the_corner_of_a_wide_tile_keeps_its_digits():
    points = monge.Points([0, 1.1], [0.3, 1.7])
    costs, found = points.toarray() / 1e-5, np.empty((1, 2))
    points.gibbs(1e-5, 1e-5).rows.softmin(h := costs[1:] + np.array([0, 0.1]), np.zeros((1, 2)), found)
    assert found[0] == approx(-logsumexp(h - costs, 1), abs=2e-5)
