import numpy as np
import pytest
from pytest import approx
from scipy import stats
from scipy.optimize import linprog
from scipy.spatial.distance import cdist, jensenshannon, pdist
from scipy.special import kl_div, xlogy

import monge
from tests import reference

KERNELS = [
    ({}, lambda d: -d),
    ({"exponent": 1.7}, lambda d: -(d**1.7)),
    ({"kernel": "gaussian", "bandwidth": 0.7}, lambda d: np.exp(-(d**2) / 0.98)),
    ({"kernel": "laplacian", "bandwidth": 0.7}, lambda d: np.exp(-d / 0.7)),
    ({"kernel": lambda x, y: 1 / (1 + cdist(x, y))}, lambda d: 1 / (1 + d)),
]


@pytest.mark.parametrize(("options", "kernel"), KERNELS)
@pytest.mark.parametrize("dimension", [1, 3, 40])
def test_mmd_is_the_double_sum(random, options, kernel, dimension):
    x, y = random.random((150, dimension)), random.random((70, dimension)) + 0.2
    a, b = reference.random_masses(random, 150, 0.2), reference.random_masses(random, 70)
    own, other, across = kernel(cdist(x, x)), kernel(cdist(y, y)), kernel(cdist(x, y))
    assert monge.mmd(monge.Points(x + 1e3, y + 1e3), a, b, **options) == approx(
        a @ own @ a + b @ other @ b - 2 * a @ across @ b
    )
    expected = kernel(pdist(x)).mean() + kernel(pdist(y)).mean() - 2 * across.mean()
    assert monge.mmd(monge.Points(x, y), unbiased=True, **options) == approx(expected)


@pytest.mark.parametrize(("options", "kernel"), KERNELS)
def test_mmd_on_a_grid(random, options, kernel):
    (a, b), cells = random.dirichlet(np.ones(60), 2), reference.cells((3, 4, 5), [1, 0.5, 0.2])
    found = monge.mmd(monge.Grid((3, 4, 5), spacing=[1, 0.5, 0.2]), a.reshape(3, 4, 5), b.reshape(3, 4, 5), **options)
    assert found == approx((a - b) @ kernel(cdist(cells, cells)) @ (a - b))


def test_the_default_bandwidth_is_the_median_distance(random):
    x, y = random.random((9, 2)), random.random((5, 2))
    expected = monge.mmd(monge.Points(x, y), kernel="gaussian", bandwidth=np.median(pdist(np.vstack([x, y]))))
    assert monge.mmd(monge.Points(x, y), kernel="gaussian") == approx(expected)
    padded = monge.Points(np.vstack([x, x + 9]), y)
    assert monge.mmd(padded, np.repeat([1 / 9, 0], 9), kernel="gaussian") == approx(expected)


def test_line_distances_match_scipy(random):
    x, y, a = random.integers(9, size=40), random.integers(12, size=25), random.random(40)
    assert monge.cramer_distance(monge.Points(x, y), a) == approx(stats.energy_distance(x, y, a) / 2**0.5)
    assert monge.mmd(monge.Points(x, y), a) == approx(stats.energy_distance(x, y, a) ** 2)
    assert monge.kolmogorov_smirnov(monge.Points(x, y)) == approx(stats.ks_2samp(x, y).statistic)


def dual_norm(distances, net, dudley, bound):
    """The definition, as a linear program in f, its slope and its bound."""
    n, (i, j) = len(net), np.indices(distances.shape).reshape(2, -1)
    slopes = np.column_stack([np.eye(n)[i] - np.eye(n)[j], -distances.ravel(), np.zeros(n * n)])
    sizes = np.column_stack([np.vstack([np.eye(n), -np.eye(n)]), np.zeros(2 * n), -np.ones(2 * n)])
    rows, limits = np.vstack([slopes, sizes, [0] * n + [dudley, dudley]]), [0] * (n * n + 2 * n) + [1]
    box = [(None, None)] * n + [(0, 1), (0, bound)]
    return -linprog(np.append(-net, [0, 0]), rows, limits, bounds=box).fun


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("norm", ["flat", "dudley"])
def test_dual_norms_and_their_witnesses_match_the_definition(seed, norm):
    random = np.random.default_rng(seed)
    x, y = (random.integers(5, size=(random.integers(1, 9), 2)) * random.choice([0.05, 1, 9]) for _ in "xy")
    a, b = (random.integers(-2 * (seed % 2), 5, len(z)).astype(float) for z in (x, y))
    if seed % 4 == 2:
        a, b = (a + 1) / (a + 1).sum(), (b + 1) / (b + 1).sum()
    options, distances = {"bound": 0.7} if norm == "flat" else {}, cdist(np.vstack([x, y]), np.vstack([x, y]))
    expected = dual_norm(distances, np.append(a, -b), norm == "dudley", options.get("bound", 1))
    assert getattr(monge, f"{norm}_norm")(monge.Points(x, y), a, b, **options) == approx(expected, abs=1e-9)
    f = np.concatenate(monge.witness(monge.Points(x, y), a, b, norm=norm, **options))
    slope = (np.abs(f[:, None] - f) / (distances + 1e-14)).max()
    assert f @ np.append(a, -b) == approx(expected, abs=1e-9)
    assert (slope + np.abs(f).max() if norm == "dudley" else max(slope, np.abs(f).max() / 0.7)) <= 1 + 1e-9


@pytest.mark.parametrize("geometry", [monge.Grid((7, 8)), monge.Mesh(*reference.flat_mesh(7, 8))])
@pytest.mark.parametrize("bound", [0.6, 3])
def test_the_flat_norm_of_one_signed_measure(random, geometry, bound):
    net, cells = random.normal(size=geometry.shapes[0]), reference.cells((7, 8))
    assert monge.flat_norm(geometry, net, 0, bound=bound) == approx(
        dual_norm(cdist(cells, cells), net.ravel(), 0, bound)
    )


NAMED = {
    "kl": lambda a, b: kl_div(a, b).sum(),
    "total_variation": lambda a, b: np.abs(a - b).sum(),
    "hellinger": lambda a, b: np.square(a**0.5 - b**0.5).sum(),
    "chi2": lambda a, b: np.inf if (a[b == 0] > 0).any() else (np.square(a - b)[b > 0] / b[b > 0]).sum(),
    "jensen_shannon": lambda a, b: jensenshannon(a, b) ** 2,
}


@pytest.mark.parametrize("phi", NAMED)
@pytest.mark.parametrize("empty", [0, 0.4])
def test_phi_divergences_match_their_formulas(random, phi, empty):
    a, b = (reference.random_masses(random, 20, empty) for _ in "ab")
    assert monge.phi_divergence([a, b], b, phi=phi) == approx([NAMED[phi](a, b), 0])


@pytest.mark.parametrize("phi", NAMED)
def test_the_dual_form_is_a_bound_that_the_gradient_attains(random, phi):
    a, b = random.dirichlet(np.ones(9), 2)
    value, f = monge.grad(lambda a: monge.phi_divergence(a, b, phi=phi), a)
    other = f - random.random(9)
    assert monge.phi_dual(f, f, a, b, phi=phi) == approx(value)
    assert monge.phi_dual(other, other, a, b, phi=phi) < value


def test_the_users_own_entropy(random):
    (a, b), f, own = (
        random.dirichlet(np.ones(9), 2),
        random.normal(0, 3, 9),
        monge.Entropy(lambda t: xlogy(t, t) - t + 1, np.inf),
    )
    assert monge.phi_divergence(a, b, phi=own) == approx(NAMED["kl"](a, b))
    assert monge.phi_dual(f, f, a, b, phi=own) == approx(monge.phi_dual(f, f, a, b))
    reverse = monge.Entropy(lambda t: t - 1 - np.log(t), 1)
    assert monge.phi_divergence([[1, 2], [0, 2]], [1, 0], phi=reverse) == approx([2, np.inf])


def test_a_ragged_batch_gives_each_pair_s_own_value(random):
    xs, ys = ([random.random((n, 2)) for n in sizes] for sizes in ((3, 40, 7), (9, 2, 30)))
    (x, a), (y, b) = monge.pad(xs), monge.pad(ys)
    expected = [monge.sinkhorn_divergence(monge.Points(*pair), eps=0.05) for pair in zip(xs, ys, strict=True)]
    assert monge.sinkhorn_divergence(monge.Points(x, y), a, b, eps=0.05) == approx(expected, abs=1e-7)
    with pytest.raises(ValueError, match=r"monge\.pad"):
        monge.Points(xs, ys)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: monge.mmd(g, exponent=2), "under 2"),
        (lambda g: monge.mmd(g, kernel="cubic"), "kernel must be"),
        (lambda g: monge.mmd(g, bandwidth=1), "bandwidth is for"),
        (lambda g: monge.mmd(g, [1, 0], unbiased=True), "two or more points"),
        (lambda g: monge.mmd(monge.Points(g.x, metric="sphere"), kernel="gaussian"), "could be negative"),
        (lambda g: monge.mmd(np.ones((2, 3))), "square matrix"),
        (lambda g: monge.cramer_distance(g), "on a line"),
        (lambda g: monge.flat_norm(g, [1, np.nan]), r"a\[1\] is NaN"),
        (lambda g: monge.phi_divergence([1, -1], [1, 1]), r"a\[1\] is -1"),
        (lambda g: monge.phi_divergence([0], [1], phi=monge.Entropy(lambda t: t * np.log(t), np.inf)), "NaN at 0"),
        (lambda g: monge.phi_dual([2], [0], phi="hellinger"), "at most phi's slope"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(monge.Points(np.eye(2), np.ones((2, 2))))


@pytest.mark.parametrize("options", [options for options, _ in KERNELS[:4]])
@pytest.mark.parametrize("offset", [0, 1e3])
def test_large_float32_clouds_keep_their_digits(random, options, offset):
    x, y = (random.random((2, 1500, 3)) + offset).astype(np.float32)
    narrow, wide = (
        monge.grad(lambda x, y=y: monge.mmd(monge.Points(x, y), **options), x.astype(y.dtype))
        for y in (y, y.astype(float))
    )
    assert narrow[0] == approx(wide[0], rel=1e-4)
    assert np.linalg.norm(narrow[1] - wide[1]) < 1e-4 * np.linalg.norm(wide[1])


def test_a_large_dudley_norm_is_attained_by_its_witness(random):
    """At this size each slope starts from the potentials of the last."""
    x, y = random.normal(size=(2, 700, 2))
    points = monge.Points(x, y := y + 0.5)
    f, pooled = np.concatenate(monge.witness(points, norm="dudley")), np.vstack([x, y])
    steepest = (np.abs(f[:, None] - f) / (monge.Points(pooled, p=1).toarray() + 1e-300)).max()
    assert steepest + np.abs(f).max() == approx(1)
    assert f[:700].mean() - f[700:].mean() == approx(monge.dudley_norm(points))
