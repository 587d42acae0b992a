"""The register tile: a few rows by two vectors of a matrix product, accumulated in registers.

The inner dimension is counted in *words*. A word is one float or, with bf16, two neighbours along
the inner dimension. The right operand is packed in *panels*, each two vectors wide and laid out
word after word, so that the tile reads it sequentially.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from . import simd
from .llvm_ir import (
    ELEMENT_ALIGNMENT,
    I1,
    I64,
    create_constant_vector,
    emit_broadcast,
    emit_call,
    emit_lanewise_intrinsic,
    emit_loop,
    emit_partial_load,
    emit_partial_store,
    emit_prefetch,
    emit_variable,
    get_or_declare_function,
)


class TileShape(NamedTuple):
    """The size of the block of the result that one variant of the tile computes."""

    row_count: int
    vector_count: int


VECTORS_PER_PANEL = 2
# Two accumulators a row leave some of 32 registers (AVX-512, NEON), or of 16, for the operands.
TILE_HEIGHT = 8 if simd.REGISTER_COUNT == 32 else 6
# The first that fits is used.
_TILE_SHAPES = (
    TileShape(TILE_HEIGHT, 1),
    TileShape(TILE_HEIGHT, 2),
    TileShape(4, 2),
    TileShape(2, 2),
    TileShape(1, 2),
)
# Intel's processors stall on operands from the second-level cache. AMD's do not.
_SHOULD_PREFETCH_OPERANDS = simd.HAS_AVX512 and not simd.IS_AMD
_PREFETCH_DISTANCE_WORDS = 16


class _TileArguments(NamedTuple):
    """The LLVM arguments of the tile function, which `multiply_tile` documents."""

    out: ir.Value
    out_stride: ir.Value
    a: ir.Value
    a_row_stride: ir.Value
    a_word_stride: ir.Value
    b_panel: ir.Value
    word_count: ir.Value
    max_row_count: ir.Value
    width: ir.Value
    addend: ir.Value
    addend_stride: ir.Value
    addend_width: ir.Value
    use_bf16: ir.Value


def _list_parameter_types(pointer: Any, integer: Any, boolean: Any) -> _TileArguments:
    """Return the type of each of the tile's parameters, in either LLVM's or Numba's types."""
    return _TileArguments(
        out=pointer,
        out_stride=integer,
        a=pointer,
        a_row_stride=integer,
        a_word_stride=integer,
        b_panel=pointer,
        word_count=integer,
        max_row_count=integer,
        width=integer,
        addend=pointer,
        addend_stride=integer,
        addend_width=integer,
        use_bf16=boolean,
    )


class _BFloatType(ir.Type):
    """LLVM's `bfloat`, which llvmlite lacks."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloatType)

    def __hash__(self) -> int:
        return hash(_BFloatType)


class _TileEmitter:
    """Emits the variant of the tile function for one shape and precision."""

    def __init__(
        self, builder: ir.IRBuilder, vector_type: ir.VectorType, shape: TileShape, use_bf16: bool
    ) -> None:
        """Prepare to emit at `builder`, which is positioned inside the tile function.

        `_rows` and `_columns` are the offsets, in the result's block, of the accumulator vectors.
        """
        self._builder = builder
        self._vector_type = vector_type
        self._use_bf16 = use_bf16
        self._args = _TileArguments(*builder.function.args)
        self._rows = range(shape.row_count)
        self._columns = [index * vector_type.count for index in range(shape.vector_count)]
        self._panel_width = I64(VECTORS_PER_PANEL * vector_type.count)

    def emit_tile(self) -> None:
        """Emit code that stores one block of `out = addend + a @ b`, and returns its row count.

        Each vector of the block is summed in a register, over the whole inner dimension.
        """
        builder = self._builder
        args = self._args
        zeros = create_constant_vector(self._vector_type, 0)
        accumulators = {
            (row, column): emit_variable(builder, zeros)
            for row in self._rows
            for column in self._columns
        }
        for row, column in accumulators:
            out_pointer = self._emit_pointer(args.out, I64(row), args.out_stride, I64(column))
            emit_prefetch(builder, out_pointer)
        with emit_loop(builder, args.word_count) as word:
            self._emit_outer_product(accumulators, word)
        for (row, column), accumulator in accumulators.items():
            self._emit_result_store(accumulator, I64(row), I64(column))
        builder.ret(I64(len(self._rows)))

    def _emit_pointer(
        self, base: ir.Value, row: ir.Value, stride: ir.Value, column: ir.Value
    ) -> ir.Value:
        """Return `base + row * stride + column`."""
        builder = self._builder
        return builder.gep(base, [builder.add(builder.mul(row, stride), column)])

    def _emit_outer_product(self, accumulators: dict[tuple[int, int], Any], word: ir.Value) -> None:
        """Add `a[row, word] * b[word, column:]` to the accumulator of each (row, column).

        `word` indexes the inner dimension, in floats or bf16 pairs. Each accumulator is a pointer
        to one vector of the result.
        """
        builder = self._builder
        args = self._args
        b_vectors = {}
        for column in self._columns:
            pointer = self._emit_pointer(args.b_panel, word, self._panel_width, I64(column))
            pointer = builder.bitcast(pointer, self._vector_type.as_pointer())
            b_vectors[column] = builder.load(pointer, align=ELEMENT_ALIGNMENT)
        if _SHOULD_PREFETCH_OPERANDS:
            self._emit_operand_prefetch(builder.add(word, I64(_PREFETCH_DISTANCE_WORDS)))
        for row in self._rows:
            word_offset = builder.mul(word, args.a_word_stride)
            pointer = self._emit_pointer(args.a, I64(row), args.a_row_stride, word_offset)
            a_vector = emit_broadcast(builder, builder.load(pointer), self._vector_type.count)
            for column, b_vector in b_vectors.items():
                accumulator = accumulators[row, column]
                total = self._emit_multiply_add(a_vector, b_vector, builder.load(accumulator))
                builder.store(total, accumulator)

    def _emit_operand_prefetch(self, word: ir.Value) -> None:
        """Prefetch index `word` of the inner dimension, in `a`'s first row and in `b_panel`."""
        args = self._args
        emit_prefetch(self._builder, self._emit_pointer(args.a, word, args.a_word_stride, I64(0)))
        vectors_per_line = simd.CACHE_LINE_BYTES // simd.VECTOR_BYTES
        for column in self._columns[::vectors_per_line]:
            pointer = self._emit_pointer(args.b_panel, word, self._panel_width, I64(column))
            emit_prefetch(self._builder, pointer)

    def _emit_multiply_add(self, a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
        """Return `total + a * b`. With bf16, each lane takes the dot product of two pairs."""
        builder = self._builder
        if not self._use_bf16:
            return emit_lanewise_intrinsic(builder, "fmuladd", a, b, total)
        pairs_type = ir.VectorType(_BFloatType(), 2 * self._vector_type.count)
        a_pairs = builder.bitcast(a, pairs_type)
        b_pairs = builder.bitcast(b, pairs_type)
        name = "llvm.x86.avx512bf16.dpbf16ps.512"
        return emit_call(builder, name, total.type, total, a_pairs, b_pairs)

    def _emit_result_store(self, accumulator: ir.Value, row: ir.Value, column: ir.Value) -> None:
        """Emit `out[row, column:] = addend[row, column:] + *accumulator`, for one vector.

        Lanes beyond `addend_width` add nothing, and lanes beyond `width` are not stored.
        """
        builder = self._builder
        args = self._args
        addend_count = builder.sub(args.addend_width, column)
        addend_pointer = self._emit_pointer(args.addend, row, args.addend_stride, column)
        addend = emit_partial_load(builder, self._vector_type, addend_pointer, addend_count)
        result = builder.fadd(addend, builder.load(accumulator))
        out_count = builder.sub(args.width, column)
        out_pointer = self._emit_pointer(args.out, row, args.out_stride, column)
        emit_partial_store(builder, result, out_pointer, out_count)


def define_tile_function(module: ir.Module, vector_type: ir.VectorType) -> ir.Function:
    """Return the tile function of `module` for `vector_type`, defining it on the first call.

    That function computes one block of a matrix product in registers, and returns the block's row
    count (see `multiply_tile`). It branches to the first of `_TILE_SHAPES` that fits its
    `max_row_count` and `width`, in the precision that `use_bf16` selects.
    """
    element_type = vector_type.element
    signature = ir.FunctionType(I64, _list_parameter_types(element_type.as_pointer(), I64, I1))
    name = f"dtrunp_tile_{element_type.intrinsic_name}"
    function = get_or_declare_function(module, signature, name)
    if not function.is_declaration:
        return function
    function.linkage = "linkonce_odr"
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    args = _TileArguments(*function.args)
    for shape in _TILE_SHAPES:
        shape_width = I64(shape.vector_count * vector_type.count)
        has_enough_rows = builder.icmp_signed(">=", args.max_row_count, I64(shape.row_count))
        covers_width = builder.icmp_signed("<=", args.width, shape_width)
        with builder.if_then(builder.and_(has_enough_rows, covers_width)):
            if simd.HAS_BF16 and element_type == ir.FloatType():
                with builder.if_then(args.use_bf16):
                    _TileEmitter(builder, vector_type, shape, use_bf16=True).emit_tile()
            _TileEmitter(builder, vector_type, shape, use_bf16=False).emit_tile()
    builder.unreachable()
    return function


@intrinsic
def get_address(_typing_context: Any, array: Any, row: Any, column: Any, count: Any) -> Any:
    """Return `&array[row, column]`. Bounds checking, if on, covers `count` elements from there."""

    def emit_address(context: Any, builder: ir.IRBuilder, _signature: Any, args: Any) -> ir.Value:
        return simd.emit_element_pointer(context, builder, array, *args)

    pointer_type = types.CPointer(array.dtype)
    return pointer_type(array, types.int64, types.int64, types.int64), emit_address


@intrinsic
def multiply_tile(
    _typing_context: Any,
    out: Any,
    out_stride: Any,
    a: Any,
    a_row_stride: Any,
    a_word_stride: Any,
    b_panel: Any,
    word_count: Any,
    max_row_count: Any,
    width: Any,
    addend: Any,
    addend_stride: Any,
    addend_width: Any,
    use_bf16: Any,
) -> Any:
    """Compute one block of `out = addend + a @ b`, and return the number of rows computed.

    The block has `width` columns, at most a panel's, and as many rows up to `max_row_count` as one
    of the tile's shapes has. The inner dimension is `word_count` words. `out`, `a`, `b_panel` and
    `addend` come from `get_address`, and strides count elements.

    `addend` is read for `addend_width` columns. So a width of 0 adds nothing, a stride of 0 adds a
    bias to every row, and `out` itself accumulates.

    `b_panel` is a panel of `b`: two vectors' worth of columns, stored word after word. A word is
    one float or, with `use_bf16`, two bf16 values that are adjacent in the inner dimension.
    """
    vector_type = simd.Vector(out.dtype).llvm_type

    def emit_tile_call(_context: Any, builder: ir.IRBuilder, _signature: Any, args: Any) -> Any:
        return builder.call(define_tile_function(builder.module, vector_type), args)

    return types.int64(*_list_parameter_types(out, types.int64, types.boolean)), emit_tile_call
