"""JKO steps on a grid or a mesh, as problems of the scaling loop (Peyré, 2015).

Entropic transport is W2² plus eps / 2 times the entropy of each end, up to terms in eps². Each step takes that share
back out, so the blur adds no diffusion of its own.
"""

import math
from typing import Any

import numpy as np

from monge.core import checks
from monge.core.arrays import Array, ArrayLike
from monge.core.iteration import Control, ProgressOption
from monge.entropic import loop
from monge.entropic.problem import Problem, Sweep, log_of
from monge.entropic.solver import solve_entropic
from monge.flows.energies import Congestion, Energy, Entropy, Internal, PorousMedium, read_terms
from monge.flows.particles import Flow, Recorder
from monge.geometry import Geometry, Grid, Mesh, as_geometry
from monge.kernels import marginals
from monge.losses.sinkhorn import against_itself

# Stands for the log of a density of zero.
NOTHING = -1e6


class _Local:
    """The terms that act on each bin's density alone."""

    def __init__(self, terms: list[Energy], shape: checks.Shape) -> None:
        self.internal = [term for term in terms if isinstance(term, Internal)]
        self.temperature = sum(term.weight for term in terms if isinstance(term, Entropy))
        self.powers = [
            (term.m - 1, term.weight * term.m / (term.m - 1)) for term in terms if isinstance(term, PorousMedium)
        ]
        if self.temperature < 0 or any(factor < 0 for _, factor in self.powers):
            raise ValueError("Entropy and PorousMedium need positive factors, as diffusion cannot run backwards")
        self.limit = np.full(math.prod(shape), np.inf)
        for term in terms:
            if isinstance(term, Congestion):
                if term.limit.shape not in ((), shape):
                    raise ValueError(f"limit must be a number or have shape {shape}, not {term.limit.shape}")
                self.limit = np.minimum(self.limit, term.limit.ravel())
        self.cap = np.maximum(log_of(self.limit), NOTHING)

    def solve(self, own: float, pace: float, target: Array, guess: Array | None = None) -> tuple[Array, Array]:
        """The log density u at which own u + pace U'(ρ) is the target, and the derivative of that side there."""
        linear = own + pace * self.temperature
        u = target / linear
        slope: Any = linear
        for power, factor in self.powers:  # a start above the root, from which Newton's method falls to it
            u = np.minimum(
                u, np.log((np.maximum(target, 0) + 50 * linear / power) / (pace * factor)).clip(-50, None) / power
            )
        ceiling, u = u, np.fmin(u, guess) if self.powers and guess is not None else u
        for _ in range(100 if self.powers else 0):
            pressures = [pace * factor * np.exp(np.maximum(power * u, -500)) for power, factor in self.powers]
            slope = linear + sum(power * part for (power, _), part in zip(self.powers, pressures, strict=True))
            change = (linear * u + sum(pressures) - target) / slope
            u = np.minimum(u - change, ceiling)
            if np.abs(change).max() < 1e-6:
                break
        return np.minimum(u, self.cap), np.where(u < self.cap, slope, np.inf)

    def value(self, masses: Array, volumes: Array) -> float:
        held = masses > 0
        return float(
            sum(
                term.weight * masses[held] @ term.per_mass(masses[held] / volumes[held] + 1e-300)[0]
                for term in self.internal
            )
        )


class _Step(Problem):
    """The plan is volume_i previous_j exp(f_i + g_j - C_ij / eps), with the new masses on its rows."""

    batch, coarsens = 1, False
    log_density: Array | None = None

    def __init__(self, geometry: Geometry, volumes: Array, local: _Local, step: float) -> None:
        self.geometry, self.local, self.step, self.size = geometry, local, step, len(volumes)
        self.log_volumes, self.eps, self.rest = log_of(volumes)[None], 0.0, dict[float, Array]()

    def tune(self, eps: float, accuracy: float) -> None:
        self.eps, self.gibbs = eps, self.geometry.gibbs(eps, accuracy, 1)
        if eps not in self.rest:  # the potential under which a uniform density stays put, at the walls too
            request = against_itself(self.geometry.of_input(0), np.exp(self.log_volumes[0]), eps, (math.inf, math.inf))
            self.rest[eps] = solve_entropic(request, Control(1e-8, None, False))[0].f / eps

    def pose(self, previous: Array, field: Array) -> None:
        self.total, self.log_previous, self.field = (
            previous.sum(),
            log_of(previous)[None],
            field - np.average(field, weights=previous),
        )

    def sweep(self, state: Array) -> Sweep:
        g, minima, pace = np.empty(state.shape), np.empty(state.shape), 2 * self.step / self.eps
        self.gibbs.columns.softmin(state, self.log_volumes, g)
        self.gibbs.rows.softmin(np.minimum(g, -NOTHING), self.log_previous, minima)
        minima = np.minimum(minima, -NOTHING)
        u, slope = self.local.solve(0.5, pace, self.rest[self.eps] - minima[0] - pace * self.field, self.log_density)
        self.state, self.log_density, self.log_masses = state, u, u + self.log_volumes
        # Where the energy is weak, the answer overshoots: it falls as the minima rise.
        update = state + (u + minima - state) * np.minimum(slope, 1)
        return Sweep(update, *marginals.compare(state, u + minima, self.log_masses - self.log_masses.max(), 1.0))

    def marginal(self) -> Array:
        return np.exp(np.minimum(self.log_masses, 200))


def jko(
    energy: Energy,
    geometry: Grid | Mesh,
    masses: ArrayLike,
    *,
    time: float,
    steps: int = 50,
    rho: float | None = None,
    eps: float | None = None,
    frames: int | None = None,
    tol: float = 1e-6,
    progress: ProgressOption = False,
) -> Flow:
    """The Wasserstein gradient flow of the energy, by implicit steps: each minimises energy + W2² / (2 step).

    Args:
        energy: its densities are masses over the cells' volumes or the vertices' areas. `Interaction` and `Loss` are
            linearised at the start of each step.
        geometry: a `Grid` or a `Mesh`, with the squared distance. No mass leaves it.
        masses: at time 0, with any total.
        time, steps: the error is of first order in their ratio. Each step also smooths what is as narrow as the blur,
            so take no more steps than the motion needs.
        rho: after each step, mass grows at the rate -4 / rho times the energy's derivative.
        eps: by default the squared spacing of a grid, and (1.5 h)² on a mesh.
        frames: how many to record; by default all.
    """
    if (
        not isinstance(geometry, Grid | Mesh)
        or geometry.p != 2
        or getattr(geometry, "metric", "euclidean") != "euclidean"
    ):
        raise ValueError(f"jko needs a Grid or a Mesh with the squared distance, not {geometry!r}")
    terms, shape, (current, _, style) = (
        read_terms(energy),
        geometry.shapes[0],
        checks.masses("masses", masses, geometry.shapes[0]),
    )
    if current.ndim > 1:
        raise ValueError("a flow takes one measure, with no batch axes")
    if isinstance(geometry, Grid):
        places, volumes, usual = (
            geometry.points.x,
            np.full(len(current), geometry.spacing.prod()),
            geometry.neighbour_eps() / 2.25,
        )
    else:
        places, volumes, usual = geometry.vertices, np.asarray(geometry.areas.tolist()), geometry.neighbour_eps()
        checks.refuse_where("masses", current, (current > 0) & (volumes == 0), "that vertex is in no triangle")
    record, local = Recorder(time, steps, frames, len(current)), _Local(terms, shape)
    if local.limit[volumes > 0] @ volumes[volumes > 0] < current.sum():
        raise ValueError(
            f"the limit on the density leaves room for a mass of {local.limit @ volumes:g}, and there is "
            f"{current.sum():g}"
        )
    eps, start = usual if eps is None else checks.number("eps", eps), None
    problem, others = (
        _Step(as_geometry(geometry), volumes, local, record.step),
        [t for t in terms if not isinstance(t, Internal | Congestion)],
    )
    with Control(1, None, progress) as control:
        for k in range(record.steps + 1):
            parts = [(term.weight, term.on_bins(geometry, places, current)) for term in others]
            value = local.value(current, volumes) + sum(weight * part.value for weight, part in parts)
            record.note(k, control, None, current.reshape(shape), value)
            if k == record.steps:
                break
            problem.pose(current, field := sum((weight * part.first for weight, part in parts), np.zeros(len(current))))
            error = loop.scale(problem, eps, inner := Control(tol, None, False), start)[0]
            inner.conclude(record.flow(style) if error > inner.tol else None, [error])
            moved, start = problem.marginal()[0], (problem.state, eps)
            current = moved * (problem.total / moved.sum())
            if rho is not None:
                pace, logs = (
                    4 * record.step / checks.number("rho", rho),
                    np.maximum(log_of(current / (volumes + 1e-300)), NOTHING),
                )
                current = volumes * np.exp(local.solve(1.0, pace, logs - pace * field)[0]) * (current > 0)
    return record.flow(style.merge(geometry.style))
