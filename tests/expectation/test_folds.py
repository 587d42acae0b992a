"""No stimulus is scored by a model that was trained on it, or on a piece that matches it."""

import json
import shutil
from copy import deepcopy
from functools import cache
from pathlib import Path

from numpy.testing import assert_array_equal

import dtrunp
from dtrunp.corpus.duplicates import DuplicateIndex, compute_content_sort_key
from dtrunp.expectation.scorer import StimulusScorer
from dtrunp.music.quantise import quantise_piece
from dtrunp.tokenization.note_sequence import NoteSequence
from dtrunp.training import corpus_learning

from ..support.midi import list_notes, make_piece, make_random_melody, save_midi, shift_piece
from .helpers import CORPUS_SEEDS, get_information_content, make_melody_over_drone, stack_metrics


def test_corpus_piece_that_matches_in_another_key_is_left_out_and_named(corpus, tmp_path):
    excerpt = make_piece(list_notes(make_random_melody(3))[5:30])
    stimulus = save_midi(shift_piece(excerpt, 4), tmp_path / "stimulus.mid")
    reduced_corpus = tmp_path / "reduced"
    for seed in set(CORPUS_SEEDS) - {3}:
        save_midi(make_random_melody(seed), reduced_corpus / f"{seed}.mid")

    result = dtrunp.surprise(stimulus, corpus=corpus, method="ppm")
    (expected,) = dtrunp.surprise(stimulus, corpus=reduced_corpus, method="ppm").files
    (scored,) = result.files
    assert scored.left_out == [str(corpus / "3.mid")]
    assert "3.mid" in result.notices[0]
    assert_array_equal(get_information_content(scored), get_information_content(expected))


def test_corpora_are_merged_and_track_selects_only_from_stimuli(cli, corpus, tmp_path):
    song = make_melody_over_drone(40)
    save_midi(song, tmp_path / "song.mid")
    save_midi(shift_piece(song, 2), tmp_path / "extra" / "copy.mid")
    unrelated_path = save_midi(make_random_melody(41), tmp_path / "extra" / "other.mid")
    shutil.copytree(corpus, tmp_path / "merged")
    shutil.copy(unrelated_path, tmp_path / "merged")

    command = ["surprise", "song.mid", "--method", "ppm", "--track", 2, "--json"]
    separate = json.loads(cli(*command, "--corpus", corpus, "--corpus", "extra").stdout)
    merged = json.loads(cli(*command, "--corpus", "merged").stdout)
    assert separate["pitch_bits_per_note"] == merged["pitch_bits_per_note"]
    assert separate["pieces"][0]["left_out"] == [str(Path("extra", "copy.mid"))]


def test_matching_pieces_share_fold():
    melodies = [make_random_melody(seed) for seed in range(10)]
    pieces = melodies + [shift_piece(melody, 1) for melody in melodies]
    folds = DuplicateIndex([quantise_piece(piece) for piece in pieces]).assign_folds(5, 0)
    assert [len(fold) for fold in folds] == [4] * 5
    for fold in folds:
        originals = {index for index in fold if index < 10}
        assert {index % 10 for index in fold} == originals


def test_each_fold_is_trained_on_corpus_and_other_folds(corpus):
    stimuli = [make_random_melody(seed) for seed in (20, 21, 22)]
    result = dtrunp.surprise(stimuli, corpus=corpus, folds="all", method="ppm")
    (expected,) = dtrunp.surprise(stimuli[0], corpus=[corpus, *stimuli[1:]], method="ppm").files
    assert_array_equal(stack_metrics(result.files[0]), stack_metrics(expected))


def test_matching_stimuli_reduce_fold_count():
    stimuli = [make_random_melody(seed) for seed in (20, 21, 22)]
    result = dtrunp.surprise([*stimuli, shift_piece(stimuli[0], 2)], folds=4, method="ppm")
    assert sorted(len(fold) for fold in result.provenance["folds"]) == [1, 1, 2]
    assert any("3 folds, not 4" in notice for notice in result.notices)


def test_manzara_short_stimulus_matches_its_chorale(data):
    stimulus = data("expectation/stimuli/manzara/short.mid")
    result = dtrunp.surprise(stimulus, corpus=data("pearce-melodies/chorales"), method="ppm")
    assert "chor-126.mid" in [Path(name).name for name in result.files[0].left_out]
    assert result.bits_per_note() > 2


def test_networks_shared_by_folds_are_not_trained_on_stimuli_they_score(monkeypatch, corpus):
    """A stub trainer stores each network's index in its first weight, to trace where it is used."""
    index_scale = 1024  # keeps the weight small, and exact in float32
    training_keys_by_network = []
    scoring_calls = []  # (network indices, the content keys of the stimuli)
    train_network = corpus_learning._train_network

    @cache
    def train_template(architecture):
        sequence = NoteSequence.from_score(quantise_piece(make_random_melody(0)))
        return train_network([sequence], architecture, 1, 0)

    def get_first_matrix(weights):
        return next(iter(weights.values()))

    def train_tagged_network(pieces, architecture, thread_count, seed):
        model = deepcopy(train_template(architecture))
        get_first_matrix(model.weights)[0, 0] = len(training_keys_by_network) / index_scale
        training_keys_by_network.append({compute_content_sort_key(each.score) for each in pieces})
        return model

    def record_scoring(scorer, model, stimulus_indices, left_out):
        tags = [get_first_matrix(weights)[0, 0] for weights in model.networks]
        network_indices = [round(tag * index_scale) for tag in tags]
        scores = [scorer.stimuli[index].sequence.score for index in stimulus_indices]
        scoring_calls.append((network_indices, set(map(compute_content_sort_key, scores))))

    monkeypatch.setattr(corpus_learning, "_train_network", train_tagged_network)
    monkeypatch.setattr(StimulusScorer, "_score_with_corpus_model", record_scoring)
    stimuli = [make_random_melody(seed) for seed in range(7, 17)]  # 7 and 8 are also in the corpus
    dtrunp.surprise(stimuli, corpus=corpus, folds="all")

    assert len(training_keys_by_network) == 12
    assert len(scoring_calls) == 10
    for network_indices, stimulus_keys in scoring_calls:
        assert len(network_indices) == 4
        for index in network_indices:
            assert training_keys_by_network[index].isdisjoint(stimulus_keys)
