"""Scalar maths shared by every backend, and all that a recurrent cell may use besides `+ - * /`.

The activations run on a float, on a NumPy array, on a CPU vector (`cpu/simd.py` supplies those
versions of `exp`, `sqrt` and `flush`) and in a GPU thread.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from .jit.decorators import jit_helper

Real = Any  # a float, a NumPy array or a CPU vector

# Typed, because a bare 1.0 would turn float32 into float64.
ZERO = np.float32(0)
ONE = np.float32(1)
TWO = np.float32(2)
NEGLIGIBLE = np.float32(1e-18)  # its square is still a normal float32

_LOW_32_BITS = 0xFFFFFFFF


def exp(x: Real) -> Real:
    """Return e to the power `x`."""
    return np.exp(x)


def sqrt(x: Real) -> Real:
    """Return the square root of `x`."""
    return np.sqrt(x)


def flush(x: Real) -> Real:
    """Return `x`, or zero where its magnitude is below `NEGLIGIBLE`.

    This keeps decaying values from becoming denormal, which some processors handle slowly.
    """
    return x * (abs(x) >= NEGLIGIBLE)


@overload(exp, strict=False)
def _select_scalar_exp(x: Any) -> Any:
    """Return the compiled implementation of `exp` if `x` is a float type."""
    return (lambda x: math.exp(x)) if isinstance(x, types.Float) else None


@overload(sqrt, strict=False)
def _select_scalar_sqrt(x: Any) -> Any:
    """Return the compiled implementation of `sqrt` if `x` is a float type."""
    return (lambda x: math.sqrt(x)) if isinstance(x, types.Float) else None


@overload(flush, strict=False)
def _select_scalar_flush(x: Any) -> Any:
    """Return the compiled implementation of `flush` if `x` is a float type."""
    if not isinstance(x, types.Float):
        return None
    return lambda x: ZERO if abs(x) < NEGLIGIBLE else x


@jit_helper(inline=True, gpu=True)
def sigmoid(x: Real) -> Real:
    """Return the logistic function of `x`."""
    return ONE / (ONE + exp(ZERO - x))  # CPU vectors have no unary minus


@jit_helper(inline=True, gpu=True)
def tanh(x: Real) -> Real:
    """Return the hyperbolic tangent of `x`, by way of `exp`, which is vectorised."""
    return ONE - TWO / (ONE + exp(TWO * x))


@jit_helper(inline=True, gpu=True)
def sigmoid_slope(y: Real) -> Real:
    """Return the derivative of `sigmoid` at the point where its output is `y`."""
    return y - y * y


@jit_helper(inline=True, gpu=True)
def tanh_slope(y: Real) -> Real:
    """Return the derivative of `tanh` at the point where its output is `y`."""
    return ONE - y * y


@jit_helper(inline=True, gpu=True)
def is_kept_by_dropout(seed: int, index: int, threshold: int) -> bool:
    """Return whether dropout keeps the element at flat `index`; `threshold` is rate * 2**32.

    The decision is a 32-bit hash of `seed` and `index`, not a random draw, so that the backward
    pass and the GPU reproduce the mask without storing it.
    """
    bits = (index * 0x2C1B3C6D + seed) & _LOW_32_BITS
    bits = ((bits ^ (bits >> 16)) * 0x21F0AAAD) & _LOW_32_BITS
    bits = ((bits ^ (bits >> 15)) * 0x735A2D97) & _LOW_32_BITS
    return bits >= threshold


@jit_helper(inline=True, gpu=True)
def compute_clip_factor(squared_norm: Real, max_norm: Real) -> Real:
    """Return the factor that scales a gradient down to a norm of at most `max_norm`."""
    norm = sqrt(squared_norm)
    return max_norm / norm if norm > max_norm else ONE


@jit_helper(inline=True, gpu=True)
def compute_adam_update(
    value: Real, gradient: Real, mean: Real, mean_square: Real, coefficients: Any
) -> tuple[Real, Real, Real]:
    """Return a parameter's new `value`, `mean` and `mean_square` after one step of Adam.

    This is the update of Kingma and Ba, with decoupled weight decay. `mean` and `mean_square` are
    the running averages of the gradient and of its square. `coefficients` is a tuple of the first
    five fields of `backend.AdamCoefficients`, which include both bias corrections.
    """
    step_size, mean_rate, square_rate, epsilon, decay_factor = coefficients
    mean = flush(mean + mean_rate * (gradient - mean))
    # The small constant keeps `mean_square` from becoming denormal.
    squared_gradient = gradient * gradient + NEGLIGIBLE * NEGLIGIBLE
    mean_square = mean_square + square_rate * (squared_gradient - mean_square)
    new_value = value * decay_factor - step_size * mean / (sqrt(mean_square) + epsilon)
    return new_value, mean, mean_square
