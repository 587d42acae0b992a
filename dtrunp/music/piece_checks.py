"""Validating a `Piece` that the caller has built or edited."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..errors import InputError
from .piece import MAX_QUARTERS, NOTE_DTYPE, Piece, check_total_duration, sort_notes
from .time import TEMPO_DTYPE, Metre

_MAX_DATA_BYTE = 127
_MAX_TEMPO_MICROSECONDS = 2**24 - 1
_MAX_METRE_NUMERATOR = 255
# The minimum and maximum of each column.
_NOTE_RANGES = {
    "onset": (0, MAX_QUARTERS),
    "length": (0, MAX_QUARTERS),
    "pitch": (0, _MAX_DATA_BYTE),
    "velocity": (1, _MAX_DATA_BYTE),
    "track": (0, np.iinfo(NOTE_DTYPE["track"]).max),
    "channel": (1, 16),
}
_TEMPO_RANGES = {"start": (0, np.finfo(float).max), "microseconds": (1, _MAX_TEMPO_MICROSECONDS)}


def _check_table(
    name: str, table: object, dtype: np.dtype[np.void], ranges: Mapping[str, tuple[float, float]]
) -> None:
    """Raise `InputError` unless the field `name` is a vector of `dtype` with values in `ranges`."""
    if not isinstance(table, np.ndarray) or table.dtype != dtype or table.ndim != 1:
        raise InputError(
            f"a piece's `{name}` must be a one-dimensional array of the type {dtype}; "
            "build the piece with `Piece.from_notes`"
        )
    for column_name, (minimum, maximum) in ranges.items():
        values = table[column_name]
        (invalid_rows,) = np.nonzero(~((values >= minimum) & (values <= maximum)))
        if len(invalid_rows):
            row = invalid_rows[0]
            raise InputError(
                f"the {column_name} of `{name}`[{row}] must be from {minimum:g} to {maximum:g}, "
                f"not {values[row]:g}"
            )


def _is_valid_metre(metre: object) -> bool:
    if not isinstance(metre, Metre):
        return False
    has_valid_unit = metre.unit >= 1 and float(np.log2(metre.unit)).is_integer()
    has_valid_beats = metre.beats in range(1, _MAX_METRE_NUMERATOR + 1)
    return metre.start >= 0 and has_valid_beats and has_valid_unit


def _is_sorted(notes: Array) -> bool:
    """Return whether `notes` are ordered by onset and then pitch."""
    onset_steps = np.diff(notes["onset"])
    pitch_steps = np.diff(notes["pitch"])
    return bool(((onset_steps > 0) | ((onset_steps == 0) & (pitch_steps >= 0))).all())


def normalise_piece(piece: Piece) -> Piece:
    """Return `piece` with its notes sorted, or raise `InputError` if MIDI cannot represent it."""
    is_as_read = piece.origin.data or piece.origin.path
    if is_as_read and not piece.notes.flags.writeable:
        return piece
    _check_table("notes", piece.notes, NOTE_DTYPE, _NOTE_RANGES)
    _check_table("drums", piece.drums, NOTE_DTYPE, _NOTE_RANGES)
    _check_table("tempos", piece.tempos, TEMPO_DTYPE, _TEMPO_RANGES)
    check_total_duration(piece.notes)
    for metre in piece.metres:
        if not _is_valid_metre(metre):
            raise InputError(f"a piece's `metres` must be valid time signatures, not {metre!r}")
    for label, program in piece.programs.items():
        if program not in range(_MAX_DATA_BYTE + 1):
            raise InputError(
                f"`programs`[{label!r}] must be from 0 to {_MAX_DATA_BYTE}, not {program!r}"
            )
    if _is_sorted(piece.notes) and _is_sorted(piece.drums):
        return piece
    return replace(piece, notes=sort_notes(piece.notes), drums=sort_notes(piece.drums))
