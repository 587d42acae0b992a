"""Describing, for the provenance, how a stimulus as it was scored differs from its file.

Every description consists of JSON values. Notes are numbered from 1, as in the output table.
"""

from itertools import groupby
from typing import Any

import numpy as np

from ..music.online_quantise import OnlineAlignment, QuantisedOnset, Timing
from ..music.piece import Piece
from ..music.time import TICKS_PER_QUARTER
from .note_statistics import PieceSurprise
from .stimulus import Stimulus

_DECIMAL_COUNT = 4
_MIN_SHIFT_QUARTERS = 0.001  # a smaller change is only floating-point or a file's own rounding


def describe_interpretation(stimulus: Stimulus, result: PieceSurprise) -> dict[str, Any]:
    """Return the stimulus's entry in the provenance's "interpretations"."""
    piece = stimulus.piece
    description: dict[str, Any] = {
        "file": str(stimulus.path),
        "warnings": list(piece.warnings),
        "dropped_notes": [
            {"reason": reason, "count": len(notes), "pitches": np.unique(notes["pitch"]).tolist()}
            for reason, notes in stimulus.dropped_notes.items()
        ],
        "drums": [
            {"part": part.label, "reason": part.why_drums, "count": part.note_count}
            for part in piece.parts(drums=True)
        ],
        "scored_as": result.scored_as,
        "left_out": result.left_out,
    }
    if "chord" in result.columns:
        onset_count = len(np.unique(piece.notes["onset"]))
        description["merged_onsets"] = onset_count - len(result.columns["chord"])
    else:
        description["merged_duplicates"] = int(result.columns["doubled"].sum())
    if stimulus.alignment is not None:
        description["timing"] = _describe_timing(piece, stimulus.alignment)
        description["quantisation"] = _describe_quantisation(piece, stimulus.alignment)
    return description


def _get_timing_key(onset: QuantisedOnset) -> tuple[Timing, float | None]:
    """Return the timing, and the duration of a swung pair if there is swing."""
    return onset.timing, onset.swing.pair_duration if onset.swing else None


def _describe_timing(piece: Piece, alignment: OnlineAlignment) -> list[dict[str, Any]]:
    """Return each run of notes that have one timing, with the estimates at its last note.

    A timing is the way in which onsets were quantised: "exact", "grid", "pulse" or "free".
    """
    note_count = len(piece.notes) - len(alignment.inexact_onsets)
    runs: list[dict[str, Any]] = []
    if note_count:
        runs.append({"first_note": 1, "last_note": note_count, "kind": Timing.EXACT.value})
    for (timing, _), group in groupby(alignment.inexact_onsets, _get_timing_key):
        onsets = list(group)
        last = onsets[-1]
        beat_bounds = last.quarters + np.array([0, TICKS_PER_QUARTER / last.ticks_per_quarter])
        beat_start, beat_end = piece.convert_to_seconds(np.maximum(beat_bounds, 0)).tolist()
        run = {
            "first_note": note_count + 1,
            "last_note": note_count + len(onsets),
            "kind": timing.value,
            "beat_seconds": round(beat_end - beat_start, _DECIMAL_COUNT),
        }
        if timing is Timing.GRID:
            offset_quarters = last.quarters - last.tick / TICKS_PER_QUARTER
            run["offset_quarters"] = round(offset_quarters, _DECIMAL_COUNT)
            run["swing"] = str(last.swing) if last.swing else None
        runs.append(run)
        note_count += len(onsets)
    return runs


def _describe_quantisation(piece: Piece, alignment: OnlineAlignment) -> dict[str, Any]:
    """Return how many notes quantisation moved, changed in duration or reordered in a chord.

    Each note is compared in the file's time, using the grid phase and tempo estimated at that note.
    The largest onset shift, in seconds, is included.
    """
    notes = piece.notes
    grid = alignment.grid
    exact_count = len(notes) - len(alignment.inexact_onsets)
    grid_quarters = grid.onset / TICKS_PER_QUARTER
    grid_quarters[exact_count:] = [max(onset.quarters, 0) for onset in alignment.inexact_onsets]
    shift_seconds = piece.convert_to_seconds(grid_quarters) - piece.convert_to_seconds(
        notes["onset"]
    )
    duration_changes = grid.duration / alignment.ticks_per_quarter - notes["length"]
    is_below_previous = (np.diff(grid.onset) == 0) & (np.diff(notes["pitch"]) < 0)
    return {
        "shifted_onsets": int((abs(grid_quarters - notes["onset"]) > _MIN_SHIFT_QUARTERS).sum()),
        "max_shift_seconds": round(float(abs(shift_seconds).max()), _DECIMAL_COUNT),
        "changed_durations": int((abs(duration_changes) > _MIN_SHIFT_QUARTERS).sum()),
        "reordered_chord_notes": int(is_below_previous.sum()),
    }
