import numpy as np
import pytest
from pytest import approx
from scipy.linalg import sqrtm

import monge
from monge import gaussian
from tests import reference


def covariance(random, d, rank=None):
    factor = random.normal(size=(d, rank or d + 2))
    return factor @ factor.T


def test_the_distance_is_bures(random):
    (x, y), first, second = random.normal(size=(2, 4)), covariance(random, 4), covariance(random, 4)
    expected = np.square(x - y).sum() + np.trace(first + second - 2 * sqrtm(sqrtm(first) @ second @ sqrtm(first)))
    assert gaussian.distance(x, [first, second], y, second) ** 2 == approx([expected, np.square(x - y).sum()])
    assert gaussian.distance([0, 0], np.diag([1, 1e-20]), [0, 0], np.diag([1, 9e-20])) == approx(2e-10, rel=1e-9, abs=0)


def test_singular_covariances(random):
    cov, zero = covariance(random, 6, rank=2), np.zeros(6)
    assert gaussian.distance(zero, cov, zero, 4 * cov) == approx(np.trace(cov) ** 0.5, rel=1e-12)
    assert gaussian.distance(zero, cov, zero, cov) == approx(0, abs=1e-12)
    assert gaussian.barycenter([zero, zero], [cov, 9 * cov])[1] == approx(4 * cov)
    with pytest.raises(ValueError, match="no map exists"):
        gaussian.map(zero, cov, zero, np.eye(6))


@pytest.mark.parametrize("ranks", [(None, None), (None, 2), (3, 3), (3, 1)])
def test_the_map_and_the_geodesic(random, ranks):
    x, y = random.normal(size=(2, 5))
    first, second = (covariance(random, 5, rank) for rank in ranks)
    transport, distance = gaussian.map(x, first, y, second), gaussian.distance(x, first, y, second)
    matrix, moves = transport.matrix, transport.matrix - np.eye(5)
    assert (matrix @ first @ matrix, transport(x)) == (approx(second, abs=1e-9), approx(y))
    assert np.trace(moves @ first @ moves) + np.square(x - y).sum() == approx(distance**2)
    times = np.array([0, 0.3, 1])
    path = gaussian.geodesic(x, first, y, second, times)
    assert gaussian.distance(x, first, *path) == approx(times * distance, abs=1e-7)
    assert gaussian.distance(y, second, *path) == approx((1 - times) * distance, abs=1e-7)


@pytest.mark.parametrize("rank", [None, 1, 2])
def test_no_nearby_gaussian_beats_the_barycenter(random, rank):
    means, covs, weights = random.normal(size=(5, 3)), [covariance(random, 3, rank) for _ in range(5)], random.random(5)
    mean, cov = gaussian.barycenter(means, covs, weights)
    others = np.real(sqrtm(cov + 1e-14 * np.eye(3))) + 1e-3 * random.normal(size=(50, 1, 3, 3))
    best = gaussian.distance(mean, cov, means, covs) ** 2 @ weights
    assert mean == approx(weights @ means / weights.sum())
    assert (gaussian.distance(mean, others @ others.mT, means, covs) ** 2 @ weights > best).all()


def test_standard_deviations_average_on_the_line():
    mean, cov = gaussian.barycenter([2, -2], [1, 1 / 4])
    assert (mean.item(), cov.item()) == approx((0, 9 / 16))


def test_the_entropic_closed_form_matches_a_fine_grid():
    first, second, cells = (
        np.array([[1, 0.5], [0.5, 0.8]]),
        np.array([[0.4, -0.2], [-0.2, 1]]),
        reference.cells((71, 71), 0.2, -7),
    )
    a, b = (np.exp(-np.vecdot(c, c @ np.linalg.inv(cov)) / 2) for c, cov in ((cells, first), (cells - 0.5, second)))
    result = monge.solve(
        monge.Grid((71, 71), spacing=0.2), *((m / m.sum()).reshape(71, 71) for m in (a, b)), eps=0.7, tol=1e-9
    )
    expected = gaussian.entropic([0, 0], first, [0.5, 0.5], second, eps=0.7)
    assert (result.value, result.cost) == approx(expected[:2], rel=1e-6)
    assert cells.T @ (result.plan @ cells) == approx(expected.cross_covariance, abs=1e-6)
    assert gaussian.entropic(0, 0, 1, 4, eps=1).value == approx(5)


@pytest.mark.parametrize(
    ("cov", "message"),
    [([[1, 1], [0, 1]], "symmetric"), ([[1, 2], [2, 1]], "eigenvalue -1"), (np.eye(3), "cov1 has shape")],
)
def test_bad_covariances_are_refused(cov, message):
    with pytest.raises(ValueError, match=message):
        gaussian.distance([0, 0], cov, [0, 0], np.eye(2))
