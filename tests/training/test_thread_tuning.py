"""The thread count tuner, against a simulated machine."""

import numpy as np
import pytest

from dtrunp.training.thread_tuning import ThreadCountTuner

UPDATES_PER_PHASE = 4000


@pytest.mark.parametrize("core_count", [1, 2, 16])
def test_tuner_tracks_fastest_count_as_another_program_starts_and_stops(core_count):
    tuner = ThreadCountTuner(core_count)
    rng = np.random.default_rng(0)

    def compute_idle_seconds(thread_count):
        return 0.2 / thread_count**0.8

    def compute_busy_seconds(thread_count):
        free_core_count = max(core_count // 2, 1)
        slowdown = 1 if thread_count <= free_core_count else 8
        return compute_idle_seconds(thread_count) * slowdown

    for compute_seconds in compute_idle_seconds, compute_busy_seconds, compute_idle_seconds:
        total_seconds = 0.0
        for _ in range(UPDATES_PER_PHASE):
            thread_count = tuner.choose_thread_count()
            work = rng.uniform(0.5, 1.5)
            seconds = compute_seconds(thread_count) * work * rng.uniform(0.95, 1.05)
            tuner.record_timing(thread_count, seconds, work)
            total_seconds += seconds
        best_seconds = min(compute_seconds(count) for count in range(1, core_count + 1))
        assert total_seconds < 1.15 * UPDATES_PER_PHASE * best_seconds
