"""Validation. Each error names the argument, the place and the cause."""

import math
import operator
from typing import Any

import numpy as np

from monge.core.arrays import Array, ArrayLike, Style, refuse_traced, to_numpy

Shape = tuple[int, ...]


def place(name: str, index: Any) -> str:
    return f"{name}[{', '.join(str(int(i)) for i in index)}]" if len(index) else name


def refuse_where(name: str, values: Array, bad: Array, rule: str) -> None:
    if bad.any():
        index = np.unravel_index(np.argmax(bad), bad.shape)
        raise ValueError(f"{place(name, index)} is {'NaN' if np.isnan(values[index]) else values[index]}: {rule}")


def finite(name: str, values: ArrayLike, *, copy: bool = False) -> tuple[Array, Style]:
    array, style = to_numpy(name, values, copy=copy)
    if np.count_nonzero(np.isfinite(array)) < array.size:
        refuse_where(name, array, ~np.isfinite(array), "it must be finite")
    return array, style


def fractions(name: str, values: ArrayLike) -> Array:
    array = finite(name, values)[0]
    refuse_where(name, array, (array < 0) | (array > 1), "it must lie between 0 and 1")
    return array


def number(name: str, value: Any, *, zero: bool = False, infinite: bool = False) -> float:
    """A positive real number, which may be zero or infinite only where that is allowed."""
    refuse_traced(name, value)
    try:
        real = math.nan if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError):
        real = math.nan
    if not ((real > 0 or (zero and real == 0)) and (infinite or real < math.inf)):
        kind = f"{'' if infinite else 'finite '}{'non-negative' if zero else 'positive'} number"
        raise ValueError(f"{name} must be a {kind}, not {value!r}")
    return real


def count(name: str, value: Any, least: int = 1) -> int:
    if not hasattr(value, "__index__") or operator.index(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return operator.index(value)


def penalties(rho: Any) -> tuple[float, float]:
    """`rho` as one strength for each side, with `inf` where the marginal is enforced."""
    if rho is None:
        return math.inf, math.inf
    pair = (rho, rho) if np.ndim(rho) == 0 else tuple(rho)
    if len(pair) != 2:
        raise ValueError(f"rho must be a number or a pair of numbers, not {rho!r}")
    return number("rho", pair[0], infinite=True), number("rho", pair[1], infinite=True)


def flatten(name: str, values: Array, shape: Shape) -> Array:
    """Merge the last axes, which must be `shape`, into one."""
    if values.ndim < len(shape) or values.shape[values.ndim - len(shape) :] != shape:
        raise ValueError(f"{name} has shape {values.shape}, but on this geometry its shape must end in {shape}")
    if values.size == 0:
        raise ValueError(f"{name} has shape {values.shape}, which is an empty batch")
    return values.reshape(*values.shape[: values.ndim - len(shape)], -1)


def masses(name: str, values: ArrayLike | None, shape: Shape) -> tuple[Array, Array, Style]:
    """Masses as (batch..., n), their totals and their style. None is uniform with total 1."""
    if values is None:
        size = math.prod(shape)
        return np.full(size, 1 / size), np.array(1.0), Style()
    array, style = to_numpy(name, values)
    flat = flatten(name, array, shape)
    if not (array.min() >= 0 and array.max() < math.inf):
        refuse_where(name, array, ~((array >= 0) & (array < math.inf)), "masses must be finite and not negative")
    with np.errstate(over="ignore"):
        totals = np.asarray(flat.sum(-1))
    if not (totals.min() > 0 and totals.max() < math.inf):
        index = np.unravel_index(np.argmax((totals == 0) | (totals == math.inf)), totals.shape)
        raise ValueError(f"{place(name, index)} has a total mass of {totals[index]}, which must be positive and finite")
    return flat, totals, style


def batch_shape(**shapes: Shape) -> Shape:
    """The shape that the arguments' leading axes broadcast to."""
    if not any(shapes.values()):
        return ()
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"the batch axes do not broadcast: {listed}") from None
