"""The specification of what to generate. `generate`, `harmonize` and `fill` differ only in this."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..music.score import Score
from ..music.time import TICKS_PER_QUARTER, get_bar_numbers, get_bar_starts
from ..tokenization.conditioning import ALL_PARTS_MASK, create_unconditioned_spans
from ..tokenization.texture import write_texture_classes

RECENT_BAR_COUNT = 8


@dataclass(frozen=True)
class PartConstraints:
    """Limits and targets for the notes of one generated part.

    Attributes:
        lowest_pitch: Bottom of the part's range, as a MIDI pitch.
        highest_pitch: Top of the part's range, inclusive.
        max_chord_size: Maximum number of notes that the part starts at one onset.
        notes_per_quarter: Target mean note rate, or 0 for no target.
        is_continuous: Whether the part is a single line with no rests.
        has_strict_range: Whether pitches outside the range are excluded. Otherwise their
            probability decays with the distance from it.
        min_bar_count: The number of bars in which the part must sound. A take with fewer is
            sampled again, with the part continuous.
    """

    lowest_pitch: int = 0
    highest_pitch: int = 127
    max_chord_size: int = 128
    notes_per_quarter: float = 0.0
    is_continuous: bool = False
    has_strict_range: bool = False
    min_bar_count: int = 0


@dataclass(frozen=True)
class GenerationRequest:
    """The interval to generate, and the music around it.

    Times are in ticks. All three scores have the same parts and the same bars.

    Attributes:
        prompt: The notes before `start`; may be empty.
        start: First tick of the generated interval.
        stop: End of the generated interval, exclusive.
        parts: The constraints of each part, from the bass up.
        texture: An array of one conditioning span, with each part's register, density and chord
            size, and the harmonic pace.
        fixed_notes: The notes that the result must fit: those of the other parts from `start`
            on, and those of any part from `stop` on.
        reference: Bars whose texture the reranker imitates; may be empty.
        generated_part_mask: Bit i is set if part i is generated.
        final_onset: The piece's last onset, or 0 if the network is not conditioned on it.
        may_start_with_rest: Whether the first new onset may be later than `start`.
        beat_ticks: If positive, the request is for an accompaniment: candidates last one beat of
            this duration, and are ranked by harmony instead of by similarity to `reference`.
        context_vector: Replaces the encoder's output at the first generated step.
    """

    prompt: Score
    start: int
    stop: int
    parts: list[PartConstraints]
    texture: Array
    fixed_notes: Score
    reference: Score
    generated_part_mask: int = ALL_PARTS_MASK
    final_onset: int = 0
    may_start_with_rest: bool = False
    beat_ticks: int = 0
    context_vector: Array | None = None

    def is_generated(self, parts: Array) -> Array:
        """Return, for each part index in `parts`, whether that part is generated."""
        return np.asarray(((self.generated_part_mask >> parts) & 1) == 1)

    def build_conditioning_spans(self, lead_in_start: int) -> Array:
        """Return the request as four conditioning spans, which all have its texture.

        The spans are the prompt; the generated interval before tick `lead_in_start`; the rest of
        that interval (the lead-in); and everything from `stop` on. As in training, the fixed notes
        from `stop` on are visible to the network only during the lead-in.
        """
        generated_spans = slice(1, 3)
        lead_in_span = 2
        span_stops = [self.start, max(lead_in_start, self.start), self.stop]

        spans = self.texture.repeat(len(span_stops) + 1)
        spans["stop_tick"] = create_unconditioned_spans(span_stops)["stop_tick"]
        spans["final_onset"] = self.final_onset
        spans["generated_part_mask"][generated_spans] = self.generated_part_mask
        spans["is_fixed_after_stop"][lead_in_span] = (self.fixed_notes.onset >= self.stop).any()
        return spans


def create_empty_score(template: Score) -> Score:
    """Return a score with the parts and bars of `template`, and no notes."""
    return template.select_notes(slice(0))


def select_recent_bars(score: Score, tick: int) -> Score:
    """Return the notes of the last `RECENT_BAR_COUNT` bars before `tick`.

    The bars are counted back from the last onset before `tick`, so trailing silence is skipped.
    """
    earlier = score.select_notes(score.onset < tick)
    bar_numbers = get_bar_numbers(earlier.onset, earlier.bars)
    return earlier.select_notes(bar_numbers > bar_numbers.max(initial=0) - RECENT_BAR_COUNT)


def get_bar_boundaries(score: Score) -> Array:
    """Return the tick of each bar line, from the start of the first onset's bar to the end of
    the last onset's."""
    first_bar, last_bar = get_bar_numbers(score.onset[[0, -1]], score.bars)
    return get_bar_starts(np.arange(first_bar, last_bar + 2), score.bars)


def measure_texture(reference: Score) -> tuple[Array, list[PartConstraints]]:
    """Return the `texture` and `parts` of a request whose result should resemble `reference`.

    A part with no notes in `reference` is unconstrained.
    """
    texture = create_unconditioned_spans([])
    parts = [PartConstraints() for _ in reference.programs]
    if not len(reference):
        return texture, parts

    # A pickup's bar starts before tick 0.
    bounds = np.maximum(get_bar_boundaries(reference)[[0, -1]], 0)
    write_texture_classes(texture, reference, bounds)
    for part in np.unique(reference.part):
        part_notes = reference.select_notes(reference.part == part)
        _, chord_sizes = np.unique(part_notes.onset, return_counts=True)
        parts[part] = PartConstraints(
            lowest_pitch=int(part_notes.pitch.min()),
            highest_pitch=int(part_notes.pitch.max()),
            max_chord_size=int(chord_sizes.max()),
            notes_per_quarter=len(part_notes) * TICKS_PER_QUARTER / (bounds[1] - bounds[0]),
        )
    return texture, parts
