"""The gated recurrent unit, with the reset gate applied after the product, as in PyTorch and cuDNN.

Its gate slots are the input's term of n, then r, z, and the state's term of n.
"""

from ..jit.decorators import jit_helper
from ..maths import Real, sigmoid, sigmoid_slope, tanh, tanh_slope
from . import Cell, Slots, State


@jit_helper(inline=True, gpu=True)
def forward(
    x: Slots, g: Slots, before: State, pulse: Real, linear: bool
) -> tuple[Slots, State, Real]:
    """Take one step, and return the values saved for `backward`, the new state and the output y.

    `x` is the input's product and `g` the state's. With h' the state `before`:

        r = sigmoid(x_r + g_r)            reset gate
        z = sigmoid(x_z + g_z)            update gate
        n = tanh(x_n + r * g_n)           candidate
        h = y = z * h' + (1 - z) * n

    `pulse` and `linear` are ignored, and the second state of the pair is passed through.
    """
    x_n, x_r, x_z, _ = x
    _, g_r, g_z, g_n = g
    previous_h, unused_state = before
    r = sigmoid(x_r + g_r)
    z = sigmoid(x_z + g_z)
    n = tanh(x_n + r * g_n)
    h = n + z * (previous_h - n)
    return (n, r, z, g_n), (h, unused_state), h


@jit_helper(inline=True, gpu=True)
def backward(
    saved: Slots, before: State, dy: Real, dafter: State, pulse: Real, linear: bool
) -> tuple[Slots, State]:
    """Return the gradients of the gate slots and of the state `before`, in `forward`'s notation.

    dh = dy + dafter, and dx_n = dh * (1 - z) * (1 - n²). Then

        dg_n = dx_n * r      dr = dx_n * g_n      dz = dh * (h' - n)      dh' = dh * z

    with dr and dz each times the derivative of its sigmoid.

    `saved` is `forward`'s first result, and `dafter` is the gradient of its new state.
    """
    n, r, z, g_n = saved
    previous_h = before[0]
    dh = dy + dafter[0]
    dx_n = (dh - dh * z) * tanh_slope(n)
    dr = dx_n * g_n * sigmoid_slope(r)
    dz = dh * (previous_h - n) * sigmoid_slope(z)
    dg_n = dx_n * r
    dprevious_h = dh * z
    return (dx_n, dr, dz, dg_n), (dprevious_h, dafter[1])


CELL = Cell(
    "gru",
    input_blocks=3,
    recurrent_blocks=3,
    states=1,
    forward=forward,
    backward=backward,
    initial_bias=(0, 0, 0),
)
