"""The encodings that recall and surprise use: melody tokens, note sequences and chords."""

import numpy as np

from dtrunp.music.piece import Piece
from dtrunp.music.score import Score
from dtrunp.tokenization.chords import ChordSequence
from dtrunp.tokenization.melody import (
    REST_PITCH,
    compute_melody_signature,
    decode_melody,
    encode_melody,
    get_token_pitches,
    transpose_tokens,
)
from dtrunp.tokenization.note_sequence import NoteSequence


def make_score(onsets, pitches, duration=24):
    return Score(np.array(onsets), np.full(len(onsets), duration), np.array(pitches))


def test_melody_tokens_keep_long_gaps_as_rests_and_absorb_short_ones():
    score = make_score([48, 78, 174], [60, 62, 64])
    token_ids = encode_melody(score)
    decoded = decode_melody(token_ids, score)
    assert get_token_pitches(token_ids).tolist() == [60, 62, REST_PITCH, 64]
    assert decoded.onset.tolist() == [48, 78, 174]
    assert decoded.duration.tolist() == [30, 24, 24]


def test_transposed_melody_tokens_stay_in_the_midi_range():
    token_ids = encode_melody(make_score([0, 96], [60, 125]))
    assert get_token_pitches(transpose_tokens(token_ids, 5)).tolist() == [65, REST_PITCH, 118]


def test_a_melody_signature_is_invariant_to_key_and_note_values():
    def compute_signature(onsets, pitches):
        return compute_melody_signature(encode_melody(make_score(onsets, pitches)))

    signature = compute_signature([0, 24, 72], [60, 62, 67])
    assert signature == compute_signature([0, 48, 144], [65, 67, 72])
    assert signature != compute_signature([0, 24, 48], [60, 62, 67])
    assert signature.startswith(compute_signature([0, 24], [60, 62]))


def test_only_higher_pitches_are_legal_within_a_chord():
    sequence = NoteSequence.from_score(make_score([0, 0, 24], [60, 64, 50]))
    assert sequence.compute_legal_mask("pitch", slice(0, 3)).sum(1).tolist() == [128, 67, 128]


def test_a_melody_ends_at_its_third_chord_note():
    onsets = [0, 24, 24, 48, 48, 72, 72, 96, 96]
    sequence = NoteSequence.from_score(make_score(onsets, range(60, 69)))
    assert sequence.monophonic_prefix_length == 7
    assert sequence.extract_melody().score.pitch.tolist() == [60, 61, 63, 65]


def test_the_estimated_next_onset_continues_the_rhythm():
    sequence = NoteSequence.from_score(make_score([0, 36, 48, 96, 132, 144], [60] * 6))
    assert sequence.estimate_next_onset() == 192


def test_chords_include_held_notes_but_not_legato_overlap():
    held_bass, overlapping_third = (0, 2, 48), (0, 1.1, 64)
    piece = Piece.from_notes([held_bass, overlapping_third, (1, 1, 65), (1, 1, 69)])
    chords = ChordSequence.from_piece(piece)
    assert chords.list_pitch_classes() == [[0, 4], [0, 5, 9]]
    assert chords.bass_pitch_classes.tolist() == [0, 0]
