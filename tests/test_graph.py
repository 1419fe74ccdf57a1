import numpy as np
import pytest
import scipy.sparse
from pytest import approx
from scipy.sparse.csgraph import floyd_warshall

import monge
from tests import reference
from tests.test_exact import highs


def random_lengths(random, n):
    """A random tree and as many edges again, each stored once, some of length 0."""
    pairs = {(int(random.integers(k)), k) for k in range(1, n)} | set(
        map(tuple, np.sort(random.integers(n, size=(n, 2))).tolist())
    )
    return scipy.sparse.csr_array(
        (random.integers(0, 5, len(pairs)).astype(float), tuple(np.array(sorted(pairs)).T)), (n, n)
    )


@pytest.mark.parametrize("n", [1, 2, 9, 30, 900])
@pytest.mark.parametrize("seed", range(4))
def test_w1_is_a_flow_with_a_lipschitz_potential(n, seed):
    random = np.random.default_rng(seed)
    lengths, (a, b) = random_lengths(random, n), (reference.random_masses(random, n, empty=0.4) for _ in range(2))
    result, edges = monge.solve(monge.Graph(lengths, p=1), a, b), lengths.tocoo()
    flow, plan = result.flow, result.plan.toarray()
    assert flow.sum(1) - flow.sum(0) == approx(a - b, abs=1e-14)
    assert (np.abs(result.f[edges.row] - result.f[edges.col]) <= edges.data + 1e-12).all()
    assert result.f @ (a - b) == approx(result.value) == (flow + flow.T).multiply(lengths).sum()
    assert np.append(plan.sum(1), plan.sum(0)) == approx(np.append(a, b), abs=1e-14)
    assert (plan * monge.Graph(lengths, p=1).toarray()).sum() == approx(result.value)


@pytest.mark.parametrize(("p", "mass"), [(1, None), (1, 0.5), (2, None), (0.5, None)])
def test_costs_are_shortest_paths(random, p, mass):
    lengths, (a, b) = random_lengths(random, 20), (reference.random_masses(random, 20) for _ in range(2))
    lengths.data += 1
    cost, graph = floyd_warshall(lengths, directed=False) ** p, monge.Graph(lengths + lengths.T, p=p)
    assert monge.solve(graph, a, b, mass=mass).value == approx(highs(cost, a, b, mass))
    assert monge.solve(graph, a, b, eps=1).value == approx(monge.solve(cost, a, b, eps=1).value)


@pytest.mark.parametrize("p", [1, 2])
def test_mass_cannot_leave_its_component(p):
    graph = monge.Graph(scipy.sparse.csr_array(([2, 2], ([0, 2], [1, 3])), (4, 4)), p=p)
    assert monge.wasserstein(graph, [1, 0, 3, 0], [0, 1, 0, 3]) == approx(2)
    with pytest.raises(ValueError, match="no feasible plan"):
        monge.wasserstein(graph, [1, 0, 3, 0], [0, 3, 0, 1])


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        (np.ones((2, 2)), "scipy.sparse"),
        (scipy.sparse.csr_array(np.ones((2, 3))), "square"),
        (scipy.sparse.csr_array([[0, -1], [0, 0]]), r"lengths\[0, 1\] is -1"),
        (scipy.sparse.csr_array([[0, 1], [2, 0]]), "as both 1.0 and 2.0"),
    ],
)
def test_bad_graphs_are_refused(lengths, message):
    with pytest.raises(ValueError, match=message):
        monge.Graph(lengths)
