"""`WrittenScore`: a score's staves, measures and notes in written order, in any format.

Times within a measure are in quarters from its start.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from .values import SEMITONES_PER_OCTAVE

END_OF_MEASURE = math.inf  # the time of a right bar line, whatever the measure's duration

_SEMITONES_PER_FIFTH = 7
_MAX_TRANSPOSED_FLATS = 5
_MAX_KEY_SIGNATURE_ACCIDENTALS = 7
# Transposing instruments, such as horns, are often written without a key signature.
_NON_TRANSPOSING_VOTE_WEIGHT = 100
# In quarters per minute. Tempo marks outside this range are ignored.
_MIN_TEMPO = 4
_MAX_TEMPO = 10_000


class TimeSignature(NamedTuple):
    """A time signature such as 6/8, which has `beats` 6 and `unit` 8."""

    beats: int
    unit: int

    @property
    def bar_quarters(self) -> float:
        return 4 * self.beats / self.unit

    @property
    def beat_quarters(self) -> float:
        """The duration of a counted beat, which is dotted in compound time such as 6/8."""
        is_compound = self.beats > 3 and self.beats % 3 == 0
        return 4 / self.unit * (3 if is_compound else 1)


DEFAULT_TIME_SIGNATURE = TimeSignature(4, 4)


class SoundingKey(NamedTuple):
    """A key at sounding pitch. Flats are negative `sharps`; `is_minor` is None if unspecified."""

    sharps: int
    is_minor: bool | None


class KeyVote(NamedTuple):
    """One staff's evidence for the key of the whole score."""

    key: SoundingKey
    weight: int

    @classmethod
    def from_signature(cls, sharps: int, mode: str | None, transposition: int) -> "KeyVote":
        """Return the vote of a staff that sounds `transposition` semitones above its notes.

        `sharps` is its written key signature, negative for flats. The vote has the sounding key,
        and a low weight if the staff transposes by anything other than octaves.
        """
        is_transposing = transposition % SEMITONES_PER_OCTAVE != 0
        if is_transposing or abs(sharps) > _MAX_KEY_SIGNATURE_ACCIDENTALS:
            fifths = sharps + _SEMITONES_PER_FIFTH * transposition
            sharps = (fifths + _MAX_TRANSPOSED_FLATS) % SEMITONES_PER_OCTAVE - _MAX_TRANSPOSED_FLATS
        is_minor = mode == "minor" if mode in ("major", "minor") else None
        weight = 1 if is_transposing else _NON_TRANSPOSING_VOTE_WEIGHT
        return cls(SoundingKey(sharps, is_minor), weight)


@dataclass(slots=True)
class ScoreNote:
    """A written note, before ties are joined.

    Attributes:
        onset: Its time in the measure. A grace note has that of its main note.
        duration: Quarters.
        pitch: The sounding MIDI pitch.
        staff_number: The staff of its voice, even if the note is drawn on another.
        voice: The voice's name within that staff.
        is_drum: Whether the note is unpitched, so that `pitch` selects a drum.
        anticipation: The quarters by which a grace note sounds before `onset`; otherwise 0.
        starts_tie: Whether it is tied to a later note.
        ends_tie: Whether an earlier note is tied to it.
        is_tremolo_stroke: Whether it is one stroke of a tremolo, which no tie can prolong.
        passes: The passes of a repeat, from 1, on which it is played. Empty means all.
        tie_passes: The passes on which `starts_tie` applies. Empty means all.
        syllables: By verse number, the `Syllable.text` that starts on it; None if there is none.
    """

    onset: float
    duration: float
    pitch: int
    staff_number: str
    voice: str
    is_drum: bool = False
    anticipation: float = 0.0
    starts_tie: bool = False
    ends_tie: bool = False
    is_tremolo_stroke: bool = False
    passes: frozenset[int] = frozenset()
    tie_passes: frozenset[int] = frozenset()
    syllables: dict[int, str] | None = None


class Dynamic(NamedTuple):
    """A dynamic mark: its time in the measure, its staff, and the MIDI velocity that it sets."""

    time: float
    staff_number: str
    velocity: int


class Simile(NamedTuple):
    """A sign that stands for the music just before it.

    Attributes:
        staff_number: The staff that has the sign.
        voice: The voice that it repeats, or None for all voices of the staff.
        measure_count: How many measures earlier the repeated measure is, or 0 for a sign that
            repeats part of a measure. Only then do the other fields apply.
        start: The time at which the repetition starts.
        end: The time at which it ends.
        period: The duration of the repeated pattern.
    """

    staff_number: str
    voice: str | None
    measure_count: int = 0
    start: float = 0.0
    end: float = END_OF_MEASURE
    period: float = 0.0


class Sign(Enum):
    """A kind of mark that affects the order in which measures are played."""

    REPEAT_START = auto()
    REPEAT_END = auto()
    SEGNO = auto()
    CODA = auto()
    DA_CAPO = auto()
    DAL_SEGNO = auto()
    TO_CODA = auto()
    FINE = auto()
    UNCLEAR_JUMP = auto()  # words that call for a jump, but not in a standard form


class NavigationSign(NamedTuple):
    """A navigation sign in a measure.

    Attributes:
        sign: Its kind.
        time: Its time in the measure, or `END_OF_MEASURE`.
        label: The name that pairs a jump with its segno or coda.
        words: The printed text from which it was inferred, or "" if the file encodes it.
        until: For a jump, `Sign.FINE` or `Sign.TO_CODA` if its words say where the reprise ends.
        passes: For a jump or an exit, the times through its measure, from 1, at which it applies.
            Empty means the conventional ones.
        pass_count: For `Sign.REPEAT_END`, how often the passage is played.
        applies_after_jump: For `Sign.REPEAT_END`, whether it is also taken in a reprise.
    """

    sign: Sign
    time: float
    label: str = ""
    words: str = ""
    until: Sign | None = None
    passes: frozenset[int] = frozenset()
    pass_count: int = 2
    applies_after_jump: bool = False


@dataclass(eq=False, slots=True)
class Measure:
    """One written measure, across all staves.

    Attributes:
        duration: Its actual duration, which may differ from that of `time_signature`.
        number: Its printed number. It may be None until `number_measures` has run.
        time_signature: The signature in effect, or None if unknown.
        key_votes: Each staff's key at the measure's end.
        notes: Its notes, in no particular order.
        tempos: By time, quarters per minute.
        dynamics: Its dynamic marks.
        similes: Its signs for repeated beats or measures, until `expand_similes` has run.
        navigation_signs: Its repeat signs, segnos, codas and jumps.
        ending_passes: The passes, from 1, on which its ending is played; empty outside endings.
        warnings: What it contains that would change the notes, but cannot be followed.
    """

    duration: float = 0.0
    number: int | None = None
    time_signature: TimeSignature | None = None
    key_votes: list[KeyVote] = field(default_factory=list)
    notes: list[ScoreNote] = field(default_factory=list)
    tempos: dict[float, float] = field(default_factory=dict)
    dynamics: list[Dynamic] = field(default_factory=list)
    similes: list[Simile] = field(default_factory=list)
    navigation_signs: list[NavigationSign] = field(default_factory=list)
    ending_passes: frozenset[int] = frozenset()
    warnings: list[str] = field(default_factory=list)

    @property
    def bar_quarters(self) -> float:
        """The duration of a full bar in its time signature, or else in 4/4."""
        return (self.time_signature or DEFAULT_TIME_SIGNATURE).bar_quarters

    def add_tempo(self, time: float, quarters_per_minute: float) -> None:
        """Add a tempo mark, unless its value is implausible."""
        if _MIN_TEMPO <= quarters_per_minute <= _MAX_TEMPO:
            self.tempos[time] = quarters_per_minute

    def find_key(self) -> SoundingKey | None:
        """Return the key with the greatest weight of votes, or None if no staff has one."""
        weights = Counter[SoundingKey]()
        for vote in self.key_votes:
            weights[vote.key] += vote.weight
        return max(weights, key=lambda key: weights[key], default=None)


class Staff(NamedTuple):
    """A staff, which becomes one track.

    Attributes:
        name: The label of the staff or its group.
        program: Its General MIDI program, from 0, or None.
        part_index: Identifies the staves between which a tie may cross.
    """

    name: str
    program: int | None
    part_index: int = 0


class Movement(NamedTuple):
    """Measures in written order, and their playing order if the file lists it."""

    measures: list[Measure]
    expansion: list[Measure] | None = None


class WrittenScore(NamedTuple):
    """A score or one of its parts. `staves` is keyed by staff number, from the top down."""

    staves: dict[str, Staff]
    movements: list[Movement]
