"""Which edits change the name of a kernel's cache entry, and so recompile it."""

import importlib
import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest

from dtrunp.kernels.jit.cache import get_cache_path
from dtrunp.kernels.jit.fingerprint import compute_fingerprint

from .scripts import copy_package, run_script

CONSTANTS_SOURCE = '''
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple
import numba
import numpy as np

class Mode(IntEnum):
    OFF = 0
    ON = 1

class Level(IntEnum):
    LOW = 10
    HIGH = 11

class Limits(NamedTuple):
    low: int
    high: int = 21

@dataclass(frozen=True, slots=True)
class Settings:
    rate: float

UNUSED = 30
SCALE = 31
DEFAULT_OFFSET = 32
DEFAULT_LEVEL = Level.LOW
LIMITS = Limits(20)
SETTINGS = Settings(0.5)
SIZES = {"small": 40}
NAMES = frozenset({"red", "green", "blue"})
TABLE = np.zeros((2, 3), np.int32)
ROW_DTYPE = np.dtype([("first", "i4"), ("second", "i4")])
RECORDS = np.array([(50, 51)], [("left", "i1"), ("right", "i8")])
INTEGER_CLASS = np.int64
NUMBA_TYPE = numba.types.int16

def scale_value(value, offset=DEFAULT_OFFSET):
    """Original docstring."""
    return value * SCALE + offset  # original comment

def negate_value(value):
    return -value
'''
KERNEL_SOURCE = """
from . import constants
from .constants import LIMITS, Mode, scale_value

def kernel(value):
    nested = lambda: (constants.SETTINGS, constants.SIZES, constants.NAMES, constants.DEFAULT_LEVEL)
    arrays = constants.TABLE, constants.ROW_DTYPE, constants.RECORDS
    types = constants.INTEGER_CLASS, constants.NUMBA_TYPE
    return scale_value(value), Mode.ON, LIMITS.low, nested, arrays, types
"""


def compute_example_fingerprint(directory, constants_source):
    """Write a package of one kernel and its constants, and return the kernel's fingerprint."""
    package = directory / "example"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "constants.py").write_text(constants_source)
    (package / "kernels.py").write_text(KERNEL_SOURCE)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(directory)
        try:
            return compute_fingerprint(importlib.import_module("example.kernels").kernel)
        finally:
            for name in "example", "example.constants", "example.kernels":
                sys.modules.pop(name, None)


def is_invalidated_by_edit(directory, old_text, new_text):
    assert CONSTANTS_SOURCE.count(old_text) == 1
    edited_source = CONSTANTS_SOURCE.replace(old_text, new_text)
    before = compute_example_fingerprint(directory / "before", CONSTANTS_SOURCE)
    after = compute_example_fingerprint(directory / "after", edited_source)
    return before != after


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        pytest.param("+ offset", "- offset", id="helper code"),
        pytest.param("SCALE = 31", "SCALE = 33", id="constant of a helper"),
        pytest.param("OFFSET = 32", "OFFSET = 33", id="default argument"),
        pytest.param("ON = 1", "ON = 2", id="enum class"),
        pytest.param("LOW = 10", "LOW = 9", id="enum member"),
        pytest.param("Limits(20)", "Limits(19)", id="named tuple value"),
        pytest.param("high: int", "top: int", id="named tuple field"),
        pytest.param("= 21", "= 22", id="named tuple default"),
        pytest.param("Settings(0.5)", "Settings(0.25)", id="dataclass"),
        pytest.param('"small": 40', '"small": 41', id="dict value"),
        pytest.param('"small"', '"large"', id="dict key"),
        pytest.param('"green"', '"yellow"', id="set"),
        pytest.param("(2, 3)", "(3, 2)", id="array shape"),
        pytest.param("np.int32", "np.float32", id="array dtype"),
        pytest.param('"first"', '"third"', id="record dtype"),
        pytest.param("(50, 51)", "(50, 52)", id="record array"),
        pytest.param("np.int64", "np.uint64", id="numpy class"),
        pytest.param("types.int16", "types.int8", id="numba type"),
    ],
)
def test_editing_what_a_kernel_reaches_invalidates_it(tmp_path, old_text, new_text):
    assert is_invalidated_by_edit(tmp_path, old_text, new_text)


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        pytest.param("UNUSED = 30", "UNUSED = 29", id="unused constant"),
        pytest.param("return -value", "return 0 - value", id="unused function"),
        pytest.param("Original docstring", "Another docstring", id="docstring"),
        pytest.param("original comment", "another comment", id="comment"),
        pytest.param("def scale_value", "\n\ndef scale_value", id="line numbers"),
    ],
)
def test_other_edits_do_not_invalidate_a_kernel(tmp_path, old_text, new_text):
    assert not is_invalidated_by_edit(tmp_path, old_text, new_text)


def test_reordering_the_fields_of_an_argument_changes_the_cache_path():
    """Numba's name for a named tuple's type has the fields' types, but not their names."""

    def get_low(bounds):
        return bounds[0].low

    def get_path(*field_names):
        bounds_class = NamedTuple("Bounds", [(name, np.ndarray) for name in field_names])
        argument = bounds_class(np.zeros(1), np.zeros(1)), 0
        return get_cache_path(get_low, (numba.typeof(argument),))

    assert get_path("low", "high") == get_path("low", "high")
    assert get_path("low", "high") != get_path("high", "low")


FINGERPRINT_SCRIPT = """
import inspect
from dtrunp.kernels import sparse
from dtrunp.kernels.cpu import rows, step_kernels
from dtrunp.kernels.jit.fingerprint import compute_fingerprint
for kernel in sparse._transpose_entries, rows.apply_adam_update, step_kernels.step_stack:
    print(compute_fingerprint(inspect.unwrap(kernel)))
"""
KERNEL_NAMES = "transpose", "adam", "step"


def compute_package_fingerprints(directory):
    """Return the fingerprints of `KERNEL_NAMES` in the copy of dtrunp in `directory`."""
    fingerprints = run_script(
        FINGERPRINT_SCRIPT, cache_directory=directory, working_directory=directory
    )
    return dict(zip(KERNEL_NAMES, fingerprints, strict=True))


@pytest.fixture(scope="module")
def original_fingerprints(tmp_path_factory):
    directory = tmp_path_factory.mktemp("original")
    copy_package(directory)
    return compute_package_fingerprints(directory)


@pytest.mark.parametrize(
    ("relative_path", "expected"),
    [
        ("arrays.py", set()),
        ("report/__init__.py", set()),
        ("kernels/cuda/__init__.py", set()),
        ("kernels/cells/dtru.py", {"step"}),
        ("kernels/cpu/simd.py", {"adam", "step"}),
        ("kernels/cpu/vector_maths.py", {"adam", "step"}),
        ("kernels/jit/pipelines.py", {"transpose", "adam", "step"}),
    ],
)
def test_any_edit_to_a_kernel_file_invalidates_just_its_users(
    tmp_path, original_fingerprints, relative_path, expected
):
    with (copy_package(tmp_path) / relative_path).open("a", encoding="utf-8") as stream:
        stream.write("# edited\n")
    fingerprints = compute_package_fingerprints(tmp_path)
    changed = {name for name in KERNEL_NAMES if fingerprints[name] != original_fingerprints[name]}
    assert changed == expected
