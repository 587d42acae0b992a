"""Saving a corpus model and using it again, and the provenance of a result."""

import json

import pytest
from numpy.testing import assert_array_equal

import dtrunp

from ..support.midi import make_melody, make_random_melody, save_midi
from .helpers import CORPUS_SEEDS, make_melody_over_drone


@pytest.mark.parametrize("keywords", [{}, {"method": "ppm"}, {"method": "idyom"}, {"by": "chord"}])
def test_saved_model_gives_same_values_and_rejects_training_pieces(corpus, tmp_path, keywords):
    model_path = tmp_path / "model.safetensors"
    stimulus = make_random_melody(30)
    trained = dtrunp.surprise(stimulus, corpus=corpus, save_model=model_path, seed=3, **keywords)
    loaded = dtrunp.surprise(stimulus, model=model_path)
    for name, values in trained.files[0].columns.items():
        assert_array_equal(loaded.files[0].columns[name], values, err_msg=name)
    assert loaded.provenance | {"models": []} == trained.provenance

    duplicate = save_midi(make_random_melody(4), tmp_path / "duplicate.mid")
    with pytest.raises(dtrunp.InputError, match=r"duplicate\.mid \(as 4\.mid\)"):
        dtrunp.surprise([stimulus, duplicate], model=model_path)
    allowed = dtrunp.surprise(duplicate, model=model_path, allow_heard=True)
    assert allowed.bits_per_note() < loaded.bits_per_note()

    with pytest.raises(dtrunp.InputError, match="exists"):
        dtrunp.surprise(corpus=corpus, save_model=model_path, **keywords)


@pytest.fixture
def ppm_model_path(cli, corpus):
    """An order-2 PPM model of `corpus` and a two-part piece, saved while scoring a corpus piece."""
    save_midi(make_melody_over_drone(40), "extra/a.mid")
    training_flags = ["--corpus", corpus, "--corpus", "extra", "--method", "ppm", "--order", 2]
    cli("surprise", corpus / "0.mid", *training_flags, "--save-model", "model.safetensors")
    return "model.safetensors"


def test_saved_model_includes_left_out_pieces_and_recognises_parts(cli, corpus, ppm_model_path):
    part = save_midi(make_random_melody(40), "part.mid")
    for stimulus in (corpus / "0.mid", part):
        error = cli("surprise", stimulus, "--model", ppm_model_path, status=1).stderr
        assert "--allow-heard" in error


def test_saved_model_rejects_other_settings(cli, ppm_model_path):
    command = ["surprise", save_midi(make_random_melody(41), "new.mid"), "--model", ppm_model_path]
    cli(*command, "--order", 2)
    for flags, message in [
        (["--order", 3], "trained with other PPM settings"),
        (["--method", "idyom"], "trained with --method ppm, not idyom"),
        (["--by", "chord"], "trained with --by note, not chord"),
    ]:
        assert message in cli(*command, *flags, status=1).stderr


def test_generate_rejects_corpus_model(cli, ppm_model_path):
    error = cli("generate", ppm_model_path, "-o", "a.mid", status=1).stderr
    assert "corpus model, not a model" in error


def test_saved_model_matches_stimuli_by_content_and_not_by_name(cli, corpus):
    training_flags = ["--corpus", corpus, "--method", "ppm", "--corpus-track", 1]
    cli("surprise", *training_flags, "--save-model", "model.safetensors")
    stimulus = save_midi(make_random_melody(50), "1.mid")  # the corpus has a different 1.mid
    summary = json.loads(cli("surprise", stimulus, "--model", "model.safetensors", "--json").stdout)
    assert summary["provenance"]["settings"]["corpus_track"] == ["1"]


def test_saved_joined_model_also_supports_method_network(saved_model_keywords):
    stimulus = make_random_melody(30)
    joined = dtrunp.surprise(stimulus, **saved_model_keywords)
    network = dtrunp.surprise(stimulus, method="network", **saved_model_keywords)
    assert joined.method == "joined"
    assert network.method == "network"
    assert 0 < abs(joined.bits_per_note() - network.bits_per_note()) < 1


def test_corpus_hash_depends_on_music_and_not_on_names_or_order(corpus, tmp_path):
    def compute_corpus_hash(sources):
        result = dtrunp.surprise(make_melody([60, 62]), corpus=sources, method="ppm")
        return result.provenance["corpus"]["sha256"]

    for seed in CORPUS_SEEDS:
        save_midi(make_random_melody(seed), tmp_path / f"{9 - seed}.mid")
    original_hash = compute_corpus_hash(corpus)
    assert compute_corpus_hash(tmp_path) == original_hash
    assert compute_corpus_hash([corpus, make_random_melody(9)]) != original_hash
