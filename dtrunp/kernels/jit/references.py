"""The marker for large named tuples that helpers should receive by address.

Numba flattens a tuple into arguments, seven or more for each array. With a hundred arrays, most of
the compiler's time goes on those calls. `tuple_reference` implements the alternative.
"""

from typing import TypeVar

T = TypeVar("T")

_marked_classes: set[type] = set()


def pass_by_reference(tuple_class: type[T]) -> type[T]:
    """Mark a named tuple class so that `jit_helper` functions receive its instances by address.

    A helper may then only read the tuple's fields by name and pass it to other helpers: it cannot
    index, unpack or return it. In stock mode the marker has no effect.
    """
    _marked_classes.add(tuple_class)
    return tuple_class


def is_passed_by_reference(tuple_class: type | None) -> bool:
    """Return whether `pass_by_reference` has marked `tuple_class`."""
    return tuple_class in _marked_classes
