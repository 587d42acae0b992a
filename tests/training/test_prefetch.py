"""Batch streams in worker processes, which a GPU uses, tested with the CPU backend."""

import gc
import os
import signal
import tempfile
from dataclasses import replace

import numpy as np
import pytest

from dtrunp.corpus.datasets import load_corpus
from dtrunp.corpus.read_options import ReadOptions
from dtrunp.kernels.cpu.backend import CpuBackend
from dtrunp.network.architecture import create_default_architecture
from dtrunp.progress import NoticeLog
from dtrunp.training.config import TrainingConfig
from dtrunp.training.trainer import Trainer

BATCH_SIZE = 4


@pytest.fixture
def make_trainer(tmp_path, monkeypatch):
    """A function from a prefetcher count to a trainer whose temporary files are in `tmp_path`."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    architecture = replace(create_default_architecture(), encoder_units=16, decoder_units=16)
    entries = load_corpus("demo", ReadOptions(), NoticeLog()).train

    def make_trainer(prefetcher_count):
        config = TrainingConfig(
            20, batch_size=BATCH_SIZE, window_steps=16, prefetcher_count=prefetcher_count
        )
        return Trainer(CpuBackend(), architecture, config, entries)

    return make_trainer


def test_first_process_builds_same_batches_as_thread_and_second_differs(make_trainer):
    thread_trainer = make_trainer(1)
    (thread_prefetcher,) = thread_trainer.prefetchers
    first_process, second_process = make_trainer(2).prefetchers
    network = thread_trainer.network

    def compute_next_losses(prefetcher):
        state = network.encoder.create_state(network.backend, BATCH_SIZE)
        return network.compute_gradient(prefetcher.pop_batch(), state, 1).tolist()

    for _ in range(12):
        expected = compute_next_losses(thread_prefetcher)
        assert compute_next_losses(first_process) == expected
        assert compute_next_losses(second_process) != expected


def test_process_prefetchers_resume_to_same_weights_and_remove_their_files(make_trainer, tmp_path):
    uninterrupted = make_trainer(2)
    resumed = make_trainer(2)
    for _ in range(7):
        uninterrupted.run_update()
    state = uninterrupted.export_state()
    resumed.restore_state(state.shared | state.local)
    for _ in range(7):
        assert resumed.run_update() == uninterrupted.run_update()
    np.testing.assert_array_equal(resumed.network.values, uninterrupted.network.values)

    assert list(tmp_path.glob("dtrunp-*"))
    del uninterrupted, resumed
    gc.collect()
    assert not list(tmp_path.glob("dtrunp-*"))


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
def test_worker_survives_signals_that_stop_training(make_trainer):
    """`tests/test_pools.py` checks that a worker does not outlive its parent."""
    prefetcher, _ = make_trainer(2).prefetchers
    worker_pid = prefetcher._worker.submit(os.getpid).result()
    assert worker_pid != os.getpid()
    for signal_number in signal.SIGINT, signal.SIGTERM:
        os.kill(worker_pid, signal_number)
    assert prefetcher._worker.submit(os.getpid).result() == worker_pid
