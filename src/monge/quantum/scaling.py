"""The scaling of operators."""

import math
from typing import Any, NamedTuple

import numpy as np

from monge.core.arrays import Array, ArrayLike
from monge.core.iteration import Control, ProgressOption
from monge.entropic.conjugate import conjugate_gradients
from monge.quantum.matrices import EMPTY, read_complex, wrap_complex

# Steps before Newton steps join in, and steps without progress after which it gives up.
PLAIN_STEPS, PATIENCE = 20, 300
UNSCALABLE = "the operators map some subspace into a smaller one, so no scaling makes them doubly stochastic"


class OperatorScaling(NamedTuple):
    operators: Any  # left @ given @ right
    left: Any
    right: Any
    error: float
    converged: bool
    n_iter: int


def _inverse_root(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    if not values[0] > EMPTY * values[-1]:
        raise ValueError(UNSCALABLE)
    return vectors / np.sqrt(values) @ vectors.conj().T


def _newton_scalings(scaled: Array) -> tuple[Array, Array]:
    """exp(X / 2) and exp(Y / 2), for a step on the convex Σ |exp(X / 2) K exp(Y / 2)|² - tr X - n / m tr Y."""
    _, n, m = scaled.shape

    def sides(changes: Array) -> Array:
        x, y = (changes @ scaled.conj().mT).sum(0), (scaled.conj().mT @ changes).sum(0)
        return np.append(x + x.conj().T, y + y.conj().T).view(float) / 2

    def unpack(vector: Array) -> tuple[Array, Array]:
        entries = vector.view(scaled.dtype)
        return entries[: n * n].reshape(n, n), entries[n * n :].reshape(m, m)

    def hessian(vector: Array) -> Array:
        x, y = unpack(vector)
        return sides(x @ scaled + scaled @ y) + damping * vector

    excess = np.append(np.eye(n), n / m * np.eye(m)).astype(scaled.dtype).view(float) - sides(scaled)
    damping = np.abs(excess).max()
    step = conjugate_gradients(hessian, lambda residual: residual, excess, 50 * (n + m), tolerance=0.1)
    (s, u), (t, v) = map(np.linalg.eigh, unpack(step))
    half = 0.5 / max(1.0, np.abs(s).max(), np.abs(t).max())
    return u * np.exp(half * s) @ u.conj().T, v * np.exp(half * t) @ v.conj().T


def scale_operator(
    operators: ArrayLike, *, tol: float = 1e-8, max_iter: int | None = None, progress: ProgressOption = False
) -> OperatorScaling:
    """Gurvits' scaling of Kraus operators (k, n, m): matrices L and R for which the K = L A R are doubly stochastic.

    That is, Σ K K* is the identity, and Σ K* K is n / m times it. It normalises the two sides in turn, and where that
    is slow adds Newton steps.
    """
    given, style = read_complex("operators", operators)
    if given.ndim != 3 or not given.size:
        raise ValueError(f"operators must have shape (k, n, m), not {given.shape}")
    (_, n, m), scaled, lowest, marked = given.shape, given, math.inf, 0
    left, right = np.eye(n, dtype=given.dtype), np.eye(m, dtype=given.dtype)
    with Control(tol, max_iter, progress) as control:
        while True:
            step = _inverse_root((scaled.conj().mT @ scaled).sum(0) * (m / n))
            right, scaled, control.n_iter = right @ step, scaled @ step, control.n_iter + 1
            rows = (scaled @ scaled.conj().mT).sum(0)
            error = float(np.abs(np.linalg.eigvalsh(rows) - 1).mean())
            lowest, marked = (error, control.n_iter) if error < 0.5 * lowest else (lowest, marked)
            control.tell(error, 0.0, 1 - 0.95**control.n_iter)
            if (
                0 < control.tol >= error
                or control.n_iter >= control.max_iter
                or (control.tol and control.n_iter > marked + PATIENCE)
            ):
                break
            left, scaled = (step := _inverse_root(rows)) @ left, step @ scaled
            if control.n_iter > PLAIN_STEPS:
                step, other = _newton_scalings(scaled)
                left, right, scaled = step @ left, right @ other, step @ scaled @ other
            if np.abs(left).max() * np.abs(right).max() * np.abs(given).max() > 1e12:
                raise ValueError(UNSCALABLE)
    result = OperatorScaling(*(wrap_complex(style, part) for part in (scaled, left, right)), **control.outcome(error))
    control.conclude(result, [error])
    return result
