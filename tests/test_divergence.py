import numpy as np
import pytest
from pytest import approx

import monge
from tests import reference


@pytest.mark.parametrize(("metric", "p"), [("euclidean", 2), ("euclidean", 0.7), ("cityblock", 1), ("sphere", 1)])
@pytest.mark.parametrize("rho", [None, 0.7])
def test_it_matches_the_definition_with_its_entropy_terms(random, metric, p, rho):
    x, y, a, b = random.normal(size=(6, 3)), random.normal(size=(8, 3)), random.random(6), 3 * random.random(8)
    costs = [reference.costs(u, v, metric, p) for u, v in ((x, y), (x, x), (y, y))]
    expected = (
        reference.divergence(*costs, a, b, 1.5, rho)
        if rho
        else reference.divergence(*costs, a / a.sum(), b / b.sum(), 1.5)
    )
    assert monge.sinkhorn_divergence(monge.Points(x, y, metric=metric, p=p), a, b, eps=1.5, rho=rho) == approx(expected)


def test_a_square_matrix_is_a_cost_on_one_support_even_if_it_is_not_symmetric(random):
    cost, a, b = random.random((5, 5)), reference.random_masses(random, 5), reference.random_masses(random, 5)
    assert monge.sinkhorn_divergence(cost, a, b, eps=0.3) == approx(
        reference.divergence(cost, cost, cost, a, b, 0.3), abs=1e-9
    )


@pytest.mark.parametrize("eps", [1e-3, 0.05, 10, 1e6])
@pytest.mark.parametrize("shift", [1e-3, 0.3, 30])
@pytest.mark.parametrize(("dtype", "accuracy"), [(np.float64, 1e-4), (np.float32, 2e-3)])
def test_a_translation_costs_its_squared_length(random, eps, shift, dtype, accuracy):
    x = (random.integers(2**10, size=(600, 2)) / 2**10).astype(dtype)
    shift = np.round(shift * 2**14) / 2**14  # so that float32 holds the moved points exactly
    found = monge.sinkhorn_divergence(monge.Points(x, x + np.array([shift, 0], dtype)), eps=eps)
    assert found == approx(shift**2, rel=accuracy, abs=1e-15 * eps)


def test_a_large_float32_cloud_against_its_translate(random):
    x = random.random((7000, 3), np.float32)
    assert monge.sinkhorn_divergence(monge.Points(x, x + np.float32(0.5)), eps=5e-3) == approx(0.75, rel=1e-5)


def test_at_large_eps_it_tends_to_the_energy_distance(random):
    x, y = random.random((20, 2)), random.random((30, 2)) + 0.2
    cross, left, right = (reference.costs(u, v, p=1).mean() for u, v in ((x, y), (x, x), (y, y)))
    assert monge.sinkhorn_divergence(monge.Points(x, y, p=1), eps=1e6) == approx(cross - left / 2 - right / 2, rel=1e-5)


@pytest.mark.parametrize("rho", [None, 1])
def test_equal_measures_are_at_zero(random, rho):
    x, image = random.random((50, 3)), random.random((20, 20))
    assert monge.sinkhorn_divergence(monge.Grid((20, 20)), image, image, eps=2, rho=rho) == 0
    assert monge.sinkhorn_divergence(monge.Points(x, x[::-1]), eps=0.01, rho=rho) == approx(0, abs=1e-12)
    assert monge.sinkhorn_divergence(monge.Points([x[0]] * 700, [x[0]] * 2), eps=0.01, rho=rho) == approx(0, abs=1e-12)


def test_a_batch_of_images_against_one(random):
    grid, images = monge.Grid((14, 15)), random.random((3, 14, 15)) ** 5
    expected = [monge.sinkhorn_divergence(grid.points, image.ravel(), images[0].ravel(), eps=3) for image in images]
    assert monge.sinkhorn_divergence(grid, images, images[0], eps=3) == approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    ("geometry", "options", "message"),
    [
        (monge.Points(np.eye(2), p=3), {}, "can be negative.*positive definite. Use p <= 2"),
        (monge.Points(np.eye(2), metric="cityblock"), {}, "can be negative"),
        (monge.Grid((3, 3), metric="chebyshev", p=1), {}, "can be negative"),
        (monge.Points(np.eye(2), metric="sphere"), {}, "can be negative"),
        (np.ones((2, 3)), {}, "square matrix"),
        (np.ones((2, 2)), {"rho": (1, 2)}, "rho must be one number"),
        (np.ones((2, 2)), {"eps": 0}, "eps must be a finite positive number"),
    ],
)
def test_it_is_refused_where_it_is_not_a_divergence(geometry, options, message):
    with pytest.raises(ValueError, match=message):
        monge.sinkhorn_divergence(geometry, **{"eps": 1} | options)
