"""The feature schemas of files that store none: model formats 1 and 2, corpus model format 1.

This module records what those files contain, so it is frozen. It deliberately takes no name or
size from `blocks.py`: editing that module must not change how an old file is read.
"""

from .schema import BlockList, FeatureSchema

_VOCABULARY_SIZES = {"default": 216, "parts": 232, "paper": 2785, "roll": 89}
_GRID_PITCH_COUNTS = {"paper": 87, "roll": 88}

_ONSET_INPUTS = (
    ("held_pitches", 128),
    ("released_pitches", 128),
    ("position.tick_in_quarter", 48),
    ("position.sixteenth_in_bar", 32),
    ("position.unknown_metre", 1),
    ("position.sixteenths_to_bar_end", 32),
)
_FACTORS = (
    ("factor.steps_1_to_4", 16),
    ("factor.steps_5_to_8", 16),
    ("factor.steps_12_16_24_32", 16),
    ("factor.usage_and_sounding", 24),
    ("factor.neighbouring_pitches", 16),
    ("factor.pitch_class_recency", 16),
    ("factor.interval_from_previous_top", 50),
    ("factor.interval_from_previous_bass", 50),
    ("factor.interval_from_note_below", 50),
)
_PART_FACTORS = (
    ("factor.interval_within_part", 50),
    ("factor.interval_from_register", 50),
    ("factor.interval_from_part_above", 50),
    ("factor.degree_above_bass", 79),
    ("factor.dissonance", 65),
)
_STEP_INPUTS = (
    ("parts.count", 17),
    ("parts.lower_part_statuses", 96),
    ("parts.top_part_status", 6),
    ("parts.previous_bass_pitch_class", 12),
    ("parts.outer_part_intervals", 100),
    ("fixed_notes.lookahead_pitch_classes", 72),
    ("fixed_notes.mode", 3),
    ("fixed_notes.harmonic_pace", 9),
    ("fixed_notes.current_top_pitch", 128),
    ("fixed_notes.next_top_pitch", 128),
    ("fixed_notes.current_bass_pitch_class", 12),
    ("fixed_notes.next_bass_pitch_class", 12),
    ("fixed_notes.current_top_duration", 38),
    ("fixed_notes.next_top_interval", 50),
    ("fixed_notes.next_distance", 24),
    ("fixed_notes.span_stop_distance", 24),
    ("fixed_notes.span_stop_pitch_classes", 12),
    ("fixed_notes.span_stop_bass_pitch_class", 12),
    ("fixed_notes.final_distance", 24),
    ("fixed_notes.final_pitch_classes", 12),
    ("lookback.best_pitch_classes", 12),
    ("lookback.accuracies", 10),
)
_TOKEN_INPUTS = (
    ("parts.index_from_bass", 16),
    ("parts.index_from_top", 16),
    ("parts.instrument_family", 17),
    ("parts.status", 6),
    ("parts.chord_progress", 36),
    ("parts.unused", 7),
    ("parts.previous_pitch", 128),
    ("parts.previous_duration", 38),
    ("parts.previous_intervals", 100),
    ("parts.previous_onset_age", 9),
    ("parts.released_higher_part_count", 4),
    ("parts.sounding_pitch_classes", 12),
    ("fixed_notes.density", 12),
    ("fixed_notes.chord_size", 6),
    ("fixed_notes.register", 43),
    ("fixed_notes.pending_part", 2),
    ("lookback.best_proposal", 232),
    ("lookback.confidence_levels", 32),
)
_LOGIT_BIASES = (
    ("parts.status", 6),
    ("parts.onset_recency", 2),
    ("parts.first_released", 1),
    ("parts.parallel_motion", 4),
    ("parts.end_time", 7),
    ("fixed_notes.density", 1),
    ("fixed_notes.silence", 2),
    ("fixed_notes.approach", 3),
    ("lookback.proposal", 40),
    ("lookback.evidence", 24),
)

LEGACY_CHORD_SCHEMA = FeatureSchema.from_header(
    {
        "chord_inputs": [
            ("profile.recent_chords", 96),
            ("profile.decayed_averages", 72),
            ("profile.first_chord", 24),
            ("profile.match_successor", 24),
            ("constant", 1),
            ("history_length", 11),
            ("match_length", 7),
            ("previous_shape", 11),
            ("mean_shape", 11),
        ],
        "chord_candidate_features": [
            ("constant", 1),
            ("log_count", 1),
            ("is_match_successor", 1),
            ("recency", 11),
            ("match_statistics", 21),
        ],
    }
)


def build_legacy_schema(
    tokenizer_name: str, uses_logit_factors: bool, uses_feature_state: bool
) -> FeatureSchema:
    """Return the schema of an encoder-decoder that was saved without one."""
    vocabulary_size = _VOCABULARY_SIZES[tokenizer_name]
    encoder_inputs = [("constant", 1)]
    if tokenizer_name in _GRID_PITCH_COUNTS:
        pitch_count = _GRID_PITCH_COUNTS[tokenizer_name]
        encoder_inputs += [("sounding_pitches", pitch_count), ("position.step_counter_bits", 5)]
    else:
        encoder_inputs += [("previous_step_tokens", vocabulary_size), *_ONSET_INPUTS]
    decoder_inputs = [("previous_token", 1 + vocabulary_size)]
    outputs = [("tokens", vocabulary_size)]

    if uses_feature_state:
        encoder_inputs += [*_FACTORS, ("augmentation_flags", 2), *_STEP_INPUTS]
        decoder_inputs += [("unused", 90), *_FACTORS, *_TOKEN_INPUTS]
        outputs += [*_LOGIT_BIASES, *_FACTORS, *_PART_FACTORS]
    elif uses_logit_factors:
        encoder_inputs += [*_FACTORS, ("augmentation_flags", 2)]
        decoder_inputs += _FACTORS
        outputs += _FACTORS
    return FeatureSchema(
        {
            "encoder_inputs": BlockList(encoder_inputs),
            "decoder_inputs": BlockList(decoder_inputs),
            "outputs": BlockList(outputs),
        }
    )
