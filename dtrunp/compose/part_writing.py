"""Penalties for breaking the textbook rules of part-writing in one beat of an accompaniment."""

import numpy as np

from ..arrays import Array
from ..music.key import Key
from ..music.score import Score
from .bar_features import BarFeatures
from .cadence import estimate_final_key
from .request import GenerationRequest

_PARALLEL_COST = 6  # per parallel fifth, octave or unison
_CROSSING_COST = 3
_UNISON_COST = 0.4
_WIDE_SPACING_COST = 0.6  # neighbouring upper voices more than an octave apart
_NON_CHORD_TONE_COST = 4
_CHROMATIC_COST = 2.0  # per pitch class outside the scale
_STATIC_BASS_COST = 0.8

# By the thirds, in semitones, that are stacked on the root.
_CHORD_COSTS = {
    (4, 3): 0,  # major
    (3, 4): 0.1,  # minor
    (3, 3): 0.7,  # diminished
    (4, 3, 3): 0.5,  # dominant seventh
    (3, 4, 3): 1.3,  # minor seventh
    (3, 3, 4): 1.3,  # half-diminished seventh
}
_INVERSION_COSTS = (0, 0.2, 1.0, 0.8)  # with the root, third, fifth or seventh in the bass
_UNRECOGNISED_CHORD_COST = 2.8

# The scales that are tried, in semitones above the key's own: up to two sharps or flats away.
_NEARBY_SCALE_OFFSETS = (0, 7, 5, 2, 10)

# Indices on the frame axis of `BarFeatures`, and on its part axis.
_PREVIOUS_FRAME = 0
_BEAT_FRAME = 1
_BASS_PART = 0


def _build_chord_cost_table() -> Array:
    """Return the costs of chords, indexed by [12-bit pitch-class set, pitch class of the bass]."""
    costs = np.full((1 << 12, 12), _UNRECOGNISED_CHORD_COST)
    for thirds, chord_cost in _CHORD_COSTS.items():
        intervals = np.cumsum([0, *thirds])
        chord_tones = np.add.outer(np.arange(12), intervals) % 12  # one row per root
        pitch_class_sets = (1 << chord_tones).sum(1)
        inversion_costs = np.array(_INVERSION_COSTS[: len(intervals)])
        costs[pitch_class_sets[:, None], chord_tones] = chord_cost + inversion_costs
    return costs


def _find_chromatic_pitch_classes(score: Score) -> int:
    """Return the 12-bit set of the pitch classes outside the diatonic scale of `score`.

    A modal melody's scale is not that of its estimated key, so nearby scales are tried too.
    """
    major_tonic = estimate_final_key(score).relative_major_tonic
    scales = [Key((major_tonic + offset) % 12, False) for offset in _NEARBY_SCALE_OFFSETS]
    best_scale = max(scales, key=lambda scale: scale.contains_pitches(score.pitch).sum())
    chromatic_classes = np.flatnonzero(~best_scale.contains_pitches(np.arange(12)))
    return int((1 << chromatic_classes).sum())


def _add_voice_pair_costs(costs: Array, frame_pitches: Array, lower: int, upper: int) -> None:
    """Add the penalties for parallels, crossing, unison and spacing between two parts, in place.

    `costs` is (candidates,), and `lower` and `upper` are part indices. `frame_pitches` is
    (candidates, frames, parts), with 0 for silence. Frames are a sixteenth apart, and frame 1 is on
    the beat.
    """
    previous = frame_pitches[:, :-1, [lower, upper]]
    current = frame_pitches[:, 1:, [lower, upper]]
    motion = np.where((previous > 0) & (current > 0), current - previous, 0)
    intervals = current[..., 1] - current[..., 0]
    interval_on_beat = intervals[:, 0]

    is_parallel = (motion[..., 0] == motion[..., 1]) & (motion[..., 0] != 0)
    interval_classes = abs(intervals) % 12
    is_perfect = (interval_classes == 0) | (interval_classes == 7)
    costs += _PARALLEL_COST * (is_parallel & is_perfect).sum(1)

    is_crossed = (intervals < 0) & (current > 0).all(2)
    costs += _CROSSING_COST * is_crossed.any(1) + _UNISON_COST * (interval_on_beat == 0)

    if lower != _BASS_PART and upper == lower + 1:
        costs += _WIDE_SPACING_COST * (interval_on_beat > 12)


def _count_non_chord_tones(part_sets: Array, fixed_sets: Array) -> Array:
    """Count, per candidate, the changes of the fixed chord at which a part has none of its tones.

    Both arguments are (candidates, frames) 12-bit pitch-class sets: of one generated part, and of
    all the input's parts together. Only fixed chords of at least three pitch classes count. The
    first frame precedes the beat, and the last is left to the next beat.
    """
    chords = fixed_sets[:, 1:-1]
    is_new_chord = (chords != fixed_sets[:, :-2]) & (np.bitwise_count(chords) >= 3)
    lacks_chord_tone = (part_sets[:, 1:-1] & chords) == 0
    return np.asarray((is_new_chord & lacks_chord_tone).sum(1))


class PartWritingRules:
    """Scores candidate beats for the generated parts of one request."""

    def __init__(self, request: GenerationRequest) -> None:
        self._parts = request.parts
        self._generated_parts = np.flatnonzero(request.is_generated(np.arange(len(request.parts))))
        self._chord_costs = _build_chord_cost_table()
        fixed_notes = request.fixed_notes
        input_notes = fixed_notes.select_notes(~request.is_generated(fixed_notes.part))
        self._chromatic_set = _find_chromatic_pitch_classes(input_notes)

    def compute_costs(self, beats: BarFeatures) -> Array:
        """Return the total penalty of each candidate beat.

        It covers chromatic notes, voice leading, non-chord tones and, if several parts are
        generated, the chord on the beat and a static bass. The `*_sets` arrays are 12-bit
        pitch-class masks; "fixed" refers to the parts that are not generated.
        """
        pitches = beats.frame_pitches
        part_sets = beats.frame_pitch_class_sets
        fixed_sets = np.bitwise_or.reduce(np.delete(part_sets, self._generated_parts, 2), axis=2)
        generated_sets = np.bitwise_or.reduce(part_sets[..., self._generated_parts], axis=2)

        # Doubling a chromatic note of the fixed parts is free.
        added_sets = np.bitwise_or.reduce((generated_sets & ~fixed_sets)[:, 1:-1], axis=1)
        costs = _CHROMATIC_COST * np.bitwise_count(added_sets & self._chromatic_set).astype(float)

        for part in self._generated_parts.tolist():
            if self._parts[part].is_continuous:
                for upper_part in range(part + 1, len(self._parts)):
                    _add_voice_pair_costs(costs, pitches, part, upper_part)
            costs += _NON_CHORD_TONE_COST * _count_non_chord_tones(part_sets[..., part], fixed_sets)

        if len(self._generated_parts) > 1:  # the generated parts are meant to complete a chord
            chords = fixed_sets[:, _BEAT_FRAME] | generated_sets[:, _BEAT_FRAME]
            bass_classes = pitches[:, :, _BASS_PART] % 12  # so an octave leap is not a move
            costs += self._chord_costs[chords, bass_classes[:, _BEAT_FRAME]]
            if self._parts[_BASS_PART].is_continuous:
                is_static = bass_classes[:, _BEAT_FRAME] == bass_classes[:, _PREVIOUS_FRAME]
                costs += _STATIC_BASS_COST * is_static
        return np.asarray(costs)
