"""Quantisation: from a `Piece`, in quarters, to a `Score`, in ticks, and back.

A performance is quantised in three steps: swing is removed (`swing.py`), the onsets are snapped to
a fitted grid (`onset_grid.py`), and the written durations are inferred (`articulation.py`).
"""

from functools import partial

import numpy as np

from ..arrays import Array
from .articulation import infer_written_durations
from .onset_grid import snap_onsets
from .piece import Piece, build_single_part_notes, get_part_indices, group_rows_by_part
from .score import UNKNOWN_PROGRAM, GridAlignment, Score
from .swing import Swing, find_swing
from .time import TICKS_PER_QUARTER

# Limits on the parts whose swing and articulation are estimated separately.
_MAX_SEPARATE_PART_COUNT = 32
_MIN_SEPARATE_NOTE_COUNT = 8
# An onset this close to the middle of a beat counts as an off-beat eighth.
_OFF_BEAT_RADIUS_QUARTERS = 0.2
_LOCAL_TEMPO_RADIUS = 4  # chords on either side, over which a free performance's tempo is measured
_MIN_RENDERED_QUARTERS = 0.5 / TICKS_PER_QUARTER


def _group_rows_by_performer(notes: Array) -> list[Array]:
    """Return groups of row indices that are assumed to share a swing and an articulation.

    Each part is a group, largest first. Parts with too few notes for an estimate, and those beyond
    `_MAX_SEPARATE_PART_COUNT`, form one last group together.
    """
    parts = sorted(group_rows_by_part(notes), key=len, reverse=True)
    groups = [
        rows for rows in parts[:_MAX_SEPARATE_PART_COUNT] if len(rows) >= _MIN_SEPARATE_NOTE_COUNT
    ]
    remaining_parts = parts[len(groups) :]
    if remaining_parts:
        groups.append(np.sort(np.concatenate(remaining_parts)))
    return groups


def _find_swings(piece: Piece, groups: list[Array]) -> tuple[Swing | None, list[Swing | None]]:
    """Return the swing of the whole piece, and that of each group of rows. None means straight."""
    onsets = piece.notes["onset"]
    if not len(piece.drums) and not (onsets % 0.25).any():  # all on sixteenths
        return None, [None] * len(groups)
    known_beats = [metre.start for metre in piece.metres[:2]]
    group_onsets = [np.unique(onsets[rows]) for rows in groups]
    shared_swing = find_swing(group_onsets, known_beats)

    group_swings = []
    for distinct_onsets in group_onsets:
        swing = find_swing([distinct_onsets], known_beats) if len(groups) > 1 else None
        # Long-short triplets in one part are a written rhythm, unless the whole piece swings.
        if not swing or (swing.resembles_triplets and not shared_swing):
            swing = shared_swing
        group_swings.append(swing)

    piece_swing = shared_swing or next(filter(None, group_swings), None)
    if not piece_swing and len(piece.drums):
        piece_swing = _find_drum_swing(piece, known_beats)
    return piece_swing, group_swings


def _find_drum_swing(piece: Piece, known_beats: list[float]) -> Swing | None:
    """Return the drums' swing, unless it is on eighths and pitched notes play straight ones.

    `known_beats` are times, in quarters, that are known to be on a beat.
    """
    swing = find_swing([np.unique(piece.drums["onset"])], known_beats)
    off_beat_distances = abs((piece.notes["onset"] + 0.1) % 1 - 0.6)  # from the middle of the beat
    has_off_beats = (off_beat_distances < _OFF_BEAT_RADIUS_QUARTERS).any()
    if swing and swing.is_on_eighths and has_off_beats:
        return None
    return swing


def align_notation(piece: Piece) -> GridAlignment:
    """Align a written score, whose times need only rounding."""
    onset = np.round(piece.notes["onset"] * TICKS_PER_QUARTER).astype(np.int64)
    duration = np.round(piece.notes["length"] * TICKS_PER_QUARTER).astype(np.int64)
    return GridAlignment(
        onset,
        np.maximum(duration, 1),
        anchor_ticks=np.array([0.0, TICKS_PER_QUARTER]),
        anchor_quarters=np.array([0.0, 1.0]),
    )


def _align_to_pulse(piece: Piece) -> GridAlignment:
    """Align a performance without a click: every note starts at its chord's tracked beat."""
    notes = piece.notes
    chord_quarters = piece.pulse["onset"].copy()
    chord_ticks = np.round(piece.pulse["beat"] * TICKS_PER_QUARTER).astype(np.int64)
    chord_indices = np.searchsorted(chord_quarters, notes["onset"], "right") - 1
    onset = chord_ticks[chord_indices]

    earlier = np.clip(chord_indices - _LOCAL_TEMPO_RADIUS, 0, len(chord_ticks) - 1)
    later = np.clip(chord_indices + _LOCAL_TEMPO_RADIUS, 0, len(chord_ticks) - 1)
    window_ticks = chord_ticks[later] - chord_ticks[earlier]
    local_ticks_per_quarter = window_ticks / (chord_quarters[later] - chord_quarters[earlier])
    played_quarters = notes["onset"] + notes["length"] - chord_quarters[chord_indices]
    played_ticks = played_quarters * local_ticks_per_quarter

    duration = np.empty_like(onset)
    for rows in _group_rows_by_performer(notes):
        is_ternary = onset[rows] % 3 != 0  # binary divisions of the beat are multiples of 3 ticks
        duration[rows] = infer_written_durations(
            onset[rows], played_ticks[rows], notes["pitch"][rows], is_ternary
        )
    return GridAlignment(onset, duration, chord_ticks.astype(float), chord_quarters)


def _align_performance(piece: Piece) -> GridAlignment:
    """Align a performance whose file's quarters are beats, allowing for swing, phase and jitter."""
    notes = piece.notes
    groups = _group_rows_by_performer(notes)
    piece_swing, group_swings = _find_swings(piece, groups)
    straight_onsets = notes["onset"].copy()
    for rows, swing in zip(groups, group_swings, strict=True):
        if swing:
            straight_onsets[rows] = swing.remove_swing(straight_onsets[rows])

    snapped = snap_onsets(straight_onsets)
    alignment = GridAlignment(
        onset=snapped.ticks,
        duration=np.empty_like(snapped.ticks),  # filled below
        anchor_ticks=np.array([0.0, TICKS_PER_QUARTER]),
        anchor_quarters=snapped.phase_quarters + np.array([0.0, 1.0]),
        swing=piece_swing,
    )
    for rows, swing in zip(groups, group_swings, strict=True):
        group_alignment = alignment._replace(swing=swing)
        alignment.duration[rows] = infer_written_durations(
            snapped.ticks[rows],
            notes["length"][rows] * TICKS_PER_QUARTER,
            notes["pitch"][rows],
            snapped.is_ternary[rows],
            apply_swing=partial(_convert_to_played_ticks, group_alignment) if swing else None,
        )
    return alignment


def _convert_to_played_ticks(alignment: GridAlignment, written_ticks: Array) -> Array:
    """Return the file's time of each grid tick, with phase and swing, in 48ths of a quarter."""
    return alignment.to_quarters(written_ticks) * TICKS_PER_QUARTER


def align_to_grid(piece: Piece) -> GridAlignment:
    """Return the quantised onset and duration of each of `piece.notes`, and the time mapping."""
    if piece.origin.alignment:  # cached when the file was read
        return piece.origin.alignment
    if len(piece.pulse):
        return _align_to_pulse(piece)
    if piece.is_notation:
        return align_notation(piece)
    return _align_performance(piece)


def render_notes(score: Score, alignment: GridAlignment | None, velocity: Array | int) -> Array:
    """Return the score as `NOTE_DTYPE` notes, in its own order, on track 1 and channel 1.

    With an `alignment`, the times follow the phase, pulse and swing of that alignment's file.
    """
    ticks = np.array([score.onset, score.onset + score.duration])
    quarters = ticks / TICKS_PER_QUARTER if alignment is None else alignment.to_quarters(ticks)
    onset, release = np.maximum(quarters, 0)
    duration = np.maximum(release - onset, _MIN_RENDERED_QUARTERS)
    return build_single_part_notes(onset, duration, score.pitch, velocity)


def _build_unsorted_score(piece: Piece, alignment: GridAlignment | None) -> Score:
    """Return a score of one part with a note for each row of `piece.notes`, in that order."""
    alignment = alignment or align_to_grid(piece)
    return Score(
        onset=alignment.onset,
        duration=alignment.duration,
        pitch=piece.notes["pitch"].astype(np.int64),
        bars=piece.bars,
    )


def quantise_piece(
    piece: Piece, alignment: GridAlignment | None = None, rows: Array | slice = slice(None)
) -> Score:
    """Return the piece as a score of one part.

    `alignment` is the piece's, if the caller already has it. `rows` selects from `piece.notes`
    after the alignment, so the grid is still the one that fits the whole piece.
    """
    return _build_unsorted_score(piece, alignment).select_notes(rows).sort_and_deduplicate()


def quantise_parts(
    piece: Piece, alignment: GridAlignment | None = None, rows: Array | slice = slice(None)
) -> tuple[Score, Array]:
    """Return the piece as a score with its parts, and the score's part for each of `piece.parts()`.

    `alignment` is the piece's, if the caller already has it. `rows` selects from `piece.notes`
    after the alignment; a part that is left without notes maps to `NO_PART`.
    """
    score = _build_unsorted_score(piece, alignment).select_notes(rows)
    programs = [UNKNOWN_PROGRAM if part.program is None else part.program for part in piece.parts()]
    return score.assign_parts(get_part_indices(piece.notes)[rows], np.array(programs))
