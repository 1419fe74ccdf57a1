"""Building plans from plans: gluing two, and splitting one into permutations."""

from functools import cached_property
from typing import Any

import numpy as np

from monge.core.arrays import Array
from monge.core.memory import require_memory
from monge.transport.plan import Plan
from monge.transport.scaling import read_non_negative

# How far sums that should agree may differ, as a share of the total. It admits the default error of an entropic plan.
AGREEMENT, NARROW_AGREEMENT = 1e-5, 1e-3


def _read(name: str, plan: Any) -> tuple[Any, float]:
    from scipy.sparse import csr_array

    entries, style = read_non_negative(name, plan.tosparse() if isinstance(plan, Plan) else plan)
    matrix = csr_array(entries)
    matrix.eliminate_zeros()
    return matrix, NARROW_AGREEMENT if style.narrow else AGREEMENT


class Gluing:
    """The law of (i, j, k) in which (i, j) follows one plan, (j, k) the other, and i and k are independent given j."""

    def __init__(self, first: Any, onward: Any) -> None:
        self._first, self._onward = first, onward

    @cached_property
    def plan(self) -> Any:
        """The plan from i to k, as a `scipy.sparse.csr_array`."""
        return self._first @ self._onward

    def triples(self) -> tuple[Array, Array, Array, Array]:
        """The indices i, j and k that have mass, and those masses."""
        first = self._first.tocoo()
        require_memory(48 * int(np.diff(self._onward.indptr)[first.col].sum()), "the list of triples", "Use `plan`.")
        steps = self._onward[first.col].tocoo()
        return first.row[steps.row], first.col[steps.row], steps.col, first.data[steps.row] * steps.data


def glue(first: Any, second: Any) -> Gluing:
    """Join a plan from a to b and a plan from b to c along b. Each is a `Plan`, or a dense or sparse matrix.

    >>> glue([[0, 0.5], [0.5, 0]], [[0.5, 0], [0, 0.5]]).plan.toarray()
    array([[0. , 0.5],
           [0.5, 0. ]])
    """
    (left, slack), (right, other_slack) = _read("first", first), _read("second", second)
    if left.shape[1] != right.shape[0]:
        raise ValueError(
            f"first has {left.shape[1]} columns and second has {right.shape[0]} rows; they must be as many"
        )
    arriving, leaving = left.sum(0), right.sum(1)
    if np.abs(arriving - leaving).sum() > max(slack, other_slack) * arriving.sum():
        j = np.abs(arriving - leaving).argmax()
        raise ValueError(
            f"the plans do not share a marginal: first brings {arriving[j]} to bin {j}, and second takes {leaving[j]}"
        )
    right.data /= np.repeat(leaving, np.diff(right.indptr))
    return Gluing(left, right)


def split_permutations(matrix: Any) -> tuple[Array, Array]:
    """Birkhoff's decomposition of a square matrix whose rows and columns all have one sum.

    Returns weights (k,) and permutations (k, n): the matrix is the sum of `weight * np.eye(n)[permutation]`.

    >>> split_permutations([[0.25, 0.75], [0.75, 0.25]])
    (array([0.75, 0.25]), array([[1, 0],
           [0, 1]]))
    """
    from scipy.sparse.csgraph import maximum_bipartite_matching

    rest, slack = _read("matrix", matrix)
    n, level = rest.shape[0], rest.sum() / rest.shape[0]
    if rest.shape[1] != n:
        raise ValueError(f"matrix must be square, not of shape {rest.shape}")
    for kind, sums in ("row", rest.sum(1)), ("column", rest.sum(0)):
        if np.abs(sums - level).mean() > slack * level:
            i = np.abs(sums - level).argmax()
            raise ValueError(f"matrix is not bistochastic: {kind} {i} sums to {sums[i]}, and the mean is {level}")
    # Heavy entries go first, which keeps the list short. What is left at the end is the sums' own error.
    rows, weights, permutations, bar = np.repeat(np.arange(n), np.diff(rest.indptr)), [], [], level
    while bar > 1e-15 * level:
        heavy = rest.data >= bar
        support = type(rest)((heavy[heavy], (rows[heavy], rest.indices[heavy])), rest.shape)
        if (permutation := maximum_bipartite_matching(support, "column")).min() < 0:
            bar /= 2
            continue
        used = permutation[rows] == rest.indices
        weights.append(rest.data[used].min())
        permutations.append(permutation)
        rest.data[used] -= weights[-1]
    return np.array(weights), np.array(permutations, np.int64).reshape(-1, n)
