"""Energies of a measure, each on particles and on the bins of a grid or a mesh."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from monge.autodiff.gradients import Gradients
from monge.core import checks, tracing
from monge.core.arrays import Array, ArrayLike
from monge.geometry import Grid, Points
from monge.geometry.protocol import COLUMNS, ROWS
from monge.geometry.radial import kernel_slopes, kernel_sums
from monge.losses.mmd import Kernel
from monge.losses.sinkhorn import divergence, sinkhorn_divergence
from monge.transport.distance import sliced_wasserstein, wasserstein

# The step of a central difference, as a share of the size of the numbers.
DIFFERENCE = 6e-6


class Variation(NamedTuple):
    """An energy, its derivative in each mass, and on particles the gradient of that in each place."""

    value: Any
    first: Any
    slope: Any = None


class Energy:
    """A sum of terms."""

    weight = 1.0

    def __init__(self, *terms: "Energy") -> None:
        self._terms = terms

    @property
    def terms(self) -> tuple["Energy", ...]:
        return self._terms if type(self) is Energy else (self,)

    def __add__(self, other: "Energy") -> "Energy":
        return Energy(*self.terms, *other.terms) if isinstance(other, Energy) else NotImplemented

    def __sub__(self, other: "Energy") -> "Energy":
        return self + -1 * other

    def __mul__(self, factor: float) -> "Energy":
        scaled = [copy.copy(term) for term in self.terms]
        for term in scaled:
            term.weight *= float(checks.finite("an energy's factor", factor)[0])
        return Energy(*scaled)

    __rmul__ = __mul__
    __array_ufunc__ = None

    def begin(self) -> Self:
        """A copy for one run, which may remember its latest solve."""
        return copy.copy(self)

    def on_particles(self, x: Array, a: Array, reacts: bool) -> Variation:
        """Unless the masses react, `first` may be left at 0."""
        raise ValueError(f"{type(self).__name__} has no form on particles; use `jko`")

    def on_bins(self, geometry: Any, places: Array, masses: Array) -> Variation:
        raise ValueError(f"{type(self).__name__} has no form on a grid or a mesh; use `particles`")


def _checked(name: str, values: Any, shape: checks.Shape) -> Array:
    found = checks.finite(f"the result of {name}", values)[0]
    if found.size != np.prod(shape):
        raise ValueError(f"{name} gave shape {found.shape}, where {shape} is needed")
    return found.reshape(shape)


class Potential(Energy):
    """∫ V dρ. `values` is a function of places (n, d), or for `jko` an array on the bins.

    Without a `gradient` function, central differences stand in for it.
    """

    def __init__(
        self, values: Callable[[Array], Any] | ArrayLike, gradient: Callable[[Array], Any] | None = None
    ) -> None:
        self.values, self.gradient = values, gradient

    def at(self, x: Array) -> Array:
        return _checked("the potential", self.values(x.copy()) if callable(self.values) else self.values, x.shape[:1])

    def on_particles(self, x: Array, a: Array, reacts: bool) -> Variation:
        if not callable(self.values):
            raise ValueError("on particles, a Potential must be a function")
        if self.gradient:
            slope = _checked("the gradient", self.gradient(x.copy()), x.shape)
        else:
            steps = DIFFERENCE * (np.ptp(x, axis=0) / 4 + 1e-3 * np.abs(x).max(0))
            steps = np.where(steps > 0, steps, DIFFERENCE)
            slope = np.column_stack([self.at(x + step) - self.at(x - step) for step in np.diag(steps)]) / (2 * steps)
        return Variation(a @ (values := self.at(x)), values, slope)

    def on_bins(self, geometry: Any, places: Array, masses: Array) -> Variation:
        return Variation(masses @ (values := self.at(places)), values)


class Interaction(Energy):
    """½ ∬ W(d(x, y)) dρ dρ, for W = d ** power, or with a `width` W = exp(-(d / width) ** power).

    The first attracts and the second repels; a negative factor turns either round.
    """

    def __init__(self, power: float = 2, width: float | None = None) -> None:
        self.power = checks.number("power", power)
        self.rate = 0.0 if width is None else checks.number("width", width) ** -self.power
        self.sign = 1 if self.rate else -1

    def on_particles(self, x: Array, a: Array, reacts: bool) -> Variation:
        args = Points(x, p=self.power), ROWS, self.rate, a, False
        return Variation(a @ (first := self.sign * kernel_sums(*args)) / 2, first, self.sign * kernel_slopes(*args))

    def on_bins(self, geometry: Any, places: Array, masses: Array) -> Variation:
        kernel = Kernel(self.power / (1 if isinstance(geometry, Grid) else geometry.p), self.rate)
        return Variation(masses @ (first := self.sign * kernel.sums(geometry, ROWS, masses)) / 2, first)


class Internal(Energy):
    """∫ U(ρ), of the density alone. On particles, the density is theirs blurred by a Gaussian of that `bandwidth`."""

    def __init__(self, bandwidth: float | None = None) -> None:
        self.bandwidth = None if bandwidth is None else checks.number("bandwidth", bandwidth)

    def per_mass(self, density: Array) -> tuple[Array, Array]:
        """U(ρ) / ρ, and its derivative."""
        raise NotImplementedError

    def on_particles(self, x: Array, a: Array, reacts: bool) -> Variation:
        if self.bandwidth is None:
            raise ValueError(
                f"on particles, {type(self).__name__} needs a bandwidth; or use `jko`, or `langevin` for Entropy"
            )
        height, args = (2 * np.pi * self.bandwidth**2) ** (-x.shape[1] / 2), (Points(x), ROWS, 0.5 / self.bandwidth**2)
        own, rise = self.per_mass(height * kernel_sums(*args, a, False) + 1e-300)
        slope = rise[:, None] * kernel_slopes(*args, a, False) + kernel_slopes(*args, a * rise, False)
        return Variation(a @ own, own + height * kernel_sums(*args, a * rise, False), height * slope)


class Entropy(Internal):
    """∫ ρ (log ρ - 1), whose flow is the heat equation."""

    def per_mass(self, density: Array) -> tuple[Array, Array]:
        return np.log(density) - 1, 1 / density


class PorousMedium(Internal):
    """∫ ρ ** m / (m - 1) for m > 1, whose flow is ∂ρ = Δ(ρ ** m)."""

    def __init__(self, m: float = 2, bandwidth: float | None = None) -> None:
        super().__init__(bandwidth)
        if (m := checks.number("m", m)) <= 1:
            raise ValueError(f"m must be above 1, not {m!r}; its limit at 1 is Entropy")
        self.m = m

    def per_mass(self, density: Array) -> tuple[Array, Array]:
        return density ** (self.m - 1) / (self.m - 1), density ** (self.m - 2)


class Congestion(Energy):
    """The density may not exceed `limit`, a number or an array on the bins. It is for `jko`."""

    def __init__(self, limit: ArrayLike) -> None:
        self.limit = checks.finite("limit", limit, copy=True)[0]
        checks.refuse_where("limit", self.limit, self.limit < 0, "it must not be negative")


class Functional(Energy):
    """Your own energy of particles. `function(x, a)` gives its value, its derivative in each mass (n,), and the
    gradient of that derivative at each place (n, d).
    """

    def __init__(self, function: Callable[[Array, Array], Any]) -> None:
        self.function = function

    def on_particles(self, x: Array, a: Array, reacts: bool) -> Variation:
        value, first, slope = self.function(x.copy(), a.copy())
        return Variation(
            float(value), _checked("the derivative", first, a.shape), _checked("the gradient", slope, x.shape)
        )


class Loss(Energy):
    """Any of monge's losses from the measure to a target, as in `Loss(monge.sinkhorn_divergence, y, eps=0.01)`.

    For particles the target is a cloud, with `masses` if they differ; for `jko` it is masses on the same bins. `metric`
    and `p` are those of `Points`, and the other keywords go to the loss. A Wasserstein distance counts to its power p.
    """

    def __init__(
        self,
        loss: Callable[..., Any],
        target: ArrayLike,
        masses: ArrayLike | None = None,
        *,
        metric: str = "euclidean",
        p: float = 2,
        **options: Any,
    ) -> None:
        self.loss, self.target, self.masses, self.cost, self.options = (
            loss,
            target,
            masses,
            {"metric": metric, "p": p},
            options,
        )
        self._latest: Any = None

    def _measured(self, function: Callable[..., Any], p: float, *arrays: Array) -> tuple[Any, ...]:
        power = p if self.loss in (wasserstein, sliced_wasserstein) else 1
        value, *gradients = tracing.grad(function, *arrays, cotangent=lambda value: power * value ** (power - 1))
        return value**power, *gradients

    def on_particles(self, x: Array, a: Array, reacts: bool) -> Variation:
        geometry = Points(x, self.target, **self.cost)  # type: ignore[arg-type]
        if self.loss is sinkhorn_divergence:  # this starts from the latest potentials
            options: dict[str, Any] = {"tol": 1e-2} | self.options
            found, self._latest = divergence(geometry, a, self.masses, earlier=self._latest, **options)
            found.pull(np.array(1.0), gradients := Gradients({"x", "a"} if reacts else {"x"}))
            value, slope, first = found.value, gradients.arrays["x"], [gradients.arrays.get("a", 0.0)]
        else:

            def function(places: Any, masses: Any = a) -> Any:
                return self.loss(Points(places, geometry.y, **self.cost), masses, self.masses, **self.options)  # type: ignore[arg-type]

            value, slope, *first = self._measured(function, geometry.p, *([x, a] if reacts else [x]))
        return Variation(float(value), first[0] if reacts else 0.0, slope / np.maximum(a, 1e-300)[:, None])

    def on_bins(self, geometry: Any, places: Array, masses: Array) -> Variation:
        given = masses.reshape(geometry.shapes[COLUMNS])
        value, first = self._measured(lambda a: self.loss(geometry, a, self.target, **self.options), geometry.p, given)
        return Variation(float(value), first.ravel())


def read_terms(energy: Any) -> list[Energy]:
    if not isinstance(energy, Energy):
        raise ValueError(f"energy must be a sum of the energies in monge.flows, not {type(energy).__name__}")
    return [term.begin() for term in energy.terms if term.weight]
