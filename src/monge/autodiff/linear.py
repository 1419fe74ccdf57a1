"""The linear systems of implicit gradients, whose maps are symmetric under given weights."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from monge.core.arrays import Array
from monge.core.errors import ConvergenceError

Map = Callable[[Array], Array]
# Steps without a preconditioner, which are enough under a wide blur, and steps between two looks at the residual.
PLAIN_STEPS, UNSEEN = 40, 10
MOST_STEPS = 50_000
# With a rough map: the rounds that mend the true residual, the share of it that each leaves, and its most steps.
REFINEMENTS, ROUGH_TOLERANCE, ROUGH_STEPS = 4, 1e-4, 300


class _SolvedError(Exception):
    pass


def _minres(operator: Any, target: Array, start: Array, rtol: float, maxiter: int, M: Any) -> tuple[Array, bool]:
    """SciPy's own test measures the residual against the solution, which can be huge, and so stops too soon."""
    from scipy.sparse.linalg import minres

    steps = iter(range(1, maxiter + 1))

    def solves(x: Array) -> bool:
        return bool(np.linalg.norm(operator @ x - target) <= rtol * np.linalg.norm(target))

    def look(x: Array) -> None:
        if next(steps) % UNSEEN == 0 and solves(x):
            raise _SolvedError(x)

    try:
        solution = minres(operator, target, start, rtol=1e-300, maxiter=maxiter, M=M, callback=look)[0]
    except _SolvedError as solved:
        solution = solved.args[0]
    return solution, not solves(solution)


def chebyshev_inverse(apply: Map, target: Array, shift: float, steps: int) -> Array:
    """Roughly the inverse of `apply` + shift, for eigenvalues of `apply` in [0, 1]. It is positive definite."""
    centre = 1 + 2 * shift
    ratio, move, solution = 1 / centre, 2 * target / centre, np.zeros_like(target)
    for _ in range(steps):
        solution += move
        target, before, ratio = target - apply(move) - shift * move, ratio, 1 / (2 * centre - ratio)
        move = ratio * (before * move + 4 * target)
    return solution + move


def solve_linear(
    apply: Map,
    preconditioner: Callable[[], Map],
    target: Array,
    weights: Array,
    tol: float,
    definite: bool = True,
    nearly: Map | None = None,
) -> Array:
    """x with apply(x) = target. The preconditioner is made only if needed. `nearly` is a fast, rough `apply`."""
    from scipy.sparse.linalg import LinearOperator, cg, gmres

    roots, size = np.sqrt(weights / weights.max() + 1e-30), len(target)

    def symmetric(function: Map) -> Any:
        return LinearOperator((size, size), lambda x: roots * function(x / roots), dtype=float)

    if not (scale := np.abs(target * roots).max()):
        return np.zeros(size)
    method, operator, wanted = cg if definite else _minres, symmetric(apply), target * roots / scale
    inverse = cache(lambda: symmetric(preconditioner()))

    def iterate(matrix: Any, right: Array, start: Array, rtol: float, most: int) -> tuple[Array, bool]:
        if definite and not inverse.cache_info().currsize:
            start, failed = method(matrix, right, start, rtol=rtol, maxiter=PLAIN_STEPS, M=None)
            if not failed:
                return start, False
        return method(matrix, right, start, rtol=rtol, maxiter=most, M=inverse())

    solution, residual, goal = np.zeros(size), wanted, tol * np.linalg.norm(wanted)
    for _ in range(REFINEMENTS if nearly else 0):
        rtol = max(goal / np.linalg.norm(residual) / 2, ROUGH_TOLERANCE)
        trial = solution + iterate(symmetric(nearly), residual, np.zeros(size), rtol, ROUGH_STEPS)[0]  # type: ignore[arg-type]
        if not np.linalg.norm(left := wanted - operator @ trial) < np.linalg.norm(residual):
            break
        solution, residual = trial, left
        if np.linalg.norm(residual) <= goal:
            return solution * scale / roots
    solution, failed = iterate(operator, wanted, solution, tol, MOST_STEPS)
    if failed:  # the map is only as symmetric as the solution is accurate
        solution, failed = gmres(operator, wanted, rtol=tol, restart=200, maxiter=50, M=inverse())
    if failed:
        raise ConvergenceError("the linear system of the gradient did not converge; raise eps or tol")
    return solution * scale / roots
