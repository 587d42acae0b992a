"""Tests that need a real GPU. `test_gpu_without_one.py` has those that run anywhere."""

import os
from dataclasses import replace

import numpy as np
import pytest

import dtrunp
from dtrunp.errors import InputError
from dtrunp.kernels.cells import list_cell_names
from dtrunp.network.architecture import create_default_architecture, create_paper_architecture
from dtrunp.network.devices import open_backend

from ..support.builders import (
    assert_passes_match,
    make_random_batch,
    make_random_network,
    make_tiny_architecture,
    run_forward_backward,
)

ARCHITECTURES = {
    **{
        f"default-{cell}": replace(create_default_architecture(), cell=cell)
        for cell in list_cell_names()
    },
    "paper-dtru": create_paper_architecture("dtru"),
    "paper-lstm": create_paper_architecture("lstm"),
    "clocked-linear": make_tiny_architecture(
        "roll", units=37, clock=(1, 2, 4), activation="linear"
    ),
    "weights-exceed-registers": make_tiny_architecture(
        cell="lstm", units=1100, encoder_layers=1, decoder_layers=1, decoder_units=37
    ),
}


@pytest.fixture(scope="module")
def gpu_backend():
    try:
        return open_backend("cuda")
    except InputError as error:
        if os.environ.get("DTRUNP_REQUIRE_GPU"):
            raise
        pytest.skip(f"needs a GPU: {error}")


@pytest.mark.parametrize("architecture", ARCHITECTURES.values(), ids=ARCHITECTURES)
def test_gradients_match_cpu_and_are_deterministic(gpu_backend, architecture):
    batch = make_random_batch(architecture, slot_count=35, window_steps=11, note_count=20)
    gpu_network = make_random_network(architecture, gpu_backend)
    first_pass = run_forward_backward(gpu_network, batch, dropout=0.2)
    second_pass = run_forward_backward(gpu_network, batch, dropout=0.2)
    cpu_pass = run_forward_backward(make_random_network(architecture), batch, dropout=0.2)
    assert_passes_match(first_pass, cpu_pass, 2e-4)
    for name, gradient in first_pass.gradients.items():
        np.testing.assert_array_equal(gradient, second_pass.gradients[name])


@pytest.mark.usefixtures("gpu_backend")
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_model_trained_on_gpu_has_same_scores_on_both_devices(precision, tmp_path):
    result = dtrunp.train(
        "demo", tmp_path / "model", device="cuda", precision=precision, units=256, max_updates=60
    )
    assert result.valid_bits_per_note < result.curve[0].valid - 1
    on_cpu = dtrunp.evaluate(result.model, "demo", device="cpu")
    on_gpu = dtrunp.evaluate(result.model, "demo", device="cuda")
    assert on_gpu.joined.bits_per_note == pytest.approx(on_cpu.joined.bits_per_note, rel=1e-4)
    assert on_gpu.network.f_measure == pytest.approx(on_cpu.network.f_measure, abs=0.02)
