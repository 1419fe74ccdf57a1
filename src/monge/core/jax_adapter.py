"""Operations under JAX's transformations. Where values are abstract, NumPy runs in a callback."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from monge.core.errors import ConvergenceError
from monge.core.tracing import Array, Operation


def _plain(values: Any) -> Array:
    array = np.asarray(values)
    return array.astype(np.float32) if array.dtype.kind == "V" else array


def _call(function: Callable[..., Sequence[Any]], results: list[jax.ShapeDtypeStruct], *inputs: Any) -> Any:
    def run(*values: Any) -> list[Array]:
        found = function(*map(_plain, values))
        return [np.asarray(array, result.dtype) for array, result in zip(found, results, strict=True)]

    def run_or_nan(*values: Any) -> list[Array]:
        try:
            return run(*values)
        except ConvergenceError:
            return [np.full(r.shape, np.nan if jnp.issubdtype(r.dtype, jnp.floating) else 0, r.dtype) for r in results]

    if any(isinstance(values, jax.core.Tracer) for values in inputs):
        return jax.pure_callback(run_or_nan, results, *inputs, vmap_method="sequential")
    return [jnp.asarray(array) for array in run(*inputs)]


def apply_in_jax(operation: Operation, inputs: Sequence[Any]) -> Any:
    dtype = jnp.result_type(*inputs, jnp.float32) if operation.kind is float else jnp.result_type(operation.kind)
    result = jax.ShapeDtypeStruct(operation.shape(), dtype)

    def value(*inputs: Any) -> Any:
        return _call(lambda *arrays: operation.run(*arrays)[:1], [result], *inputs)[0]

    def forward(*primals: Any) -> Any:
        values = [primal.value for primal in primals]
        # The keys of a dictionary stay static.
        return value(*values), (values, {k: None for k, primal in enumerate(primals) if primal.perturbed})

    def backward(saved: Any, cotangent: Any) -> tuple[Any, ...]:
        values, moving = saved
        if isinstance(cotangent, jax.custom_derivatives.SymbolicZero):
            return (None,) * len(values)

        def pull(weights: Array, *arrays: Array) -> list[Any]:
            gradients = operation.run(*arrays)[1](weights, [k in moving for k in range(len(arrays))])
            return [gradients[k] for k in moving]

        kinds = [jax.ShapeDtypeStruct(jnp.shape(values[k]), jnp.result_type(values[k])) for k in moving]
        return tuple(
            map(dict(zip(moving, _call(pull, kinds, cotangent, *values), strict=True)).get, range(len(values)))
        )

    if operation.constant:
        return value(*jax.lax.stop_gradient(list(inputs)))
    function = jax.custom_vjp(value)
    function.defvjp(forward, backward, symbolic_zeros=True)
    return function(*inputs)
