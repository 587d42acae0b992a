"""Printing results to stdout, and notices and errors to stderr."""

import dataclasses
import errno
import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

import dtrunp
from dtrunp.report.text import escape_control_characters

# The key in `click.Context.meta` under which the group stores the running command's parameters.
COMMAND_PARAMETERS_KEY = "dtrunp.command_parameters"

_CLOSED_PIPE_ERRORS = (errno.EPIPE, errno.EINVAL)  # Windows reports the second
_COLUMN_SEPARATOR = "  "
_DRIVE_ROOT_LENGTH = len("C:\\")


def _write_stdout_line(line: str) -> None:
    """Write `line` unchanged. If stdout is a closed pipe, exit with status 1 and no message."""
    try:
        click.echo(line)
    except OSError as error:
        if error.errno not in _CLOSED_PIPE_ERRORS:
            raise
        # Python flushes stdout again at exit, which would print a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)


def print_line(line: str = "") -> None:
    """Print to stdout, escaping control characters, which names from files may contain."""
    _write_stdout_line(escape_control_characters(line))


def print_written_files(paths: Iterable[Path]) -> None:
    for path in paths:
        print_line(f"Wrote {path}")


def format_diagnostic(message: str) -> str:
    """Return a library message with each `parameter` replaced by the running command's flag.

    Other words in backticks are unchanged, and control characters are escaped.
    """
    context = click.get_current_context(silent=True)
    parameters = context.meta.get(COMMAND_PARAMETERS_KEY, []) if context else []
    flags_by_quoted_name = {
        f"`{parameter.name}`": parameter.opts[-1]
        for parameter in parameters
        if isinstance(parameter, click.Option)
    }
    message = re.sub(r"`\w+`", lambda match: flags_by_quoted_name.get(match[0], match[0]), message)
    return escape_control_characters(message)


def print_diagnostic(message: str) -> None:
    """Print a notice or an error to stderr, with flags in place of parameter names."""
    click.echo(format_diagnostic(message), err=True)


def print_notices(messages: Iterable[str]) -> None:
    for message in messages:
        print_diagnostic(message)


def quote_shell_argument(argument: str) -> str:
    """Return `argument` quoted for a POSIX shell or, on Windows, for cmd and PowerShell."""
    if sys.platform != "win32":
        return shlex.quote(argument)
    if len(argument) > _DRIVE_ROOT_LENGTH:
        argument = argument.rstrip("\\")  # a trailing backslash would escape the closing quote
    if re.fullmatch(r"[\w.:/\\-]+", argument):
        return argument
    return f'"{argument}"'


def _convert_to_json_value(value: Any) -> Any:
    """Return `value` with dataclasses and named tuples as dictionaries, and paths as strings.

    Fields that hold a `Piece` are omitted, because music is written only to files.
    """
    if dataclasses.is_dataclass(value):
        value = vars(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {
            key: _convert_to_json_value(item)
            for key, item in value.items()
            if not isinstance(item, dtrunp.Piece)
        }
    if isinstance(value, list | tuple):
        return [_convert_to_json_value(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value


def print_json(result: object = None, **extra_fields: object) -> None:
    """Print one JSON object, with the fields of `result` (a dataclass) and then `extra_fields`."""
    import json  # most runs do not need it

    document = _convert_to_json_value(result or {}) | _convert_to_json_value(extra_fields)
    _write_stdout_line(json.dumps(document, allow_nan=False))


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.3f}"
    return escape_control_characters(value)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print left-aligned columns. Cells are never wrapped or truncated, so they can be piped."""
    from rich.cells import cell_len  # the width on a terminal, where some characters take two cells

    text_rows = [[_format_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*text_rows, strict=True)]
    for row in text_rows:
        padded_cells = [
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)
        ]
        print_line(_COLUMN_SEPARATOR.join(padded_cells).rstrip())
