"""The CPU kernels against float64 and against each other, at sizes that do not fit the tile."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from dtrunp.kernels.cells import list_cell_names
from dtrunp.kernels.cpu import recurrence_schedule
from dtrunp.kernels.cpu.backend import CpuBackend
from dtrunp.kernels.cpu.simd import HAS_BF16
from dtrunp.network.batch import BatchBuilder, Segment
from dtrunp.tokenization.tokenizer import get_tokenizer

from ..support.builders import (
    assert_passes_match,
    compute_relative_error,
    make_random_batch,
    make_random_network,
    make_random_score,
    make_tiny_architecture,
    run_forward_backward,
)

MAX_RELATIVE_ERROR = {"fp32": 2e-5, "bf16": 2e-2}
REORDERED_SUM_ERROR = 1e-5
NO_ERROR = 1e-30  # `assert_passes_match` takes a strict bound
DROPOUT_RATE = 0.1

requires_bf16 = pytest.mark.skipif(not HAS_BF16, reason="this CPU has no bf16")
for_each_precision = pytest.mark.parametrize(
    "precision", ["fp32", pytest.param("bf16", marks=requires_bf16)]
)


def create_backend(precision, thread_count):
    """Return a backend that divides its work for `thread_count` threads, whatever the machine."""
    backend = CpuBackend(precision)
    backend.thread_count = thread_count
    return backend


def run_with_dropout(architecture, batch, backend):
    """Return the losses, gradients and final states of a fixed random network on `backend`."""
    return run_forward_backward(make_random_network(architecture, backend), batch, DROPOUT_RATE)


def run_with_sorted_losses(network, batch):
    """Return the losses, gradients and final states, with the losses in ascending order."""
    result = run_forward_backward(network, batch)
    losses, *_ = result
    losses.sort(axis=0)
    return result


@pytest.fixture
def strips_at_any_size(monkeypatch):
    """Let threads divide a step's units between them even when the recurrent weight is small."""
    monkeypatch.setattr(recurrence_schedule, "_MIN_STRIP_WEIGHT_BYTES", 0)


@for_each_precision
@given(
    row_count=st.integers(1, 70),
    inner_size=st.integers(1, 70),
    width=st.integers(1, 70),
    thread_count=st.sampled_from([1, 2, 3, 16]),
)
@example(row_count=301, inner_size=931, width=549, thread_count=2)
@example(row_count=1201, inner_size=37, width=933, thread_count=16)
def test_matrix_products_match_float64(precision, row_count, inner_size, width, thread_count):
    rng = np.random.default_rng(row_count)
    backend = create_backend(precision, thread_count)
    x = backend.copy_to_device(rng.random((row_count, inner_size)))
    weight = backend.copy_to_device(rng.random((inner_size, width)))
    bias = backend.copy_to_device(rng.random((1, width)))
    dout = backend.copy_to_device(rng.random((row_count, width)))
    out = np.full_like(dout, np.nan)
    dx = np.full_like(x, np.nan)
    dweight = np.full_like(weight, np.nan)
    dbias = np.full_like(bias, np.nan)

    backend.dense_forward(out, x, weight, bias)
    backend.compute_input_gradient(dx, dout, weight)
    backend.compute_weight_gradient(dweight, dbias, x, dout)

    exact_x = x.astype(np.float64)
    exact_dout = dout.astype(np.float64)
    tolerance = MAX_RELATIVE_ERROR[precision]
    np.testing.assert_allclose(out, exact_x @ weight + bias, rtol=tolerance)
    np.testing.assert_allclose(dx, exact_dout @ weight.T, rtol=tolerance)
    np.testing.assert_allclose(dweight, exact_x.T @ exact_dout, rtol=tolerance)
    np.testing.assert_allclose(dbias, exact_dout.sum(axis=0, keepdims=True), rtol=tolerance)


def test_tanh_is_accurate_saturates_and_propagates_nan():
    values = np.append(np.linspace(-100, 100, 200_001), [np.inf, -np.inf, np.nan])
    x = values.astype(np.float32).reshape(1, -1)
    expected = np.tanh(x.astype(np.float64))
    CpuBackend().tanh_forward(x)
    np.testing.assert_allclose(x, expected, atol=3e-7, rtol=0)


def test_dropout_preserves_the_mean_and_masks_are_independent_between_seeds():
    rate = 0.25
    first, second = np.ones((2, 300, 301), np.float32)
    CpuBackend().apply_dropout(first, seed=1, rate=rate)
    CpuBackend().apply_dropout(second, seed=2, rate=rate)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert (first == 0).mean() == pytest.approx(rate, abs=0.01)
    assert ((first == 0) & (second == 0)).mean() == pytest.approx(rate**2, abs=0.005)


@for_each_precision
@pytest.mark.parametrize("cell", list_cell_names())
@pytest.mark.parametrize("tokenizer_name", ["default", "paper"])
def test_losses_and_gradients_match_float64(precision, cell, tokenizer_name):
    architecture = make_tiny_architecture(tokenizer_name, cell, units=53)
    batch = make_random_batch(architecture, slot_count=11, window_steps=13)
    actual = run_with_dropout(architecture, batch, CpuBackend(precision))
    expected = run_with_dropout(architecture, batch, CpuBackend("fp64"))
    assert_passes_match(actual, expected, MAX_RELATIVE_ERROR[precision])
    actual_losses, *_ = actual
    expected_losses, *_ = expected
    assert compute_relative_error(actual_losses, expected_losses) > 0, "precision was ignored"


@for_each_precision
@pytest.mark.parametrize("slot_count", [1, 37])
def test_results_are_bit_identical_for_any_thread_count(precision, slot_count):
    architecture = make_tiny_architecture(units=70)
    batch = make_random_batch(architecture, slot_count, window_steps=9)
    expected = run_with_dropout(architecture, batch, create_backend(precision, 1))
    for thread_count in 2, 16:
        actual = run_with_dropout(architecture, batch, create_backend(precision, thread_count))
        assert_passes_match(actual, expected, NO_ERROR)


@for_each_precision
@pytest.mark.parametrize("thread_count", [1, 16])
@pytest.mark.parametrize("tokenizer_name", ["default", "parts"])
def test_skipping_illegal_logits_does_not_change_results(precision, thread_count, tokenizer_name):
    architecture = make_tiny_architecture(tokenizer_name, units=9)
    batch = make_random_batch(architecture, slot_count=5, window_steps=7)
    token_count = len(batch.token_indices)
    sorted_rows = batch.decoder.sort_pitched_rows_first(architecture.feature_layout)
    assert 0 < sorted_rows.pitched_row_count < token_count
    backend = create_backend(precision, thread_count)
    # Reading a skipped output would spread this NaN into the results.
    output_count = architecture.feature_layout.output_count
    backend.get_buffer("outputs", token_count, output_count).fill(np.nan)
    network = make_random_network(architecture, backend)

    actual = run_with_sorted_losses(network, replace(batch, micro_batches=[sorted_rows]))
    expected = run_with_sorted_losses(network, batch)

    assert_passes_match(actual, expected, REORDERED_SUM_ERROR)


@pytest.mark.parametrize("tokenizer_name", ["default", "paper"])
@pytest.mark.parametrize("micro_batch_count", [2, 5, 10_000])
def test_decoder_micro_batches_do_not_change_results(tokenizer_name, micro_batch_count):
    architecture = make_tiny_architecture(tokenizer_name, units=9)
    batch = make_random_batch(architecture, slot_count=5, window_steps=7)
    network = make_random_network(architecture)
    micro_batches = batch.decoder.split_into_micro_batches(micro_batch_count)
    assert 1 < len(micro_batches) <= micro_batch_count

    expected = run_with_sorted_losses(network, batch)
    actual = run_with_sorted_losses(network, replace(batch, micro_batches=micro_batches))

    assert_passes_match(actual, expected, REORDERED_SUM_ERROR)


@for_each_precision
@pytest.mark.parametrize("cell", list_cell_names())
@pytest.mark.parametrize(("slot_count", "thread_count"), [(1, 2), (3, 16), (9, 6)])
@pytest.mark.usefixtures("strips_at_any_size")
def test_results_are_bit_identical_with_strips_of_units(precision, cell, slot_count, thread_count):
    architecture = make_tiny_architecture(cell=cell, units=107)
    batch = make_random_batch(architecture, slot_count, window_steps=9)
    step_offsets = batch.encoder.packing.step_offsets
    assert len(recurrence_schedule.schedule_calls(step_offsets, 1, weight_bytes=1)) == 1
    assert len(recurrence_schedule.schedule_calls(step_offsets, thread_count, weight_bytes=1)) > 1

    expected = run_with_dropout(architecture, batch, create_backend(precision, 1))
    actual = run_with_dropout(architecture, batch, create_backend(precision, thread_count))

    assert_passes_match(actual, expected, NO_ERROR)


@pytest.mark.usefixtures("strips_at_any_size")
def test_strips_read_the_carried_state_before_any_overwrites_it():
    """On one real thread the strips run in turn, so a sequence of one step would show the fault."""
    architecture = make_tiny_architecture(units=107)
    tokens = get_tokenizer("default").encode(make_random_score(np.random.default_rng(0), 30))
    three_steps = Segment(0, tokens, 1, 4)
    one_step = Segment(1, tokens, 1, 2)
    batch = BatchBuilder(architecture, 2).build_batch([three_steps, one_step])

    def run_serially(strip_count):
        backend = CpuBackend(threads=1)
        backend.thread_count = strip_count
        return run_forward_backward(make_random_network(architecture, backend), batch)

    assert_passes_match(run_serially(1), run_serially(2), NO_ERROR)
