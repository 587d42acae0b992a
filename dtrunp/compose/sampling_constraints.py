"""Translating a request and the user's options into the token sampler's constraints."""

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..inference.constraints import SamplingConstraints
from ..music.key import parse_key
from ..music.time import TICKS_PER_QUARTER, get_bar_bounds
from ..tokenization.grammar import TokenType
from ..tokenization.tokenizer import Tokenizer
from .options import SamplingOptions
from .request import GenerationRequest, PartConstraints

# Outside a part's soft range, a pitch's weight decays with each semitone beyond a margin.
_RANGE_MARGIN_SEMITONES = 3
_WEIGHT_DECAY_PER_SEMITONE = 0.6
_MAX_DECAY_SEMITONES = 24
_STRICT_RANGE_WEIGHT = 1e-9  # not 0, so that some token is always possible

_MAX_REST_PAST_STOP_TICKS = 2 * TICKS_PER_QUARTER


def build_sampling_constraints(
    tokenizer: Tokenizer, request: GenerationRequest, options: SamplingOptions
) -> SamplingConstraints:
    """Return the constraints on the generated parts' pitches and chords, and on the first onset.

    Raises `InputError` if `options.pitch_range` and `options.key` leave the model no pitch.
    """
    is_pitch = tokenizer.token_types == TokenType.PITCH
    is_allowed = _compute_allowed_pitch_mask(tokenizer, options)
    part_count = len(request.parts)
    token_weights = np.ones((part_count, tokenizer.vocabulary_size))
    max_chord_sizes = np.full(part_count, tokenizer.vocabulary_size)  # no limit
    is_generated = request.is_generated(np.arange(part_count))
    no_rest_part_mask = 0
    for index, part in enumerate(request.parts):
        if is_generated[index]:
            range_weights = _compute_range_weights(tokenizer.token_pitches, part)
            token_weights[index] = np.where(is_pitch, is_allowed * range_weights, 1)
            max_chord_sizes[index] = part.max_chord_size
        if part.is_continuous:
            no_rest_part_mask |= 1 << index

    return SamplingConstraints(
        token_weights=token_weights,
        max_chord_sizes=max_chord_sizes,
        no_rest_part_mask=no_rest_part_mask,
        earliest_start_time=request.start,
        latest_start_time=_find_latest_start(request),
        time_shift_limit=request.stop + _MAX_REST_PAST_STOP_TICKS,
    )


def _compute_allowed_pitch_mask(tokenizer: Tokenizer, options: SamplingOptions) -> Array:
    """Return the mask of the pitch tokens within `options.pitch_range` and `options.key`.

    A minor key also allows its leading note. Raises `InputError` if the mask would be empty.
    """
    pitches = tokenizer.token_pitches  # -1 for other tokens
    lowest, highest = options.pitch_range
    is_allowed = (pitches >= lowest) & (pitches <= highest)
    if not is_allowed.any():
        raise InputError(
            f"`pitch_range` {lowest}-{highest} is outside the model's range, "
            f"MIDI pitches {tokenizer.min_pitch}-{tokenizer.max_pitch}"
        )
    if options.key:
        key = parse_key(options.key)
        is_in_scale = key.contains_pitches(pitches)
        if key.minor:
            is_in_scale |= (pitches + 1) % 12 == key.tonic
        is_allowed &= is_in_scale
        if not is_allowed.any():
            raise InputError(
                f"`pitch_range` {lowest}-{highest} contains no note of `key` {options.key}"
            )
    return is_allowed


def _compute_range_weights(pitches: Array, part: PartConstraints) -> Array:
    """Return a probability factor for each of `pitches`: 1 in the range of `part`, less outside."""
    semitones_outside = np.maximum(part.lowest_pitch - pitches, pitches - part.highest_pitch)
    if part.has_strict_range:
        return np.where(semitones_outside > 0, _STRICT_RANGE_WEIGHT, 1.0)
    decay_steps = (semitones_outside - _RANGE_MARGIN_SEMITONES).clip(0, _MAX_DECAY_SEMITONES)
    return np.asarray(_WEIGHT_DECAY_PER_SEMITONE**decay_steps)


def _find_latest_start(request: GenerationRequest) -> int:
    """Return the latest tick for the first new onset.

    This is `request.start` or, if an opening rest is allowed, the last tick of its bar; but it is
    never after the first fixed note.
    """
    latest_start = request.start
    if request.may_start_with_rest:
        _, bar_end = get_bar_bounds(request.prompt.bars, request.start)
        latest_start = bar_end - 1
    return int(request.fixed_notes.onset.min(initial=latest_start))
