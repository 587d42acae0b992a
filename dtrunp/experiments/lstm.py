"""Takeda's LSTM, initialised so that it learns fast enough for its test curve to level off.

At initialisation an LSTM's input is multiplied by two gates of about 0.5, so each of the four
layers passes on about a quarter of it. At the paper's learning rate, the weights take many epochs
to compensate.
"""

from functools import partial

import numpy as np

from ..arrays import Array
from ..corpus.datasets import load_corpus
from ..corpus.read_options import ReadOptions
from ..network.architecture import create_paper_architecture
from ..network.network import Network
from .context import ExperimentContext
from .curves import LearningCurve, compute_f_measures, open_measurement_pool
from .results import Panel, Reproduction, Table

_INPUT_WEIGHT_GAIN = 4
_MEASURED_EPOCHS = range(4, 41, 4)


def _initialize_scaled_weights(seed: int) -> dict[str, Array]:
    """Return the usual initial weights, with each recurrent layer's input weights scaled up."""
    weights = Network(create_paper_architecture("lstm")).arena.initialize_weights(seed)
    for name, weight in weights.items():
        if name.endswith("input.weight"):
            weight *= _INPUT_WEIGHT_GAIN
        elif name.endswith("input.table"):
            weight[1:] *= _INPUT_WEIGHT_GAIN  # row 0 is the bias
    return weights


def run_experiment(context: ExperimentContext) -> Reproduction:
    """Train the LSTM on Piano-midi.de, and report its F-measure by epoch."""
    corpus = load_corpus("piano-midi", ReadOptions(), context.log)
    initial_weights = _initialize_scaled_weights(context.seed)
    curve = LearningCurve(context, corpus, "lstm", _MEASURED_EPOCHS, initial_weights)
    compute_metrics = partial(compute_f_measures, ("valid", "test"), context.is_quick)
    with open_measurement_pool(context) as pool:
        curve.train_and_measure(compute_metrics, pool)
        points = curve.wait_for_points()
    epochs = [point.epoch for point in points]
    validation, test = zip(*(point.metrics for point in points), strict=True)
    # The training split is the largest, so it is measured only at the end.
    (training_f_measure,) = context.load_or_compute(
        f"train {epochs[-1]}",
        lambda: compute_f_measures(
            ["train"], context.is_quick, curve.copy_model(), context.threads
        ),
    )

    reported_indices = {
        "best on test": int(np.argmax(test)),
        "chosen on validation": int(np.argmax(validation)),
        "last": -1,
    }
    rows = [
        (label, round(epochs[index]), validation[index], test[index])
        for label, index in reported_indices.items()
    ]
    table = Table("LSTM's F-measure on Piano-midi.de", ("", "epoch", "validation", "test"), rows)
    panel = Panel(
        f"LSTM, from input weights {_INPUT_WEIGHT_GAIN} times as large",
        x_label="epoch",
        y_label="F-measure",
        lines={"validation": (epochs, list(validation)), "test": (epochs, list(test))},
    )
    remark = (
        f"After {points[-1].seconds / 60:.1f} minutes, its F-measure on the training split is "
        f"{training_f_measure:.3f}."
    )
    return Reproduction(context.directory, [table], [remark], [panel])
