"""What solvers may ask of a geometry.

Potentials at this layer are divided by eps, and `h` is a potential plus the log of the masses under it.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from monge.core.arrays import Array, ArrayLike, Style, stack
from monge.core.checks import Shape
from monge.core.devices import Device
from monge.core.memory import require_memory
from monge.geometry.pricing import COLUMNS, ROWS, Entries, Priced

__all__ = ["COLUMNS", "FULL_ACCURACY", "ROWS", "Coarsening", "Entries", "Geometry", "Gibbs", "Operator", "Spatial"]

# Relative error of a sum that is as exact as float64 allows.
FULL_ACCURACY = 1e-16


class Operator(Protocol):
    """One direction of the Gibbs kernel: each output i weighs the inputs j by exp(h_j - C_ij / eps)."""

    def softmin(self, potential: Array, log_mass: Array, out: Array) -> None:
        """out_i = -log of the weights' sum, for a batch. `log_mass` has one row, or one for each problem."""

    def mean(self, h: Array, values: Array) -> Array:
        """Each output's weighted mean of `values` (inputs, k); 0 where nothing has weight."""

    def mean_cost(self, h: Array) -> Array:
        """Each output's weighted mean of its costs."""

    def entries(self, h: Array, least: Array, thin: bool = False) -> Iterator[Entries]:
        """The weights, as shares of their output's sum, that exceed `least` there. A block holds whole outputs.

        With `thin`, smaller shares are kept at random and raised to `least`, so that sums keep their expectation.
        """

    def cheapest(self, potential: Array, count: int, below: Array) -> tuple[Array, Entries]:
        """As `Priced.cheapest`. It does not depend on eps."""

    def pair_costs(self, outputs: Array, inputs: Array) -> Array: ...


class Gibbs(NamedTuple):
    """The scaling loop's workspace. Each operator is named after the side that it writes to."""

    rows: Operator
    columns: Operator


class Coarsening(Protocol):
    """A geometry with fewer bins, and the way there and back."""

    geometry: "Geometry"
    resolution: float  # the smallest eps whose blur hides the merging of bins
    corrects: bool  # whether corrections from it repay their cost

    def restrict(self, masses: Array, side: int) -> Array:
        """Add up the masses of merged bins, for a batch."""

    def interpolate(self, values: Array, order: int) -> Array:
        """Values on the coarse rows, read at the fine rows. Order 1 never overshoots."""

    def prolong(self, potential: Array, eps: float, h: Array) -> Array:
        """The fine form of a coarse row potential that answers `h` on the coarse columns."""


class Geometry(Priced):
    """Where mass can sit, and what moving it costs. It holds no eps and no masses."""

    shapes: tuple[Shape, Shape]  # of the masses on the rows and on the columns
    shape: tuple[int, int]  # of the cost matrix
    batch_shape: Shape = ()
    style: Style = Style()
    device: Device | None = None  # where its operators run
    traced_arrays: dict[str, Any] | None = None  # its arguments, if the values that it holds only stand in for them
    p: float = 1.0  # the power of a distance that the cost is
    # Whether only the Gibbs kernel is given. Each eps is then another cost, and single entries are dear.
    depends_on_eps: bool = False
    # Potentials divided by eps grow as eps to minus this power.
    cooling: float = 1.0

    def _set_shapes(self, rows: Shape, columns: Shape) -> None:
        self.shapes, self.shape = (rows, columns), (math.prod(rows), math.prod(columns))

    @property
    def scale(self) -> Any:
        """The mean cost of the allowed pairs, for choosing `eps` and `rho`."""
        return self.style.wrap(
            stack([self.member(i).mean_cost() for i in np.ndindex(self.batch_shape)], self.batch_shape)
        )

    def toarray(self) -> Any:
        """The cost matrix."""
        size = 8 * (math.prod(self.batch_shape) + 1) * self.shape[0] * self.shape[1]
        require_memory(size, "the dense cost matrix", "The solvers take the geometry itself.")
        return self.style.wrap(stack([self.member(i).dense() for i in np.ndindex(self.batch_shape)], self.batch_shape))

    # The rest is for solvers, and for a single member of a batch.

    @property
    @abstractmethod
    def symmetric(self) -> bool:
        """Whether there is one support, with C_ij = C_ji."""

    @property
    def may_forbid(self) -> bool:
        """Whether a cost can be infinite."""
        return False

    @abstractmethod
    def mean_cost(self) -> float: ...

    @abstractmethod
    def dense(self) -> Array:
        """A new float64 array of all the costs."""

    @property
    def sweep_pairs(self) -> float:
        """About how many pairs one soft minimum visits."""
        return self.shape[ROWS] * self.shape[COLUMNS]

    def crowded(self, eps: float) -> bool:
        """Whether the kernel is too full to store, so that sums to `ROUGH_ACCURACY` are several times faster."""
        return False

    def on(self, device: Device | None) -> "Geometry":
        """The same geometry with its operators on that device, if they can run there."""
        return self

    def costs_at(self, eps: float) -> Array:
        """`dense`, as the kernel at this eps has it."""
        return self.dense()

    def vet_plan(self, rows: Array, columns: Array, eps: float) -> None:
        """Raise if the kernel cannot be trusted with the plan exp(rows_i + columns_j) K_ij, of total about 1."""

    @abstractmethod
    def gibbs(self, eps: float, accuracy: float = FULL_ACCURACY, batch: int = 0) -> Gibbs:
        """A workspace for repeated use on `batch` problems at once, or with 0 for a few products on one."""

    @cached_property
    def _workspace(self) -> Gibbs:
        return self.gibbs(1.0)

    def _pricer(self, side: int) -> Operator:
        return self._workspace[side]

    def cheapest(self, side: int, potential: Array, count: int, below: Array | None = None) -> tuple[Array, Entries]:
        below = np.full(self.shape[side], np.inf) if below is None else below
        return self._pricer(side).cheapest(potential, count, below)

    def pair_costs(self, rows: Array, columns: Array) -> Array:
        return self._pricer(COLUMNS).pair_costs(columns, rows)

    @abstractmethod
    def typical_costs(self) -> Array:
        """A small sample of finite costs."""

    @abstractmethod
    def highest_cost(self) -> float:
        """The largest finite cost."""

    @abstractmethod
    def neighbour_eps(self) -> float:
        """(1.5 h) ** p, for the distance h between neighbours on the rows."""

    @abstractmethod
    def halves(self) -> tuple["Geometry", "Geometry"]:
        """The geometries of the rows against themselves and of the columns against themselves."""

    def indefinite_reason(self) -> str | None:
        """Why the Gibbs kernel is not known to be positive definite, or None if it is."""
        return "nothing is known of a bare matrix"

    def member(self, index: Shape) -> "Geometry":
        """One geometry of a batch, at an index into any shape that the batch broadcasts to."""
        return self

    @property
    def on_a_line(self) -> bool:
        """Whether the bins are numbers, with the usual distance."""
        return False

    def neighbours(self) -> tuple[Array, Array] | None:
        """The pairs of rows that touch, if there is such a thing."""
        return None

    def of_input(self, s: int) -> "Geometry":
        """The cost to one of a barycenter's inputs."""
        return self

    def shares_kernel(self, eps: float) -> bool:
        """Whether many problems go faster together than in turn."""
        return False

    def coarser(self) -> Coarsening | None:
        return None


class Spatial(Geometry):
    """A geometry whose bins have coordinates."""

    @abstractmethod
    def positions(self, side: int) -> Array:
        """The coordinates (bins, d) in which it makes sense to take a mean."""

    def from_positions(self, means: Array) -> Array:
        """Means of `positions`, as points like the user's."""
        return means

    @abstractmethod
    def with_points(self, points: ArrayLike, side: int) -> "Spatial":
        """The same cost, with new points on one side."""
