"""A file's surprise as a table with IDyOM's column names, column order and units."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array
from ..music.piece import Piece
from ..music.time import COMMON_TIME, DEFAULT_TEMPO, TICKS_PER_QUARTER
from ..tokenization.note_sequence import IDYOM_TICKS_PER_QUARTER, NoteSequence
from ..viewpoints.viewpoints import Viewpoint
from .table_formats import Columns
from .text import escape_surrogates

if TYPE_CHECKING:
    from ..expectation.note_statistics import PieceSurprise

_IDYOM_TARGET_NAMES = {"pitch": "cpitch", "onset": "onset", "duration": "dur"}
_METRICS = ("probability", "information_content", "entropy")
_DEFAULT_VIEWPOINTS = ("pitch", "onset")
_EXTRA_COLUMNS = ("seconds", "doubled", "melody")  # ours, appended after IDyOM's
_MAJOR_MODE = 0
_MINOR_MODE = 9


def build_idyom_table(
    scored_file: "PieceSurprise", melody_id: int, viewpoints: Sequence[str]
) -> Columns:
    """Return one row per note of `scored_file`, laid out as IDyOM's output is.

    The overall probability, information content and entropy cover the targets that `viewpoints`
    predict or, if there are no viewpoints, pitch and onset.
    """
    table: Columns = {
        "dataset.id": 0,
        "melody.id": melody_id,
        "note.id": scored_file.columns["note"],
        "melody.name": escape_surrogates(scored_file.path.stem),
    }
    # Only the method "idyom" has alphabets, and it reads a chord as a run of notes, as IDyOM does.
    table |= _build_event_columns(scored_file.piece, chords_as_runs=bool(scored_file.alphabets))
    for target in _IDYOM_TARGET_NAMES:
        if f"{target}_entropy" in scored_file.columns:
            table |= _build_target_columns(scored_file, target)
    targets = sorted({Viewpoint(name).target for name in viewpoints or _DEFAULT_VIEWPOINTS})
    table |= _build_joint_columns(scored_file, targets)
    table |= {name: scored_file.columns[name] for name in _EXTRA_COLUMNS}
    return table


def _get_values_at_notes(
    piece: Piece, change_times: ArrayLike, values: Sequence[Any], default: Any
) -> Array:
    """Return, for each note, the value in force at its onset, as an object array.

    `values[i]` applies from quarter `change_times[i]` on, and `default` before the first.
    """
    change_counts = np.searchsorted(change_times, piece.notes["onset"], "right")
    return np.array([default, *values], object)[change_counts]


def _build_event_columns(piece: Piece, chords_as_runs: bool) -> Columns:
    """Return IDyOM's basic viewpoints (note attributes), as IDyOM would import them from MIDI.

    Each column has one value per note, or one for all. Times are in IDyOM's ticks, and None stands
    for NA. `chords_as_runs` reads a chord as a sequence of notes, as IDyOM does.
    """
    score = NoteSequence.import_like_idyom(piece, min_interval=1 if chords_as_runs else 0).score
    onsets = score.onset * IDYOM_TICKS_PER_QUARTER // TICKS_PER_QUARTER
    durations = score.duration * IDYOM_TICKS_PER_QUARTER // TICKS_PER_QUARTER
    inter_onset_intervals = np.diff(onsets, prepend=onsets[0])
    previous_durations = np.r_[0, durations[:-1]]

    # In notation, a pickup's short bar is not a metre of its own.
    metres = piece.metres[1:] if piece.pickup and piece.is_notation else piece.metres
    metre_times = [metre.start if index else 0 for index, metre in enumerate(metres)]
    bar_lengths = [round(metre.bar_quarters * IDYOM_TICKS_PER_QUARTER) for metre in metres]
    default_bar_length = round(COMMON_TIME.bar_quarters * IDYOM_TICKS_PER_QUARTER)
    beat_counts = [metre.beats for metre in metres]
    tempos = piece.tempos["microseconds"].round().astype(int).tolist()
    key_times = [key.start for key in piece.keys]
    modes = [_MINOR_MODE if key.minor else _MAJOR_MODE for key in piece.keys]
    sharp_counts = [key.sharps for key in piece.keys]

    return {
        "vertint12": None,
        "articulation": 0,
        "comma": 0,
        "voice": piece.notes["track"] + 1,
        "ornament": 0,
        "dyn": None,
        "phrase": 0,
        "bioi": inter_onset_intervals,
        "deltast": inter_onset_intervals - previous_durations,  # the rest before the note
        "accidental": None,
        "mpitch": None,
        "cpitch": score.pitch,
        "barlength": _get_values_at_notes(piece, metre_times, bar_lengths, default_bar_length),
        "pulses": _get_values_at_notes(piece, metre_times, beat_counts, COMMON_TIME.beats),
        "tempo": _get_values_at_notes(piece, piece.tempos["start"], tempos, DEFAULT_TEMPO),
        "mode": _get_values_at_notes(piece, key_times, modes, None),
        "keysig": _get_values_at_notes(piece, key_times, sharp_counts, None),
        "dur": durations,
        "onset": onsets,
    }


def _build_target_columns(scored_file: "PieceSurprise", target: str) -> Columns:
    """Return the columns of one predicted attribute, such as "cpitch.entropy" for "pitch".

    They are PPM's orders and weights, the three metrics, and each symbol's probability, if the
    distributions were kept.
    """
    prefix = _IDYOM_TARGET_NAMES[target]
    columns: Columns = {}
    for name, values in scored_file.details.items():
        if name.startswith(target):
            columns[prefix + name.removeprefix(target)] = values
    for metric in _METRICS:
        columns[f"{prefix}.{metric.replace('_', '.')}"] = scored_file.columns[f"{target}_{metric}"]

    if target in scored_file.alphabets:
        alphabet, distributions = scored_file.alphabets[target]
        for symbol, probabilities in zip(alphabet, distributions.T, strict=True):
            columns[f"{prefix}.{symbol}"] = probabilities
    elif target == "pitch" and scored_file.pitch_distributions is not None:
        for pitch, probabilities in enumerate(scored_file.pitch_distributions.T):
            columns[f"{prefix}.{pitch}"] = probabilities
    return columns


def _compute_information_gain(distributions: Array) -> Array:
    """Return KL(row t || row t + 1) in bits, for consecutive rows of `distributions`."""
    previous = distributions[:-1]
    return np.asarray((previous * np.log2(previous / distributions[1:])).sum(1))


def _build_joint_columns(scored_file: "PieceSurprise", targets: list[str]) -> Columns:
    """Return each note's joint probability, information content and entropy over `targets`.

    `targets` are predicted attributes, such as "pitch", whose distributions are multiplied. If
    `scored_file` has alphabets (the method "idyom"), the information gain is added.
    """

    def stack_metric(metric: str) -> Array:
        """Return the (targets, notes) values of `metric`."""
        return np.array([scored_file.columns[f"{target}_{metric}"] for target in targets])

    entropies = stack_metric("entropy")  # (targets, notes)
    columns: Columns = {
        "probability": stack_metric("probability").prod(0),
        "information.content": stack_metric("information_content").sum(0),
        "entropy": entropies.sum(0),
    }
    if not scored_file.alphabets:
        return columns

    # IDyOM's distributions sum to slightly under 1, and it measures their unnormalised product.
    # That scales each target's term by the total mass of the other targets.
    distributions = [scored_file.alphabets[target][1] for target in targets]
    masses = np.array([distribution.sum(1) for distribution in distributions])
    other_masses = masses.prod(0) / masses
    columns["entropy"] = (other_masses * entropies).sum(0)
    target_gains = [_compute_information_gain(distribution) for distribution in distributions]
    gains = (other_masses[:, :-1] * target_gains).sum(0)
    columns["information.gain"] = np.array([None, *gains.tolist()], object)  # NA for the first note
    return columns
