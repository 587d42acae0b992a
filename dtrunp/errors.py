"""The exceptions that report bad input to users, and argument checks that raise them."""

import math
from collections.abc import Sequence
from typing import Any


class InputError(ValueError):
    """A file, an option or the environment cannot be used.

    The message names the cause, with argument names in backticks.
    """


class ArgumentTypeError(InputError, TypeError):
    """An argument has the wrong type. Callers may catch either base class."""


class NotRecognised(InputError):
    """`complete` found no song in the memory that clearly matches the fragment.

    Args:
        message: The error message.
        candidates: The value of `candidates`.

    Attributes:
        candidates: The most probable songs, best first, in the same form as the `candidates` of
            `complete`'s result. It may be empty.
    """

    def __init__(self, message: str, candidates: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.candidates = list(candidates)


def require_range(
    name: str, value: float | None, minimum: float, maximum: float = math.inf
) -> None:
    """Raise `InputError` unless `value` is None or is finite and in [`minimum`, `maximum`].

    `name` is the subject of the message, such as "`tempo`". NaN is rejected.
    """
    if value is None or (minimum <= value <= maximum and abs(value) != math.inf):
        return
    if maximum == math.inf:
        raise InputError(f"{name} must be at least {minimum:,}, not {value}")
    raise InputError(f"{name} must be between {minimum:,} and {maximum:,}, not {value}")


def require_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    """Raise `InputError`, with `name` as the message's subject, unless `value` is in `choices`."""
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
