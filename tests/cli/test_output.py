"""What each command prints, checked against known values or against its JSON output."""

import json
import re
import shlex
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from dtrunp_cli import progress
from dtrunp_cli.output import print_table

import dtrunp

from ..support.midi import make_melody, make_random_melody, save_midi, shift_piece


def split_cells(line):
    """Return the non-empty cells of a table row, which are at least two spaces apart."""
    return re.split(r" {2,}", line.strip())


def run_in_both_formats(cli, *arguments):
    """Run a command that writes no file; return its printed lines and its parsed JSON output."""
    lines = cli(*arguments).stdout.splitlines()
    return lines, json.loads(cli(*arguments, "--json").stdout)


def test_table_is_aligned_by_terminal_width(capsys):
    print_table(("name", "bits", "count"), [("旋律", 1 / 3, 7), ("a", None, 12)])
    assert capsys.readouterr().out.splitlines() == [
        "name  bits   count",
        "旋律  0.333  7",
        "a            12",
    ]


def test_progress_without_terminal_is_delayed_and_rate_limited(monkeypatch, capsys):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    with progress.ConsoleProgress() as console:
        # The report at 1 s is too early, and that at 3 s cannot yet estimate the remaining time.
        for done, seconds in enumerate([1, 3, 4, 5, 6, 30], start=1):
            clock.seconds = seconds
            console.advance("reading", done, 10, f"{done} of 10 files")
            time.sleep(0.02)  # Rich measures speed with the real clock
    captured = capsys.readouterr()
    first_line, second_line = captured.err.splitlines()
    assert re.fullmatch(r"reading: [34]0%, [34] of 10 files, 0:00:\d\d left", first_line)
    assert second_line.startswith("reading: 60%, 6 of 10 files, ")
    assert captured.out == ""


def test_inspect_prints_summary_and_parts(cli, examples):
    shutil.copy(examples / "phrase.mid", ".")
    assert cli("inspect", "phrase.mid").stdout.splitlines() == [
        "phrase.mid: 36 notes, 0:06, 3/4, 120 bpm, probably G major",
        "  track:channel  notes  pitches  name           instrument",
        "  1:1            16     67-79    Melody",
        "  2:2            20     43-55    Accompaniment",
    ]


def test_inspect_lists_notes_and_fails_only_if_no_file_is_usable(cli):
    save_midi(make_melody([60, 62], duration=0.5), "good.mid")
    Path("empty.mid").touch()
    Path("empty-2.mid").touch()
    lines = cli("inspect", "good.mid", "empty.mid", "--notes").stdout.splitlines()
    assert [split_cells(line) for line in lines[-4:]] == [
        ["onset", "length", "pitch"],
        ["0.000", "0.500", "60"],
        ["0.500", "0.500", "62"],
        ["empty.mid: empty file"],
    ]
    error = cli("inspect", "empty.mid", "empty-2.mid", status=1).stderr
    assert "none of the 2 files could be used" in error


def test_evaluate_table_matches_json(cli, small_model):
    lines, result = run_in_both_formats(cli, "evaluate", small_model, "--data", "demo")
    summary, header, *rows = lines
    assert summary == f"demo, test split: {result['notes']} notes in {result['pieces']} piece(s)"
    assert split_cells(header) == ["network", "joined"]
    assert [split_cells(row) for row in rows] == [
        [label, f"{result['network'][key]:.3f}", f"{result['joined'][key]:.3f}"]
        for label, key in [("bits per note", "bits_per_note"), ("F-measure", "f_measure")]
    ]


def test_train_suggests_commands_with_same_read_options(cli, examples):
    read_flags = ["--track", "1", "--metre", "3/4"]
    data = examples / "songs"
    size_flags = ["--units", 8, "--max-updates", 1]
    stdout = cli("train", "--data", data, *size_flags, *read_flags, "-o", "my model").stdout
    assert re.match(r"my model: validation loss \d+\.\d{3} bits per note, at update 1 of 1", stdout)
    evaluate, generate = map(shlex.split, stdout.split("Try next:\n")[1].splitlines())
    assert evaluate[:9] == ["dtrunp", "evaluate", "my model", "--data", str(data), *read_flags]
    assert generate == ["dtrunp", "generate", "my model", "-o", "my model.mid"]


def test_generate_prints_seed_that_reproduces_take(cli):
    stdout = cli("generate", "--bars", 1, "-o", "first.mid").stdout
    seed = re.fullmatch(r"Wrote first\.mid \(seed (\d+)\)\n", stdout)[1]
    cli("generate", "--bars", 1, "--seed", seed, "-o", "second.mid")
    assert Path("second.mid").read_bytes() == Path("first.mid").read_bytes()


def test_originality_prints_transposed_copy(cli):
    source = save_midi(make_random_melody(0), "source.mid")
    save_midi(shift_piece(make_random_melody(0), 3), "copy.mid")
    lines = cli("originality", "copy.mid", "--corpus", source).stdout.splitlines()
    header, row, summary = lines
    passage = dict(zip(split_cells(header), split_cells(row), strict=True))
    assert passage["notes"] == "40"
    assert passage["semitones"] == "+3"
    assert passage["bars"] == passage["source bars"]
    assert passage["source"] == "source.mid"
    assert summary == "100.0% of the 40 notes are in copied passages."


def test_recall_experiment_output_matches_json(cli, examples):
    lines, result = run_in_both_formats(cli, "recall", examples / "song.mid", "--cue", 6)
    assert f"{result['test_hit_ratio']:.0%} of the tokens in the second half" in lines[0]
    assert f"{result['train_hit_ratio']:.0%} in the first" in lines[0]
    for label, prefix in [("sparse ensemble", ""), ("PPM-C", "ppm_"), ("best n-gram", "ngram_")]:
        (row,) = (line for line in lines if line.startswith(label))
        ratios = [result[f"{prefix}{split}_hit_ratio"] for split in ("train", "test")]
        assert split_cells(row)[1:] == [f"{ratio:.3f}" for ratio in ratios]

    playback = result["playback"]
    assert set(playback) == {"cue_notes", "notes_before_slip", "notes_after_cue"}  # no pieces
    counts = f"{playback['notes_before_slip']} of the other {playback['notes_after_cue']}"
    assert counts in lines[-1]


def test_memorize_and_recall_print_stored_and_identified_song(cli):
    paths = [save_midi(make_random_melody(seed), f"{seed}.mid") for seed in range(2)]
    _, *song_rows, summary = cli("memorize", *paths, "-o", "memory").stdout.splitlines()
    assert [split_cells(row)[:2] for row in song_rows] == [["0.mid", "40"], ["1.mid", "40"]]
    assert re.fullmatch(r"memory now stores 2 complete song\(s\) in \d+ microcodes\.", summary)

    stdout = cli("recall", "1.mid", "--memory", "memory", "--cue", 15, "-o", "out.mid").stdout
    summary, _, best_candidate, *_, last_line = stdout.splitlines()
    assert summary == "Identified 1.mid from 15 notes, and added 25."
    assert split_cells(best_candidate)[:3] == ["1.mid", "1", "0.000"]
    assert last_line == "Wrote out.mid"


def test_surprise_table_matches_json_and_library(cli):
    path = save_midi(make_random_melody(0), "a.mid")
    lines, result = run_in_both_formats(cli, "surprise", path, "--method", "ppm", "--next")
    expected = dtrunp.surprise(path, method="ppm")
    pitch_bits = expected.bits_per_note("pitch")
    onset_bits = expected.bits_per_note("onset")
    assert result["pitch_bits_per_note"] == pytest.approx(pitch_bits)
    assert result["onset_bits_per_note"] == pytest.approx(onset_bits)

    _, row, summary = lines
    (piece,) = result["pieces"]
    *cells, next_onset, top_pitches = split_cells(row)
    assert cells == ["a.mid", "40", f"{pitch_bits:.3f}", f"{onset_bits:.3f}", "melody"]
    assert next_onset == f"{piece['next_onset']:.3f}"
    listed_pitches = [int(pitch) for pitch in re.findall(r"(\d+) \(", top_pitches)]
    probabilities = np.array(piece["next"])
    assert probabilities[listed_pitches].tolist() == sorted(probabilities, reverse=True)[:5]
    assert summary.endswith(f"{pitch_bits:.3f} bits per pitch, {onset_bits:.3f} per onset.")


def test_surprise_by_chord_table_matches_json(cli, examples):
    lines, result = run_in_both_formats(cli, "surprise", examples / "phrase.mid", "--by", "chord")
    header, row, summary = lines
    bits = f"{result['bits_per_chord']:.3f}"
    assert split_cells(header) == ["file", "chords", "bits"]
    assert split_cells(row)[-1] == bits
    assert summary.endswith(f"{bits} bits per chord.")
