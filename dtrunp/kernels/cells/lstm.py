"""Long short-term memory with a forget gate. Its gate slots are i, f, n and o, as in PyTorch."""

from ..jit.decorators import jit_helper
from ..maths import Real, sigmoid, sigmoid_slope, tanh, tanh_slope
from . import Cell, Slots, State


@jit_helper(inline=True, gpu=True)
def forward(
    x: Slots, g: Slots, before: State, pulse: Real, linear: bool
) -> tuple[Slots, State, Real]:
    """Take one step, and return the values saved for `backward`, the new state and the output y.

    `x` is the input's product and `g` the state's. With (h', c') the state `before`:

        i = sigmoid(x_i + g_i)      input gate
        f = sigmoid(x_f + g_f)      forget gate
        o = sigmoid(x_o + g_o)      output gate
        n = tanh(x_n + g_n)         candidate
        c = f * c' + i * n
        h = y = o * tanh(c)

    `pulse` and `linear` are ignored.
    """
    x_i, x_f, x_n, x_o = x
    g_i, g_f, g_n, g_o = g
    previous_c = before[1]
    i = sigmoid(x_i + g_i)
    f = sigmoid(x_f + g_f)
    o = sigmoid(x_o + g_o)
    n = tanh(x_n + g_n)
    c = f * previous_c + i * n
    h = o * tanh(c)
    return (i, f, n, o), (h, c), h


@jit_helper(inline=True, gpu=True)
def backward(
    saved: Slots, before: State, dy: Real, dafter: State, pulse: Real, linear: bool
) -> tuple[Slots, State]:
    """Return the gradients of the gate slots and of the state `before`, in `forward`'s notation.

    dh = dy + dafter_h, and dc = dafter_c + dh * o * (1 - tanh(c)²). Then

        di = dc * n      df = dc * c'      dn = dc * i      do = dh * tanh(c)      dc' = dc * f

    and each slot's gradient is that times the derivative of its activation. h' acts through `g`
    alone, so its gradient here is zero.

    `saved` is `forward`'s first result, and `dafter` is the gradient of its new state (h, c).
    """
    i, f, n, o = saved
    previous_c = before[1]
    tanh_c = tanh(f * previous_c + i * n)
    dh = dy + dafter[0]
    dc = dafter[1] + dh * o * tanh_slope(tanh_c)
    di = dc * n * sigmoid_slope(i)
    df = dc * previous_c * sigmoid_slope(f)
    dn = dc * i * tanh_slope(n)
    do = dh * tanh_c * sigmoid_slope(o)
    dprevious_h = dh - dh  # a zero of the same type, which may be a vector
    dprevious_c = dc * f
    return (di, df, dn, do), (dprevious_h, dprevious_c)


CELL = Cell(
    "lstm",
    input_blocks=4,
    recurrent_blocks=4,
    states=2,
    forward=forward,
    backward=backward,
    initial_bias=(0, 1, 0, 0),
)
