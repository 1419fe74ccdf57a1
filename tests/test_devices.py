"""The public functions on a device, against the host. With a GPU they run on it."""

import numpy as np
import pytest
from pytest import approx

import monge
from monge.core import devices
from monge.geometry import offload
from tests import reference
from tests.devices import PLACE, host, offloading, tensor, torch


@pytest.fixture
def passes(monkeypatch):
    """The names of the device's kernels as they are called."""
    calls, find = [], offload._kernels
    monkeypatch.setattr(offload, "_kernels", lambda device, name: calls.append(name) or find(device, name))
    return calls


@pytest.fixture
def plain(monkeypatch, passes):
    with offloading(monkeypatch, "plain") as strict:
        yield strict
    assert passes


@pytest.fixture(params=["plain", pytest.param("triton", marks=pytest.mark.triton)])
def either(request, monkeypatch, passes):
    with offloading(monkeypatch, request.param):
        yield
    assert passes


def histograms(random, *shape, axes=1):
    masses = random.random(shape) * (random.random(shape) > 0.2)
    return masses / masses.sum(tuple(range(-axes, 0)), keepdims=True)


@pytest.mark.parametrize("options", [{}, {"rho": 0.3}, {"rho": (np.inf, 0.1)}, {"mass": 0.6}], ids=str)
def test_solve_matches_the_host(either, random, options):
    x, y, a, b = random.random((30, 2)), random.random((25, 2)), histograms(random, 30), histograms(random, 25)
    expected = monge.solve(monge.Points(x, y), a, b, eps=0.05, tol=1e-10, **options)
    result = monge.solve(monge.Points(tensor(x), tensor(y)), a, b, eps=0.05, **options)
    assert result.value.device.type == PLACE
    for name in "value", "cost", "mass":
        assert host(getattr(result, name)) == approx(getattr(expected, name), rel=1e-5)
    assert host(result.map()) == approx(expected.map(), abs=1e-5)
    assert result.plan.tosparse(1e-9).toarray() == approx(expected.plan.toarray(), abs=1e-6)


@pytest.mark.parametrize("share", [1e-1, 1e-2, 1e-3, 1e-5])
@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e3, 1), (0, 1e-8), (0, 1e8)])
def test_float32_meets_its_tolerance_in_float64(plain, random, share, offset, unit):
    x, y = (unit * random.normal(offset, 1, (2, 70, 3))).astype(np.float32)
    costs, uniform = reference.costs(x.astype(float), y.astype(float)), np.full(70, 1 / 70)
    result = monge.solve(monge.Points(tensor(x), tensor(y)), eps=(eps := share * costs.mean()))
    assert result.f.dtype == torch.float32
    assert (
        reference.marginal_error(
            reference.plan_from(result._solutions[0], costs, uniform, uniform, eps), uniform, uniform
        )
        < 1e-4
    )


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "chebyshev", "cosine", "sphere", "haversine"])
def test_every_metric(plain, random, metric):
    x, y = random.normal(0, 20, (2, 20, 2))
    expected = monge.solve(points := monge.Points(x, y, metric=metric, p=1.5), eps=(eps := 0.1 * points.scale))
    result = monge.solve(monge.Points(tensor(x), y, metric=metric, p=1.5), eps=eps)
    assert host(result.cost) == approx(expected.cost, rel=1e-5)


def test_a_matrix_with_forbidden_pairs(either, random):
    costs = np.where(random.random((12, 15)) < 0.2, np.inf, random.normal(size=(12, 15)))
    expected, result = (monge.solve(matrix, eps=0.3) for matrix in (costs, tensor(costs)))
    assert host(result.cost) == approx(expected.cost, rel=1e-5)


def test_large_clouds_go_coarse_to_fine(plain, random, monkeypatch):
    monkeypatch.setattr("monge.geometry.merging.CACHED_PAIRS", 0)
    x, y = random.random((603, 2)), random.random((100, 2))
    expected = monge.solve(monge.Points(x, y), eps=2e-3)
    result = monge.solve(monge.Points(tensor(x), y), eps=2e-3)
    assert host(result.value) == approx(expected.value, rel=1e-8)
    assert result.n_iter < 1.5 * expected.n_iter


def test_a_batch_of_clouds_shares_its_kernel_calls(plain, passes, random):
    x, y = random.random((2, 12, 20, 2))
    result = monge.solve(monge.Points(tensor(x), y), eps=0.02)
    assert len(passes) <= 2 * host(result.n_iter).max() + 10
    assert host(result.cost) == approx(monge.solve(monge.Points(x, y), eps=0.02).cost, rel=1e-5)


def test_a_stalled_batch_is_finished_by_newton_steps(plain, random):
    x, y = random.random((2, 2, 4, 1, 2)) + random.normal(0, 0.01, (2, 2, 4, 10, 2))
    x, y, a = x.reshape(2, 40, 2), y.reshape(2, 40, 2), histograms(random, 2, 40)
    expected, result = (monge.solve(monge.Points(points, y), a, eps=1e-5) for points in (x, tensor(x)))
    assert host(result.value) == approx(expected.value, rel=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"debias": False}, {"rho": 50.0}, {"rho": (9.0, np.inf)}, {"method": "dual"}], ids=str
)
def test_barycenters_of_images(plain, random, options):
    cells = np.indices((25, 30))
    images = np.array([np.exp(-np.square(cells.T - c).sum(-1).T / 18) for c in ([7, 8], [17, 21], [8, 20])])
    expected, result = (monge.barycenter(monge.Grid((25, 30)), m, eps=4, **options) for m in (images, tensor(images)))
    assert np.abs(host(result.masses) - expected.masses).sum() < 5e-3 * expected.masses.sum()
    assert host(result.value) == approx(expected.value, rel=1e-4)


@pytest.mark.parametrize("options", [{}, {"metric": "cityblock", "p": 1}, {"p": 1}], ids=str)
def test_grids(either, random, options):
    grid, (a, b) = monge.Grid((4, 5), spacing=(1, 0.5), **options), histograms(random, 2, 4, 5, axes=2)
    expected, result = (monge.solve(grid, masses, b, eps=3, tol=1e-4) for masses in (a, tensor(a)))
    assert host(result.cost) == approx(expected.cost, rel=1e-3)


@pytest.mark.parametrize("sizes", [(9, 9), (9, 12)])
def test_a_barycenter_of_inputs_on_their_own_supports(plain, random, sizes):
    x, clouds = random.random((15, 2)), [random.random((n, 2)) for n in sizes]
    expected, result = (
        monge.barycenter([monge.Points(support, y) for y in clouds], None, eps=0.05, debias=False, tol=1e-7)
        for support in (x, tensor(x))
    )
    assert host(result.masses) == approx(expected.masses, abs=1e-6)


LOSSES = {
    "divergence": lambda x, y: monge.sinkhorn_divergence(monge.Points(x, y), eps=0.3),
    "divergence, p=1": lambda x, y: monge.sinkhorn_divergence(monge.Points(x, y, p=1), eps=0.3, rho=1),
    "cost": lambda x, y: monge.solve(monge.Points(x, y), eps=0.3).cost,
    "energy": lambda x, y: monge.mmd(monge.Points(x, y), exponent=1.5),
    "gaussian": lambda x, y: monge.mmd(monge.Points(x, y), kernel="gaussian", bandwidth=0.4, unbiased=True),
    "laplacian": lambda x, y: monge.mmd(monge.Points(x, y, metric="cityblock"), kernel="laplacian", bandwidth=2),
}


@pytest.mark.parametrize("name", LOSSES)
def test_gradients_match_the_host(either, random, name):
    x, y = random.random((14, 3)), random.random((11, 3))
    value, *expected = monge.grad(LOSSES[name], x, y)
    leaves = [tensor(points).requires_grad_() for points in (x, y)]
    (loss := LOSSES[name](*leaves)).backward()
    assert host(loss) == approx(value, rel=1e-6)
    for leaf, gradient in zip(leaves, expected, strict=True):
        assert host(leaf.grad) == approx(gradient, abs=1e-6)


def test_the_gradient_of_a_barycenter(plain, random):
    measures, probe = histograms(random, 2, 16) + 0.01, np.sin(np.arange(16) / 4)

    def masses(given):
        return monge.barycenter(monge.Grid(16), given, debias=False, tol=1e-8).masses

    masses(leaf := tensor(measures).requires_grad_()).backward(tensor(probe))
    assert host(leaf.grad) == approx(monge.grad(masses, measures, cotangent=probe)[1], abs=1e-5)


@pytest.mark.parametrize("options", [{}, {"rho": 30.0}], ids=str)
@pytest.mark.parametrize("function", ["solve", "barycenter"])
def test_the_host_does_not_wait_for_each_iteration(plain, random, function, options):
    images, waits = tensor(histograms(random, 2, 26, 26, axes=2)), []
    for iterations in 100, 280:
        before, masses = plain.waits, images if function == "solve" else [images]
        getattr(monge, function)(monge.Grid((26, 26)), *masses, eps=300, tol=0, max_iter=iterations, **options)
        waits.append(plain.waits - before)
    assert waits[1] - waits[0] <= 180 / 9


def test_a_device_without_float64_gets_only_float32_products(plain, monkeypatch, random):
    describe, put = devices._describe, devices.Device.put
    monkeypatch.setattr(devices, "_describe", lambda *args: describe(*args)._replace(wide=False))

    def put_narrow(device, values):
        assert values.dtype == np.float32
        return put(device, values)

    monkeypatch.setattr(devices.Device, "put", put_narrow)
    x, y = random.random((2, 40, 2), np.float32)
    for eps in 0.1, 1e-4:
        expected, result = (monge.solve(monge.Points(points, y), eps=eps) for points in (x, tensor(x)))
        assert host(result.cost) == approx(expected.cost, rel=1e-3)
