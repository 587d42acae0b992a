"""Losses against the batched network, and note counts against worked examples."""

import numpy as np
import pytest

import dtrunp
from dtrunp.corpus.corpus import CorpusEntry
from dtrunp.evaluation import evaluate
from dtrunp.evaluation.evaluate import evaluate_entries
from dtrunp.evaluation.f_measure import GREEDY_JOINED, count_note_matches
from dtrunp.inference.network_predictor import NetworkPredictor
from dtrunp.models.vote_mixer import VoteMixer
from dtrunp.music.score import Score
from dtrunp.network.scoring import compute_total_loss
from dtrunp.progress import Progress

from ..inference.helpers import (
    JOINED,
    MIXER_WEIGHTS,
    TOKENIZER_NAMES,
    compute_distributions,
    get_token_probabilities,
    make_encodable_score,
    repeat_score,
)
from ..support.builders import make_random_network, make_tiny_architecture


@pytest.mark.parametrize("tokenizer_name", TOKENIZER_NAMES)
def test_losses_match_the_batched_network_for_any_threads_and_groups(tokenizer_name, monkeypatch):
    rng = np.random.default_rng(0)
    network = make_random_network(make_tiny_architecture(tokenizer_name, clock=(1, 3)))
    tokenizer = network.architecture.tokenizer
    network.output_layer.bias.value[0, tokenizer.stop_token] += 5  # small chords
    predictor = NetworkPredictor(network, VoteMixer(MIXER_WEIGHTS))
    # More pieces than there are reference slots, so that slots are reused.
    scores = [
        repeat_score(make_encodable_score(tokenizer_name, rng, note_count), 2)
        for note_count in range(3, 73)
    ]
    entries = [CorpusEntry.from_score("", score) for score in scores]
    sequences = [tokenizer.encode(score) for score in scores]

    metrics, note_count = evaluate_entries(predictor, entries, 0, Progress())

    network_metrics, joined_metrics = metrics
    network_nats = network_metrics.bits_per_note * note_count * np.log(2)
    assert network_nats == pytest.approx(compute_total_loss(network, sequences), rel=1e-5)
    all_distributions = compute_distributions(network, sequences)
    expected_bits = sum(
        -np.log2(get_token_probabilities(distributions, sequence)[JOINED]).sum()
        for distributions, sequence in zip(all_distributions, sequences, strict=True)
    )
    assert joined_metrics.bits_per_note * note_count == pytest.approx(expected_bits, rel=1e-5)

    predictor.thread_count = 3
    monkeypatch.setattr(evaluate, "_NOTES_PER_GROUP", 2000)
    assert evaluate_entries(predictor, entries, 0, Progress()) == (metrics, note_count)


def test_f_measure_and_accuracy_of_a_roll_model_that_always_plays_one_pitch():
    network = make_random_network(make_tiny_architecture("roll"))
    tokenizer = network.architecture.tokenizer
    network.output_layer.weight.value[...] = 0
    logits = network.output_layer.bias.value[0]
    logits[:] = -40
    logits[60 - tokenizer.min_pitch] = 40
    logits[tokenizer.stop_token] = 0
    # Five frames with four notes, of which two have pitch 60.
    score = Score(np.array([0, 0, 24, 72]), np.full(4, 24), np.array([60, 64, 60, 67]), end=120)

    (metrics, _), note_count = evaluate_entries(
        NetworkPredictor(network, VoteMixer()), [CorpusEntry.from_score("", score)], 0, Progress()
    )

    assert note_count == 4
    assert metrics.f_measure == pytest.approx(2 * 2 / (5 + 4))
    assert metrics.accuracy == pytest.approx(2 / (5 + 4 - 2))
    assert metrics.nats_per_frame * 5 == pytest.approx(metrics.bits_per_note * 4 * np.log(2))


def test_onset_model_is_not_conditioned_on_the_next_onset(small_model):
    """If the last note is late, the model still predicts it on time, and that is an error."""
    predictor = dtrunp.load_model(small_model).build_predictor()

    def count_with_last_note_moved(ticks):
        onsets = np.arange(15) * 48
        onsets[-1] += ticks
        score = Score(onsets, np.full(15, 48), np.array([60, 62, 64] * 5))
        note_counts = count_note_matches(predictor, {0: score}, 2, 0, lambda fraction: None)
        return note_counts[0, GREEDY_JOINED]

    early = count_with_last_note_moved(-42)
    on_time = count_with_last_note_moved(0)
    late = count_with_last_note_moved(3)

    assert early["predicted_count"] < on_time["predicted_count"] <= late["predicted_count"]
    assert early["correct_count"] == on_time["correct_count"] - 1 == late["correct_count"]
