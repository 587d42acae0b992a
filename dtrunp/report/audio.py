"""A small additive synthesizer with a piano-like tone, so that a result can be played as audio."""

import io
import wave
from functools import lru_cache

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..music.piece import Piece
from ..music.score import MIDI_PITCH_COUNT

SAMPLE_RATE = 22_050  # Hz
MAX_AUDIO_HOURS = 3
_SECONDS_PER_HOUR = 3600
_PEAK_AMPLITUDE = 29_000  # of the normalised 16-bit output
_MAX_VELOCITY = 127

_MAX_TONE_SECONDS = 5.0
_ATTACK_SECONDS = 0.004
_RELEASE_SECONDS = 0.12

_A4_PITCH = 69
_A4_FREQUENCY = 440  # Hz
_PARTIAL_COUNT = 7
_INHARMONICITY = 2e-4  # like a stiff string's, the higher partials are slightly sharp
_ROLLOFF_EXPONENT = 1.4  # partial n has the amplitude 1 / n ** this
# A partial decays at the rate _BASE_DECAY_RATE + frequency / _DECAY_FREQUENCY_SCALE per second.
_BASE_DECAY_RATE = 0.7
_DECAY_FREQUENCY_SCALE = 600


@lru_cache(maxsize=MIDI_PITCH_COUNT)
def _synthesize_tone(pitch: int) -> Array:
    """Return the samples of a MIDI pitch held for `_MAX_TONE_SECONDS`. Do not modify them."""
    seconds = np.arange(int(_MAX_TONE_SECONDS * SAMPLE_RATE), dtype=np.float32) / SAMPLE_RATE
    fundamental = _A4_FREQUENCY * 2 ** ((pitch - _A4_PITCH) / 12)
    tone = np.zeros_like(seconds)
    for partial in range(1, _PARTIAL_COUNT + 1):
        frequency = fundamental * partial * (1 + _INHARMONICITY * (partial**2 - 1))
        if frequency < SAMPLE_RATE / 2:  # anything higher would alias
            decay_rate = _BASE_DECAY_RATE + frequency / _DECAY_FREQUENCY_SCALE
            decay = np.exp(-decay_rate * seconds)
            tone += np.sin(2 * np.pi * frequency * seconds) * decay / partial**_ROLLOFF_EXPONENT
    attack = np.minimum(seconds / _ATTACK_SECONDS, 1)
    return np.asarray(tone * attack)


def _synthesize_piece(piece: Piece) -> Array:
    """Return the sum of the tones of the pitched notes, as unnormalised float32 samples.

    Raises `InputError` if the piece lasts longer than `MAX_AUDIO_HOURS`.
    """
    notes = piece.notes
    start_seconds = piece.convert_to_seconds(notes["onset"])
    end_seconds = piece.convert_to_seconds(notes["onset"] + notes["length"])
    total_seconds = end_seconds.max(initial=0)
    if total_seconds > MAX_AUDIO_HOURS * _SECONDS_PER_HOUR:
        raise InputError(
            f"audio is limited to {MAX_AUDIO_HOURS} hours, and this piece lasts "
            f"{total_seconds / _SECONDS_PER_HOUR:.1f}; write a .mid file instead"
        )

    samples = np.zeros(int((total_seconds + 2 * _RELEASE_SECONDS) * SAMPLE_RATE), np.float32)
    for start, end, note in zip(start_seconds, end_seconds, notes, strict=True):
        max_sample_count = int((end - start + _RELEASE_SECONDS) * SAMPLE_RATE)
        tone = _synthesize_tone(int(note["pitch"]))[:max_sample_count]
        samples_left = np.arange(len(tone), 0, -1)
        release = np.minimum(samples_left / (_RELEASE_SECONDS * SAMPLE_RATE), 1)
        gain = (note["velocity"] / _MAX_VELOCITY) ** 2
        offset = int(start * SAMPLE_RATE)
        samples[offset : offset + len(tone)] += tone * release * gain
    return samples


def encode_wav(piece: Piece) -> bytes:
    """Return `piece` as a peak-normalised 16-bit mono WAV file. Drums and pedal are ignored."""
    samples = _synthesize_piece(piece)
    peak = max(abs(samples).max(), 1e-9)  # never 0, even for silence
    frames = (samples * (_PEAK_AMPLITUDE / peak)).astype(np.int16)

    stream = io.BytesIO()
    with wave.open(stream, "wb") as writer:
        writer.setnchannels(1)
        writer.setsampwidth(frames.itemsize)
        writer.setframerate(SAMPLE_RATE)
        writer.writeframes(frames.tobytes())
    return stream.getvalue()
