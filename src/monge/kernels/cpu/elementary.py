"""Polynomial `exp` and `log` for scalars and vectors of either width. The C library's do not vectorise."""

import math
from typing import Any

import numpy as np
from llvmlite import ir

from monge.kernels.cpu.simd import VectorType, compiled_in

LN2 = math.log(2)
# ln 2 as two parts, of which the first times any exponent is exact.
LN2_HIGH, LN2_LOW = 0.693359375, -2.1219444005469058e-4


def _interpolate(series: list[float], low: float, high: float, degree: int) -> list[float]:
    """Shorten a power series to the given degree, near-optimally on [low, high]."""
    polynomial = np.polynomial.Polynomial
    chebyshev = polynomial(series).convert(domain=[low, high], kind=np.polynomial.Chebyshev)
    return list(chebyshev.cutdeg(degree).convert(kind=polynomial).coef)


class _Emitter:
    """Writes arithmetic on one LLVM float type, scalar or vector."""

    def __init__(self, builder: Any, kind: Any) -> None:
        self.builder, self.kind = builder, kind
        self.lanes = kind.count if isinstance(kind, ir.VectorType) else 0
        self.wide = isinstance(kind.element if self.lanes else kind, ir.DoubleType)
        self.mantissa, self.bias = (52, 1023) if self.wide else (23, 127)
        integer = ir.IntType(64 if self.wide else 32)
        self.integer = ir.VectorType(integer, self.lanes) if self.lanes else integer

    def real(self, value: Any) -> Any:
        if isinstance(value, ir.Value):
            return value
        return self.kind([float(value)] * self.lanes if self.lanes else float(value))

    def whole(self, value: int) -> Any:
        return self.integer([value] * self.lanes if self.lanes else value)

    def bits(self, value: Any) -> Any:
        return self.builder.bitcast(value, self.integer)

    def from_bits(self, value: Any) -> Any:
        return self.builder.bitcast(value, self.kind)

    def add(self, left: Any, right: Any) -> Any:
        # The flag is explicit, or Numba would add the caller's `reassoc` and undo the rounding below.
        return self.builder.fadd(self.real(left), self.real(right), flags=["contract"])

    def multiply(self, left: Any, right: Any) -> Any:
        return self.builder.fmul(self.real(left), self.real(right), flags=["contract"])

    def fma(self, left: Any, right: Any, addend: Any) -> Any:
        return self.add(self.multiply(left, right), addend)

    def choose(self, left: Any, comparison: str, right: Any, then: Any, otherwise: Any) -> Any:
        test = self.builder.fcmp_ordered(comparison, left, self.real(right), flags=["nsz"])
        return self.builder.select(test, self.real(then), self.real(otherwise))

    def polynomial(self, x: Any, coefficients: list[float]) -> Any:
        """Estrin's scheme. Horner's is one long chain, on which the processor would wait."""
        terms: list[Any] = coefficients
        while len(terms) > 1:
            pairs = [self.fma(high, x, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
            terms, x = pairs + terms[2 * len(pairs) :], self.multiply(x, x)
        return terms[0]


def _emit_exp(builder: Any, x: Any, kind: Any) -> Any:
    """exp(x) as `kind`. The range is reduced in the width of x, so narrowing costs no accuracy."""
    source, target = _Emitter(builder, x.type), _Emitter(builder, kind)
    lowest, highest = -target.bias * LN2, target.bias * LN2
    x = source.choose(x, ">", lowest, x, lowest)
    x = source.choose(x, "<", highest, x, highest)
    # Adding this constant rounds to an integer and leaves the biased exponent in the low bits.
    rounder = 1.5 * 2**source.mantissa + target.bias
    rounded = source.fma(x, 1 / LN2, rounder)
    exponent, bits = source.add(rounded, -rounder), source.bits(rounded)
    if source.wide == target.wide:
        rest = source.fma(exponent, -LN2_LOW, source.fma(exponent, -LN2_HIGH, x))
    else:
        rest, bits = builder.fptrunc(source.fma(exponent, -LN2, x), kind), builder.trunc(bits, target.integer)
    tail = _interpolate([1 / math.factorial(k + 1) for k in range(18)], -LN2 / 2, LN2 / 2, 10 if target.wide else 5)
    power_of_two = target.from_bits(builder.shl(bits, target.whole(target.mantissa)))
    return target.fma(target.polynomial(rest, tail), target.multiply(rest, power_of_two), power_of_two)


@compiled_in
def exp(typing: Any, x: Any) -> Any:
    """exp(x). It gives 0 on underflow and for NaN (such as -inf + inf), and saturates instead of overflowing."""
    return x(x), lambda context, builder, signature, args: _emit_exp(builder, args[0], args[0].type)


@compiled_in
def exp_as(typing: Any, x: Any, like: Any) -> Any:
    """`exp` of a float64 scalar or vector, in the float width of the array `like`."""
    result = VectorType(like.dtype, x.lanes) if isinstance(x, VectorType) else like.dtype

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_exp(builder, args[0], context.get_value_type(result))

    return result(x, like), generate


@compiled_in
def rough_exp2(typing: Any, x: Any) -> Any:
    """2 ** x to within 3e-7, for float32 x under 127. It takes half the instructions of `exp`, and never gives 0."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit, rounder = _Emitter(builder, args[0].type), 1.5 * 2**23
        x = emit.choose(args[0], ">", -120, args[0], -120)
        rounded = emit.add(x, rounder)
        rest = builder.fsub(x, emit.add(rounded, -rounder), flags=["contract"])
        *lower, value = _interpolate([LN2**k / math.factorial(k) for k in range(12)], -0.5, 0.5, 5)
        for coefficient in reversed(lower):
            value = emit.fma(value, rest, coefficient)
        return emit.from_bits(builder.add(emit.bits(value), builder.shl(emit.bits(rounded), emit.whole(23))))

    return x(x), generate


@compiled_in
def log(typing: Any, x: Any) -> Any:
    """log(x) for finite x; -inf at zero and below."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit = _Emitter(builder, args[0].type)
        real, integer = (np.float64, np.int64) if emit.wide else (np.float32, np.int32)
        one, root_half, carrier = (int(real(v).view(integer)) for v in (1, math.sqrt(0.5), 2.0**emit.mantissa))
        # Split x into 2**exponent times a mantissa between sqrt(1/2) and sqrt(2).
        shifted = builder.add(emit.bits(args[0]), emit.whole(one - root_half))
        biased = builder.lshr(shifted, emit.whole(emit.mantissa))
        exponent = emit.add(emit.from_bits(builder.or_(biased, emit.whole(carrier))), -(2.0**emit.mantissa + emit.bias))
        fraction = builder.and_(shifted, emit.whole(2**emit.mantissa - 1))
        mantissa = emit.from_bits(builder.add(fraction, emit.whole(root_half)))
        # log m = 2 artanh s
        s = builder.fdiv(emit.add(mantissa, -1), emit.add(mantissa, 1), flags=["contract"])
        series = _interpolate([2 / (2 * k + 1) for k in range(14)], 0, 0.0295, 7 if emit.wide else 3)
        value = emit.fma(exponent, LN2, emit.multiply(s, emit.polynomial(emit.multiply(s, s), series)))
        return emit.choose(args[0], ">", 0, value, -math.inf)

    return x(x), generate
