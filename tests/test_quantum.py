import numpy as np
import pytest
from pytest import approx
from scipy.special import xlogy
from scipy.stats import unitary_group

import monge
from monge import quantum


def state(random, n, rank):
    factor = random.normal(size=(n, rank, 2)) @ [1, 1j]
    return factor @ factor.conj().T / np.square(np.abs(factor)).sum()


@pytest.mark.parametrize("eps", [1, 1e-2, 1e-4])
def test_diagonal_inputs_give_the_classical_plan_in_any_basis(random, eps):
    costs, a, b = random.random((3, 4)), np.array([0.5, 0, 1.5]), 2 * random.dirichlet(np.ones(4))
    plan = monge.solve(costs, a, b, eps=eps, tol=1e-10).plan.toarray()
    result = quantum.solve(np.diag(costs.ravel()), np.diag(a), np.diag(b), eps=eps)
    assert result.coupling == approx(np.diag(plan.ravel()), abs=1e-7)
    assert result.value == approx(np.vdot(costs, plan) + eps * xlogy(plan, plan).sum())
    u, v = unitary_group.rvs(3, random_state=0), unitary_group.rvs(4, random_state=1)
    turned = [w * values @ w.conj().T for w, values in ((np.kron(u, v), costs.ravel()), (u, a), (v, b))]
    assert quantum.solve(*turned, eps=eps).value == approx(result.value)


@pytest.mark.parametrize("eps", [1, 0.03, 1e-3])
@pytest.mark.parametrize("ranks", [(4, 3), (2, 3), (3, 2), (1, 3)])
def test_the_coupling_has_the_partial_traces_and_closes_the_gap(random, ranks, eps):
    a, b, cost = state(random, 4, ranks[0]), state(random, 3, ranks[1]), 12 * state(random, 12, 12)
    result = quantum.solve(cost, a, b, eps=eps)
    blocks, spectrum = result.coupling.reshape(4, 3, 4, 3), np.linalg.eigvalsh(result.coupling)
    assert (np.einsum("ikjk->ij", blocks), np.einsum("kikj->ij", blocks)) == (approx(a, abs=1e-8), approx(b, abs=1e-8))
    assert spectrum.min() > -1e-12
    assert result.value == approx(
        np.trace(cost @ result.coupling).real + eps * xlogy(*[spectrum.clip(0)] * 2).sum(), abs=1e-6
    )
    assert result.value == approx((np.trace(result.f @ a) + np.trace(result.g @ b)).real)
    if ranks[0] == 1:
        assert result.coupling == approx(np.kron(a, b), abs=1e-8)


def test_an_entangled_coupling_beats_every_classical_one():
    singlet = np.array([0, 1, -1, 0]) / 2**0.5
    result = quantum.solve(-np.outer(singlet, singlet), np.eye(2) / 2, np.eye(2) / 2, eps=0.1)
    assert result.value == approx(-0.1 * np.log(np.exp(10) + 3))


def test_operator_scaling(random):
    given = random.normal(size=(3, 4, 5, 2)) @ [1, 1j] * np.logspace(0, 3, 5)
    scaled, left, right, *_ = quantum.scale_operator(given)
    assert scaled == approx(left @ given @ right)
    assert ((scaled @ scaled.conj().mT).sum(0), (scaled.conj().mT @ scaled).sum(0)) == (
        approx(np.eye(4), abs=1e-7),
        approx(0.8 * np.eye(5), abs=1e-7),
    )
    matrix = random.random((3, 3))
    found = np.square(quantum.scale_operator(np.eye(9).reshape(9, 3, 3) * matrix**0.5).operators).sum(0)
    assert found == approx(monge.solve(-np.log(matrix), np.ones(3), np.ones(3), eps=1).plan.toarray(), abs=1e-5)
    with pytest.raises(ValueError, match="no scaling"):
        quantum.scale_operator(np.eye(9).reshape(9, 3, 3)[[0, 1, 2, 3, 6]])


def test_two_operators_on_which_plain_scaling_crawls(random):
    given = np.array([np.cov(part) for part in random.normal(size=(2, 10, 30))])
    result = quantum.scale_operator(given)
    assert result.operators == approx(result.left @ given @ result.right)
    for products in result.operators @ result.operators.mT, result.operators.mT @ result.operators:
        assert products.sum(0) == approx(np.eye(10), abs=1e-7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.eye(4), [[1, 1], [0, 1]], np.eye(2)), "state_a must be Hermitian"),
        ((np.eye(4), np.eye(2), [[1, 2], [2, 1]]), "state_b has the eigenvalue -1"),
        ((np.eye(4), np.eye(2), 2 * np.eye(2)), "trace 2 and state_b 4"),
        ((np.eye(3), np.eye(2), np.eye(2)), "need 4 rows"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        quantum.solve(*arguments, eps=1)
