"""Transport on a line, and the sliced distance."""

import numpy as np
import pytest
from pytest import approx
from scipy.stats import wasserstein_distance

import monge
from tests import reference
from tests.test_exact import check_certificate, highs


@pytest.mark.parametrize("p", [0.5, 1, 2, 3.5])
@pytest.mark.parametrize("seed", range(25))
def test_unsorted_points_with_ties_match_highs(p, seed):
    random = np.random.default_rng(seed)
    x, y = (random.integers(-5, 6, size) for size in random.integers(1, 12, 2))
    a, b = (
        reference.random_masses(random, len(v), empty=0.3) if seed % 2 else np.full(len(v), 1 / len(v)) for v in (x, y)
    )
    geometry, cost = monge.Points(x, y, p=p), np.abs(np.subtract.outer(x, y)) ** float(p)
    check_certificate(monge.solve(geometry, a, b), cost, a, b)
    assert monge.wasserstein(geometry, *((a, b) if seed % 2 else ())) ** p == approx(highs(cost, a, b), abs=1e-9)


def test_a_concave_cost_does_not_keep_the_order():
    assert monge.solve(monge.Points([0, 1], [1, 2], p=0.5)).value == approx(2**0.5 / 2)


def test_large_batches_match_scipy(random):
    x, y, a = random.normal(size=(3, 30_000, 1)), random.normal(1, 2, 20_001), random.random(30_000)
    assert monge.wasserstein(monge.Points(x, y, p=1), a) == approx([wasserstein_distance(v[:, 0], y, a) for v in x])


def test_quantiles_match_numpy(random):
    x, masses, levels = random.normal(size=(2, 50)), random.random(50), random.random(30)
    assert monge.quantile(x, levels, masses)[1] == approx(
        np.quantile(x[1], levels, weights=masses, method="inverted_cdf")
    )
    assert monge.quantile(np.arange(10), np.arange(11) / 10).tolist() == [0, *range(10)]
    assert monge.quantile([0, 1, 2], [0, 1], [0, 1, 0]).tolist() == [1, 1]


def test_the_monotone_map_equalises_a_histogram(random):
    x, y = random.lognormal(size=(2, 99)), random.random(99)
    assert np.array_equal(np.take_along_axis(monge.monotone_map(x, y), x.argsort(1), 1), [np.sort(y)] * 2)
    assert monge.monotone_map([5, 5, 5, 9], np.arange(100), at=[0, 5, 7, 9, 10]).tolist() == [0, 37, 74, 87, 99]


def test_the_sliced_distance(random):
    x, y, a, lines = random.random((40, 3)), random.random((30, 3)), random.random(40), random.normal(size=(5, 3))
    expected = np.mean([wasserstein_distance(x @ line, y @ line, a) / np.linalg.norm(line) for line in lines])
    assert monge.sliced_wasserstein(monge.Points(x, y, p=1), a, directions=lines) == approx(expected)
    # A translation by v has the sliced distance |v| / sqrt(d).
    assert monge.sliced_wasserstein(monge.Points(x, x + 2), directions=20_000) == approx(2, rel=0.02)
    with pytest.raises(ValueError, match="euclidean"):
        monge.sliced_wasserstein(monge.Points(x, metric="cityblock"))


@pytest.mark.parametrize("kind", ["normal", "ties", "in step with the sample"])
def test_a_few_quantiles_of_many_values(random, kind):
    values, levels = random.normal(size=8000), [0, 0.001, 0.37, 0.5, 0.999, 1]
    values = {"normal": values, "ties": np.rint(values)}.get(kind, values + 10 * (np.arange(8000) % 20))
    assert np.array_equal(monge.quantile(values, levels), np.quantile(values, levels, method="inverted_cdf"))
    assert monge.quantile(values, 0.5).shape == ()
