"""Takeda's Double Track Recurrent Unit. Its gate slots are i, r, u and j."""

from ..jit.decorators import jit_helper
from ..maths import Real, sigmoid, sigmoid_slope, tanh, tanh_slope
from . import Cell, Slots, State


@jit_helper(inline=True, gpu=True)
def forward(
    x: Slots, g: Slots, before: State, pulse: Real, linear: bool
) -> tuple[Slots, State, Real]:
    """Take one step, and return the values saved for `backward`, the new state and the output y.

    `x` is the input's product and `g` the state's. With h' the state `before`, c the clock `pulse`,
    and f tanh (or the identity, if `linear`):

        i = f(x_i)                     candidate that does not see the state
        r = f(x_r + g_r)               candidate that does
        u = c * sigmoid(x_u + g_u)     update gate
        j = sigmoid(x_j + g_j)         join gate
        h = r * u + h' * (1 - u)       goes to the next step only
        y = h * j + i * (1 - j)        goes to the next layer only
    """
    x_i, x_r, x_u, x_j = x
    _, g_r, g_u, g_j = g
    previous_h, unused_state = before
    i = x_i
    r = x_r + g_r
    if not linear:
        i = tanh(i)
        r = tanh(r)
    unclocked_u = sigmoid(x_u + g_u)
    j = sigmoid(x_j + g_j)
    h = previous_h + pulse * unclocked_u * (r - previous_h)
    y = i + j * (h - i)
    return (i, r, unclocked_u, j), (h, unused_state), y


@jit_helper(inline=True, gpu=True)
def backward(
    saved: Slots, before: State, dy: Real, dafter: State, pulse: Real, linear: bool
) -> tuple[Slots, State]:
    """Return the gradients of the gate slots and of the state `before`, in `forward`'s notation.

    h reaches the loss through y and through the next step, so dh = dafter + dy * j. Then

        di = dy * (1 - j)      dj = dy * (h - i)
        dr = dh * u            du = dh * (r - h')      dh' = dh * (1 - u)

    and each slot's gradient is that times the derivative of its activation (and c, for u).

    `saved` is `forward`'s first result, and `dafter` is the gradient of its new state.
    """
    i, r, unclocked_u, j = saved
    previous_h = before[0]
    u = pulse * unclocked_u
    full_update = r - previous_h
    dh = dafter[0] + dy * j
    di = dy - dy * j
    dr = dh * u
    dprevious_h = dh - dr
    if not linear:
        di = di * tanh_slope(i)
        dr = dr * tanh_slope(r)
    du = dh * full_update * pulse * sigmoid_slope(unclocked_u)
    h = previous_h + u * full_update
    dj = dy * (h - i) * sigmoid_slope(j)
    return (di, dr, du, dj), (dprevious_h, dafter[1])


CELL = Cell(
    "dtru",
    input_blocks=4,
    recurrent_blocks=3,
    states=1,
    forward=forward,
    backward=backward,
    initial_bias=(0, 0, 0, 0),
    clocked=True,
)
