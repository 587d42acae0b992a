"""Checkpoints: a run that is interrupted in any way resumes to the same bytes."""

import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import dtrunp
from dtrunp import archive
from dtrunp.featurization.schema import SCHEMA_HEADER_KEY
from dtrunp.network.architecture import create_paper_architecture
from dtrunp.training.checkpoint import Checkpoint

from ..support.midi import make_random_melody, save_midi, shift_piece
from .small_run import (
    CLI_COMMAND,
    SMALL_OPTIONS,
    TRAIN_DEMO_ARGUMENTS,
    CallAtUpdate,
    SimulatedCrash,
    simulate_crash,
)


@pytest.fixture(scope="module")
def uninterrupted_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("uninterrupted") / "model"
    return dtrunp.train("demo", path, **SMALL_OPTIONS).model


def send_sigint():
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(
    ("interrupt", "exception_type"),
    [(simulate_crash, SimulatedCrash), (send_sigint, KeyboardInterrupt)],
    ids=["crash", "ctrl-c"],
)
def test_resumed_run_writes_same_bytes(interrupt, exception_type, uninterrupted_model, tmp_path):
    model_path = tmp_path / "model"
    for update_number in 4, 27, 59:
        progress = CallAtUpdate(update_number, interrupt)
        with pytest.raises(exception_type):
            dtrunp.train("demo", model_path, resume=True, progress=progress, **SMALL_OPTIONS)
    with pytest.raises(dtrunp.InputError, match="`resume`"):
        dtrunp.train("demo", model_path, **SMALL_OPTIONS)
    with pytest.raises(dtrunp.InputError, match="`units` 16"):
        dtrunp.train("demo", model_path, resume=True, units=17)

    resumed = dtrunp.train(output=model_path, resume=True, threads=1)
    assert resumed.model.read_bytes() == uninterrupted_model.read_bytes()
    repeated = dtrunp.train(output=model_path, resume=True)
    assert "already finished" in repeated.notices[0]
    assert repeated.valid_bits_per_note == resumed.valid_bits_per_note
    assert repeated.seconds_per_update is None


def test_interrupt_during_the_last_validation_is_not_lost(uninterrupted_model, tmp_path):
    model_path = tmp_path / "model"
    progress = CallAtUpdate(SMALL_OPTIONS["max_updates"], send_sigint)
    with pytest.raises(KeyboardInterrupt):
        dtrunp.train("demo", model_path, progress=progress, **SMALL_OPTIONS)
    dtrunp.train(output=model_path, resume=True)
    assert model_path.read_bytes() == uninterrupted_model.read_bytes()


def test_checkpoint_resumes_without_feature_schema_but_not_with_another(
    uninterrupted_model, tmp_path
):
    model_path = tmp_path / "model"
    checkpoint_path = tmp_path / "model.resume"
    with pytest.raises(SimulatedCrash):
        dtrunp.train("demo", model_path, progress=CallAtUpdate(25, simulate_crash), **SMALL_OPTIONS)
    with archive.open_archive(checkpoint_path, "checkpoint", 2) as (header, arrays):
        assert SCHEMA_HEADER_KEY in header

    header[SCHEMA_HEADER_KEY] = create_paper_architecture().feature_schema.to_header()
    archive.save_archive(checkpoint_path, "checkpoint", 2, header, arrays)
    with pytest.raises(dtrunp.InputError, match="different feature schema"):
        dtrunp.train(output=model_path, resume=True)

    del header[SCHEMA_HEADER_KEY]  # as in a checkpoint of release 0.3.0
    archive.save_archive(checkpoint_path, "checkpoint", 2, header, arrays)
    dtrunp.train(output=model_path, resume=True)
    assert model_path.read_bytes() == uninterrupted_model.read_bytes()


def test_resume_finds_its_run_and_requires_same_music(tmp_path, monkeypatch):
    def write_corpus(transposition):
        for seed in range(4):
            melody = shift_piece(make_random_melody(seed), transposition)
            save_midi(melody, tmp_path / "corpus" / f"{seed}.mid")

    monkeypatch.chdir(tmp_path)
    write_corpus(transposition=0)
    options = SMALL_OPTIONS | {"max_updates": 500, "minutes": 0.005}
    with pytest.raises(SimulatedCrash):
        dtrunp.train("corpus", "model", progress=CallAtUpdate(1, simulate_crash), **options)
    update_count = Checkpoint.load(Path("model.resume")).config.update_count

    write_corpus(transposition=7)
    with pytest.raises(dtrunp.InputError, match="not the music"):
        dtrunp.train(resume=True)
    write_corpus(transposition=0)
    resumed = dtrunp.train("corpus", resume=True)
    assert resumed.model == Path("model")
    assert resumed.updates == update_count


def count_saved_updates(checkpoint_path):
    if not checkpoint_path.exists():
        return 0
    return Checkpoint.load(checkpoint_path).trainer_state["updates"][0]


def kill_command_when(arguments, is_ready, rng):
    """Run the command line in a subprocess, and kill it at most 50 ms after `is_ready()`."""
    command = [*CLI_COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while not is_ready():
            assert process.poll() is None, "the command ended before it could be killed"
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.05))
        process.kill()
        assert process.wait() != 0


@pytest.mark.usefixtures("small_model")  # compiles the kernels
def test_kills_at_random_times_corrupt_neither_training_nor_memory(examples, tmp_path):
    """Set DTRUNP_KILLS=20 for the long version."""
    rng = np.random.default_rng(0)
    kill_count = int(os.environ.get("DTRUNP_KILLS", 2))
    update_count = 500 * kill_count
    options = SMALL_OPTIONS | {"max_updates": update_count}
    expected_model = dtrunp.train("demo", tmp_path / "uninterrupted", **options).model
    model_path = tmp_path / "model"
    memory_path = tmp_path / "memory"
    dtrunp.memorize(examples / "song.mid", memory_path)
    # Each command holds its output's lock from when it starts work until it has saved.
    model_lock_path = tmp_path / ".model.lock"
    memory_lock_path = tmp_path / ".memory.lock"
    checkpoint_path = tmp_path / "model.resume"
    train_arguments = [*TRAIN_DEMO_ARGUMENTS, "--max-updates", update_count, "--resume"]
    saved_updates = 0

    def has_training_advanced():
        return model_lock_path.exists() and count_saved_updates(checkpoint_path) > saved_updates

    for kill_index in range(kill_count):
        kill_command_when([*train_arguments, "-o", model_path], has_training_advanced, rng)
        saved_updates = count_saved_updates(checkpoint_path)
        assert not model_path.exists() or dtrunp.load_model(model_path).weights

        seeds = range(9 * kill_index, 9 * (kill_index + 1))
        songs = [
            save_midi(make_random_melody(seed, 600), tmp_path / f"{seed}.mid") for seed in seeds
        ]
        kill_command_when(["memorize", *songs, "-o", memory_path], memory_lock_path.exists, rng)
        memory_lock_path.unlink()
        assert dtrunp.complete(examples / "song.mid", memory_path, cue=12).song == "song.mid"

    dtrunp.train("demo", model_path, resume=True, **options)
    assert model_path.read_bytes() == expected_model.read_bytes()
