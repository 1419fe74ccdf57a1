"""`solve` against closed forms, a plain solver and the optimality conditions."""

import numpy as np
import pytest
import scipy.sparse
from pytest import approx
from scipy.optimize import linear_sum_assignment, linprog

import monge
from monge.entropic import small
from tests import reference


@pytest.fixture(params=["compiled start", "loop alone"])
def either_start(request, monkeypatch):
    """Small problems skip the annealing and the acceleration that large ones rely on."""
    if request.param == "loop alone":
        monkeypatch.setattr(small, "MOST_WORK", 0)


def uniform(n):
    return np.full(n, 1 / n)


def check_optimal(result, cost, a, b, eps, rho=(np.inf, np.inf), mass=None, tol=1e-6):
    """The plan has the Gibbs form by construction, so these conditions on its marginals make it optimal."""
    plan = reference.plan_from(result, cost, a, b, eps)
    for marginal, masses, potential, strength in (plan.sum(1), a, result.f, rho[0]), (plan.sum(0), b, result.g, rho[1]):
        potential = np.ravel(potential)
        if mass is None:
            violation = np.abs(marginal - np.exp(reference.log(masses) - potential / strength))
        else:  # a bin is full, or else its potential is the highest
            spare = np.maximum(masses - marginal, 0) * np.minimum(1, (potential.max() - potential) / eps)
            violation = np.maximum(marginal - masses, 0) + np.minimum(
                spare, marginal * (potential.max() - potential) / eps
            )
        assert violation.sum() <= tol * plan.sum()
    assert result.converged
    assert result.mass == approx(plan.sum() if mass is None else mass, rel=tol)
    span = np.abs(cost[plan > 1e-12 * plan.max()]).max() + np.ptp(result.f[a.reshape(result.f.shape) > 0]) + eps
    assert result.value == approx(
        reference.primal_value(plan, cost, a, b, eps, rho), abs=4 * tol * span * plan.sum(), rel=tol
    )
    assert result.cost == approx((plan[plan > 0] * cost[plan > 0]).sum(), rel=1e-6, abs=1e-9 * span)


def test_two_points_a_side_have_a_closed_form():
    eps, cost = 0.7, np.array([[0.0, 1], [1, 0]])
    stay = 0.5 / (1 + np.exp(-1 / eps))
    result = monge.solve(cost, eps=eps)
    assert result.plan.toarray() == approx(np.array([[stay, 0.5 - stay], [0.5 - stay, stay]]))
    assert result.value == approx(-eps * np.log((1 + np.exp(-1 / eps)) / 2))


def test_gaussians_have_a_closed_form():
    x, eps, first, second = np.linspace(-8, 8, 401), 0.5, 0.6, 1.1
    a, b = np.exp(-((x + 1) ** 2) / (2 * first**2)), np.exp(-((x - 1) ** 2) / (2 * second**2))
    result = monge.solve(monge.Grid(401, spacing=0.04, origin=-8), a / a.sum(), b / b.sum(), eps=eps, tol=1e-9)
    covariance = np.sqrt((first * second) ** 2 + (eps / 4) ** 2) - eps / 4
    assert result.cost == approx(4 + first**2 + second**2 - 2 * covariance, rel=1e-6)
    assert result.map([-1.5, 0.03]) == approx(1 + covariance / first**2 * np.array([-0.5, 1.03]), abs=1e-6)


@pytest.mark.parametrize("rho", [(np.inf, np.inf), (0.5, 0.5), (np.inf, 0.2), (3, np.inf), (0.01, 2)])
def test_the_value_and_plan_match_a_plain_solver(random, rho, either_start):
    cost, a = random.normal(size=(7, 9)), 3 * reference.random_masses(random, 7)
    b = reference.random_masses(random, 9) * (3 if min(rho) == np.inf else 5)
    plan = reference.sinkhorn(cost, a, b, 0.3, rho)
    result = monge.solve(cost, a, b, eps=0.3, rho=rho, tol=1e-11)
    assert result.plan.toarray() == approx(plan, rel=1e-8)
    assert result.value == approx(reference.primal_value(plan, cost, a, b, 0.3, rho), rel=1e-9)


@pytest.mark.parametrize("seed", range(150))
def test_random_problems_meet_their_optimality_conditions(seed, either_start):
    random = np.random.default_rng(seed)
    (n, m), dimension, unit = random.integers(1, 90, 2), random.integers(1, 4), 10 ** random.uniform(-6, 6)
    x, y = (unit * reference.clustered(random, size, dimension, spread=10 ** random.uniform(-3, 0)) for size in (n, m))
    metric, p = random.choice(["euclidean", "cityblock", "chebyshev"]), random.choice([1, 2, 2, 3])
    geometry, cost = monge.Points(x, y, metric=metric, p=p), reference.costs(x, y, metric, p)
    a, b = (reference.random_masses(random, size, empty=0.2) ** random.choice([1, 8]) for size in (n, m))
    eps, options = cost.mean() * 10 ** random.uniform(-5, 2), {}
    if seed % 3 == 0:
        b *= a.sum() / b.sum()
    elif seed % 3 == 1:
        options["rho"] = tuple(cost.mean() * 10 ** random.uniform(-1, 2, 2))
    else:
        options["mass"] = min(a.sum(), b.sum()) * random.choice([0.05, 0.5, 0.95, 1])
    check_optimal(monge.solve(geometry if seed % 2 else cost, a, b, eps=eps, **options), cost, a, b, eps, **options)


@pytest.mark.parametrize("shape", [(1, 5), (17, 33), (64, 16), (10, 3000)])
@pytest.mark.parametrize("rho", [(np.inf, np.inf), (0.3, 2)])
@pytest.mark.parametrize("eps", [1e-1, 1e-4])
def test_the_compiled_start_leaves_the_loop_one_sweep(random, shape, rho, eps):
    cost, told = reference.costs(*(reference.clustered(random, size) for size in shape)), []
    result = monge.solve(cost, eps=eps, rho=rho, progress=told.append)
    check_optimal(result, cost, *map(uniform, shape), eps, rho)
    assert len(told) == 1


@pytest.mark.parametrize("share", [1e-2, 1e-4, 1e-5])
@pytest.mark.parametrize("options", [{}, {"mass": 0.6}, {"rho": (0.3, 0.3)}])
def test_clustered_clouds_converge_at_small_eps(random, share, options):
    x, y = reference.clustered(random, 700), reference.clustered(random, 600)
    geometry = monge.Points(x, y)
    eps = share * geometry.scale
    check_optimal(
        monge.solve(geometry, eps=eps, **options), reference.costs(x, y), uniform(700), uniform(600), eps, **options
    )


@pytest.mark.parametrize("eps", [0.05, 2.25, 200])
@pytest.mark.parametrize("options", [{}, {"mass": 0.6}, {"rho": (300, 300)}])
def test_images_with_separate_blobs_converge(random, eps, options):
    a, b = np.zeros((2, 33, 40))
    a[2:9, 3:12], a[20:31, 25:38], b[4:10, 30:39], b[22:25, 1:20] = 1, 2, 3, 1
    a, b, centres = a / a.sum(), b / b.sum(), reference.cells((33, 40))
    result = monge.solve(monge.Grid((33, 40)), a, b, eps=eps, **options)
    check_optimal(result, reference.costs(centres, centres), a.ravel(), b.ravel(), eps, **options)


def test_costs_far_larger_than_eps_give_the_exact_cost(random, either_start):
    x, y = random.random(12), random.random(12) + 300
    assert monge.solve(monge.Points(x, y), eps=1e-4).cost == approx(np.mean((np.sort(x) - np.sort(y)) ** 2), rel=1e-7)


@pytest.mark.parametrize("ban", [1e6, 1e15, 1e20, np.inf])
def test_banned_pairs_carry_nothing(random, ban, either_start):
    cost = np.where(random.random((15, 15)) < 0.7, ban, random.random((15, 15)))
    np.fill_diagonal(cost, 0.8)
    result = monge.solve(cost, eps=1e-4)
    assert result.cost == approx(cost[linear_sum_assignment(cost)].mean(), abs=1e-4)
    assert not result.plan.toarray()[cost == ban].any()


def test_a_sparse_cost_is_a_dense_one_with_bans(random):
    allowed = (random.random((60, 60)) < 0.1) | np.eye(60, dtype=bool)
    cost = np.where(allowed, random.integers(-2, 3, (60, 60)), np.inf)
    matrix = scipy.sparse.coo_array((cost[allowed], np.nonzero(allowed)), cost.shape)
    check_optimal(monge.solve(matrix, eps=0.05), cost, uniform(60), uniform(60), 0.05)


def test_unbalanced_between_single_points_has_a_closed_form():
    eps, rho, distance, a, b = 0.05, 100, 11, 2, 8
    moved = np.sqrt(a * b) * np.exp(-(distance**2) / (2 * rho + eps))
    result = monge.solve(monge.Points([0], [distance]), [a], [b], eps=eps, rho=rho)
    assert (result.mass, result.value) == approx(
        (moved, rho * (a + b) + eps * np.sqrt(a * b) - (2 * rho + eps) * moved)
    )


def test_unbalanced_survives_a_plan_that_underflows(either_start):
    result = monge.solve(monge.Points([0, 1], [1000, 1001]), eps=0.1, rho=1)
    assert (result.mass, result.value, result.cost, result.converged) == (0, approx(2.1), 0, True)
    assert result.map() == approx([1000, 1000])


def test_a_huge_rho_with_unequal_totals_meets_in_the_geometric_mean(random, either_start):
    geometry = monge.Points(random.random((30, 2)), random.random((20, 2)))
    result = monge.solve(geometry, 4 * uniform(30), uniform(20), eps=1e-3, rho=1e12)
    assert (result.mass, result.cost) == approx((2, 2 * monge.solve(geometry, eps=1e-3).cost), rel=1e-5)


def test_a_relaxed_bin_with_no_partner_loses_its_mass():
    cost = np.array([[0.0, 1], [np.inf, np.inf], [2, np.inf]])
    result, nearly = (monge.solve(c, eps=0.3, rho=2) for c in (cost, np.minimum(cost, 1e3)))
    assert (result.value, result.mass) == approx((nearly.value, nearly.mass), rel=1e-6)


def test_partial_at_small_eps_is_near_the_linear_program(random):
    cost, a, b = 100 + random.random((8, 6)), random.random(8), random.random(6)
    sums = np.vstack([np.kron(np.eye(8), np.ones(6)), np.kron(np.ones(8), np.eye(6))])
    exact = linprog(cost.ravel(), sums, np.concatenate([a, b]), np.ones((1, 48)), [1.2])
    result = monge.solve(cost, a, b, eps=1e-4, mass=1.2)
    assert (result.cost, result.plan.sum()) == approx((exact.fun, 1.2), abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"rho": 0.4}, {"mass": 0.5}])
@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_no_answer_depends_on_the_unit_of_mass(random, options, unit):
    cost, a, b = random.random((5, 6)), reference.random_masses(random, 5), reference.random_masses(random, 6)
    plain = monge.solve(cost, a, b, eps=0.1, **options)
    scaled = monge.solve(
        cost, unit * a, unit * b, eps=0.1, **options | ({"mass": unit / 2} if "mass" in options else {})
    )
    assert (scaled.value / unit, scaled.cost / unit) == approx((plain.value, plain.cost))
    assert scaled.f == approx(plain.f, abs=1e-6)


@pytest.mark.parametrize("share", [1e-1, 1e-2, 1e-4])
@pytest.mark.parametrize("kind", ["points", "grid", "matrix"])
@pytest.mark.parametrize("options", [{}, {"rho": 20.0}, {"mass": 0.5}])
def test_a_batch_of_histograms_matches_a_loop(random, share, kind, options):
    grid = monge.Grid(40)
    geometry, eps = {"points": grid.points, "grid": grid, "matrix": grid.toarray()}[kind], share * grid.scale
    a, b = (np.array([reference.random_masses(random, 40, empty=0.5) for _ in range(k)]) for k in (2, 3))
    result = monge.solve(geometry, a[:, None], b, eps=eps, **options)
    assert (result.f.shape, result.plan.shape, result.converged.all()) == ((2, 3, 40), (2, 3, 40, 40), True)
    for i, j in np.ndindex(2, 3):
        single = monge.solve(geometry, a[i], b[j], eps=eps, **options)
        assert (result.value[i, j], result[i, j].cost) == approx((single.value, single.cost), rel=1e-4, abs=1e-5)


def test_ragged_clouds_are_padded_with_empty_bins(random):
    x, y, a = random.random((2, 9, 2)), random.random((2, 7, 2)), np.array([uniform(9), [*uniform(5), 0, 0, 0, 0]])
    expected = [monge.solve(monge.Points(x[k, :n], y[k]), eps=0.01).value for k, n in enumerate((9, 5))]
    assert monge.solve(monge.Points(x, y), a, eps=0.01).value == approx(expected)


def test_warm_starts_save_iterations_and_bad_ones_do_no_harm(random):
    x, y = random.random((2, 300, 2))
    cold = monge.solve(monge.Points(x, y), eps=2e-3)
    assert monge.solve(monge.Points(x, y), eps=2e-3, init=cold).n_iter <= 2
    assert monge.solve(monge.Points(x, y), eps=2e-3, init=(cold.f, cold.g)).n_iter <= 2
    assert monge.solve(monge.Points(x + 1e-4 * y, y), eps=2e-3, init=cold).n_iter < cold.n_iter
    for init in monge.solve(monge.Points(x, y), eps=1), (1e9 * random.random(300), cold.g):
        assert monge.solve(monge.Points(x, y), eps=2e-3, init=init).value == approx(cold.value, rel=1e-7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"a": [0.5, -0.1, 0.6]}, r"a\[1\] is -0.1: masses must be finite and not negative"),
        ({"b": [[0.5, 0.5], [np.nan, 1]]}, r"b\[1, 0\] is NaN"),
        ({"a": [0.5, 0.5]}, r"a has shape \(2,\), but on this geometry its shape must end in \(3,\)"),
        ({"a": [0, 0, 0]}, "a has a total mass of 0"),
        ({"a": [1, 1, 1]}, "a has total 3 and b has total 1.* rho.* mass"),
        ({"b": [0.5, 0.50001]}, "no plan has both as marginals"),
        ({"a": np.ones((2, 3)) / 3, "b": np.ones((3, 2)) / 2}, "batch axes do not broadcast"),
        ({"eps": -1}, "eps must be a finite non-negative number"),
        ({"eps": np.nan}, "eps must be"),
        ({"rho": 0}, "rho must be a positive number"),
        ({"rho": (1, 2, 3)}, "rho must be a number or a pair"),
        ({"rho": 1, "mass": 0.5}, "not both"),
        ({"mass": 1.5}, "mass is 1.5: no feasible plan"),
        ({"mass": 0}, "mass is 0.0: it must be positive"),
        ({"tol": 0}, "give max_iter too"),
        ({"max_iter": 0}, "max_iter must be an integer of at least 1"),
        ({"init": ([0, 0], [0, 0])}, "init's potential f has shape"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        monge.solve(np.ones((3, 2)), **{"eps": 1} | arguments)


def test_problems_with_no_plan_are_refused(random):
    cost = random.random((6, 6))
    cost[:4, 3:] = np.inf
    for options in {}, {"mass": 0.9}, {"a": [0.125] * 3 + [0.126] + [0.2495] * 2}:
        with pytest.raises(ValueError, match="no feasible plan"):
            monge.solve(cost, eps=0.01, **options)
    assert monge.solve(cost, eps=0.01, mass=0.8).converged
    cost[1] = np.inf
    with pytest.raises(ValueError, match=r"a\[1\] is .*no feasible plan"):
        monge.solve(cost, eps=0.01)


@pytest.mark.parametrize("options", [{"eps": 0.1}, {"eps": 0.1, "rho": 1}, {"eps": 0.1, "mass": 0.7}, {}])
@pytest.mark.parametrize("far", [1e9, 1e12])
@pytest.mark.parametrize("n", [6, 150])
def test_empty_padding_far_away_changes_nothing(random, options, far, n):
    x, y = random.normal(size=(2, n, 2))
    padded, a = monge.Points(np.vstack([x, [far, far]]), np.vstack([y, [-far, far]])), np.append(np.full(n, 1 / n), 0)
    assert monge.solve(padded, a, a, **options).value == approx(monge.solve(monge.Points(x, y), **options).value)
