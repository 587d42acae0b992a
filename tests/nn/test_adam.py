"""Adam against its definition in NumPy."""

import numpy as np
import pytest

from dtrunp.kernels.cpu.backend import CpuBackend
from dtrunp.nn.adam import Adam

LEARNING_RATE = 0.01
PARAMETER_COUNT = 77


@pytest.mark.parametrize(("max_gradient_norm", "weight_decay"), [(None, 0), (1.0, 0.3)])
def test_adam_matches_definition(max_gradient_norm, weight_decay):
    rng = np.random.default_rng(0)
    backend = CpuBackend("fp64")
    expected = rng.normal(size=(1, PARAMETER_COUNT))
    values = backend.copy_to_device(expected)
    gradient = backend.allocate_zeros(1, PARAMETER_COUNT)
    adam = Adam(
        backend, values, gradient, max_gradient_norm=max_gradient_norm, weight_decay=weight_decay
    )
    first_moment = second_moment = 0
    for step in range(1, 31):
        gradient[...] = rng.normal(size=PARAMETER_COUNT) * rng.choice([0.01, 1])
        norm = np.linalg.norm(gradient)
        clipped = gradient * min(1, (max_gradient_norm or np.inf) / norm)
        first_moment = 0.9 * first_moment + 0.1 * clipped
        second_moment = 0.999 * second_moment + 0.001 * clipped**2
        denominator = np.sqrt(second_moment / (1 - 0.999**step)) + 1e-8
        direction = first_moment / (1 - 0.9**step) / denominator
        expected -= LEARNING_RATE * (direction + weight_decay * expected)
        assert adam.step(LEARNING_RATE).sum() == pytest.approx(norm**2)
    np.testing.assert_allclose(values, expected, atol=1e-10)
    assert adam.averaged_values is values


def test_weight_average_starts_fast_and_settles_at_its_time_constant():
    rng = np.random.default_rng(0)
    backend = CpuBackend("fp64")
    values = backend.copy_to_device(rng.normal(size=(1, PARAMETER_COUNT)))
    gradient = backend.copy_to_device(rng.normal(size=(1, PARAMETER_COUNT)))
    adam = Adam(backend, values, gradient, averaging_steps=2)
    expected = np.zeros_like(values)
    for averaging_rate in 1, 5 / 6, 5 / 7, 5 / 8, 5 / 9, 1 / 2, 1 / 2, 1 / 2:
        adam.step(LEARNING_RATE)
        expected += averaging_rate * (values - expected)
        np.testing.assert_allclose(adam.averaged_values, expected, atol=1e-12)
