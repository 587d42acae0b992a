"""A Numba type for the address of a named tuple, which implements `pass_by_reference`.

The calling kernel copies the tuple once into its stack frame, as an array of 64-bit words. Fields
follow each other in order, each rounded up to whole words. A marked tuple inside a marked tuple is
stored inline, so a reference to it is just an offset. All other fields are called *leaves*.
"""

import hashlib
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed, lower_cast, lower_getattr_generic
from numba.core.registry import cpu_target
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, models, register_model, unbox

from .references import is_passed_by_reference

_WORD = ir.IntType(64)
_WORD_BYTES = 8


def _hash_type_name(numba_type: Any) -> str:
    """Return a short hash of a type's name, which for a tuple lists the type of every field."""
    return hashlib.sha256(str(numba_type).encode()).hexdigest()[:16]


class TupleReference(types.Type):
    """The address of a read-only copy of a named tuple, in the calling kernel's stack frame."""

    def __init__(self, tuple_type: Any) -> None:
        self.tuple_type = tuple_type
        super().__init__(f"{tuple_type.instance_class.__name__}_{_hash_type_name(tuple_type)}")


def _is_marked_tuple(numba_type: Any) -> bool:
    """Return whether `numba_type` is that of a named tuple marked with `pass_by_reference`."""
    return is_passed_by_reference(getattr(numba_type, "instance_class", None))


def get_argument_type(numba_type: Any) -> Any:
    """Return the type that a helper receives for an argument of type `numba_type`.

    That is a `TupleReference` for a tuple marked with `pass_by_reference`, else the type itself.
    """
    return TupleReference(numba_type) if _is_marked_tuple(numba_type) else numba_type


@cache
def _count_words(numba_type: Any) -> int:
    """Return the number of 64-bit words that a `numba_type` value occupies in the stack frame."""
    if _is_marked_tuple(numba_type):
        return sum(map(_count_words, numba_type))
    context = cpu_target.target_context
    byte_count: int = context.get_abi_sizeof(context.get_value_type(numba_type))
    return (byte_count + _WORD_BYTES - 1) // _WORD_BYTES


def _emit_field_pointer(
    context: Any, builder: ir.IRBuilder, tuple_type: Any, tuple_pointer: ir.Value, index: int
) -> ir.Value:
    """Return the address of field `index` in the copy of a tuple at `tuple_pointer`.

    It is a pointer to 64-bit words if the field is itself a `pass_by_reference` tuple, and
    otherwise a pointer to the field's own type.
    """
    word_offset = sum(map(_count_words, tuple_type.types[:index]))
    pointer = builder.gep(tuple_pointer, [_WORD(word_offset)], inbounds=True)
    field_type = tuple_type[index]
    if _is_marked_tuple(field_type):
        return pointer
    return builder.bitcast(pointer, context.get_value_type(field_type).as_pointer())


@register_model(TupleReference)
class _TupleReferenceModel(models.PrimitiveModel):
    """Represents a `TupleReference` in LLVM as a pointer to words."""

    def __init__(self, manager: Any, reference_type: TupleReference) -> None:
        super().__init__(manager, reference_type, _WORD.as_pointer())

    def from_argument(self, builder: ir.IRBuilder, value: ir.Argument) -> ir.Value:
        """Add the attributes that let LLVM hoist the load of a field out of a loop."""
        value.add_attribute("noalias")
        value.attributes.dereferenceable = _WORD_BYTES * _count_words(self.fe_type.tuple_type)
        value.attributes.align = _WORD_BYTES
        return value


class _Leaf(NamedTuple):
    """A field that is not itself a marked tuple."""

    numba_type: Any
    value: ir.Value  # in the tuple that is being copied
    pointer: ir.Value  # to its storage in the frame


def _iterate_leaves(
    context: Any,
    builder: ir.IRBuilder,
    tuple_type: Any,
    tuple_pointer: ir.Value,
    tuple_value: ir.Value,
    get_item: Callable[[ir.Value, int], ir.Value],
) -> Iterator[_Leaf]:
    """Yield the leaves of `tuple_value`, depth first, for a copy that starts at `tuple_pointer`.

    `get_item(tuple_value, index)` extracts a field, from a native tuple or from a Python object.

    A leaf is any field other than a nested `pass_by_reference` tuple.
    """
    for index, field_type in enumerate(tuple_type):
        pointer = _emit_field_pointer(context, builder, tuple_type, tuple_pointer, index)
        value = get_item(tuple_value, index)
        if _is_marked_tuple(field_type):
            yield from _iterate_leaves(context, builder, field_type, pointer, value, get_item)
        else:
            yield _Leaf(field_type, value, pointer)


@lower_cast(types.BaseNamedTuple, TupleReference)
def _copy_to_frame(
    context: Any, builder: ir.IRBuilder, tuple_type: Any, reference_type: Any, value: ir.Value
) -> ir.Value:
    """Copy a native named tuple into the stack frame, and return the copy's address."""
    pointer = cgutils.alloca_once(builder, _WORD, _count_words(tuple_type))
    leaves = _iterate_leaves(context, builder, tuple_type, pointer, value, builder.extract_value)
    for leaf in leaves:
        builder.store(leaf.value, leaf.pointer)
    return pointer


def _emit_unbox_leaf(
    context: Any, builder: ir.IRBuilder, numba_type: Any, python_object: ir.Value, pointer: ir.Value
) -> None:
    """Emit a body that unboxes `python_object` into `pointer`, and returns true on error."""
    native_value = context.get_python_api(builder).to_native_value(numba_type, python_object)
    builder.store(native_value.value, pointer)
    builder.ret(native_value.is_error)


def _emit_release_leaf(
    context: Any, builder: ir.IRBuilder, numba_type: Any, pointer: ir.Value
) -> None:
    """Emit a function body that releases the reference at `pointer`, and returns false."""
    context.nrt.decref(builder, numba_type, builder.load(pointer))
    builder.ret(cgutils.false_bit)


def _call_out_of_line(
    emit_body: Callable[..., None],
    context: Any,
    builder: ir.IRBuilder,
    numba_type: Any,
    *args: ir.Value,
) -> ir.Value:
    """Call a function of `args` that `emit_body` defines, and return its one-bit result.

    The function is defined once for each `numba_type`. Most leaves share a type, so this gives much
    less code than emitting the body for each.
    """
    signature = ir.FunctionType(cgutils.bool_t, [arg.type for arg in args])
    name = f"{emit_body.__name__}_{_hash_type_name(numba_type)}"
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    if function.is_declaration:
        function.linkage = "internal"
        function.attributes.add("noinline")
        body_builder = ir.IRBuilder(function.append_basic_block())
        emit_body(context, body_builder, numba_type, *function.args)
    return builder.call(function, args)


@unbox(TupleReference)
def _unbox_to_frame(reference_type: TupleReference, python_tuple: ir.Value, unboxer: Any) -> Any:
    """Unbox a Python named tuple, leaf by leaf, directly into the stack frame.

    A leaf is any field other than a nested `pass_by_reference` tuple. Returns a `NativeValue` with
    the copy's address, an error flag and a cleanup function.
    """
    context = unboxer.context
    builder = unboxer.builder
    tuple_type = reference_type.tuple_type
    pointer = cgutils.alloca_once(builder, _WORD, _count_words(tuple_type))
    get_item = unboxer.pyapi.tuple_getitem
    leaves = list(_iterate_leaves(context, builder, tuple_type, pointer, python_tuple, get_item))
    has_failed = cgutils.false_bit
    for leaf in leaves:
        has_leaf_failed = _call_out_of_line(
            _emit_unbox_leaf, context, builder, leaf.numba_type, leaf.value, leaf.pointer
        )
        has_failed = builder.or_(has_failed, has_leaf_failed)

    def release_leaves() -> None:
        """Emit the cleanup that releases each unboxed field, if reference counting is enabled."""
        if context.enable_nrt:
            for leaf in leaves:
                _call_out_of_line(
                    _emit_release_leaf, context, builder, leaf.numba_type, leaf.pointer
                )

    return NativeValue(pointer, has_failed, release_leaves)


@infer_getattr
class _FieldTemplate(AttributeTemplate):
    """Gives the type of `reference.field`."""

    key = TupleReference

    def generic_resolve(self, reference_type: TupleReference, name: str) -> Any:
        """Return the type of the field called `name`, or None if there is none."""
        tuple_type = reference_type.tuple_type
        if name not in tuple_type.fields:
            return None
        return get_argument_type(tuple_type[tuple_type.fields.index(name)])


@lower_getattr_generic(TupleReference)
def _read_field(
    context: Any, builder: ir.IRBuilder, reference_type: Any, tuple_pointer: ir.Value, name: str
) -> ir.Value:
    """Emit `reference.name`: a field's value, or the address of a `pass_by_reference` field."""
    tuple_type = reference_type.tuple_type
    index = tuple_type.fields.index(name)
    pointer = _emit_field_pointer(context, builder, tuple_type, tuple_pointer, index)
    if _is_marked_tuple(tuple_type[index]):
        return pointer
    return impl_ret_borrowed(context, builder, tuple_type[index], builder.load(pointer))
