"""The recall experiment: training on first halves, and predicting second halves."""

import json
from dataclasses import fields
from typing import get_type_hints

import dtrunp
from dtrunp.corpus.demo import build_demo_pieces
from dtrunp.corpus.read_options import ReadOptions
from dtrunp.corpus.reading import read_piece
from dtrunp.retrieval.options import RecallKeywords, RecallOptions

from ..support.midi import list_notes, make_piece, make_random_melody, save_midi, shift_piece

FIRST_TRACK = ReadOptions.from_arguments(1)


def test_song_with_a_repeat_is_recalled_in_its_key_and_tempo(cli, examples, tmp_path):
    cue = 6
    path = save_midi(shift_piece(read_piece(examples / "song.mid"), 3), tmp_path / "song.mid")
    result = json.loads(cli("recall", path, "--cue", cue, "-o", "out.mid", "--json").stdout)
    assert result["test_hit_ratio"] > 0.8
    assert result["microcodes"] <= result["capacity"]
    assert sum(result["codes_by_order"].values()) == result["microcodes"]

    original = FIRST_TRACK.apply_to(read_piece(path))
    recalled = read_piece(tmp_path / "out.mid")
    correct_count = cue + result["playback"]["notes_before_slip"]
    assert correct_count > 10
    assert list_notes(recalled)[:correct_count] == list_notes(original)[:correct_count]
    assert list_notes(recalled)[: correct_count + 1] != list_notes(original)[: correct_count + 1]
    assert recalled.tempos.tolist() == original.tempos.tolist()


def test_plot_shows_the_original_and_the_recalled_melody(cli, examples, tmp_path):
    path = examples / "song.mid"
    cli("recall", path, "--cue", 6, "--plot")
    image = (tmp_path / "recall.png").read_bytes()
    assert image.startswith(b"\x89PNG")

    playback = dtrunp.recall(path, cue=6).playback
    expected = dtrunp.save_comparison(playback.original, playback.recalled, tmp_path / "both.png")
    assert image == expected.read_bytes()
    without_errors = playback.original.with_notes(playback.original.notes, "Recall")
    control = dtrunp.save_comparison(playback.original, without_errors, tmp_path / "control.png")
    assert image != control.read_bytes()


def test_summary_names_the_file_and_its_key(cli):
    melody = make_piece(list_notes(FIRST_TRACK.apply_to(build_demo_pieces()["Ode to Joy"])))
    path = save_midi(melody, "ode.mid")
    key = dtrunp.recall(path).songs[0].key
    summary = cli("recall", path).stdout.splitlines()[0]
    assert summary.startswith(f"After training on the first half of ode.mid, a melody in {key}")


def test_paper_rule_learns_at_full_capacity_and_gradient_rule_at_a_fifth():
    melodies = [make_piece(list_notes(make_random_melody(seed, 30))) for seed in range(8)]
    songs = [dtrunp.read([melody, melody]) for melody in melodies]
    assert dtrunp.recall(songs, rule="paper", capacity="100%").train_hit_ratio > 0.9

    result = dtrunp.recall(songs, capacity="20%")
    assert result.microcodes <= result.capacity == round(0.2 * result.distinct_codes)
    assert result.test_hit_ratio > result.ppm_test_hit_ratio - 0.05


def test_pop909_hit_ratios(data):
    songs = sorted(data("pop909").glob("[0-9]*"))[:30]
    default = dtrunp.recall(songs)
    assert default.train_hit_ratio >= 0.95
    assert default.test_hit_ratio >= max(0.8, default.ppm_test_hit_ratio - 0.02)

    small = dtrunp.recall(songs, capacity="10%")
    assert small.train_hit_ratio >= 0.85
    assert small.test_hit_ratio >= 0.72

    assert dtrunp.recall(songs, rule="paper", capacity="100%").train_hit_ratio >= 0.95


def test_keywords_have_the_names_and_types_of_the_options():
    option_types = {option.name: option.type for option in fields(RecallOptions)}
    assert get_type_hints(RecallKeywords) == option_types
