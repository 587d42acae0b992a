"""Stacks of recurrent layers in PyTorch, initialised from dtrunp's weights.

Inputs are packed sequences: rows are ordered by time step, and `row_counts` has the number of rows
in each step, which never increases.

A cell function takes (input_gates, recurrent_gates, h, c) and returns (output, h, c). At a zero
state, the last three arguments are None, which saves the recurrent product. Only LSTM uses `c`.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from dtrunp.arrays import Array


class LayerWeights(NamedTuple):
    """One recurrent layer's weights, with a column for each unit of each gate."""

    input_weight: Array
    bias: Array
    recurrent_weight: Array


def step_dtru(input_gates, recurrent_gates, h, c):
    """Advance a DTRU. The suffixes i, r, u and j are the paper's names for its four blocks."""
    x_i, x_r, x_u, x_j = input_gates.chunk(4, -1)
    h_r, h_u, h_j = (0, 0, 0) if recurrent_gates is None else recurrent_gates.chunk(3, -1)
    transformed_input = torch.tanh(x_i)
    candidate = torch.tanh(x_r + h_r)
    update_gate = torch.sigmoid(x_u + h_u)
    if recurrent_gates is None:
        h = candidate * update_gate
    else:
        h = torch.lerp(h, candidate, update_gate)
    return torch.lerp(transformed_input, h, torch.sigmoid(x_j + h_j)), h, c


def step_lstm(input_gates, recurrent_gates, h, c):
    gates = input_gates if recurrent_gates is None else input_gates + recurrent_gates
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, -1)
    increment = torch.sigmoid(input_gate) * torch.tanh(candidate)
    if recurrent_gates is None:
        c = increment
    else:
        c = torch.addcmul(increment, torch.sigmoid(forget_gate), c)
    h = torch.sigmoid(output_gate) * torch.tanh(c)
    return h, h, c


def step_gru(input_gates, recurrent_gates, h, c):
    x_candidate, x_reset, x_update = input_gates.chunk(3, -1)
    if recurrent_gates is None:
        h = torch.sigmoid(-x_update) * torch.tanh(x_candidate)
    else:
        h_reset, h_update, h_candidate = recurrent_gates.chunk(3, -1)
        candidate = torch.tanh(x_candidate + torch.sigmoid(x_reset + h_reset) * h_candidate)
        h = torch.lerp(candidate, h, torch.sigmoid(x_update + h_update))
    return h, h, c


_CELL_FUNCTIONS = {"dtru": step_dtru, "lstm": step_lstm, "gru": step_gru}


@cache
def _compile_cell(cell_name: str) -> Any:
    return torch.compile(_CELL_FUNCTIONS[cell_name], dynamic=True)


class LoopedStack(nn.Module):
    """Layers that each take one product for all inputs, and then loop over time in Python."""

    def __init__(
        self, cell_name: str, layers: Sequence[LayerWeights], dropout: float, is_compiled: bool
    ) -> None:
        super().__init__()
        self.step_cell = _compile_cell(cell_name) if is_compiled else _CELL_FUNCTIONS[cell_name]
        self.dropout = dropout
        self.has_cell_state = cell_name == "lstm"
        self.layers = nn.ModuleList(
            nn.ParameterList([torch.tensor(array) for array in layer]) for layer in layers
        )

    def forward(self, x, row_counts, state):
        """Return the output and each layer's final (h, c). A `state` of None means zeros."""
        final_state = []
        for layer_index, (input_weight, bias, recurrent_weight) in enumerate(self.layers):
            all_input_gates = torch.addmm(bias, x, input_weight)
            h, c = (None, None) if state is None else state[layer_index]
            outputs = []
            for input_gates in all_input_gates.split(row_counts):
                if h is not None and len(input_gates) < len(h):  # some sequences have ended
                    h = h[: len(input_gates)]
                    c = c[: len(input_gates)] if self.has_cell_state else None
                recurrent_gates = None if h is None else h @ recurrent_weight
                output, h, c = self.step_cell(input_gates, recurrent_gates, h, c)
                outputs.append(output)
            x = functional.dropout(torch.cat(outputs), self.dropout, self.training)
            final_state.append((h.detach(), c.detach() if self.has_cell_state else None))
        return x, final_state


class LibraryStack(nn.Module):
    """`nn.LSTM` or `nn.GRU`, which run on oneDNN or cuDNN."""

    def __init__(self, cell_name: str, layers: Sequence[LayerWeights], dropout: float) -> None:
        super().__init__()
        first_input_weight, _, first_recurrent_weight = layers[0]
        input_size = len(first_input_weight)
        unit_count = len(first_recurrent_weight)
        dropout_between_layers = dropout if len(layers) > 1 else 0
        module_type = nn.LSTM if cell_name == "lstm" else nn.GRU
        self.rnn = module_type(input_size, unit_count, len(layers), dropout=dropout_between_layers)
        self.dropout = dropout
        # Our GRU's input blocks are (candidate, reset, update). PyTorch has the candidate last.
        column_shift = -unit_count if cell_name == "gru" else 0
        for layer_index, (input_weight, bias, recurrent_weight) in enumerate(layers):
            arrays = (
                np.roll(input_weight, column_shift, axis=1).T,
                recurrent_weight.T,
                np.roll(bias[0], column_shift),
                np.zeros_like(bias[0]),  # PyTorch's second bias
            )
            for parameter, array in zip(self.rnn.all_weights[layer_index], arrays, strict=True):
                parameter.data = torch.tensor(np.ascontiguousarray(array))

    def forward(self, x: Tensor, row_counts: list[int], state: Any) -> tuple[Tensor, Any]:
        """Return the output and the final state. A `state` of None means zeros."""
        if row_counts[0] == row_counts[-1]:  # all sequences are equally long
            output, state = self.rnn(x.view(len(row_counts), row_counts[0], -1), state)
            output = output.flatten(0, 1)
        else:
            packed_output, state = self.rnn(PackedSequence(x, torch.tensor(row_counts)), state)
            output = packed_output.data
        if isinstance(state, tuple):
            state = tuple(tensor.detach() for tensor in state)
        else:
            state = state.detach()
        return functional.dropout(output, self.dropout, self.training), state
