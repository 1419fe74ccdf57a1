"""Gradients of a balanced entropic barycenter. Potentials here are divided by eps.

With z = w + log d, plan s has the row marginal ∇F_s(z_s), whose derivative is H_s = diag(a) - P diag(1/b) Pᵀ. At the
optimum those all equal a, and the weighted sum of w is zero. With debiasing, a also moves by H_0 = diag(a) + P_0 times
the change of log d.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from monge.autodiff.linear import Map, chebyshev_inverse, solve_linear
from monge.core.arrays import Array
from monge.entropic.barycentric import Barycentric
from monge.entropic.coupling import EntropicCoupling
from monge.entropic.problem import log_of
from monge.entropic.sparsifier import Sparsifier
from monge.geometry.operators import batch_means
from monge.geometry.protocol import ROWS, Entries

# Detail that the blur shrinks to under this many times `tol` is not determined in a debiased barycenter, and is damped.
DETAIL = 10
# The heaviest inputs, whose plans make the preconditioner.
SAMPLED = 3
# The blurs that the preconditioner spends on inverting one.
SHARPENING = 12


class Linearised:
    """A problem at its solution, after a sweep."""

    def __init__(self, problem: Barycentric, tol: float) -> None:
        self.problem, self.tol, self.masses = problem, max(tol, 1e-12), problem.masses()
        # Added to the Hessians. It must be far under their smoothest modes, which fall as eps over the range of the
        # costs.
        spread = float(np.ptp(problem.geometry.typical_costs())) + 100 * problem.eps
        self.damping = 10 * max(self.tol, 1e-9) * problem.eps / spread
        self.detail = min(DETAIL * self.tol, 0.1)
        self.w, log_d = problem.split(problem.state)
        self.log_d = log_d + problem.log_open
        self.minima, self.own_minima = np.empty(self.w.shape), np.empty(log_d.shape)
        problem.gibbs.rows.softmin(problem.g, problem.log_mass, self.minima)
        if problem.own is not None:
            problem.own.softmin(self.log_d, 0 * log_d, self.own_minima)
        # Each plan's marginal over the barycenter. With these the equations are symmetric, however loose the solve.
        with np.errstate(invalid="ignore"):
            logs = (self.log_d - log_of(self.masses) + part for part in (self.w - self.minima, -self.own_minima))
            self.fills, self.own_fills = (np.exp(np.nan_to_num(part).clip(-30, 30)) for part in logs)

    def _given_columns(self, values: Array) -> Array:
        return batch_means(self.problem.gibbs.columns, self.w, self.log_d, self.problem.g, values)

    def _blurred(self, values: Array) -> Array:
        """Their means under the plan from the barycenter to itself."""
        return batch_means(self.problem.own, self.log_d, 0 * values, self.own_minima, values)  # type: ignore[arg-type]

    def _hessians(self, values: Array) -> Array:
        """Each H_s times its row of the values, over a."""
        problem = self.problem
        means = batch_means(problem.gibbs.rows, problem.g, problem.log_mass, self.minima, self._given_columns(values))
        return self.fills * (values - means)

    def _preconditioner(self, free: Array) -> Map:
        """The plans share their rows, so the Laplacian of some of them together stands for each."""
        problem, edges, nodes, sparsifier = self.problem, [], self.problem.n, Sparsifier()
        heaviest, masses = np.argsort(-problem.weights)[:SAMPLED], self.masses + 1e-30 * self.masses.max()
        for s in heaviest:
            geometry = problem.geometry.of_input(s)
            h = (problem.g[s] + problem.log_mass[s])[: geometry.shape[1]]
            i, j, shares = sparsifier.sample(geometry.gibbs(problem.eps, 1e-7).rows, h, free)
            edges.append((i, nodes + j, shares * masses[i] / len(heaviest)))
            nodes += len(h)
        ground = np.pad(masses * np.where(free, self.damping, 1), (0, nodes - problem.n))
        left, right, weights = (np.concatenate(part) for part in zip(*edges, strict=True))
        inverse = sparsifier.inverse(left, right, weights, ground)

        def apply(residual: Array) -> Array:
            rows = problem.split(residual)[0]
            mean, sums = problem.weights @ rows, rows @ masses
            solved = np.array([inverse(masses * row) for row in rows - mean - (sums - mean @ masses)[:, None]])
            # Constants, and what all the inputs share, change nothing.
            solved += mean + (sums - mean @ masses - solved @ masses)[:, None]
            if not problem.debias:
                return solved.ravel()
            # The equation of d is about a blur, whose inverse sharpens.
            own = problem.split(residual)[1] / self.own_fills
            shift = max(self.detail, SHARPENING**-2)
            return np.append(
                solved, chebyshev_inverse(lambda v: free * self._blurred(free * v), own, shift, SHARPENING)
            )

        return apply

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

        Return p_s, its mean given each column, p_0 and q.
        """
        problem, weights = self.problem, self.problem.weights
        cotangent = cotangent - self.masses @ cotangent
        # Far tails have not converged as ratios, so their multipliers would grow until rounding swamps the rest.
        free = self.masses > 1e-3 * self.tol / problem.n

        def multipliers(unknowns: Array, offset: Array | float) -> tuple[Array, Array]:
            spread, own = (part * free for part in problem.split(unknowns))
            return spread - weights @ spread + own + offset, own

        def equations(unknowns: Array, offset: Array | float = 0.0) -> Array:
            p, own = multipliers(unknowns, offset)
            forces, damped = self._hessians(p), self.damping * problem.split(unknowns)[0]
            found = (forces - weights @ forces + damped) * free
            if problem.own is None:
                return found.ravel()
            blurred = self._blurred(own)
            back = self.own_fills * (own + blurred + self.detail * (own - blurred))
            return np.append(found, (weights @ forces - back) * free)

        metric = np.outer(np.append(weights, [1.0] * problem.debias), self.masses).ravel()
        target, rough = -equations(np.zeros(problem.size), cotangent), partial(self._preconditioner, free)
        tol = max(min(self.tol * (DETAIL if problem.debias else 1), 1e-3), 1e-9)
        solution = solve_linear(equations, rough, target, metric, tol, definite=not problem.debias)
        p, own = multipliers(solution, cotangent)
        return p, self._given_columns(p), own[0], -self.masses * (weights @ self._hessians(p))
