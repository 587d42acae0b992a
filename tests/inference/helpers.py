"""Reference distributions from the batch path, and small pieces to compare them on."""

import numpy as np

from dtrunp.inference.network_predictor import iter_vote_evidence
from dtrunp.models.vote_mixer import VoteMixer
from dtrunp.music.score import concatenate_scores
from dtrunp.music.time import TICKS_PER_QUARTER

from ..support.builders import make_random_score, make_tiny_architecture

# A trailing + adds lookback features.
TOKENIZER_NAMES = ["default", "paper", "roll", "roll+", "parts"]
# The first axis of the arrays that `compute_distributions` returns.
NETWORK = 0
JOINED = 1


def _make_mixer_weights():
    """Perturb the default weights, so that every vote feature has an effect."""
    default_weights = VoteMixer().weights
    noise = np.random.default_rng(0).normal(0, 0.1, default_weights.shape)
    return default_weights + noise.astype(np.float32)


MIXER_WEIGHTS = _make_mixer_weights()


def compute_distributions(network, sequences, mixer_weights=MIXER_WEIGHTS):
    """Return a (2, tokens, vocabulary size) array for each sequence: `NETWORK`, then `JOINED`."""
    segments_by_sequence = [[] for _ in sequences]
    for sequence_index, evidence in iter_vote_evidence(network, sequences):
        joined = VoteMixer(mixer_weights).mix(evidence)
        segments_by_sequence[sequence_index].append((evidence.probabilities, joined))
    return [np.concatenate(segments, axis=1) for segments in segments_by_sequence]


def get_token_probabilities(distributions, sequence):
    """Return the (2, tokens) probabilities that `distributions` give the tokens of `sequence`."""
    token_indices = np.arange(len(sequence.token_ids))
    return distributions[:, token_indices, sequence.token_ids].astype(float)


def repeat_score(score, repeat_count):
    """Return `score` played `repeat_count` times, at a period of whole quarters."""
    period = (score.onset[-1] // TICKS_PER_QUARTER + 1) * TICKS_PER_QUARTER
    repeats = [score.shift_onsets(index * period) for index in range(repeat_count)]
    return concatenate_scores(*repeats)


def get_test_tokenizer(tokenizer_name):
    return make_tiny_architecture(tokenizer_name).tokenizer


def make_encodable_score(tokenizer_name, rng, note_count=12):
    """Return a random score with three parts, or one if the tokenizer has no part tokens."""
    part_count = min(get_test_tokenizer(tokenizer_name).max_part_count, 3)
    return make_random_score(rng, note_count, 24, part_count)
