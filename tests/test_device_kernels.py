"""The plain kernels against the compiled ones and SciPy, and Triton's against the plain ones."""

import importlib
import os
import subprocess
import sys

import array_api_strict as strict
import numpy as np
import pytest
from pytest import approx
from scipy.special import logsumexp, softmax

from monge.kernels import marginals
from monge.kernels.cpu import resampling, tiles
from monge.kernels.reference import grid, pairs
from monge.kernels.reference import marginals as plain_marginals
from monge.kernels.reference.pairs import Pairs
from tests import reference
from tests.devices import host, tensor

BASES = {"sqeuclidean": tiles.SQUARED, "cityblock": tiles.CITYBLOCK, "chebyshev": tiles.CHEBYSHEV}


def triton_kernels(name):
    pytest.importorskip("triton")
    return importlib.import_module(f"monge.kernels.cuda.{name}")


def logs(random, *shape):
    return np.where(random.random(shape) < 0.3, -np.inf, random.normal(0, 3, shape))


@pytest.mark.parametrize("metric", BASES)
def test_plain_sums_over_pairs_use_only_the_standard(random, metric):
    x, y, h, values = random.random((7, 3)), random.random((9, 3)), logs(random, 1, 9), random.random((9, 2))
    costs, put = reference.costs(x, y, metric, 0.7), strict.asarray
    given, shares = Pairs(BASES[metric], put(x.T[None]), put(y.T[None]), 0.7, put([0.7, 5])), softmax(h - 5 * costs, 1)
    minima, means = pairs.stream(given, put(h), pairs.VALUES, put(values))
    assert np.from_dlpack(minima)[0] == approx(-logsumexp(h - 5 * costs, 1))
    assert np.from_dlpack(means)[0] == approx(shares @ values)
    assert np.from_dlpack(pairs.stream(given, put(h), pairs.COST)[1])[0, :, 0] == approx((shares * costs).sum(1))


@pytest.mark.parametrize("n", [12, 13])
def test_plain_resampling(random, n):
    fine = random.random((2, n, 3))
    coarse = resampling.halve(fine)
    assert np.from_dlpack(grid.halve(strict.asarray(fine))) == approx(coarse)
    for order in 1, 2:
        assert np.from_dlpack(grid.double(strict.asarray(coarse), n, order)) == approx(
            resampling.double(coarse, n, order)
        )


@pytest.mark.parametrize("moved", [0.01, 0.5, 1])
def test_plain_saturation_levels(random, moved):
    log_mass, minima = logs(random, 3, 21), random.normal(0, 50, (3, 21))
    total = moved * np.exp(log_mass).sum(1)
    with np.errstate(all="ignore"):
        levels = np.from_dlpack(plain_marginals.saturation_levels(*map(strict.asarray, (log_mass, minima, total))))
    assert np.exp(log_mass + np.minimum(levels[:, None] - minima, 0)).sum(1) == approx(total)


@pytest.mark.parametrize("slack", [0, 0.2])
@pytest.mark.parametrize("rows", [3, 4])
def test_plain_agreement(random, slack, rows):
    (state, minima), weights, found = random.normal(size=(2, rows, 10)), np.array([0.2, 0.3, 0.5]), []
    minima[:, 4] = np.inf
    for put, get in (np.array, np.asarray), (tensor, host):
        update, log_barycenter = put(minima), put(np.empty(10))
        results = marginals.agree(put(state), update, put(weights), slack, log_barycenter)
        found.append([get(array) for array in (update, log_barycenter, *results)])
    for fused, plain in zip(*found, strict=True):
        assert plain == approx(fused, rel=1e-6)


@pytest.mark.triton
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("task", range(4))
@pytest.mark.parametrize(
    ("base", "power", "dimension", "channels"),
    [(tiles.SQUARED, 1, 3, 3), (tiles.SQUARED, 1, 37, 70), (tiles.SQUARED, 0.5, 18, 9), (tiles.SQUARED, 0.7, 1, 1),
     (tiles.CITYBLOCK, 1, 2, 2), (tiles.CHEBYSHEV, 2, 2, 2), (tiles.MATRIX, 1, 0, 2)],
)  # fmt: skip
def test_triton_sums_over_pairs(random, dtype, task, base, power, dimension, channels):
    task, n, m = task if base == tiles.SQUARED or task != pairs.SLOPE else pairs.SOFTMIN, 67, 150
    batch, put = 3 if task == pairs.SOFTMIN else 1, lambda values: tensor(np.array(values, dtype, order="C"))
    x, y, h = random.random((batch, dimension, n)), random.random((batch, dimension, m)), logs(random, batch, m)
    y[..., 140], h[:, :130], h[1:2] = x[..., 0], -np.inf if dimension == 2 else h[:, :130], -np.inf
    given = Pairs(base, put(x), put(y), power, put([power, 4]))
    if base == tiles.MATRIX:
        given = given._replace(x=put(-logs(random, 1, m, n)).mT, y=None)
    args = given, put(h), task, put(random.normal(size=(m, channels)))
    with np.errstate(all="ignore"):
        found, expected = triton_kernels("pairs").stream(*args), pairs.stream(*args)
    for ours, plain in zip(found[: 1 + (task > 0)], expected, strict=False):
        assert host(ours) == approx(host(plain), abs=1e-4 if dtype == np.float32 else 1e-12)


@pytest.mark.triton
@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize(("shape", "rate"), [((2, 70, 9), 0.4), ((3, 45, 1), 1e3), ((1, 33, 1), 1e-3), ((2, 1, 2), 1)])
def test_triton_grid_pass(random, narrow, power, shape, rate):
    """The ramp sends the mass far, and makes the exponents too large for float32."""
    values = logs(random, *shape) + 1e5 + 40 * rate * np.arange(shape[1])[:, None] * (power - 1)
    values[1:2, :, 0] = -np.inf
    args = tensor(values), power, tensor([rate, 40.0]), narrow
    with np.errstate(all="ignore"):
        found = triton_kernels("grid").convolve(*args)
    assert host(found) == approx(host(grid.convolve(*args)), rel=0, abs=1e-6 if narrow else 1e-8)


@pytest.mark.triton
def test_the_kernels_compile_for_sm_90(tmp_path):
    pytest.importorskip("triton")
    settings = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-m", "tests.compile_triton"], env=settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("sm_90") == len(done.stdout.splitlines()) > 10
