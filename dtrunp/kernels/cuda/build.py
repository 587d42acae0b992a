"""Compiling kernels for a GPU. No GPU has to be present."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numba import from_dtype, types

from ..jit import cache
from .threads import cuda

Kernel = Callable[..., None]  # an undecorated Python function that uses `cuda`
ComputeCapability = tuple[int, int]  # (major, minor)


class Cubin(NamedTuple):
    """A kernel's machine code, and the name of its entry point in that code."""

    entry_name: str
    code: bytes


def _get_numba_type(argument: Any) -> Any:
    """Return float32 for a float, int64 for an int or bool, or else a contiguous array type."""
    if isinstance(argument, float):
        return types.float32
    if isinstance(argument, int):
        return types.int64
    return types.Array(from_dtype(argument.dtype), argument.ndim, "C")


def compile_to_ptx(kernel: Kernel, arguments: Sequence[Any], capability: ComputeCapability) -> str:
    """Return the PTX of `kernel`, specialised to the types of `arguments`."""
    signature = tuple(_get_numba_type(argument) for argument in arguments)
    ptx, _ = cuda.compile_ptx(kernel, signature, cc=capability)
    return str(ptx)


def compile_to_cubin(
    kernel: Kernel, arguments: Sequence[Any], capability: ComputeCapability
) -> Cubin:
    """Return the machine code of `kernel`, from the disk cache if possible.

    The driver is given machine code because it rejects PTX from a toolkit newer than itself. The
    cache key omits the argument types, so a kernel must always be launched with the same types.
    """
    cache_path = cache.get_cache_path(kernel, capability)
    cached = cache.load_entry(cache_path)
    if cached:
        return Cubin(*cached)
    from cuda.core import Linker, LinkerOptions, ObjectCode

    ptx = compile_to_ptx(kernel, arguments, capability)
    major, minor = capability
    options = LinkerOptions(arch=f"sm_{major}{minor}")
    linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=options)
    code = bytes(linker.link("cubin").code)
    entry_name = re.findall(r"\.entry\s+(\S+?)\(", ptx)[0]
    cache.save_entry(cache_path, (entry_name, code))
    return Cubin(entry_name, code)
