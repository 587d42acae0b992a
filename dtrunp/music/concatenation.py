"""Joining clips into one piece, in which each keeps its own instruments."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from ..arrays import Array, build_record_array
from .ending import find_clip_end, get_tempo_at
from .piece import PULSE_DTYPE, Piece, TrackInfo, sort_notes
from .quantise import align_to_grid
from .score import GridAlignment
from .time import TEMPO_DTYPE, TICKS_PER_QUARTER

_Value = TypeVar("_Value")


class ClipPlacement(NamedTuple):
    """Where a clip is in the piece to which it was appended. Its channels do not change.

    Attributes:
        offset: The time of its start, in quarters.
        tracks: For each of its tracks, the track that has its events.
        part_tracks: By its (track, channel), the track that has that part's notes. This differs
            from `tracks` only where one track's parts were separated.
    """

    offset: float
    tracks: list[int]
    part_tracks: dict[tuple[int, int], int]


def concatenate_pieces(pieces: Sequence[Piece]) -> tuple[Piece, list[ClipPlacement]]:
    """Return one piece in which each of `pieces` starts where the clip before it ends.

    The placement of each piece after the first is returned too.
    """
    combined = pieces[0]
    placements = []
    for piece in pieces[1:]:
        combined, placement = _append_piece(combined, piece)
        placements.append(placement)
    return combined, placements


def _append_piece(first: Piece, second: Piece) -> tuple[Piece, ClipPlacement]:
    """Return `first` followed, from the end of its clip, by `second`, and where `second` went.

    A part of `second` joins the part of `first` that has its channel and instrument, and its name
    or track. Any other part gets a new track. The result has no printed bar numbers.
    """
    alignment = align_to_grid(first)
    end_tick = find_clip_end(first, alignment)
    offset = float(alignment.to_quarters(np.array(end_tick)))
    placement, track_names = _place_tracks(first, second, offset)

    if len(first.pulse) or len(second.pulse):
        # The file's quarters are then not beats, so the whole result needs a pulse and no metre.
        second_pulse = _shift_column(_build_pulse(second, align_to_grid(second)), "onset", offset)
        second_pulse["beat"] += end_tick / TICKS_PER_QUARTER
        pulse = np.r_[_build_pulse(first, alignment), second_pulse]
        metres = []
    else:
        pulse = first.pulse
        metres = [metre for metre in first.metres if metre.start < offset]
        metres += [metre._replace(start=metre.start + offset) for metre in second.metres]

    first_tempos = first.tempos[first.tempos["start"] < offset]
    opening_tempo = build_record_array(TEMPO_DTYPE, 0, get_tempo_at(second, 0))
    second_tempos = np.r_[opening_tempo, second.tempos[second.tempos["start"] > 0]]
    keys = [key for key in first.keys if key.start < offset]
    keys += [key._replace(start=key.start + offset) for key in second.keys]
    second_syllables = [
        syllable._replace(onset=syllable.onset + offset, track=placement.tracks[syllable.track])
        for syllable in second.syllables
    ]
    new_labels = {
        f"{track}:{channel}": f"{new_track}:{channel}"
        for (track, channel), new_track in placement.part_tracks.items()
    }
    combined = replace(
        first,
        notes=sort_notes(np.r_[first.notes, _place_notes(second.notes, placement)]),
        drums=np.r_[first.drums, _place_notes(second.drums, placement)],
        why_drums=_relabel_keys(second.why_drums, new_labels) | first.why_drums,
        tempos=np.r_[first_tempos, _shift_column(second_tempos, "start", offset)],
        metres=tuple(metres),
        keys=tuple(keys),
        programs=_relabel_keys(second.programs, new_labels) | first.programs,
        track_names=track_names,
        lyrics=np.union1d(first.lyrics, second.lyrics + offset),
        syllables=(*first.syllables, *second_syllables),
        printed_bars=(),
        pulse=pulse,
        is_notation=first.is_notation and second.is_notation,
        end_marker=second.end_marker + offset,
    )
    return combined, placement


def list_track_names(piece: Piece) -> list[str]:
    """Return a name, possibly empty, for every track up to the last with a name or notes."""
    last_track = np.r_[piece.notes["track"], piece.drums["track"]].max(initial=0)
    return [*piece.track_names, *[""] * (last_track + 1 - len(piece.track_names))]


def _list_instruments(piece: Piece) -> list[tuple[TrackInfo, int | None]]:
    """Return each part with its program, which is 0 by default and None for drums."""
    pitched_parts = [(part, part.program or 0) for part in piece.parts()]
    return [*pitched_parts, *((part, None) for part in piece.parts(drums=True))]


def _place_tracks(
    first: Piece, second: Piece, offset: float
) -> tuple[ClipPlacement, tuple[str, ...]]:
    """Return the placement of `second` after `first`, and the track names of the result.

    `offset` is the start of `second`, in quarters. Each of its parts takes the track of an
    unmatched part of `first` with the same channel and program, and the same name or track index.
    Any other part goes to a new track.
    """
    track_names = list_track_names(first)
    second_names = list_track_names(second)
    first_track_count = len(track_names)
    new_tracks: dict[int, int] = {}  # by track of `second`

    def get_new_track(track: int) -> int:
        """Return the result's track for `track` of `second`, appending it on first use."""
        if track not in new_tracks:
            new_tracks[track] = len(track_names)
            track_names.append(second_names[track])
        return new_tracks[track]

    unmatched_parts = _list_instruments(first)
    tracks_with_notes = {part.track for part, _ in unmatched_parts}
    part_tracks = {}
    for part, program in _list_instruments(second):
        candidates = [
            other
            for other, other_program in unmatched_parts
            if (other.channel, other_program) == (part.channel, program)
        ]
        # A name identifies a part only if both clips have it, and then it outranks the track.
        matches = [other for other in candidates if part.name and other.name == part.name]
        matches += [
            other
            for other in candidates
            if other.track == part.track and (not other.name or other.name not in second_names)
        ]
        if matches:
            unmatched_parts.remove((matches[0], program))
        new_track = matches[0].track if matches else get_new_track(part.track)
        part_tracks[part.track, part.channel] = new_track

    main_tracks = {track: new_track for (track, _), new_track in reversed(part_tracks.items())}
    tracks = []
    for track in range(len(second_names)):
        if track in main_tracks:
            tracks.append(main_tracks[track])
        elif track == 0 or (track < first_track_count and track not in tracks_with_notes):
            tracks.append(track)
        else:
            tracks.append(get_new_track(track))
    return ClipPlacement(offset, tracks, part_tracks), tuple(track_names)


def _place_notes(notes: Array, placement: ClipPlacement) -> Array:
    """Return a copy of a clip's `notes` at their times and on their tracks in the whole piece."""
    placed = _shift_column(notes, "onset", placement.offset)
    for (track, channel), new_track in placement.part_tracks.items():
        placed["track"][(notes["track"] == track) & (notes["channel"] == channel)] = new_track
    return placed


def _relabel_keys(values: dict[str, _Value], new_labels: dict[str, str]) -> dict[str, _Value]:
    """Return `values` with each key mapped by `new_labels`. Keys not in it are dropped."""
    return {new_labels[label]: value for label, value in values.items() if label in new_labels}


def _shift_column(records: Array, column: str, offset: float) -> Array:
    """Return a copy of `records` with `offset` added to one column."""
    shifted = records.copy()
    shifted[column] += offset
    return shifted


def _build_pulse(piece: Piece, alignment: GridAlignment) -> Array:
    """Return a `Piece.pulse` that maps the first note of each chord to its quantised beat."""
    ticks, first_rows = np.unique(np.maximum.accumulate(alignment.onset), return_index=True)
    onsets = piece.notes["onset"][first_rows]
    return build_record_array(PULSE_DTYPE, onsets, ticks / TICKS_PER_QUARTER)
