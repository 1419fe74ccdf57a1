"""From the caller's arrays to float64 NumPy, and from results back to the caller's kind of array."""

import itertools
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from monge.core import pool
from monge.core.tracing import is_traced

Array = NDArray[Any]
# A list, or a NumPy, pandas, torch or JAX array.
ArrayLike = Any
# Shorter copies gain less from threads than they lose when BLAS's own are still spinning.
COPIED_IN_SLICES = 2**21


class Style(NamedTuple):
    """The library, device and float width in which results go back."""

    library: str = "numpy"
    device: Any = None
    width: int = 0  # bytes; 0 until some input has set it

    @property
    def narrow(self) -> bool:
        return 0 < self.width <= 4

    def merge(self, other: "Style") -> "Style":
        if "numpy" not in (self.library, other.library) and self.library != other.library:
            raise ValueError(f"the inputs mix {self.library} and {other.library} arrays; convert one kind to the other")
        leader = other if self.library == "numpy" else self
        return Style(leader.library, leader.device, max(self.width, other.width))

    def wrap(self, values: Any) -> Any:
        """Floats, as the caller's kind of array. A NumPy result with no axes is a scalar."""
        return self.move(np.asarray(values, np.float32 if self.narrow else np.float64))

    def wrap_each(self, **fields: Any) -> dict[str, Any]:
        return {name: self.wrap(values) for name, values in fields.items()}

    def move(self, values: Array) -> Any:
        if self.library == "torch":
            return sys.modules["torch"].tensor(values, device=self.device)
        if self.library == "jax":
            return sys.modules["jax"].device_put(values, self.device)
        return values if values.ndim else values[()]


def refuse_traced(name: str, values: Any) -> None:
    if is_traced(values):
        raise NotImplementedError(f"{name} is being traced, and there is no gradient in it here; pass it detached")


def _unwrap(name: str, values: ArrayLike) -> tuple[Any, Style]:
    if isinstance(values, np.ndarray):
        if np.ma.is_masked(values) if type(values) is not np.ndarray else False:
            raise ValueError(f"{name} has masked entries; say what they stand for with `.filled(...)`")
        return values, Style()
    if hasattr(values, "shape"):
        refuse_traced(name, values)
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch and isinstance(values, torch.Tensor):
        plain = values.detach().cpu()
        return (plain.float() if plain.dtype == torch.bfloat16 else plain).numpy(), Style("torch", values.device)
    if jax and isinstance(values, jax.Array):
        plain = np.asarray(values)
        return plain.astype(np.float32) if plain.dtype.kind == "V" else plain, Style(
            "jax", next(iter(values.devices()))
        )
    if isinstance(values, list | tuple) and values and hasattr(values[0], "shape"):
        parts, styles = zip(*(_unwrap(name, part) for part in values), strict=True)
        return parts, merge_styles(*styles)
    return values, Style()


def merge_styles(*styles: Style) -> Style:
    merged = styles[0]
    for style in styles[1:]:
        merged = merged if style == merged else merged.merge(style)
    return merged


def _copy_in_slices(array: Array) -> Array:
    source, target = array.reshape(-1), np.empty(array.size)
    pool.run(lambda start, stop: np.copyto(target[start:stop], source[start:stop], "unsafe"), array.size, array.size)
    return target.reshape(array.shape)


def to_numpy(name: str, values: ArrayLike, *, copy: bool = False) -> tuple[Array, Style]:
    """A C-ordered float64 array, and the style that it came in. Without `copy` it may be the caller's own memory."""
    plain, style = _unwrap(name, values)
    try:
        array = np.asarray(plain)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its type is {array.dtype}")
        if copy and array.size > COPIED_IN_SLICES and array.flags.c_contiguous:
            floats = _copy_in_slices(array)
        else:
            floats = np.array(array, np.float64, order="C", copy=copy or not array.flags.writeable or None)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from None
    return floats, Style(style.library, style.device, array.dtype.itemsize if array.dtype.kind == "f" else 8)


def column_names(values: ArrayLike) -> list[Any] | None:
    pandas = sys.modules.get("pandas")
    return list(values.columns) if pandas and isinstance(values, pandas.DataFrame) else None


def align_columns(name: str, values: ArrayLike, wanted: list[Any] | None) -> ArrayLike:
    """Put a DataFrame's columns in the order of another's."""
    found = column_names(values)
    if found is None or wanted is None or found == wanted:
        return values
    if set(found) != set(wanted) or len({len(found), len(wanted), len(set(found))}) > 1:
        raise ValueError(f"{name} has the columns {found}, which do not match those of the first, {wanted}")
    return values[wanted]


def batch_indices(batch_shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The index of each member, in C order."""
    return list(itertools.product(*map(range, batch_shape)))


def member_of(values: Array, trailing: int, index: tuple[int, ...]) -> Array:
    """One member of an array whose leading axes broadcast to the shape that `index` points into."""
    if not index:
        return values
    leading = values.shape[: values.ndim - trailing]
    own = index[len(index) - len(leading) :]
    return values[tuple(i if size > 1 else 0 for i, size in zip(own, leading, strict=True))]


def stack(members: list[Any], batch_shape: tuple[int, ...]) -> Array:
    """The results of a batch's members, in C order, as one array."""
    if not batch_shape:
        return np.asarray(members[0])
    stacked = np.array(members)
    return stacked.reshape(batch_shape + stacked.shape[1:])
