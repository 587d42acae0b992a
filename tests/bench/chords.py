"""Chord surprise at Bach's cadences, and against listeners' ratings.

python -m tests.bench.chords
"""

import json
from collections.abc import Sequence

import numpy as np

import dtrunp
from dtrunp.arrays import Array
from dtrunp.music.piece import Piece
from dtrunp.tokenization.chords import ChordSequence

from ..support.midi import list_notes, make_piece
from .timing import get_data_directory

_CHORD_QUARTERS = 2
_RATED_CHORD_INDEX = 5
_C3_PITCH = 48

# In semitones above the tonic.
_MINOR_THIRD = 3
_MAJOR_THIRD = 4
_DOMINANT = 7
_MAJOR_TONIC_TRIAD = (0, 4, 7)
_SUBMEDIANT_TRIAD_IN_MAJOR = (9, 12, 16)
_SUBMEDIANT_TRIAD_IN_MINOR = (8, 12, 15)


def make_chord_piece(chords: Sequence[Sequence[int]]) -> Piece:
    """Return a piece of block chords, each of which is given as MIDI pitches."""
    notes = [
        (index * _CHORD_QUARTERS, _CHORD_QUARTERS, pitch)
        for index, chord in enumerate(chords)
        for pitch in chord
    ]
    piece: Piece = make_piece(notes)
    return piece


def _compute_chord_bits(pieces: list[Piece], corpus: list[Piece] | None = None) -> list[Array]:
    """Return each chord's information content in each piece, by default from the shipped model."""
    result = dtrunp.surprise(pieces, by="chord", corpus=corpus)
    return [file.columns["information_content"] for file in result.files]


def _replace_final_chord(piece: Piece, pitches: list[int]) -> Piece:
    """Return `piece` up to its last onset, followed by a chord of `pitches`."""
    notes = list_notes(piece)
    final_onset, _, _ = notes[-1]
    earlier_notes = [
        (onset, min(duration, final_onset - onset), pitch)
        for onset, duration, pitch in notes
        if onset < final_onset
    ]
    final_notes = [(final_onset, _CHORD_QUARTERS, pitch) for pitch in pitches]
    new_piece: Piece = make_piece(earlier_notes + final_notes)
    return new_piece


def is_deceptive_cadence_more_surprising(piece: Piece) -> bool | None:
    """Return whether ending on the submediant is more surprising than ending on the tonic.

    Return None unless the piece ends on a major triad in root position, after a dominant bass.
    """
    chords = ChordSequence.from_piece(piece)
    tonic = int(chords.bass_pitch_classes[-1])
    final_degrees = {(pitch_class - tonic) % 12 for pitch_class in chords.list_pitch_classes()[-1]}
    previous_bass_degree = (chords.bass_pitch_classes[-2] - tonic) % 12
    if final_degrees != set(_MAJOR_TONIC_TRIAD) or previous_bass_degree != _DOMINANT:
        return None
    degree_counts = np.bincount((piece.notes["pitch"] - tonic) % 12, minlength=12)
    is_minor = degree_counts[_MINOR_THIRD] > degree_counts[_MAJOR_THIRD]
    submediant_triad = _SUBMEDIANT_TRIAD_IN_MINOR if is_minor else _SUBMEDIANT_TRIAD_IN_MAJOR
    variants = [
        _replace_final_chord(piece, [_C3_PITCH + tonic + degree for degree in triad])
        for triad in (_MAJOR_TONIC_TRIAD, submediant_triad)
    ]
    perfect_bits, deceptive_bits = _compute_chord_bits(variants)
    return bool(deceptive_bits[-1] > perfect_bits[-1])


def print_cadence_results() -> None:
    """Print how often a deceptive ending is the more surprising, in the held-out chorales."""
    directory = get_data_directory("jsb-midi")
    paths = sorted([*directory.glob("test/*.mid"), *directory.glob("valid/*.mid")])
    outcomes = [is_deceptive_cadence_more_surprising(dtrunp.read(path)) for path in paths]
    scored_outcomes = [outcome for outcome in outcomes if outcome is not None]
    print(f"deceptive surprises more: {np.mean(scored_outcomes):.3f} of {len(scored_outcomes)}")


def print_rating_correlations() -> None:
    """Train on Billboard songs, and print Pearson's r with listeners for ours and for `hvr`."""
    directory = get_data_directory("chords")
    songs = json.loads((directory / "billboard.json").read_bytes())
    excerpts = json.loads((directory / "rated.json").read_bytes())
    bits_by_excerpt = _compute_chord_bits(
        [make_chord_piece(excerpt["chords"]) for excerpt in excerpts],
        corpus=[make_chord_piece(song) for song in songs],
    )
    ratings = [excerpt["rating"] for excerpt in excerpts]
    our_bits = [bits[_RATED_CHORD_INDEX] for bits in bits_by_excerpt]
    hvr_bits = [excerpt["hvr"] for excerpt in excerpts]
    _, our_correlation, hvr_correlation = np.corrcoef([ratings, our_bits, hvr_bits])[0]
    print(f"r with listeners: ours {our_correlation:.3f}, hvr {hvr_correlation:.3f}")


if __name__ == "__main__":
    print_cadence_results()
    print_rating_correlations()
