"""Accelerators, and moving arrays between them and the host. Only torch tensors can name one."""

import contextlib
import contextvars
import functools
import importlib.util
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from monge.core.arrays import Style

HOST_TYPES: tuple[str, ...] = ("cpu",)
TRITON_TYPES: tuple[str, ...] = ("cuda",)
# A sweep launches dozens of kernels. Under this many pairs, the host is done sooner.
FEWEST_PAIRS = 2**21

# The device of the tensors whose NumPy values a traced call is working on.
_traced: contextvars.ContextVar[Any] = contextvars.ContextVar("device", default=None)


class Device(NamedTuple):
    place: Any  # the torch device
    xp: Any  # its array-API namespace
    wide: bool  # whether it has float64
    triton: bool

    def put(self, values: Any, dtype: Any = None) -> Any:
        return self.xp.asarray(values, dtype=dtype, device=self.place)


@contextlib.contextmanager
def traced_on(place: Any) -> Iterator[None]:
    token = _traced.set(place)
    try:
        yield
    finally:
        _traced.reset(token)


@functools.cache
def _describe(place: Any, triton: bool) -> Device:
    import array_api_compat.torch as xp

    wide = "float64" in xp.__array_namespace_info__().dtypes(device=place)
    return Device(place, xp, wide, triton and importlib.util.find_spec("triton") is not None)


def choose(style: Style, pairs: float) -> Device | None:
    """The device for a call whose sweeps each visit about this many pairs, or None for the host."""
    if pairs < FEWEST_PAIRS:
        return None
    place = style.device if style.library == "torch" else _traced.get()
    return None if place is None or place.type in HOST_TYPES else _describe(place, place.type in TRITON_TYPES)


def on_host(array: Any) -> bool:
    return isinstance(array, np.ndarray)


def namespace(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return np
    from array_api_compat import array_namespace

    return array_namespace(array)


def move(array: Any, device: Device | None) -> Any:
    """The array on that device, or in NumPy. A change of place waits for the device."""
    if device is not None:
        return device.put(array)
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def move_fields(owner: Any, device: Device | None) -> None:
    for name, value in vars(owner).items():
        if hasattr(value, "__dlpack__"):
            setattr(owner, name, move(value, device))


def solve_small(matrix: Any, target: Any) -> Any:
    """A batch of linear systems. Torch's plain solver would wait for the device, to report a singular matrix."""
    linalg = namespace(matrix).linalg
    if hasattr(linalg, "solve_ex"):
        return linalg.solve_ex(matrix, target[..., None])[0][..., 0]
    return linalg.solve(matrix, target[..., None])[..., 0]
