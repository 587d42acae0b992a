"""One stimulus's probabilities, information contents and entropies, from its predictions.

A *target* is a predicted attribute of a note: "pitch", "onset" or "duration".
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..arrays import Array, compute_entropy
from ..errors import require_choice
from ..models.predictor import Predictor
from ..music.piece import Piece
from ..music.pulse import find_chord_start_indices
from ..music.score import MIDI_PITCH_COUNT
from ..music.time import TICKS_PER_QUARTER
from ..tokenization.chords import ChordSequence
from ..tokenization.note_sequence import (
    IDYOM_TICKS_PER_QUARTER,
    MAX_TIME_TOKEN,
    OPENING_CHORD_NOTE_COUNT,
    TARGET_VOCABULARY_SIZES,
    NoteSequence,
)
from .stimulus import Stimulus, resolve_next_onset

if TYPE_CHECKING:
    from ..models.chord_predictor import ChordPredictor

# The last time token stands for all times of `MAX_TIME_TOKEN` ticks or more. Its probability is
# divided among them by a geometric distribution, which stops at each tick with this probability.
_TAIL_STOP_PROBABILITY = 1 / (8 * TICKS_PER_QUARTER)
_TAIL_ENTROPY_BITS = (
    float(compute_entropy(np.array([_TAIL_STOP_PROBABILITY, 1 - _TAIL_STOP_PROBABILITY])))
    / _TAIL_STOP_PROBABILITY
)


@dataclass(frozen=True)
class PieceSurprise:
    """The values of one stimulus, in the result of `surprise`.

    By note, `columns` has a row for each pitched note, in the order of `piece.notes`:

    - `note`: The note's number, counting from 1.
    - `onset`, `length`: Its unquantised onset and duration, in quarters.
    - `seconds`: Its onset in seconds.
    - `pitch`: Its MIDI pitch.
    - `doubled`: Whether an earlier row has the same pitch and quantised onset. If so, this row
      repeats that row's values.
    - `pitch_probability`, `pitch_information_content`, `pitch_entropy`: The probability of its
      pitch, the negative log of that in bits, and the entropy of the prediction in bits.
    - `onset_probability`, `onset_information_content`, `onset_entropy`: The same for the time since
      the previous onset. The PPM methods add `duration_` columns if they predict durations.
    - `melody`: Whether it was scored as part of a melody.

    By chord, it has a row for each chord:

    - `chord`: The chord's number, counting from 1.
    - `onset`, `seconds`: Its onset in quarters and in seconds.
    - `bass`: The pitch class of its lowest note, where C is 0.
    - `pitch_classes`: Its pitch classes as a string, such as "0 4 7".
    - `probability`, `information_content`, `entropy`: As for a pitch, but over all 24,576 chords.

    Attributes:
        path: The stimulus's file. For music that has no file, its name or "piece N".
        piece: The stimulus as it was read, with the notes that were scored.
        columns: One-dimensional arrays of equal length, by the names above.
        left_out: The names of the corpus pieces that were excluded from this stimulus's training
            data, because they match it or another stimulus in its fold.
        pitch_distributions: (notes, 128) each note's predicted probability of each MIDI pitch. It
            is None unless `distributions` was True.
        next_pitch: (128,) the probability of each MIDI pitch for one more note after the last. It
            is None unless `next_note` or `next_onset` was given.
        next_onset: The onset that `next_pitch` assumes, in the file's quarters, or None likewise.
        details: For the PPM methods, (notes,) arrays of each model's context order and weight, by
            names that start with the target.
        alphabets: For the method "idyom", a pair for each target: the (values,) alphabet, as MIDI
            pitches or in IDyOM's 24ths of a quarter, and the (notes, values) distributions over it.
            It is empty for other methods.
    """

    path: Path
    piece: Piece
    columns: dict[str, Array]
    left_out: list[str]
    pitch_distributions: Array | None = None
    next_pitch: Array | None = None
    next_onset: float | None = None
    details: dict[str, Array] = field(default_factory=dict)
    alphabets: dict[str, tuple[Array, Array]] = field(default_factory=dict)

    def mean(self, target: str = "pitch") -> float:
        """Return the mean information content, in bits per note or per chord.

        A doubled note counts once. The first note's onset is excluded, because it is given and not
        predicted, except by the method "idyom".

        Args:
            target: "pitch", "onset" or, if it was predicted, "duration". It is ignored by chord.

        Returns:
            The mean, or 0 if no value is left to average.
        """
        if "chord" in self.columns:
            return float(self.columns["information_content"].mean())
        suffix = "_information_content"
        targets = [name for name in ("pitch", "onset", "duration") if name + suffix in self.columns]
        require_choice("`target`", target, tuple(targets))
        bits = self.columns[target + suffix][~self.columns["doubled"]]
        is_idyom = bool(self.alphabets)
        if target == "onset" and not is_idyom:
            bits = bits[1:]
        return float(bits.sum() / max(len(bits), 1))

    @property
    def scored_as(self) -> str:
        """How the piece was scored: "melody", "chords" or "melody, then chords from note N".

        A piece that opens with a chord is "chords", although its first two notes are scored as a
        melody, because the chord is not known before them.
        """
        is_melody_note = self.columns.get("melody")
        if is_melody_note is None:
            return "chords"
        if is_melody_note.all():
            return "melody"
        if is_melody_note[~self.columns["doubled"]].sum() == OPENING_CHORD_NOTE_COUNT:
            return "chords"
        return f"melody, then chords from note {is_melody_note.argmin() + 1}"


class ExtraOutputs(NamedTuple):
    """The optional outputs that a call requests. `surprise` documents the fields."""

    next_note: bool
    next_onset: float | None
    distributions: bool


class _SequencePredictions(NamedTuple):
    """The predictions for a note sequence, with one row for each quantised note."""

    metrics: dict[str, Array]  # by column name, such as "pitch_entropy"
    details: dict[str, Array]  # the predictor's other outputs, such as PPM's orders
    distributions: dict[str, Array]  # by target, for the retained targets only
    last_pitch_distribution: Array  # (1, tokens), for the probe note if there is one


def score_notes(
    stimulus: Stimulus, predictor: Predictor, left_out: list[str], extra_outputs: ExtraOutputs
) -> PieceSurprise:
    """Return the values of each note of `stimulus`, then let `predictor` learn from it.

    `left_out` names the corpus pieces that `predictor` was trained without.
    """
    piece = stimulus.piece
    sequence = stimulus.sequence
    assert isinstance(sequence, NoteSequence)
    next_onset = None
    if extra_outputs.next_note:
        next_onset = resolve_next_onset(stimulus, extra_outputs.next_onset)

    # Distributions are large, so only those that are returned are retained.
    retained_targets = {"pitch"} if extra_outputs.distributions else set()
    if sequence.has_unclipped_times:  # the method "idyom" returns them all, in `alphabets`
        retained_targets = set(TARGET_VOCABULARY_SIZES)
    probe_tick = None if next_onset is None else next_onset.tick
    predictions = _predict_sequence(predictor, sequence, probe_tick, retained_targets)
    predictor.update_long_term_model(sequence)

    rows = _find_sequence_rows(piece, sequence)
    pitch_alphabet = predictor.get_alphabet("pitch")
    pitch_distributions = None
    if extra_outputs.distributions:
        note_distributions = predictions.distributions["pitch"][rows]
        pitch_distributions = _expand_to_midi_pitches(note_distributions, pitch_alphabet)
    next_pitch = None
    if next_onset is not None:
        next_pitch = _expand_to_midi_pitches(predictions.last_pitch_distribution, pitch_alphabet)[0]
    return PieceSurprise(
        path=stimulus.path,
        piece=piece,
        columns=_build_note_columns(piece, sequence, rows, predictions.metrics),
        left_out=left_out,
        pitch_distributions=pitch_distributions,
        next_pitch=next_pitch,
        next_onset=None if next_onset is None else next_onset.quarters,
        details={name: values[rows] for name, values in predictions.details.items()},
        alphabets=_build_idyom_alphabets(predictor, predictions.distributions, rows),
    )


def _predict_sequence(
    predictor: Predictor, sequence: NoteSequence, probe_tick: int | None, retained_targets: set[str]
) -> _SequencePredictions:
    """Run `predictor` over `sequence`, reducing each block of distributions to its metrics.

    With `probe_tick`, a dummy note is appended at that tick to obtain the next note's pitch
    distribution. It has no row in the other results.

    The metrics are probability, information content and entropy. Full distributions are kept only
    for `retained_targets`, where a target is "pitch", "onset" or "duration".
    """
    scored_sequence = sequence if probe_tick is None else sequence.append_probe_note(probe_tick)
    metric_blocks = defaultdict[str, list[Array]](list)
    detail_blocks = defaultdict[str, list[Array]](list)
    distribution_blocks = defaultdict[str, list[Array]](list)
    last_pitch_distribution = np.empty(0)
    start = 0
    for block in predictor.score_sequence(scored_sequence):
        last_pitch_distribution = block["pitch"][-1:]
        note_count = min(len(block["pitch"]), len(sequence) - start)  # excludes the probe note
        for name, block_values in block.items():
            if name not in TARGET_VOCABULARY_SIZES:
                detail_blocks[name].append(block_values[:note_count])
                continue
            target = name
            distributions = block_values[:note_count]
            true_values = sequence.get_target_values(target)[start : start + note_count]
            alphabet = predictor.get_alphabet(target)
            metrics = _compute_metrics(target, distributions, true_values, alphabet)
            for metric_name, column in metrics.items():
                metric_blocks[f"{target}_{metric_name}"].append(column)
            if target in retained_targets:
                distribution_blocks[target].append(distributions)
        start += note_count
    return _SequencePredictions(
        metrics=_concatenate_blocks(metric_blocks),
        details=_concatenate_blocks(detail_blocks),
        distributions=_concatenate_blocks(distribution_blocks),
        last_pitch_distribution=last_pitch_distribution,
    )


def _concatenate_blocks(blocks_by_name: dict[str, list[Array]]) -> dict[str, Array]:
    return {name: np.concatenate(blocks) for name, blocks in blocks_by_name.items()}


def _compute_metrics(
    target: str, distributions: Array, true_values: Array, alphabet: Array | None
) -> dict[str, Array]:
    """Return each note's probability, and its information content and entropy in bits.

    `distributions` is (notes, tokens), and `true_values` has each note's MIDI pitch or ticks.
    `alphabet` has the sorted value of each token. If it is None, a token is its own value, and the
    last time token is expanded into a geometric tail.
    """
    if alphabet is None:
        token_ids = np.minimum(true_values, MAX_TIME_TOKEN)
    else:
        token_ids = alphabet.searchsorted(true_values)
    probabilities = distributions[np.arange(len(distributions)), token_ids]
    information_content = _compute_information_content(probabilities)
    entropy = compute_entropy(distributions)

    if target != "pitch" and alphabet is None:
        excess_ticks = true_values - MAX_TIME_TOKEN
        log_stop = math.log2(_TAIL_STOP_PROBABILITY)
        log_continue = math.log2(1 - _TAIL_STOP_PROBABILITY)
        tail_log_probabilities = log_stop + excess_ticks * log_continue
        information_content -= np.where(excess_ticks >= 0, tail_log_probabilities, 0.0)
        entropy += distributions[:, -1] * _TAIL_ENTROPY_BITS
    return {
        "probability": 2**-information_content,
        "information_content": information_content,
        "entropy": entropy,
    }


def _compute_information_content(probabilities: Array) -> Array:
    """Return -log2(probabilities). Unlike negation, subtraction gives 0.0 and not -0.0 for 1."""
    return np.asarray(0.0 - np.log2(probabilities))


def _find_sequence_rows(piece: Piece, sequence: NoteSequence) -> Array:
    """Return the index in `sequence` of each note of `piece`.

    Quantisation merges notes that have the same pitch and tick, so those share an index.
    """
    if sequence.grid_alignment is None:  # the method "idyom" keeps every note, in order
        return np.arange(len(sequence))
    note_keys = sequence.grid_alignment.onset * MIDI_PITCH_COUNT + piece.notes["pitch"]
    return np.asarray(np.searchsorted(sequence.score.onset_pitch_keys, note_keys))


def _build_note_columns(
    piece: Piece, sequence: NoteSequence, rows: Array, metrics: dict[str, Array]
) -> dict[str, Array]:
    """Return the output columns. `rows` maps the notes of `piece` to `sequence` and `metrics`."""
    notes = piece.notes
    _, first_occurrences = np.unique(rows, return_index=True)
    is_doubled = np.ones(len(rows), bool)
    is_doubled[first_occurrences] = False
    return {
        "note": np.arange(1, len(notes) + 1),
        "onset": notes["onset"],
        "seconds": piece.convert_to_seconds(notes["onset"]),
        "pitch": notes["pitch"],
        "length": notes["length"],
        "doubled": is_doubled,
        **{name: values[rows] for name, values in metrics.items()},
        "melody": rows < sequence.monophonic_prefix_length,
    }


def _expand_to_midi_pitches(distributions: Array, alphabet: Array | None) -> Array:
    """Return (notes, 128) probabilities, which are 0 outside `alphabet` if there is one.

    `alphabet` has the MIDI pitch of each column of `distributions`.
    """
    expanded = np.zeros((len(distributions), MIDI_PITCH_COUNT))
    pitches = slice(None) if alphabet is None else alphabet
    expanded[:, pitches] = distributions
    return expanded


def _build_idyom_alphabets(
    predictor: Predictor, distributions: dict[str, Array], rows: Array
) -> dict[str, tuple[Array, Array]]:
    """Return each target's alphabet in IDyOM's units, and the `rows` of its distributions.

    The result is empty unless `predictor` has alphabets, as only that of "idyom" does.
    """
    alphabets = {}
    for target, target_distributions in distributions.items():
        alphabet = predictor.get_alphabet(target)
        if alphabet is None:
            continue
        if target != "pitch":
            alphabet = alphabet * IDYOM_TICKS_PER_QUARTER // TICKS_PER_QUARTER
        alphabets[target] = (alphabet, target_distributions[rows])
    return alphabets


def score_chords(
    stimulus: Stimulus, predictor: "ChordPredictor", left_out: list[str]
) -> PieceSurprise:
    """Return the values of each chord of `stimulus`.

    `left_out` names the corpus pieces that `predictor` was trained without.
    """
    piece = stimulus.piece
    chords = stimulus.sequence
    assert isinstance(chords, ChordSequence)
    probability_blocks = []
    entropy_blocks = []
    start = 0
    for distributions in predictor.score_sequence(chords):
        chord_count = len(distributions)
        true_codes = chords.codes[start : start + chord_count]
        probability_blocks.append(distributions[np.arange(chord_count), true_codes])
        entropy_blocks.append(compute_entropy(distributions))
        start += chord_count

    probabilities = np.concatenate(probability_blocks, dtype=float)
    onsets = piece.notes["onset"][find_chord_start_indices(piece)]
    labels = [" ".join(map(str, pitch_classes)) for pitch_classes in chords.list_pitch_classes()]
    columns = {
        "chord": np.arange(1, len(chords) + 1),
        "onset": onsets,
        "seconds": piece.convert_to_seconds(onsets),
        "bass": chords.bass_pitch_classes,
        "pitch_classes": np.array(labels, object),
        "probability": probabilities,
        "information_content": _compute_information_content(probabilities),
        "entropy": np.concatenate(entropy_blocks, dtype=float),
    }
    return PieceSurprise(stimulus.path, piece, columns, left_out)
