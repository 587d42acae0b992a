"""The description of the output columns, against what the loss really depends on."""

import numpy as np
import pytest

from dtrunp.kernels.cpu.backend import CpuBackend
from dtrunp.network.output_layer import (
    build_output_layout,
    get_common_modifier_columns,
    get_pitch_factor_columns,
    get_unpitched_columns,
    is_pitch_legal,
)

from ..support.builders import make_random_batch, make_tiny_architecture


@pytest.mark.parametrize("tokenizer_name", ["default", "parts"])
def test_rows_without_legal_pitch_have_no_gradient_outside_their_columns(tokenizer_name):
    architecture = make_tiny_architecture(tokenizer_name)
    layout = build_output_layout(architecture.feature_layout)
    inputs = make_random_batch(architecture, 5, 7).decoder.softmax_inputs
    row_count = len(inputs.targets)
    doutputs = np.random.default_rng(0).normal(size=(row_count, layout.column_count))
    CpuBackend("fp64").compute_softmax_loss(doutputs, np.empty((row_count, 1)), inputs, 1.0)

    has_gradient = np.abs(doutputs) > 1e-12
    is_pitched = is_pitch_legal(layout, inputs.legal_ranges[:, 0])
    unpitched_columns = np.flatnonzero(has_gradient[~is_pitched].any(axis=0))
    start, stop = get_unpitched_columns(layout)
    assert start <= unpitched_columns.min()
    assert layout.first_factor_column <= unpitched_columns.max() < stop
    assert has_gradient[is_pitched, slice(*get_pitch_factor_columns(layout))].any()


def test_network_without_logit_factors_has_only_token_columns():
    architecture = make_tiny_architecture("paper")
    layout = build_output_layout(architecture.feature_layout)
    token_count = architecture.tokenizer.vocabulary_size
    assert get_unpitched_columns(layout) == (0, token_count)
    assert get_common_modifier_columns(layout) == (token_count, token_count)
    assert get_pitch_factor_columns(layout) == (token_count, token_count)
