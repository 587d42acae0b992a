"""The formula of interpolated PPM (prediction by partial matching), and its escape methods.

Let c(s) be the count of token s after the context of order k, which is the last k tokens. Each
order keeps part of the probability for its own successors, and *escapes* to the next lower order
with the rest:

    P_k(s) = max(c(s) - d, 0) / (n + e)  +  e / (n + e) * P_{k-1}(s)
    n      = sum of c(s) - d over the context's successors

The escape method sets the discount d and the escape count e. With t distinct successors, of which
t1 have a count of 1:

    method   d     e
    a        0     1
    b        1     t
    c        0     t         PPM-C
    d        1/2   t / 2
    x        0     t1 + 1    also called AX

Below order 0 is the uniform distribution

    P_{-1}(s) = 1 / (alphabet size + 1 - number of tokens that any order predicted)

With *exclusion*, n omits the tokens that a higher order has predicted. Because of that and of
P_{-1}, the result does not sum to 1, and is normalised at the end.
"""

from ..arrays import Array
from ..kernels.jit.decorators import jit_helper

# Kernels identify an escape method by its index in this tuple.
ESCAPE_METHODS = ("a", "b", "c", "d", "x")
_DISCOUNTS = (0.0, 1.0, 0.0, 0.5, 0.0)


@jit_helper
def interpolate_order(
    probabilities: Array,
    is_predicted: Array,
    counts: Array,
    remaining_mass: float,
    escape_method: int,
    use_exclusion: bool,
) -> float:
    """Add one order's term of the PPM formula. Call it for each order, from the highest down.

    Args:
        probabilities: By token. Gains `remaining_mass * (c(s) - d) / (n + e)`.
        is_predicted: By token, whether a higher order has a count for it. It is updated.
        counts: By token, c(s) in this order's context.
        remaining_mass: The product of the higher orders' escape probabilities.
        escape_method: An index into `ESCAPE_METHODS`.
        use_exclusion: Whether n omits the tokens that `is_predicted` marks.

    Returns:
        The mass that remains for the lower orders: `remaining_mass * e / (n + e)`.
    """
    discount = _DISCOUNTS[escape_method]
    total_count = 0.0
    distinct_count = 0
    singleton_count = 0
    for token in range(len(counts)):
        if counts[token]:
            distinct_count += 1
            if counts[token] == 1:
                singleton_count += 1
            if not (use_exclusion and is_predicted[token]):
                total_count += counts[token] - discount
            is_predicted[token] = True
    if total_count == 0:
        return remaining_mass

    escape_count_by_method = (
        1.0,  # a
        float(distinct_count),  # b
        float(distinct_count),  # c
        distinct_count / 2,  # d
        singleton_count + 1.0,  # x
    )
    escape_count = escape_count_by_method[escape_method]
    denominator = total_count + escape_count
    for token in range(len(counts)):
        if counts[token]:
            probabilities[token] += remaining_mass * (counts[token] - discount) / denominator
    return remaining_mass * escape_count / denominator
