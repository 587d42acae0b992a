"""Utilities that emit LLVM IR, on llvmlite's public interface.

Each `emit_*` function appends instructions at the position of `builder`, and returns their result.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

I1 = ir.IntType(1)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
ELEMENT_ALIGNMENT = 4  # bytes; a vector may start at any element of an array
_AVX512_FLOAT_LANES = {"f32": 16, "f64": 8}

# Arguments of `llvm.prefetch`.
_PREFETCH_FOR_READING = I32(0)
_PREFETCH_DATA_CACHE = I32(1)
_PREFETCH_LOCALITY_BY_CACHE_LEVEL = {1: I32(3), 2: I32(2)}


def get_or_declare_function(module: ir.Module, signature: ir.FunctionType, name: str) -> Any:
    """Return the function of `module` called `name`, declaring it if there is none."""
    if name in module.globals:
        return module.globals[name]
    return ir.Function(module, signature, name)


def emit_call(builder: ir.IRBuilder, name: str, return_type: ir.Type, *args: ir.Value) -> ir.Value:
    """Call the function or LLVM intrinsic called `name`."""
    signature = ir.FunctionType(return_type, [arg.type for arg in args])
    return builder.call(get_or_declare_function(builder.module, signature, name), args)


def emit_variable(builder: ir.IRBuilder, initial_value: ir.Value) -> ir.Value:
    """Return a pointer to a new local variable, which is set to `initial_value` here."""
    with builder.goto_entry_block():  # only there can LLVM promote it to a register
        pointer = builder.alloca(initial_value.type)
    builder.store(initial_value, pointer)
    return pointer


@contextmanager
def emit_loop(builder: ir.IRBuilder, count: ir.Value) -> Iterator[ir.Value]:
    """Repeat what the `with` block emits for each index in `range(count)`, and yield that index."""
    entry_block = builder.basic_block
    condition_block = builder.append_basic_block("loop.condition")
    body_block = builder.append_basic_block("loop.body")
    exit_block = builder.append_basic_block("loop.exit")
    builder.branch(condition_block)

    builder.position_at_end(condition_block)
    index = builder.phi(I64)
    index.add_incoming(I64(0), entry_block)
    builder.cbranch(builder.icmp_signed("<", index, count), body_block, exit_block)

    builder.position_at_end(body_block)
    yield index
    index.add_incoming(builder.add(index, I64(1), flags=["nsw"]), builder.basic_block)
    builder.branch(condition_block)
    builder.position_at_end(exit_block)


def create_constant_vector(vector_type: ir.VectorType, value: float) -> ir.Constant:
    """Return a constant with `value` in every lane."""
    return ir.Constant(vector_type, [ir.Constant(vector_type.element, value)] * vector_type.count)


def _create_index_vector(indices: Iterable[int]) -> ir.Constant:
    """Return a constant int32 vector with one lane for each of `indices`."""
    elements = [I32(index) for index in indices]
    return ir.Constant(ir.VectorType(I32, len(elements)), elements)


def _get_intrinsic_suffix(vector_type: ir.VectorType) -> str:
    """Return the part of an LLVM intrinsic's name that selects `vector_type`, such as "v16f32"."""
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"


def emit_lanewise_intrinsic(builder: ir.IRBuilder, name: str, *vectors: ir.Value) -> ir.Value:
    """Apply `llvm.<name>`, such as "sqrt" or "fmuladd", to each lane of `vectors`."""
    vector_type = vectors[0].type
    full_name = f"llvm.{name}.{_get_intrinsic_suffix(vector_type)}"
    return emit_call(builder, full_name, vector_type, *vectors)


def emit_shuffle(
    builder: ir.IRBuilder, a: ir.Value, b: ir.Value, lane_indices: Iterable[int]
) -> ir.Value:
    """Return a vector of the lanes `lane_indices` of `a` and `b` concatenated."""
    return builder.shuffle_vector(a, b, _create_index_vector(lane_indices))


def emit_broadcast(builder: ir.IRBuilder, scalar: ir.Value, lane_count: int) -> ir.Value:
    """Return a vector with `scalar` in every lane."""
    undefined = ir.VectorType(scalar.type, lane_count)(ir.Undefined)
    vector = builder.insert_element(undefined, scalar, I32(0))
    return emit_shuffle(builder, vector, vector, [0] * lane_count)


def emit_maximum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """Return the larger of `a` and `b` in each lane, or `b` where either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def emit_prefix_mask(builder: ir.IRBuilder, count: ir.Value, lane_count: int) -> ir.Value:
    """Return a mask that is true in the first `count` lanes. `count` may be out of range."""
    limits = emit_broadcast(builder, builder.trunc(count, I32), lane_count)
    return builder.icmp_signed("<", _create_index_vector(range(lane_count)), limits)


def _branch_on_full_vector(
    builder: ir.IRBuilder, count: ir.Value, vector_type: ir.VectorType
) -> Any:
    """Return an `if_else` context that chooses between a plain and a masked memory access.

    The plain one is used if `count` covers every lane, except with AVX-512, whose masks are free.
    """
    if vector_type.count == _AVX512_FLOAT_LANES[vector_type.element.intrinsic_name]:
        return builder.if_else(I1(0), likely=True)
    return builder.if_else(builder.icmp_signed(">=", count, I64(vector_type.count)), likely=True)


def emit_partial_load(
    builder: ir.IRBuilder, vector_type: ir.VectorType, pointer: ir.Value, count: ir.Value
) -> ir.Value:
    """Load the first `count` lanes of a vector from `pointer`. The other lanes are zero."""
    pointer = builder.bitcast(pointer, vector_type.as_pointer())
    zeros = create_constant_vector(vector_type, 0)
    result = emit_variable(builder, zeros)
    with _branch_on_full_vector(builder, count, vector_type) as (if_full, if_partial):
        with if_full:
            builder.store(builder.load(pointer, align=ELEMENT_ALIGNMENT), result)
        with if_partial:
            name = f"llvm.masked.load.{_get_intrinsic_suffix(vector_type)}.p0"
            mask = emit_prefix_mask(builder, count, vector_type.count)
            args = pointer, I32(ELEMENT_ALIGNMENT), mask, zeros
            builder.store(emit_call(builder, name, vector_type, *args), result)
    return builder.load(result)


def emit_partial_store(
    builder: ir.IRBuilder, vector: ir.Value, pointer: ir.Value, count: ir.Value
) -> None:
    """Store the first `count` lanes of `vector` at `pointer`."""
    pointer = builder.bitcast(pointer, vector.type.as_pointer())
    with _branch_on_full_vector(builder, count, vector.type) as (if_full, if_partial):
        with if_full:
            builder.store(vector, pointer, align=ELEMENT_ALIGNMENT)
        with if_partial:
            name = f"llvm.masked.store.{_get_intrinsic_suffix(vector.type)}.p0"
            mask = emit_prefix_mask(builder, count, vector.type.count)
            emit_call(builder, name, ir.VoidType(), vector, pointer, I32(ELEMENT_ALIGNMENT), mask)


def emit_prefetch(builder: ir.IRBuilder, pointer: ir.Value, cache_level: int = 1) -> None:
    """Start fetching the cache line at `pointer`, which need not be valid, into a data cache."""
    byte_pointer = builder.bitcast(pointer, ir.IntType(8).as_pointer())
    locality = _PREFETCH_LOCALITY_BY_CACHE_LEVEL[cache_level]
    args = byte_pointer, _PREFETCH_FOR_READING, locality, _PREFETCH_DATA_CACHE
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), *args)
