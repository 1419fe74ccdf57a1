"""Maximum mean discrepancies."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from monge.autodiff.call import loss
from monge.autodiff.gradients import CostGradients, Differentiable, Gradients
from monge.core import checks
from monge.core.arrays import Array, ArrayLike, batch_indices, stack
from monge.geometry import Geometry, Grid, Network, Points, as_geometry
from monge.geometry.bundle import placed
from monge.geometry.masses import read_masses
from monge.geometry.protocol import COLUMNS, ROWS, Spatial
from monge.geometry.radial import kernel_slopes, kernel_sums, kernel_total

# Each side's points for the median bandwidth, and the pairs that the caller's kernel gets at a time.
SAMPLED, BLOCK = 512, 2**20
FEWEST_NARROW = 1000


class Kernel(NamedTuple):
    """-distance ** power if the rate is 0, and exp(-rate * distance ** power) otherwise; or the caller's function."""

    power: float
    rate: float
    function: Callable[[Array, Array], Any] | None = None
    narrow: bool = False  # whether float32 will do

    def of(self, distances: Array) -> Array:
        return np.exp(-self.rate * distances**self.power) if self.rate else -(distances**self.power)

    def slope(self, distances: Array) -> Array:
        inner = np.power(
            distances, self.power - 1, out=np.full(distances.shape, float(self.power == 1)), where=distances > 0
        )
        return -self.power * inner * (self.rate * self.of(distances) if self.rate else 1)

    def _called(self, x: Array, y: Array) -> Array:
        values = checks.finite("the kernel's result", self.function(x.copy(), y.copy()))[0]  # type: ignore[misc]
        if values.shape != (len(x), len(y)):
            raise ValueError(
                f"kernel gave shape {values.shape} for blocks of {len(x)} and {len(y)} points, not one value a pair"
            )
        return values

    def sums(self, geometry: Geometry, side: int, weights: Array) -> Array:
        """For each bin of one side, the weighted sum of the kernel over the other. `Points` have the kernel's power."""
        if isinstance(geometry, Grid) and not self.function and geometry.metric in ("euclidean", "cityblock"):
            from scipy.signal import fftconvolve

            gaps = np.ix_(
                *(h * np.abs(np.arange(1 - n, n)) for n, h in zip(geometry.dimensions, geometry.spacing, strict=True))
            )
            distances: Any = sum(gaps) if geometry.metric == "cityblock" else np.sqrt(sum(gap**2 for gap in gaps))
            return fftconvolve(self.of(distances), weights.reshape(geometry.dimensions), "valid").ravel()
        points = geometry.points.with_power(self.power) if isinstance(geometry, Grid) else geometry
        if not isinstance(points, Points):
            matrix = self.of(points.dense())
            return weights @ matrix if side == COLUMNS else matrix @ weights
        if not self.function:
            return kernel_sums(points, side, self.rate, weights, self.narrow)
        own, other = (points.x, points.y)[side], (points.x, points.y)[1 - side]
        return np.concatenate(
            [
                self._called(block, other) @ weights
                for block in np.array_split(own, min(len(own), 1 + len(own) * len(other) // BLOCK))
            ]
        )

    def total(self, geometry: Geometry, weights: Array) -> float:
        """The weighted sum over all pairs of a shared support."""
        if isinstance(geometry, Points) and geometry.symmetric and not self.function:
            return kernel_total(geometry, self.rate, weights, self.narrow)
        return float(weights @ self.sums(geometry, ROWS, weights))

    def diagonal(self, geometry: Geometry) -> Array:
        """The kernel between each bin of a shared support and itself."""
        if not isinstance(geometry, Spatial):
            return self.of(geometry.dense().diagonal())
        if not self.function:
            return self.of(np.zeros(geometry.shape[ROWS]))
        x = (geometry.points if isinstance(geometry, Grid) else geometry).x  # type: ignore[attr-defined]
        return np.concatenate([self._called(block, block).diagonal() for block in np.array_split(x, 1 + len(x) // 64)])


def _median_distance(geometry: Geometry, masses: list[Array]) -> float:
    used = map(np.flatnonzero, masses)
    rows, columns = (np.unique(bins[np.linspace(0, len(bins) - 1, SAMPLED).round().astype(int)]) for bins in used)
    left, right = geometry.halves()
    parts = (
        geometry.take(rows, columns),
        geometry.take(rows, columns),
        left.take(rows, rows),
        right.take(columns, columns),
    )
    distances = np.concatenate([part.dense().ravel() for part in parts]) ** (1 / geometry.p)
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


def _choose(geometry: Geometry, masses: list[Array], kernel: Any, bandwidth: float | None, exponent: float) -> Kernel:
    points = geometry.points if isinstance(geometry, Grid) else geometry
    if not callable(kernel) and kernel not in ("energy", "gaussian", "laplacian"):
        raise ValueError(f"kernel must be 'energy', 'gaussian', 'laplacian' or a callable, not {kernel!r}")
    if bandwidth is not None and kernel not in ("gaussian", "laplacian"):
        raise ValueError("bandwidth is for the gaussian and laplacian kernels")
    if checks.number("exponent", exponent) >= 2 or (exponent != 1 and kernel != "energy"):
        raise ValueError(f"exponent is for the energy kernel, and must be under 2; it is {exponent!r}")
    if callable(kernel):
        if not isinstance(points, Points):
            raise ValueError("a callable kernel takes blocks of points, so it needs Points or a Grid")
        return Kernel(1, 0, kernel)
    power = {"energy": float(exponent), "gaussian": 2.0, "laplacian": 1.0}[kernel]
    if isinstance(points, Network) or points.depends_on_eps or points.may_forbid:
        raise ValueError("mmd needs Points, a Grid or a matrix of finite distances: along paths it could be negative")
    if isinstance(points, Points) and points.with_power(power).indefinite_reason():
        raise ValueError(
            f"the {kernel} kernel of this metric is not known to be positive definite, so mmd could be negative"
        )
    if not isinstance(points, Points):
        checks.refuse_where("geometry", distances := points.dense(), distances < 0, "a distance must not be negative")
    if kernel == "energy":
        return Kernel(power, 0)
    width = _median_distance(geometry, masses) if bandwidth is None else checks.number("bandwidth", bandwidth)
    return Kernel(power, 1 / (power * width**power))


class _Discrepancy:
    """One member of a batch: the sum over both sides of a Kaa a, less twice a Kab b."""

    def __init__(self, geometry: Geometry, kernel: Kernel, masses: list[Array], unbiased: bool) -> None:
        geometry = geometry.with_power(kernel.power) if isinstance(geometry, Points) else geometry
        self.geometry, self.kernel, self.masses, self.unbiased = geometry, kernel, masses, unbiased
        self.halves, self.factors = geometry.halves(), [1.0, 1.0]
        # On one support the masses are subtracted first, so that nothing cancels.
        self.shared = self.halves[ROWS] is geometry and geometry.symmetric and not unbiased
        if self.shared:
            self.field = kernel.sums(geometry, ROWS, masses[ROWS] - masses[COLUMNS])
            self.value = (masses[ROWS] - masses[COLUMNS]) @ self.field
            return
        self.own = [kernel.total(half, w) for half, w in zip(self.halves, masses, strict=True)]
        for side, w in enumerate(masses if unbiased else ()):
            if np.count_nonzero(w) < 2:
                raise ValueError(f"unbiased=True needs two or more points with mass, and {'ab'[side]} has one")
            self.own[side] -= w**2 @ kernel.diagonal(self.halves[side])
            self.factors[side] = w.sum() ** 2 / (w @ (w.sum() - w))
        self.field = kernel.sums(geometry, ROWS, masses[COLUMNS])
        self.value = np.dot(self.factors, self.own) - 2 * masses[ROWS] @ self.field

    def mass_gradient(self, side: int) -> Array:
        if self.shared:
            return (2 - 4 * side) * self.field
        w, half, factor = self.masses[side], self.halves[side], self.factors[side]
        own = self.kernel.sums(half, ROWS, w) - (w * self.kernel.diagonal(half) if self.unbiased else 0)
        across = self.field if side == ROWS else self.kernel.sums(self.geometry, COLUMNS, self.masses[ROWS])
        through_factor = factor * (1 - factor * (1 - w / w.sum())) / w.sum() * (w @ own) if self.unbiased else 0
        return 2 * (factor * own - across + through_factor)

    def add_cost_gradient(self, costs: CostGradients, weight: float) -> None:
        kernel, (a, b) = self.kernel, self.masses
        if kernel.function:
            raise NotImplementedError("a callable kernel has no gradient in the points")
        if not isinstance(self.geometry, Points):
            pairs = sum(
                f * (np.outer(w, w) - np.diag(w * w) * self.unbiased)
                for f, w in zip(self.factors, self.masses, strict=True)
            )
            return costs.add(ROWS, weight * (pairs - 2 * np.outer(a, b)) * kernel.slope(self.geometry.dense()))
        for side in filter(costs.wants, (ROWS, COLUMNS)):
            half: Any = self.halves[side]
            own = kernel_slopes(half, ROWS, kernel.rate, self.masses[side], kernel.narrow)
            across = kernel_slopes(self.geometry, side, kernel.rate, self.masses[1 - side], kernel.narrow)
            costs.add(side, 2 * weight * self.masses[side][:, None] * (self.factors[side] * own - across))


@loss()
def mmd(
    geometry: Any,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    *,
    kernel: str | Callable[[Array, Array], Any] = "energy",
    bandwidth: float | None = None,
    exponent: float = 1,
    unbiased: bool = False,
) -> Differentiable:
    """The squared kernel norm of a - b: the sum of k over pairs within a and within b, less twice that across.

    Args:
        geometry: `Points` or a `Grid`, whose distance d counts and whose p does not; or a square matrix of distances.
        a, b: the masses. The energy kernel scales each to total 1.
        kernel: "energy" is -d ** exponent, "gaussian" exp(-d² / (2 bandwidth²)), and "laplacian" exp(-d / bandwidth).
            A function takes blocks of points (k, d) and (l, d), and gives the kernel (k, l).
        bandwidth: by default the median distance between the points that have mass.
        unbiased: leave out each point's pair with itself, as for samples. The result can then be negative.

    >>> import monge
    >>> float(monge.mmd(monge.Points([0, 1], [3])))
    4.5
    """
    geometry = as_geometry(geometry)
    given = read_masses(geometry, a, b)
    members, style, shape, used = [], given.style, given.batch_shape, given.scaled() if kernel == "energy" else given
    for index in batch_indices(shape):
        member = placed(geometry.member(index), style)
        own = list(used.member(index))
        chosen = _choose(member, own, kernel, bandwidth, exponent)
        # Small sums are cheap anyway, and only in large ones does the rounding average out.
        chosen = chosen._replace(narrow=style.narrow and min(member.shape) > FEWEST_NARROW)
        members.append(_Discrepancy(member, chosen, own, unbiased))

    def pull(cotangent: Array, gradients: Gradients) -> None:
        for index, member in zip(batch_indices(shape), members, strict=True):
            if (costs := CostGradients(gradients, geometry, index)).wants():
                if bandwidth is None and member.kernel.rate:
                    raise ValueError(
                        "give a bandwidth: the median one moves with the points, and has no useful gradient"
                    )
                member.add_cost_gradient(costs, cotangent[index])
            for side, name in enumerate("ab"):
                if name in gradients.wanted:
                    gradients.add_masses(
                        name, given.flat[side], index, cotangent[index] * member.mass_gradient(side), kernel == "energy"
                    )

    values = stack([member.value for member in members], shape)
    if isinstance(geometry, Spatial) and not (unbiased or callable(kernel)):
        values = np.maximum(values, 0)
    return Differentiable(style.wrap(values), pull)
