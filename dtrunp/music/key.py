"""Tonal keys, and key finding by correlation with pitch-class profiles.

The profiles are Temperley's, from the Kostka-Payne corpus. Pitch class 0 is C.
"""

import re
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import InputError

# The weight of each pitch class, counted from the tonic.
_MAJOR_PROFILE = (
    0.748, 0.060, 0.488, 0.082, 0.670, 0.460, 0.096, 0.715, 0.104, 0.366, 0.057, 0.400,
)  # fmt: skip
_MINOR_PROFILE = (
    0.712, 0.084, 0.474, 0.618, 0.049, 0.460, 0.105, 0.747, 0.404, 0.067, 0.133, 0.330,
)  # fmt: skip
_PITCH_CLASS_NAMES = ("C", "Db", "D", "Eb", "E", "F", "F#", "G", "Ab", "A", "Bb", "B")
_MINOR_TONIC_NAMES = {1: "C#", 8: "G#"}  # exceptions: Db minor would have eight flats
_ACCIDENTAL_SEMITONES = {"": 0, "#": 1, "♯": 1, "b": -1, "♭": -1}
_MAJOR_SCALE = (0, 2, 4, 5, 7, 9, 11)
_MINOR_THIRD = 3  # semitones
_MAJOR_THIRD = 4
_FIFTH = 7
_MIN_DIATONIC_FRACTION = 0.9  # of the notes, for a key signature to be trusted


def _build_key_profiles() -> Array:
    """Return (24, 12) standardised profiles: the major keys by tonic, then the minor keys."""
    modes = (_MAJOR_PROFILE, _MINOR_PROFILE)
    profiles = np.array([np.roll(profile, tonic) for profile in modes for tonic in range(12)])
    return np.asarray((profiles - profiles.mean(1, keepdims=True)) / profiles.std(1, keepdims=True))


_KEY_PROFILES = _build_key_profiles()


class Key(NamedTuple):
    """A major or minor key. `tonic` is a pitch class."""

    tonic: int
    minor: bool

    def __str__(self) -> str:
        name = _PITCH_CLASS_NAMES[self.tonic]
        if self.minor:
            return f"{_MINOR_TONIC_NAMES.get(self.tonic, name)} minor"
        return f"{name} major"

    @property
    def relative_major_tonic(self) -> int:
        """The tonic of the major key that has the same key signature."""
        return (self.tonic + (_MINOR_THIRD if self.minor else 0)) % 12

    @property
    def normalising_shift(self) -> int:
        """The transposition, from -6 to 5 semitones, to C major or A minor."""
        return (6 - self.relative_major_tonic) % 12 - 6

    @property
    def tonic_triad(self) -> Array:
        """The pitch classes of the tonic chord: root, third, fifth."""
        third = _MINOR_THIRD if self.minor else _MAJOR_THIRD
        return np.array([(self.tonic + interval) % 12 for interval in (0, third, _FIFTH)])

    def contains_pitches(self, pitches: Array) -> Array:
        """Return a mask of the pitches in the key's major or natural minor scale."""
        return np.isin((pitches - self.relative_major_tonic) % 12, _MAJOR_SCALE)


class KeySignature(NamedTuple):
    """A key signature as a file states it.

    Attributes:
        start: The time at which it takes effect, in quarters.
        sharps: The number of sharps; flats count as negative.
        minor: Whether the mode is minor, or None if the file does not say.
    """

    start: float
    sharps: int
    minor: bool | None

    def __str__(self) -> str:
        count = abs(self.sharps)
        if count == 0:
            return "no sharps or flats"
        accidental = "flat" if self.sharps < 0 else "sharp"
        return f"1 {accidental}" if count == 1 else f"{count} {accidental}s"


def parse_key(text: str) -> Key:
    """Return the key that `text` names, such as "D", "Bb major" or "F#m"."""
    match = re.fullmatch(r"\s*([A-Ga-g])([#♯b♭]?)\s*((?i:major|maj|minor|min)|m|M|)\s*", text)
    if not match:
        raise InputError(f"invalid `key` {text!r}: a key looks like D, Bb major or F#m")
    letter, accidental, mode = match.groups()
    tonic = _PITCH_CLASS_NAMES.index(letter.upper()) + _ACCIDENTAL_SEMITONES[accidental]
    is_minor = mode == "m" or mode.lower().startswith("min")
    return Key(tonic % 12, is_minor)


def estimate_key(pitches: Array, durations: Array, sharps: int | None = None) -> Key:
    """Return the key whose profile best matches the duration-weighted pitch classes.

    If `sharps` gives a key signature that fits the notes, the result is its major or minor key.
    """
    # Pitch classes are relative to the first note, so that ties break alike in every transposition.
    reference_pitch = pitches[0]
    histogram = np.bincount((pitches - reference_pitch) % 12, durations, minlength=12)
    correlations = _KEY_PROFILES @ histogram
    if sharps is not None:
        signature_key = Key(_FIFTH * sharps % 12, minor=False)
        if signature_key.contains_pitches(pitches).mean() > _MIN_DIATONIC_FRACTION:
            major_row = (signature_key.tonic - reference_pitch) % 12
            minor_row = 12 + (major_row - _MINOR_THIRD) % 12
            correlations[[major_row, minor_row]] += np.ptp(correlations)  # outranks the other keys
    mode_index, relative_tonic = divmod(int(correlations.argmax()), 12)
    return Key(int(relative_tonic + reference_pitch) % 12, minor=bool(mode_index))


def estimate_running_tonics(pitches: Array, durations: Array) -> Array:
    """Return, for each note, the tonic estimated from that note and those before it.

    `pitches` are MIDI note numbers, weighted by `durations`. A tonic is a pitch class (C is 0).
    """
    reference_pitch = pitches[0]  # so that ties break alike in every transposition
    weights = np.zeros((len(pitches), 12))
    weights[np.arange(len(pitches)), (pitches - reference_pitch) % 12] = durations
    correlations = weights.cumsum(0) @ _KEY_PROFILES.T
    return np.asarray((correlations.argmax(1) + reference_pitch) % 12)
