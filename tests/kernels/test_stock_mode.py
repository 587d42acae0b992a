"""Running on Numba's documented interface alone, by request or because a private name is gone."""

import ast

import pytest

from dtrunp.files import get_cache_directory

from .scripts import PACKAGE_DIRECTORY, REPORT_COMPILATION, copy_package, run_script

# Uses all three decorators, and prints the mode and a hash of the results.
ALL_DECORATORS_SOURCE = """
import hashlib
from typing import Any, NamedTuple
import numpy as np
from numba.typed import List
from dtrunp.kernels.cpu.backend import CpuBackend
from dtrunp.kernels.jit.decorators import cache_numba_type, jit_helper, jit_kernel
from dtrunp.kernels.jit.mode import IS_STOCK_MODE
from dtrunp.kernels.jit.references import pass_by_reference
from dtrunp.kernels.sparse import SparseMatrix

@cache_numba_type()
@pass_by_reference
class Tables(NamedTuple):
    matrix: np.ndarray
    rows: Any

@jit_helper(shared=True)
def get_first_element(tables, row):
    return tables.matrix[row, 0]

@jit_kernel(refcount=False, typed_containers=True)
def sum_first_elements(tables, total):
    for row in tables.rows:
        total += get_first_element(tables, row)
    return total

backend = CpuBackend()
rng = np.random.default_rng(0)
shapes = (19, 23), (23, 37), (1, 37)
x, weight, bias = (backend.copy_to_device(rng.normal(0, 0.3, shape)) for shape in shapes)
out = backend.allocate_zeros(19, 37)
backend.dense_forward(out, x, weight, bias)
backend.tanh_forward(out)
np.testing.assert_allclose(out, np.tanh(x @ weight + bias), atol=1e-5)

transpose = SparseMatrix.from_row_indices(np.array([2, 0, 2]), 3).get_transpose()
assert transpose.column_indices.tolist() == [1, 0, 2]
assert sum_first_elements(Tables(out, List([1, 3])), 0.0) == float(out[1, 0]) + float(out[3, 0])
print("stock" if IS_STOCK_MODE else "optimized", hashlib.sha256(out).hexdigest())
"""

# Prepended to a script, this prints "warned" for the warning that stock mode was forced.
REPORT_WARNING = """
import warnings
import numba
def print_warning(message, *_):
    if "DTRUNP_STOCK_NUMBA" in str(message):
        print("warned")
warnings.showwarning = print_warning
"""
DELETE_PRIVATE_CLASS = """
import numba.core.ccallback  # Numba's own last import of the class, which is otherwise lazy
del numba.core.caching.NullCache
"""
PRINT_MODE = """
from dtrunp.kernels.jit.mode import IS_STOCK_MODE
print("stock" if IS_STOCK_MODE else "optimized")
"""


def test_results_are_identical_when_a_private_class_is_missing(tmp_path):
    # A module, since a cache entry can refer only to classes that are importable.
    (tmp_path / "example_kernels.py").write_text(ALL_DECORATORS_SOURCE)

    def run_kernels(setup, **options):
        script = f"{REPORT_WARNING}{setup}import example_kernels"
        return run_script(script, working_directory=tmp_path, **options)

    *mode, expected_hash = run_kernels("", cache_directory=get_cache_directory("kernels").parent)
    assert mode == ["optimized"], "the installed Numba lacks a private name that dtrunp uses"

    cache_directory = tmp_path / "cache"
    output = run_kernels(DELETE_PRIVATE_CLASS, cache_directory=cache_directory)
    assert output == ["warned", "stock", expected_hash]
    cached_paths = set(cache_directory.rglob("*.nbc"))
    assert cached_paths

    # Asking for stock mode gives no warning, and finds every kernel in the cache.
    output = run_kernels("", cache_directory=cache_directory, stock_mode=True)
    assert output == ["stock", expected_hash]
    assert set(cache_directory.rglob("*.nbc")) == cached_paths


@pytest.mark.parametrize(
    "attribute",
    ["compiler.CompileResult._reduce", "codegen.CPUCodeLibrary._optimize_final_module"],
)
def test_missing_private_attribute_selects_stock_mode(tmp_path, attribute):
    script = f"{REPORT_WARNING}del numba.core.{attribute}\n{PRINT_MODE}"
    assert run_script(script, cache_directory=tmp_path) == ["warned", "stock"]


HELPER_SOURCE = """
from .kernels.jit.decorators import jit_helper
@jit_helper
def get_constant():
    return {value}
"""
KERNEL_SOURCE = """
from .example_helper import get_constant
from .kernels.jit.decorators import jit_kernel
@jit_kernel
def call_helper():
    return get_constant()
"""
CALL_KERNEL_SCRIPT = f"""{REPORT_COMPILATION}
from dtrunp.example_kernel import call_helper
print(call_helper())
"""


@pytest.mark.parametrize("is_cache_writable", [True, False])
def test_editing_a_helper_in_another_file_recompiles_its_kernel(tmp_path, is_cache_writable):
    package = copy_package(tmp_path)
    (package / "example_kernel.py").write_text(KERNEL_SOURCE)
    cache_directory = tmp_path / "cache"
    if not is_cache_writable:
        cache_directory.touch()

    def run_kernel(helper_value):
        (package / "example_helper.py").write_text(HELPER_SOURCE.format(value=helper_value))
        output = run_script(
            CALL_KERNEL_SCRIPT,
            cache_directory=cache_directory,
            working_directory=tmp_path,
            stock_mode=True,
        )
        return set(output)

    assert run_kernel(1) == {"compiling", "1"}
    assert run_kernel(2) == {"compiling", "2"}
    assert run_kernel(2) == ({"2"} if is_cache_writable else {"compiling", "2"})


def list_dotted_names(path):
    """Return every name that the module at `path` imports, and every dotted name that it uses."""
    names = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            names.append(f"{node.value.id}.{node.attr}")
    return names


def test_only_the_optimized_compiler_imports_numba_internals():
    importers = {
        path.relative_to(PACKAGE_DIRECTORY).as_posix()
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        for name in list_dotted_names(path)
        # `numba.core.event` is the one module there that Numba documents for users.
        if name.startswith("numba.core") and not name.startswith("numba.core.event")
    }
    modules = "kernel_cache", "optimized", "pipelines", "tuple_reference"
    assert importers == {f"kernels/jit/{module}.py" for module in modules}
