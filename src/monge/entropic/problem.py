"""What the scaling loop asks of a problem."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from monge.core import devices
from monge.core.arrays import Array
from monge.core.team import ALONE, Team
from monge.geometry.bundle import Costs
from monge.geometry.protocol import Coarsening


class Sweep(NamedTuple):
    """One update of every marginal, with a row for each independent problem."""

    update: Array  # the next state, before acceleration
    residual: Array  # update - state, weighted by the root of the mass, in float32
    errors: Array  # the state's relative L1 violation


class Problem(ABC):
    """Marginal rules on a geometry. A state holds row potentials divided by eps, one row for each problem.

    A problem keeps what its latest sweep found, and results are read from there.
    """

    geometry: Costs
    batch: int
    size: int  # of one problem's state
    eps: float
    # Whether the problem converges faster from a larger eps.
    anneals: bool = True
    # Whether, under a blur of several bins, it has slow modes that only momentum speeds up.
    creeps: bool = False
    # Whether a coarser geometry can start it.
    coarsens: bool = True
    # Another method than sweeps: from a state and the stage's `Iteration` to a better state, which sweeps go on from.
    approach: Any = None
    # Where its arrays are. The namespace is NumPy's on the host.
    device: devices.Device | None = None
    xp: Any = np
    # The processes that hold the other rows of its potentials. They all take the same steps.
    team: Team = ALONE

    @property
    def whole_size(self) -> int:
        """`size`, with the team's other parts."""
        return self.size

    def move(self, device: devices.Device | None) -> None:
        """Take its arrays to a device, or with None to the host."""
        self.device, self.xp = device, device.xp if device else np
        devices.move_fields(self, device)

    def start(self) -> Array:
        return np.zeros((self.batch, self.size))

    @abstractmethod
    def tune(self, eps: float, accuracy: float) -> None:
        """Set up the workspace for the coming sweeps."""

    @abstractmethod
    def sweep(self, state: Array) -> Sweep: ...

    def coarsened(self, coarsening: Coarsening) -> "Problem":
        """The same problem on the coarser geometry, if it `coarsens`."""
        raise NotImplementedError

    def refined(self, state: Array, coarsening: Coarsening) -> Array:
        """This coarse problem's state, carried to the finer geometry."""
        raise NotImplementedError

    @abstractmethod
    def marginal(self) -> Array:
        """The row masses that the latest sweep aimed at, which weigh its residual."""

    def potentials(self, state: Array) -> Array:
        """A view of the state's row potentials, one to a row."""
        return state

    def cooled(self, state: Array, ratio: float) -> Array:
        """The state for an eps that is `ratio` times smaller."""
        cooled = state + 0
        self.potentials(cooled)[:] *= ratio**self.geometry.cooling
        return cooled

    def precondition(self, sweep: Sweep, boldly: bool) -> None:  # noqa: B027
        """Lengthen the update's slowest steps. `boldly` is for a blur only about as wide as a bin."""


def log_of(masses: Array) -> Array:
    if np.count_nonzero(masses) == masses.size:
        return np.log(masses)
    with np.errstate(divide="ignore"):
        return np.log(masses)
