"""The disk cache of kernels when it is shared, damaged or not writable."""

from .scripts import REPORT_COMPILATION, read_output, run_script, start_script

# Runs one kernel, which is compiled for each dtype that is named on the command line.
TRANSPOSE_SCRIPT = f"""{REPORT_COMPILATION}
import sys
import numpy as np
from dtrunp.kernels.sparse import SparseMatrix
for dtype in sys.argv[1:]:
    matrix = SparseMatrix.from_row_indices(np.array([2, 0, 2]), 3)
    matrix.values = np.array([1, 2, 3], dtype)
    assert matrix.get_transpose().values.tolist() == [2, 1, 3]
"""


def needs_compilation(cache_directory, *dtypes):
    """Run the kernel for `dtypes` in a new process, and return whether anything was compiled."""
    return "compiling" in run_script(TRANSPOSE_SCRIPT, *dtypes, cache_directory=cache_directory)


def test_concurrent_processes_each_cache_their_build(tmp_path):
    dtypes = "float32", "float64", "int16"
    processes = [
        start_script(TRANSPOSE_SCRIPT, dtype, cache_directory=tmp_path) for dtype in dtypes
    ]
    for process in processes:
        assert "compiling" in read_output(process)
    assert not needs_compilation(tmp_path, *dtypes)


def test_damaged_entries_are_recompiled_and_replaced(tmp_path):
    assert needs_compilation(tmp_path, "float32", "float64")
    truncated_path, corrupted_path = (path for path in tmp_path.rglob("*") if path.is_file())
    truncated_path.write_bytes(truncated_path.read_bytes()[:1000])
    content = bytearray(corrupted_path.read_bytes())
    content[len(content) // 2] ^= 1
    corrupted_path.write_bytes(content)

    assert needs_compilation(tmp_path, "float32")
    assert needs_compilation(tmp_path, "float64")
    assert not needs_compilation(tmp_path, "float32", "float64")


def test_kernels_run_when_the_cache_is_not_writable(tmp_path):
    (tmp_path / "file").touch()
    assert needs_compilation(tmp_path / "file" / "cache", "float32")


# The helper's module is named so that it counts as part of the package, and its body is so long
# that LLVM does not inline it. The first kernel always passes `amount=1` and never uses `unused`,
# so LLVM drops those arguments from its copy.
SPECIALIZATION_SCRIPT = """
import numba
import numpy as np
from dtrunp.kernels.jit.decorators import jit_helper, jit_kernel

source = "def add_amount(arrays, row, amount):\\n    totals, unused = arrays\\n"
source += "    totals[row] += amount\\n"
for n in range(1, 40):
    source += f"    totals[totals[-1] - {n}] ^= totals[-2] // (row + {n})\\n"
namespace = {"__name__": "dtrunp.kernels"}
exec(source, namespace)
add_amount = jit_helper(namespace["add_amount"])

def add_ones(arrays):
    for _ in range(3):
        add_amount(arrays, 0, 1)
        add_amount(arrays, 1, 1)
        add_amount(arrays, 2, 1)

totals = np.zeros(50, np.int64)
arrays = totals, np.zeros(1)
jit_kernel(add_ones)(arrays)
numba.njit(lambda arrays, amount: add_amount(arrays, 3, amount))(arrays, 40)
print(*totals[:4])
"""


def test_helper_specialized_by_one_kernel_is_not_reused_by_the_next(tmp_path):
    assert run_script(SPECIALIZATION_SCRIPT, cache_directory=tmp_path) == ["3", "3", "3", "40"]
