"""Takeda's experiments: DTRU against LSTM on Piano-midi.de, and chorales from random vectors."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..compose.generate import generate
from ..corpus.corpus import CorpusEntry
from ..corpus.datasets import load_corpus
from ..corpus.read_options import ReadOptions
from ..models.model import Model
from ..music.piece import Piece
from ..music.quantise import quantise_piece
from ..music.score import Score
from .context import ExperimentContext
from .curves import CurvePoint, LearningCurve, compute_f_measures, open_measurement_pool
from .results import Panel, Reproduction, Table

# The paper's best F-measures on the training and the test split.
_PAPER_F_MEASURES = {"lstm": (0.193, 0.063), "dtru": (0.511, 0.110)}
# Measuring on Piano-midi.de takes longer than an epoch, so it is done after every fourth.
_PIANO_EPOCHS = {"lstm": range(4, 33, 4), "dtru": range(4, 45, 4)}
_CHORALE_EPOCHS = range(4, 129, 4)
_SAVED_CHORALE_COUNT = 2
_PITCH_CLASS_COUNT = 12
_MIN_CHORD_SIZE = 3

Chord = frozenset[int]  # pitch classes


class _FMeasureCurve(NamedTuple):
    """One cell's F-measure on each split after each of `epochs`, and the run's total time."""

    epochs: list[float]
    train: list[float]
    validation: list[float]
    test: list[float]
    minutes: float

    @classmethod
    def from_points(cls, points: Sequence[CurvePoint]) -> "_FMeasureCurve":
        """Transpose points whose metrics are the training, validation and test F-measures."""
        epochs = [point.epoch for point in points]
        train, validation, test = np.transpose([point.metrics for point in points]).tolist()
        return cls(epochs, train, validation, test, minutes=points[-1].seconds / 60)


class _ChoraleSampling(NamedTuple):
    """The length of the generated chorales, and one seed for each.

    The seeds for the learning curve and those for the final table are disjoint.
    """

    bar_count: int
    curve_seeds: range
    final_seeds: range


def _choose_chorale_sampling(context: ExperimentContext) -> _ChoraleSampling:
    """Return the length in bars of the chorales to generate, and two disjoint ranges of seeds."""
    bar_count = 2 if context.is_quick else 8
    curve_piece_count = 2 if context.is_quick else 16
    final_piece_count = 4 * curve_piece_count
    first_seed = context.seed + curve_piece_count
    curve_seeds = range(first_seed, first_seed + curve_piece_count)
    final_seeds = range(curve_seeds.stop, curve_seeds.stop + final_piece_count)
    return _ChoraleSampling(bar_count, curve_seeds, final_seeds)


def _list_chords(scores: Iterable[Score]) -> list[Chord]:
    """Return the pitch classes that sound at each onset, where there are at least three."""
    chords = []
    for score in scores:
        note_ends = score.onset + score.duration
        for tick in np.unique(score.onset):
            is_sounding = (score.onset <= tick) & (tick < note_ends)
            chord = frozenset((score.pitch[is_sounding] % _PITCH_CLASS_COUNT).tolist())
            if len(chord) >= _MIN_CHORD_SIZE:
                chords.append(chord)
    return chords


def _list_corpus_chords(entries: Sequence[CorpusEntry]) -> list[Chord]:
    return _list_chords(entry.load_score().merge_parts() for entry in entries)


def _list_generated_chords(pieces: Sequence[Piece]) -> list[Chord]:
    return _list_chords(quantise_piece(piece) for piece in pieces if len(piece.notes))


def _compute_known_fraction(chords: Sequence[Chord], known_chords: set[Chord]) -> float | None:
    """Return the fraction of `chords` that are in `known_chords`, or None if there are none."""
    if not chords:
        return None
    return sum(chord in known_chords for chord in chords) / len(chords)


def _generate_chorales(
    model: Model, seeds: range, bar_count: int, threads: int | None
) -> list[Piece]:
    """Return a piece for each seed, from a random context vector and the network alone."""
    pieces = []
    for seed in seeds:
        result = generate(
            model,
            vector="random",
            seed=seed,
            bars=bar_count,
            memory=0,
            candidates=1,
            threads=threads,
        )
        pieces.append(result.takes[0].piece)
    return pieces


def _compute_chorale_metrics(
    training_chords: set[Chord], sampling: _ChoraleSampling, model: Model, threads: int | None
) -> list[float]:
    """Return one metric: the fraction of generated chords that are in `training_chords`, or 0."""
    pieces = _generate_chorales(model, sampling.curve_seeds, sampling.bar_count, threads)
    known_fraction = _compute_known_fraction(_list_generated_chords(pieces), training_chords)
    return [known_fraction or 0.0]


def _build_f_measure_table(curves: Mapping[str, _FMeasureCurve]) -> Table:
    """Return three rows of F-measures for each recurrent cell in `curves`.

    They are the paper's best, our best over all epochs, and ours at the epoch with the best
    validation F-measure.
    """
    rows: list[tuple[Any, ...]] = []
    for cell_name, curve in curves.items():
        name = cell_name.upper()
        rows.append((f"{name}, the paper's best", *_PAPER_F_MEASURES[cell_name], None, None))

        # Each split's maximum is taken separately. The epoch shown is that of the test split's.
        best_epoch = round(curve.epochs[np.argmax(curve.test)])
        minutes = round(curve.minutes, 1)
        rows.append((f"{name}, our best", max(curve.train), max(curve.test), best_epoch, minutes))

        chosen_index = np.argmax(curve.validation)
        chosen_f_measures = curve.train[chosen_index], curve.test[chosen_index]
        chosen_epoch = round(curve.epochs[chosen_index])
        rows.append((f"{name}, chosen on validation", *chosen_f_measures, chosen_epoch, None))
    return Table("F-measure on Piano-midi.de", ("", "train", "test", "epoch", "minutes"), rows)


def _build_chord_table(
    generated_chords: list[Chord], test_chords: list[Chord], training_chords: set[Chord], seed: int
) -> Table:
    """Return the fraction of chords (pitch-class sets) in `training_chords`, for three sources.

    The rows are `generated_chords`, random chords of the same sizes drawn with `seed`, and Bach's
    `test_chords`.
    """
    rng = np.random.default_rng(seed)
    random_chords = [
        frozenset(rng.choice(_PITCH_CLASS_COUNT, len(chord), replace=False).tolist())
        for chord in generated_chords
    ]
    chords_by_label = {
        "written from random vectors": generated_chords,
        "as many random pitch classes": random_chords,
        "Bach, test split": test_chords,
    }
    rows = [
        (label, len(chords), _compute_known_fraction(chords, training_chords))
        for label, chords in chords_by_label.items()
    ]
    return Table("Chords that occur in the training chorales", ("", "chords", "share"), rows)


def _build_panels(
    curves: Mapping[str, _FMeasureCurve], chorale_points: Sequence[CurvePoint]
) -> list[Panel]:
    """Return the paper's figures 2 and 3, and the chorales' learning curve."""
    training_lines = {name.upper(): (curve.epochs, curve.train) for name, curve in curves.items()}
    test_lines = {name.upper(): (curve.epochs, curve.test) for name, curve in curves.items()}
    chorale_epochs = [point.epoch for point in chorale_points]
    known_fractions = [point.metrics[0] for point in chorale_points]
    chorale_lines = {"DTRU": (chorale_epochs, known_fractions)}
    return [
        Panel("Figure 2: training data", "epoch", "F-measure", training_lines),
        Panel("Figure 3: test data", "epoch", "F-measure", test_lines),
        Panel("Chorales: chords that occur in Bach", "epoch", "fraction", chorale_lines),
    ]


def _list_remarks(
    curves: Mapping[str, _FMeasureCurve], last_chorale_point: CurvePoint
) -> list[str]:
    """Return the report's notes: which test curves peak at their end, and on the chorales."""
    remarks = [
        f"{cell_name.upper()}'s test curve was still rising at its last epoch."
        for cell_name, curve in curves.items()
        if curve.test[-1] > max(curve.test[:-1])
    ]
    return [
        *remarks,
        "The jsb data does not distinguish repeated notes from held ones, so repeats are merged.",
        f"The chorales took {last_chorale_point.epoch:.0f} epochs and "
        f"{last_chorale_point.seconds / 60:.1f} minutes.",
    ]


def run_experiment(context: ExperimentContext) -> Reproduction:
    """Train both cells on Piano-midi.de, then train DTRU on `jsb` and generate chorales."""
    piano_corpus = load_corpus("piano-midi", ReadOptions(), context.log)
    chorale_corpus = load_corpus("jsb", ReadOptions(), context.log)
    training_chords = set(_list_corpus_chords(chorale_corpus.train))
    sampling = _choose_chorale_sampling(context)
    measure_piano = partial(compute_f_measures, ("train", "valid", "test"), context.is_quick)
    measure_chorales = partial(_compute_chorale_metrics, training_chords, sampling)

    # All three models are trained before any result is awaited, so that a GPU is never idle.
    with open_measurement_pool(context) as pool:
        piano_runs = {}
        for cell_name, epochs in _PIANO_EPOCHS.items():
            piano_runs[cell_name] = LearningCurve(context, piano_corpus, cell_name, epochs)
            piano_runs[cell_name].train_and_measure(measure_piano, pool)
        chorale_run = LearningCurve(context, chorale_corpus, "dtru", _CHORALE_EPOCHS)
        chorale_run.train_and_measure(measure_chorales, pool)
        curves = {
            cell_name: _FMeasureCurve.from_points(run.wait_for_points())
            for cell_name, run in piano_runs.items()
        }
        chorale_points = chorale_run.wait_for_points()

    pieces = _generate_chorales(
        chorale_run.copy_model(), sampling.final_seeds, sampling.bar_count, context.threads
    )
    test_chords = _list_corpus_chords(chorale_corpus.test)
    chord_table = _build_chord_table(
        _list_generated_chords(pieces), test_chords, training_chords, context.seed
    )
    saved_pieces = pieces[:_SAVED_CHORALE_COUNT]
    return Reproduction(
        context.directory,
        tables=[_build_f_measure_table(curves), chord_table],
        remarks=_list_remarks(curves, chorale_points[-1]),
        panels=_build_panels(curves, chorale_points),
        music={f"chorale-{number}": piece for number, piece in enumerate(saved_pieces, 1)},
    )
