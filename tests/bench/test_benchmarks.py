"""Run the benchmarks' code on tiny inputs, so that a change which breaks one is noticed."""

import importlib
import pkgutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from dtrunp_cli.main import main

from dtrunp.corpus.datasets import load_corpus
from dtrunp.corpus.read_options import ReadOptions
from dtrunp.kernels.cpu.backend import CpuBackend
from dtrunp.progress import NoticeLog
from dtrunp.retrieval.melodies import read_melodies
from dtrunp.training.config import TrainingConfig
from dtrunp.training.trainer import Trainer

from ..support.builders import make_tiny_architecture
from ..support.midi import make_random_melody, save_midi
from . import chords, commands, laptop, learning, network, song_identification, timing

pytest.importorskip("torch", reason="needs PyTorch: install the bench extra")

ARCHITECTURE = make_tiny_architecture("parts", "dtru")
CONFIG = TrainingConfig(update_count=10, batch_size=2, window_steps=4)


def call_each_once(functions, **_):
    """Stand in for `time_interleaved`, and report one second for each function."""
    for function in functions.values():
        function()
    return dict.fromkeys(functions, 1.0)


@pytest.fixture
def tiny_corpus(monkeypatch):
    """Replace Piano-midi.de with a few demo pieces, and the timer with single calls."""
    demo = load_corpus("demo", ReadOptions(), NoticeLog())
    corpus = replace(demo, valid=demo.train[:1], test=demo.train[:1])
    for module in network, learning:
        monkeypatch.setattr(module, "load_piano_corpus", lambda: corpus)
    monkeypatch.setattr(network, "time_interleaved", call_each_once)
    return corpus


@pytest.fixture
def melodies():
    pieces = [make_random_melody(seed) for seed in range(8)]
    return [melody.tokens for melody in read_melodies(pieces, ReadOptions(), NoticeLog(), 16)]


def test_every_module_imports():
    for module in pkgutil.iter_modules(sys.modules[__package__].__path__):
        importlib.import_module(f".{module.name}", __package__)


def test_update_row_names_the_fastest_peer(tiny_corpus):
    from .cpu import format_row

    row = network.time_update("update", ARCHITECTURE, CONFIG, "fp32")
    expected = "| update, DTRU fp32 | 1 s | 1 s | 1.00 | 0% of peak; peer: loop |"
    assert format_row(row) == expected


def test_trainer_cycles_through_the_peers_batches(tiny_corpus):
    trainer = Trainer(CpuBackend(), ARCHITECTURE, CONFIG, tiny_corpus.train)
    network.cycle_first_batches(trainer, batch_count=2)
    peer_batches = timing.build_first_batches(ARCHITECTURE, CONFIG, tiny_corpus.train, 2)
    for expected in peer_batches * 2:
        actual = trainer.prefetchers[0].peek_batch().batch
        np.testing.assert_array_equal(
            actual.decoder.softmax_inputs.targets, expected.decoder.softmax_inputs.targets
        )
        trainer.run_update()


@pytest.mark.parametrize(
    ("group", "expected_row_count"),
    [
        (network.time_validation_loss, 1),
        (network.time_generation, 2),
        (network.time_state_calls, 4),
        (learning.time_training_to_equal_loss, 1),
    ],
)
def test_network_groups_yield_their_rows(
    group, expected_row_count, tiny_corpus, tmp_path, monkeypatch
):
    monkeypatch.setattr(network, "_GENERATED_BAR_COUNT", 1)
    monkeypatch.setattr(network, "_MAX_STATE_NOTES", 4)
    monkeypatch.setattr(learning, "_UPDATE_COUNT", 10)
    monkeypatch.setattr(learning, "choose_default_settings", lambda _: (ARCHITECTURE, CONFIG))
    assert len(list(group(tmp_path))) == expected_row_count


def test_gpu_benchmark_runs_on_the_cpu_without_graphs(tiny_corpus, monkeypatch):
    from . import gpu

    monkeypatch.setattr(gpu, "time_interleaved", call_each_once)
    monkeypatch.setattr(gpu, "GraphedUpdate", lambda trainer: trainer.run_update)
    architecture = replace(ARCHITECTURE, cell="lstm")
    assert gpu.time_updates(architecture, CONFIG, tiny_corpus.train, "cpu") == (1, 1, 1, 1)


@pytest.mark.parametrize(
    "group",
    [
        commands.time_commands,
        laptop.time_first_runs,
        laptop.time_single_thread_jobs,
        laptop.time_under_contention,
    ],
)
def test_timed_commands_parse(group, tmp_path, monkeypatch):
    def parse_command(name, *arguments, **environment):
        if name != "--help":
            main.commands[name].make_context(name, [str(argument) for argument in arguments])
        return timing.ProcessUsage(seconds=1.0, peak_bytes=1)

    data_directory = tmp_path / "data"
    for name in "tune.mid", "chorales/1.mid", "chorales/2.mid":
        save_midi(make_random_melody(0), data_directory / name)
    for module in commands, laptop:
        monkeypatch.setattr(module, "measure_command", parse_command)
        monkeypatch.setattr(module, "get_data_directory", lambda _: data_directory)
    assert list(group(tmp_path))


def test_loading_program_runs(examples):
    program = commands.OUR_LOADING_PROGRAM + "assert len(scores) == 1"
    subprocess.run([sys.executable, "-c", program, examples / "song.mid"], check=True)


def test_recall_row_is_per_token(melodies, monkeypatch):
    monkeypatch.setattr(commands, "time_interleaved", call_each_once)
    row = commands.time_token_prediction("tiny", melodies)
    assert row.ours == row.peer == 1 / sum(len(tokens) for tokens in melodies)


def test_song_identification_ranks_the_source_of_each_query(melodies, capsys):
    song_identification.print_identification_rates(melodies, song_count=5, query_count=4)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 6
    assert lines[0].endswith("in the top three 1.000")


def test_cadence_benchmark_scores_only_perfect_cadences():
    tonic, subdominant, dominant = (48, 64, 67), (53, 60, 69), (55, 62, 71)
    perfect = chords.make_chord_piece([tonic, subdominant, dominant, tonic])
    plagal = chords.make_chord_piece([tonic, subdominant, tonic])
    assert chords.is_deceptive_cadence_more_surprising(perfect) is True
    assert chords.is_deceptive_cadence_more_surprising(plagal) is None
