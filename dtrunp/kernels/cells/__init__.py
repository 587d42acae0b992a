"""Recurrent cells, one to a file. A file here that defines `CELL` is found without being listed.

A cell is the maths of one unit at one time step; each backend supplies the loops around it. It
works on four *gate slots*. The input's matrix product (with the bias) fills the first
`input_blocks` of them, and the state's product fills the last `recurrent_blocks`. The two arrive
separately, with zero in the slots that they do not fill. `Cell` describes the two functions.
"""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...errors import require_choice
from ...options import normalise_arguments

GATE_SLOT_COUNT = 4
Slots = tuple[Any, Any, Any, Any]  # a value for each gate slot
State = tuple[Any, Any]  # the first feeds the state's product; only LSTM uses the second


@dataclass(frozen=True)
class Cell:
    """The forward and backward passes of a recurrent unit, and the shape of its weights.

    Both functions work elementwise, on floats or on NumPy arrays. `dv` is the gradient of the loss
    with respect to `v`.

    Attributes:
        name: The name of the cell's file, which `--cell` takes.
        input_blocks: How many of the four gate slots, from the first, the input's product fills.
        recurrent_blocks: How many gate slots, up to the last, the state's product fills.
        states: The number of state values for each unit, 1 or 2. A cell with one state passes the
            second of each pair through.
        forward: `forward(x, g, before, pulse, linear)` returns `(saved, after, y)`. `x` and `g` are
            the four slots of the input's product and of the state's product. `before` and `after`
            are the pairs of states around the step, the first of which feeds the state's product.
            `pulse` is the unit's clock, 1 to update and 0 to hold, and `linear` turns off the
            candidates' activation. `saved` is four values for `backward`, and `y` is the output.
        backward: `backward(saved, before, dy, dafter, pulse, linear)` returns `(dslots, dbefore)`.
            `dslots` is the gradient of both `x` and `g`. `dbefore` leaves out the path through `g`,
            which the time loop adds.
        initial_bias: The bias with which each input block starts training.
        clocked: Whether the cell uses `pulse` and `linear`; otherwise it ignores them.
    """

    name: str
    input_blocks: int
    recurrent_blocks: int
    states: int
    forward: Callable[..., tuple[Slots, State, Any]]
    backward: Callable[..., tuple[Slots, State]]
    initial_bias: tuple[float, ...]
    clocked: bool = False


def list_cell_names() -> tuple[str, ...]:
    """Return the name of every module in this package, without importing any."""
    return tuple(module.name for module in pkgutil.iter_modules(__path__))


@normalise_arguments
def cell_named(name: str) -> Cell:
    """Return a recurrent cell, whose `forward` and `backward` also work on NumPy arrays.

    Args:
        name: "dtru", "gru", "lstm", or the name of another file in `dtrunp/kernels/cells/`.

    Returns:
        The `CELL` that the file defines.

    Raises:
        InputError: If there is no cell called `name`.
    """
    require_choice("cell", name, list_cell_names())
    cell: Cell = importlib.import_module(f"{__name__}.{name}").CELL
    return cell
