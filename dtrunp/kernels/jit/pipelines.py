"""Numba compiler pipelines in which LLVM optimises each kernel once, together with its helpers.

Numba optimises every function together with all that it calls, and generates machine code for it.
A helper five calls deep would be optimised six times, though only the last copy ever runs. Here a
helper stays LLVM IR until a kernel links it in.
"""

import copy
import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from llvmlite import binding
from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, fold_arguments, infer_global
from numba.core.utils import pysignature
from numba.extending import lower_builtin

from .cache import get_cache_path
from .fingerprint import PACKAGE_NAME
from .kernel_cache import (
    define_shared_helper,
    get_symbol_name,
    load_shared_helper,
    save_compile_result,
)
from .tuple_reference import get_argument_type

# How the mangled name of every function in this package begins.
_MANGLED_PREFIX = f"_ZN{len(PACKAGE_NAME)}{PACKAGE_NAME}"


class _LightlyOptimizedLibrary(JITCodeLibrary):
    """A code library that skips most of Numba's per-function optimisation."""

    def _optimize_functions(self, module: Any) -> None:
        """Run just the passes that shrink `module`, so that linking it is cheap."""
        module.data_layout = self._codegen._data_layout
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_aggressive_dce_pass()
        passes.run(module, self._codegen._pass_builder())


class _HelperLibrary(_LightlyOptimizedLibrary):
    """The LLVM IR of a helper. It has no machine code, and is only ever linked into a kernel."""

    def finalize(self) -> None:
        """Skip linking, optimisation and code generation."""
        self._finalized = True

    def _list_dependencies(self) -> list[Any]:
        """Return the libraries that this helper calls, directly or through other helpers."""
        libraries = [self]
        for library in libraries:  # breadth first: the list grows during the loop
            if isinstance(library, _HelperLibrary):
                for dependency in library._linking_libraries:
                    if dependency not in libraries:
                        libraries.append(dependency)
        return libraries[1:]

    def _get_module_for_linking(self) -> Any:
        """Return a copy of this helper's module, with all of its dependencies linked in."""
        module = self._final_module.clone()
        dependencies = self._list_dependencies()
        for library in dependencies:
            if isinstance(library, _HelperLibrary):
                module.link_in(library._final_module, preserve=True)
        # Numba's libraries come last, since the linker takes from them only what is already called.
        for library in dependencies:
            if not isinstance(library, _HelperLibrary):
                module.link_in(library._get_module_for_linking(), preserve=True)
        for function in module.functions:
            if function.linkage == binding.Linkage.external and not function.is_declaration:
                function.linkage = "linkonce_odr"
        return module


class _KernelLibrary(_LightlyOptimizedLibrary):
    """The code of a kernel or a shared helper, with private copies of the helpers that it calls."""

    def _optimize_final_module(self) -> None:
        """Give the helpers internal linkage, then run Numba's full optimisation.

        Internal linkage lets LLVM drop the parts of a tuple that a helper never reads. That changes
        the helper's arguments, so it is also renamed: the loader would otherwise resolve a later
        function's calls of the same helper to this copy.
        """
        for function in self._final_module.functions:
            is_helper = function.linkage == binding.Linkage.linkonce_odr
            if is_helper and function.name.startswith(_MANGLED_PREFIX):
                function.linkage = "internal"
                function.name = f"{function.name}.private"
        super()._optimize_final_module()


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Suspend the collector, which would keep visiting the compiler's millions of live objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class KernelPipeline(compiler.Compiler):
    """Numba's default pipeline, compiling into a `_KernelLibrary`."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        """Compile `function`, and return its `CompileResult`."""
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        with _disable_garbage_collection():
            return super().compile_extra(function)


def _compile_without_wrappers(
    function: Callable[..., Any],
    argument_types: Sequence[Any],
    options: Mapping[str, Any],
    library: Any,
    pipeline_class: Any,
) -> Any:
    """Return a `CompileResult` for `function` that kernels can call and Python cannot."""
    flags = compiler.Flags()
    cpu_target.options.parse_as_flags(flags, {"nopython": True, **options})
    flags.no_compile = True
    flags.no_cpython_wrapper = True
    flags.no_cfunc_wrapper = True
    return compiler.compile_extra(
        cpu_target.typing_context,
        cpu_target.target_context,
        function,
        argument_types,
        return_type=None,
        flags=flags,
        locals={},
        library=library,
        pipeline_class=pipeline_class,
    )


class _CompiledHelper(NamedTuple):
    """What a kernel needs in order to call a helper with one tuple of argument types."""

    signature: Any
    descriptor: Any  # Numba's `FunctionDescriptor`, which holds the symbol to call
    libraries: list[Any]  # the code that the caller must link in


def _compile_private_helper(
    function: Callable[..., Any], argument_types: Sequence[Any], options: Mapping[str, Any]
) -> _CompiledHelper:
    """Compile a helper to LLVM IR, of which each calling kernel links in its own copy."""
    library = _HelperLibrary(cpu_target.target_context.codegen(), function.__qualname__)
    result = _compile_without_wrappers(
        function, argument_types, options, library, compiler.Compiler
    )
    return _CompiledHelper(result.signature, result.fndesc, [result.library])


def _compile_shared_helper(
    function: Callable[..., Any], argument_types: Sequence[Any], options: Mapping[str, Any]
) -> _CompiledHelper:
    """Compile a helper to machine code that all kernels call, or load it from the disk cache."""
    context = cpu_target.target_context
    path = get_cache_path(function, argument_types, context.codegen().magic_tuple(), "shared")
    result = load_shared_helper(path, context)
    if result is None:
        result = _compile_without_wrappers(function, argument_types, options, None, KernelPipeline)
        save_compile_result(path, result)
        define_shared_helper(path, result)
    descriptor = copy.copy(result.fndesc)
    descriptor.mangled_name = get_symbol_name(path)
    return _CompiledHelper(result.signature, descriptor, [])


def _bind_argument_types(
    python_signature: Any, positional_types: Sequence[Any], keyword_types: Mapping[str, Any]
) -> Any:
    """Return a tuple with the type that a helper receives for each of its parameters.

    Literal types are widened, so that a helper is not compiled again for each constant argument.
    """

    def convert_type(numba_type: Any) -> Any:
        return get_argument_type(types.unliteral(numba_type))

    return fold_arguments(
        python_signature,
        [convert_type(numba_type) for numba_type in positional_types],
        {name: convert_type(numba_type) for name, numba_type in keyword_types.items()},
        normal_handler=lambda _index, _parameter, numba_type: numba_type,
        default_handler=lambda _index, _parameter, default: types.Omitted(default),
        stararg_handler=lambda _index, _parameter, rest: types.StarArgTuple(rest),
    )


def register_helper(
    function: Callable[..., Any], options: Mapping[str, Any], is_shared: bool
) -> None:
    """Teach Numba to type and lower calls of the plain Python `function` from kernels.

    It is compiled with `options` once for each tuple of argument types. If `is_shared`, all kernels
    call one copy of its machine code; otherwise each kernel gets a copy to optimise.
    """
    compile_helper = _compile_shared_helper if is_shared else _compile_private_helper

    @cache
    def get_compiled_helper(argument_types: tuple[Any, ...]) -> _CompiledHelper:
        return compile_helper(function, argument_types, options)

    class HelperTemplate(AbstractTemplate):
        key = function

        def generic(self, positional_types: Any, keyword_types: Any) -> Any:
            python_signature = pysignature(function)
            argument_types = _bind_argument_types(python_signature, positional_types, keyword_types)
            return get_compiled_helper(argument_types).signature.replace(pysig=python_signature)

    def emit_call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        helper = get_compiled_helper(signature.args)
        context.add_linking_libs(helper.libraries)
        return context.call_internal(builder, helper.descriptor, signature, args)

    infer_global(function, types.Function(HelperTemplate))
    lower_builtin(function, types.VarArg(types.Any))(emit_call)
