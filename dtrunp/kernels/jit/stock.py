"""The fallback compiler, which uses only Numba's documented interface.

Compared with `optimized`, it compiles helpers again for each kernel, counts references everywhere
and passes every tuple by value. It also relies on Numba's disk cache, which raises an error on a
damaged file and is not safe when two processes compile one kernel for different types at the same
moment. Deleting the `stock-kernels` cache directory repairs both.
"""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.extending import register_jitable

from ...files import get_cache_directory
from .fingerprint import PACKAGE_NAME, describe_toolchain

# Numba's option for reference counting is private, so counting stays on.
REFCOUNT_OPTIONS: Mapping[str, Any] = {}
NO_REFCOUNT_OPTIONS: Mapping[str, Any] = {}
_PACKAGE_DIRECTORY = Path(__file__).parents[2]


@cache
def _compute_package_hash() -> str:
    """Return a hash of the toolchain and of every source file of the package."""
    digest = hashlib.sha256(describe_toolchain().encode())
    for path in sorted(_PACKAGE_DIRECTORY.rglob("*.py")):
        digest.update(path.relative_to(_PACKAGE_DIRECTORY).as_posix().encode())
        digest.update(path.read_bytes())
    return digest.hexdigest()[:32]


def _create_caching_dispatcher(function: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    """Return a dispatcher that caches under the package's hash, or None if it cannot write there.

    Numba invalidates a cached kernel only when the kernel's own file changes. A directory for each
    version of the package keeps it from loading code made from a helper that has since been edited.
    """
    directory = get_cache_directory("stock-kernels").absolute() / _compute_package_hash()
    previous_directory = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(directory)
    try:
        with suppress(RuntimeError):  # raised if Numba finds no writable directory at all
            dispatcher = numba.njit(cache=True, **options)(function)
            # If `directory` is not writable, Numba silently takes one that would go stale.
            if Path(dispatcher.stats.cache_path).is_relative_to(directory):
                return dispatcher
        return None
    finally:
        numba.config.CACHE_DIR = previous_directory


def create_dispatcher(function: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    """Return a Numba dispatcher that compiles `function` on first use.

    Only this package's functions are cached on disk, since the hash covers no other source.
    """
    if function.__module__.startswith(f"{PACKAGE_NAME}."):
        dispatcher = _create_caching_dispatcher(function, options)
        if dispatcher is not None:
            return dispatcher
    return numba.njit(**options)(function)


def register_helper(
    function: Callable[..., Any], options: Mapping[str, Any], is_shared: bool
) -> None:
    """Make `function` callable from kernels. `is_shared` is ignored: each kernel gets a copy."""
    register_jitable(**options)(function)


def get_argument_type(numba_type: Any) -> Any:
    """Return `numba_type` itself, since every argument is passed by value."""
    return numba_type
