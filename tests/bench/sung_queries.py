"""Measure `complete` on simulated transcriptions, and on excerpts of polyphonic files.

    python -m tests.bench.sung_queries QUERY_COUNT MELODY_DIRECTORY POLYPHONIC_DIRECTORY...

Of each directory, four files in five are memorized, and the others give out-of-set queries. Every
query is run with and without the removal of overtones.
"""

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np

import dtrunp
from dtrunp import Piece
from dtrunp.music.melody import extract_melody
from dtrunp.retrieval import complete

from ..support.humming import SINGING_ERRORS, simulate_humming, simulate_transcription
from ..support.midi import round_trip_midi

_MAX_FILES_PER_DIRECTORY = 200
_QUERY_NOTE_COUNT = 14
_EXCERPT_QUARTERS = 16


def _make_sung_query(
    piece: Piece, rng: np.random.Generator, ghost_rate: float, has_dynamics: bool
) -> Piece:
    melody = extract_melody(piece)
    pitches, onsets = simulate_humming(
        melody.score.pitch,
        melody.score.onset / 48,
        rng,
        error=rng.choice(SINGING_ERRORS),
        note_count=_QUERY_NOTE_COUNT,
    )
    rows = simulate_transcription(pitches - 12, onsets * 1.3, rng, ghost_rate, has_dynamics)
    return round_trip_midi(Piece.from_notes(rows, metre=None))


def _make_excerpt(piece: Piece, rng: np.random.Generator) -> Piece:
    """Return a few bars with all parts on one track, as a keyboard player would record them."""
    start = rng.choice(piece.notes["onset"][: len(piece.notes) // 2])
    onsets = piece.notes["onset"]
    notes = piece.notes[(onsets >= start) & (onsets < start + _EXCERPT_QUARTERS)].copy()
    notes["track"] = notes["channel"] = 1
    return replace(piece, notes=notes, track_names=())


def _identify_song(query: Piece, memory: Path) -> str | None:
    try:
        return dtrunp.complete(query, memory).song
    except dtrunp.InputError:
        return None


def _print_rates(label: str, queries: Sequence[tuple[Path, Piece]], memory: Path) -> None:
    """Print how many queries are named as their own file, and as another."""
    with mock.patch.object(complete, "remove_overtones", return_value=None):
        names_before = [_identify_song(query, memory) for _, query in queries]
    names_after = [
        name if complete.remove_overtones(query) is None else _identify_song(query, memory)
        for name, (_, query) in zip(names_before, queries, strict=True)
    ]
    counts = []
    for names in names_before, names_after:
        correct_count = sum(
            name == path.name for name, (path, _) in zip(names, queries, strict=True)
        )
        wrong_count = sum(name is not None for name in names) - correct_count
        counts.append(f"{correct_count} correct, {wrong_count} wrong")
    print(f"{label} ({len(queries)}): {counts[0]} -> {counts[1]}", flush=True)


def _measure_directory(directory: Path, query_count: int, is_sung: bool, memory: Path) -> None:
    rng = np.random.default_rng(0)
    paths = sorted(directory.rglob("*.mid"))
    paths = [paths[index] for index in rng.permutation(len(paths))[:_MAX_FILES_PER_DIRECTORY]]
    stored_count = len(paths) * 4 // 5
    dtrunp.memorize(paths[:stored_count], memory)
    print(f"{directory}: {stored_count} files memorized")
    for group, group_paths in (
        ("in-set", paths[:stored_count]),
        ("out-of-set", paths[stored_count:]),
    ):
        chosen = [group_paths[index] for index in rng.integers(len(group_paths), size=query_count)]
        pieces = [(path, dtrunp.read(path)) for path in chosen]
        if not is_sung:
            excerpts = [(path, _make_excerpt(piece, rng)) for path, piece in pieces]
            _print_rates(f"{group} excerpts", excerpts, memory)
            continue
        for ghost_rate, has_dynamics in (0, True), (0.3, True), (0.8, True), (0.3, False):
            queries = [
                (
                    path,
                    _make_sung_query(piece, np.random.default_rng(seed), ghost_rate, has_dynamics),
                )
                for seed, (path, piece) in enumerate(pieces)
            ]
            _print_rates(f"{group}, ghosts {ghost_rate}, dynamics {has_dynamics}", queries, memory)


def main() -> None:
    query_count, *directories = sys.argv[1:]
    with tempfile.TemporaryDirectory() as memory_directory:
        for index, directory in enumerate(directories):
            memory = Path(memory_directory, f"{index}.memory")
            _measure_directory(Path(directory), int(query_count), index == 0, memory)


if __name__ == "__main__":
    main()
