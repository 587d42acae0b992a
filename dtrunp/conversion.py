"""Converting an argument to the type of its annotation, or reporting that it has another.

The command line imports this module, so it must not import NumPy.
"""

import math
import numbers
import os
import reprlib
import types
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Union, get_args, get_origin

from .errors import ArgumentTypeError, InputError

_UNION_TYPES = (Union, types.UnionType)
_COLLECTION_TYPES = (tuple, Sequence, Iterable)
_NON_COLLECTION_TYPES = (str, bytes, Mapping)
_BUILT_IN_NUMBER_TYPES = frozenset([int, float])
_TYPE_DESCRIPTIONS: dict[Any, str] = {
    types.NoneType: "None",
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "a string",
    os.PathLike: "a path",
}


class _TypeMismatchError(Exception):
    """A value does not have the annotated type."""


def convert_argument(name: str, value: Any, annotation: Any) -> Any:
    """Return `value` as built-in types, which do not overflow and can be saved as JSON.

    NumPy scalars become Python's, and collections become tuples. A bool is not a number, a float is
    not a whole number, and a string is not a collection. 0 and 1 are accepted as bools.

    Raises:
        ArgumentTypeError: `value` does not match `annotation`. The message mentions `name`.
        InputError: It is NaN, infinite, an empty string, or a string or path with a null character.
    """
    try:
        return _convert_value(name, value, annotation)
    except _TypeMismatchError as error:
        (invalid_value,) = error.args
        relation = "not" if invalid_value is value else "but it includes"
        requirement = f"`{name}` must be {_describe_type(annotation)}"
        raise ArgumentTypeError(
            f"{requirement}, {relation} {reprlib.repr(invalid_value)}"
        ) from None


def _convert_value(name: str, value: Any, annotation: Any) -> Any:
    origin = get_origin(annotation)
    if origin in _UNION_TYPES:
        return _convert_to_union(name, value, get_args(annotation))
    if origin in _COLLECTION_TYPES:
        # A tuple's items all have its first type here. Its length is for its owner to check.
        return _convert_collection(name, value, get_args(annotation)[0])
    if origin is not None and origin is not os.PathLike:
        return value  # such as NumPy's `ArrayLike`, which its user converts
    return _convert_scalar(name, value, origin or annotation)


def _convert_to_union(name: str, value: Any, members: tuple[Any, ...]) -> Any:
    """Return the conversion to the first of `members` that accepts `value`."""
    if value is None and types.NoneType in members:
        return None
    invalid_value = value
    for member in members:
        try:
            return _convert_value(name, value, member)
        except _TypeMismatchError as error:
            if error.args[0] is not value:
                invalid_value = error.args[0]  # an item, which is more specific
    raise _TypeMismatchError(invalid_value)


def _convert_collection(name: str, value: Any, item_annotation: Any) -> tuple[Any, ...]:
    items = value.tolist() if _is_numpy_value(value) else value
    if not isinstance(items, Iterable) or isinstance(items, _NON_COLLECTION_TYPES):
        raise _TypeMismatchError(value)
    items = tuple(items)
    if item_annotation is float and _BUILT_IN_NUMBER_TYPES.issuperset(map(type, items)):
        return items  # a fast path for tables of notes, whose ranges the caller checks
    return tuple(_convert_value(name, item, item_annotation) for item in items)


def _is_numpy_value(value: Any) -> bool:
    return type(value).__module__ == "numpy"


def _convert_scalar(name: str, value: Any, expected_type: type) -> Any:
    is_numpy_scalar = _is_numpy_value(value) and getattr(value, "ndim", None) == 0
    scalar = value.item() if is_numpy_scalar else value
    is_number = isinstance(scalar, numbers.Real) and not isinstance(scalar, bool)
    is_integer = is_number and isinstance(scalar, numbers.Integral)

    if expected_type is bool and is_integer and scalar in (0, 1):
        return bool(scalar)
    if expected_type in (int, float) and is_integer:
        return int(scalar)
    if expected_type is float and is_number:
        if not math.isfinite(scalar):
            raise InputError(f"`{name}` must be a finite number, not {scalar}")
        return float(scalar)
    if expected_type is int or not isinstance(scalar, expected_type):
        raise _TypeMismatchError(value)
    if isinstance(scalar, str) and not scalar:
        raise InputError(f"`{name}` must not be an empty string")
    if isinstance(scalar, str | os.PathLike) and "\0" in os.fsdecode(scalar):
        raise InputError(f"`{name}` must not contain a null character (got {scalar!r})")
    return scalar


def _describe_type(annotation: Any) -> str:
    """Return a phrase such as "a whole number, a list of those or None"."""
    origin = get_origin(annotation)
    members = get_args(annotation) if origin in _UNION_TYPES else (annotation,)
    descriptions = []
    for member in members:
        member_type = get_origin(member) or member
        if member_type not in _COLLECTION_TYPES:
            descriptions.append(_TYPE_DESCRIPTIONS.get(member_type, f"a {member_type.__name__}"))
            continue
        item_annotation = get_args(member)[0]
        item_members = get_args(item_annotation) or (item_annotation,)
        if get_origin(item_annotation) not in _COLLECTION_TYPES and {*item_members} <= {*members}:
            descriptions.append("a list of those")
        else:
            descriptions.append(f"a list in which each item is {_describe_type(item_annotation)}")
    *others, last = descriptions
    return f"{', '.join(others)} or {last}" if others else last
