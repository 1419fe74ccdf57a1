import numpy as np
import pytest
import scipy.sparse
from pytest import approx
from scipy.spatial.distance import cdist

import monge
from monge.geometry import as_geometry
from tests import reference


def canberra(x, y):
    return cdist(x, y, "canberra")


METRICS = ["euclidean", "cityblock", "chebyshev", "cosine", "sphere", "haversine", canberra]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("p", [0.5, 1, 2, 3.3])
def test_points_and_grids_have_the_stated_costs(random, metric, p):
    x, y = random.uniform(-80, 80, (70, 2)), random.uniform(-80, 80, (41, 2))
    expected = reference.costs(x, y, metric, p)
    geometry = monge.Points(x, y, metric=metric, p=p)
    np.testing.assert_allclose(geometry.toarray(), expected, rtol=1e-8)
    assert geometry.scale == approx(expected.mean(), rel=1e-10)

    centres = reference.cells((4, 5), (2, 3), (1, -7))
    expected = reference.costs(centres, centres, metric, p)
    grid = monge.Grid((4, 5), spacing=(2, 3), origin=(1, -7), metric=metric, p=p)
    np.testing.assert_allclose(grid.toarray(), expected, rtol=1e-8, atol=1e-7)
    assert grid.scale == approx(expected.mean(), rel=1e-7)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("p", [1, 2])
def test_a_geometry_solves_like_its_matrix(random, metric, p):
    grid = monge.Grid((13, 14), origin=(1, 2), metric=metric, p=p)
    a, b = (reference.random_masses(random, (13, 14), empty=0.3) for _ in range(2))
    eps = 0.02 * grid.scale
    expected = monge.solve(grid.toarray(), a.ravel(), b.ravel(), eps=eps, tol=1e-9)
    for result in monge.solve(grid, a, b, eps=eps), monge.solve(grid.points, a.ravel(), b.ravel(), eps=eps):
        assert (result.value, result.cost) == approx((expected.value, expected.cost), rel=2e-5)


def test_known_distances_on_the_sphere():
    assert monge.Points([[0, 0]], [[90, 0], [0, 180]], metric="haversine", p=1).toarray()[0] == approx(
        [10007.56, 20015.11]
    )
    angles = monge.Points([[1, 0]], [[1, 1e-9], [-1, 1e-9], [0, 5]], metric="sphere", p=1).toarray()[0]
    assert angles == approx([1e-9, np.pi - 1e-9, np.pi / 2], rel=1e-14, abs=0)


@pytest.mark.parametrize("dimension", [3, 100])
def test_points_far_from_the_origin_keep_their_small_distances(random, dimension):
    x = random.random((40, dimension)) + 1e6
    y = np.concatenate([x[:5], x[5:10] + 1e-6, x[10:] + 0.1])
    np.testing.assert_allclose(monge.Points(x, y, p=1).toarray(), cdist(x, y), rtol=1e-12)


def test_batches_of_points_broadcast(random):
    x, y = random.random((3, 1, 5, 2)), random.random((4, 6, 2))
    geometry = monge.Points(x, y)
    assert geometry.scale.shape == (3, 4)
    assert geometry.toarray()[2, 1] == approx(reference.costs(x[2, 0], y[1]))


def test_a_stored_zero_is_a_cost_and_a_missing_entry_is_a_ban():
    matrix = scipy.sparse.csr_matrix(([0.0, -1, 2], ([0, 0, 1], [0, 1, 0])), (2, 2))
    assert as_geometry(matrix).toarray().tolist() == [[0, -1], [2, np.inf]]


@pytest.mark.parametrize(
    ("geometry", "eps"),
    [
        (monge.Grid((5, 5), spacing=0.1), 0.15**2),
        (monge.Grid((5, 5), spacing=2, metric="cityblock", p=1), 3),
        (monge.Points([0, 0, 2, 4, 6, 20]), 9),
    ],
)
def test_the_default_eps_follows_the_distance_between_neighbours(geometry, eps):
    assert monge.barycenter(geometry, np.ones((2, *geometry.shapes[0]))).eps == approx(eps)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: monge.Points([[0, 1], [np.nan, 2]]), r"x\[1, 0\] is NaN"),
        (lambda: monge.Points([0], [1, np.inf]), r"y\[1\] is inf"),
        (lambda: monge.Points([[0, 1]], [[0, 1, 2]]), "y has points in 3 dimensions, but x has them in 2"),
        (lambda: monge.Points([]), "x must hold at least one point"),
        (lambda: monge.Points([[0, 1], [2]]), "x must be a rectangular array"),
        (lambda: monge.Points(["1", "2"]), "x must be a rectangular array of real numbers"),
        (lambda: monge.Points([1j]), "real numbers"),
        (lambda: monge.Points(np.ma.masked_equal([0, 1], 1)), "x has masked entries"),
        (lambda: monge.Points([0], metric="manhattan"), "metric must be one of euclidean, cityblock"),
        (lambda: monge.Points([0], p=0), "p must be a finite positive number"),
        (lambda: monge.Points([[1, 1], [0, 0]], metric="cosine"), r"x\[1\] is 0.0: a zero vector"),
        (lambda: monge.Points([[120, 40]], metric="haversine"), r"x\[0, 0\] is 120.0: a latitude"),
        (lambda: monge.Points(np.zeros((2, 3, 1)), np.zeros((4, 3, 1))), "batch axes do not broadcast"),
        (lambda: monge.Points([0, 1], metric=lambda x, y: 1.0).toarray(), r"metric gave shape \(\)"),
        (lambda: monge.Points([0, 1], metric=lambda x, y: x - y.T).toarray(), "metric gave -1.0"),
        (lambda: monge.solve(monge.Points([0, 1e200]), eps=1), "overflow"),
        (lambda: monge.Grid((3, 0)), "each entry of shape must be an integer of at least 1"),
        (lambda: monge.Grid((3, 2.5)), "each entry of shape must be an integer"),
        (lambda: monge.Grid(np.ones((3, 3))), "shape must be the number of cells along each axis"),
        (lambda: monge.Grid((3, 3), spacing=(1, 2, 3)), "spacing must be one number, or one for each of the 2 axes"),
        (lambda: monge.Grid((3, 3), spacing=(1, 0)), r"spacing\[1\] is 0.0"),
        (lambda: as_geometry([[0, np.nan]]), r"geometry\[0, 1\] is NaN"),
        (lambda: as_geometry([[0, -np.inf]]), r"geometry\[0, 1\] is -inf"),
        (lambda: as_geometry(scipy.sparse.csr_array([[0, np.nan]])), r"geometry\[0, 1\] is nan"),
        (lambda: as_geometry([1, 2]), "geometry must be Points, a Grid or a cost matrix"),
    ],
)
def test_bad_geometries_are_refused_with_the_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_matrix_that_cannot_fit_is_refused_before_it_is_allocated():
    with pytest.raises(MemoryError, match="the dense cost matrix needs about"):
        monge.Grid((2000, 2000)).toarray()


def test_outliers_do_not_set_the_resolution_of_a_coarser_cloud(random):
    x = random.normal(size=(2000, 2))
    plain = monge.Points(x).coarser()
    x[:5] *= 1e4
    coarser = monge.Points(x).coarser()
    assert coarser.resolution < 2 * plain.resolution
    assert coarser.geometry.shape[0] < 0.45 * len(x)
    assert coarser.geometry.embedded(0)[coarser.parents[0][:5]] == approx(monge.Points(x).embedded(0)[:5])


def test_copies_of_a_point_merge_without_error(random):
    x, y = random.integers(12, size=(2, 2000, 2)).astype(float)
    (u, a), (v, b) = (np.unique(z, axis=0, return_counts=True) for z in (x, y))
    assert monge.Points(x, y).coarser().resolution == 0
    expected = monge.solve(monge.Points(u, v), a / 2000, b / 2000, eps=0.2)
    assert monge.solve(monge.Points(x, y), eps=0.2).cost == approx(expected.cost, rel=1e-5)
