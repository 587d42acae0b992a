"""The layers' and cells' gradients against central differences, in float64, for every cell."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtrunp.kernels.backend import FULL_SLICE, SequencePacking
from dtrunp.kernels.cells import GATE_SLOT_COUNT, cell_named, list_cell_names
from dtrunp.kernels.cpu.backend import CpuBackend
from dtrunp.kernels.sparse import SparseMatrix
from dtrunp.nn.arena import ParameterArena
from dtrunp.nn.dropout import Dropout
from dtrunp.nn.layers import (
    Dense,
    Embedding,
    OutputBlock,
    Recurrent,
    RecurrentStack,
    build_clock_table,
)
from dtrunp.nn.packing import compute_packed_offsets

from ..support.builders import assert_gradient_matches

SEEDS = st.integers(0, 2**32 - 1)
SIZES = st.integers(1, 19)
for_every_cell = pytest.mark.parametrize("cell_name", list_cell_names())


def check_layer_gradients(arena, forward, backward, x, rng):
    """Check the gradient of every parameter, and of `x` unless it is None.

    `forward(backend)` returns the layer's output, and `backward(backend, dout)` returns dx.
    """
    backend = CpuBackend("fp64")
    values = backend.copy_to_device(rng.normal(0, 0.4, (1, arena.size)))
    arena.bind_storage(values, np.full_like(values, np.nan))  # `backward` must overwrite the NaNs
    upstream = rng.normal(size=forward(backend).shape)
    dx = np.array(backward(backend, upstream.copy()))

    def compute_loss():
        backend.invalidate_weight_cache()
        return np.vdot(upstream, forward(backend))

    for parameter in arena:
        assert_gradient_matches(
            compute_loss, parameter.value, parameter.gradient, rng, parameter.name
        )
    if x is not None:
        assert_gradient_matches(compute_loss, x, dx, rng, "input")


@for_every_cell
@given(seed=SEEDS, linear=st.booleans())
def test_cell_gradients_on_plain_arrays(cell_name, seed, linear):
    cell = cell_named(cell_name)
    rng = np.random.default_rng(seed)
    unit_count = 6
    input_slots = slice(cell.input_blocks)
    recurrent_slots = slice(GATE_SLOT_COUNT - cell.recurrent_blocks, None)
    input_product, recurrent_product = rng.normal(size=(2, GATE_SLOT_COUNT, unit_count))
    input_product[input_slots.stop :] = 0
    recurrent_product[: recurrent_slots.start] = 0
    previous_state, dnext_state = rng.normal(size=(2, 2, unit_count))
    dy = rng.normal(size=unit_count)
    pulse = rng.integers(0, 2, unit_count)

    def forward():
        return cell.forward(input_product, recurrent_product, previous_state, pulse, linear)

    def compute_loss():
        _, next_state, y = forward()
        return np.vdot(dnext_state, next_state) + np.vdot(dy, y)

    saved, _, _ = forward()
    dslots, dprevious_state = cell.backward(saved, previous_state, dy, dnext_state, pulse, linear)
    for value, gradient in (
        (input_product[input_slots], dslots[input_slots]),
        (recurrent_product[recurrent_slots], dslots[recurrent_slots]),
        (previous_state, dprevious_state),
    ):
        assert_gradient_matches(compute_loss, value, gradient, rng)


@pytest.mark.parametrize("pulse", [0, 1])
def test_dtru_matches_equations_in_paper(pulse):
    x_i, x_r, x_u, x_j = input_product = np.array([0.3, -0.8, 0.5, 1.1])
    _, g_r, g_u, g_j = recurrent_product = np.array([0, 0.2, -0.4, 0.7])
    previous_h = 0.6
    u = 1 / (1 + np.exp(-x_u - g_u))
    j = 1 / (1 + np.exp(-x_j - g_j))
    expected_h = (x_r + g_r) * pulse * u + previous_h * (1 - pulse * u)
    expected_y = expected_h * j + x_i * (1 - j)
    _, (h, _), y = cell_named("dtru").forward(
        input_product, recurrent_product, (previous_h, 0), pulse, True
    )
    assert (h, y) == pytest.approx((expected_h, expected_y))


@given(seed=SEEDS, row_count=SIZES, input_size=SIZES, output_size=SIZES)
def test_dense_gradients(seed, row_count, input_size, output_size):
    rng = np.random.default_rng(seed)
    arena = ParameterArena()
    layer = Dense(arena, "dense", input_size, output_size)
    x = rng.normal(size=(row_count, input_size))
    out = np.empty((row_count, output_size))

    def forward(backend):
        layer.forward(backend, out, x.copy())
        return out

    check_layer_gradients(arena, forward, layer.backward, x, rng)


def test_dense_computes_requested_blocks():
    rng = np.random.default_rng(0)
    backend = CpuBackend("fp64")
    arena = ParameterArena()
    layer = Dense(arena, "dense", 5, 90)
    arena.bind_storage(backend.copy_to_device(rng.normal(size=(1, arena.size))), None)
    x = rng.normal(size=(7, 5))
    out = np.full((7, 90), np.nan)
    blocks = [OutputBlock(slice(3), FULL_SLICE), OutputBlock(slice(3, None), slice(40, 55))]
    layer.forward(backend, out, x, blocks)
    expected = x @ layer.weight.value + layer.bias.value
    for rows, columns in blocks:
        np.testing.assert_allclose(out[rows, columns], expected[rows, columns], atol=1e-12)


@given(seed=SEEDS, row_count=SIZES, input_size=SIZES, output_size=SIZES)
def test_embedding_gradients(seed, row_count, input_size, output_size):
    rng = np.random.default_rng(seed)
    arena = ParameterArena()
    layer = Embedding(arena, "embedding", input_size, output_size)
    out = np.empty((row_count, output_size))
    entry_count = 40
    row_spans = np.sort(rng.integers(0, entry_count, 2 * row_count)).reshape(row_count, 2)
    column_indices = rng.integers(0, input_size, entry_count)
    x = SparseMatrix(
        row_spans.astype(np.int32),
        column_indices.astype(np.int32),
        rng.random(entry_count, np.float32),
        input_size,
    )

    def forward(backend):
        layer.forward(backend, out, x)
        return out

    check_layer_gradients(arena, forward, layer.backward, None, rng)


@for_every_cell
@given(
    seed=SEEDS,
    lengths=st.lists(st.integers(1, 6), min_size=1, max_size=20),
    units=SIZES,
    has_initial_state=st.booleans(),
    linear=st.booleans(),
)
def test_recurrent_gradients_with_ragged_sequences_resets_and_clocks(
    cell_name, seed, lengths, units, has_initial_state, linear
):
    rng = np.random.default_rng(seed)
    arena = ParameterArena()
    layer = Recurrent(
        arena, "recurrent", cell_named(cell_name), 3, units, linear=linear, clock_group_count=2
    )
    row_count = sum(lengths)
    clock_rows = rng.integers(0, 4, row_count)
    keeps_state = rng.random(row_count) < 0.8
    row_flags = (clock_rows << 1 | keeps_state).astype(np.int32)
    packing = SequencePacking(compute_packed_offsets(np.array(lengths)), row_flags)
    x = rng.normal(size=(row_count, 3))
    state = rng.normal(size=(len(lengths), layer.state_size))

    def forward(backend):
        initial_state = state.copy() if has_initial_state else None
        return layer.forward(backend, x.copy(), packing, initial_state)

    check_layer_gradients(arena, forward, layer.backward, x, rng)


def test_recurrent_stack_gradients_with_dropout():
    rng = np.random.default_rng(0)
    arena = ParameterArena()
    cell = cell_named("dtru")
    layers = [Recurrent(arena, "lower", cell, 3, 6), Recurrent(arena, "upper", cell, 6, 4)]
    stack = RecurrentStack(layers, first_dropout_site=0)
    packing = SequencePacking(compute_packed_offsets(np.array([5, 3, 1])), np.ones(9, np.int32))
    dropout = Dropout(rate=0.3, seed=1)
    x = rng.normal(size=(9, 3))
    check_layer_gradients(
        arena,
        lambda backend: stack.forward(backend, x.copy(), packing, None, dropout),
        lambda backend, dy: stack.backward(backend, dy, dropout),
        x,
        rng,
    )


def test_dropout_mask_depends_on_site_and_repeats():
    first, repeated, other_site = np.ones((3, 20, 20), np.float32)
    dropout = Dropout(rate=0.5, seed=3)
    for x, site in (first, 1), (repeated, 1), (other_site, 2):
        dropout.apply_mask(CpuBackend(), x, site)
    assert set(np.unique(first)) == {0, 2}
    np.testing.assert_array_equal(first, repeated)
    assert (first == other_site).mean() == pytest.approx(0.5, abs=0.1)


def test_clock_table_holds_groups_whose_bits_are_set():
    expected = [[1, 1, 1, 1], [0, 0, 1, 1], [1, 1, 0, 0], [0, 0, 0, 0]]
    assert build_clock_table(2, 4).tolist() == expected


def test_packed_offsets_count_sequences_at_each_step():
    assert compute_packed_offsets(np.array([3, 1])).tolist() == [0, 2, 3, 4]
    assert compute_packed_offsets(np.array([1, 4, 2, 2])).tolist() == [0, 4, 7, 8, 9]
