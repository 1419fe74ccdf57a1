"""Gromov-Wasserstein against its definition, known isometries and finite differences."""

import itertools

import numpy as np
import pytest
from pytest import approx
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path
from scipy.special import kl_div
from scipy.stats import ortho_group

import monge
from tests import reference


def gradient(first, second, plan):
    losses = np.square(first[:, None, :, None] - second[None, :, None, :])
    return np.einsum("ijkl,kl->ij", losses, plan) + np.einsum("ijkl,ij->kl", losses, plan)


def problem(kind, random, n=13, m=17):
    x, y = random.normal(size=(n, 2)), random.normal(3, 1, (m, 3))
    if kind == "directed":
        return random.normal(size=(n, n)), random.normal(size=(m, m))
    return monge.Points(x, p=1 if kind == "distances" else 2), monge.Points(y, p=2 if kind == "clouds" else 1)


@pytest.mark.parametrize("fused", [None, 1, 2])
@pytest.mark.parametrize("eps", [0, 0.5])
@pytest.mark.parametrize("kind", ["clouds", "distances", "mixed", "directed"])
def test_the_plan_is_stationary_and_the_cost_is_its_distortion(random, kind, eps, fused):
    spaces, a, b = problem(kind, random), random.random(13) * (np.arange(13) != 4), random.random(17)
    features = fused and monge.Points(random.random((13, 2)), random.random((17, 2)), p=fused)
    result = monge.gromov_wasserstein(*spaces, a, b, eps=eps, features=features, alpha=0.3, tol=1e-9)
    plan, a, b, alpha = result.plan.toarray(), a / a.sum(), b / b.sum(), 0.3 if fused else 1
    slopes = alpha * gradient(*(space if kind == "directed" else space.toarray() for space in spaces), plan)
    linear = 0.7 * features.toarray() if fused else 0
    assert reference.marginal_error(plan, a, b) < 1e-8
    assert result.cost == approx(np.vdot(plan, slopes / 2 + linear))
    assert result.value == approx(result.cost + eps * (eps and kl_div(plan, np.outer(a, b)).sum()))
    best = monge.solve(slopes + linear, a, b, eps=eps)
    assert best.value == approx(result.value + np.vdot(plan, slopes) / 2, rel=1e-4)
    assert a @ result.f + b @ result.g == approx(best.value, rel=1e-4)


@pytest.mark.parametrize(("n", "d", "p"), list(itertools.product([5, 300], [2, 6], [1, 2])))
def test_a_cloud_against_a_turned_and_shuffled_copy(random, n, d, p):
    x, order = random.normal(size=(n, d)), random.permutation(n)
    y = (x @ ortho_group.rvs(d, random_state=0) + 100)[order]
    result = monge.gromov_wasserstein(monge.Points(x, p=p), monge.Points(y, p=p))
    assert (result.value, result.map()) == (0, approx(y[np.argsort(order)]))


def adjacency(shape, wraps):
    gaps = np.abs(reference.cells(shape)[:, None] - reference.cells(shape))
    return ((np.minimum(gaps, shape - gaps) if wraps else gaps).sum(2) == 1).astype(float)


@pytest.mark.parametrize("form", ["hops", "adjacency", "graph"])
@pytest.mark.parametrize("wraps", [False, True])
@pytest.mark.parametrize("shape", [(7,), (8,), (150,), (3, 3), (4, 9), (12, 12), (4, 4, 4), (2,) * 5], ids=str)
def test_paths_cycles_and_grids_against_shuffled_copies(random, shape, wraps, form):
    edges = adjacency(shape, wraps)
    shuffled = edges[np.ix_(*[random.permutation(len(edges))] * 2)]
    make = {"hops": shortest_path, "adjacency": np.asarray, "graph": lambda given: monge.Graph(csr_array(given))}[form]
    assert monge.gromov_wasserstein(make(edges), make(shuffled)).value == 0


def test_symmetric_clouds_and_noisy_copies(random):
    lattice, circle = reference.cells((9, 9)), np.exp(2j * np.pi * np.arange(90) / 90).view(float).reshape(-1, 2)
    for x in lattice, circle:
        assert (
            monge.gromov_wasserstein(
                monge.Points(x), monge.Points(random.permutation(x) @ [[0.6, 0.8], [-0.8, 0.6]])
            ).value
            == 0
        )
    x = random.exponential(size=(400, 3)) * [3, 2, 1]
    y = x @ ortho_group.rvs(3, random_state=1) + random.normal(0, 0.05, x.shape)
    for p in 1, 2:
        planted = np.square(monge.Points(x, p=p).toarray() - monge.Points(y, p=p).toarray()).mean()
        assert monge.gromov_wasserstein(monge.Points(x, p=p), monge.Points(y, p=p)).value <= planted * (1 + 1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_small_problems_reach_the_best_permutation(seed):
    first, second = (monge.Points(x).toarray() for x in np.random.default_rng(seed).normal(size=(2, 6, 2)))
    best = min(np.square(first - second[np.ix_(order, order)]).mean() for order in itertools.permutations(range(6)))
    assert monge.gromov_wasserstein(first, second).value == approx(best)


@pytest.mark.parametrize("kind", ["clouds", "distances", "directed"])
def test_the_compiled_descent_takes_the_steps_of_the_general_one(random, kind):
    spaces, a, b = problem(kind, random), random.random(13) * (np.arange(13) != 4), random.random(17)
    options = {"features": monge.Points(random.random((13, 2)), random.random((17, 2))), "init": np.outer(a, b)}
    compiled, general = (monge.gromov_wasserstein(*spaces, a, b, max_iter=most, **options) for most in (None, 1000))
    assert compiled.value == approx(general.value, rel=1e-5)
    assert compiled.n_iter < general.n_iter


def test_a_matrix_of_squared_distances_is_solved_as_its_cloud(random):
    clouds = [monge.Points(random.normal(size=(n, 3))) for n in (70, 90)]
    expected = monge.gromov_wasserstein(*clouds)
    assert monge.gromov_wasserstein(*(cloud.toarray() for cloud in clouds)).value == approx(expected.value)
    assert monge.gromov_wasserstein(*clouds, init=expected).n_iter == 1


@pytest.mark.parametrize("eps", [0, 0.5])
@pytest.mark.parametrize("p", [1, 2])
def test_gradients(random, eps, p):
    given = [random.normal(size=(6, 2)), random.random((7, 7)), random.random(6), random.random((6, 7))]
    given[1] = monge.Points(given[1], p=1).toarray() if p == 1 else random.normal(size=(7, 3))

    def value(x, y, a, features, **options):
        second = y if p == 1 else monge.Points(y)
        return monge.gromov_wasserstein(
            monge.Points(x, p=p), second, a, eps=eps, features=features, tol=1e-8, **options
        )

    start, (_, *gradients) = value(*given), monge.grad(lambda *args: value(*args).value, *given)
    for k, found in enumerate(gradients):
        way = random.normal(size=found.shape)
        ends = [value(*given[:k], given[k] + step * way, *given[k + 1 :], init=start).value for step in (1e-6, -1e-6)]
        assert np.vdot(found, way) == approx((ends[0] - ends[1]) / 2e-6, rel=2e-3, abs=1e-6)


def test_gradients_reach_torch_and_jax(random):
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    x, y = random.normal(size=(2, 3, 8, 2)).astype(np.float32)

    def value(points):
        return monge.gromov_wasserstein(monge.Points(points), monge.Points(y)).value

    value(leaf := torch.tensor(x, requires_grad=True)).sum().backward()
    assert leaf.grad.numpy() == approx(monge.grad(value, x)[1], abs=1e-4)
    assert np.asarray(jax.jit(jax.grad(lambda points: value(points).sum()))(x)) == approx(leaf.grad.numpy(), abs=1e-4)


def test_the_geodesic_has_constant_speed_and_its_middle_is_the_barycenter(random):
    spaces = [monge.Points(x, p=1) for x in random.normal(size=(2, 8, 2))]
    result = monge.gromov_wasserstein(*spaces)
    costs, masses = result.interpolate(0.25)
    assert monge.gromov_wasserstein(spaces[0], costs, None, masses).value == approx(result.value / 16)
    assert monge.gromov_barycenter(spaces).value == approx(result.value / 4)


def test_the_barycenter_of_scaled_copies(random):
    costs = monge.Points(random.normal(size=(12, 2)), p=1).toarray()
    copies = [factor * costs[np.ix_(*[random.permutation(12)] * 2)] for factor in (1, 1.2, 1.7)]
    assert np.sort(monge.gromov_barycenter(copies).costs, None) == approx(1.3 * np.sort(costs, None))
    assert monge.gromov_barycenter(copies, size=5, eps=0.1).costs.shape == (5, 5)


def test_bad_input():
    with pytest.raises(ValueError, match="geometry_x must hold the costs among one set"):
        monge.gromov_wasserstein(monge.Points([0, 1], [2, 3]), np.eye(2))
    with pytest.raises(ValueError, match="geometry_y has costs that are infinite"):
        monge.gromov_wasserstein(np.eye(2), csr_array(np.eye(2)))


def test_an_empty_bin_far_away_does_not_flatten_a_space(random):
    x, y = random.normal(size=(2, 60, 3))
    spaces, a = (monge.Points(np.vstack([z, [1e30] * 3]), p=1) for z in (x, y)), np.append(np.ones(60), 0)
    expected = monge.gromov_wasserstein(monge.Points(x, p=1), monge.Points(y, p=1)).value
    assert monge.gromov_wasserstein(*spaces, a, a).value == approx(expected, rel=0.2)
