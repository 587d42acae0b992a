"""Melody tokens, which the recall memory stores: a pitch or a rest, together with its duration.

A token id is `duration_ticks * 129 + pitch`, where a rest has the pitch `REST_PITCH`.
"""

import numpy as np

from ..arrays import Array
from ..music.score import Score
from ..music.time import TICKS_PER_QUARTER

REST_PITCH = 128
_PITCH_RADIX = REST_PITCH + 1
_MAX_DURATION_TICKS = 16 * TICKS_PER_QUARTER
_TOP_OCTAVE_START = 128 - 12
MELODY_VOCABULARY_SIZE = (_MAX_DURATION_TICKS + 1) * _PITCH_RADIX


def encode_melody(score: Score, min_rest_ticks: int = TICKS_PER_QUARTER // 4) -> Array:
    """Return the melody tokens of a monophonic score.

    Durations are rounded up to a multiple of `min_rest_ticks`, and a shorter gap than that is added
    to the preceding note. Time beyond the longest duration that a token can hold becomes rests.
    """
    inter_onset_intervals = np.diff(score.onset, append=score.onset[-1] + score.duration[-1])
    rounded_durations = -(-score.duration // min_rest_ticks) * min_rest_ticks
    has_rest = inter_onset_intervals - rounded_durations >= min_rest_ticks
    durations = np.where(has_rest, rounded_durations, inter_onset_intervals)
    durations = np.minimum(durations, _MAX_DURATION_TICKS)
    rest_durations = inter_onset_intervals - durations
    token_ids = []
    for pitch, duration, rest_duration in zip(
        score.pitch.tolist(), durations.tolist(), rest_durations.tolist(), strict=True
    ):
        token_ids.append(duration * _PITCH_RADIX + pitch)
        for remaining_ticks in range(rest_duration, 0, -_MAX_DURATION_TICKS):
            token_ids.append(min(remaining_ticks, _MAX_DURATION_TICKS) * _PITCH_RADIX + REST_PITCH)
    return np.array(token_ids, np.int64)


def get_token_pitches(token_ids: Array) -> Array:
    """Return each token's MIDI pitch, or `REST_PITCH`."""
    return token_ids % _PITCH_RADIX


def transpose_tokens(token_ids: Array, semitones: int) -> Array:
    """Return transposed tokens. Pitches that leave the MIDI range move back into it by octaves."""
    pitches = get_token_pitches(token_ids)
    transposed = pitches + semitones
    in_bottom_octave = transposed % 12
    in_top_octave = _TOP_OCTAVE_START + (transposed - _TOP_OCTAVE_START) % 12
    transposed = np.clip(transposed, in_bottom_octave, in_top_octave)
    return np.where(pitches == REST_PITCH, token_ids, token_ids - pitches + transposed)


def decode_melody_notes(token_ids: Array) -> tuple[Array, Array, Array]:
    """Return the onsets (in ticks from 0), durations and pitches of the notes, omitting rests."""
    durations, pitches = np.divmod(token_ids, _PITCH_RADIX)
    onsets = np.cumsum(durations) - durations
    is_note = pitches != REST_PITCH
    return onsets[is_note], durations[is_note], pitches[is_note]


def compute_melody_signature(token_ids: Array) -> bytes:
    """Return bytes that identify a melody regardless of its key, note values and articulation.

    They hold the pitch intervals, and the inter-onset intervals relative to the first. So the
    signature of a melody's opening is a prefix of the signature of the whole melody.
    """
    onsets, _, pitches = decode_melody_notes(token_ids)
    inter_onset_intervals = np.diff(onsets)
    relative_intervals = inter_onset_intervals / inter_onset_intervals[:1]
    return bytes(np.column_stack([np.diff(pitches), relative_intervals]).tobytes())


def decode_melody(token_ids: Array, reference: Score) -> Score:
    """Return the tokens as a score with the first onset and the bars of `reference`."""
    onsets, durations, pitches = decode_melody_notes(token_ids)
    return Score(reference.onset[0] + onsets, durations, pitches, reference.bars)
