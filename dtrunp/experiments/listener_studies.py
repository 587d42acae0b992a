"""Correlating a model's melodic expectations with listeners' responses in four studies.

The stimuli, the responses and IDyOM's predictions are those that Lissenko, Rocamora and
Anglada-Tort stored. `directory` is always the root of their data.
"""

import csv
import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..arrays import Array

_PITCH_CLASS_COUNT = 12
_LETTER_PITCH_CLASSES = {"C": 0, "D": 2, "E": 4, "F": 5, "G": 7, "A": 9, "B": 11}
_MIN_PROBABILITY = 1e-9
_CONTINUATION_PITCH_OFFSET = 53  # converts Cuddy and Lunney's tone numbers to MIDI pitches


class StimulusPrediction(NamedTuple):
    """A model's predictions for one stimulus.

    Attributes:
        information_contents: (notes,) that of each note's pitch.
        next_pitch_probabilities: (128,) the probability of each MIDI pitch after the last note. It
            may be empty in a study that does not use it.
    """

    information_contents: Array
    next_pitch_probabilities: Array


Predictions = Mapping[str, StimulusPrediction]  # by the stimulus's name in the response files
_Pairs = list[tuple[float, float]]  # (the listeners' measure, the model's measure)


def _read_responses(directory: Path, name: str) -> list[dict[str, str]]:
    """Return the rows of the listeners' response file `name`, each keyed by column name."""
    text = (directory / "human" / f"{name}.csv").read_text("utf-8-sig")
    return list(csv.DictReader(text.splitlines()))


def _parse_note_name(name: str) -> int | None:
    """Return the MIDI pitch of a name such as "F#4" or "Bb3", or None if it is not a note name."""
    letter = name[:1]
    octave = name[-1:]
    if letter not in _LETTER_PITCH_CLASSES or not octave.isdecimal():
        return None
    alteration = name.count("#") - name.count("b")
    return _LETTER_PITCH_CLASSES[letter] + alteration + _PITCH_CLASS_COUNT * (int(octave) + 1)


def _compute_log_probability(prediction: StimulusPrediction, next_pitch: int) -> float:
    return float(np.log(max(prediction.next_pitch_probabilities[next_pitch], _MIN_PROBABILITY)))


def _pair_cuddy_lunney(directory: Path, predictions: Predictions) -> _Pairs:
    """Pair the mean rating of each continuation of an interval with its log probability."""
    pairs = []
    for row in _read_responses(directory, "cuddy_lunney"):
        mean_rating = (float(row["Trained_M"]) + float(row["Untrained_M"])) / 2
        prediction = predictions[f"{row['Interval_Type']}_{row['Direction']}"]
        next_pitch = _CONTINUATION_PITCH_OFFSET + int(row["Continuation_Tone"])
        pairs.append((mean_rating, _compute_log_probability(prediction, next_pitch)))
    return pairs


def _pair_schellenberg(directory: Path, predictions: Predictions) -> _Pairs:
    """Pair the rating of each continuation of a fragment with its log probability."""
    pairs = []
    for row in _read_responses(directory, "schellenberg"):
        prediction = predictions[row["Fragment"]]
        log_probability = _compute_log_probability(prediction, int(row["MIDI_Number"]))
        pairs.append((float(row["Value"]), log_probability))
    return pairs


def _pair_fogel(directory: Path, predictions: Predictions) -> _Pairs:
    """Pair the frequency with which each pitch class was sung next with its probability.

    Octaves are ignored, because each participant sang in their own register.
    """
    sung_counts: dict[str, Counter[int]] = {}
    for row in _read_responses(directory, "fogel_human_data"):
        stimulus = row["code"]
        pitch = _parse_note_name(row["noteOctave"])
        if pitch is not None and stimulus in predictions:
            sung_counts.setdefault(stimulus, Counter())[pitch % _PITCH_CLASS_COUNT] += 1
    pairs = []
    for stimulus, counts in sung_counts.items():
        probabilities = predictions[stimulus].next_pitch_probabilities
        for pitch_class in range(_PITCH_CLASS_COUNT):
            frequency = counts[pitch_class] / counts.total()
            pairs.append((frequency, probabilities[pitch_class::_PITCH_CLASS_COUNT].sum()))
    return pairs


def _pair_manzara(directory: Path, predictions: Predictions) -> _Pairs:
    """Pair the listeners' information content for each note with the model's."""
    pairs = []
    for row in _read_responses(directory, "manzara"):
        model_bits = predictions[row["stimulus"]].information_contents[int(row["note_index"])]
        pairs.append((float(row["information_content_bits"]), model_bits))
    return pairs


_PAIRING_FUNCTIONS = {
    "cuddy_lunney": _pair_cuddy_lunney,
    "schellenberg": _pair_schellenberg,
    "fogel": _pair_fogel,
    "manzara": _pair_manzara,
}
STUDY_NAMES = tuple(_PAIRING_FUNCTIONS)


def compute_correlation(directory: Path, study_name: str, predictions: Predictions) -> float:
    """Return Pearson's r between a study's responses and a model's predictions."""
    pairs = _PAIRING_FUNCTIONS[study_name](directory, predictions)
    return float(np.corrcoef(np.transpose(pairs))[0, 1])


def load_idyom_predictions(directory: Path, study_name: str) -> Predictions:
    """Return IDyOM's stored predictions for a study's stimuli."""
    stored = json.loads((directory / "idyom-predictions" / f"{study_name}.json").read_bytes())
    return {
        stimulus: StimulusPrediction(
            information_contents=np.array(fields["ics"]),
            next_pitch_probabilities=np.array(fields.get("last_note_probs", [])),
        )
        for stimulus, fields in stored.items()
    }
