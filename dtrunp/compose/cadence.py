"""Choosing and voicing a final chord.

The chord is passed to the network as fixed notes, so that the generated music leads into it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..music.key import Key, KeySignature, estimate_key
from ..music.score import MIDI_PITCH_COUNT, Score
from .request import PartConstraints

_KEY_ESTIMATION_NOTE_COUNT = 400

# Chord roots in semitones above the tonic, in order of preference.
_MAJOR_KEY_ROOTS = (0, 7, 5, 9, 2)  # I, V, IV, vi, ii
_MINOR_KEY_ROOTS = (0, 7, 5, 3, 10)  # i, V, iv, III, VII

_MAX_NOTES_PER_PART = 3
_NOTE_SPACING_SEMITONES = 4  # the target interval between the notes of one part
# A pitch costs 1 for each semitone from its target, and these in addition:
_OUT_OF_RANGE_COST_PER_SEMITONE = 3
_BASS_CROSSING_COST = 30


class ChordPart(NamedTuple):
    """A part that plays in the final chord."""

    part_index: int
    constraints: PartConstraints
    mean_pitch: float


def estimate_final_key(score: Score, signatures: Sequence[KeySignature] = ()) -> Key:
    """Return the key of the end of `score`, from its last notes and its last key signature.

    A signature with no sharps or flats is ignored, since it is often a sequencer's default.
    """
    sharps = signatures[-1].sharps if signatures else 0
    last_notes = score.select_notes(slice(-_KEY_ESTIMATION_NOTE_COUNT, None))
    return estimate_key(last_notes.pitch, last_notes.duration, sharps or None)


def choose_final_triad(final_pitches: Array, key: Key) -> Array:
    """Return the pitch classes (root, third, fifth) of a triad to accompany `final_pitches`.

    The triad that contains the most of them wins. Ties go to diatonic triads and the major
    dominant, and then to the root that is most closely related to `key`, starting with its tonic.
    """
    preferred_roots = _MINOR_KEY_ROOTS if key.minor else _MAJOR_KEY_ROOTS
    triads = [
        Key((key.tonic + root) % 12, is_minor).tonic_triad
        for root in (*preferred_roots, *range(12))
        for is_minor in (False, True)
    ]
    dominant = (key.tonic + 7) % 12
    leading_note = (key.tonic - 1) % 12

    def score_triad(triad: Array) -> tuple[float, bool]:
        """Return the fraction of `final_pitches` in `triad`, and whether it fits `key`."""
        root, third, _ = triad
        is_major_dominant = root == dominant and third == leading_note
        is_in_key = key.contains_pitches(triad).all() or is_major_dominant
        return np.isin(final_pitches % 12, triad).mean(), bool(is_in_key)

    return max(triads, key=score_triad)


def _choose_inner_pitch_classes(triad: Array, present_pitches: list[int]) -> list[int]:
    """Return the pitch classes allowed for an inner note, given the chord's notes so far.

    A missing third comes first once the root is present; then any missing class. In a complete
    triad, the root or the fifth is doubled.
    """
    root, third, fifth = triad.tolist()
    present_classes = {pitch % 12 for pitch in present_pitches}
    if root in present_classes and third not in present_classes:
        return [third]
    missing_classes = [
        pitch_class for pitch_class in (root, third, fifth) if pitch_class not in present_classes
    ]
    return missing_classes or [root, fifth]


def _choose_pitch(
    pitches: Array, part: ChordPart, target_offset: float, ceiling: int | None
) -> int:
    """Return the one of `pitches` that is nearest to `part.mean_pitch + target_offset`.

    Pitches outside the part's range are penalised, and so are those above `ceiling`, if given.
    """
    limits = part.constraints
    excess = np.maximum(limits.lowest_pitch - pitches, pitches - limits.highest_pitch).clip(0)
    costs = abs(pitches - part.mean_pitch - target_offset)
    costs += _OUT_OF_RANGE_COST_PER_SEMITONE * excess
    if ceiling is not None:
        costs += _BASS_CROSSING_COST * (pitches > ceiling)
    return int(pitches[costs.argmin()])


def voice_chord(
    triad: Array,
    parts: Sequence[ChordPart],
    existing_pitches: Array,
    template: Score,
    onset: int,
    duration: int,
) -> Score:
    """Return a chord of the pitch classes `triad`, distributed over `parts` from the bass up.

    The bass has the root, and so does a single line on top. The other notes supply what the chord
    still lacks, counting `existing_pitches`, which other parts play at the same time. The result
    has the parts and bars of `template`; `onset` and `duration` are in ticks.
    """
    all_pitches = np.arange(MIDI_PITCH_COUNT)
    top_part_index = len(template.programs) - 1
    lowest_existing_pitch = int(existing_pitches.min(initial=MIDI_PITCH_COUNT))
    chord_pitches: list[int] = []
    chord_parts: list[int] = []

    for part in parts:
        note_count = min(part.constraints.max_chord_size, _MAX_NOTES_PER_PART)
        is_top_line = part.part_index == top_part_index and note_count == 1
        is_bottom_part = part.part_index == 0 or not len(existing_pitches)
        # Each note lies above the previous one of its part; a part's first, above the chord's.
        floor = chord_pitches[0] if chord_pitches else -1
        for note_index in range(note_count):
            present_pitches = [*existing_pitches.tolist(), *chord_pitches]
            is_bass = is_bottom_part and not chord_pitches
            is_melody = is_top_line and len(present_pitches) > 2
            if is_bass or is_melody:
                pitch_classes = [triad[0]]
            else:
                pitch_classes = _choose_inner_pitch_classes(triad, present_pitches)

            pitches = all_pitches[np.isin(all_pitches % 12, pitch_classes) & (all_pitches > floor)]
            if not len(pitches):
                continue
            target_offset = _NOTE_SPACING_SEMITONES * (note_index - (note_count - 1) / 2)
            ceiling = lowest_existing_pitch if is_bass else None
            pitch = _choose_pitch(pitches, part, target_offset, ceiling)
            chord_pitches.append(pitch)
            chord_parts.append(part.part_index)
            floor = pitch

    return replace(
        template,
        onset=np.full(len(chord_pitches), onset, np.int64),
        duration=np.full(len(chord_pitches), duration, np.int64),
        pitch=np.array(chord_pitches, np.int64),
        part=np.array(chord_parts, np.int64),
    )
