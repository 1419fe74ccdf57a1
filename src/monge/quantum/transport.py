"""Entropic transport between density matrices."""

import math
from typing import Any, NamedTuple

import numpy as np

from monge.core import checks
from monge.core.arrays import Array, ArrayLike, Style, merge_styles
from monge.core.iteration import Control, ProgressOption
from monge.core.memory import require_memory
from monge.entropic.conjugate import conjugate_gradients
from monge.quantum.matrices import EMPTY, read_complex, wrap_complex

COOLING, LOOSE, PATIENCE = 4.0, 1e-2, 300


class QuantumTransport(NamedTuple):
    value: Any
    cost: Any  # tr(C Γ)
    coupling: Any  # Γ, (n m, n m), ordered as `np.kron(state_a, state_b)`
    f: Any  # on the states' supports, Γ = exp((f ⊗ 1 + 1 ⊗ g - C) / eps)
    g: Any
    error: float  # the trace norm by which both partial traces miss, over the trace
    converged: bool
    n_iter: int


def _hermitian(name: str, given: ArrayLike) -> tuple[Array, Style]:
    matrix, style = read_complex(name, given)
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1] or not matrix.size:
        raise ValueError(f"{name} must be a square matrix, not an array of shape {matrix.shape}")
    if np.abs(matrix - matrix.conj().T).max() > (1e-5 if style.narrow else 1e-9) * np.abs(matrix).max():
        raise ValueError(f"{name} must be Hermitian: equal to its conjugate transpose")
    return (matrix + matrix.conj().T) / 2, style


def _state(name: str, given: ArrayLike) -> tuple[Array, Array, Style]:
    """The positive eigenvalues, and their vectors."""
    matrix, style = _hermitian(name, given)
    masses, vectors = np.linalg.eigh(matrix)
    if masses.sum() <= 0 or masses[0] < -(1e-5 if style.narrow else 1e-9) * masses.sum():
        raise ValueError(
            f"{name} has the eigenvalue {masses[0]:.3g}, but a state is positive semidefinite and not zero"
        )
    kept = masses > max(EMPTY * masses.sum(), -2 * masses[0])
    return masses[kept], vectors[:, kept], style


def _log_means(logs: Array) -> Array:
    """The divided differences of exp, which are the derivative of the matrix exponential in its eigenbasis."""
    gaps = np.abs(logs[:, None] - logs) + 1e-300
    return np.exp(np.maximum(logs[:, None], logs)) * -np.expm1(-gaps) / gaps


class _Dual:
    """In the states' eigenbases, at potentials that are divided by eps and held as one real vector."""

    def __init__(self, cost: Array, a: Array, b: Array, potentials: Array) -> None:
        self.cost, self.a, self.b, self.potentials = cost, a, b, potentials
        logs, self.vectors = np.linalg.eigh(self.lift(potentials) - cost)
        self.log_total = np.logaddexp.reduce(logs)
        self.logs, wanted = logs - self.log_total, self.pack(np.diag(a), np.diag(b))
        self.coupling = self.vectors * np.exp(self.logs) @ self.vectors.conj().T
        self.traces, self.objective = self.partial_traces(self.coupling), wanted @ potentials - self.log_total
        self.gradient = wanted - self.traces
        self.error = float(sum(np.abs(np.linalg.eigvalsh(part)).sum() for part in self.unpack(self.gradient)))

    def pack(self, f: Array, g: Array) -> Array:
        return np.append(f, g).astype(self.cost.dtype).view(float)

    def unpack(self, vector: Array) -> tuple[Array, Array]:
        n, m, entries = len(self.a), len(self.b), vector.view(self.cost.dtype)
        return entries[: n * n].reshape(n, n), entries[n * n :].reshape(m, m)

    def lift(self, vector: Array) -> Array:
        f, g = self.unpack(vector)
        return np.kron(f, np.eye(len(g))) + np.kron(np.eye(len(f)), g)

    def partial_traces(self, matrix: Array) -> Array:
        blocks = matrix.reshape(len(self.a), len(self.b), len(self.a), len(self.b))
        f, g = np.einsum("ikjk->ij", blocks), np.einsum("kikj->ij", blocks)
        return self.pack((f + f.conj().T) / 2, (g + g.conj().T) / 2)

    def newton_step(self, damping: float) -> Array:
        weights, u = _log_means(self.logs), self.vectors
        scales = np.append(*(_log_means(np.log(masses)) for masses in (self.a, self.b))).repeat(self.cost.itemsize // 8)

        def hessian(change: Array) -> Array:
            response = self.partial_traces(u @ (weights * (u.conj().T @ self.lift(change) @ u)) @ u.conj().T)
            return response - self.traces * (self.traces @ change) + damping * scales * change

        return conjugate_gradients(
            hessian, lambda residual: residual / scales, self.gradient, 4 * len(scales), tolerance=0.01
        )


def _climb(dual: _Dual, tol: float, limit: float, control: Control, eps: float) -> _Dual:
    reach, limit = 1.0, min(limit, control.n_iter + PATIENCE) if tol else limit
    while (dual.error > tol or not tol) and control.n_iter < limit:
        trial = _Dual(dual.cost, dual.a, dual.b, dual.potentials + dual.newton_step(1e-14 + dual.error / reach))
        gain, noise = trial.objective - dual.objective, 1e-14 * (1 + np.abs(dual.potentials).max())
        better = gain > noise or (gain > -noise and trial.error < dual.error)
        dual, reach, control.n_iter = (
            trial if better else dual,
            min(reach * 3, 1e9) if better else reach / 6,
            control.n_iter + 1,
        )
        control.tell(dual.error, eps, 1 - 0.95**control.n_iter)
    return dual


def solve(
    cost: ArrayLike,
    state_a: ArrayLike,
    state_b: ArrayLike,
    *,
    eps: float,
    tol: float = 1e-8,
    max_iter: int | None = None,
    progress: ProgressOption = False,
) -> QuantumTransport:
    """Minimise tr(C Γ) + eps tr(Γ log Γ) over the couplings Γ whose partial traces are the two states.

    The states are Hermitian and positive semidefinite, (n, n) and (m, m), with equal traces; they may be complex or
    singular. The cost is Hermitian, (n m, n m). It takes damped Newton steps on the dual as eps falls, each O((n m)³).

    >>> result = solve(np.diag([0, 1, 1, 0]), np.eye(2) / 2, np.eye(2) / 2, eps=0.5)
    >>> result.coupling.diagonal().round(4)
    array([0.4404, 0.0596, 0.0596, 0.4404])
    """
    (matrix, style), eps = _hermitian("cost", cost), checks.number("eps", eps)
    (a, u, style_a), (b, v, style_b) = _state("state_a", state_a), _state("state_b", state_b)
    if len(matrix) != len(u) * len(v):
        raise ValueError(
            f"cost has shape {matrix.shape}, but states of sizes {len(u)} and {len(v)} need {len(u) * len(v)} rows"
        )
    style, total = merge_styles(style, style_a, style_b), a.sum()
    if abs(total - b.sum()) > (1e-4 if min(style_a.width, style_b.width) <= 4 else 1e-7) * total:
        raise ValueError(
            f"state_a has trace {total:.9g} and state_b {b.sum():.9g}, so no coupling has both as partial traces"
        )
    require_memory(200 * matrix.size, "this quantum problem", "Use smaller states.")
    basis, a, b = np.kron(u, v), a / total, b / b.sum()
    reduced = basis.conj().T @ matrix @ basis
    potentials = np.append(np.diag(np.log(a)), np.diag(np.log(b))).astype(reduced.dtype).view(float)
    stages, product = math.ceil(math.log(max(np.ptp(np.linalg.eigvalsh(reduced)) / (4 * eps), 1), COOLING)), potentials
    with Control(tol, max_iter, progress) as control:
        for stage in range(stages, -1, -1):
            dual = _Dual(reduced / (hot := eps * COOLING**stage), a, b, potentials)
            dual = _climb(dual, LOOSE if stage else control.tol, control.max_iter / (2 if stage else 1), control, hot)
            potentials = product + COOLING * (dual.potentials - product)
    f, g = (
        eps * (part + (math.log(total) - dual.log_total) / 2 * np.eye(len(part)))
        for part in dual.unpack(dual.potentials)
    )
    # The dual value is less sure: along a nearly empty direction, a potential can be far off within the tolerance.
    paid = total * np.vdot(reduced, dual.coupling).real
    value = paid + total * eps * (np.exp(dual.logs) @ dual.logs + math.log(total))
    matrices = total * basis @ dual.coupling @ basis.conj().T, u @ f @ u.conj().T, v @ g @ v.conj().T
    coupling, f, g = (wrap_complex(style, part) for part in matrices)
    result = QuantumTransport(style.wrap(value), style.wrap(paid), coupling, f, g, **control.outcome(dual.error))
    control.conclude(result, [dual.error])
    return result
