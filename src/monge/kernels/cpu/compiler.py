"""The decorators that compile every kernel, with a disk cache keyed on the kernel sources."""

import contextlib
import functools
import hashlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_origin

import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

# Not `fastmath=True`, which assumes that there is no NaN or infinity.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


@functools.cache
def _fingerprint(module: str) -> str:
    """A hash of a kernel module and of those it imports; Numba alone misses an edit to a helper."""
    source = Path(__file__).with_name(f"{module}.py").read_text(encoding="utf-8")
    helpers = re.findall(r"^from monge\.kernels\.cpu\.(\w+) import", source, re.MULTILINE)
    return hashlib.sha256("".join([source, *map(_fingerprint, helpers)]).encode()).hexdigest()


@functools.cache
def _announce(message: str) -> None:
    print(f"monge: compiling kernels for this processor. {message}", file=sys.stderr, flush=True)


class _DiskCache(FunctionCache):
    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return super()._index_key(sig, codegen), _fingerprint(self._py_func.__module__.rpartition(".")[2])

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first import all that it can compile, which takes longer than the rest of a short script.
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            compiled = self._load_overload(sig, target_context)
        if compiled is None:
            _announce("It takes some seconds, once: later runs load them from disk.")
        return compiled

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk must not lose the user's solve
            super().save_overload(sig, data)


class _NoCache(NullCache):
    def load_overload(self, sig: Any, target_context: Any) -> None:
        _announce("Set NUMBA_CACHE_DIR to a writable folder to keep them for later runs.")


class _Interruptible(CPUDispatcher):
    """Numba turns a Ctrl-C that arrives while a kernel hands back several arrays into a SystemError."""

    def __call__(self, *args: Any) -> Any:
        try:
            return super().__call__(*args)
        except SystemError as error:
            cause: BaseException | None = error
            while isinstance(cause, SystemError):
                cause = cause.__cause__
            if isinstance(cause, KeyboardInterrupt):
                raise cause from None
            raise


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    result = function.__annotations__.get("return")
    if get_origin(result) is tuple or hasattr(result, "_fields"):
        dispatcher.__class__ = _Interruptible
    try:
        dispatcher._cache = _DiskCache(function)
    except RuntimeError:  # no writable cache folder
        dispatcher._cache = _NoCache()
    return dispatcher


def helper(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inlined(function: Function) -> Function:
    """Compile a helper into its callers, so that its vectors stay in registers."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def borrowing(function: Function) -> Function:
    """Compile a short helper that allocates nothing. Counting references to its arrays would take most of its time."""
    return numba.njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function)
