"""Fixed-width vectors for Numba. LLVM maps each onto as many registers as the processor needs.

Arithmetic mixes vectors and scalars freely, and the scalars take the vector's float width.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from monge.kernels.cpu.compiler import inlined

# A value that exists only inside compiled code.
Vector = Any


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype} x {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def _convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Broadcast a scalar, or change a vector's float width."""
    if not isinstance(target, VectorType):
        return context.cast(builder, value, source, target)
    wanted = context.get_value_type(target)
    if isinstance(source, VectorType):
        if source == target:
            return value
        return (builder.fpext if target.dtype == types.float64 else builder.fptrunc)(value, wanted)
    index = ir.IntType(32)
    first = builder.insert_element(wanted(ir.Undefined), context.cast(builder, value, source, target.dtype), index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, target.lanes)(None))


def _common(*operands: Any) -> Any:
    return next((operand for operand in operands if isinstance(operand, VectorType)), None)


def _call_llvm(builder: Any, name: str, value: Any, returns: Any = None) -> Any:
    """Call one of LLVM's unary intrinsics on a scalar or a vector."""
    kind = value.type
    suffix = f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name
    signature = ir.FunctionType(returns or kind, [kind])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), [value])


def _operands(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    vector = _common(*signature.args)
    return [_convert(context, builder, value, kind, vector) for value, kind in zip(args, signature.args, strict=True)]


def _define_operator(operations: tuple[Any, ...], instruction: str) -> None:
    class Typing(AbstractTemplate):
        def generic(self, args: Any, kws: Any) -> Any:
            vector = _common(*args)
            return vector(*args) if vector else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*_operands(context, builder, signature, args), flags=["contract"])

    for operation in operations:
        infer_global(operation)(Typing)
        for pair in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
            lower_builtin(operation, *pair)(lower)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv, operator.itruediv), "fdiv")


def compiled_in(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Declare a function that writes its own LLVM instructions."""
    return intrinsic(prefer_literal=True)(typer)


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, lanes: int) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = context.get_value_type(VectorType(array_type.dtype, lanes))
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


@compiled_in
def load(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """`lanes` values of a contiguous array, from a flat offset. Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, args[0], args[1], lanes.literal_value), align=4)

    return VectorType(array.dtype, lanes.literal_value)(array, types.intp, lanes), generate


@compiled_in
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write a vector at a flat offset of a contiguous array, in the array's float width."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value = _convert(context, builder, args[2], vector, VectorType(array.dtype, vector.lanes))
        builder.store(value, _address(context, builder, array, args[0], args[1], vector.lanes), align=4)

    return types.void(array, types.intp, vector), generate


def _conversion(source: Any, target: Any) -> Callable[..., Any]:
    return lambda context, builder, signature, args: _convert(context, builder, args[0], source, target)


@compiled_in
def splat(typing: Any, value: Any, like: Any, lanes: Any) -> Any:
    """A vector that repeats a scalar, in the float width of the array `like`."""
    vector = VectorType(like.dtype, lanes.literal_value)
    return vector(value, like, lanes), _conversion(value, vector)


@compiled_in
def cast(typing: Any, vector: Any, like: Any) -> Any:
    """A vector in the float width of the array `like`."""
    target = VectorType(like.dtype, vector.lanes)
    return target(vector, like), _conversion(vector, target)


@compiled_in
def widen(typing: Any, vector: Any) -> Any:
    """A vector in float64."""
    target = VectorType(types.float64, vector.lanes)
    return target(vector), _conversion(vector, target)


@compiled_in
def maximum(typing: Any, left: Any, right: Any) -> Any:
    """The larger of each pair of lanes; `right` where either is NaN."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, second = _operands(context, builder, signature, args)
        return builder.select(builder.fcmp_ordered(">", first, second), first, second)

    return _common(left, right)(left, right), generate


@compiled_in
def lanes_above(typing: Any, left: Any, right: Any) -> Any:
    """An integer with a bit set for each lane in which `left > right`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = builder.fcmp_ordered(">", *_operands(context, builder, signature, args))
        return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))

    return types.int64(left, right), generate


@inlined
def any_above(left: Any, right: Any) -> bool:
    return lanes_above(left, right) != 0


@compiled_in
def trailing_zeros(typing: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(1))


@compiled_in
def highest_lane(typing: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call_llvm(builder, "vector.reduce.fmax", args[0], args[0].type.element)

    return vector.dtype(vector), generate


@compiled_in
def absolute(typing: Any, vector: Any) -> Any:
    return vector(vector), lambda context, builder, signature, args: _call_llvm(builder, "fabs", args[0])


@compiled_in
def sqrt(typing: Any, vector: Any) -> Any:
    return vector(vector), lambda context, builder, signature, args: _call_llvm(builder, "sqrt", args[0])


@compiled_in
def inverse_sqrt(typing: Any, vector: Any) -> Any:
    """For positive finite lanes. In float32 LLVM may refine the processor's estimate, which spares the divider."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        root = _call_llvm(builder, "sqrt", args[0])
        root.fastmath.add("fast")
        return builder.fdiv(args[0].type([1.0] * vector.lanes), root, flags=["fast"])

    return vector(vector), generate
