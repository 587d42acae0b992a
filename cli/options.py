"""Decorators for the options that commands share, and for those that the library declares."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import Field, fields
from pathlib import Path
from typing import Any, TypedDict, TypeVar, cast

import click

from dtrunp.options import Options, get_option_type

CommandFunction = TypeVar("CommandFunction", bound=Callable[..., None])

# Click does not check the file, because the library gives more specific errors.
PATH = click.Path(path_type=Path, readable=False)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
force_option = click.option("--force", is_flag=True, help="Replace existing output files.")
seed_option = click.option(
    "--seed", default=0, show_default=True, help="Seed of the random number generator."
)
threads_option = click.option(
    "--threads", type=int, help="Maximum number of CPU threads.  [default: all cores]"
)
device_option = click.option(
    "--device",
    type=click.Choice(["cpu", "cuda"]),
    default="cpu",
    show_default=True,
    help="Run the network on the CPU or on an NVIDIA GPU.",
)
_READ_OPTIONS = (
    click.option(
        "--track",
        multiple=True,
        metavar="PART",
        help="Read only this track: a number, TRACK:CHANNEL or a name, as `inspect` lists them. "
        "Repeatable.",
    ),
    click.option(
        "--drums",
        multiple=True,
        metavar="PART",
        help="Read this track as drums, in place of the guess from track names; none reads even "
        "channel 10 as pitched. Repeatable.",
    ),
    click.option(
        "--metre",
        metavar="N/D",
        help="Time signature, such as 3/4, that overrides those in the files.",
    ),
    click.option(
        "--pickup",
        type=float,
        metavar="QUARTERS",
        help="Length of an incomplete first bar, which overrides that in the files; 0 for none.",
    ),
)


class ReadKeywords(TypedDict):
    """The values of the options that `add_read_options` adds, as the library's keywords."""

    track: tuple[str, ...]
    drums: tuple[str, ...]
    metre: str | None
    pickup: float | None


def add_read_options(function: CommandFunction) -> CommandFunction:
    """Add the options for reading music. The command receives them together as `read_keywords`."""

    @functools.wraps(function)
    def run_command(**values: Any) -> None:
        read_keywords = {name: values.pop(name) for name in ReadKeywords.__annotations__}
        function(read_keywords=read_keywords, **values)

    for add_option in reversed(_READ_OPTIONS):  # so that --help lists them in this order
        add_option(run_command)
    return cast(CommandFunction, run_command)


class IntegerList(click.ParamType):  # type: ignore[type-arg]
    """A parameter type for non-negative integers joined by a separator, such as "3-4"."""

    name = "numbers"

    def __init__(self, separator: str) -> None:
        self._separator = separator

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[int, ...]:
        items = [item.strip() for item in str(value).split(self._separator)]
        if not all(item.isdecimal() for item in items):
            message = f"expected whole numbers separated by {self._separator!r}, not {value!r}"
            self.fail(message, param, ctx)
        return tuple(int(item) for item in items)


def add_library_options(
    options_class: type[Options],
) -> Callable[[CommandFunction], CommandFunction]:
    """Return a decorator that adds a flag for each field of `options_class` that has a summary.

    The command receives each under its field's name. One that the user omits is None, or () if it
    is repeatable, so that the library alone defines the defaults.
    """

    def add_options(function: CommandFunction) -> CommandFunction:
        for option_field in reversed(fields(options_class)):  # decorators apply from the bottom up
            if option_field.metadata["summary"]:
                function = _build_option_decorator(option_field)(function)
        return function

    return add_options


def _build_option_decorator(
    option_field: Field[Any],
) -> Callable[[CommandFunction], CommandFunction]:
    """Return the Click option for a field that was declared with `dtrunp.options.option`."""
    metadata = option_field.metadata
    field_type = get_option_type(option_field)
    help_text = metadata["summary"]
    parameter_type = field_type
    is_repeatable = False
    if metadata["choices"]:
        parameter_type = click.Choice(metadata["choices"], case_sensitive=False)
    elif "separator" in metadata:
        parameter_type = IntegerList(metadata["separator"])
    elif field_type is tuple:
        parameter_type = str
        is_repeatable = True
        help_text += " Repeatable."

    displayed_default = metadata.get("shown", option_field.default or None)
    if displayed_default is not None:
        help_text += f"  [default: {displayed_default}]"
    return click.option(
        metadata.get("flag", f"--{option_field.name.replace('_', '-')}"),
        option_field.name,
        type=parameter_type,
        default=None,
        multiple=is_repeatable,
        is_flag=True if field_type is bool else None,  # None lets Click decide
        metavar=metadata.get("metavar"),
        help=help_text,
    )


def drop_omitted_options(option_values: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the options from `add_library_options` that the user gave."""
    return {name: value for name, value in option_values.items() if value not in (None, ())}
