"""Each kind of array goes in, and the same kind comes out."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import monge

X, Y = np.random.default_rng(0).random((2, 20, 2)).astype(np.float32)


@pytest.fixture(params=["numpy", "torch", "jax.numpy"])
def convert(request):
    return pytest.importorskip(request.param).asarray


def test_results_are_arrays_of_the_kind_and_width_that_went_in(convert):
    x, y, images = convert(X), convert(Y), convert(np.stack([X, Y]))
    result, expected = (
        monge.solve(monge.Points(x, y), eps=0.05),
        monge.solve(monge.Points(X.tolist(), Y.tolist()), eps=0.05),
    )
    barycenter = monge.barycenter(monge.Grid((20, 2)), [images[0], images[1]])
    for array in (
        result.f,
        result.map(),
        result.plan.toarray(),
        result.plan @ np.ones(20, np.float32),
        barycenter.masses,
    ):
        assert (type(array), array.dtype) == (type(x), x.dtype)
    assert monge.sinkhorn_divergence(monge.Points(x, y), eps=0.05).dtype == x.dtype
    assert float(result.value) == approx(expected.value, rel=1e-6)


@pytest.mark.parametrize(
    ("x", "a", "width"),
    [
        (X, None, np.float32),
        (X, np.ones(20) / 20, np.float64),
        (np.arange(20), None, np.float64),
        (X.astype("f2"), None, np.float32),
    ],
)
def test_the_widest_input_sets_the_width(x, a, width):
    result = monge.solve(monge.Points(x), a, eps=0.05)
    assert result.f.dtype == width
    assert result.error <= (1e-4 if width is np.float32 else 1e-6)


def test_float32_inputs_reach_a_float64_tolerance():
    assert monge.solve(monge.Points(X + 1000, Y + 1000), eps=1e-3, tol=1e-11).converged


def test_data_frames_are_aligned_by_column_name():
    x, y = pd.DataFrame(X, columns=["u", "v"]), pd.DataFrame(Y, columns=["u", "v"])
    result = monge.solve(monge.Points(x, y[["v", "u"]]), pd.Series(np.full(20, 0.05)), eps=0.05)
    assert result.value == approx(monge.solve(monge.Points(X, Y), eps=0.05).value)
    assert result.map(x[["v", "u"]]) == approx(result.map())
    with pytest.raises(ValueError, match=r"y has the columns \['u', 'w'\]"):
        monge.Points(x, y.rename(columns={"v": "w"}))


def test_inputs_are_not_modified_and_results_do_not_follow_them(random):
    cost, a, x = random.random((5, 5)), np.full(5, 0.2), random.random((5, 2))
    cost[0] = np.inf
    copies = cost.copy(), a.copy(), x.copy()

    def solve():
        return monge.solve(cost, a, a, eps=0.1, rho=1), monge.solve(monge.Points(x), a, a, eps=0.1)

    expected, results = [result.cost for result in solve()], solve()
    assert all(map(np.array_equal, copies, (cost, a, x)))
    cost[:], a[:], x[:] = 0, 0, 0
    assert [result.cost for result in results] == expected


def test_read_only_and_strided_inputs(random):
    cost = random.random((10, 12))
    view = np.broadcast_to(cost, (10, 12)).T[::2]
    assert monge.solve(view, eps=0.1).value == monge.solve(view.copy(), eps=0.1).value
