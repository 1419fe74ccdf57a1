import itertools

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.optimize import minimize
from scipy.special import rel_entr

import monge
from tests import reference


def objective(result, clouds, masses=None, weights=None, eps=0, **metric):
    masses = [None] * len(clouds) if masses is None else [b / b.sum() for b in masses]
    pairs = zip(clouds, masses, strict=True)
    values = [monge.solve(monge.Points(result.points, y, **metric), result.masses, b, eps=eps).value for y, b in pairs]
    return np.average(values, weights=weights)


@pytest.mark.parametrize(
    ("points", "weights", "median"),
    [
        ([[0], [1], [11]], None, [1]),
        ([[0], [1], [11]], [1, 1, 3], [11]),
        ([[0, 0], [1, 1], [11, 11]], None, [1, 1]),
        ([[0, 0], [-5, 1], [5, 1]], None, [0, 0]),
        ([[0, 0], [2, 0], [1, 3**0.5]], None, [1, 3**-0.5]),
        ([[0, 0], [1, 0], [1, 1], [-40, 41]], None, [0.5, 0.5]),
    ],
)
@pytest.mark.parametrize("size", [None, 1])
def test_p_1_gives_the_geometric_median(points, weights, median, size):
    result = monge.free_barycenter(np.array(points)[:, None], weights=weights, size=size, p=1)
    assert result.points[0] == approx(median, abs=1e-6)


@pytest.mark.parametrize(
    ("metric", "p"),
    [
        ("euclidean", 1.2),
        ("euclidean", 2),
        ("euclidean", 5),
        ("sphere", 2),
        ("sphere", 1),
        ("cosine", 1),
        ("cosine", 2),
        ("haversine", 2),
        ("cityblock", 1),
    ],
)
def test_one_atom_is_the_frechet_mean(random, metric, p):
    y = random.normal(1, 0.8, (9, 3)) if metric != "haversine" else random.normal([60, 175], 12, (9, 2))
    masses = random.random(9)

    def energy(x):
        return reference.costs(x[None], y, metric, p)[0] @ masses / masses.sum()

    best = minimize(energy, y.mean(0), method="Nelder-Mead", options={"xatol": 1e-10, "fatol": 1e-14})
    result = monge.free_barycenter([y], [masses], size=1, metric=metric, p=p)
    assert result.value == approx(energy(result.points[0]), rel=1e-9)
    assert result.value <= best.fun * (1 + 1e-10)


def test_opposite_poles_average_to_the_equator():
    result = monge.free_barycenter([[[0, 0, 1]], [[0, 0, -1]]], metric="sphere")
    assert (result.points[0, 2], result.value) == approx((0, np.pi**2 / 4), abs=1e-6)


@pytest.mark.parametrize("p", [1, 1.5, 2, 4])
def test_a_line_is_exact(random, p):
    clouds, weights = [random.normal(size=m) for m in (3, 5, 4)], [1, 2, 2.5]
    masses = [reference.random_masses(random, len(y), 0.2) for y in clouds]
    result = monge.free_barycenter(clouds, masses, weights, p=p)
    best = monge.free_barycenter(clouds, masses, weights, p=p, method="multimarginal")
    assert (result.points.ndim, result.gap) == (1, 0)
    assert [result.value, objective(result, clouds, masses, weights, p=p)] == approx([best.value] * 2, rel=1e-9)


def test_equal_atoms_on_a_line_are_the_means_of_the_quantile_slices():
    result = monge.free_barycenter([[0, 1, 2], [10, 30]], size=2)
    assert (result.points, result.masses) == (approx([(1 / 3 + 10) / 2, (5 / 3 + 30) / 2]), approx([0.5, 0.5]))


@pytest.mark.parametrize("seed", range(4))
def test_the_multimarginal_form_is_the_program_on_all_the_means(seed):
    random = np.random.default_rng(seed)
    clouds, weights = [random.random((m, 2)) for m in (3, 4, 5)], random.dirichlet(np.ones(3))
    masses = [reference.random_masses(random, len(y)) for y in clouds]
    means = weights @ np.array(list(itertools.product(*clouds)))
    expected = reference.barycenter_program([reference.costs(means, y) for y in clouds], masses, weights)
    result = monge.free_barycenter(clouds, masses, weights, method="multimarginal")
    assert (result.value, objective(result, clouds, masses, weights), result.gap) == approx(
        (expected, expected, 0), abs=1e-10
    )
    assert len(result.masses) <= 3 + 4 + 5 - 2


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("metric", "p"), [("euclidean", 2), ("euclidean", 1), ("sphere", 2)])
def test_the_default_comes_near_the_global_minimum(seed, metric, p):
    random = np.random.default_rng(seed)
    clouds = [random.normal([0, 0, 1], 0.5, (m, 3)) for m in (9, 12, 10)]
    masses = [reference.random_masses(random, len(y)) for y in clouds]
    best, result = (
        monge.free_barycenter(clouds, masses, metric=metric, p=p, method=m) for m in ("multimarginal", None)
    )
    assert best.value - 1e-9 <= result.value <= (1.03 if p == 2 else 1.08) * best.value
    assert result.value == approx(objective(result, clouds, masses, metric=metric, p=p))


def test_two_inputs_give_the_geodesic(random):
    x, y = random.random((300, 2)), random.normal(size=(170, 2))
    result = monge.free_barycenter([x, y], weights=[3, 1])
    assert result.value == approx(3 / 16 * monge.wasserstein(monge.Points(x, y)) ** 2, rel=1e-9)


@pytest.mark.parametrize("size", [None, 400])
@pytest.mark.parametrize("offset", [0, 1e7])
def test_shuffled_stretches_of_one_cloud_average_to_another(random, size, offset):
    x = random.normal(size=(400, 3))
    result = monge.free_barycenter([random.permutation(x) * scale + offset + scale for scale in (1, 2, 6)], size=size)
    assert monge.wasserstein(monge.Points(result.points, 3 * x + offset + 3), result.masses) == approx(0, abs=1e-6)


@pytest.mark.parametrize("eps", [0, 0.05])
def test_free_masses_follow_the_clusters(random, eps):
    clouds = [np.repeat([[0, 0], [9, 0]], [27, 3], 0) + random.normal(0, 0.05, (30, 2)) for _ in range(3)]
    equal, free = (monge.free_barycenter(clouds, size=2, eps=eps, free_masses=f) for f in (False, True))
    assert (equal.masses, np.sort(free.masses)) == (approx([0.5, 0.5]), approx([0.1, 0.9], abs=1e-5))
    assert free.value == approx(objective(free, clouds, eps=eps), abs=1e-5)


@pytest.mark.parametrize(("metric", "p"), [("euclidean", 2), ("euclidean", 1.5), ("haversine", 2)])
def test_entropic_atoms_are_stationary(random, metric, p):
    clouds = [random.normal(size=(m, 2)) + s for s, m in enumerate((15, 20))]
    eps = 0.05 * monge.Points(*clouds, metric=metric, p=p).scale
    result = monge.free_barycenter(clouds, size=5, eps=eps, metric=metric, p=p, tol=1e-10)
    assert result.value == approx(objective(result, clouds, eps=eps, metric=metric, p=p), rel=1e-6)
    result.points += random.normal(0, 0.01, (5, 2))
    assert objective(result, clouds, eps=eps, metric=metric, p=p) > result.value


def test_the_result_is_never_worse_than_its_start(random):
    clouds = [random.random((40, 2)) for _ in range(4)]
    first = monge.free_barycenter(clouds, size=7)
    assert monge.free_barycenter(clouds, init=first.points, seed=1).value <= first.value * (1 + 1e-12)


def test_a_batch_pads_with_empty_atoms(random):
    clouds = [random.random((m, 2)).astype(np.float32) for m in (3, 4)]
    result = monge.free_barycenter(clouds, weights=np.float32([[1, 0], [1, 1]]))
    assert (result.points.shape, result.points.dtype) == ((2, 6, 2), np.float32)
    assert (result.masses[0], result.value[0]) == (approx([1 / 3] * 3 + [0] * 3), approx(0))


def test_data_frames_are_aligned_by_name():
    clouds = [pd.DataFrame({"x": [0], "y": [2]}), pd.DataFrame({"y": [4], "x": [10]})]
    assert monge.free_barycenter(clouds).points[0] == approx([5, 3])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"clouds": []}, "clouds must be a sequence"),
        ({"clouds": [[[0, 0]], [[1, np.nan]]]}, r"clouds\[1\]\[0, 1\] is NaN"),
        ({"clouds": [[[0, 0]], [[1, 2, 3]]]}, r"clouds\[1\] has points in 3 dimensions"),
        ({"masses": [None, [1, 1]]}, r"masses\[1\] has shape \(2,\)"),
        ({"weights": [1]}, "there are 2 clouds"),
        ({"size": 0}, "size must be"),
        ({"size": 2, "init": [[0, 0]]}, "init has 1 points, but size is 2"),
        ({"metric": "chebyshev"}, "cannot be moved under chebyshev"),
        ({"clouds": np.ones((9, 9, 2)), "method": "multimarginal"}, "every tuple"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        monge.free_barycenter(**{"clouds": [[[0, 0]], [[1, 1]]]} | arguments)


def test_the_symmetric_kl_mean_is_the_minimiser(random):
    measures, weights = random.dirichlet(np.full(6, 0.3), 3), np.array([0.2, 0.3, 0.5])

    def divergence(logs):
        a = np.exp(logs) / np.exp(logs).sum()
        return weights @ (rel_entr(a, measures) + rel_entr(measures, a)).sum(1)

    best = np.exp(minimize(divergence, np.zeros(6), tol=1e-10).x)
    found = monge.symmetric_kl_mean(np.pad(5 * measures, ((0, 0), (0, 2))).reshape(3, 2, 4), [weights, [1, 0, 0]])
    assert found.reshape(2, 8)[:, :6] == approx(np.array([best / best.sum(), measures[0]]), abs=1e-6)


def test_the_symmetric_kl_mean_needs_one_support_or_smoothing():
    with pytest.raises(ValueError, match=r"measures\[0, 1\] is 0.0.*smoothing"):
        monge.symmetric_kl_mean(np.eye(2))
    assert monge.symmetric_kl_mean(np.eye(2), smoothing=1e-6) == approx([0.5, 0.5])


def test_the_pooled_mean_is_the_barycenter_s_centre(random):
    clouds, masses = [random.random((m, 2)) for m in (4, 7)], [random.random(4), None]
    result = monge.free_barycenter(clouds, masses, [1, 3])
    assert monge.pooled_mean(clouds, masses, [1, 3]) == approx(result.masses @ result.points)
