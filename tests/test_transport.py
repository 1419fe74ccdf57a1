"""What a result offers: the plan, conditional means, maps, samples and interpolation."""

import pickle

import numpy as np
import pytest
from pytest import approx
from scipy.special import logsumexp

import monge
from tests import reference


@pytest.fixture(params=[{}, {"rho": (0.5, 2)}, {"mass": 1.2}])
def solved(request, random):
    x, y = random.random((45, 2)), random.random((70, 2))
    a, b = 2 * reference.random_masses(random, 45, empty=0.1), 2 * reference.random_masses(random, 70)
    result = monge.solve(monge.Points(x, y), a, b, eps=0.02, tol=1e-9, **request.param)
    return result, reference.plan_from(result, reference.costs(x, y), a, b, 0.02), x, y


def test_the_plan_acts_like_its_matrix(solved, random):
    result, dense, _, _ = solved
    plan, right, left = result.plan, random.normal(size=(70, 3)), random.normal(size=(4, 45))
    for found, expected in [
        (plan.toarray(), dense),
        (np.asarray(plan.T), dense.T),
        (plan @ right, dense @ right),
        (plan @ right[:, 0], dense @ right[:, 0]),
        (left @ plan, left @ dense),
        (plan.T @ left[0], left[0] @ dense),
        (plan.sum(0), dense.sum(0)),
        (plan.T.sum(0), dense.sum(1)),
        (plan.sum(), dense.sum()),
        (plan.tosparse(1e-4).toarray(), dense * (dense > 1e-4)),
        (plan.T.tosparse().toarray(), dense.T),
    ]:
        np.testing.assert_allclose(found, expected, atol=1e-13)


def test_push_pull_and_map_are_conditional_means(solved):
    result, dense, x, y = solved
    full = dense.sum(1) > 0
    assert result.push(x) == approx(dense.T @ x / dense.sum(0)[:, None])
    assert result.pull(y[:, 0])[full] == approx((dense @ y[:, 0])[full] / dense.sum(1)[full])
    assert result.map() == approx(result.pull(y))
    assert result.map(x[::-2]) == approx(result.map()[::-2])


def test_the_potential_extends_to_new_points(solved):
    result, _, x, _ = solved
    assert result.potential(x[5:]) == approx(result.f[5:])


def test_the_map_is_the_gradient_of_the_potential(random):
    result, point = monge.solve(monge.Points(*random.random((2, 30, 2))), eps=0.05), np.array([[0.3, 1.2]])
    gradient = (result.potential(point + 1e-5 * np.eye(2)) - result.potential(point - 1e-5 * np.eye(2))) / 2e-5
    assert result.map(point) == approx(point - gradient / 2)


def test_the_soft_c_transform(random):
    x, y, g, b = random.random((6, 2)), random.random((8, 2)), random.normal(size=(3, 8)), random.random(8)
    g[:, 0], b[0] = 1e4, 0  # the largest potential sits on an empty bin
    expected = -0.01 * logsumexp((g[:, None] - reference.costs(x, y)) / 0.01 + reference.log(b), 2)
    assert monge.c_transform(monge.Points(x, y), g, b, eps=0.01) == approx(expected)
    assert monge.c_transform(monge.Points(y, x), g, b, eps=0.01, onto="target") == approx(expected)
    result = monge.solve(monge.Points(x, y), eps=0.1)
    assert monge.c_transform(monge.Points(x, y), result.g, eps=0.1) == approx(result.f, abs=1e-7)


def test_samples_follow_the_plan(solved):
    result, dense, _, _ = solved
    counts, (rows, columns) = np.zeros(dense.shape), result.sample(200_000, seed=1)
    np.add.at(counts, (rows, columns), 1)
    expected = 200_000 * dense / dense.sum()
    assert (np.abs(counts - expected) <= 6 * np.sqrt(expected) + 2 * (expected > 0)).all()
    assert np.array_equal(result.sample(200_000, seed=1)[1], columns)


def test_results_on_a_grid_have_its_shape(random):
    a, b, colours = (
        reference.random_masses(random, (6, 7)),
        reference.random_masses(random, (6, 7)),
        random.random((6, 7, 3)),
    )
    result = monge.solve(monge.Grid((6, 7), origin=(10, 20)), a, b, eps=1)
    dense = result.plan.toarray()
    assert result.f.shape == result.g.shape == (6, 7)
    assert result.pull(colours) == approx((dense @ colours.reshape(42, 3)).reshape(6, 7, 3) / a[..., None])
    assert result.map() == approx(result.pull(reference.cells((6, 7), origin=(10, 20)).reshape(6, 7, 2)))
    assert result.map([[12, 23]])[0] == approx(result.map()[2, 3])


def test_methods_of_a_batch(random):
    x, y, values = random.random((3, 5, 2)), random.random((4, 2)), random.random((3, 4, 2))
    result, single = monge.solve(monge.Points(x, y), eps=0.1), monge.solve(monge.Points(x[1], y), eps=0.1)
    assert (result.plan @ values)[1] == approx(single.plan @ values[1])
    assert result.pull(values)[1] == approx(single.pull(values[1]))
    assert result.pull(y)[1] == approx(single.map())
    assert result.map(x[::-1])[1] == approx(single.map())
    assert result.map(y)[1] == approx(single.map(y))
    assert result.sample(9, seed=0)[0].shape == (3, 9)
    assert result.interpolate([0, 1]).points.shape == (3, 2, 5, 2)


def test_particles_between_two_points_follow_a_brownian_bridge():
    times = np.array([0.75, 0, 0.25, 1])
    points, masses = monge.solve(monge.Points([1], [5]), [3], [3], eps=2).interpolate(times, size=100_000)
    assert masses.sum(1) == approx(3)
    assert points.mean(1) == approx(1 + 4 * times, abs=0.01)
    assert np.cov(points) == approx(np.minimum.outer(times, times) - np.outer(times, times), abs=0.005)


def test_interpolation_on_a_grid_joins_the_two_measures(random):
    a, b = np.zeros((2, 40, 50))
    a[14:18, 14:17], b[20:25, 30:36] = reference.random_masses(random, (4, 3)), reference.random_masses(random, (5, 6))
    result = monge.solve(monge.Grid((40, 50)), a, b, eps=30)
    start, middle, end = result.interpolate([0, 0.5, 1])
    assert np.abs(start - a).sum() + np.abs(end - b).sum() < 1e-5
    x, plan = reference.cells((40, 50))[:, 1], result.plan.tosparse(1e-14).tocoo()
    midpoints = (x[plan.row] + x[plan.col]) / 2
    assert (middle.sum(), middle.ravel() @ x) == approx((1, plan.data @ midpoints))
    # The bridge adds t (1 - t) eps / 2, and sharing a midpoint between two cells adds up to 1/4.
    assert middle.ravel() @ x**2 == approx(plan.data @ (midpoints**2 + midpoints % 1 / 2) + 30 / 8, abs=1e-3)


def test_maps_and_paths_on_the_globe_cross_the_date_line():
    result = monge.solve(monge.Points([[0, 170]], [[10, -170], [-10, -170]], metric="haversine"), eps=1e5)
    assert result.map() == approx(np.array([[0, -170]]), abs=1e-9)
    result = monge.solve(monge.Points([[0, 170]], [[0, -150]], metric="haversine"), eps=1e5)
    assert result.interpolate(0.75).points == approx(np.array([[0, -160]]), abs=1e-9)


def test_results_can_be_pickled(solved):
    result, dense, _, _ = solved
    assert pickle.loads(pickle.dumps(result)).plan.toarray() == approx(dense)


def test_misuse_of_a_result_is_explained():
    result = monge.solve(np.ones((2, 3)), eps=1)
    with pytest.raises(ValueError, match="map needs coordinates"):
        result.map()
    with pytest.raises(ValueError, match=r"must start with \(3,\)"):
        result.pull([1, 2])
    with pytest.raises(ValueError, match="cannot multiply"):
        result.plan @ [1, 2]
    with pytest.raises(ValueError, match=r"t is 2\.0"):
        result.interpolate(2)
