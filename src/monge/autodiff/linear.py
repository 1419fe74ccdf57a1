"""The linear systems of implicit gradients, whose maps are symmetric under given weights."""

from collections.abc import Callable
from typing import Any

import numpy as np

from monge.core.arrays import Array
from monge.core.errors import ConvergenceError

Map = Callable[[Array], Array]
# Steps without a preconditioner, which are enough under a wide blur, and steps between two looks at the residual.
PLAIN_STEPS, UNSEEN = 40, 10
MOST_STEPS = 50_000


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


def solve_linear(
    apply: Map, preconditioner: Callable[[], Map], target: Array, weights: Array, tol: float, definite: bool = True
) -> Array:
    """x with apply(x) = target. The preconditioner is made only if it is needed."""
    from scipy.sparse.linalg import LinearOperator, cg, gmres

    roots, size = np.sqrt(weights / weights.max() + 1e-30), len(target)

    def symmetric(function: Map) -> Any:
        return LinearOperator((size, size), lambda x: roots * function(x / roots), dtype=float)

    if not (scale := np.abs(target * roots).max()):
        return np.zeros(size)
    method, operator, wanted = cg if definite else _minres, symmetric(apply), target * roots / scale
    solution, failed = method(operator, wanted, np.zeros(size), rtol=tol, maxiter=PLAIN_STEPS, M=None)
    if failed:
        rough = symmetric(preconditioner())
        solution, failed = method(operator, wanted, solution, rtol=tol, maxiter=MOST_STEPS, M=rough)
        if failed:  # the map is only as symmetric as the solution is accurate
            solution, failed = gmres(operator, wanted, rtol=tol, restart=200, maxiter=50, M=rough)
    if failed:
        raise ConvergenceError("the linear system of the gradient did not converge; raise eps or tol")
    return solution * scale / roots
