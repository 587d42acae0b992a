"""Encoding tables as CSV, streamed JSON, MATLAB files and IDyOM's .dat files."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array
from ..files import FileContent
from .text import escape_control_characters, escape_spreadsheet_cell

# A table, by column name. Each column is an array, or one value that applies to every row.
Columns = dict[str, Any]

_JSON_CHUNK_SIZE = 1 << 16  # array elements
# Compressing more numbers than this would take seconds, and three copies of them in memory.
_MAX_COMPRESSED_VALUE_COUNT = 4_000_000
# Variables with these names would shadow MATLAB's functions.
_MATLAB_RENAMES = {"length": "length_quarters", "seconds": "onset_seconds", "mode": "key_mode"}


def _broadcast_columns(table: Columns) -> list[Array]:
    """Return the columns of `table` as arrays of equal length, with booleans as 0 and 1."""
    values = [
        np.array(value, object) if isinstance(value, str) else value for value in table.values()
    ]
    columns = np.broadcast_arrays(*values)
    return [column.astype(int) if column.dtype == bool else column for column in columns]


def concatenate_tables(tables: Sequence[Columns]) -> dict[str, Array]:
    """Return the rows of `tables`, which have the same columns, as one table of full arrays."""
    segments_by_column = zip(*map(_broadcast_columns, tables), strict=True)
    columns = map(np.concatenate, segments_by_column)
    return dict(zip(tables[0], columns, strict=True))


def iter_rows(table: Mapping[str, Array]) -> Iterator[tuple[Any, ...]]:
    """Yield each row of `table` as a tuple of Python values."""
    return zip(*(column.tolist() for column in table.values()), strict=True)


def encode_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Return a UTF-8 CSV file. Strings in `rows` are escaped so that they never run as formulas."""
    stream = io.StringIO()
    writer = csv.writer(stream)
    writer.writerow(header)
    writer.writerows(
        [escape_spreadsheet_cell(cell) if isinstance(cell, str) else cell for cell in row]
        for row in rows
    )
    return stream.getvalue().encode()


def _format_dat_cell(value: Any) -> str:
    """Return a cell as IDyOM writes it: a string in double quotes, and None as NA."""
    if isinstance(value, str):
        return '"' + escape_control_characters(value).replace('"', "'") + '"'
    return "NA" if value is None else repr(value)


def encode_idyom_dat(table: Mapping[str, Array]) -> bytes:
    """Return `table` in IDyOM's .dat format: a header line, then space-separated rows."""
    lines = [" ".join(table)]
    lines += (" ".join(map(_format_dat_cell, row)) for row in iter_rows(table))
    return "".join(f"{line}\n" for line in lines).encode()


def _contains_arrays(value: Any) -> bool:
    """Return whether `value` is or contains an array. Only a list's first item is examined."""
    if isinstance(value, dict):
        return any(map(_contains_arrays, value.values()))
    if isinstance(value, list):
        return bool(value) and _contains_arrays(value[0])
    return isinstance(value, np.ndarray)


def iter_json_chunks(value: Any) -> Iterator[str]:
    """Yield the JSON text of `value` in chunks, with arrays as lists.

    Impulse trains reach hundreds of megabytes of text, so no long array is converted whole.
    """
    if isinstance(value, np.ndarray) and len(value) > _JSON_CHUNK_SIZE:
        for offset in range(0, len(value), _JSON_CHUNK_SIZE):
            list_text = json.dumps(value[offset : offset + _JSON_CHUNK_SIZE].tolist())
            yield (", " if offset else "[") + list_text[1:-1]
        yield "]"
    elif isinstance(value, dict) and _contains_arrays(value):
        for index, (key, item) in enumerate(value.items()):
            yield (", " if index else "{") + f"{json.dumps(key)}: "
            yield from iter_json_chunks(item)
        yield "}"
    elif isinstance(value, list) and _contains_arrays(value):
        for index, item in enumerate(value):
            yield ", " if index else "["
            yield from iter_json_chunks(item)
        yield "]"
    else:
        yield json.dumps(value, default=np.ndarray.tolist)


def _convert_to_matlab(column: Any) -> Any:
    """Return a column of strings unchanged, and any other as doubles, with None as NaN."""
    is_text = isinstance(np.ravel(column)[0], str)
    return column if is_text else np.asarray(column, float)


def build_matlab_writer(
    main_table: Columns, side_tables: Mapping[str, list[Columns]], provenance: str
) -> FileContent:
    """Return a function that writes a .mat file to a stream.

    Each column of `main_table` becomes a variable, with a name that is valid in MATLAB. Each list
    in `side_tables` becomes a cell array of structs, and `provenance` a string.
    """
    from scipy.io import savemat

    variables = {}
    for name, column in main_table.items():
        variable_name = _MATLAB_RENAMES.get(name, name).replace(".", "_").replace("-", "_")
        variables[variable_name] = _convert_to_matlab(column)

    side_value_count = 0
    for name, tables in side_tables.items():
        structs = []
        for table in tables:
            structs.append({field: _convert_to_matlab(column) for field, column in table.items()})
            side_value_count += sum(np.size(column) for column in table.values())
        variables[name] = np.array(structs, object)

    variables["provenance"] = provenance
    return partial(
        savemat,
        mdict=variables,
        long_field_names=True,
        do_compression=side_value_count < _MAX_COMPRESSED_VALUE_COUNT,
        oned_as="column",
    )
