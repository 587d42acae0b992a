"""Viewpoints: attributes derived from each note and its predecessors, which PPM predicts.

A viewpoint is derived from one *target* ("pitch", "onset" or "duration"). A prediction of the
viewpoint becomes a prediction of the target by computing the token that each candidate value of the
target would give.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..music.key import estimate_running_tonics
from ..music.time import get_bar_numbers, get_bar_starts
from ..tokenization.note_sequence import TARGET_VOCABULARY_SIZES, NoteSequence

# The values of a linked viewpoint are hashed into one token, since the store's tokens have 32 bits.
_HASH_MULTIPLIER = 1_000_003
_HASH_MODULUS = 2**31 - 1
_LOG_RATIO_SCALE = 2**18  # for the fixed-point logarithm of an inter-onset ratio


@dataclass(frozen=True)
class NoteAttributes:
    """The columns from which viewpoints are derived, each of shape (notes, 1). Times are ticks.

    The first three are the targets. The others depend only on earlier notes, so the targets can be
    replaced by rows of candidate values.
    """

    pitch: Array
    onset: Array  # the time since the previous note
    duration: Array
    index: Array
    previous_pitch: Array
    first_pitch: Array  # of the piece
    downbeat_pitch: Array  # of the latest earlier note on a bar line, or -1
    estimated_tonic: Array  # from the earlier notes, or -1 if there are none
    tonic: Array  # of the key signature if there is one, otherwise `estimated_tonic`
    previous_interval: Array  # the previous note's `onset`
    previous_time: Array  # the time from the first note to the previous note
    previous_position_in_bar: Array
    previous_bar_duration: Array  # of the bar that contains the previous note

    def __getitem__(self, rows: slice | Array) -> "NoteAttributes":
        """Return the attributes of the notes that `rows` selects."""
        return NoteAttributes(*(column[rows] for column in vars(self).values()))

    @property
    def position_in_bar(self) -> Array:
        """The time since the bar line, assuming that the metre has not just changed."""
        return np.asarray((self.previous_position_in_bar + self.onset) % self.previous_bar_duration)


_ATTRIBUTE_CACHE = WeakKeyDictionary[NoteSequence, NoteAttributes]()


def _get_attributes(sequence: NoteSequence) -> NoteAttributes:
    """Return the attributes of `sequence`, which are computed once for all viewpoints."""
    if sequence not in _ATTRIBUTE_CACHE:
        _ATTRIBUTE_CACHE[sequence] = _compute_attributes(sequence)
    return _ATTRIBUTE_CACHE[sequence]


def _estimate_tonics(sequence: NoteSequence) -> Array:
    """Return, for each note, the tonic that the earlier notes suggest; -1 for the first note.

    A note is weighted by the time until the next one, so that articulation cannot change the key.
    """
    next_intervals = np.roll(sequence.get_target_tokens("onset"), -1)
    weights = np.where(next_intervals > 0, next_intervals, sequence.score.duration)
    return np.asarray(np.r_[-1, estimate_running_tonics(sequence.score.pitch, weights)[:-1]])


def _compute_attributes(sequence: NoteSequence) -> NoteAttributes:
    """Return the attributes of every note. The first note serves as its own previous note."""
    score = sequence.score
    intervals = sequence.get_target_tokens("onset")
    indices = np.arange(len(sequence))
    previous_indices = np.maximum(indices - 1, 0)

    bar_numbers = get_bar_numbers(score.onset, score.bars)
    bar_starts = get_bar_starts(bar_numbers, score.bars)
    bar_ends = get_bar_starts(bar_numbers + 1, score.bars)
    downbeat_indices = np.where(score.onset == bar_starts, indices, -1)
    latest_downbeats = np.r_[-1, np.maximum.accumulate(downbeat_indices)[:-1]]

    estimated_tonics = _estimate_tonics(sequence)
    signature_counts = sequence.tonics["start"].searchsorted(score.onset, "right")
    signature_tonics = np.r_[0, sequence.tonics["tonic"]][signature_counts]

    columns = {
        "pitch": score.pitch,
        "onset": intervals,
        "duration": sequence.get_target_tokens("duration"),
        "index": indices,
        "previous_pitch": score.pitch[previous_indices],
        "first_pitch": np.full_like(score.pitch, score.pitch[0]),
        "downbeat_pitch": np.where(latest_downbeats < 0, -1, score.pitch[latest_downbeats]),
        "estimated_tonic": estimated_tonics,
        "tonic": np.where(signature_counts > 0, signature_tonics, estimated_tonics),
        "previous_interval": intervals[previous_indices],
        "previous_time": score.onset[previous_indices] - score.onset[0],
        "previous_position_in_bar": (score.onset - bar_starts)[previous_indices],
        "previous_bar_duration": (bar_ends - bar_starts)[previous_indices],
    }
    return NoteAttributes(**{name: column[:, None] for name, column in columns.items()})


def _compute_interval_ratio(notes: NoteAttributes) -> Array:
    """Return the fixed-point log2 ratio of each inter-onset interval to the previous one."""
    ratios = np.maximum(notes.onset, 0.5) / np.maximum(notes.previous_interval, 1)
    return np.round(np.log2(ratios) * _LOG_RATIO_SCALE).astype(np.int64)


def _is_any_note(notes: NoteAttributes) -> Array:
    return notes.index >= 0


def _has_previous_note(notes: NoteAttributes) -> Array:
    return notes.index > 0


class _Definition(NamedTuple):
    """A simple (unlinked) viewpoint."""

    idyom_name: str
    source: str  # the target from which it is derived
    compute_values: Callable[[NoteAttributes], Array]
    is_defined: Callable[[NoteAttributes], Array] = _has_previous_note


VIEWPOINTS = {
    "pitch": _Definition("cpitch", "pitch", lambda notes: notes.pitch, _is_any_note),
    "pitch-class": _Definition(
        "cpitch-class", "pitch", lambda notes: notes.pitch % 12, _is_any_note
    ),
    "interval": _Definition("cpint", "pitch", lambda notes: notes.pitch - notes.previous_pitch),
    "contour": _Definition(
        "contour", "pitch", lambda notes: np.sign(notes.pitch - notes.previous_pitch)
    ),
    "degree": _Definition(
        "degree", "pitch", lambda notes: (notes.pitch - notes.estimated_tonic) % 12
    ),
    "scale-degree": _Definition(
        "cpintfref",
        "pitch",
        lambda notes: (notes.pitch - notes.tonic) % 12,
        is_defined=lambda notes: notes.tonic >= 0,
    ),
    "from-first": _Definition("cpintfip", "pitch", lambda notes: notes.pitch - notes.first_pitch),
    "from-bar": _Definition(
        "cpintfib",
        "pitch",
        lambda notes: notes.pitch - notes.downbeat_pitch,
        is_defined=lambda notes: (notes.position_in_bar > 0) & (notes.downbeat_pitch >= 0),
    ),
    "onset": _Definition(
        "onset", "onset", lambda notes: notes.previous_time + notes.onset, _is_any_note
    ),
    "ioi": _Definition("ioi", "onset", lambda notes: notes.onset),
    "ioi-ratio": _Definition(
        "ioi-ratio",
        "onset",
        _compute_interval_ratio,
        is_defined=lambda notes: notes.previous_interval > 0,
    ),
    "place": _Definition("posinbar", "onset", lambda notes: notes.position_in_bar, _is_any_note),
    "duration": _Definition("dur", "duration", lambda notes: notes.duration, _is_any_note),
}
_DEFINITIONS_BY_ANY_NAME = VIEWPOINTS | {
    definition.idyom_name: definition for definition in VIEWPOINTS.values()
}


class Viewpoint:
    """A viewpoint from `VIEWPOINTS`, by our name or IDyOM's, or several linked with "+".

    Attributes:
        idyom_name: Its name in IDyOM's output.
        sources: The targets from which it is derived, in the order pitch, onset, duration.
        target: The first of `sources`, which is the one that it predicts.
    """

    def __init__(self, name: str) -> None:
        component_names = [component.strip() for component in name.split("+")]
        if not set(component_names) <= set(_DEFINITIONS_BY_ANY_NAME):
            raise InputError(
                f"a viewpoint is one of {', '.join(VIEWPOINTS)}, or "
                f"several joined by +, not {name!r}"
            )
        definitions = (_DEFINITIONS_BY_ANY_NAME[component] for component in component_names)
        self._components = list(dict.fromkeys(definitions))  # without repeats
        self.idyom_name = "_".join(component.idyom_name for component in self._components)
        component_sources = {component.source for component in self._components}
        self.sources = [target for target in TARGET_VOCABULARY_SIZES if target in component_sources]
        self.target = self.sources[0]

    def _hash_values(self, notes: NoteAttributes) -> Array:
        """Return 31-bit tokens that hash the values of the linked viewpoints together.

        The shape is (notes, 1), or (notes, candidates) if a target that they read has been replaced
        by candidate values.
        """
        tokens = np.zeros((1, 1), np.int64)
        for component in self._components:
            tokens = (tokens * _HASH_MULTIPLIER + component.compute_values(notes)) % _HASH_MODULUS
        return tokens

    def compute_defined_mask(self, sequence: NoteSequence) -> Array:
        """Return a (notes,) mask of the notes for which every component has a value."""
        notes = _get_attributes(sequence)
        masks = [component.is_defined(notes)[:, 0] for component in self._components]
        return np.asarray(np.all(masks, axis=0))

    def compute_tokens(self, sequence: NoteSequence) -> Array:
        """Return a token for each note at which the viewpoint is defined."""
        tokens = self._hash_values(_get_attributes(sequence))
        return np.asarray(tokens[self.compute_defined_mask(sequence), 0])

    def compute_candidate_tokens(
        self, sequence: NoteSequence, rows: Array, candidates: Mapping[str, Array]
    ) -> Array:
        """Return a (rows, candidates) array of the tokens that notes would have as each candidate.

        `rows` are note indices. `candidates` maps one or more targets to their value in each
        candidate; the other targets keep each note's actual value.
        """
        tokens = self._hash_values(replace(_get_attributes(sequence)[rows], **candidates))
        return np.broadcast_to(tokens, (len(rows), tokens.shape[1])).copy()
