"""The parse cache, and reading in worker processes."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

import dtrunp
from dtrunp.corpus import reading

from ..support.midi import list_notes, make_random_melody, save_midi


def test_cache_is_keyed_by_content_and_recovers_from_damage(tmp_path, cache_directory, monkeypatch):
    path = save_midi(make_random_melody(0), tmp_path / "a.mid")
    expected = list_notes(reading.read_piece(path))
    (cache_file,) = (entry for entry in cache_directory.rglob("*") if entry.is_file())
    cache_file.write_bytes(cache_file.read_bytes()[:-3] + b"bad")
    assert list_notes(reading.read_piece(path)) == expected

    with monkeypatch.context() as patch:
        patch.setattr(reading, "parse_and_cache", None)  # a copy must not be parsed again
        assert list_notes(reading.read_piece(shutil.copy(path, tmp_path / "b.mid"))) == expected

    other_melody = make_random_melody(1)
    assert list_notes(reading.read_piece(save_midi(other_melody, path))) == list_notes(other_melody)


def test_parallel_reading_matches_uncached_reading(tmp_path, cache_directory, monkeypatch):
    paths = [
        save_midi(make_random_melody(seed, 2000), tmp_path / f"{seed}.mid") for seed in range(40)
    ]
    monkeypatch.setattr(reading, "_MIDI_BYTES_PER_WORKER", 1)
    parallel_notes = [list_notes(piece) for piece in reading.read_files(paths)]
    monkeypatch.setenv("DTRUNP_CACHE", str(paths[0] / "not a directory"))
    assert parallel_notes[-3:] == [list_notes(reading.read_piece(path)) for path in paths[-3:]]


def test_cache_survives_killed_and_concurrent_readers(tmp_path, cache_directory):
    file_count = 30
    for seed in range(file_count):
        save_midi(make_random_melody(seed, 3000), tmp_path / "in" / f"{seed}.mid")
    command = [sys.executable, "-m", "dtrunp_cli", "inspect", "--json", "--notes", tmp_path / "in"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as killed_reader:
        cache_files = []
        while len(cache_files) < 3:
            assert killed_reader.poll() is None
            cache_files = list(cache_directory.glob("pieces/*/[!.]*"))
        killed_reader.kill()
    inodes = [path.stat().st_ino for path in cache_files]

    readers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (json.loads(reader.communicate()[0])["files"] for reader in readers)
    assert first == second
    assert [report["note_count"] for report in first] == [3000] * file_count
    assert [path.stat().st_ino for path in cache_files] == inodes  # reused, not rewritten


def parse_with_faults(path):
    """Crash or stall according to the file's name. In a worker, `reading` is unpatched."""
    if path.stem == "crash":
        os.kill(os.getpid(), signal.SIGTERM)
    if path.stem == "stall":
        time.sleep(600)
    return reading._parse_notation_file(path)


def test_crash_or_stall_skips_only_that_file(tmp_path, cache_directory, monkeypatch):
    pytest.importorskip("verovio")
    for note_count, name in enumerate(["a", "crash", "d", "stall", "z"], 40):
        bars = "".join(f"={number}\n1c\n" for number in range(1, note_count + 1))
        (tmp_path / f"{name}.krn").write_text(f"**kern\n*M4/4\n{bars}==\n*-\n", "utf-8")
    monkeypatch.setattr(reading, "_parse_notation_file", parse_with_faults)
    monkeypatch.setattr(
        reading, "_compute_timeout_seconds", lambda path, _: 1 if path.stem == "stall" else 60
    )
    assert [report.error for report in dtrunp.inspect(tmp_path)] == [
        None,
        "the parser crashed on it",
        None,
        "the parser stalled on it for 1 s",
        None,
    ]
    monkeypatch.setattr(reading, "ProcessPool", None)  # the readable files are now cached
    assert len(reading.read_piece(tmp_path / "z.krn").notes) == 44
