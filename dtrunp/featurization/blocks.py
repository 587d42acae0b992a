"""The declaration of every input and output column of the networks.

There are three kinds of feature:

- An *input* is a row of an embedding table, which the encoder reads once per step or the decoder
  once per token. Its value is 1 unless its comment says otherwise.
- A *logit factor* maps each token to a class, by its relation to the recent music. Each class has
  an output, which is added to the logits of its members, and inputs that report a member's use.
  This lets the network generalise across keys.
- A *logit bias* adds `value * output` to one token's logit, where the value is evidence computed
  from the data and the output is the network's weight for that evidence.

To add a feature, add a block to `STEP_INPUTS`, `TOKEN_INPUTS` or `LOGIT_BIASES`, at any position,
and write it from the module that tracks its state. Existing model files keep working, with zero
weights for the new block. Files store block names and sizes, so never rename, resize or remove a
block, or change what its columns mean.
"""

from ..music.score import MAX_PARTS
from ..music.time import TICKS_PER_QUARTER
from ..tokenization.chords import CHORD_SHAPE_BIT_COUNT
from ..tokenization.conditioning import (
    CHORD_SIZE_CLASS_COUNT,
    DENSITY_CLASS_COUNT,
    HARMONIC_PACE_CLASS_COUNT,
)
from ..tokenization.tokenizer import DURATION_CLASS_TICKS, PITCH_COUNT, Tokenizer
from .schema import BlockList, FeatureSchema

# The axes of the encoder-decoder's schema, and of the chord network's.
ENCODER_INPUT_AXIS = "encoder_inputs"
DECODER_INPUT_AXIS = "decoder_inputs"
OUTPUT_AXIS = "outputs"
CHORD_INPUT_AXIS = "chord_inputs"
CHORD_CANDIDATE_AXIS = "chord_candidate_features"

# Buffer sizes: the most entries that one row can get from each of the three lists. Kernels do not
# check bounds, so raise these if a new block could exceed them.
MAX_ACTIVE_STEP_INPUTS = 192
MAX_ACTIVE_TOKEN_INPUTS = 48
MAX_ACTIVE_LOGIT_BIASES = 320

MAX_FACTORED_VOCABULARY_SIZE = 232  # the largest among tokenizers with one token for each pitch
MAX_INTERVAL = 24  # semitones; wider intervals share a class with this one
INTERVAL_CLASS_COUNT = 2 * MAX_INTERVAL + 2  # class 0 means "no interval"
STEP_COUNTER_BIT_COUNT = 5
BAR_POSITION_COUNT = 32  # sixteenths; later positions share an input with the last
AUGMENTATION_FLAG_COUNT = 2
_DURATION_CLASS_COUNT = len(DURATION_CLASS_TICKS)

# Sizes that belong to parts.py.
PART_STATUS_COUNT = 6
MAX_TRACKED_CHORD_NOTES = 6
ONSET_AGE_CLASS_COUNT = 9
MAX_RELEASED_PART_COUNT = 3

# Sizes that belong to fixed_notes.py and lookahead.py.
LOOKAHEAD_WINDOW_COUNT = 6
DISTANCE_CLASS_COUNT = 24
SEMITONES_PER_REGISTER_CLASS = 3
MAX_APPROACH_INTERVAL = 2

# Sizes that belong to lookback.py and lookback_proposals.py.
LOOKBACK_COUNT = 10
PROPOSAL_COUNT = 4  # of each lookback predictor
EVIDENCE_COUNT = 6  # for each proposal
CONFIDENCE_LEVEL_COUNT = 8

# Encoder inputs for the metrical position of a step, if the tokenizer has a step for each onset.
BAR_POSITION_INPUTS = BlockList(
    [
        ("position.tick_in_quarter", TICKS_PER_QUARTER),
        ("position.sixteenth_in_bar", BAR_POSITION_COUNT),
        ("position.unknown_metre", 1),
        ("position.sixteenths_to_bar_end", BAR_POSITION_COUNT),
    ]
)

# The logit factors. Kernels refer to these by position, so their order is fixed.
HISTORY_FACTORS = BlockList(  # history_factors.py
    [
        ("factor.steps_1_to_4", 16),
        ("factor.steps_5_to_8", 16),
        ("factor.steps_12_16_24_32", 16),
        ("factor.usage_and_sounding", 24),
        ("factor.neighbouring_pitches", 16),
        ("factor.pitch_class_recency", 16),
    ]
)
INTERVAL_FACTORS = BlockList(
    [
        ("factor.interval_from_previous_top", INTERVAL_CLASS_COUNT),
        ("factor.interval_from_previous_bass", INTERVAL_CLASS_COUNT),
        ("factor.interval_from_note_below", INTERVAL_CLASS_COUNT),
    ]
)
PART_FACTORS = BlockList(  # part_logits.py; these have outputs but no inputs
    [
        ("factor.interval_within_part", INTERVAL_CLASS_COUNT),
        ("factor.interval_from_register", INTERVAL_CLASS_COUNT),
        ("factor.interval_from_part_above", INTERVAL_CLASS_COUNT),
        ("factor.degree_above_bass", 1 + 13 * 6),
        ("factor.dissonance", 1 + 64),
    ]
)

# Encoder inputs that the feature state writes at each step. A prefix names the tracker.
STEP_INPUTS = BlockList(
    [
        ("parts.count", MAX_PARTS + 1),
        ("parts.lower_part_statuses", MAX_PARTS * PART_STATUS_COUNT),
        ("parts.top_part_status", PART_STATUS_COUNT),
        ("parts.previous_bass_pitch_class", 12),
        ("parts.outer_part_intervals", 2 * INTERVAL_CLASS_COUNT),  # of the lowest and top parts
        ("fixed_notes.lookahead_pitch_classes", LOOKAHEAD_WINDOW_COUNT * 12),
        ("fixed_notes.mode", 3),  # some parts are fixed; later notes are fixed; both
        ("fixed_notes.harmonic_pace", HARMONIC_PACE_CLASS_COUNT),
        ("fixed_notes.current_top_pitch", PITCH_COUNT),
        ("fixed_notes.next_top_pitch", PITCH_COUNT),
        ("fixed_notes.current_bass_pitch_class", 12),
        ("fixed_notes.next_bass_pitch_class", 12),
        ("fixed_notes.current_top_duration", _DURATION_CLASS_COUNT),
        ("fixed_notes.next_top_interval", INTERVAL_CLASS_COUNT),
        ("fixed_notes.next_distance", DISTANCE_CLASS_COUNT),
        ("fixed_notes.span_stop_distance", DISTANCE_CLASS_COUNT),
        ("fixed_notes.span_stop_pitch_classes", 12),
        ("fixed_notes.span_stop_bass_pitch_class", 12),
        ("fixed_notes.final_distance", DISTANCE_CLASS_COUNT),
        ("fixed_notes.final_pitch_classes", 12),
        ("lookback.best_pitch_classes", 12),  # the value is the best predictor's accuracy
        ("lookback.accuracies", LOOKBACK_COUNT),  # the value is each aligned predictor's accuracy
    ]
)

# Decoder inputs that the feature state writes for each token, mostly about the current part.
TOKEN_INPUTS = BlockList(
    [
        ("parts.index_from_bass", MAX_PARTS),
        ("parts.index_from_top", MAX_PARTS),
        ("parts.instrument_family", 1 + 16),  # unknown, then General MIDI's families
        ("parts.status", PART_STATUS_COUNT),
        ("parts.chord_progress", MAX_TRACKED_CHORD_NOTES**2),  # notes so far × previous size
        ("parts.unused", 7),  # never active
        ("parts.previous_pitch", PITCH_COUNT),
        ("parts.previous_duration", _DURATION_CLASS_COUNT),
        ("parts.previous_intervals", 2 * INTERVAL_CLASS_COUNT),
        ("parts.previous_onset_age", ONSET_AGE_CLASS_COUNT),
        ("parts.released_higher_part_count", MAX_RELEASED_PART_COUNT + 1),
        ("parts.sounding_pitch_classes", 12),
        ("fixed_notes.density", DENSITY_CLASS_COUNT),
        ("fixed_notes.chord_size", CHORD_SIZE_CLASS_COUNT),
        ("fixed_notes.register", PITCH_COUNT // SEMITONES_PER_REGISTER_CLASS + 1),
        ("fixed_notes.pending_part", 2),  # the next fixed note is: in a distant part; adjacent
        ("lookback.best_proposal", MAX_FACTORED_VOCABULARY_SIZE),  # the value is its confidence
        ("lookback.confidence_levels", PROPOSAL_COUNT * CONFIDENCE_LEVEL_COUNT),
    ]
)

# Outputs that weight the logit biases.
LOGIT_BIASES = BlockList(
    [
        ("parts.status", PART_STATUS_COUNT),
        ("parts.onset_recency", 2),  # the part played most recently; it played with this part
        ("parts.first_released", 1),
        ("parts.parallel_motion", 4),  # by consonance class
        ("parts.end_time", 7),  # by the event at which a duration or time shift would end
        ("fixed_notes.density", 1),
        ("fixed_notes.silence", 2),  # the part has been resting; it must stay silent
        ("fixed_notes.approach", MAX_APPROACH_INTERVAL + 1),
        ("lookback.proposal", PROPOSAL_COUNT * LOOKBACK_COUNT),
        ("lookback.evidence", PROPOSAL_COUNT * EVIDENCE_COUNT),
    ]
)

# The chord network's inputs; see chord_features.py. The tuples hold the thresholds of their blocks.
RECENT_CHORD_COUNT = 4
CHORD_DECAY_FACTORS = (0.6, 0.85, 0.97)
CHORD_HISTORY_LENGTHS = (1, 2, 3, 4, 5, 6, 8, 12, 20, 40, 80)
CHORD_MATCH_LENGTHS = (1, 2, 3, 4, 6, 10, 16)
CHORD_RECENCY_DISTANCES = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 32)
CHORD_PROFILE_SIZE = 2 * 12  # weights of pitch classes, then of basses
CHORD_MATCH_STATISTIC_COUNT = 3
CHORD_PROFILE_INPUTS = BlockList(
    [
        ("profile.recent_chords", RECENT_CHORD_COUNT * CHORD_PROFILE_SIZE),
        ("profile.decayed_averages", len(CHORD_DECAY_FACTORS) * CHORD_PROFILE_SIZE),
        ("profile.first_chord", CHORD_PROFILE_SIZE),
        ("profile.match_successor", CHORD_PROFILE_SIZE),
    ]
)
CHORD_INVARIANT_INPUTS = BlockList(
    [
        ("constant", 1),
        ("history_length", len(CHORD_HISTORY_LENGTHS)),
        ("match_length", len(CHORD_MATCH_LENGTHS)),
        ("previous_shape", CHORD_SHAPE_BIT_COUNT),
        ("mean_shape", CHORD_SHAPE_BIT_COUNT),
    ]
)
CHORD_CANDIDATE_FEATURES = BlockList(
    [
        ("constant", 1),
        ("log_count", 1),
        ("is_match_successor", 1),
        ("recency", len(CHORD_RECENCY_DISTANCES)),
        ("match_statistics", len(CHORD_MATCH_LENGTHS) * CHORD_MATCH_STATISTIC_COUNT),
    ]
)
CHORD_SCHEMA = FeatureSchema(
    {
        CHORD_INPUT_AXIS: BlockList([*CHORD_PROFILE_INPUTS, *CHORD_INVARIANT_INPUTS]),
        CHORD_CANDIDATE_AXIS: CHORD_CANDIDATE_FEATURES,
    }
)


def build_feature_schema(
    tokenizer: Tokenizer, uses_logit_factors: bool, uses_feature_state: bool
) -> FeatureSchema:
    """Return the named blocks of an encoder-decoder's input and output columns.

    `uses_logit_factors` adds the outputs that are shared by classes of tokens, and their inputs.
    `uses_feature_state` adds the features of the parts, lookback predictors and conditioning.
    Kernels rely on each axis's first block.
    """
    encoder_inputs = [("constant", 1)]  # always active, so that it serves as the layer's bias
    if tokenizer.step_ticks:
        encoder_inputs += [
            ("sounding_pitches", tokenizer.pitch_count),  # 1 if just started, 0.5 if held
            ("position.step_counter_bits", STEP_COUNTER_BIT_COUNT),
        ]
    else:
        encoder_inputs += [
            ("previous_step_tokens", tokenizer.vocabulary_size),
            ("held_pitches", PITCH_COUNT),
            ("released_pitches", PITCH_COUNT),
            *BAR_POSITION_INPUTS,
        ]
    decoder_inputs = [("previous_token", 1 + tokenizer.vocabulary_size)]  # column 0 starts a step
    outputs = [("tokens", tokenizer.vocabulary_size)]

    if uses_feature_state:
        decoder_inputs += [("unused", 90)]  # never active; saved weights have these rows
        outputs += LOGIT_BIASES
    if uses_logit_factors:
        factors = [*HISTORY_FACTORS, *INTERVAL_FACTORS]
        encoder_inputs += [*factors, ("augmentation_flags", AUGMENTATION_FLAG_COUNT)]
        decoder_inputs += factors
        outputs += factors
    if uses_feature_state:
        encoder_inputs += STEP_INPUTS
        decoder_inputs += TOKEN_INPUTS
        outputs += PART_FACTORS
    return FeatureSchema(
        {
            ENCODER_INPUT_AXIS: BlockList(encoder_inputs),
            DECODER_INPUT_AXIS: BlockList(decoder_inputs),
            OUTPUT_AXIS: BlockList(outputs),
        }
    )
