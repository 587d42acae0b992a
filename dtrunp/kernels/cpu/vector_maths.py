"""LLVM IR for the functions of `maths.py` on vectors. `simd.py` registers them with Numba."""

import math

from llvmlite import ir

from ..maths import NEGLIGIBLE
from .llvm_ir import I32, create_constant_vector, emit_lanewise_intrinsic, emit_maximum

_MAX_EXP_ARGUMENT = 60
_EXP_SERIES_DEGREE = 6
_FLOAT32_MANTISSA_BITS = 23
_FLOAT32_EXPONENT_BIAS = 127
# Adding this to a float32 rounds it to an integer n, and leaves n plus the bias in the low bits.
_ROUNDING_CONSTANT = 1.5 * 2**_FLOAT32_MANTISSA_BITS + _FLOAT32_EXPONENT_BIAS
_LN2_HIGH_PART = 355 / 512  # ln 2 to so few bits that n times it is exact


def _emit_multiply_add(builder: ir.IRBuilder, a: ir.Value, b: object, c: object) -> ir.Value:
    """Return `a * b + c` for a vector `a`. `b` and `c` are vectors or Python floats."""
    operands = [
        create_constant_vector(a.type, operand) if isinstance(operand, float) else operand
        for operand in (a, b, c)
    ]
    return emit_lanewise_intrinsic(builder, "fmuladd", *operands)


def _emit_clamp(builder: ir.IRBuilder, x: ir.Value, limit: float) -> ir.Value:
    """Return `x` limited to ±`limit`. NaN stays NaN."""
    x = emit_maximum(builder, create_constant_vector(x.type, -limit), x)
    upper_limit = create_constant_vector(x.type, limit)
    return builder.select(builder.fcmp_ordered("<", upper_limit, x), upper_limit, x)


def emit_exp(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """Return exp(x) as 2^n * exp(x - n ln 2), the second factor by its series to the sixth power.

    float32 saturates outside ±60 and has a relative error under 4e-7 inside; NaN stays NaN.
    float64 uses the C library's `exp` instead.
    """
    vector_type = x.type
    if vector_type.element != ir.FloatType():
        return emit_lanewise_intrinsic(builder, "exp", x)

    x = _emit_clamp(builder, x, _MAX_EXP_ARGUMENT)
    offset_n = _emit_multiply_add(builder, x, 1 / math.log(2), _ROUNDING_CONSTANT)
    n = builder.fsub(offset_n, create_constant_vector(vector_type, _ROUNDING_CONSTANT))
    remainder = _emit_multiply_add(builder, n, -_LN2_HIGH_PART, x)
    remainder = _emit_multiply_add(builder, n, _LN2_HIGH_PART - math.log(2), remainder)

    series = create_constant_vector(vector_type, 1 / math.factorial(_EXP_SERIES_DEGREE))
    for power in reversed(range(_EXP_SERIES_DEGREE)):  # Horner's rule
        series = _emit_multiply_add(builder, series, remainder, 1 / math.factorial(power))

    # Shifting the biased n into the exponent field gives 2^n.
    integer_type = ir.VectorType(I32, vector_type.count)
    shift = create_constant_vector(integer_type, _FLOAT32_MANTISSA_BITS)
    power_of_two = builder.shl(builder.bitcast(offset_n, integer_type), shift)
    return builder.fmul(series, builder.bitcast(power_of_two, vector_type))


def emit_sqrt(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """Return the square root of each lane."""
    return emit_lanewise_intrinsic(builder, "sqrt", x)


def emit_flush(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """Return `x` with zero in the lanes whose magnitude is below `NEGLIGIBLE`."""
    magnitude = emit_lanewise_intrinsic(builder, "fabs", x)
    limit = create_constant_vector(x.type, float(NEGLIGIBLE))
    is_negligible = builder.fcmp_ordered("<", magnitude, limit)
    return builder.select(is_negligible, create_constant_vector(x.type, 0), x)
