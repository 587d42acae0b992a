"""The default compiler, built on Numba's private API.

Importing this module raises `ImportError` or `AttributeError` if a private module or class is gone,
and `check_private_attributes` does the same for attributes that are first used while compiling.
Either makes `mode` fall back to `stock`. When code in `pipelines`, `kernel_cache` or
`tuple_reference` starts to use another private attribute, add it to that function.
"""

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

import numba
from numba.core import cgutils, compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.runtime import rtsys

from .kernel_cache import KernelCache
from .pipelines import KernelPipeline, register_helper
from .tuple_reference import get_argument_type

__all__ = [
    "NO_REFCOUNT_OPTIONS",
    "REFCOUNT_OPTIONS",
    "check_private_attributes",
    "create_dispatcher",
    "get_argument_type",
    "register_helper",
]

REFCOUNT_OPTIONS: Mapping[str, Any] = {"_nrt": True}
NO_REFCOUNT_OPTIONS: Mapping[str, Any] = {"_nrt": False}


def check_private_attributes() -> None:
    """Raise `AttributeError` if Numba lacks an attribute that this compiler reads or overrides."""
    context = cpu_target.target_context
    codegen = context.codegen()
    library = JITCodeLibrary(codegen, "probe")
    required_attributes = [
        (CPUDispatcher(lambda: None), "_cache"),
        (cpu_target, "typing_context options.parse_as_flags options._nrt options.no_cfunc_wrapper"),
        (context, "add_linking_libs call_internal enable_nrt get_abi_sizeof"),
        (context, "get_python_api get_value_type"),
        (codegen, "_data_layout _pass_builder magic_tuple"),
        (library, "_codegen _final_module _finalized _linking_libraries"),
        (JITCodeLibrary, "_get_module_for_linking _optimize_final_module _optimize_functions"),
        (JITCodeLibrary, "enable_object_caching finalize get_pointer_to_function"),
        (JITCodeLibrary, "has_dynamic_globals"),
        (compiler, "compile_extra Compiler.compile_extra"),
        (compiler, "CompileResult._rebuild CompileResult._reduce"),
        (compiler, "Flags.no_cfunc_wrapper Flags.no_compile Flags.no_cpython_wrapper"),
        (cgutils, "alloca_once bool_t false_bit get_or_insert_function"),
        (rtsys, "initialize"),
    ]
    for owner, names in required_attributes:
        attrgetter(*names.split())(owner)


def create_dispatcher(function: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    """Return a Numba dispatcher for `function` that uses this package's pipeline and cache."""
    decorate = numba.njit(no_cfunc_wrapper=True, pipeline_class=KernelPipeline, **options)
    dispatcher = decorate(function)
    dispatcher._cache = KernelCache(function)
    return dispatcher
