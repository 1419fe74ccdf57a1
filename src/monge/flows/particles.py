"""Flows of particles: by gradient descent, or with noise."""

import math
from typing import Any, NamedTuple

import numpy as np

from monge.core import checks
from monge.core.arrays import Array, ArrayLike, Style
from monge.core.errors import ConvergenceError
from monge.core.iteration import Control, ProgressOption
from monge.core.memory import require_memory
from monge.flows.energies import Energy, Entropy, Potential, Variation, read_terms
from monge.geometry.points import read_points

# How often a step that raises the energy is halved, and the rise that is put down to the accuracy of a loss.
HALVINGS, NOISE = 20, 1e-3


class Flow(NamedTuple):
    """The recorded frames, from the start to the end. Each field has a first axis for them."""

    times: Any
    points: Any  # None on a grid or a mesh
    masses: Any
    energies: Any


class Recorder:
    def __init__(self, time: float, steps: int, frames: int | None, size: int) -> None:
        self.steps = checks.count("steps", steps)
        self.step, count = checks.number("time", time) / self.steps, self.steps + 1
        count = count if frames is None else min(count, checks.count("frames", frames, least=2))
        require_memory(16 * count * size, "the record of this flow", "Ask for fewer frames.")
        self.wanted, self.rows = set(np.linspace(0, self.steps, count).round().astype(int).tolist()), list[Any]()

    def note(self, k: int, control: Control, points: Array | None, masses: Array, energy: float) -> None:
        control.n_iter = k
        control.tell(0.0, 0.0, k / self.steps)
        if k in self.wanted:
            self.rows.append((k * self.step, points, masses, energy))

    def flow(self, style: Style) -> Flow:
        return Flow(
            *(None if field[0] is None else style.wrap(np.array(field)) for field in zip(*self.rows, strict=True))
        )


def _total(terms: list[Energy], x: Array, a: Array, reacts: bool = False) -> Variation:
    found = Variation(0.0, np.zeros(len(x)), np.zeros(x.shape))
    for term in terms:
        found = Variation(
            *(total + term.weight * part for total, part in zip(found, term.on_particles(x, a, reacts), strict=True))
        )
    return found


def _read(points: ArrayLike, masses: ArrayLike | None) -> tuple[Array, Array, Style, Any]:
    """The last is the index that gives places back in the caller's shape."""
    x, style, plain = read_points("points", points)
    a, _, mass_style = checks.masses("masses", masses, x.shape[-2:-1])
    if x.ndim > 2 or a.ndim > 1:
        raise ValueError("a flow takes one cloud, with no batch axes")
    return x, a, style.merge(mass_style), np.s_[:, 0] if plain else np.s_[:]


def particles(
    energy: Energy,
    points: ArrayLike,
    masses: ArrayLike | None = None,
    *,
    time: float,
    steps: int = 100,
    rho: float | None = None,
    frames: int | None = None,
    progress: ProgressOption = False,
) -> Flow:
    """Move each particle down the gradient of the energy's derivative, by Euler steps.

    A step that would raise the energy is halved until it does not, so the flow cannot blow up. With `rho` the flow is
    Wasserstein-Fisher-Rao: each mass also grows at the rate -4 / rho times that derivative. `frames` limits the record.

    >>> particles(Potential(lambda x: x**2), [1, -2], time=1, steps=4).points[-1].round(6)
    array([ 0.0625, -0.125 ])
    """
    terms, (x, a, style, shown) = read_terms(energy), _read(points, masses)
    record, growth = Recorder(time, steps, frames, x.size), 0.0 if rho is None else 4 / checks.number("rho", rho)
    here, level = _total(terms, x, a, growth > 0), 0
    noise = NOISE * abs(here.value) / record.steps if any(hasattr(term, "loss") for term in terms) else 0.0
    with Control(1, None, progress) as control:
        record.note(0, control, x[shown], a, here.value)
        for k in range(1, record.steps + 1):
            left, level = 1.0, max(0, level - 1)
            while left > 0:
                step = record.step * (share := min(left, 0.5**level))
                moved = x - step * here.slope, a * np.exp(np.clip(-step * growth * here.first, -50, 50))
                there = _total(terms, *moved, growth > 0)
                promised = step * a @ (np.square(here.slope).sum(1) + growth * np.square(here.first))
                if there.value <= here.value + noise + 1e-12 * abs(here.value) or promised <= noise:
                    (x, a), here, left = moved, there, left - share
                elif (level := level + 1) > HALVINGS:
                    raise ConvergenceError(
                        f"no step lowers the energy at time {(k - left) * record.step:g}; is its gradient right?",
                        record.flow(style),
                    )
            record.note(k, control, x[shown], a, here.value)
    return record.flow(style)


def langevin(
    energy: Energy,
    points: ArrayLike,
    *,
    time: float,
    steps: int = 1000,
    frames: int | None = None,
    seed: Any = 0,
    progress: ProgressOption = False,
) -> Flow:
    """The same flow, with noise in place of the `Entropy` term, whose factor T is the temperature.

    If the rest is a `Potential` V, a Metropolis test on each step makes exp(-V / T) the exact limit at any step size.
    `energies` leaves out the entropy.
    """
    terms, (x, a, style, shown), random = read_terms(energy), _read(points, None), np.random.default_rng(seed)
    temperature = sum(term.weight for term in terms if isinstance(term, Entropy))
    if temperature <= 0:
        raise ValueError("langevin needs a positive Entropy term in the energy, as in Potential(v) + Entropy()")
    terms, record = [term for term in terms if not isinstance(term, Entropy)], Recorder(time, steps, frames, x.size)
    here, step, spread = _total(terms, x, a), record.step, math.sqrt(2 * temperature * record.step)
    with Control(1, None, progress) as control:
        record.note(0, control, x[shown], a, here.value)
        for k in range(1, record.steps + 1):
            kicks = random.standard_normal(x.shape)
            there = _total(terms, moved := x - step * here.slope + spread * kicks, a)
            if all(isinstance(term, Potential) for term in terms):
                back = np.square((x - moved + step * there.slope) / spread).sum(1)
                odds = (here.first - there.first) / temperature + (np.square(kicks).sum(1) - back) / 2
                stays = -random.exponential(size=len(x)) > odds
                moved[stays], there.first[stays], there.slope[stays] = x[stays], here.first[stays], here.slope[stays]
                there = there._replace(value=a @ there.first)
            x, here = moved, there
            record.note(k, control, x[shown], a, here.value)
    return record.flow(style)
