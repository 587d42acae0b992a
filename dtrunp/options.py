"""Option declarations, from which both argument validation and command-line flags are derived.

The command line imports this module to print its help, so it must not import NumPy or Numba.
"""

import functools
import inspect
import math
import os
import sys
import types
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, field, fields
from typing import Any, ParamSpec, TypeVar, get_args, get_origin

from .conversion import convert_argument
from .errors import require_choice, require_range

P = ParamSpec("P")
T = TypeVar("T")

MAX_SEED = 2**62
# Parameters that have the same meaning in every public function.
_SHARED_RANGES = {"seed": (0, MAX_SEED), "threads": (1, math.inf)}
_SHARED_CHOICES = {"device": ("cpu", "cuda")}


def option(
    default: T,
    summary: str,
    low: float | None = None,
    high: float = math.inf,
    choices: tuple[str, ...] = (),
    **cli_settings: str,
) -> T:
    """Declare a field of an `Options` dataclass, as `dataclasses.field` does.

    Args:
        default: The default value.
        summary: The `--help` text. If it is empty, no flag is generated.
        low: The minimum of a number, or of each item of a tuple. None disables the range check.
        high: The maximum.
        choices: The allowed values of a string.
        **cli_settings: Any of `flag` (in place of the one derived from the field's name),
            `metavar`, `separator` (between a tuple's numbers) and `shown` (the default's
            description in `--help`).
    """
    metadata = {"summary": summary, "low": low, "high": high, "choices": choices, **cli_settings}
    return field(default=default, metadata=metadata)


def get_option_type(option_field: Field[Any]) -> Any:
    """Return a field's first type, unparameterised: `tuple` for `tuple[int, ...] | None`."""
    annotation = option_field.type
    if isinstance(annotation, types.UnionType):
        annotation = get_args(annotation)[0]
    return get_origin(annotation) or annotation


@dataclass(frozen=True)
class Options:
    """The base class of option sets, which declare each field with `option`.

    Construction normalises the values, and raises `InputError` for one that is not allowed.
    """

    def __post_init__(self) -> None:
        for option_field in fields(self):
            value = _normalise_option(option_field, getattr(self, option_field.name))
            object.__setattr__(self, option_field.name, value)
            _validate_option(option_field, value)


def _normalise_option(option_field: Field[Any], value: Any) -> Any:
    """Return `value` as built-in types. A path becomes a string."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    return convert_argument(option_field.name, value, option_field.type)


def _validate_option(option_field: Field[Any], value: Any) -> None:
    """Raise `InputError` if `value` violates the field's choices or range. None has neither."""
    quoted_name = f"`{option_field.name}`"
    metadata = option_field.metadata
    if metadata["choices"] and value is not None:
        require_choice(quoted_name, value, metadata["choices"])
    if metadata["low"] is not None:
        numbers = value if isinstance(value, tuple) else (value,)
        for number in numbers:
            require_range(quoted_name, number, metadata["low"], metadata["high"])


def drop_none_values(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


class _PublicClasses(dict[str, Any]):
    """A namespace for annotations that name a class which is imported only for type checking."""

    def __missing__(self, name: str) -> Any:
        package = sys.modules[__package__]
        if name not in package.__all__:
            raise KeyError(name)
        return getattr(package, name)


def _normalise_argument(name: str, value: Any, annotation: Any) -> Any:
    value = convert_argument(name, value, annotation)
    if name in _SHARED_RANGES:
        require_range(f"`{name}`", value, *_SHARED_RANGES[name])
    if name in _SHARED_CHOICES:
        require_choice(f"`{name}`", value, _SHARED_CHOICES[name])
    return value


def normalise_arguments(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a public function so that each argument is checked against its annotation.

    See `convert_argument`. The values of `seed`, `threads` and `device` are checked too. Keywords
    that the function collects as `**options` are left to its `Options` class.
    """
    parameters = inspect.signature(function).parameters
    positional_names = [
        name
        for name, parameter in parameters.items()
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    ]

    @functools.cache
    def resolve_annotation(name: str) -> Any:
        annotation = parameters[name].annotation
        if isinstance(annotation, str):
            return eval(annotation, function.__globals__, _PublicClasses())
        return annotation

    def normalise_argument(name: str, value: Any) -> Any:
        parameter = parameters.get(name)
        if parameter is None or parameter.kind is parameter.VAR_KEYWORD:
            return value
        if parameter.annotation is parameter.empty or value is parameter.default:
            return value
        return _normalise_argument(name, value, resolve_annotation(name))

    @functools.wraps(function)
    def call_normalised(*args: Any, **keywords: Any) -> T:
        positional = [*map(normalise_argument, positional_names, args)]
        positional += args[len(positional) :]  # too many, which the call reports
        named = {name: normalise_argument(name, value) for name, value in keywords.items()}
        return function(*positional, **named)

    return call_normalised
