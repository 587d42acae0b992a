"""The flat parameter array, and the package's independence from music."""

import ast
from pathlib import Path

import numpy as np
import pytest

from dtrunp import nn
from dtrunp.kernels.cpu.backend import CpuBackend
from dtrunp.nn.arena import ParameterArena, make_block_initializer, make_uniform_initializer


@pytest.fixture
def arena():
    arena = ParameterArena()
    arena.declare_parameter("weight", 3, 7, make_uniform_initializer(0.5))
    arena.declare_parameter("bias", 1, 4, make_block_initializer((0, 1)))
    return arena


def test_parameters_start_on_cache_lines(arena):
    assert [parameter.offset for parameter in arena] == [0, 32]
    assert arena.size == 48


def test_initial_weights_follow_initializers_and_seed(arena):
    weights = arena.initialize_weights(0)
    assert weights["bias"].tolist() == [[0, 0, 1, 1]]
    assert -0.5 <= weights["weight"].min() < 0 < weights["weight"].max() < 0.5
    assert np.array_equal(weights["weight"], arena.initialize_weights(0)["weight"])
    assert not np.array_equal(weights["weight"], arena.initialize_weights(1)["weight"])


def test_bound_parameters_are_views_and_unpacked_weights_are_copies(arena):
    backend = CpuBackend()
    weights = arena.initialize_weights(0)
    values = arena.flatten_weights(backend, weights)
    arena.bind_storage(values, None)
    unpacked = arena.unpack_weights(backend, values)
    values *= 2
    for parameter in arena:
        np.testing.assert_array_equal(parameter.value, 2 * weights[parameter.name])
        np.testing.assert_array_equal(unpacked[parameter.name], weights[parameter.name])


def test_nn_imports_no_package_except_kernels():
    nn_directory = Path(nn.__file__).parent
    imported_names = {
        node.module.partition(".")[0]
        for path in nn_directory.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and node.level == 2 and node.module
    }
    imported_packages = {name for name in imported_names if (nn_directory.parent / name).is_dir()}
    assert imported_packages == {"kernels"}
