"""Tokenizers, which convert a `Score` to a sequence of token ids and back.

Music is divided into *steps*: one for each onset, or one for each cell of a fixed time grid. A step
is encoded as its notes, lowest first, and then a STOP token. The tokenizer's `Grammar` says which
tokens may come next, and every legal sequence is exactly one piece of music.
"""

from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import Array, build_record_array, concatenate_ranges
from ..errors import InputError
from ..kernels.jit.references import pass_by_reference
from ..music.score import MAX_PARTS, Score
from ..music.time import TICKS_PER_FRAME, TICKS_PER_QUARTER
from .conditioning import FIXED_NOTE_DTYPE, NO_CONDITIONING, Conditioning
from .grammar import Grammar, TokenType, is_note_end_token, is_pitch_token

PITCH_COUNT = 128
TICKS_PER_SIXTY_FOURTH = TICKS_PER_QUARTER // 16
# The duration that each DURATION token stands for.
DURATION_CLASS_TICKS = np.array(
    [
        *range(1, 11),
        *(12, 14, 16, 18, 21, 24, 27, 30, 32, 36, 42, 48, 54, 60, 66, 72, 84, 96),
        *(108, 120, 144, 168, 192, 240, 288, 384, 576, 768),
    ]
)
MAX_STEP_NOTES = PITCH_COUNT
MAX_STEP_TOKENS = 300  # buffer size; only a very long time shift makes a step longer
SINGLE_PART_PROGRAMS = np.array([-1])  # one part, whose instrument is unknown

# The bits of `TokenSequence.augmentation_flags`.
INVERTED_FLAG = 1
REVERSED_FLAG = 2


@pass_by_reference
class TokenSequence(NamedTuple):
    """A tokenized score.

    Attributes:
        token_ids: (tokens,) int32.
        step_offsets: (steps + 1,) the index in `token_ids` at which each step starts.
        step_times: (steps,) each step's onset in ticks.
        bars: As in `Score`.
        note_count: The number of notes encoded.
        augmentation_flags: `INVERTED_FLAG` and `REVERSED_FLAG`, if augmentation did either.
        programs: As in `Score`: each part's General MIDI program, or -1.
        conditioning: What the network is given in advance.
    """

    token_ids: Array
    step_offsets: Array
    step_times: Array
    bars: Array
    note_count: int
    augmentation_flags: int = 0
    programs: Array = SINGLE_PART_PROGRAMS
    conditioning: Conditioning = NO_CONDITIONING

    @property
    def step_count(self) -> int:
        return len(self.step_times)


class Tokenizer:
    """The base class of tokenizers. It has an attribute for each field of `Grammar`.

    Attributes:
        min_pitch: The lowest MIDI pitch that it can encode.
        max_pitch: The highest MIDI pitch that it can encode.
        max_part_count: The most parts that it can distinguish.
        is_roll: Whether each note is one frame of a piano roll.
        encodes_any_note: Whether it can encode every pitch at every tick.
    """

    min_pitch: int
    max_pitch: int
    max_part_count = 1
    is_roll = False
    encodes_any_note = False

    token_types: Array
    token_pitches: Array
    token_durations: Array
    token_time_shifts: Array
    token_part_skips: Array
    legal_ranges: Array
    transitions: Array
    initial_states = np.zeros(2, np.int64)
    stop_token: int
    first_duration_token = -1
    first_time_shift_token = -1
    shift_extension_token = -1
    step_ticks = 0
    tokens_per_note: int

    @property
    def vocabulary_size(self) -> int:
        return len(self.token_types)

    @property
    def pitch_count(self) -> int:
        return self.max_pitch - self.min_pitch + 1

    @cached_property
    def grammar(self) -> Grammar:
        """The lookup tables, in the form that kernels take."""
        return Grammar(*(getattr(self, name) for name in Grammar._fields))

    def filter_encodable_notes(self, score: Score) -> Score:
        """Return `score` without the notes that are outside the pitch range.

        All parts are merged into one if there are more than `max_part_count`, or if any onset has
        more than `MAX_STEP_NOTES` notes. Merging removes duplicate pitches, so the notes then fit.
        """
        has_too_many_parts = len(score.programs) > self.max_part_count
        has_oversized_step = (score.onset[MAX_STEP_NOTES:] == score.onset[:-MAX_STEP_NOTES]).any()
        if has_too_many_parts or has_oversized_step:
            score = score.merge_parts()
        return score.select_notes((score.pitch >= self.min_pitch) & (score.pitch <= self.max_pitch))

    def split_notes_into_frames(self, score: Score) -> Score:
        """Return `score` with a note for each frame in which a pitch sounds, if this is a roll.

        Other tokenizers encode durations, and return `score` unchanged.
        """
        if not self.is_roll:
            return score
        first_frames = _round_to_steps(score.onset, TICKS_PER_FRAME)
        end_frames = _round_to_steps(score.onset + score.duration, TICKS_PER_FRAME)
        frame_counts = np.maximum(end_frames - first_frames, 1)
        frames = first_frames.repeat(frame_counts) + concatenate_ranges(frame_counts)
        repeated = score.select_notes(np.arange(len(score)).repeat(frame_counts))
        durations = np.full(len(frames), TICKS_PER_FRAME)
        split = replace(repeated, onset=frames * TICKS_PER_FRAME, duration=durations)
        return split.sort_and_deduplicate()

    def encode(self, score: Score) -> TokenSequence:
        """Return the tokens of the encodable notes of `score`."""
        raise NotImplementedError

    def build_conditioning(self, spans: Array, score: Score) -> Conditioning:
        """Return conditioning whose `spans` take their fixed notes from `score`."""
        raise NotImplementedError

    def decode(
        self, token_ids: Array, start: int = 0, programs: Array = SINGLE_PART_PROGRAMS
    ) -> Score:
        """Return the score that `token_ids` encode, with its first step at tick `start`."""
        time_shifts = self.token_time_shifts[token_ids]
        token_times = start + np.cumsum(time_shifts) - time_shifts
        starts_note = is_pitch_token(self.grammar, token_ids)
        ends_note = is_note_end_token(self.grammar, token_ids)
        # Part skips accumulate within a step, starting from below the lowest part.
        total_skips = np.cumsum(self.token_part_skips[token_ids])
        skips_in_step = total_skips - np.maximum.accumulate(total_skips * (time_shifts > 0))
        return Score(
            onset=token_times[starts_note],
            duration=self.token_durations[token_ids][ends_note].astype(np.int64),
            pitch=self.token_pitches[token_ids][starts_note].astype(np.int64),
            end=start + int(time_shifts.sum()),
            part=np.maximum(skips_in_step[starts_note] - 1, 0),
            programs=programs,
        )


class GridTokenizer(Tokenizer):
    """Has a step every `step_ticks`, and one token for each note.

    A note's token id is `(pitch - min_pitch) * max_duration_steps + duration_steps - 1`. STOP ends
    the step. In state k, the k lowest pitches are no longer legal, so a chord can only ascend.
    """

    tokens_per_note = 1

    def __init__(
        self, min_pitch: int, max_pitch: int, step_ticks: int, max_duration_steps: int
    ) -> None:
        self.min_pitch = min_pitch
        self.max_pitch = max_pitch
        self.step_ticks = step_ticks
        self.is_roll = max_duration_steps == 1
        self._max_duration_steps = max_duration_steps

        note_token_count = self.pitch_count * max_duration_steps
        pitch_indices, extra_steps = np.divmod(np.arange(note_token_count), max_duration_steps)
        self.stop_token = note_token_count
        self.token_types = np.full(note_token_count + 1, TokenType.PITCH, np.int8)
        self.token_types[self.stop_token] = TokenType.STOP
        self.token_pitches = np.r_[pitch_indices + min_pitch, -1]
        self.token_durations = np.r_[(extra_steps + 1) * step_ticks, 0]
        self.token_time_shifts = np.r_[np.zeros(note_token_count, int), step_ticks]
        self.token_part_skips = np.zeros_like(self.token_time_shifts)

        state_count = self.pitch_count + 1
        self.legal_ranges = np.array(
            [(state * max_duration_steps, self.stop_token + 1) for state in range(state_count)]
        )
        next_states = np.r_[pitch_indices + 1, 0].astype(np.int16)
        self.transitions = np.tile(next_states, (state_count, 1))

    def encode(self, score: Score) -> TokenSequence:
        """Return the tokens of `score`, with steps from tick 0 to its last onset or its `end`."""
        encodable = self.filter_encodable_notes(score)
        notes = quantise_to_steps(encodable, self.step_ticks, self._max_duration_steps)
        note_steps = notes.onset
        step_count = max(int(note_steps.max(initial=0)) + 1, notes.end // self.step_ticks)
        note_tokens = (notes.pitch - self.min_pitch) * self._max_duration_steps + notes.duration - 1
        token_ids = np.full(len(notes) + step_count, self.stop_token, np.int32)
        # Each note comes after the earlier notes and one STOP for each earlier step.
        token_ids[np.arange(len(notes)) + note_steps] = note_tokens
        step_sizes = np.bincount(note_steps, minlength=step_count) + 1
        return TokenSequence(
            token_ids=token_ids,
            step_offsets=np.r_[0, np.cumsum(step_sizes)],
            step_times=np.arange(step_count) * self.step_ticks,
            bars=notes.bars,
            note_count=len(notes),
        )


class OnsetTokenizer(Tokenizer):
    """Has a step for each onset: PITCH, DURATION, PITCH, DURATION ... STOP, TIME_SHIFT.

    A time shift of 1 to 48 ticks is one token. A longer one starts with extension tokens, each of
    which adds 48. In a piece with several parts, each part that has notes in the step is encoded
    in turn from the lowest, after a PART token: id `stop_token + n` moves n parts higher.
    """

    min_pitch = 0
    max_pitch = PITCH_COUNT - 1
    encodes_any_note = True
    tokens_per_note = 2

    # For each number of parts above the current one there is a group of states: one that needs the
    # part's first pitch, one after each PITCH token, and one after each pitch's DURATION token.
    _STATES_PER_GROUP = 1 + 2 * PITCH_COUNT

    def __init__(self, max_part_count: int) -> None:
        self.max_part_count = max_part_count
        self._build_token_tables()
        self._build_state_tables()

    def _build_token_tables(self) -> None:
        """Assign the token ids, and fill the tables that say what each token means."""
        part_token_count = self.max_part_count if self.max_part_count > 1 else 0
        token_counts = {
            TokenType.PITCH: PITCH_COUNT,
            TokenType.STOP: 1,
            TokenType.PART: part_token_count,
            TokenType.DURATION: len(DURATION_CLASS_TICKS),
            TokenType.TIME_SHIFT: TICKS_PER_QUARTER + 1,  # the last is the extension token
        }
        self.token_types = np.repeat(np.array([*token_counts], np.int8), [*token_counts.values()])
        self.stop_token = PITCH_COUNT
        self.first_duration_token = self.stop_token + 1 + part_token_count
        self.first_time_shift_token = self.first_duration_token + len(DURATION_CLASS_TICKS)
        self.shift_extension_token = self.first_time_shift_token + TICKS_PER_QUARTER

        def build_table(token_type: TokenType, values: Array, default: int) -> Array:
            """Return an array by token id: `values` for `token_type`, and `default` elsewhere."""
            table = np.full(self.vocabulary_size, default)
            table[self.token_types == token_type] = values
            return table

        time_shifts = np.r_[1 : TICKS_PER_QUARTER + 1, TICKS_PER_QUARTER]
        self.token_pitches = build_table(TokenType.PITCH, np.arange(PITCH_COUNT), -1)
        self.token_part_skips = build_table(TokenType.PART, np.arange(1, part_token_count + 1), 0)
        self.token_durations = build_table(TokenType.DURATION, DURATION_CLASS_TICKS, 0)
        self.token_time_shifts = build_table(TokenType.TIME_SHIFT, time_shifts, 0)

    def _build_state_tables(self) -> None:
        """Fill `initial_states`, `legal_ranges` and `transitions`.

        The state groups come first. Then come the state that needs a time shift, and an initial
        state, which needs a PART token, for each part count from 2 up. A single part needs no PART
        token, so its steps start in state 0.
        """
        time_shift_state = self._STATES_PER_GROUP * self.max_part_count
        state_count = time_shift_state + self.max_part_count
        self.initial_states = np.r_[0, 0, time_shift_state + 1 : state_count]
        self.legal_ranges = np.empty((state_count, 2), np.int64)
        self.transitions = np.zeros((state_count, self.vocabulary_size), np.int16)

        self.legal_ranges[time_shift_state] = self.first_time_shift_token, self.vocabulary_size
        self.transitions[:, [self.stop_token, self.shift_extension_token]] = time_shift_state
        for higher_part_count in range(self.max_part_count):
            self._build_state_group(higher_part_count)
        for part_count in range(2, self.max_part_count + 1):
            initial_state = self.initial_states[part_count]
            self.legal_ranges[initial_state] = self.stop_token + 1, self.stop_token + 1 + part_count
            self._add_part_transitions(np.array([initial_state]), part_count)

    def _build_state_group(self, higher_part_count: int) -> None:
        """Fill the states for encoding a part that has `higher_part_count` parts above it."""
        pitches = np.arange(PITCH_COUNT)
        first_state = higher_part_count * self._STATES_PER_GROUP
        after_pitch_states = first_state + 1 + pitches
        after_duration_states = after_pitch_states + PITCH_COUNT
        duration_tokens = slice(self.first_duration_token, self.first_time_shift_token)

        # A part that has been selected has at least one note.
        self.legal_ranges[first_state] = 0, self.stop_token
        self.legal_ranges[after_pitch_states] = duration_tokens.start, duration_tokens.stop
        # After a complete note: a higher pitch, STOP, or a higher part.
        self.legal_ranges[after_duration_states, 0] = pitches + 1
        self.legal_ranges[after_duration_states, 1] = self.stop_token + 1 + higher_part_count

        group = slice(first_state, first_state + self._STATES_PER_GROUP)
        self.transitions[group, :PITCH_COUNT] = after_pitch_states
        self.transitions[after_pitch_states, duration_tokens] = after_duration_states[:, None]
        self._add_part_transitions(after_duration_states, higher_part_count)

    def _add_part_transitions(self, states: Array, higher_part_count: int) -> None:
        """Set the transitions from `states` for each PART token that is legal in them.

        `higher_part_count` parts lie above the current one. A token that moves n parts higher leads
        to the state that needs the first pitch of a part with `higher_part_count - n` above it.
        """
        skips = np.arange(1, higher_part_count + 1)
        next_states = self._STATES_PER_GROUP * (higher_part_count - skips)
        self.transitions[states[:, None], self.stop_token + skips] = next_states

    def encode(self, score: Score) -> TokenSequence:
        """Return the tokens of `score`. The last step has no time shift unless `end` is known."""
        score = self.filter_encodable_notes(score)
        step_times, note_steps, step_note_counts = np.unique(
            score.onset, return_inverse=True, return_counts=True
        )
        time_shifts = np.diff(step_times, append=max(score.end, step_times[-1]))
        # A time shift of 0 gives -1 extension tokens, which cancels its TIME_SHIFT token.
        extension_counts, shift_indices = np.divmod(time_shifts - 1, TICKS_PER_QUARTER)
        closing_token_counts = 2 + extension_counts  # STOP, the extensions and TIME_SHIFT

        is_first_in_step = concatenate_ranges(step_note_counts) == 0
        previous_parts = np.where(is_first_in_step, -1, np.roll(score.part, 1))
        part_skips = (score.part - previous_parts) * (len(score.programs) > 1)
        has_part_token = part_skips > 0

        # A token's index is the number of note tokens plus the number of closing tokens before it.
        note_token_ends = np.cumsum(self.tokens_per_note + has_part_token)
        earlier_closing_counts = np.r_[0, np.cumsum(closing_token_counts)]
        pitch_indices = note_token_ends + earlier_closing_counts[note_steps] - self.tokens_per_note
        stop_indices = note_token_ends[step_note_counts.cumsum() - 1] + earlier_closing_counts[:-1]
        step_ends = stop_indices + closing_token_counts

        token_ids = np.full(step_ends[-1], self.shift_extension_token, np.int32)
        token_ids[pitch_indices[has_part_token] - 1] = self.stop_token + part_skips[has_part_token]
        token_ids[pitch_indices] = score.pitch
        token_ids[pitch_indices + 1] = self._encode_durations(score.duration)
        token_ids[stop_indices] = self.stop_token
        has_shift = time_shifts > 0
        token_ids[step_ends[has_shift] - 1] = self.first_time_shift_token + shift_indices[has_shift]
        return TokenSequence(
            token_ids=token_ids,
            step_offsets=np.r_[0, step_ends],
            step_times=step_times,
            bars=score.bars,
            note_count=len(score),
            programs=score.programs,
        )

    def build_conditioning(self, spans: Array, score: Score) -> Conditioning:
        """Return conditioning with `spans`, and every note of `score` as a potential fixed note."""
        duration_tokens = self._encode_durations(score.duration)
        columns = score.onset, score.part, score.pitch, duration_tokens
        return Conditioning(spans, build_record_array(FIXED_NOTE_DTYPE, *columns))

    def _encode_durations(self, ticks: Array) -> Array:
        """Return the id of the nearest DURATION token for each of `ticks`."""
        return self.first_duration_token + classify_durations(ticks)


def classify_durations(ticks: Array) -> Array:
    """Return the index of each duration's nearest entry in `DURATION_CLASS_TICKS`, by ratio."""
    geometric_midpoints = np.sqrt(DURATION_CLASS_TICKS[1:] * DURATION_CLASS_TICKS[:-1])
    return np.searchsorted(geometric_midpoints, ticks)


def _round_to_steps(ticks: Array, step_ticks: int) -> Array:
    """Return `ticks` as the nearest whole numbers of steps of `step_ticks`; halves round up."""
    return np.asarray((ticks + step_ticks // 2) // step_ticks)


def quantise_to_steps(score: Score, step_ticks: int, max_duration_steps: int) -> Score:
    """Return `score` with onsets and durations counted in steps of `step_ticks`, not in ticks.

    Durations are clipped to between 1 and `max_duration_steps`.
    """
    onsets = _round_to_steps(score.onset, step_ticks)
    durations = np.clip(_round_to_steps(score.duration, step_ticks), 1, max_duration_steps)
    return replace(score, onset=onsets, duration=durations).sort_and_deduplicate()


@cache
def get_tokenizer(name: str) -> Tokenizer:
    """Return the tokenizer that model files call `name`.

    "parts" is what new models use. "default" is its single-part predecessor, "paper" is the DTRU
    paper's 64th-note grid, and "roll" is for the piano-roll benchmarks.
    """
    if name == "parts":
        return OnsetTokenizer(MAX_PARTS)
    if name == "default":
        return OnsetTokenizer(max_part_count=1)
    if name == "paper":
        return GridTokenizer(22, 108, TICKS_PER_SIXTY_FOURTH, max_duration_steps=32)
    if name == "roll":
        return GridTokenizer(21, 108, TICKS_PER_FRAME, max_duration_steps=1)
    raise InputError(f"the tokenizer must be one of parts, default, paper, roll, not {name!r}")
