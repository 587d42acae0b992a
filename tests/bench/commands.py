"""Benchmarks of the sparse ensemble, of loading files, and of whole commands."""

import json
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from dtrunp.arrays import Array
from dtrunp.corpus.demo import write_examples
from dtrunp.corpus.read_options import ReadOptions
from dtrunp.corpus.reading import read_piece
from dtrunp.music.piece import Piece
from dtrunp.progress import NoticeLog
from dtrunp.retrieval.melodies import MIN_MELODY_NOTES, read_melodies
from dtrunp.retrieval.options import RecallOptions
from dtrunp.retrieval.recall import RecallExperiment

from ..memory.reference import count_ngrams_naively
from ..support.midi import make_piece, make_random_melody, save_midi
from .timing import (
    CommandArguments,
    Row,
    get_data_directory,
    measure_command,
    measure_python,
    time_interleaved,
)

_MAX_ORDER = 9  # the default of `RecallOptions`
_PEER_TOKEN_COUNT = 5000  # the peer is too slow to time on a whole corpus

OUR_LOADING_PROGRAM = """
import sys
from dtrunp.corpus.sources import read_usable_pieces
from dtrunp.corpus.read_options import ReadOptions
from dtrunp.music.quantise import quantise_piece
from dtrunp.progress import NoticeLog
pieces = read_usable_pieces(sys.argv[1:], ReadOptions(), NoticeLog())
scores = [quantise_piece(piece) for _, piece in pieces]
"""
_MIDO_LOADING_PROGRAM = """
import multiprocessing, sys, mido
def count_notes(path):
    tracks = mido.MidiFile(path).tracks
    return sum(message.type == "note_on" for track in tracks for message in track)
multiprocessing.get_context("fork").Pool().map(count_notes, sys.argv[1:])
"""


def _predict_with_dicts(
    successors_by_history: Mapping[tuple[int, ...], Counter[int]], tokens: list[int]
) -> None:
    """Find PPM-C's most probable token at each position, visiting only tokens that have counts."""
    for position in range(len(tokens)):
        probabilities: dict[int, float] = Counter()  # type: ignore[assignment]
        escape_probability = 1.0
        for history_length in range(min(_MAX_ORDER - 1, position), 0, -1):
            history = tuple(tokens[position - history_length : position])
            successors = successors_by_history.get(history)
            if successors:
                denominator = successors.total() + len(successors)
                for token, count in successors.items():
                    probabilities[token] += escape_probability * count / denominator
                escape_probability *= len(successors) / denominator
        max(probabilities, key=probabilities.get, default=None)  # type: ignore[arg-type]


def _read_song_tokens(data_name: str, file_count: int) -> list[Array]:
    paths = sorted(get_data_directory(data_name).rglob("*.mid"))[:file_count]
    melodies = read_melodies(paths, ReadOptions(), NoticeLog(), MIN_MELODY_NOTES)
    return [melody.tokens for melody in melodies]


def time_token_prediction(label: str, songs: Sequence[Array]) -> Row:
    """Time the sparse ensemble against PPM-C in dicts, each trained on the songs' first halves."""
    ensemble = RecallExperiment(songs, RecallOptions(), seed=0).train_epochs(10).ensemble
    first_halves = [song[: len(song) // 2].tolist() for song in songs]
    successors_by_history = count_ngrams_naively(first_halves, _MAX_ORDER)
    tokens = np.concatenate(songs)
    peer_tokens = tokens[:_PEER_TOKEN_COUNT].tolist()
    functions: dict[str, Callable[[], object]] = {
        "ours": partial(ensemble.predict, tokens),
        "peer": partial(_predict_with_dicts, successors_by_history, peer_tokens),
    }
    seconds = time_interleaved(functions, round_count=2, seconds_per_round=0.2)
    seconds_per_token = seconds["ours"] / len(tokens)
    return Row(
        f"recall, a token, {label}",
        seconds_per_token,
        seconds["peer"] / len(peer_tokens),
        f"{1e-6 / seconds_per_token:.1f} million a second; peer: plain dicts",
    )


def time_recall(directory: Path) -> Iterator[Row]:
    small_corpus = _read_song_tokens("pop909", 30)
    all_songs = _read_song_tokens("pop909", 150) + _read_song_tokens("nottingham/melody", 1034)
    target_token_count = 10 * sum(len(song) for song in small_corpus)
    cumulative_token_counts = np.cumsum([len(song) for song in all_songs])
    large_corpus = all_songs[: np.searchsorted(cumulative_token_counts, target_token_count) + 1]
    yield time_token_prediction("30 songs", small_corpus)
    yield time_token_prediction("ten times the tokens", large_corpus)


def time_loading(directory: Path) -> Iterator[Row]:
    """Time reading and quantising MIDI files, with an empty cache and then with a full one."""
    paths = sorted(get_data_directory("nottingham/full").glob("*.mid"))[:1000]
    peer_usage = measure_python("-c", _MIDO_LOADING_PROGRAM, *paths)
    for cache_state in "cold", "cached":
        usage = measure_python("-c", OUR_LOADING_PROGRAM, *paths, DTRUNP_CACHE=str(directory))
        yield Row(
            f"loading 1,000 files, {cache_state}",
            usage.seconds,
            peer_usage.seconds,
            "peer: mido on all cores, parsing only",
        )


def _time_warm_command(*arguments: object) -> float:
    """Return the median seconds of three runs, after one that fills the caches."""
    measure_command(*arguments)
    return median(measure_command(*arguments).seconds for _ in range(3))


def _prepare_typical_commands(directory: Path) -> CommandArguments:
    """Write the inputs for typical uses of each command, and return their arguments."""
    write_examples(directory)
    song_path = get_data_directory("pop909") / "001" / "001.mid"
    tune_directory = get_data_directory("nottingham/melody")
    tune_path = min(tune_directory.glob("*.mid"))
    small_memory_path = directory / "songs.memory"
    large_memory_path = directory / "tunes.memory"
    corpus_model_path = directory / "corpus.safetensors"
    measure_command("memorize", directory / "songs", song_path, "-o", small_memory_path)
    measure_command("memorize", tune_directory, "-o", large_memory_path)
    measure_command("surprise", "--corpus", directory / "songs", "--save-model", corpus_model_path)
    output = ("-o", directory / "out.mid", "--force")
    return {
        "--help": [],
        "inspect": [song_path],
        "generate": ["--primer", directory / "phrase.mid", "--bars", 16, "--seed", 0, *output],
        "harmonize": [directory / "tune.mid", "--seed", 0, *output],
        "fill": [directory / "song.mid", "--bars", "3-4", "--seed", 0, *output],
        "recall": [song_path],
        "recall --memory": [small_memory_path, song_path, "--cue", 12, *output],
        "recall --cue 30 --memory": [large_memory_path, tune_path],
        "surprise": [song_path],
        "surprise --by chord": [song_path],
        "surprise --model": [corpus_model_path, song_path],
        "surprise --method ppm --folds 10": [get_data_directory("pearce-melodies") / "chorales"],
        "originality": [song_path, "--corpus", "piano-midi"],
        "evaluate": ["piano", "--data", song_path, "--split", "all"],
        "train --data demo": ["-o", directory / "demo", "--force"],
        "reproduce recall --quick": ["-o", directory],
    }


def time_commands(directory: Path) -> Iterator[Row]:
    """Time whole processes whose kernels are already compiled."""
    for command, arguments in _prepare_typical_commands(directory).items():
        seconds = _time_warm_command(*command.split(), *arguments)
        yield Row(f"`{command}`", seconds, note="whole process, warm")

    # Each run writes a new file, because `memorize` would add to an existing one.
    song_paths = sorted(get_data_directory("pop909").glob("*/*.mid"))[:30]
    seconds = median(
        measure_command("memorize", *song_paths, "-o", directory / f"{run}.memory").seconds
        for run in range(3)
    )
    yield Row("`memorize`, 30 songs", seconds, note="whole process, warm")

    # 240 eighth notes last a minute at the default tempo.
    notes = [(index / 2, 0.5, 60 + index * index % 13) for index in range(240)]
    minute_path = save_midi(make_piece(notes), directory / "minute.mid")
    for suffix in ".csv", ".mat", ".json":
        options = ("--sample-rate", 44100, "--force", "-o", directory / f"impulses{suffix}")
        usage = min(measure_command("surprise", minute_path, *options) for _ in range(2))
        label = f"`surprise --sample-rate 44100`, a minute, to `{suffix}`"
        yield Row(label, usage.seconds, note=f"{usage.peak_bytes / 1e6:.0f} MB")


def _concatenate_piano_notes() -> list[tuple[float, float, int]]:
    """Return (onset, duration, pitch) for Piano-midi.de's pieces, each from a new bar of 4/4."""
    notes = []
    start_quarters = 0.0
    for path in sorted(get_data_directory("piano-midi").rglob("*.mid")):
        piece = read_piece(path)
        for onset, duration, pitch in piece.notes[["onset", "length", "pitch"]].tolist():
            notes.append((start_quarters + onset, duration, pitch))
        start_quarters += 4 * np.ceil(piece.end / 4)
    return notes


def _compare_input_sizes(label: str, command: Sequence[object], inputs: Sequence[Path]) -> Row:
    """Run `command` on three inputs: a warm-up, a small one, and one ten times that size."""
    _, small, large = (measure_command(*command, path) for path in inputs)
    time_ratio = large.seconds / small.seconds
    memory_ratio = large.peak_bytes / small.peak_bytes
    note = (
        f"{time_ratio:.1f} × the time and {memory_ratio:.1f} × the memory of a tenth; "
        f"{large.peak_bytes / 1e6:.0f} MB"
    )
    return Row(label, large.seconds, note=note)


def measure_scaling(directory: Path) -> Iterator[Row]:
    """Measure how time and memory grow with a score's length, and with the number of files."""
    notes = _concatenate_piano_notes()
    score_paths = [
        save_midi(make_piece(notes[:note_count]), directory / f"{note_count}.mid")
        for note_count in (200, 2000, 20_000, 200_000)
    ]
    commands: CommandArguments = {
        "surprise": [],
        "surprise --method ppm": [],
        "generate": ["--force", "-o", directory / "out.mid", "--primer"],
        "memorize": ["-o", directory / "scores.memory"],
    }
    for command, arguments in commands.items():
        label = f"`{command}`, one score of 200,000 notes"
        yield _compare_input_sizes(label, [*command.split(), *arguments], score_paths[1:])
    evaluate = ("evaluate", "piano", "--split", "all", "--data")
    yield _compare_input_sizes("`evaluate`, one score of 20,000 notes", evaluate, score_paths[:3])

    corpus_directory = directory / "corpus"  # ten subdirectories of 100 files
    for seed in range(1000):
        melody = make_random_melody(seed, note_count=100)
        save_midi(melody, corpus_directory / str(seed // 100) / f"{seed}.mid")
    corpora = (score_paths[0], corpus_directory / "0", corpus_directory)
    yield _compare_input_sizes("`evaluate`, 1,000 files", evaluate, corpora)


def _make_random_piece(rng: np.random.Generator, note_count: int) -> Piece:
    onsets = np.cumsum(rng.choice([0, 0.5, 1], note_count))
    durations = rng.choice([0.5, 1], note_count)
    pitches = rng.integers(50, 80, note_count)
    piece: Piece = make_piece(zip(onsets, durations, pitches, strict=True))
    return piece


def _measure_seconds_per_update(*train_command: object) -> float:
    """Run `dtrunp TRAIN_COMMAND`, which must include --json, and return the figure it reports."""
    command = [sys.executable, "-m", "dtrunp_cli", *map(str, train_command)]
    report = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    return float(report["seconds_per_update"])


def time_large_corpus(directory: Path) -> Iterator[Row]:
    """Compare an update on 20,000 generated files with one on 200 of them."""
    rng = np.random.default_rng(0)
    corpus_directory = directory / "corpus"  # 100 subdirectories of 200 files
    for index in range(20_000):
        piece = _make_random_piece(rng, note_count=200)
        save_midi(piece, corpus_directory / str(index // 200) / f"{index}.mid")
    settings = ("--units", 256, "--max-updates", 150, "--dropout", 0.1)
    train = ("train", *settings, "--force", "--json", "-o", directory / "model", "--data")
    peak_bytes = measure_command(*train, corpus_directory).peak_bytes
    yield Row(
        "update on 20,000 files",
        _measure_seconds_per_update(*train, corpus_directory),
        _measure_seconds_per_update(*train, corpus_directory / "0"),
        f"peer: ours on 200 files; peak memory {peak_bytes / 1e6:.0f} MB",
    )
