"""Choosing the notes that `surprise` reads, by rules in which no note depends on a later one.

The MIDI reader finds keyswitches by comparing them with the whole piece, which also removes an
oddball study's deviants. So a file is parsed again without that step, and filtered here.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..corpus.read_options import ReadOptions
from ..errors import InputError
from ..music.piece import Origin, Piece, group_rows_by_part

KEYSWITCH_REASON = "keyswitch"

_MIN_PIANO_PITCH = 21
_MAX_PIANO_PITCH = 108
_MAX_LOW_KEYSWITCH_PITCH = 35  # sample libraries put keyswitches below C2
_MAX_INAUDIBLE_VELOCITY = 8
_MIN_KEYSWITCH_GAP = 12  # semitones beyond the part's earlier notes
_MAX_SHORT_QUARTERS = 0.26  # just over a 16th note
_ONSET_TOLERANCE = 0.01  # quarters


@dataclass(frozen=True)
class StimulusReadOptions(ReadOptions):
    """Read options that give a MIDI file's notes verbatim. An edited `Piece` is used as it is."""

    def apply_to(self, piece: Piece) -> Piece:
        """Apply the options to `piece` parsed verbatim, which undoes the MIDI reader's repairs."""
        return _require_durations(super().apply_to(_parse_verbatim(self.apply_drums(piece))))


@dataclass(frozen=True)
class CorpusReadOptions(ReadOptions):
    """Like `StimulusReadOptions`, but a file is parsed again only if its notes were repaired."""

    def apply_to(self, piece: Piece) -> Piece:
        """Apply the options to `piece`, parsed verbatim if its warnings indicate repaired notes."""
        piece = self.apply_drums(piece)
        pulse_warning_count = 1 if len(piece.pulse) else 0
        has_repairs = len(piece.warnings) > pulse_warning_count
        return _require_durations(
            super().apply_to(_parse_verbatim(piece) if has_repairs else piece)
        )


def _require_durations(piece: Piece) -> Piece:
    if not piece.notes["length"].any():
        raise InputError("every note that `track` selects has length 0")
    return piece


def _parse_verbatim(piece: Piece) -> Piece:
    """Return `piece` with any notes that the MIDI reader removed or ended at a later note."""
    origin = piece.origin
    if not origin.data:
        return piece
    from ..formats.midi.read import parse_midi  # imported late, as in `formats.Reader`

    verbatim = parse_midi(origin.data, origin.drum_selectors, verbatim=True)
    has_selected_drums = len(verbatim.drums) != len(piece.drums)
    if has_selected_drums or np.array_equal(verbatim.notes, piece.notes):
        return piece
    if not origin.has_original_metre:
        verbatim = replace(verbatim, metres=piece.metres)
    return verbatim.attach_origin(Origin(origin.path, drum_selectors=origin.drum_selectors))


class NoteSelection(NamedTuple):
    """A piece with only the notes to score, and the other pitched notes by reason for removal."""

    piece: Piece
    dropped_notes: dict[str, Array]


def _find_keyswitches(notes: Array) -> Array:
    """Return a mask of the keyswitches in one part, each judged by itself and the notes before it.

    A keyswitch is an octave beyond the part's earlier notes or, if there are none, below C2. It is
    also inaudible, or outside the piano's range and not a step of the melody. A high note is such a
    step unless it starts during another; a low one must be long and follow a rest.

    The purpose of a keyswitch is to select a sample library's articulation, not to sound.
    """
    pitches = notes["pitch"]
    is_inaudible = notes["velocity"] <= _MAX_INAUDIBLE_VELOCITY
    is_candidate = is_inaudible | (pitches < _MIN_PIANO_PITCH) | (pitches > _MAX_PIANO_PITCH)
    is_keyswitch = np.zeros(len(notes), bool)
    if not is_candidate.any():
        return is_keyswitch

    music_pitches: set[int] = set()
    latest_release = np.inf  # of the earlier notes that are kept, once there is one
    for index, (onset, duration, pitch) in enumerate(notes[["onset", "length", "pitch"]].tolist()):
        if is_candidate[index] and _is_isolated(pitch, music_pitches):
            gap = onset - latest_release
            if pitch < _MIN_PIANO_PITCH:
                is_melody_step = gap > _ONSET_TOLERANCE and duration > _MAX_SHORT_QUARTERS
            else:
                is_melody_step = gap > -_ONSET_TOLERANCE
            is_keyswitch[index] = is_inaudible[index] or not is_melody_step
            continue
        release = onset + duration
        latest_release = max(latest_release, release) if music_pitches else release
        music_pitches.add(pitch)
    return is_keyswitch


def _is_isolated(pitch: int, music_pitches: set[int]) -> bool:
    """Return whether `pitch` is an octave or more outside the range of `music_pitches`.

    Those are the MIDI pitches of the part's earlier notes. If there are none, return whether
    `pitch` is below C2.
    """
    if not music_pitches:
        return pitch <= _MAX_LOW_KEYSWITCH_PITCH
    return max(min(music_pitches) - pitch, pitch - max(music_pitches)) >= _MIN_KEYSWITCH_GAP


def select_scored_notes(piece: Piece) -> NoteSelection:
    """Remove the notes of length 0, and the keyswitches unless the piece has no other notes."""
    notes = piece.notes
    has_duration = notes["length"] > 0
    is_keyswitch = np.zeros(len(notes), bool)
    if not piece.is_notation:
        for part_rows in group_rows_by_part(notes):
            rows = part_rows[has_duration[part_rows]]
            is_keyswitch[rows] = _find_keyswitches(notes[rows])
    if is_keyswitch[has_duration].all():
        is_keyswitch[:] = False

    masks = {"zero length": ~has_duration, KEYSWITCH_REASON: is_keyswitch}
    dropped_notes = {reason: notes[mask] for reason, mask in masks.items() if mask.any()}
    if dropped_notes:
        piece = replace(piece, notes=notes[has_duration & ~is_keyswitch])
    return NoteSelection(piece, dropped_notes)
