"""The three decorators that compile this package's functions, and their utilities.

- `jit_kernel`: a function that Python calls.
- `jit_helper`: a function that kernels call.
- `jit_parallel_kernel`: a function that Python calls, and that runs on several threads.
"""

import inspect
import os
import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar, cast, overload

import numba
from numba.extending import register_jitable, typeof_impl

from .entry_points import create_forwarding_entry_point, create_parallel_entry_point
from .mode import IS_STOCK_MODE, compiler

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

# Not fastmath=True, which would delete the checks for NaN.
_ARITHMETIC_OPTIONS = {"fastmath": {"contract", "nsz"}, "error_model": "numpy"}
_KERNEL_OPTIONS = {**_ARITHMETIC_OPTIONS, "nogil": True}
# For the `jit_options` of a `numba.extending.overload` that allocates nothing.
NO_REFCOUNT_OPTIONS = dict(compiler.NO_REFCOUNT_OPTIONS)

# Only the holder of this lock may use Numba's thread pool; other callers run serially. The
# workqueue threading layer aborts if two callers enter at once, and GNU OpenMP does not survive a
# fork, so a forked child holds the lock for good.
_thread_pool_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _thread_pool_lock.acquire(blocking=False))


@overload
def jit_kernel(function: F, /) -> F: ...
@overload
def jit_kernel(*, refcount: bool = True, typed_containers: bool = False) -> Callable[[F], F]: ...
def jit_kernel(
    function: Any = None, /, *, refcount: bool = True, typed_containers: bool = False
) -> Any:
    """Compile a function that Python calls, on first use, and cache the result on disk.

    The compiled function releases the GIL.

    Args:
        refcount: Whether the body counts references to arrays, which it must do to allocate.
            On a tuple of many arrays, counting costs microseconds for each use.
        typed_containers: With `refcount=False`, whether the arguments include typed lists or
            dicts. Unboxing those needs reference counts, so a wrapper kernel receives them.
    """
    if function is None:
        return partial(jit_kernel, refcount=refcount, typed_containers=typed_containers)
    if refcount or IS_STOCK_MODE:  # stock mode always counts references
        return compiler.create_dispatcher(function, _KERNEL_OPTIONS)
    if typed_containers:
        entry_point = create_forwarding_entry_point(jit_helper(function))
        return compiler.create_dispatcher(entry_point, _KERNEL_OPTIONS)
    return compiler.create_dispatcher(function, _KERNEL_OPTIONS | NO_REFCOUNT_OPTIONS)


@overload
def jit_helper(function: F, /) -> F: ...
@overload
def jit_helper(
    *, refcount: bool = False, inline: bool = False, shared: bool = False, gpu: bool = False
) -> Callable[[F], F]: ...
def jit_helper(
    function: Any = None,
    /,
    *,
    refcount: bool = False,
    inline: bool = False,
    shared: bool = False,
    gpu: bool = False,
) -> Any:
    """Make a function callable from kernels. Called from Python, it runs as plain Python.

    Args:
        refcount: Whether the body counts references to arrays, which it must do to allocate.
        inline: Whether LLVM must inline it into each caller.
        shared: Whether it is compiled and cached once, instead of once for each calling kernel.
        gpu: Whether CUDA kernels can call it too. If so, `refcount` and `shared` are ignored.
    """
    if function is None:
        return partial(jit_helper, refcount=refcount, inline=inline, shared=shared, gpu=gpu)
    options = {**_ARITHMETIC_OPTIONS, "forceinline": inline}
    if gpu:
        return register_jitable(**options)(function)
    options |= compiler.REFCOUNT_OPTIONS if refcount else compiler.NO_REFCOUNT_OPTIONS
    compiler.register_helper(function, options, is_shared=shared)
    return function


def jit_parallel_kernel(body: Callable[..., None]) -> Callable[..., None]:
    """Turn `body(thread_index, thread_count, *args)` into a kernel `(thread_count, *args)`.

    The kernel calls `body` once for each `thread_index`: concurrently if Numba's thread pool is
    free, and otherwise one after another. The calls must write to disjoint memory. No sum may be
    split between them, so that results do not depend on `thread_count`.
    """
    jit_helper(shared=True)(body)
    options = _KERNEL_OPTIONS | {"parallel": True}
    dispatcher = compiler.create_dispatcher(create_parallel_entry_point(body), options)

    def launch_threads(thread_count: int, *args: Any) -> None:
        is_parallel = thread_count > 1 and _thread_pool_lock.acquire(blocking=False)
        try:
            dispatcher(is_parallel, thread_count, *args)
        finally:
            if is_parallel:
                _thread_pool_lock.release()

    launch_threads.__wrapped__ = body  # type: ignore[attr-defined]
    return launch_threads


def get_thread_body(parallel_kernel: Callable[..., None]) -> Callable[..., None]:
    """Return the `body` of a `jit_parallel_kernel`, which a kernel can call on its own thread."""
    return cast(Callable[..., None], inspect.unwrap(parallel_kernel))


def rename_closure(name: str, closure: F) -> F:
    """Set the qualified name of `closure` to `name`, and return it.

    Closures of one function over different values need different names, for the cache and for the
    linker.
    """
    closure.__qualname__ = name
    return closure


def cache_numba_type(variant: Callable[[Any], Hashable] = type) -> Callable[[type[T]], type[T]]:
    """Return a decorator that makes Numba infer a named tuple's type once, not on every call.

    For a tuple that holds a typed list or dict, inference otherwise takes 70 µs a call. If the
    class is also marked with `pass_by_reference`, kernels receive it by address, as helpers do.

    Args:
        variant: Maps an instance to a key. The fields of instances with equal keys must have the
            same Numba types. By default all instances have one key.
    """

    def register_class(tuple_class: type[T]) -> type[T]:
        types_by_variant: dict[Hashable, Any] = {}

        def get_numba_type(instance: Any) -> Any:
            key = variant(instance)
            if key not in types_by_variant:
                # A field whose own class is decorated has a reference type; store its tuple inline.
                field_types = [
                    getattr(field_type, "tuple_type", field_type)
                    for field_type in map(numba.typeof, instance)
                ]
                tuple_type = numba.types.NamedTuple(field_types, tuple_class)
                types_by_variant[key] = compiler.get_argument_type(tuple_type)
            return types_by_variant[key]

        # Numba reads the attribute to dispatch a call, and asks `typeof_impl` when it compiles.
        setattr(tuple_class, "_numba_type_", property(get_numba_type))  # noqa: B010
        typeof_impl.register(tuple_class)(lambda instance, _context: get_numba_type(instance))
        return tuple_class

    return register_class
