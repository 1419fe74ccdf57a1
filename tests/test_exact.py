"""Exact transport against HiGHS, closed forms and its own certificate."""

import numpy as np
import pytest
import scipy.sparse
from pytest import approx
from scipy.optimize import linear_sum_assignment, linprog
from scipy.spatial.distance import cdist

import monge
from tests import reference


def highs(cost, a, b, mass=None):
    """The optimal value, or None if there is no plan."""
    rows, columns = np.nonzero(cost < np.inf)
    if not len(rows):
        return None
    sums, masses = (
        np.vstack([rows == np.arange(len(a))[:, None], columns == np.arange(len(b))[:, None]]),
        np.append(a, b),
    )
    limits = {"A_eq": sums, "b_eq": masses}
    if mass is not None:
        limits = {"A_ub": sums, "b_ub": masses, "A_eq": np.ones((1, len(rows))), "b_eq": [mass]}
    return linprog(cost[rows, columns], **limits).fun


def check_certificate(result, cost, a, b, mass=None):
    """A feasible plan and feasible potentials with one value prove each other optimal."""
    plan, f, g = result.plan.tosparse().tocoo(), result.f.ravel(), result.g.ravel()
    total, size = a.sum() if mass is None else mass, np.abs(cost[plan.coords]).max() + 1e-300
    assert plan.nnz < len(a) + len(b)
    assert plan.sum() == approx(total, rel=1e-13)
    assert max((plan.sum(1) - a).max(), (plan.sum(0) - b).max()) <= 1e-14 * total
    assert result.value == result.cost == approx(plan.data @ cost[plan.coords], abs=1e-12 * size * total)
    assert (f[:, None] + g - cost - 1e-12 * np.abs(np.minimum(cost, 1e300))).max() <= 1e-9 * size + 1e-12
    bound = a @ (f - f.max()) + b @ (g - g.max()) + total * (f.max() + g.max()) if mass else a @ f + b @ g
    assert bound == approx(result.value, abs=(1e-9 * size + 1e-12) * total)
    assert 0 <= result.gap <= (1e-9 * size + 1e-12) * total


@pytest.mark.parametrize("block", range(30))
def test_small_degenerate_problems_match_highs(block):
    for seed in range(100 * block, 100 * block + 100):
        random = np.random.default_rng(seed)
        (n, m), total = random.integers(1, 9, 2), random.integers(1, 13)
        cost = random.integers(-2, 3, (n, m)) * random.choice([1, 0.1, 1e5])
        cost[random.random((n, m)) < random.choice([0, 0, 0.2, 0.6])] = np.inf
        a, b = (random.multinomial(total, random.dirichlet(np.ones(k))) for k in (n, m))
        unit, mass = random.choice([1, 0.1, 1 / 3]), random.integers(1, total + 1) if seed % 3 == 0 else None
        expected, allowed = highs(cost, a, b, mass), cost < np.inf
        geometry = scipy.sparse.coo_array((cost[allowed], np.nonzero(allowed)), cost.shape) if seed % 4 == 0 else cost
        a, b, mass = a * unit, b * unit, mass and mass * unit
        if expected is None:
            with pytest.raises(ValueError, match="no feasible plan"):
                monge.solve(geometry, a, b, mass=mass)
            continue
        result = monge.solve(geometry, a, b, mass=mass)
        assert result.value == approx(expected * unit, abs=1e-8), seed
        check_certificate(result, cost, a, b, mass)
        assert unit != 1 or not (result.plan.toarray() % 1).any()


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "chebyshev", "cosine", "sphere", "haversine", cdist])
@pytest.mark.parametrize("p", [0.5, 1, 2])
@pytest.mark.parametrize("mass", [None, 0.6])
def test_clouds_with_duplicates_and_empty_bins_are_certified(random, metric, p, mass):
    x, y = random.integers(1, 25, (500, 2)), random.integers(5, 40, (330, 2))
    a, b = reference.random_masses(random, 500, empty=0.2), reference.random_masses(random, 330, empty=0.2)
    geometry = monge.Points(x, y, metric=metric, p=p)
    check_certificate(monge.solve(geometry, a, b, mass=mass), geometry.toarray(), a, b, mass)


@pytest.mark.parametrize(("metric", "p"), [("euclidean", 2), ("euclidean", 1), ("cityblock", 1), ("chebyshev", 3)])
@pytest.mark.parametrize("shape", [(300,), (23, 30), (7, 8, 9)])
def test_grids_are_certified(random, metric, p, shape):
    grid = monge.Grid(shape, spacing=np.arange(1, len(shape) + 1), metric=metric, p=p)
    a, b = (reference.random_masses(random, shape, empty=0.3) for _ in range(2))
    result = monge.solve(grid, a, b)
    assert result.f.shape == shape
    assert result.plan.toarray().ravel() @ grid.toarray().ravel() == approx(result.value)
    assert (result.f.reshape(-1, 1) + result.g.ravel() - grid.toarray()).max() < 1e-9
    assert (a * result.f + b * result.g).sum() == approx(result.value, rel=1e-11)
    assert monge.wasserstein(grid, 3 * a, b) == approx(result.value ** (1 / p))


@pytest.mark.parametrize("kind", ["40-D", "random", "geometric", "lopsided"])
@pytest.mark.parametrize("mass", [None, 0.5])
def test_larger_problems_with_no_neighbours_are_certified(random, kind, mass):
    x, y = random.normal(size=(700, 40)), random.normal(size=(3 if kind == "lopsided" else 650, 40))
    cost = {"random": random.normal(size=(700, 650)), "geometric": cdist(x[:, :2], y[:, :2])}.get(
        kind, cdist(x, y) ** 2
    )
    a, b = reference.random_masses(random, len(x)), reference.random_masses(random, len(y))
    check_certificate(monge.solve(monge.Points(x, y) if kind == "40-D" else cost, a, b, mass=mass), cost, a, b, mass)


def test_masses_that_span_fifteen_orders(random):
    geometry = monge.Points(*random.random((2, 400, 2)))
    a, b = (masses / masses.sum() for masses in 10 ** random.uniform(-15, 0, (2, 400)))
    result = monge.solve(geometry, a, b)
    check_certificate(result, geometry.toarray(), a, b)
    assert result.plan.sum(1) == approx(a, abs=1e-16, rel=1e-14)


@pytest.mark.parametrize("ban", [1e6, 1e15, 1e20, np.inf])
@pytest.mark.parametrize("share", [0.2, 0.995])
def test_bans_do_not_blur_the_real_costs(random, ban, share):
    cost = np.where(random.random((200, 200)) < share, np.inf, random.random((200, 200)))
    cost[np.arange(200), random.permutation(200)] = 0.9
    expected = cost[linear_sum_assignment(cost)].mean()
    result = monge.solve(np.minimum(cost, ban))
    assert (result.value, result.gap) == approx((expected, 0), abs=1e-12)


@pytest.mark.parametrize("ban", [1e20, np.inf])
def test_rounding_in_the_masses_does_not_cross_a_ban(ban):
    cost = [[1, ban], [2, ban], [ban, 3]]
    assert monge.solve(cost, [0.1, 0.2, 0.7], [0.3, 0.7]).value == approx(2.6, rel=1e-13)


@pytest.mark.parametrize("n", [20, 900])
def test_a_feather_far_away_is_still_carried(random, n):
    x, a = np.append(random.random((n, 2)), [[1e8, 0]], 0), np.append(np.ones(n), n * 2.0**-50)
    assert monge.wasserstein(monge.Points(x, x[:n]), a) ** 2 == approx(1e16 * 2.0**-50, rel=1e-3)


def test_costs_that_overflow_are_refused():
    with pytest.raises(ValueError, match="overflow"):
        monge.solve(monge.Points([[0, 0], [1e200, 0]], [[1, 1]]))


def test_a_ban_that_cannot_be_avoided_is_paid():
    assert monge.solve([[1, 1e20], [2, 1e20]]).value == approx(5e19)


def test_integer_costs_and_masses():
    result = monge.solve(abs(np.subtract.outer(range(4), range(4))), [4, 3, 2, 1], [1, 1, 3, 5])
    assert (result.value, result.gap, result.plan.sum(0).tolist()) == (12, 0, [1, 1, 3, 5])


def test_there_is_no_pivot_cap(random):
    x = random.random((20_000, 2))
    assert monge.wasserstein(monge.Points(x, random.permutation(x) + np.array([3, 4]))) == approx(5, abs=1e-9)


def test_nan_is_refused():
    with pytest.raises(ValueError, match="NaN"):
        monge.solve(np.full((5, 6), np.nan))


def test_warm_starts_keep_the_basis(random):
    x, y = random.random((2, 600, 2))
    a, b = reference.random_masses(random, 600), reference.random_masses(random, 600)
    cold, moved = monge.solve(monge.Points(x, y), a, b), monge.Points(x + 1e-4 * y, y)
    assert monge.solve(monge.Points(x, y), a, b, init=cold).n_iter == 0
    assert monge.solve(moved, a, b, init=cold).n_iter < cold.n_iter / 4
    for init in cold, monge.solve(moved, a, b, eps=1e-3), (1e9 * random.random(600), cold.g):
        check_certificate(monge.solve(moved, b, a, init=init), moved.toarray(), b, a)
    assert monge.solve(moved, a, b, eps=1e-3, init=cold).converged


def test_maps_and_interpolation_of_an_exact_plan():
    result = monge.solve(monge.Points([[0, 0], [4, 0], [9, 9]], [[0, 2], [4, 2], [4, -2]]), [1, 2, 0], [1, 1, 1])
    assert result.map() == approx(np.array([[0, 2], [4, 0], [4, 2]]))
    assert result.map([[-9, 3]]) == approx(np.array([[0, 2]]))
    assert result.potential([[4, 0]]) == approx(result.f[1])
    points, masses = result.interpolate(0.5)
    assert (sorted(points.tolist()), masses.tolist()) == ([[0, 1], [4, -1], [4, 1]], [1, 1, 1])
    assert set(zip(*result.sample(99, seed=0), strict=True)) == {(0, 0), (1, 1), (1, 2)}
    assert monge.solve(monge.Grid(9), np.eye(9)[0], np.eye(9)[8]).interpolate(0.25) == approx(np.eye(9)[2])


def test_batches(random):
    x, y, a = random.random((2, 1, 8, 2)), random.random((3, 6, 2)), random.dirichlet(np.ones(8), 3)
    result = monge.solve(monge.Points(x, y), a)
    assert result.value[1, 2] == approx(highs(reference.costs(x[1, 0], y[2]), a[2], np.full(6, 1 / 6)))
    assert monge.wasserstein(monge.Points(x, y), a) ** 2 == approx(result.value)
    assert result.interpolate([0, 1]).masses.sum(-1) == approx(np.ones((2, 3, 2)))


@pytest.mark.parametrize("method", [None, "simplex", "hungarian", "auction"])
@pytest.mark.parametrize("seed", range(40))
def test_assignments_match_scipy(method, seed):
    random = np.random.default_rng(seed)
    n, m = random.integers(1, 400 if seed % 8 == 0 else 30, 2)
    shape = (n, m if seed % 2 else n)
    cost = random.integers(-3, 3, shape).astype(float) if seed % 3 else random.normal(size=shape)
    banned = (random.random(shape) < 0.3 * (seed % 5 == 0)) & ~np.eye(*shape, dtype=bool)
    rows, columns = monge.assign(np.where(banned, np.inf if seed % 10 else 1e20, cost), method=method)
    cost[banned] = np.inf
    assert (np.diff(rows) > 0).all()
    assert len(set(columns)) == len(rows) == min(shape)
    assert cost[rows, columns].sum() == approx(cost[linear_sum_assignment(cost)].sum(), abs=1e-10)


@pytest.mark.parametrize("method", [None, "simplex", "hungarian", "auction"])
def test_assignments_of_points_and_impossible_ones(random, method):
    x, order = random.random((2, 300, 3)), random.permutation(300)
    assert np.array_equal(monge.assign(monge.Points(x[:, order] + 1, x), method=method)[1], [order, order])
    cost = random.random((4, 4))
    cost[:3, 2:] = np.inf
    with pytest.raises(ValueError, match="no feasible plan"):
        monge.assign(cost, method=method)


def test_the_c_transform_and_the_legendre_transform(random):
    x, y, g = random.normal(size=(200, 2)), random.normal(size=(300, 2)), random.normal(size=300)
    assert monge.c_transform(monge.Points(x, y), g) == approx((reference.costs(x, y) - g).min(1))
    assert monge.legendre_transform(y, g, x) == approx((x @ y.T - g).max(1))
    grid, slopes = monge.Grid((41, 41), spacing=0.1, origin=-2), monge.Grid((3, 5), spacing=0.5)
    halved = np.square(reference.cells((41, 41), 0.1, -2)).sum(1).reshape(41, 41) / 2
    assert monge.legendre_transform(grid, halved, slopes) == approx(halved[20:31:5, 20::5])


def test_gluing_two_plans(random):
    x, y, z = random.random((3, 12, 2))
    a, b, c = (reference.random_masses(random, 12, empty=0.2) for _ in range(3))
    first, second = monge.solve(monge.Points(x, y), a, b).plan, monge.solve(monge.Points(y, z), b, c, eps=0.1).plan
    glued, law = monge.glue(first, second), np.zeros((12, 12, 12))
    *indices, masses = glued.triples()
    law[tuple(indices)] = masses
    for axis, expected in (2, first), (0, second), (1, glued.plan):
        assert law.sum(axis) == approx(expected.toarray(), abs=1e-6)
    with pytest.raises(ValueError, match="do not share a marginal"):
        monge.glue(first, first)


def test_a_bistochastic_matrix_splits_into_permutations(random):
    matrix = monge.scale_matrix(random.random((9, 9)) * (random.random((9, 9)) < 0.8), tol=1e-13).matrix
    weights, permutations = monge.split_permutations(matrix)
    assert (np.sort(permutations) == np.arange(9)).all()
    assert len(weights) <= 8**2 + 1
    assert np.tensordot(weights, np.eye(9)[permutations], 1) == approx(matrix, abs=1e-11)
    with pytest.raises(ValueError, match="not bistochastic: column"):
        monge.split_permutations([[1, 0], [1, 0]])


@pytest.mark.parametrize("useful", [1, 2, 3, 5])
def test_a_c_transform_that_pruning_leaves_few_columns(random, useful):
    x, y = random.random((500, 2)), random.random((300, 2))
    potential = np.where(np.arange(300) < useful, 0.0, -1e3)
    assert monge.c_transform(monge.Points(x, y), potential) == approx(reference.costs(x, y[:useful]).min(1))


@pytest.mark.parametrize("kind", ["geometric", "banned", "twins", "nearly twins", "lopsided"])
@pytest.mark.parametrize("share", [None, 0.7])
def test_a_large_matrix_is_solved_as_its_potentials_prove(kind, share, random):
    x, y = random.normal(size=(2, 1100, 2))
    if "twins" in kind:
        y = np.vstack([random.permutation(x[30:]) + 1e-4 * y[30:], x[:30] if kind == "twins" else y[:30]])
    costs = monge.Points(x[:7] if kind == "lopsided" else x, y).toarray()
    costs[::7, ::5] += 1e30 * (kind == "banned")
    a, b = (np.full(n, 1 / n) if "twins" in kind else random.dirichlet(np.ones(n)) for n in costs.shape)
    result = monge.solve(costs, a, b, mass=share)
    plan, f, g = result.plan.toarray(), result.f, result.g
    assert (f[:, None] + g <= costs + 1e-12).all()
    assert max((plan.sum(1) - a).max(), (plan.sum(0) - b).max()) < 1e-15
    assert plan.sum() == approx(share or 1)
    bound = a @ (f - f.max()) + b @ (g - g.max()) + (share or 1) * (f.max() + g.max())
    assert result.value == approx(np.vdot(plan, costs)) == approx(bound, rel=1e-9, abs=1e-13)


@pytest.mark.parametrize(("shift", "noise"), [(100, 1), (0, 1e-4)])
def test_clouds_far_apart_or_nearly_the_same(random, shift, noise):
    """The first give the Hungarian method a poor start. For the second, guessed potentials dwarf the cost."""
    x = random.normal(size=(150, 3))
    geometry = monge.Points(x, random.permutation(x) + random.normal(shift, noise, x.shape))
    costs = geometry.toarray()
    rows, columns = linear_sum_assignment(costs)
    assert np.array_equal(monge.assign(geometry), (rows, columns))
    assert monge.solve(geometry).value == approx(costs[rows, columns].mean(), rel=1e-12)
