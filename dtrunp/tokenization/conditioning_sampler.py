"""Random conditioning for training, which imitates what the composing commands ask for."""

import numpy as np

from ..arrays import Array
from ..music.score import Score
from ..music.time import get_bar_numbers, get_bar_starts
from .conditioning import ALL_PARTS_MASK, create_unconditioned_spans
from .texture import write_texture_classes

# The tasks: no notes are fixed; some parts are fixed; the bars after each span are fixed.
_CONTINUATION, _ACCOMPANIMENT, _INFILLING = range(3)
_TASK_PROBABILITIES = (0.45, 0.35, 0.2)

_SPAN_BAR_RANGE = (6, 17)  # half-open
_INFILLING_SPAN_BAR_RANGE = (1, 5)
_PARTIAL_INFILLING_PROBABILITY = 0.3  # that an infilling span also fixes some of its own parts
_TEXTURE_PROBABILITY = 0.85  # continuation always has texture classes
_FINAL_ONSET_PROBABILITY = 0.7


def _sample_generated_part_mask(part_count: int, rng: np.random.Generator) -> int:
    """Return a bit mask of the parts to generate. A piece with one part has none fixed."""
    top_part_mask = 1 << (part_count - 1)
    all_parts_mask = 2 * top_part_mask - 1
    mask_index = rng.choice(4, p=(0.4, 0.17, 0.15, 0.28))
    masks = (
        top_part_mask - 1,  # all but the melody
        1,  # the bass alone
        top_part_mask,  # the melody alone
        int(rng.integers(1, max(all_parts_mask, 2))),  # any non-empty proper subset
    )
    return masks[mask_index] if part_count > 1 else ALL_PARTS_MASK


def _sample_span_boundaries(
    score: Score, bar_range: tuple[int, int], rng: np.random.Generator
) -> Array:
    """Return the ticks that divide the bars of `score` into spans of random length.

    Both ends are included. Lengths in bars are drawn from the half-open `bar_range`; the last span
    may be shorter.
    """
    first_bar, last_bar = get_bar_numbers(score.onset[[0, -1]], score.bars)
    span_bar_counts = rng.integers(*bar_range, last_bar - first_bar + 1)  # more than enough
    start_bars = first_bar + np.r_[0, span_bar_counts.cumsum()]
    return get_bar_starts(np.r_[start_bars[start_bars <= last_bar], last_bar + 1], score.bars)


def sample_conditioning_spans(
    score: Score, includes_ending: bool, rng: np.random.Generator
) -> Array:
    """Return random conditioning spans that are consistent with `score`.

    `includes_ending` says whether the last notes of `score` are the last of the whole piece. Only
    then may the spans specify the final onset.
    """
    task = rng.choice(len(_TASK_PROBABILITIES), p=_TASK_PROBABILITIES)
    part_count = len(score.programs)
    bar_range = _INFILLING_SPAN_BAR_RANGE if task == _INFILLING else _SPAN_BAR_RANGE
    boundaries = _sample_span_boundaries(score, bar_range, rng)
    spans = create_unconditioned_spans(boundaries[1:-1])
    if task == _ACCOMPANIMENT:
        spans["generated_part_mask"] = _sample_generated_part_mask(part_count, rng)
    elif task == _INFILLING:
        spans["is_fixed_after_stop"][:-1] = True
        for index in np.flatnonzero(rng.random(len(spans)) < _PARTIAL_INFILLING_PROBABILITY):
            spans["generated_part_mask"][index] = _sample_generated_part_mask(part_count, rng)
    if task == _CONTINUATION or rng.random() < _TEXTURE_PROBABILITY:
        write_texture_classes(spans, score, boundaries, rng)
    if includes_ending and rng.random() < _FINAL_ONSET_PROBABILITY:
        spans["final_onset"] = score.onset[-1]
    return spans
