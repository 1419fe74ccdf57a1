"""Gradients of a balanced entropic barycenter. Potentials here are divided by eps.

With z = w + log d, plan s has the row marginal ∇F_s(z_s), whose derivative is H_s = diag(a) - P diag(1/b) Pᵀ. At the
optimum those all equal a, and the weighted sum of w is zero. With debiasing, a also moves by H_0 = diag(a) + P_0 times
the change of log d.
"""

from collections.abc import Iterator

import numpy as np

from monge.autodiff.implicit import solve_linear
from monge.core.arrays import Array
from monge.entropic.barycentric import Barycentric
from monge.entropic.coupling import EntropicCoupling
from monge.geometry.operators import batch_means
from monge.geometry.protocol import ROWS, Entries


class Linearised:
    """A problem at its solution, after a sweep."""

    def __init__(self, problem: Barycentric, tol: float) -> None:
        self.problem, self.tol, self.masses = problem, max(tol, 1e-12), problem.masses()
        self.w, log_d = problem.split(problem.state)
        self.log_d = log_d + problem.log_open
        self.minima, self.own_minima = np.empty(self.w.shape), np.empty(log_d.shape)
        problem.gibbs.rows.softmin(problem.g, problem.log_mass, self.minima)
        if problem.own is not None:
            problem.own.softmin(self.log_d, 0 * log_d, self.own_minima)

    def _given_columns(self, values: Array) -> Array:
        return batch_means(self.problem.gibbs.columns, self.w, self.log_d, self.problem.g, values)

    def _hessians(self, values: Array) -> Array:
        """Each H_s times its row of the values, over a."""
        problem = self.problem
        return values - batch_means(
            problem.gibbs.rows, problem.g, problem.log_mass, self.minima, self._given_columns(values)
        )

    def entries(self, s: int | None) -> Iterator[Entries]:
        """Those of plan s, or with None of the plan from the barycenter to itself."""
        problem = self.problem
        if s is None:
            geometry, logs = problem.geometry.of_input(0).halves()[ROWS], (self.log_d[0], self.log_d[0])
        else:
            geometry = problem.geometry.of_input(s)
            logs = self.w[s] + self.log_d[0], (problem.g[s] + problem.log_mass[s])[: geometry.shape[1]]
        return EntropicCoupling(geometry, problem.eps, logs, (0, 0, 0)).entries(
            np.full(problem.n, self.tol * 1e-3 / problem.n)
        )

    def adjoint(self, cotangent: Array) -> tuple[Array, Array, Array, Array]:
        """Multipliers p_s and p_0 with H_s p_s = H_0 p_0 = -q and Σ weight_s p_s - p_0 = cotangent.

        Return p_s, its mean given each column, p_0 and q. The system is damped by `tol`, as modes that are flatter than
        that are not determined in the barycenter itself.
        """
        from scipy.sparse.linalg import cg, minres

        problem, weights = self.problem, self.problem.weights
        cotangent = cotangent - self.masses @ cotangent
        # Far tails have not converged as ratios, so their multipliers would grow until rounding swamps the rest.
        free = self.masses > 1e-3 * self.tol / problem.n

        def multipliers(unknowns: Array, offset: Array | float) -> tuple[Array, Array]:
            spread, own = (part * free for part in problem.split(unknowns))
            return spread - weights @ spread + own + offset, own

        def equations(unknowns: Array, offset: Array | float = 0.0) -> Array:
            p, own = multipliers(unknowns, offset)
            forces, damped = self._hessians(p), self.tol / 10 * problem.split(unknowns)[0]
            found = (forces - weights @ forces + damped) * free
            if problem.own is None:
                return found.ravel()
            back = (1 + self.tol / 10) * own + batch_means(problem.own, self.log_d, 0 * own, self.own_minima, own)
            return np.append(found, (weights @ forces - back) * free)

        metric = np.outer(np.append(weights, [1.0] * problem.debias), self.masses).ravel()
        method, rtol = (minres, self.tol / 100) if problem.debias else (cg, self.tol / 10)
        p, own = multipliers(
            solve_linear(method, equations, -equations(np.zeros(problem.size), cotangent), metric, rtol), cotangent
        )
        return p, self._given_columns(p), own[0], -self.masses * (weights @ self._hessians(p))
