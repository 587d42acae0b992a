"""A vector type for Numba, as wide as the processor's registers.

`+ - * /` and the functions of `maths.py` work on it, so scalar code becomes vector code when it is
given vectors. Nothing is left to the auto-vectoriser, which gives up on loops over many arrays and
cannot vectorise `exp`.

Only kernels can call an `@intrinsic`. Its Python body receives the Numba *types* of the arguments,
and returns a signature and a function that emits the LLVM IR. Arrays are contiguous matrices.
"""

import operator
import platform
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    overload,
    register_model,
    type_callable,
)

from .. import maths
from ..jit.decorators import rename_closure
from .llvm_ir import (
    I32,
    I64,
    create_constant_vector,
    emit_broadcast,
    emit_maximum,
    emit_partial_load,
    emit_partial_store,
    emit_prefetch,
    emit_prefix_mask,
    emit_shuffle,
    emit_variable,
)
from .vector_maths import emit_exp, emit_flush, emit_sqrt


def _detect_cpu_features() -> frozenset[str]:
    """Return the features that Numba compiles for, in LLVM's notation, such as "+avx2"."""
    if numba.config.CPU_FEATURES is not None:
        return frozenset(numba.config.CPU_FEATURES.split(","))
    try:
        features = binding.get_host_cpu_features().flatten().split(",")
    except RuntimeError:  # LLVM cannot list them on every system
        return frozenset()
    if not numba.config.ENABLE_AVX:
        features = [feature for feature in features if not feature.startswith("+avx")]
    return frozenset(features)


def _get_vector_bytes(features: frozenset[str]) -> int:
    """Return the width of the vector registers: AVX-512's, AVX's, or else SSE's and NEON's."""
    if "+avx512f" in features:
        return 64
    return 32 if "+avx" in features else 16


CPU_FEATURES = _detect_cpu_features()
VECTOR_BYTES = _get_vector_bytes(CPU_FEATURES)
CACHE_LINE_BYTES = 64
HAS_AVX512 = "+avx512f" in CPU_FEATURES
HAS_BF16 = HAS_AVX512 and "+avx512bf16" in CPU_FEATURES
IS_AMD = "+sse4a" in CPU_FEATURES  # no other maker has it
# Every AArch64 has NEON, though on some systems LLVM lists no features.
_HAS_NEON = platform.machine().lower() in ("aarch64", "arm64")
REGISTER_COUNT = 32 if HAS_AVX512 or _HAS_NEON else 16

_BF16_BITS = 16  # a bf16 is the high half of a float32
_BF16_ROUNDING_OFFSET = 1 << (_BF16_BITS - 1)


class Vector(types.Type):
    """The Numba type of one register's worth of float32 or float64 values."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        self.lane_count = 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype})")

    @property
    def llvm_type(self) -> ir.VectorType:
        element_type = ir.FloatType() if self.dtype == types.float32 else ir.DoubleType()
        return ir.VectorType(element_type, self.lane_count)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    """Represents a `Vector` as an LLVM vector."""

    def __init__(self, manager: Any, vector_type: Vector) -> None:
        super().__init__(manager, vector_type, vector_type.llvm_type)


def emit_element_pointer(
    context: Any,
    builder: ir.IRBuilder,
    array_type: types.Array,
    array_value: ir.Value,
    row: ir.Value,
    column: ir.Value,
    count: ir.Value,
) -> ir.Value:
    """Return `&array[row, column]`.

    With `NUMBA_BOUNDSCHECK=1`, the code raises `IndexError` unless that row has `count` elements
    from there on. A `count` of 0 or less checks nothing.
    """
    array = context.make_array(array_type)(context, builder, array_value)
    row_count = builder.extract_value(array.shape, 0)
    width = builder.extract_value(array.shape, 1)
    if numba.config.BOUNDSCHECK:
        with builder.if_then(builder.icmp_signed(">", count, I64(0))):
            last_column = builder.add(column, builder.sub(count, I64(1)))
            for index, size in (row, row_count), (column, width), (last_column, width):
                # The comparison is unsigned, so that it also catches a negative index.
                with builder.if_then(builder.icmp_unsigned(">=", index, size)):
                    context.call_conv.return_user_exc(builder, IndexError, ("out of bounds",))
    return builder.gep(array.data, [builder.add(builder.mul(row, width), column)])


def _emit_minimum(builder: ir.IRBuilder, count: ir.Value, limit: int) -> ir.Value:
    """Emit the signed minimum of the int64 `count` and the constant `limit`."""
    return builder.select(builder.icmp_signed("<", count, I64(limit)), count, I64(limit))


@intrinsic
def get_lane_count(_typing_context: Any, array: Any) -> Any:
    """Return how many of `array`'s elements fill a vector, as a compile-time constant."""
    return types.int64(array), lambda *_: I64(Vector(array.dtype).lane_count)


@intrinsic
def load_vector(_typing_context: Any, array: Any, row: Any, column: Any, count: Any) -> Any:
    """Return a vector of up to `count` elements from `array[row, column]` on, padded with zeros.

    With a `count` of 0 or less, it is all zeros and no memory is read.
    """
    vector_type = Vector(array.dtype)

    def emit_load(context: Any, builder: ir.IRBuilder, _signature: Any, args: Any) -> ir.Value:
        """Emit the load, for `args` (array, row, column, count)."""
        *element, count = args
        used_count = _emit_minimum(builder, count, vector_type.lane_count)
        pointer = emit_element_pointer(context, builder, array, *element, count=used_count)
        result = emit_variable(builder, create_constant_vector(vector_type.llvm_type, 0))
        # A load with an empty mask is not free: on a page that was never touched it is very slow.
        with builder.if_then(builder.icmp_signed(">", count, I64(0)), likely=True):
            builder.store(emit_partial_load(builder, vector_type.llvm_type, pointer, count), result)
        return builder.load(result)

    return vector_type(array, types.int64, types.int64, types.int64), emit_load


@intrinsic
def store_vector(
    _typing_context: Any, array: Any, row: Any, column: Any, count: Any, vector: Any
) -> Any:
    """Store up to `count` lanes of `vector` from `array[row, column]` on."""
    vector_type = Vector(array.dtype)

    def emit_store(context: Any, builder: ir.IRBuilder, _signature: Any, args: Any) -> None:
        """Emit the store, for `args` (array, row, column, count, vector)."""
        *element, count, vector = args
        used_count = _emit_minimum(builder, count, vector_type.lane_count)
        pointer = emit_element_pointer(context, builder, array, *element, count=used_count)
        emit_partial_store(builder, vector, pointer, count)

    return types.void(array, types.int64, types.int64, types.int64, vector_type), emit_store


@intrinsic
def prefetch_element(_typing_context: Any, array: Any, row: Any, column: Any) -> Any:
    """Start fetching `array[row, column]`, which need not exist, into the second-level cache."""

    def emit_hint(context: Any, builder: ir.IRBuilder, _signature: Any, args: Any) -> None:
        """Emit the prefetch, for `args` (array, row, column), with no bounds check."""
        pointer = emit_element_pointer(context, builder, array, *args, count=I64(0))
        emit_prefetch(builder, pointer, cache_level=2)

    return types.void(array, types.int64, types.int64), emit_hint


@intrinsic
def pad_lanes(_typing_context: Any, vector: Any, count: Any, padding: Any) -> Any:
    """Return the first `count` lanes of `vector`, with the scalar `padding` in the others."""
    lane_count = vector.lane_count

    def emit_select(_context: Any, builder: ir.IRBuilder, _signature: Any, args: Any) -> ir.Value:
        vector, count, padding = args
        mask = emit_prefix_mask(builder, count, lane_count)
        return builder.select(mask, vector, emit_broadcast(builder, padding, lane_count))

    return vector(vector, types.int64, vector.dtype), emit_select


def _emit_reduction(
    builder: ir.IRBuilder, vector: ir.Value, combine: Callable[..., ir.Value]
) -> ir.Value:
    """Reduce `vector` to a scalar, by repeatedly applying `combine` to its two halves."""
    while vector.type.count > 1:
        half_count = vector.type.count // 2
        low = emit_shuffle(builder, vector, vector, range(half_count))
        high = emit_shuffle(builder, vector, vector, range(half_count, 2 * half_count))
        vector = combine(builder, low, high)
    return builder.extract_element(vector, I32(0))


@intrinsic
def reduce_sum(_typing_context: Any, vector: Any) -> Any:
    """Return the sum of the lanes of `vector`."""

    def emit_sum(_context: Any, builder: ir.IRBuilder, _signature: Any, args: Any) -> ir.Value:
        return _emit_reduction(builder, args[0], ir.IRBuilder.fadd)

    return vector.dtype(vector), emit_sum


@intrinsic
def reduce_max(_typing_context: Any, vector: Any) -> Any:
    """Return the largest lane of `vector`."""

    def emit_max(_context: Any, builder: ir.IRBuilder, _signature: Any, args: Any) -> ir.Value:
        return _emit_reduction(builder, args[0], emit_maximum)

    return vector.dtype(vector), emit_max


@intrinsic
def select_larger(_typing_context: Any, a: Any, b: Any) -> Any:
    """Return the larger of the vectors `a` and `b` in each lane."""
    return a(a, a), lambda _context, builder, _signature, args: emit_maximum(builder, *args)


@intrinsic
def split_even_and_odd(_typing_context: Any, a: Any, b: Any) -> Any:
    """Return the even lanes of the vectors `a` and `b` concatenated, and the odd lanes."""
    pair_type = types.UniTuple(a, 2)
    total_lane_count = 2 * a.lane_count

    def emit_split(context: Any, builder: ir.IRBuilder, _signature: Any, args: Any) -> ir.Value:
        a, b = args
        even = emit_shuffle(builder, a, b, range(0, total_lane_count, 2))
        odd = emit_shuffle(builder, a, b, range(1, total_lane_count, 2))
        return context.make_tuple(builder, pair_type, [even, odd])

    return pair_type(a, a), emit_split


@intrinsic
def pack_bf16_pairs(_typing_context: Any, low: Any, high: Any) -> Any:
    """Round two float32 vectors to bf16, and return them as the halves of each lane of one."""
    vector_type = low

    def emit_pairs(_context: Any, builder: ir.IRBuilder, _signature: Any, args: Any) -> ir.Value:
        """Emit 32-bit lanes with the rounded top 16 bits of `high` above those of `low`."""
        low, high = args
        if vector_type.dtype != types.float32:  # compiled for float64 too, but never reached
            return low
        bits_type = ir.VectorType(I32, vector_type.lane_count)
        rounding_offset = create_constant_vector(bits_type, _BF16_ROUNDING_OFFSET)
        low_bits = builder.add(builder.bitcast(low, bits_type), rounding_offset)
        high_bits = builder.add(builder.bitcast(high, bits_type), rounding_offset)
        low_half = builder.lshr(low_bits, create_constant_vector(bits_type, _BF16_BITS))
        high_half = builder.and_(high_bits, create_constant_vector(bits_type, -1 << _BF16_BITS))
        return builder.bitcast(builder.or_(low_half, high_half), vector_type.llvm_type)

    return vector_type(vector_type, vector_type), emit_pairs


def _register_vector_function(function: Any, emit_function: Callable[..., ir.Value]) -> None:
    """Overload the unary `function` for vectors, with the IR of `emit_function(builder, x)`."""

    @intrinsic
    def apply_to_vector(_typing_context: Any, x: Any) -> Any:
        """Return the signature (vector to vector) and the code generator of `function`."""
        return x(x), lambda _context, builder, _signature, args: emit_function(builder, *args)

    implementation = rename_closure(f"vector_{function.__name__}", lambda x: apply_to_vector(x))
    overload(function)(lambda x: implementation if isinstance(x, Vector) else None)


def _infer_operator_type(a: Any, b: Any) -> Any:
    """Return the type of `a op b` for equal vector types or a vector and a float, else None."""
    if not all(isinstance(operand, Vector | types.Float) for operand in (a, b)):
        return None
    vector_types = {operand for operand in (a, b) if isinstance(operand, Vector)}
    return vector_types.pop() if len(vector_types) == 1 else None


def _register_vector_operator(function: Any, instruction: str) -> None:
    """Make the binary operator `function` work on vectors, as the LLVM `instruction`.

    A scalar operand is converted to the vector's element type, and broadcast.
    """

    def emit_operation(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        """Emit `instruction` on the two operands `args`, broadcasting one that is a scalar."""
        vector_type = signature.return_type
        operands = []
        for operand, operand_type in zip(args, signature.args, strict=True):
            if operand_type != vector_type:
                scalar = context.cast(builder, operand, operand_type, vector_type.dtype)
                operand = emit_broadcast(builder, scalar, vector_type.lane_count)
            operands.append(operand)
        return getattr(builder, instruction)(*operands)

    type_callable(function)(lambda _typing_context: _infer_operator_type)
    for operand_types in (Vector, Vector), (Vector, types.Float), (types.Float, Vector):
        lower_builtin(function, *operand_types)(emit_operation)


_register_vector_function(maths.exp, emit_exp)
_register_vector_function(maths.sqrt, emit_sqrt)
_register_vector_function(maths.flush, emit_flush)
_register_vector_operator(operator.add, "fadd")
_register_vector_operator(operator.sub, "fsub")
_register_vector_operator(operator.mul, "fmul")
_register_vector_operator(operator.truediv, "fdiv")
