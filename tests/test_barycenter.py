import pickle

import numpy as np
import pytest
from pytest import approx
from scipy.special import kl_div, xlogy

import monge
from tests import reference


def gaussian(x, mean, deviation):
    density = np.exp(-((x - mean) ** 2) / (2 * deviation**2))
    return density / density.sum()


@pytest.mark.parametrize("rho", [(np.inf, np.inf), (4, 4), (np.inf, 4), (9, np.inf)])
@pytest.mark.parametrize("kind", ["grid", "points", "matrix"])
def test_without_debiasing_it_matches_iterated_projections(random, rho, kind):
    grid, weights, eps = monge.Grid((4, 5)), np.array([0.2, 0.5, 0.3]), 1.5
    cost, measures = grid.toarray(), np.array([reference.random_masses(random, 20, empty=0.4) for _ in range(3)])
    if min(rho) < np.inf:
        measures *= np.array([[2], [0.6], [1]])  # the weighted mean of the totals is 1
    expected, plans = reference.projections(cost, measures, weights, eps, rho)
    geometry = {"grid": grid, "points": grid.points, "matrix": cost}[kind]
    given = measures.reshape(3, 4, 5) if kind == "grid" else measures
    result = monge.barycenter(geometry, given, 7 * weights, eps=eps, debias=False, rho=rho, tol=1e-10)
    values = (plans * cost + eps * (xlogy(plans, plans) - plans)).sum((1, 2)) + eps
    for marginals, targets, strength in (plans.sum(2), expected, rho[0]), (plans.sum(1), measures, rho[1]):
        values += strength * kl_div(marginals, targets).sum(1) if strength < np.inf else 0
    assert result.masses.ravel() == approx(expected, abs=1e-8)
    assert result.value == approx(weights @ values, abs=1e-7)


@pytest.mark.parametrize("rho", [None, 3])
def test_with_debiasing_it_minimises_the_divergences(random, rho):
    grid, measures, weights = monge.Grid(8), random.uniform(0.3, 1, (3, 8)) * [[1], [5], [2]], np.array([0.5, 0.2, 0.3])
    result = monge.barycenter(grid, measures, weights, eps=1.2, rho=rho, tol=1e-9)

    def objective(masses):
        return weights @ monge.sinkhorn_divergence(grid, masses, measures, eps=1.2, rho=rho, tol=1e-11)

    assert result.debiased
    assert result.value == approx(objective(result.masses), abs=1e-8)
    for step in 1e-4 * np.eye(8):
        assert objective(result.masses + step) == approx(objective(result.masses - step), abs=1e-10)
        assert objective(result.masses + 100 * step) > result.value


@pytest.mark.parametrize("debias", [False, True])
def test_gaussians_of_one_width_keep_it_only_if_debiased(debias):
    x, eps = np.arange(200.0), 30
    result = monge.barycenter(
        monge.Grid(200), [gaussian(x, 60, 8), gaussian(x, 140, 8)], [1, 3], eps=eps, debias=debias
    )
    mean = result.masses @ x
    assert (mean, result.masses @ (x - mean) ** 2) == approx((120, 64 + (0 if debias else eps / 2)), abs=0.05)


@pytest.mark.parametrize("eps", [0.3, None, 4])
@pytest.mark.parametrize("shape", [(41,), (41, 30), (13, 13, 13)])
def test_the_debiased_barycenter_of_two_pixels_is_a_pixel(shape, eps):
    images = np.zeros((2, *shape))
    images[(0, *[2] * len(shape))] = images[(1, *[10] * len(shape))] = 1
    assert monge.barycenter(monge.Grid(shape), images, eps=eps).masses[(6,) * len(shape)] > 0.95


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_translates_of_a_shape_average_to_that_shape_sharply(dtype):
    y, x = np.indices((150, 131))

    def ring(row, column):
        return (abs(np.hypot(y - row, x - column) - 20) < 5).astype(dtype)

    result, expected = (
        monge.barycenter(monge.Grid(y.shape), [ring(30, 30), 9 * ring(120, 40), ring(60, 101)]),
        ring(70, 57),
    )
    assert (result.masses.dtype, result.converged, result.total) == (dtype, True, approx(11 / 3 * expected.sum()))
    assert result.masses[expected > 0].sum() > 0.99
    assert np.abs(result.masses - expected / expected.sum()).sum() < 0.06


@pytest.mark.parametrize("eps", [0.02, 0.5, 50])
def test_it_converges_at_any_eps_with_the_right_centre(random, eps):
    images, centres = random.random((3, 16, 16)) * (random.random((3, 16, 16)) < 0.2), reference.cells((16, 16))
    expected = (images / images.sum((1, 2), keepdims=True)).mean(0).ravel() @ centres
    assert monge.barycenter(monge.Grid((16, 16)), images, eps=eps).masses.ravel() @ centres == approx(expected, abs=0.1)


@pytest.mark.parametrize("seed", range(12))
def test_far_apart_blobs_converge_at_a_blur_under_one_cell(seed):
    random, x = np.random.default_rng(seed), np.arange(150.0)
    measures = (
        random.random((3, 150)) * (random.random((3, 150)) < 0.05) + 1e-3 * np.eye(150)[random.integers(150, size=3)]
    )
    result = monge.barycenter(monge.Grid(150), measures, eps=0.03, debias=bool(seed % 2))
    # On a line, the exact barycenter averages the quantile functions.
    levels = (np.arange(2000) + 0.5) / 2000
    *inputs, found = (x[np.searchsorted(np.cumsum(m) / m.sum(), levels)] for m in (*measures, result.masses))
    assert np.abs(found - np.mean(inputs, 0)).mean() < 0.5


@pytest.mark.parametrize("debias", [False, True])
def test_the_number_of_iterations_hardly_grows_with_the_image(debias):
    def iterations(n):
        y, x = np.indices((n, n)) / n
        return monge.barycenter(monge.Grid((n, n)), [x + 0.1, np.hypot(x - 0.5, y - 0.4) < 0.3], debias=debias).n_iter

    assert iterations(384) < 2 * iterations(96)


def test_a_large_cloud_gives_the_barycenter_of_its_grid(random):
    grid, images = monge.Grid((30, 30)), random.random((3, 30, 30)) ** 6
    on_grid = monge.barycenter(grid, images, debias=False, tol=1e-7)
    on_points = monge.barycenter(grid.points, images.reshape(3, -1), debias=False, tol=1e-7)
    assert np.abs(on_grid.masses.ravel() - on_points.masses).sum() < 1e-5
    assert np.array_equal(on_grid.points, on_points.points)


def test_the_barycenter_can_have_its_own_support(random):
    x, y, measures = random.random((6, 2)), random.random((9, 2)), random.dirichlet(np.ones(9), 2)
    result = monge.barycenter(monge.Points(x, y), measures, eps=0.1, debias=False, tol=1e-9)
    assert result.masses == approx(
        reference.projections(reference.costs(x, y), measures, np.full(2, 0.5), 0.1)[0], abs=1e-7
    )


@pytest.mark.parametrize("listed", [False, True])
def test_a_debiased_barycenter_on_its_own_support_minimises_the_divergences(random, listed):
    x, y, measures = random.random((8, 2)), random.random((9, 2)), random.dirichlet(np.ones(9), 2)
    geometry = [monge.Points(x, y), monge.Points(x, y)] if listed else monge.Points(x, y)
    result = monge.barycenter(geometry, measures, eps=0.1, tol=1e-8)
    nearby = np.vstack([result.masses, 0.99 * result.masses + 0.01 * np.eye(8)])
    values = monge.sinkhorn_divergence(monge.Points(x, y), nearby[:, None], measures, eps=0.1, tol=1e-9).mean(1)
    assert (result.debiased, result.value, values.argmin()) == (True, approx(values[0], abs=1e-6), 0)


@pytest.mark.parametrize("debias", [False, True])
def test_forbidden_pairs_confine_the_barycenter(debias):
    cost, measures = monge.Grid(11).toarray(), np.eye(11)[[2, 7]]
    cost[cost > 9] = np.inf
    masses = monge.barycenter(cost, measures, eps=5, debias=debias).masses
    assert masses == approx(np.eye(11)[[4, 5]].mean(0), abs=1e-4)
    with pytest.raises(ValueError, match="no feasible plan"):
        monge.barycenter(cost, np.eye(11)[[1, 9]], eps=5, debias=debias)


@pytest.mark.parametrize("debias", [False, True])
def test_unbalanced_barycenters_scale_with_the_unit_of_mass(random, debias):
    grid, measures = monge.Grid((14, 14)), random.random((2, 14, 14)) * [[[1]], [[4]]]
    plain, scaled = (monge.barycenter(grid, unit * measures, rho=50, debias=debias, tol=1e-8) for unit in (1, 1e-30))
    assert scaled.masses * 1e30 == approx(plain.masses, abs=2e-3)
    assert (scaled.value * 1e30, scaled.total * 1e30) == approx((plain.value, measures.sum() / 2), rel=1e-6)


@pytest.mark.parametrize("rho", [1e2, 1e5, 1e9])
def test_totals_average_as_their_roots_when_nothing_has_to_move(rho):
    profile = gaussian(np.arange(40.0), 20, 4)
    result = monge.barycenter(monge.Grid(40), [profile, 9 * profile], rho=rho)
    assert result.masses == approx(4 * profile, abs=2e-3)


def test_batches_of_weights_and_of_measures(random):
    grid, measures, weights = monge.Grid(12), random.random((2, 1, 3, 12)), [[1, 0, 0], [1, 2, 3]]
    result = monge.barycenter(grid, measures, weights)
    assert (result.masses.shape, result.value.shape, result.converged.all()) == ((2, 2, 12), (2, 2), True)
    assert result.masses[1, 1] == approx(monge.barycenter(grid, measures[1, 0], weights[1]).masses)
    assert result.masses[1, 0] == approx(measures[1, 0, 0] / measures[1, 0, 0].sum(), abs=5e-3)


def test_a_warm_start_saves_iterations_and_survives_pickling(random):
    grid, images = monge.Grid((30, 30)), random.random((2, 30, 30))
    cold = pickle.loads(pickle.dumps(monge.barycenter(grid, images)))
    warm = monge.barycenter(grid, images, init=cold)
    assert warm.n_iter <= 2 < cold.n_iter
    assert warm.value == approx(cold.value, abs=1e-4)


@pytest.mark.parametrize(
    ("metric", "p", "debiased"), [("euclidean", 1, True), ("cityblock", 1, True), ("cityblock", 2, False)]
)
def test_the_default_debiases_only_on_a_positive_definite_kernel(random, metric, p, debiased):
    assert monge.barycenter(monge.Grid((13, 13), metric=metric, p=p), random.random((2, 13, 13))).debiased is debiased


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"measures": np.ones((3, 4))}, "measures must be a sequence of measures"),
        ({"measures": np.ones((2, 4, 3))}, r"measures has shape \(2, 4, 3\)"),
        ({"measures": [np.ones((3, 4)), np.zeros((3, 4))]}, r"measures\[1\] has a total mass of 0"),
        ({"weights": [1, 2, 3]}, "there are 2 measures"),
        ({"weights": [2, -1]}, r"weights\[1\] is -1.0"),
        ({"weights": [0, 0]}, "weights has a total"),
        ({"geometry": monge.Grid((3, 4), p=3), "debias": True}, "can be negative"),
        ({"rho": (1, 2), "debias": True}, "rho must be one number"),
        ({"method": "fast"}, "method must be"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        monge.barycenter(**{"geometry": monge.Grid((3, 4)), "measures": np.ones((2, 3, 4))} | arguments)
