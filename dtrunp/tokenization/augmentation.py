"""Data augmentation, which keeps a network from memorising a small corpus."""

from dataclasses import dataclass, replace

import numpy as np

from ..music.score import Score
from ..music.time import BAR_DTYPE, TICKS_PER_QUARTER, get_bar_numbers
from .conditioning_sampler import sample_conditioning_spans
from .tokenizer import INVERTED_FLAG, REVERSED_FLAG, Tokenizer, TokenSequence

# Many files name no instruments, or the wrong ones, so the network must not depend on them.
_HIDDEN_PROGRAMS_PROBABILITY = 0.3

# The equally likely regroupings. The remaining two of the five keep a random subset of the parts.
_MERGE_ALL_PARTS, _MERGE_PARTS_BY_PROGRAM, _KEEP_TOP_PART = range(3)
_REGROUPING_COUNT = 5


def _scale_bars(score: Score, numerator: int, denominator: int) -> Score:
    """Return `score` with the start and length of every bar scaled, and its notes unchanged."""
    scaled_ticks = score.bars.view(np.int64) * numerator // denominator
    return replace(score, bars=scaled_ticks.view(BAR_DTYPE))


def _halve_speed(score: Score, frame_ticks: int) -> Score:
    """Return `score` at half speed. `frame_ticks` is a grid tokenizer's step, or 0."""
    if frame_ticks:  # a roll has no durations, so each frame is repeated
        doubled = score.select_notes(np.arange(len(score)).repeat(2))
        repeat_offsets = frame_ticks * (np.arange(len(doubled)) % 2)
        return replace(doubled, onset=2 * doubled.onset + repeat_offsets).sort_and_deduplicate()
    stretched = replace(score, onset=2 * score.onset, duration=2 * score.duration)
    return _scale_bars(stretched, 2, 1)


def _double_speed(score: Score, frame_ticks: int) -> Score:
    """Return `score` at double speed, or unchanged if that is impossible.

    `frame_ticks` is a grid tokenizer's step, in which case the odd frames are dropped, or 0.
    """
    if frame_ticks:
        even_frames = score.select_notes(score.onset % (2 * frame_ticks) == 0)
        return replace(even_frames, onset=even_frames.onset // 2) if len(even_frames) else score
    if (score.onset % 2).any():
        return score
    compressed = replace(score, onset=score.onset // 2, duration=(score.duration + 1) // 2)
    return _scale_bars(compressed, 1, 2)


def _invert_pitches(score: Score) -> Score:
    """Return `score` mirrored within its pitch range, with the order of its parts reversed."""
    inverted = replace(
        score,
        pitch=score.pitch.max() + score.pitch.min() - score.pitch,
        part=len(score.programs) - 1 - score.part,
        programs=score.programs[::-1].copy(),
    )
    return inverted.sort_and_deduplicate()


def _reverse_onsets(score: Score) -> Score:
    """Return `score` with its onsets in reverse order, still on the beats, and no known metre."""
    last_beat_tick = -(-score.onset[-1] // TICKS_PER_QUARTER) * TICKS_PER_QUARTER  # rounded up
    reversed_score = replace(score, onset=last_beat_tick - score.onset, bars=score.bars[:0])
    return reversed_score.sort_and_deduplicate()


def _sample_excerpt(
    score: Score, mean_bar_count: int, rng: np.random.Generator
) -> tuple[Score, bool]:
    """Return a random excerpt of whole bars, and whether it includes the last note of `score`.

    It has 0.5 to 1.5 times `mean_bar_count` bars, if `score` is long enough, and omits the parts
    that are silent in it. The start is drawn from a range that overhangs both ends and is then
    clamped, so that openings and endings are not under-represented.
    """
    note_bars = get_bar_numbers(score.onset, score.bars)
    bar_count = round(mean_bar_count * rng.uniform(0.5, 1.5))
    first_bar = note_bars[0]
    end_bar = note_bars[-1] + 1
    start_bar = rng.integers(first_bar - bar_count // 2, end_bar - min(bar_count // 2, 1))
    start_bar = max(min(start_bar, end_bar - bar_count), first_bar)
    start_index = note_bars.searchsorted(start_bar)
    stop_index = note_bars.searchsorted(note_bars[start_index] + bar_count)
    excerpt = score.select_notes(slice(start_index, stop_index))
    includes_ending = bool(stop_index == len(score))
    if not includes_ending:
        excerpt = replace(excerpt, end=int(score.onset[stop_index]))
    return _drop_empty_parts(excerpt), includes_ending


def _drop_empty_parts(score: Score) -> Score:
    """Return `score` with only the parts that have notes, renumbered by ascending mean pitch."""
    return score.assign_parts(score.part, score.programs)[0]


def _regroup_parts(score: Score, rng: np.random.Generator) -> Score:
    """Return `score` with parts merged or removed at random.

    Merging all parts matches the input of `surprise`. Merging by program joins an instrument's
    staves.
    """
    regrouping = rng.integers(_REGROUPING_COUNT)
    part_count = len(score.programs)
    if regrouping == _MERGE_ALL_PARTS:
        return score.merge_parts()
    if regrouping == _MERGE_PARTS_BY_PROGRAM:
        _, first_parts, program_indices = np.unique(
            score.programs, return_index=True, return_inverse=True
        )
        merged_parts = first_parts[program_indices]
        return score.assign_parts(merged_parts[score.part], score.programs)[0]
    part_draws = rng.random(part_count)
    if regrouping == _KEEP_TOP_PART:
        is_kept = np.arange(part_count) == part_count - 1
    else:
        is_kept = part_draws < rng.uniform(0.3, 0.8)
        is_kept[rng.integers(part_count)] = True
    return _drop_empty_parts(score.select_notes(is_kept[score.part]))


@dataclass(frozen=True)
class Augmentation:
    """The random transformations that turn a score into a training example.

    Attributes:
        max_transposition: The largest transposition in either direction, in semitones.
        hidden_metre_probability: The probability of removing the bar lines.
        distortion_probability: The probability of each of: half speed, double speed, inverted
            pitches and reversed time.
        regrouping_probability: The probability of merging or removing parts.
        conditioning_probability: The probability of adding random conditioning.
        excerpt_bar_count: The mean length of an example in bars, or 0 for the whole piece.
    """

    max_transposition: int = 0
    hidden_metre_probability: float = 0.0
    distortion_probability: float = 0.0
    regrouping_probability: float = 0.0
    conditioning_probability: float = 0.0
    excerpt_bar_count: int = 0

    def sample_example(
        self, score: Score, tokenizer: Tokenizer, rng: np.random.Generator
    ) -> TokenSequence:
        """Return the tokens of a random variant of `score`.

        Inverted and reversed examples are flagged, so that the network can tell them from real
        music.
        """
        score = tokenizer.filter_encodable_notes(score)
        if not len(score):
            return tokenizer.encode(score)
        includes_ending = True
        if self.excerpt_bar_count:
            score, includes_ending = _sample_excerpt(score, self.excerpt_bar_count, rng)
        if len(score.programs) > 1 and rng.random() < self.regrouping_probability:
            score = tokenizer.filter_encodable_notes(_regroup_parts(score, rng))

        transposition_draw, metre_draw, *distortion_draws = rng.random(5)
        score, flags = self._apply_distortions(score, tokenizer.step_ticks, *distortion_draws)
        if metre_draw < self.hidden_metre_probability:
            score = replace(score, bars=score.bars[:0])
        score = self._transpose_within_range(score, tokenizer, transposition_draw)

        supports_parts = tokenizer.max_part_count > 1
        if supports_parts and rng.random() < _HIDDEN_PROGRAMS_PROBABILITY:
            score = replace(score, programs=np.full_like(score.programs, -1))
        tokens = tokenizer.encode(score)._replace(augmentation_flags=flags)
        if supports_parts and rng.random() < self.conditioning_probability:
            has_real_ending = includes_ending and not flags & REVERSED_FLAG
            spans = sample_conditioning_spans(score, has_real_ending, rng)
            tokens = tokens._replace(conditioning=tokenizer.build_conditioning(spans, score))
        return tokens

    def _apply_distortions(
        self,
        score: Score,
        frame_ticks: int,
        speed_draw: float,
        inversion_draw: float,
        reversal_draw: float,
    ) -> tuple[Score, int]:
        """Return `score`, perhaps changed in speed, inverted or reversed, and its flags.

        The draws are uniform in [0, 1), and each distortion has `distortion_probability`. The flags
        are `INVERTED_FLAG` and `REVERSED_FLAG`. `frame_ticks` is a grid tokenizer's step, or 0.
        """
        probability = self.distortion_probability
        if min(speed_draw, 1 - speed_draw, inversion_draw, reversal_draw) < probability:
            score = replace(score, end=0)  # the end of the final silence is no longer known
        if speed_draw < probability:
            score = _halve_speed(score, frame_ticks)
        elif speed_draw > 1 - probability:
            score = _double_speed(score, frame_ticks)
        flags = 0
        if inversion_draw < probability:
            score = _invert_pitches(score)
            flags |= INVERTED_FLAG
        if reversal_draw < probability:
            score = _reverse_onsets(score)
            flags |= REVERSED_FLAG
        return score, flags

    def _transpose_within_range(self, score: Score, tokenizer: Tokenizer, draw: float) -> Score:
        """Return `score` in the encodable transposition that `draw`, in [0, 1), selects."""
        min_shift = max(-self.max_transposition, tokenizer.min_pitch - score.pitch.min())
        max_shift = min(self.max_transposition, tokenizer.max_pitch - score.pitch.max())
        return score.transpose_pitches(min_shift + int(draw * (max_shift - min_shift + 1)))
