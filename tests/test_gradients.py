"""Every rule against central differences, in NumPy, and through each framework against NumPy."""

import numpy as np
import pytest
from pytest import approx

import monge
from monge import Grid, Points

_random = np.random.default_rng(0)
X, Y, NEW = (_random.normal(0.5, 0.6, (n, 2)) for n in (5, 6, 3))
A, B, V, W = _random.uniform(0.3, 1, 5), _random.uniform(0.3, 1, 6), _random.normal(size=(6, 3)), np.array([1, 2, 0.5])
A, B = 1.3 * A / A.sum(), 1.3 * B / B.sum()
COST, SQUARE, IMAGES = _random.random((5, 6)), Points(X, p=1).toarray() + 0.1, _random.uniform(0.2, 1, (3, 3, 4))
CLOUDS, MEASURES = _random.normal(size=(2, 5, 2)), _random.uniform(0.2, 1, (3, 6))
TIGHT = {"tol": 1e-12}
FIELDS = {
    "value": lambda result: result.value,
    "cost": lambda result: result.cost,
    "mass": lambda result: result.mass,
    "entries": lambda result: result.plan.T.toarray(),
    "marginal": lambda result: result.plan.sum(0),
    "map": lambda result: result.map(),
}
KINDS = {"balanced": {}, "relaxed": {"rho": (0.7, 2.0)}, "one-sided": {"rho": (np.inf, 1.0)}, "partial": {"mass": 0.8}}
METRICS = [
    ("euclidean", 1),
    ("euclidean", 3),
    ("cityblock", 2),
    ("chebyshev", 1),
    ("cosine", 1),
    ("sphere", 1.5),
    ("haversine", 0.3),
]


def solved(x, y, a=A, b=B, **options):
    return monge.solve(Points(x, y), a, b, **{"eps": 0.4} | TIGHT | options)


def averaged(geometry, measures, weights, **options):
    return monge.barycenter(geometry, measures, weights, **{"eps": 0.7, "tol": 1e-11} | options)


CASES = {
    **{
        f"{kind} {field}": (lambda *z, read=read, options=options: read(solved(*z, **options)), X, Y, A, B)
        for kind, options in KINDS.items()
        for field, read in FIELDS.items()
    },
    **{
        f"{metric} {p} eps {eps}": (
            lambda x, y, m=metric, p=p, eps=eps: monge.solve(Points(x, y, metric=m, p=p), A, B, eps=eps, **TIGHT).cost,
            X,
            Y,
        )
        for metric, p in METRICS
        for eps in (0, 0.5)
    },
    **{
        f"divergence rho {rho} {metric}": (
            lambda x, y, a, b, rho=rho, m=metric: monge.sinkhorn_divergence(
                Points(x, y, metric=m, p=1 + (m == "euclidean")), a, b, eps=0.4, rho=rho, **TIGHT
            ),
            X,
            Y,
            A,
            2 * B,
        )
        for rho in (None, 1.0)
        for metric in ("euclidean", "cosine", "sphere")
    },
    **{
        f"barycenter {field} debias {debias}": (
            lambda x, y, m, w, f=field, d=debias: getattr(averaged(Points(x, y), m, w, debias=d), f),
            X,
            X[[0, 1, 2, 3, 4, 4]] + Y / 10,
            MEASURES,
            W,
        )
        for field in ("masses", "value")
        for debias in (False, True)
    },
    **{
        f"mmd {kernel} {unbiased} {metric}": (
            lambda x, y, a, b, k=kernel, o=options, u=unbiased, m=metric: monge.mmd(
                Points(x, y, metric=m), a, b, kernel=k, unbiased=u, **o
            ),
            X,
            Y,
            A,
            2 * B,
        )
        for kernel, options, metric in [
            ("energy", {}, "euclidean"),
            ("energy", {"exponent": 0.6}, "sphere"),
            ("gaussian", {"bandwidth": 0.8}, "euclidean"),
            ("laplacian", {"bandwidth": 2}, "euclidean"),
            ("laplacian", {"bandwidth": 2}, "cityblock"),
        ]
        for unbiased in (False, True)
    },
    **{
        f"phi {phi}": (lambda a, b, phi=phi: monge.phi_divergence(a, b, phi=phi), MEASURES, B)
        for phi in ("kl", "total_variation", "hellinger", "chi2", "jensen_shannon")
    },
    "phi dual": (lambda f, g, a, b: monge.phi_dual(f, g, a, b, phi="hellinger"), -A, V.T - 3, A, B),
    "matrix value": (lambda c, a, b: monge.solve(c, a, b, eps=0.2, **TIGHT).value, COST, A, B),
    "matrix plan": (lambda c: monge.solve(c, eps=0.2, **TIGHT).plan.toarray(), np.stack([COST, COST**2])),
    "matrix divergence": (lambda c, a: monge.sinkhorn_divergence(c, a, eps=0.5, **TIGHT), SQUARE, A),
    "matrix mmd": (lambda c, a: monge.mmd(c, a, kernel="gaussian", bandwidth=1), SQUARE, A),
    "shared points": (lambda x, a: monge.sinkhorn_divergence(Points(x), a, eps=0.5, **TIGHT), X, A),
    "shared mmd": (lambda x, a: monge.mmd(Points(x), a), X, A),
    "grid divergence": (
        lambda a, b: monge.sinkhorn_divergence(Grid((3, 4)), a, b, eps=1, **TIGHT),
        IMAGES,
        IMAGES[0] ** 2,
    ),
    "grid map": (lambda a: monge.solve(Grid((3, 4)), a, IMAGES[1], eps=1, rho=3, **TIGHT).map(), IMAGES[0]),
    "grid mmd": (lambda a: monge.mmd(Grid((3, 4)), a, IMAGES[1] ** 2), IMAGES),
    "batch": (lambda x, y, a: monge.sinkhorn_divergence(Points(x, y), a, eps=0.4, **TIGHT), CLOUDS, Y, A),
    "product": (lambda x, v: solved(x, Y).plan @ v, CLOUDS, V),
    "left product": (lambda x, v: v @ solved(x, Y).plan.T, X, V.T),
    "pull": (lambda x, b, v: solved(x, Y, b=b, rho=2).pull(v), X, B, V),
    "push": (lambda y, v: solved(X, y).push(v), Y, A),
    "map at points": (lambda x, y, b, z: solved(x, y, b=b, rho=2).map(z), X, Y, B, NEW),
    "exact value": (lambda *z: solved(*z, eps=0).value, X, Y, A, B),
    "exact partial": (lambda *z: solved(*z, eps=0, mass=0.8).value, X, Y, A, B),
    "exact map": (lambda x, y: solved(x, y, eps=0).map(), X, Y),
    "wasserstein": (lambda x, y, a, b: monge.wasserstein(Points(x, y), a, b), CLOUDS, Y, A, 2 * B),
    "line": (lambda x, y, a: monge.wasserstein(Points(x, y, p=3), a), X[:, 0], Y[:, 0], A),
    "sliced": (lambda x, y, a: monge.sliced_wasserstein(Points(x, y), a, directions=4), X, Y, A),
    "costs": (lambda x, y: Points(x, y, p=1).toarray(), CLOUDS, Y),
    "grid barycenter": (lambda m, w: averaged(Grid((3, 4)), m, w).masses, IMAGES, np.array([W, W[::-1]])),
    "listed barycenter": (
        lambda a, b: averaged([Points(NEW, X), Points(NEW, Y)], [a, b], None, debias=False).masses,
        A,
        B,
    ),
    "exact barycenter": (lambda x, m, w: monge.barycenter(Points(x, Y), m, w, eps=0).value, X, MEASURES, W),
    "total": (lambda m, w: averaged(Grid(6), m, w).total, MEASURES, W),
    "flat": (lambda x, y, a, b: monge.flat_norm(Points(x, y), a, b, bound=0.4), X, Y, A - 0.22, B),
    "dudley": (lambda x, y, a, b: monge.dudley_norm(Points(x, y), a, b), X, Y, A, 1.05 * B),
    "cramer": (lambda x, y, a, b: monge.cramer_distance(Points(x, y), a, b), X[:, 0], Y[:, 0], A, B),
    "kolmogorov": (lambda a, b: monge.kolmogorov_smirnov(Points(X[:, 0], Y[:, 0]), a, b), A, B),
    "ragged": (lambda x, y: ragged(x, y), X, Y),
}


def ragged(x, y):
    points, masses = monge.pad([x, y])
    return monge.sinkhorn_divergence(Points(points, NEW), masses, eps=0.4, **TIGHT)


def in_numpy(name):
    function, *arrays = CASES[name]
    cotangent = np.random.default_rng(1).normal(size=np.shape(function(*arrays)))
    return cotangent, monge.grad(function, *arrays, cotangent=cotangent)


@pytest.mark.parametrize("name", CASES)
def test_a_rule_matches_central_differences(name, random):
    (function, *arrays), (cotangent, (value, *gradients)) = CASES[name], in_numpy(name)
    assert value == approx(function(*arrays), abs=1e-9)
    balanced = name.startswith(("balanced", "matrix value", "exact value"))
    # Where the totals must agree, the masses move within their totals, and then both grow together.
    moves = [{k: random.normal(size=array.shape)} for k, array in enumerate(arrays)]
    if balanced:
        moves = [{k: v - v.mean() for k, v in move.items()} for move in moves] + [{-2: arrays[-2], -1: arrays[-1]}]
    for move in moves:
        ends = []
        for step in 1e-5, -1e-5:
            moved = list(arrays)
            for k, direction in move.items():
                moved[k] = moved[k] + step * direction
            ends.append(np.sum(cotangent * function(*moved)))
        slope = sum(np.sum(gradients[k] * direction) for k, direction in move.items())
        assert slope == approx((ends[0] - ends[1]) / 2e-5, rel=2e-4, abs=2e-5), list(move)


@pytest.mark.parametrize("name", CASES)
def test_torch_gives_the_same_gradient(name):
    torch = pytest.importorskip("torch")
    (function, *arrays), (cotangent, expected) = CASES[name], in_numpy(name)
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    (value := function(*tensors)).backward(torch.tensor(cotangent))
    for found, wanted in zip([value.detach(), *(tensor.grad for tensor in tensors)], expected, strict=True):
        assert found.numpy() == approx(wanted, abs=1e-9)


@pytest.mark.parametrize("name", CASES)
def test_jax_gives_the_same_gradient_under_jit(name):
    jax = pytest.importorskip("jax")
    (function, *arrays), (cotangent, expected) = CASES[name], in_numpy(name)

    def both(*arrays):
        value, pull = jax.vjp(function, *arrays)
        return value, *pull(cotangent)

    with jax.enable_x64():
        for found, wanted in zip(jax.jit(both)(*arrays), expected, strict=True):
            assert np.asarray(found) == approx(wanted, abs=1e-9)


@pytest.mark.parametrize("field", ["value", "cost", "map"])
@pytest.mark.parametrize("options", [{"rho": 1.0}, {"mass": 0.7}])
def test_the_gradient_on_an_empty_bin_is_the_one_sided_derivative(field, options):
    a, b = A * [1, 0, 1, 1, 1], B * [1, 1, 1, 1, 0, 1]

    def function(a, b):
        return FIELDS[field](solved(X, Y, a, b, **options))

    value, in_a, in_b = monge.grad(function, a, b)
    assert in_a[1] == approx(np.sum(function(a + 1e-7 * (a == 0), b) - value) / 1e-7, rel=1e-3, abs=1e-4)
    assert in_b[4] == approx(np.sum(function(a, b + 1e-7 * (b == 0)) - value) / 1e-7, rel=1e-3, abs=1e-4)


def test_the_gradient_in_a_weight_of_zero():
    def function(w):
        return averaged(Grid((3, 4)), IMAGES, w, debias=False).masses

    value, gradient = monge.grad(function, [1, 2, 0], cotangent=IMAGES[0])
    assert gradient[2] == approx(np.sum(IMAGES[0] * (function([1, 2, 1e-6]) - value)) / 1e-6, rel=1e-3)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a: monge.wasserstein(Points(x, X), a, [1, 0, 1, 1, 1]),
        lambda x, a: monge.sinkhorn_divergence(Points(x, X, p=1), a, eps=1e-3),
        lambda x, a: monge.solve(Points(x, X, p=0.5), a, eps=1e-2, rho=1).cost,
        lambda x, a: monge.solve(Points(x, 30 * X), a, eps=1e-2, rho=1e3).map(),
        lambda x, a: monge.mmd(Points(x, X), a, exponent=0.5),
        lambda x, a: monge.flat_norm(Points(x, X), a),
        lambda x, a: monge.barycenter(Points(x), [a, np.eye(5, dtype=np.float32)[0]], debias=False).value,
        lambda x, a: monge.barycenter(Points(x), [a, np.eye(5, dtype=np.float32)[0]]).masses,
        lambda x, a: monge.phi_divergence(a, np.ones(5)),
    ],
)
def test_empty_bins_and_coincident_points_give_finite_gradients(function):
    found = monge.grad(function, np.float32(X), np.float32([1, 0, 1, 1, 1]))
    assert all(np.isfinite(array).all() for array in found)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: solved(x, Y).f, "f has no gradient in x"),
        (lambda x: solved(x, Y).interpolate(0.5), "interpolate cannot be differentiated"),
        (lambda x: monge.assign(Points(x, Y)), "geometry is being traced"),
        (lambda x: monge.free_barycenter([x, Y]), r"clouds\[0\] is being traced"),
        (lambda x: monge.Mesh(x, [[0, 1, 2]]), "vertices is being traced"),
        (lambda x: monge.wasserstein(Points(x, metric=lambda u, v: np.ones((len(u), len(v))))), "callable metric"),
        (lambda x: monge.mmd(Points(x, Y), kernel=lambda u, v: u @ v.T), "callable kernel"),
        (lambda x: monge.barycenter(Points(x, Y), MEASURES, eps=0).masses, "exact barycenter"),
        (lambda x: monge.barycenter(Points(x, Y), MEASURES, rho=1).masses, "with rho"),
    ],
)
def test_what_has_no_gradient_raises(function, message):
    with pytest.raises(NotImplementedError, match=message):
        monge.grad(function, X)


def test_settings_and_exact_plans_refuse_gradients_too():
    with pytest.raises(NotImplementedError, match="no gradient in eps"):
        monge.grad(lambda eps: solved(X, Y, eps=eps).value, 0.5)
    with pytest.raises(NotImplementedError, match="no gradient in a"):
        monge.grad(lambda a: solved(X, Y, a, eps=0).plan.toarray(), A)


def test_a_training_step_in_torch():
    torch = pytest.importorskip("torch")
    x, y = torch.tensor(X, dtype=torch.float32, requires_grad=True), torch.tensor(Y, dtype=torch.float32)
    geometry = Points(x, y)
    result = monge.solve(geometry, eps=0.1 * geometry.scale)
    expected = monge.grad(lambda x: monge.solve(Points(x, Y), eps=0.1 * Points(X, Y).scale).value, X)[1]
    assert monge.solve(geometry, eps=result.eps, init=result).n_iter < result.n_iter
    value = result.value
    with torch.no_grad():
        assert monge.wasserstein(geometry) == approx(monge.wasserstein(Points(X, Y)))
        x += 1
    value.backward()
    assert (value.dtype, x.grad.numpy()) == (torch.float32, approx(expected, abs=1e-3))
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.autograd.grad(monge.mmd(Points(x, y)), x, create_graph=True)


def test_grad_jit_and_vmap_compose_in_any_order():
    jax = pytest.importorskip("jax")

    def function(x):
        geometry = Points(x, jax.numpy.asarray(Y))
        return monge.sinkhorn_divergence(geometry, eps=0.3 * geometry.scale)

    expected = [
        monge.grad(lambda z, x=x: monge.sinkhorn_divergence(Points(z, Y), eps=0.3 * Points(x, Y).scale), x)[1]
        for x in CLOUDS
    ]
    ways = jax.jit(jax.vmap(jax.grad(function))), jax.grad(lambda x: jax.jit(jax.vmap(function))(x).sum())
    for found in [way(CLOUDS) for way in ways] + [[jax.grad(function)(x) for x in CLOUDS]]:
        assert np.asarray(found) == approx(np.array(expected), abs=1e-3)


def test_under_jit_a_failure_is_nan_and_not_converged():
    jax = pytest.importorskip("jax")

    def function(x):
        result = monge.solve(Points(x, Y), eps=0.1, tol=1e-30)
        return result.value, result.converged

    value, converged = jax.jit(function)(X)
    assert (np.isnan(value), bool(converged)) == (True, False)


@pytest.mark.parametrize("debias", [False, True])
def test_a_barycenter_on_a_long_grid_keeps_its_smoothest_gradient(debias):
    """The mean of a barycenter is the weighted mean of the inputs' means."""
    x = np.arange(1000.0)
    measures = np.array([1 + x / 100, 11 - x / 100]) / np.array([[5995], [6005]])
    _, in_measures, in_weights = monge.grad(
        lambda m, w: monge.barycenter(monge.Grid(1000), m, w, debias=debias).masses, measures, [0.5, 0.5], cotangent=x
    )
    means = measures @ x
    assert in_weights == approx(means - means.mean(), rel=2e-3)
    assert np.abs(in_measures - (x - means[:, None]) / 2).mean() < 0.2


def test_the_gradient_in_a_weight_of_zero_is_that_of_a_small_one():
    """The barycenter does not wait for an input that hardly counts, but the gradient in its weight must."""
    x = np.arange(60.0)
    measures = np.array([np.exp(-((x - 20) ** 2) / 50), np.exp(-((x - 45) ** 2) / 4) + np.exp(-((x - 5) ** 2) / 4)])
    means = measures @ x / measures.sum(1)
    _, found = monge.grad(
        lambda w: monge.barycenter(monge.Grid(60), measures, w, debias=False).masses, [1.0, 0.0], cotangent=x
    )
    assert found == approx([0, means[1] - means[0]], abs=0.02)


@pytest.mark.parametrize("tails", [2, 100])
def test_a_kernel_too_full_to_store_gives_the_same_plan_and_gradient(random, monkeypatch, tails):
    """Such a kernel is summed in float32 for most of the way. Heavy tails bring Newton steps into it."""
    x, y = random.standard_t(tails, (2, 700, 2))

    def cost(points):
        return monge.solve(Points(points, y), eps=0.1, tol=1e-8).cost

    expected = monge.grad(cost, x)
    monkeypatch.setattr("monge.geometry.points.CACHED_PAIRS", 10**4)
    monkeypatch.setattr("monge.geometry.operators.CACHED_PAIRS", 10**4)
    assert Points(x, y).crowded(0.1)
    found = monge.grad(cost, x)
    assert found[0] == approx(expected[0], rel=1e-6)
    assert np.abs(found[1] - expected[1]).sum() < 1e-5 * np.abs(expected[1]).sum()


@pytest.mark.parametrize("options", [{}, {"rho": 30.0}, {"mass": 0.7}])
@pytest.mark.parametrize("gap", [0, 3, 1e5])
def test_a_quadratic_cost_has_the_gradient_of_its_matrix(random, options, gap):
    """Points take moments of the plan, unless their clusters are too far apart. A matrix lists its entries."""
    x, y = random.normal(size=(2, 40, 3)) + gap * (np.arange(40) % 2)[:, None]
    y += 2

    def cost(geometry):
        return monge.solve(geometry, eps=0.5, tol=1e-10, **options).cost

    slopes = 2 * monge.grad(cost, Points(x, y).toarray())[1][:, :, None] * (x[:, None] - y)
    _, dx, dy = monge.grad(lambda u, v: cost(Points(u, v)), x, y)
    assert dx == approx(slopes.sum(1), abs=1e-7)
    assert dy == approx(-slopes.sum(0), abs=1e-7)


def test_a_relaxed_plan_that_underflows_still_has_its_gradients():
    """A constant on all the costs only scales such a plan."""

    def relaxed(constant):
        return lambda costs, a: monge.solve(costs, a, B, eps=0.3, rho=1, tol=1e-9), COST + constant, A

    def pulled(function, *arrays):
        return monge.grad(lambda *given: function(*given).pull(V), *arrays)[1:]

    function, *arrays = relaxed(5000)
    assert function(*arrays).mass == 0
    assert not monge.grad(lambda *given: function(*given).cost, *arrays)[1].any()
    for found, expected in zip(pulled(function, *arrays), pulled(*relaxed(0)), strict=True):
        assert found == approx(expected, abs=1e-6)
