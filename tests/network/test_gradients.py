"""The softmax's and the whole network's gradients against central differences, in float64.

`tests/nn/test_layers.py` checks the cells and layers one at a time.
"""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dtrunp.kernels.cells import cell_named, list_cell_names
from dtrunp.kernels.cpu.backend import CpuBackend

from ..support.builders import (
    assert_gradient_matches,
    make_random_batch,
    make_random_network,
    make_random_softmax_inputs,
    make_tiny_architecture,
    run_forward_backward,
)

SEEDS = st.integers(0, 2**32 - 1)


@given(seed=SEEDS, row_count=st.integers(1, 19), token_count=st.integers(2, 40))
def test_softmax_gradient_with_legal_ranges_factors_and_biases(seed, row_count, token_count):
    rng = np.random.default_rng(seed)
    backend = CpuBackend("fp64")
    inputs, outputs = make_random_softmax_inputs(rng, row_count, token_count)
    losses = np.empty((row_count, 1))
    loss_scale = 0.5
    doutputs = outputs.copy()
    backend.compute_softmax_loss(doutputs, losses, inputs, loss_scale)

    def compute_loss():
        backend.compute_softmax_loss(outputs.copy(), losses, inputs, 0)
        return loss_scale * losses.sum()

    assert_gradient_matches(compute_loss, outputs, doutputs, rng)


@pytest.mark.parametrize("cell_name", list_cell_names())
@pytest.mark.parametrize("tokenizer_name", ["default", "paper", "roll+", "parts"])
@settings(max_examples=3)
@given(
    seed=SEEDS,
    slot_count=st.integers(1, 5),
    window_steps=st.integers(1, 7),
    dropout=st.sampled_from([0.3, 0.0]),
    activation=st.sampled_from(["tanh", "linear"]),
)
def test_network_gradients(
    cell_name, tokenizer_name, seed, slot_count, window_steps, dropout, activation
):
    architecture = make_tiny_architecture(tokenizer_name, cell_name)
    if cell_named(cell_name).clocked:
        architecture = replace(architecture, clock=(1, 2, 3), activation=activation)
    network = make_random_network(architecture, CpuBackend("fp64"), seed)
    batch = make_random_batch(architecture, slot_count, window_steps, seed)
    micro_batches = [
        rows.sort_pitched_rows_first(network.feature_layout)
        for rows in batch.decoder.split_into_micro_batches(1 + seed % 3)
    ]
    batch = replace(batch, micro_batches=micro_batches)
    gradients = run_forward_backward(network, batch, dropout).gradients

    def compute_loss():
        return run_forward_backward(network, batch, dropout).losses.sum()

    rng = np.random.default_rng(seed)
    for parameter in network.arena:
        gradient = gradients[parameter.name]
        assert_gradient_matches(compute_loss, parameter.value, gradient, rng, parameter.name)
