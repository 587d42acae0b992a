"""Files in every released format. The fixtures are never rewritten: later versions must load them.

The fixtures of model format 3 and corpus model format 2 are those of the previous formats, loaded
and saved again, so their expected scores are the same.
"""

import json
from pathlib import Path

import pytest

import dtrunp

FIXTURES = Path(__file__).parents[1] / "fixtures"
SONG = FIXTURES / "song.mid"
FORMAT_1_RESULTS = json.loads((FIXTURES / "format-1.json").read_bytes())
FORMAT_2_BITS = [2.756937, 2.862932]  # per note: the network alone, and joined


@pytest.mark.parametrize(
    ("version", "expected_bits"),
    [(1, FORMAT_1_RESULTS["bits"]), (2, FORMAT_2_BITS), (3, FORMAT_2_BITS)],
)
def test_a_saved_model_gives_its_original_scores(version, expected_bits):
    result = dtrunp.evaluate(FIXTURES / f"format-{version}.model", SONG, split="all")
    bits = [result.network.bits_per_note, result.joined.bits_per_note]
    assert bits == pytest.approx(expected_bits, rel=1e-4)


def test_saving_a_model_keeps_its_architecture_weights_and_history(tmp_path):
    model = dtrunp.load_model(FIXTURES / "format-1.model")
    model.save(tmp_path / "model")
    reloaded = dtrunp.load_model(tmp_path / "model")
    assert reloaded.architecture == model.architecture
    assert reloaded.history == model.history
    assert reloaded.mixing.tobytes() == model.mixing.tobytes()
    for name, weights in model.weights.items():
        assert reloaded.weights[name].tobytes() == weights.tobytes()


def test_a_saved_memory_completes_its_song():
    completion = dtrunp.complete(SONG, FIXTURES / "format-1.memory", cue=12)
    expected_song, expected_pitches = FORMAT_1_RESULTS["recall"]
    assert completion.song == expected_song
    assert completion.recalled.notes["pitch"].tolist() == expected_pitches


@pytest.mark.parametrize(
    ("file_name", "expected_bits"),
    [
        ("corpus-format-1.joined", 3.673877),
        ("corpus-format-1.ppm", 4.167657),
        ("corpus-format-1.chords", 5.703110),
        ("corpus-format-2.joined", 3.673877),
        ("corpus-format-2.chords", 5.703110),
    ],
)
def test_a_saved_corpus_model_gives_its_original_surprise(file_name, expected_bits):
    result = dtrunp.surprise(SONG, model=FIXTURES / file_name)
    assert result.bits_per_note() == pytest.approx(expected_bits, rel=1e-4)
