"""`pairwise` and `nearest`, against one solve at a time and the linear program."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.sparse import coo_array, csr_matrix, diags_array

import monge
from monge.kernels.cpu import many
from monge.matrices import exact
from monge.matrices import nearest as search


def histograms(random, count, *shape):
    masses = random.random((count, *shape)) ** 3 * (random.random((count, *shape)) < 0.6)
    masses.reshape(count, -1)[:, 0] += 0.01
    return masses


def one_by_one(geometry, first, second, loss=monge.wasserstein):
    return np.array([[loss(geometry, a, b) for b in second] for a in first])


GEOMETRIES = {
    "grid": lambda random: monge.Grid((6, 7)),
    "cityblock": lambda random: monge.Grid((6, 7), metric="cityblock", p=1),
    "line": lambda random: monge.Grid(30, p=1.5),
    "points": lambda random: monge.Points(random.normal(1e4, 1, (40, 30)), p=1),
    "two clouds": lambda random: monge.Points(random.random((20, 2)), random.random((20, 2))),
    "graph": lambda random: monge.Graph(diags_array([random.random(24) + 0.1], offsets=[1], shape=(25, 25)), p=1),
    "negative costs": lambda random: random.normal(size=(20, 20)),
    "ties": lambda random: random.integers(3, size=(20, 20)),
    "equal costs": lambda random: np.ones((20, 20)),
    "bans": lambda random: np.where(np.eye(20, k=3), np.inf, random.random((20, 20))) + 1e25 * np.eye(20, k=-4),
    "tiny costs": lambda random: 1e-40 * random.random((20, 20)),
}


@pytest.mark.parametrize("name", GEOMETRIES)
def test_histograms(random, name):
    geometry = GEOMETRIES[name](random)
    measures = histograms(random, 7, *getattr(geometry, "shapes", [(20,)])[0])
    expected = one_by_one(geometry, measures, measures)
    assert monge.pairwise(geometry, measures) == approx(expected, rel=1e-10, abs=1e-7 * np.abs(expected).max())
    rows = measures.reshape(7, -1)
    for form in np.asarray, csr_matrix, coo_array:
        assert monge.pairwise(geometry, form(rows[:2]), form(rows[2:])) == approx(expected[:2, 2:], rel=1e-10, abs=0)


@pytest.mark.parametrize("seed", range(20))
def test_clouds_of_any_size_scale_and_spread(seed):
    random = np.random.default_rng(seed)
    dimension, unit, p = random.choice([1, 2, 5, 40]), 10.0 ** random.integers(-8, 9), random.choice([0.5, 1, 2, 3])
    points = [unit * random.standard_t(2, (n, dimension)).round(seed % 3) for n in random.integers(1, 90, 5)]
    clouds = [monge.Cloud(x, random.random(len(x)) ** (1 + seed)) for x in points]
    expected = [[monge.wasserstein(monge.Points(x, y, p=p), a, b) for y, b in clouds[2:]] for x, a in clouds[:2]]
    assert monge.pairwise(None, clouds[:2], clouds[2:], p=p) == approx(np.array(expected), rel=1e-8, abs=0)
    assert not monge.pairwise(None, clouds, p=p).diagonal().any()


def test_small_pairs_stay_in_compiled_code_and_large_ones_leave_it(random, monkeypatch):
    calls, solve = [], exact.solve_exact
    monkeypatch.setattr(exact, "solve_exact", lambda *args, **options: calls.append(1) or solve(*args, **options))
    monge.pairwise(monge.Grid((12, 12)), histograms(random, 20, 12, 12))
    assert not calls
    x = random.random((int(many.MOST_PAIRS**0.5) + 1, 2))
    assert monge.pairwise(None, [x], [x + [3, 4], [[0, 0]]])[0] == approx([5, np.square(x).sum(1).mean() ** 0.5])
    assert len(calls) == 1


@pytest.mark.parametrize("geometry", [monge.Grid((4, 5)), monge.Grid((4, 5)).points], ids=["grid", "points"])
def test_other_losses(random, geometry):
    measures = histograms(random, 4, *geometry.shapes[0])
    for loss, eps, function in [
        ("sinkhorn", 2, lambda *args: monge.sinkhorn_divergence(*args, eps=2)),
        ("mmd", None, monge.mmd),
        ("sliced_wasserstein", None, monge.sliced_wasserstein),
        (lambda geometry, a, b: a.max() - b.max(), None, lambda geometry, a, b: a.max() / a.sum() - b.max() / b.sum()),
    ]:
        expected = one_by_one(geometry, measures, measures, function)
        assert monge.pairwise(geometry, measures, loss=loss, eps=eps) == approx(expected, abs=1e-6)


def test_frames_are_aligned_by_name_and_float32_stays(random):
    frame = pd.DataFrame(random.random((9, 2)), columns=["u", "v"], dtype=np.float32)
    matrix = monge.pairwise(None, [frame], [frame[["v", "u"]], frame + np.float32(1)], metric="cityblock", p=1)
    assert (matrix.dtype, matrix[0].tolist()) == (np.float32, approx([0, 2]))


@pytest.mark.parametrize("name", ["grid", "points", "negative costs", "ties"])
def test_nearest_are_those_of_the_whole_matrix(random, name):
    geometry = GEOMETRIES[name](random)
    measures = histograms(random, 150, *getattr(geometry, "shapes", [(20,)])[0])
    measures[100] = measures[60]
    matrix = monge.pairwise(geometry, measures[:5], measures[5:])
    distances, indices = monge.nearest(geometry, measures[:5], measures[5:], k=20)
    assert distances == approx(np.sort(matrix)[:, :20])
    assert np.array_equal(np.take_along_axis(matrix, indices, 1), distances)
    assert all(len(set(row)) == 20 for row in indices)


def test_nearest_among_clouds_leaves_out_the_query(random, monkeypatch):
    monkeypatch.setattr(search, "OWN_ENTRIES", 2000)
    clouds = [random.normal(random.normal(size=2), 1, (n, 2)) for n in random.integers(3, 20, 60)]
    matrix = monge.pairwise(None, clouds, p=1) + np.diag([np.inf] * 60)
    assert np.array_equal(monge.nearest(None, clouds, k=3, p=1).indices, np.argsort(matrix)[:, :3])


def test_bounds_spare_most_candidates(random, monkeypatch):
    tried, solve = [], many.solve_each
    monkeypatch.setattr(many, "solve_each", lambda *args: tried.extend(args[3]) or solve(*args))
    cells = np.indices((10, 10)).T
    blobs = np.array([np.exp(-np.square(cells - centre).sum(-1) / 4) for centre in 9 * random.random((1000, 2))])
    monge.nearest(monge.Grid((10, 10)), blobs[:1], blobs[1:], k=5)
    assert 5 <= len(tried) < 150


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: monge.pairwise(monge.Grid(3), [[1, 0, 0], [0, 0, 0]]), r"measures\[1\] has a total mass of 0"),
        (lambda: monge.pairwise(monge.Grid(3), csr_matrix([[1, 0, -1]])), r"measures\[0, 2\] is -1"),
        (lambda: monge.pairwise(monge.Grid(3), csr_matrix([[1, 0, 0], [0, 0, 0]])), r"measures\[1\] has a total"),
        (lambda: monge.pairwise(monge.Grid(3), [1, 2, 3]), "sequence of measures"),
        (lambda: monge.pairwise(monge.Grid(3), np.eye(3), eps=1), "no other loss takes it"),
        (lambda: monge.pairwise(monge.Grid(3), np.eye(3), p=1), "a geometry has its own"),
        (lambda: monge.pairwise(monge.Grid(3), np.eye(3), loss="emd"), "loss must be one of"),
        (lambda: monge.pairwise(np.ones((3, 2)), np.eye(3)), "takes others"),
        (lambda: monge.pairwise(None, [[[0, 0]]], [[[0, np.nan]]]), r"others\[0\]\[0, 1\] is NaN"),
        (lambda: monge.pairwise(np.where(np.eye(2), 0, np.inf), np.eye(2)), "between measures 0 and 1: there is no"),
        (lambda: monge.nearest(monge.Grid(3), np.eye(3), k=3), "only 2 others"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
