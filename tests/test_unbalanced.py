"""Total-variation penalties, unbalanced transport with no entropy, and the Wasserstein-Fisher-Rao distance."""

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import linprog
from scipy.special import kl_div

import monge
from tests import reference

RHOS = [(0.05, 0.05), (3.0, 3.0), (0.02, 0.5), (np.inf, 0.1), (0.3, np.inf)]


def problem(seed, n=14, m=11):
    random = np.random.default_rng(seed)
    geometry = monge.Points(random.random((n, 2)), random.random((m, 2)) + seed % 2, p=1 + seed % 2)
    costs = geometry.toarray()
    if seed % 3 == 2:
        geometry = costs = np.where(random.random((n, m)) < 0.3, np.inf, costs.round(1))
    return geometry, costs, random.random(n) * (np.arange(n) != 2), random.random(m) * (1 + seed)


def penalties(plan, a, b, rho, measure):
    return sum(
        r * measure(sums, masses).sum()
        for r, sums, masses in zip(rho, (plan.sum(1), plan.sum(0)), (a, b), strict=True)
        if r < np.inf
    )


def total_variation(sums, masses):
    return np.abs(sums - masses)


@pytest.mark.parametrize("rho", RHOS, ids=str)
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("sampled", [False, True])
def test_exact_total_variation_is_the_linear_program(seed, rho, sampled, monkeypatch):
    if sampled:
        monkeypatch.setattr("monge.exact.bordered.FEW_TO_SAMPLE", 2)
        monkeypatch.setattr("monge.exact.bipartite.BEATS_WARM", 0)
    geometry, costs, a, b = problem(seed)
    (n, m), result = costs.shape, monge.solve(geometry, a, b, rho=rho, penalty="tv")
    sums = np.vstack([np.kron(np.eye(n), np.ones(m)), np.tile(np.eye(m), n)])
    prices = np.concatenate([np.where(a[:, None] > 0, costs, np.inf).ravel(), *[np.repeat(rho, (n, m))] * 2])
    usable = prices < np.inf
    expected = linprog(
        prices[usable], A_eq=np.hstack([sums, np.eye(n + m), -np.eye(n + m)])[:, usable], b_eq=np.append(a, b)
    ).fun
    assert result.value == approx(expected) == a @ result.f + b @ result.g
    assert result.cost + penalties(result.plan.toarray(), a, b, rho, total_variation) == approx(expected)


@pytest.mark.parametrize("eps", [0.1, 1e-3, 1e-5])
@pytest.mark.parametrize("rho", RHOS, ids=str)
@pytest.mark.parametrize("seed", range(6))
def test_entropic_total_variation_closes_the_duality_gap(seed, rho, eps):
    geometry, costs, a, b = problem(seed)
    result = monge.solve(geometry, a, b, eps=eps, rho=rho, penalty="tv", tol=1e-8)
    plan = reference.plan_from(result, costs, a, b, eps)
    primal = reference.primal_value(plan, costs, a, b, eps) + penalties(plan, a, b, rho, total_variation)
    assert result.value == approx(primal, rel=1e-5)
    assert (np.abs(result.f).max() <= rho[0] * (1 + 1e-12), result.mass) == (True, approx(plan.sum()))


@pytest.mark.parametrize("rho", RHOS, ids=str)
@pytest.mark.parametrize(("seed", "n"), [(seed, 14) for seed in range(6)] + [(6, 400), (7, 400)])
def test_exact_kl_meets_its_optimality_conditions(seed, n, rho):
    geometry, costs, a, b = problem(seed, n, n - 3)
    result = monge.solve(geometry, a, b, rho=rho)
    plan, slack = result.plan.toarray(), costs - result.f[:, None] - result.g
    assert slack[a > 0].min() > -1e-9
    assert np.abs(plan[plan > 0] * slack[plan > 0]).sum() < 1e-9
    assert (plan.sum(1), plan.sum(0)) == (
        approx(a * np.exp(-result.f / rho[0]), abs=1e-8),
        approx(b * np.exp(-result.g / rho[1]), abs=1e-8),
    )
    assert result.value == approx(result.cost + penalties(plan, a, b, rho, kl_div))


@pytest.mark.parametrize("gap", [0, 0.7, 3.1, 50])
def test_two_atoms(gap):
    points = monge.Points([0], [gap])
    assert monge.solve(points, [2], [8], rho=4).value == approx(4 * (10 - 8 * np.exp(-(gap**2) / 8)))
    assert monge.wasserstein_fisher_rao(points, [2], [8], rho=4) ** 2 == approx(
        4 * (10 - 8 * np.cos(min(gap / 2, np.pi / 2)))
    )


@pytest.mark.parametrize("rho", [0.02, 0.3, 3])
def test_wasserstein_fisher_rao_is_the_same_on_a_table_and_on_a_list(random, rho, monkeypatch):
    points, found = monge.Points(*random.random((2, 150, 2))), []
    for share in 0, 2:
        monkeypatch.setattr("monge.losses.fisher_rao.DENSE_SHARE", share)
        found.append(monge.wasserstein_fisher_rao(points, rho=rho))
    assert found[0] == approx(found[1], rel=1e-9)


def test_wasserstein_fisher_rao_is_a_metric_between_its_two_limits(random):
    grid, (a, b, c) = monge.Grid((6, 6)), random.random((3, 6, 6)) ** 4
    sides = monge.wasserstein_fisher_rao(grid, [a, b, a, a], [b, c, c, a], rho=9)
    assert (sides[2] <= sides[0] + sides[1], sides[3]) == (True, approx(0, abs=1e-6))
    assert monge.wasserstein_fisher_rao(grid, a, b, rho=0.1) ** 2 == approx(0.1 * np.square(a**0.5 - b**0.5).sum())
    assert monge.wasserstein_fisher_rao(grid, a / a.sum(), b / b.sum(), rho=1e6) == approx(
        monge.wasserstein(grid, a, b), rel=1e-4
    )


@pytest.mark.parametrize(
    "value",
    [
        lambda points, a: monge.solve(points, a, rho=0.3).value,
        lambda points, a: monge.solve(points, a, rho=0.1, penalty="tv").value,
        lambda points, a: monge.solve(points, a, rho=0.1, penalty="tv", eps=0.05, tol=1e-12).value,
        lambda points, a: monge.wasserstein_fisher_rao(points, a, rho=0.3),
    ],
)
def test_gradients(random, value):
    given, y = (random.random((7, 2)), random.random(7) / 3), random.random((5, 2))
    ways, (_, *gradients) = (
        [random.normal(size=array.shape) for array in given],
        monge.grad(lambda x, a: value(monge.Points(x, y), a), *given),
    )
    ends = [value(monge.Points(given[0] + step * ways[0], y), given[1] + step * ways[1]) for step in (1e-6, -1e-6)]
    assert sum(map(np.vdot, gradients, ways)) == approx((ends[0] - ends[1]) / 2e-6, rel=1e-4)
