"""`Piece`: music as read from a file, before quantisation. Times are in quarter notes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..arrays import Array, build_record_array
from ..errors import InputError, require_range
from ..options import normalise_arguments
from .instruments import INSTRUMENT_NAMES
from .key import KeySignature
from .score import MIDI_PITCH_COUNT, GridAlignment
from .time import (
    DEFAULT_TEMPO,
    MICROSECONDS_PER_MINUTE,
    TEMPO_DTYPE,
    Metre,
    build_bar_table,
    build_opening_metres,
    integrate_rate,
    merge_split_bars,
)

NOTE_DTYPE = np.dtype(
    [
        ("onset", "<f8"),
        ("length", "<f8"),  # the duration; this column's name is public
        ("pitch", "<i2"),
        ("velocity", "<i2"),
        ("track", "<i2"),
        ("channel", "<i2"),  # from 1, as sequencers show it
    ]
)
# One chord of a performance without a click: its time in the file's quarters, and in tracked beats.
PULSE_DTYPE = np.dtype([("onset", "<f8"), ("beat", "<f8")])
MAX_QUARTERS = 200_000
DEFAULT_VELOCITY = 80
TrackSelector = str | int | Sequence[str | int]  # track numbers, "track:channel" pairs or names

_MAX_VELOCITY = 127
_MIN_QUARTERS_PER_MINUTE = 4
_MAX_QUARTERS_PER_MINUTE = 10_000
_PART_KEY_STRIDE = 32  # greater than any channel number
_END_TOLERANCE_QUARTERS = 0.1  # by which notes may overrun a shortened last bar


class TrackInfo(NamedTuple):
    """A summary of one part, which is the notes of one track on one channel.

    Attributes:
        track: The track's index in the file.
        channel: The MIDI channel, counted from 1.
        name: The track's name, or "" if it has none.
        note_count: The number of notes.
        lowest: The lowest MIDI pitch.
        highest: The highest MIDI pitch.
        why_drums: For a drum part, the reason why it counts as one; otherwise None.
        program: The General MIDI program, from 0 to 127, or None for drums or if it is unknown.
        instrument: The name of that program, or None.
    """

    track: int
    channel: int
    name: str
    note_count: int
    lowest: int
    highest: int
    why_drums: str | None = None
    program: int | None = None
    instrument: str | None = None

    @property
    def label(self) -> str:
        """The string "track:channel", which a `track` argument accepts."""
        return f"{self.track}:{self.channel}"


class Syllable(NamedTuple):
    """A sung syllable of a score.

    Attributes:
        onset: The onset of its note, in quarters.
        text: Its letters, followed by a space if it ends a word, as in a MIDI lyric event.
        track: The track of the staff under which it is printed.
    """

    onset: float
    text: str
    track: int


class PrintedBar(NamedTuple):
    """One playing of a score's measure. A repeated measure has one for each pass.

    Attributes:
        start: The time of its left bar line, in quarters.
        end: The time of its right bar line, in quarters.
        number: The number that the score gives it. A pickup is usually 0. A measure without a
            number of its own, such as the second half of a split bar, has that of the one before.
        measure_index: The measure's position in the written score, from 0, on every pass.
    """

    start: float
    end: float
    number: int
    measure_index: int


class Origin(NamedTuple):
    """Facts that hold for a piece exactly as it was read. `dataclasses.replace` discards them.

    Attributes:
        path: The source file, if there is one.
        data: The source's bytes if it is MIDI, and otherwise empty.
        alignment: The cached result of `align_to_grid`.
        has_original_metre: False if the user has overridden the metre that `data` states.
        drum_selectors: The user's `drums` argument, with which the piece was read.
    """

    path: Path | None = None
    data: bytes = b""
    alignment: GridAlignment | None = None
    has_original_metre: bool = True
    drum_selectors: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Piece:
    """A piece of music with unquantised times. Get one from `read` or `Piece.from_notes`.

    Times are in quarters (quarter notes) from the start of the file, unless stated otherwise.

    Attributes:
        notes: The pitched notes, sorted by onset and then pitch: a structured array with the
            columns `onset` and `length` (quarters), `pitch` (MIDI note number), `velocity` (1 to
            127), `track` and `channel` (from 1). It is read-only if the piece came from a file.
        drums: The drum notes, with the same columns.
        why_drums: The reason why each drum part counts as one, keyed by "track:channel".
        tempos: The tempo changes: a structured array with the columns `start` and `microseconds`
            (per quarter). Before the first, the tempo is 120 quarters per minute.
        metres: The time signatures, each with `start`, `beats` and `unit`. Empty means unknown.
        keys: The file's key signatures, each with `start`, `sharps` and `minor`.
        programs: Each part's General MIDI program, from 0, keyed by "track:channel".
        track_names: The tracks' names, indexed by track.
        lyrics: The onset of each sung syllable.
        syllables: A score's words in playing order, each with `onset`, `text` and `track`. A
            repeated passage has its next verse on each pass. Empty for MIDI.
        printed_bars: A score's measures in playing order, each with `start`, `end` and its printed
            `number`. Empty for MIDI.
        pulse: Empty unless the piece was played without a click. Then it has a row for each
            chord, with the columns `onset` and `beat` (its position in tracked beats).
        end_marker: The time at which the file says that it ends, or 0.
        is_notation: Whether the times are written values from a score, not a performance.
        warnings: The problems that were found when the file was read.
        name: The name under which results list the piece, if it has no file.
        stated_metres: With a `pulse`, the file's time signatures, which `metres` then omits.
        origin: Internal data about the source file.
    """

    notes: Array
    drums: Array = field(default_factory=lambda: np.empty(0, NOTE_DTYPE))
    why_drums: dict[str, str] = field(default_factory=dict)
    tempos: Array = field(default_factory=lambda: np.empty(0, TEMPO_DTYPE))
    metres: tuple[Metre, ...] = ()
    keys: tuple[KeySignature, ...] = ()
    programs: dict[str, int] = field(default_factory=dict)
    track_names: tuple[str, ...] = ()
    lyrics: Array = field(default_factory=lambda: np.empty(0))
    pulse: Array = field(default_factory=lambda: np.empty(0, PULSE_DTYPE))
    end_marker: float = 0.0
    is_notation: bool = False
    warnings: tuple[str, ...] = ()
    name: str = ""
    syllables: tuple[Syllable, ...] = ()
    printed_bars: tuple[PrintedBar, ...] = ()
    stated_metres: tuple[Metre, ...] = ()
    origin: Origin = field(default=Origin(), init=False, repr=False)

    @classmethod
    @normalise_arguments
    def from_notes(
        cls,
        notes: Iterable[Sequence[float]],
        metre: str | None = "4/4",
        *,
        tempo: float = 120,
        pickup: float = 0,
        name: str = "",
    ) -> "Piece":
        """Build a piece with one part, on track 1 and channel 1.

        Args:
            notes: Rows of (onset, length, pitch) or (onset, length, pitch, velocity), in any
                order. Onset and length are in quarters, pitch is a MIDI note number from 0 to
                127, and velocity is from 1 to 127, or 80 if it is omitted.
            metre: The time signature, such as "3/4", or None if it is unknown.
            tempo: Quarters per minute, from 4 to 10,000.
            pickup: The length of an incomplete first bar, in quarters: a multiple of 1/16 that
                is less than a bar.
            name: The name under which results list the piece.

        Returns:
            The piece, with its notes sorted.

        Raises:
            InputError: `notes` is empty, or a value is out of range.
        """
        onset, duration, pitch, velocity = _convert_rows_to_columns(notes)
        check_notes(onset, duration, pitch)
        require_range("`tempo`", tempo, _MIN_QUARTERS_PER_MINUTE, _MAX_QUARTERS_PER_MINUTE)
        _require_all(
            np.isin(velocity, np.arange(1, _MAX_VELOCITY + 1)),
            velocity,
            f"a note's velocity must be an integer from 1 to {_MAX_VELOCITY}",
        )
        sorted_notes = sort_notes(build_single_part_notes(onset, duration, pitch, velocity))
        check_total_duration(sorted_notes)
        return cls(
            sorted_notes,
            tempos=build_record_array(TEMPO_DTYPE, 0, round(MICROSECONDS_PER_MINUTE / tempo)),
            metres=build_opening_metres(metre, pickup),
            name=name,
        )

    @property
    def end(self) -> float:
        """The time at which the last pitched note is released, in quarters."""
        return float((self.notes["onset"] + self.notes["length"]).max(initial=0))

    @property
    def pickup(self) -> float:
        """The length of an incomplete first bar in quarters, or 0 if there is none.

        Files write such a bar in a metre of its own, which is then the first of `metres`.
        """
        if len(self.metres) < 2:
            return 0.0
        first, second = self.metres[:2]
        first_lasts_one_bar = first.start == 0 and second.start <= first.bar_quarters
        return second.start if first_lasts_one_bar and second.start < second.bar_quarters else 0.0

    @property
    def metres_after_pickup(self) -> tuple[Metre, ...]:
        """`metres` without the pickup's own metre."""
        return self.metres[1:] if self.pickup else self.metres

    @property
    def bars(self) -> Array:
        """The bar lines: for each metre, its `start` and its bars' `length`, in 48ths of a quarter.

        A bar that is written as two shorter ones counts as one bar. A shortened last bar counts as
        a bar of the metre before it.
        """
        metres = merge_split_bars(self.metres)
        full_bar_metres = metres[1:] if self.pickup else metres
        if len(full_bar_metres) > 1:
            previous, last = metres[-2:]
            starts_on_bar_line = (last.start - previous.start) % previous.bar_quarters == 0
            is_shorter = last.bar_quarters < previous.bar_quarters
            latest_end = last.start + last.bar_quarters + _END_TOLERANCE_QUARTERS
            if starts_on_bar_line and is_shorter and self.end <= latest_end:
                metres = metres[:-1]
        return build_bar_table(metres, self.pickup)

    def parts(self, drums: bool = False) -> list[TrackInfo]:
        """Summarise each part, which is the notes of one track on one channel.

        Args:
            drums: List the drum parts instead of the pitched ones.

        Returns:
            One summary per part, ordered by track and then channel.
        """
        notes = self.drums if drums else self.notes
        parts = []
        for rows in group_rows_by_part(notes):
            track = int(notes["track"][rows[0]])
            pitches = notes["pitch"][rows]
            part = TrackInfo(
                track=track,
                channel=int(notes["channel"][rows[0]]),
                name=self.track_names[track] if track < len(self.track_names) else "",
                note_count=len(rows),
                lowest=int(pitches.min()),
                highest=int(pitches.max()),
            )
            if drums:
                part = part._replace(why_drums=self.why_drums.get(part.label))
            elif part.label in self.programs:
                program = self.programs[part.label]
                part = part._replace(program=program, instrument=INSTRUMENT_NAMES[program])
            parts.append(part)
        return parts

    def get_part_mask(self, parts: Sequence[TrackInfo]) -> Array:
        """Return a boolean mask of the rows of `notes` that belong to any of `parts`."""
        mask = np.zeros(len(self.notes), bool)
        for part in parts:
            mask |= (self.notes["track"] == part.track) & (self.notes["channel"] == part.channel)
        return mask

    def select_parts(self, parts: Sequence[TrackInfo]) -> "Piece":
        """Return a copy whose pitched notes are those of `parts`. The drums are unchanged."""
        return replace(self, notes=self.notes[self.get_part_mask(parts)])

    def with_notes(self, notes: Array, name: str) -> "Piece":
        """Return a piece with this one's tempos and metres, and `notes` on a track named `name`."""
        notes = notes.copy()
        notes["track"] = 1
        return Piece(notes, tempos=self.tempos, metres=self.metres, track_names=("", name))

    def convert_to_seconds(self, quarters: Array) -> Array:
        """Convert times in quarters to seconds from the start, by the piece's tempos."""
        tempo_starts = np.r_[0.0, self.tempos["start"]]
        seconds_per_quarter = np.r_[DEFAULT_TEMPO, self.tempos["microseconds"]] / 1e6
        return integrate_rate(tempo_starts, seconds_per_quarter, quarters)

    def attach_origin(self, origin: Origin) -> "Piece":
        """Set `origin` in place, make `notes` read-only so that it stays valid, and return self."""
        object.__setattr__(self, "origin", origin)
        self.notes.flags.writeable = False
        return self


def _convert_rows_to_columns(notes: Iterable[Sequence[float]]) -> Array:
    """Return (4, notes) floats (onset, duration, pitch, velocity) from rows of 3 or 4 values."""
    requirement = "`notes` must have rows of (onset, length, pitch) with an optional velocity"
    rows = []
    for row in map(tuple, notes):
        if len(row) not in (3, 4):
            raise InputError(f"{requirement}, not {row!r}")
        rows.append(row if len(row) == 4 else (*row, DEFAULT_VELOCITY))
    if not rows:
        raise InputError(f"{requirement}, but it is empty")
    return np.array(rows, float).T


def _require_all(is_valid: Array, values: Array, requirement: str) -> None:
    """Raise `InputError` with `requirement` and the first of `values` that is not valid."""
    if not is_valid.all():
        raise InputError(f"{requirement}, not {values[~is_valid][0]:g}")


def check_notes(onset: Array, duration: Array, pitch: Array) -> None:
    """Raise `InputError` if a note from the caller has an invalid time (in quarters) or pitch."""
    _require_all(
        (onset >= 0) & (onset <= MAX_QUARTERS),
        onset,
        f"a note's onset must be from 0 to {MAX_QUARTERS:,} quarters",
    )
    _require_all(
        (duration > 0) & (duration <= MAX_QUARTERS),
        duration,
        f"a note's length must be above 0 and at most {MAX_QUARTERS:,} quarters",
    )
    _require_all(
        (pitch >= 0) & (pitch < MIDI_PITCH_COUNT) & (pitch == pitch.round()),
        pitch,
        "a note's pitch must be an integer from 0 to 127",
    )


def check_total_duration(notes: Array) -> None:
    """Raise `InputError` if any note ends after `MAX_QUARTERS`."""
    end = (notes["onset"] + notes["length"]).max(initial=0)
    if end > MAX_QUARTERS:
        raise InputError(
            f"implausibly long: {end:,.0f} quarter notes, and the limit is {MAX_QUARTERS:,}"
        )


def build_single_part_notes(
    onset: Array, duration: Array, pitch: Array, velocity: Array | int
) -> Array:
    """Return an unsorted `NOTE_DTYPE` array on track 1 and channel 1. Times are in quarters."""
    return build_record_array(NOTE_DTYPE, onset, duration, pitch, velocity, 1, 1)


def get_note_order(notes: Array) -> Array:
    """Return the indices that stably sort `notes` by onset, then pitch, then duration."""
    return np.lexsort((notes["length"], notes["pitch"], notes["onset"]))


def sort_notes(rows: Sequence[tuple[float, ...]] | Array) -> Array:
    """Return `rows` as a new `NOTE_DTYPE` array, sorted by onset, then pitch, then duration."""
    notes = np.array(rows, NOTE_DTYPE)
    return notes[get_note_order(notes)]


def _compute_part_keys(notes: Array) -> Array:
    """Return one integer per note that identifies its (track, channel) pair and sorts like it."""
    return np.asarray(notes["track"].astype(np.int64) * _PART_KEY_STRIDE + notes["channel"])


def get_part_indices(notes: Array) -> Array:
    """Return, for each note, the index of its part in `Piece.parts()`."""
    _, part_indices = np.unique(_compute_part_keys(notes), return_inverse=True)
    return part_indices


def group_rows_by_part(notes: Array) -> list[Array]:
    """Return the ascending row indices of each part's notes, in the order of `Piece.parts()`."""
    if not len(notes):
        return []
    part_keys = _compute_part_keys(notes)
    order = np.argsort(part_keys, kind="stable")
    part_starts = np.flatnonzero(np.diff(part_keys[order])) + 1
    return np.split(order, part_starts)


def find_parts(piece: Piece, selector: str) -> list[TrackInfo]:
    """Return the parts with this track number or "track:channel" label, or else with this name."""
    parts = piece.parts()
    matches = [part for part in parts if selector in (str(part.track), part.label)]
    if not matches:
        matches = [part for part in parts if part.name.casefold() == selector.strip().casefold()]
    if not matches:
        available = ", ".join(f"{part.label} {part.name}".strip() for part in parts)
        raise InputError(f"no pitched notes on track {selector!r} (its parts: {available})")
    return matches
