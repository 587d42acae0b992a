"""Hashes of everything that a kernel is compiled from, which name the entries of the disk cache.

Numba freezes the globals that a kernel reads into its machine code. So a fingerprint covers the
kernel's bytecode, and recursively every function, class and constant that it names. An edit to
anything else, or to a comment or docstring, recompiles nothing.

Under `kernels/`, a whole file counts once anything in it is reached, since Numba overloads are not
reached by name. For the same reason, `numba.extending.overload` belongs under `kernels/` only.
"""

import dataclasses
import hashlib
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np

PACKAGE_NAME = __name__.partition(".")[0]
_JIT_DIRECTORY = Path(__file__).parent
_KERNELS_DIRECTORY = _JIT_DIRECTORY.parent
_CELLS_DIRECTORY = _KERNELS_DIRECTORY / "cells"
# Read at import, since the files may be upgraded while this process is running.
_KERNEL_SOURCES = {path: path.read_bytes() for path in sorted(_KERNELS_DIRECTORY.rglob("*.py"))}

_LITERAL_TYPES = (int, float, complex, str, bytes, slice, range, np.dtype, type(None))
# Where a Numba type holds classes or other types. `tuple_type` is that of a `TupleReference`.
_NESTED_TYPE_ATTRIBUTES = ("instance_class", "tuple_type", "types", "dtype", "value_type")


def describe_toolchain() -> str:
    """Return the versions and settings that change the code generated from a given source."""
    versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__
    return f"{versions} {numba.config.BOUNDSCHECK}"


def _get_source_path(namespace: Mapping[str, Any]) -> Path:
    """Return the file of the module whose globals are `namespace`, or an empty path."""
    return Path(namespace.get("__file__") or "")


class _Hasher:
    """Accumulates a SHA-256 hash over a graph of Python objects.

    Functions, classes and modules are followed only within `package_names`. Those of other
    libraries contribute just their names.
    """

    def __init__(self, package_names: set[str]) -> None:
        self.digest = hashlib.sha256()
        self._package_names = package_names
        self._visited: set[object] = set()

    def _is_followed(self, module_name: str | None) -> bool:
        """Return whether the module is in a package whose contents are hashed, not just named."""
        return (module_name or "").partition(".")[0] in self._package_names

    def _is_first_visit(self, key: object) -> bool:
        """Mark `key` as visited, and return whether it was not visited before."""
        is_first = key not in self._visited
        self._visited.add(key)
        return is_first

    def _add_literals(self, *literals: object) -> None:
        self.digest.update(repr(literals).encode())

    def add_directory(self, directory: Path) -> None:
        """Hash the source of every file in `directory`, a subdirectory of `kernels/`."""
        for path, source in _KERNEL_SOURCES.items():
            if path.parent == directory:
                self.digest.update(source)

    def add_value(self, value: Any, attribute_names: Sequence[str] = ()) -> None:
        """Hash `value` and all that it refers to.

        Of a module or a class, only the attributes in `attribute_names` count: these are the names
        that occur in the function which refers to it.
        """
        if isinstance(value, Enum):  # before literals, since an `IntEnum` member is an int
            self._add_literals(value.name)
            self._add_class(type(value), ())
        elif isinstance(value, np.ndarray | np.generic):
            self._add_array(np.asarray(value))
        elif isinstance(value, _LITERAL_TYPES):
            self._add_literals(value)
        elif isinstance(value, tuple | list | set | frozenset | Mapping):
            self._add_container(value)
        elif isinstance(value, numba.types.Type):
            self._add_numba_type(value)
        elif isinstance(value, ModuleType):
            self._add_module(value, attribute_names)
        elif isinstance(value, type):
            self._add_class(value, attribute_names)
        elif dataclasses.is_dataclass(value):
            self._add_class(type(value), ())
            fields = dataclasses.fields(value)
            self._add_container({field.name: getattr(value, field.name) for field in fields})
        elif callable(value):
            self._add_callable(inspect.unwrap(value))  # kernels and intrinsics wrap a function

    def _add_array(self, array: np.ndarray[Any, Any]) -> None:
        """Hash an array's dtype, shape and contents."""
        self._add_literals(array.dtype, array.shape)
        if array.dtype.names:
            # Field by field, since the padding between fields may be uninitialised.
            for name in array.dtype.names:
                self._add_array(array[name])
        elif array.dtype.hasobject:
            self.add_value(array.tolist())
        else:
            self.digest.update(array.tobytes())

    def _add_container(self, container: Any) -> None:
        """Hash a container's class, which names the fields of a named tuple, and its items."""
        self._add_class(type(container), ())
        self._add_literals(len(container))
        items = container
        if isinstance(container, Mapping):
            items = container.items()
        elif isinstance(container, set | frozenset):
            items = sorted(container, key=repr)  # iteration order varies between processes
        for item in items:
            self.add_value(item)

    def _add_numba_type(self, numba_type: Any) -> None:
        """Hash a type's name, and the classes in it: the name omits a named tuple's field names."""
        self._add_literals(str(numba_type))
        if self._is_first_visit(numba_type):
            for name in _NESTED_TYPE_ATTRIBUTES:
                self.add_value(getattr(numba_type, name, None))

    def _add_class(self, cls: type, attribute_names: Sequence[str]) -> None:
        """Hash a class's name, its enum members or tuple fields, and the named attributes."""
        self._add_literals(cls.__module__, cls.__qualname__, getattr(cls, "_fields", None))
        if not self._is_first_visit((cls, tuple(attribute_names))):
            return
        if issubclass(cls, Enum):
            self.add_value({name: member.value for name, member in cls.__members__.items()})
        elif self._is_followed(cls.__module__):
            self.add_value(getattr(cls, "_field_defaults", None))
            for name in attribute_names:
                self.add_value(getattr(cls, name, None))

    def _add_module(self, module: ModuleType, attribute_names: Sequence[str]) -> None:
        """Hash a module's name and, if it is in `_package_names`, its `attribute_names` globals."""
        self._add_literals(module.__name__)
        is_followed = self._is_followed(module.__name__)
        if is_followed and self._is_first_visit((module, tuple(attribute_names))):
            self._add_globals(vars(module), attribute_names)

    def _add_globals(self, namespace: Mapping[str, Any], names: Sequence[str]) -> None:
        """Hash the globals called `names`, or the whole file if it lies under `kernels/`."""
        path = _get_source_path(namespace)
        if path in _KERNEL_SOURCES:
            self._add_kernel_file(path, namespace)
            return
        for name in names:
            if name in namespace:
                self.add_value(namespace[name], names)

    def _add_kernel_file(self, path: Path, namespace: Mapping[str, Any]) -> None:
        """Hash the source of a file under `kernels/`, and all of its globals."""
        if path.parent == _JIT_DIRECTORY or not self._is_first_visit(path):
            return  # `compute_fingerprint` hashes `jit/` for every kernel
        self.digest.update(_KERNEL_SOURCES[path])
        if path.parent == _CELLS_DIRECTORY:
            self.add_directory(_CELLS_DIRECTORY)  # cells are imported by name, while compiling
        is_package = "__path__" in namespace
        for name, value in list(namespace.items()):
            # Which submodules a package has as attributes depends on what has been imported.
            is_submodule = is_package and isinstance(value, ModuleType)
            if not name.startswith("__") and not is_submodule:
                self.add_value(value)

    def _add_callable(self, function: Callable[..., Any]) -> None:
        """Hash a function's name, code, default arguments, closure and the globals that it uses."""
        self._add_literals(getattr(function, "__name__", None))
        if not isinstance(function, FunctionType) or not self._is_followed(function.__module__):
            return
        if _get_source_path(function.__globals__).parent == _JIT_DIRECTORY:
            return
        self._add_literals(function.__module__, function.__qualname__)
        if self._is_first_visit(function):
            names = self._add_code(function.__code__, function.__doc__)
            self.add_value((function.__defaults__, function.__kwdefaults__))
            for cell in function.__closure__ or ():
                self.add_value(cell.cell_contents, names)
            self._add_globals(function.__globals__, names)

    def _add_code(self, code: CodeType, docstring: str | None) -> list[str]:
        """Hash `code` and its nested functions, without line numbers or `docstring`.

        Returns the names of the globals and attributes that they use.
        """
        parameter_names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self._add_literals(code.co_code, code.co_names, parameter_names)
        names = list(code.co_names)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                names += self._add_code(constant, None)
            elif constant is not docstring:
                self.add_value(constant)
        return names


@cache
def compute_fingerprint(function: Callable[..., Any]) -> str:
    """Return a hash of the toolchain, of `jit/`, and of the code and constants `function` reaches.

    Call it when compiling, not when decorating: only then are all of the globals defined.
    """
    hasher = _Hasher({PACKAGE_NAME, function.__module__.partition(".")[0]})
    hasher.add_value(describe_toolchain())
    hasher.add_directory(_JIT_DIRECTORY)
    hasher.add_value(function)
    return hasher.digest.hexdigest()


def compute_build_hash(function: Callable[..., Any], variant: tuple[object, ...]) -> str:
    """Return a hash of `function`'s fingerprint and of `variant`, such as its argument types."""
    hasher = _Hasher({PACKAGE_NAME})
    hasher.add_value((compute_fingerprint(function), variant))
    return hasher.digest.hexdigest()
