"""Arrays that may be complex, in and out."""

from typing import Any

import numpy as np

from monge.core import checks
from monge.core.arrays import Array, ArrayLike, Style

# An eigenvalue under this share of the trace is zero.
EMPTY = 1e-14


def read_complex(name: str, given: ArrayLike) -> tuple[Array, Style]:
    given = given if hasattr(given, "real") else np.asarray(given)
    if "complex" not in str(given.dtype):
        return checks.finite(name, given)
    (real, style), imaginary = checks.finite(name, given.real), checks.finite(name, given.imag + 0)[0]
    return real + 1j * imaginary, style


def wrap_complex(style: Style, values: Array) -> Any:
    return (
        style.move(values.astype(np.complex64 if style.narrow else complex))
        if np.iscomplexobj(values)
        else style.wrap(values)
    )
