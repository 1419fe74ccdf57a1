"""What the scaling loop asks of a problem."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np

from monge.core.arrays import Array
from monge.geometry.protocol import Coarsening, Geometry


class Sweep(NamedTuple):
    """One update of every marginal, with a row for each independent problem."""

    update: Array  # the next state, before acceleration
    residual: Array  # update - state, weighted by the root of the mass, in float32
    errors: Array  # the state's relative L1 violation


class Problem(ABC):
    """Marginal rules on a geometry. A state holds row potentials divided by eps, one row for each problem.

    A problem keeps what its latest sweep found, and results are read from there.
    """

    geometry: Geometry
    batch: int
    size: int  # of one problem's state
    eps: float
    # Whether the problem converges faster from a larger eps.
    anneals: bool = True

    def start(self) -> Array:
        return np.zeros((self.batch, self.size))

    @abstractmethod
    def tune(self, eps: float, accuracy: float) -> None:
        """Set up the workspace for the coming sweeps."""

    @abstractmethod
    def sweep(self, state: Array) -> Sweep: ...

    @abstractmethod
    def coarsened(self, coarsening: Coarsening) -> Self:
        """The same problem on the coarser geometry."""

    @abstractmethod
    def refined(self, state: Array, coarsening: Coarsening) -> Array:
        """This coarse problem's state, carried to the finer geometry."""

    def cooled(self, state: Array, ratio: float) -> Array:
        """The state for an eps that is `ratio` times smaller."""
        return state * ratio


def log_of(masses: Array) -> Array:
    if masses.all():
        return np.log(masses)
    with np.errstate(divide="ignore"):
        return np.log(masses)
