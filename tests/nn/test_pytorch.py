"""The recurrent layers and Adam, with PyTorch as an oracle."""

import numpy as np
import pytest

from dtrunp.kernels.backend import SequencePacking
from dtrunp.kernels.cells import cell_named
from dtrunp.kernels.cpu.backend import CpuBackend
from dtrunp.nn.adam import Adam
from dtrunp.nn.arena import ParameterArena
from dtrunp.nn.layers import Recurrent
from dtrunp.nn.packing import compute_packed_offsets

torch = pytest.importorskip("torch", reason="needs PyTorch: install the bench extra")


@pytest.mark.parametrize("cell_name", ["lstm", "gru"])
def test_recurrent_layer_matches_pytorch(cell_name):
    from ..bench.peer_layers import LibraryStack

    rng = np.random.default_rng(0)
    backend = CpuBackend("fp64")
    arena = ParameterArena()
    layer = Recurrent(arena, "recurrent", cell_named(cell_name), input_size=5, units=7)
    values = backend.copy_to_device(rng.normal(0, 0.5, (1, arena.size)))
    arena.bind_storage(values, backend.allocate_zeros(1, arena.size))
    step_offsets = compute_packed_offsets(np.array([6, 4, 4, 1]))
    row_count = step_offsets[-1]
    packing = SequencePacking(step_offsets, np.ones(row_count, np.int32))
    x = rng.normal(size=(row_count, 5))
    upstream = rng.normal(size=(row_count, 7))
    y = layer.forward(backend, x.copy(), packing, None).copy()
    dx = layer.backward(backend, upstream.copy())

    torch_stack = LibraryStack(cell_name, [[parameter.value for parameter in arena]], 0)
    torch_x = torch.tensor(x, requires_grad=True)
    torch_y, _ = torch_stack(torch_x, np.diff(step_offsets).tolist(), None)
    torch_y.backward(torch.tensor(upstream))
    for actual, expected in (
        (y, torch_y.detach()),
        (dx, torch_x.grad),
        (layer.weight.gradient.T, torch_stack.rnn.weight_hh_l0.grad),
    ):
        np.testing.assert_allclose(actual, expected.numpy(), atol=1e-12)


@pytest.mark.parametrize(("max_gradient_norm", "weight_decay"), [(None, 0), (1.0, 0.3)])
def test_adam_matches_pytorch(max_gradient_norm, weight_decay):
    rng = np.random.default_rng(0)
    backend = CpuBackend("fp64")
    values = backend.copy_to_device(rng.normal(size=(1, 77)))
    gradient = backend.allocate_zeros(*values.shape)
    adam = Adam(
        backend, values, gradient, max_gradient_norm=max_gradient_norm, weight_decay=weight_decay
    )
    torch_values = torch.tensor(values.copy(), requires_grad=True)
    torch_adam = torch.optim.AdamW([torch_values], 0.01, weight_decay=weight_decay)
    for _ in range(30):
        gradient[...] = rng.normal(size=values.size) * rng.choice([0.01, 1])
        torch_values.grad = torch.tensor(gradient.copy())
        torch.nn.utils.clip_grad_norm_([torch_values], max_gradient_norm or np.inf)
        adam.step(0.01)
        torch_adam.step()
    np.testing.assert_allclose(values, torch_values.detach().numpy(), atol=1e-7)
