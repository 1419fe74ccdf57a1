import numpy as np
import pytest
import scipy.sparse
from pytest import approx

import monge


def test_a_two_by_two_matrix_has_a_closed_form():
    result = monge.scale_matrix([[1, 2], [3, 4]], tol=1e-12)
    diagonal = 2 / (2 + np.sqrt(6))
    assert result.matrix == approx(np.array([[diagonal, 1 - diagonal], [1 - diagonal, diagonal]]))
    assert result.contraction == approx((np.sqrt(1.5) - 1) / (np.sqrt(1.5) + 1))


@pytest.mark.parametrize("kind", [np.array, scipy.sparse.csr_array])
def test_the_result_is_a_scaling_with_the_given_sums(random, kind):
    matrix = 10 ** random.uniform(-20, 20, (30, 20)) * (random.random((30, 20)) < 0.5)
    feasible = random.random((30, 20)) * (matrix > 0)
    feasible[3] = 0
    result = monge.scale_matrix(kind(matrix), feasible.sum(1), feasible.sum(0), tol=1e-10)
    scaled = np.exp(result.log_u[:, None] + result.log_v) * matrix
    assert type(result.matrix) is type(kind(matrix))
    assert scipy.sparse.csr_array(result.matrix).toarray() == approx(scaled)
    assert np.concatenate([scaled.sum(1), scaled.sum(0)]) == approx(np.concatenate([feasible.sum(1), feasible.sum(0)]))
    assert (result.contraction, result.bound) == (1, np.inf)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("iterations", [1, 3])
def test_the_hilbert_bound_holds_and_is_not_idle(seed, iterations):
    random = np.random.default_rng(seed)
    matrix, sums = random.uniform(0.2, 1, (6, 9)) * random.lognormal(size=9), random.random(6)
    early, limit = (
        monge.scale_matrix(matrix, sums, tol=0, max_iter=iterations),
        monge.scale_matrix(matrix, sums, tol=1e-13),
    )
    distance = np.abs(np.log(early.matrix / limit.matrix)).max()
    assert distance <= early.bound <= 30 * distance


def test_a_triangular_matrix_tends_to_the_identity():
    assert monge.scale_matrix(np.triu(np.ones((10, 10)))).matrix == approx(np.eye(10), abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, -1], [1, 1]],), r"matrix\[0, 1\] is -1.0"),
        ((scipy.sparse.csr_array([[1, -1]]),), r"matrix\[0, 1\] is -1"),
        (([[1, 1], [0, 0]],), r"row_sums\[1\] is 1.0: there is no feasible plan"),
        (([[1, 1, 1], [1, 0, 0], [1, 0, 0]],), "no feasible plan"),
        ((np.ones((2, 2)), [1, 1], [1, 2]), "row_sums add up to 2 and column_sums to 3"),
    ],
)
def test_matrices_that_cannot_be_scaled_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        monge.scale_matrix(*arguments)
