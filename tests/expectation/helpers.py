"""Accessors for the result of `surprise`, and pieces that several test modules use."""

import numpy as np

from ..support.midi import list_notes, make_piece, make_random_melody

CORPUS_SEEDS = range(9)

_METRIC_SUFFIXES = ("_probability", "_information_content", "_entropy")


def get_information_content(scored_file, target="pitch"):
    return scored_file.columns[f"{target}_information_content"]


def stack_metrics(scored_file):
    """Return a (metrics, notes) array of all probabilities, information contents and entropies."""
    columns = scored_file.columns
    metrics = [values for name, values in columns.items() if name.endswith(_METRIC_SUFFIXES)]
    assert len(metrics) >= 6  # three each for pitch and onset
    return np.array(metrics)


def make_melody_over_drone(seed):
    """Return `make_random_melody(seed)` on track 2, over one long bass note on track 3."""
    melody = [(*note, 2) for note in list_notes(make_random_melody(seed))]
    return make_piece([*melody, (0, 40, 36, 3)])
