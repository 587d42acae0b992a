"""The journal and the learning curves' checkpoints, from which an experiment resumes."""

import pytest

from dtrunp import archive
from dtrunp.corpus.datasets import load_corpus
from dtrunp.corpus.read_options import ReadOptions
from dtrunp.experiments import curves
from dtrunp.experiments.context import ExperimentContext
from dtrunp.experiments.curves import LearningCurve, MeasurementPool
from dtrunp.pools import ProcessPool
from dtrunp.progress import NoticeLog

from ..support.builders import make_tiny_architecture


def create_context(directory):
    directory.mkdir(exist_ok=True)
    return ExperimentContext(
        directory, is_quick=True, device="cpu", threads=1, seed=0, log=NoticeLog()
    )


def sum_output_weights(model, threads):
    """Return a cheap metric that changes with every update."""
    return [float(model.weights["head.weight"].sum())]


@pytest.fixture
def create_curve(monkeypatch):
    """A function from a directory to a tiny network's `LearningCurve` of two points."""
    monkeypatch.setattr(
        curves, "create_paper_architecture", lambda cell: make_tiny_architecture(cell=cell)
    )
    corpus = load_corpus("demo", ReadOptions(), NoticeLog())
    return lambda directory: LearningCurve(create_context(directory), corpus, "dtru", [])


def measure_curve(curve, compute_metrics=sum_output_weights, worker_count=0):
    with ProcessPool(worker_count) as processes:
        curve.train_and_measure(compute_metrics, MeasurementPool(processes, worker_count))
        return curve.wait_for_points()


def drop_timings(points):
    return [(point.epoch, point.metrics) for point in points]


def test_journal_computes_each_key_once_and_returns_json_values(tmp_path):
    assert create_context(tmp_path).load_or_compute("first", lambda: (1, 2.5)) == [1, 2.5]
    assert create_context(tmp_path).load_or_compute("second", lambda: 3) == 3
    assert create_context(tmp_path).load_or_compute("first", pytest.fail) == [1, 2.5]


def test_curve_is_invariant_to_worker_count(create_curve, tmp_path):
    curves_by_worker_count = {}
    for worker_count in 0, 2:
        directory = tmp_path / str(worker_count)
        points = measure_curve(create_curve(directory), worker_count=worker_count)
        resumed_curve = create_curve(directory)
        assert resumed_curve.wait_for_points() == points
        assert sum_output_weights(resumed_curve.copy_model(), threads=1) == points[-1].metrics
        assert points[0].metrics != points[1].metrics
        curves_by_worker_count[worker_count] = drop_timings(points)
    assert curves_by_worker_count[0] == curves_by_worker_count[2]


def test_interrupted_curve_resumes_from_its_last_point(create_curve, tmp_path):
    expected_points = measure_curve(create_curve(tmp_path / "uninterrupted"))
    checkpoint_path = tmp_path / "demo-dtru.resume"

    def raise_after_first_point(model, threads):
        if checkpoint_path.exists():
            raise InterruptedError
        return sum_output_weights(model, threads)

    with pytest.raises(InterruptedError):
        measure_curve(create_curve(tmp_path), raise_after_first_point)
    # Existing work directories depend on this layout.
    with archive.open_archive(checkpoint_path, "experiment", 1) as (header, _):
        ((epoch, metric, seconds),) = header["rows"]
    assert [(epoch, [metric])] == drop_timings(expected_points[:1])

    points = measure_curve(create_curve(tmp_path))
    assert drop_timings(points) == drop_timings(expected_points)
    assert points[0].seconds == seconds < points[1].seconds
