import numpy as np
import pytest
from pytest import approx
from scipy.optimize import minimize
from scipy.special import xlogy

import monge
from monge.entropic.anderson import Anderson
from tests import reference

METHODS = ["projections", "primal", "dual"]


def blobs(random, n, count=3):
    centres, widths = random.uniform(0.25 * n, 0.75 * n, (count, 1, 2)), random.uniform(0.06 * n, 0.12 * n, (count, 1))
    return np.exp(-np.square(reference.cells((n, n)) - centres).sum(2) / (2 * widths**2)).reshape(count, n, n)


def smoothed_value(cost, plans, weights, eps):
    return weights @ (plans * cost + eps * xlogy(plans, plans)).sum((1, 2))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(6))
def test_each_method_solves_the_smoothed_problem(method, seed):
    random = np.random.default_rng(seed)
    cost, weights, eps = reference.costs(random.random((9, 2)), random.random((12, 2))), random.dirichlet([2] * 3), 0.05
    measures = np.array([reference.random_masses(random, 12, 0.3) for _ in range(3)])
    masses, plans = reference.projections(cost, measures, weights, eps, iterations=600)
    result = monge.barycenter(cost, measures, weights, eps=eps, method=method, tol=1e-9)
    assert result.masses == approx(masses, abs=1e-7)
    assert result.value == approx(smoothed_value(cost, plans, weights, eps), abs=1e-8)


@pytest.mark.parametrize("method", ["primal", "dual"])
def test_a_method_gets_there_by_its_own_steps(random, method, monkeypatch):
    geometry, measures = monge.Points(random.random((40, 2))), random.random((3, 40))
    expected = monge.barycenter(geometry, measures, eps=0.05, debias=False, tol=1e-10)
    step = Anderson.step

    def only_inner_transports(self, state, sweep):
        assert self.tol < 1e-4 and method == "primal"  # noqa: PT018
        return step(self, state, sweep)

    monkeypatch.setattr(Anderson, "step", only_inner_transports)
    result = monge.barycenter(
        geometry,
        measures,
        eps=0.05,
        method=method,
        tol=1e-3,
        init=monge.barycenter(geometry, measures**1.02, eps=0.05, method="dual"),
    )
    assert result.n_iter > 2
    assert np.abs(result.masses - expected.masses).sum() < 2e-3


@pytest.mark.parametrize("method", ["primal", "dual"])
@pytest.mark.parametrize("kind", ["blobs", "specks"])
def test_the_methods_agree_on_images_at_the_default_eps(random, method, kind):
    images = blobs(random, 24) if kind == "blobs" else 1.0 * (random.random((3, 24, 24)) < 0.01)
    expected = monge.barycenter(monge.Grid((24, 24)), images, debias=False, tol=1e-7)
    result = monge.barycenter(monge.Grid((24, 24)), images, method=method)
    assert (result.debiased, result.value) == (False, approx(expected.value, abs=2e-3))
    assert np.abs(result.masses - expected.masses).sum() < 1e-3


@pytest.mark.parametrize("method", METHODS)
def test_each_method_takes_a_cost_for_each_input(random, method):
    x, clouds = random.random((10, 2)), [random.random((m, 2)) for m in (4, 9)]
    result = monge.barycenter(
        [monge.Points(x, y) for y in clouds], None, eps=0.1, method=method, debias=False, tol=1e-9
    )
    pooled = np.array([np.arange(13) < 4, np.arange(13) >= 4]) / [[4], [9]]
    assert result.masses == approx(
        monge.barycenter(monge.Points(x, np.vstack(clouds)), pooled, eps=0.1, debias=False, tol=1e-9).masses, abs=1e-7
    )


@pytest.mark.parametrize("method", METHODS)
def test_each_method_keeps_off_forbidden_pairs(method):
    cost = monge.Grid(11).toarray()
    result = monge.barycenter(np.where(cost > 9, np.inf, cost), np.eye(11)[[2, 7]], eps=5, method=method)
    assert result.masses == approx(np.eye(11)[[4, 5]].mean(0), abs=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_runs_the_iterations_asked_for(random, method):
    assert monge.barycenter(monge.Grid((9, 9)), blobs(random, 9), method=method, tol=0, max_iter=25).n_iter == 25


@pytest.mark.parametrize(("variation", "bound"), [(0.6, 1), (0, 0.17), (0.3, 0.18)])
def test_penalties_match_a_general_optimiser(random, variation, bound):
    n, eps = 7, 1.0
    cost, measures = monge.Grid(n).toarray(), random.dirichlet(np.ones(n), 2)

    def objective(z):
        a, value, gradient = z[:n] / z[:n].sum(), variation * z[n:].sum(), 0
        for b in measures:
            plan = monge.solve(cost, a, b, eps=eps, tol=1e-12)
            value += (plan.value + eps * (a @ np.log(a) + b @ np.log(b))) / 2
            gradient = gradient + (plan.f + eps * np.log(a)) / 2
        return value, np.append(gradient - a @ gradient, np.full(n - 1, variation))

    slopes = {"type": "ineq", "fun": lambda z: np.append(z[n:] - np.diff(z[:n]), z[n:] + np.diff(z[:n]))}
    constraints, box = (
        [slopes, {"type": "eq", "fun": lambda z: z[:n].sum() - 1}],
        [(1e-6, bound)] * n + [(0, 1)] * (n - 1),
    )
    best = minimize(objective, np.full(2 * n - 1, 1 / n), jac=True, bounds=box, constraints=constraints, tol=1e-13)
    result = monge.barycenter(monge.Grid(n), measures, eps=eps, total_variation=variation, upper_bound=bound, tol=1e-9)
    assert (result.masses, result.value) == (approx(best.x[:n], abs=1e-5), approx(best.fun, abs=1e-7))
    assert np.abs(result.masses - monge.barycenter(monge.Grid(n), measures, eps=eps, debias=False).masses).max() > 5e-3


def test_a_bound_holds_exactly_and_zero_is_an_obstacle(random):
    bound = np.full((24, 24), 0.006)
    bound[10:14, 10:14] = 0
    masses = monge.barycenter(monge.Grid((24, 24)), blobs(random, 24), upper_bound=bound).masses
    assert (masses <= bound).all()
    assert (masses.sum(), masses.max()) == approx((1, 0.006))


def test_strong_total_variation_flattens_everything(random):
    surface = monge.Mesh(*reference.sphere_mesh(60))
    masses = monge.barycenter(surface, random.random((2, 60)) ** 4, total_variation=100, tol=1e-6).masses
    assert masses == approx(np.full(60, 1 / 60), abs=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "primal", "debias": True}, "neither rho nor debias=True"),
        ({"upper_bound": 1, "rho": 1}, "neither rho nor debias=True"),
        ({"upper_bound": 1, "method": "primal"}, "need method='dual'"),
        ({"upper_bound": 0.2}, "a total of only 0.8"),
        ({"upper_bound": [1, -1, 1, 1]}, r"upper_bound\[1\] is -1"),
        ({"total_variation": 1, "geometry": np.ones((4, 4))}, "bins that have neighbours"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        monge.barycenter(**{"geometry": monge.Grid(4), "measures": np.ones((2, 4))} | arguments)


@pytest.mark.parametrize("method", METHODS)
def test_a_start_from_other_weights_or_from_merged_points_leaves_no_trace(random, method):
    geometry, measures = monge.Points(random.random((600, 2))), random.random((2, 600)) ** 4
    options = {"eps": 0.01, "debias": False}
    expected, other = (monge.barycenter(geometry, measures, w, tol=1e-7, **options) for w in ([1, 3], [3, 1]))
    for init in None, other:
        result = monge.barycenter(geometry, measures, [1, 3], method=method, init=init, **options)
        assert np.abs(result.masses - expected.masses).sum() < 3e-4
