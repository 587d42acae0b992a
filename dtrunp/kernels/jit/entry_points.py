"""Small generated kernels that Python calls, and that pass their arguments on to a helper.

Each is a copy of a template whose global `kernel_body` is bound to the helper. A closure would be
simpler, but Numba's own disk cache, which stock mode uses, pickles a closure's contents into its
key, and that key then differs in every process.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba

kernel_body: Any = None  # `_instantiate_template` gives each copy its own


def _call_body(first_argument: Any, *other_arguments: Any) -> Any:
    """Template of an entry point that forwards its arguments to the global `kernel_body`."""
    # Numba types `*other_arguments` item by item, without the shortcut of `cache_numba_type`. So
    # the first argument, which may be such a tuple, is kept apart.
    return kernel_body(first_argument, *other_arguments)


def _call_body_per_thread(is_parallel: bool, thread_count: int, *args: Any) -> None:
    """Template of an entry point that calls the global `kernel_body` once for each thread index.

    The calls run on Numba's thread pool if `is_parallel`, and otherwise one after another.
    """
    if is_parallel:
        for thread_index in numba.prange(thread_count):
            # The index of `prange` is unsigned, which would compile the body a second time.
            kernel_body(numba.int64(thread_index), thread_count, *args)
    else:
        for thread_index in range(thread_count):
            kernel_body(thread_index, thread_count, *args)


def _instantiate_template(
    template: Callable[..., Any], body: Callable[..., Any], name_suffix: str
) -> Callable[..., Any]:
    """Return a copy of `template` whose global `kernel_body` is `body`.

    Its qualified name is that of `body` plus `name_suffix`.
    """
    namespace = {"__name__": body.__module__, "numba": numba, "kernel_body": body}
    entry_point = FunctionType(template.__code__, namespace)
    entry_point.__qualname__ = body.__qualname__ + name_suffix
    return entry_point


def create_forwarding_entry_point(body: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that returns `body(*args)`."""
    return _instantiate_template(_call_body, body, "_entry")


def create_parallel_entry_point(body: Callable[..., None]) -> Callable[..., None]:
    """Return a function `(is_parallel, thread_count, *args)` that runs each thread's `body`.

    It calls `body(thread_index, thread_count, *args)` for every index: on Numba's thread pool if
    `is_parallel`, and otherwise one after another.
    """
    return _instantiate_template(_call_body_per_thread, body, "_threads")
