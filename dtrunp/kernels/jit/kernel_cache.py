"""Saving and loading Numba's `CompileResult` objects through `cache`.

A shared helper (`jit_helper(shared=True)`) has a cache entry of its own. Its callers refer to it by
a linker symbol that contains the name of that entry, so each entry lists the shared helpers that
must be loaded before it.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from llvmlite import binding
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from .cache import get_cache_path, load_entry, save_entry
from .fingerprint import PACKAGE_NAME

_SYMBOL_PREFIX = f"{PACKAGE_NAME}.shared."
# By entry name. Holding a `CompileResult` also keeps its machine code alive.
_shared_helpers: dict[str, CompileResult] = {}


def get_symbol_name(path: Path) -> str:
    """Return the linker symbol of the shared helper whose cache entry is `path`."""
    return _SYMBOL_PREFIX + path.name


def save_compile_result(path: Path, result: CompileResult) -> None:
    """Save `result` to `path`, with the entry names of the shared helpers that it calls."""
    if result.library.has_dynamic_globals:
        return  # its code contains addresses that are valid in this process only
    helper_names = [
        function.name.removeprefix(_SYMBOL_PREFIX)
        for function in result.library._final_module.functions
        if function.name.startswith(_SYMBOL_PREFIX)
    ]
    save_entry(path, (helper_names, result._reduce()), serialize=dumps)


def _load_compile_result(path: Path, context: Any) -> CompileResult | None:
    """Return the result saved at `path`, or None if it or one of its shared helpers is missing."""
    entry = load_entry(path)
    if entry is None:
        return None
    helper_names, reduced_result = entry
    for name in helper_names:
        if load_shared_helper(path.with_name(name), context) is None:
            return None
    return CompileResult._rebuild(context, *reduced_result)


def define_shared_helper(path: Path, result: CompileResult) -> None:
    """Bind the linker symbol of the cache entry `path` to the machine code of `result`."""
    address = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
    binding.add_symbol(get_symbol_name(path), address)
    _shared_helpers[path.name] = result


def load_shared_helper(path: Path, context: Any) -> CompileResult | None:
    """Return the shared helper cached at `path` with its symbol defined, or None if absent.

    A shared helper is compiled once, and kernels call it through a linker symbol. It is loaded at
    most once per process, into Numba's target `context`.
    """
    if path.name not in _shared_helpers:
        result = _load_compile_result(path, context)
        if result is not None:
            define_shared_helper(path, result)
    return _shared_helpers.get(path.name)


class KernelCache(NullCache):
    """Replaces the disk cache of the Numba dispatcher of `function`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _get_path(self, argument_types: Any, codegen: Any) -> Path:
        """Return the cache file of the build for `argument_types` and `codegen`'s processor."""
        # `Dispatcher.compile` also accepts a whole signature or a string, hence `str`.
        variant = argument_types if isinstance(argument_types, tuple) else str(argument_types)
        return get_cache_path(self._function, variant, codegen.magic_tuple())

    def load_overload(self, argument_types: Any, context: Any) -> CompileResult | None:
        """Return the cached build for `argument_types`, or None."""
        # Numba's own cache refreshes the whole context, which takes a third of a second and is
        # needed only for compiling.
        rtsys.initialize(context)
        return _load_compile_result(self._get_path(argument_types, context.codegen()), context)

    def save_overload(self, argument_types: Any, result: CompileResult) -> None:
        """Cache `result` as the build for `argument_types`."""
        save_compile_result(self._get_path(argument_types, result.codegen), result)
