"""Simulating how a person sings a fragment of a melody from memory."""

import numpy as np

SINGING_ERRORS = ("wrong", "missed", "extra")
_GHOST_INTERVALS = (12, 19, 24, 28, -12)  # semitones
_GHOST_WEIGHTS = (0.4, 0.25, 0.2, 0.07, 0.08)


def simulate_humming(pitches, onsets, rng, rhythm="loose", error=None, start=None, note_count=12):
    """Return the pitches and onsets of a fragment of a melody, sung in a random key.

    Args:
        pitches: The melody's MIDI pitches.
        onsets: The melody's onsets, in any unit. The fragment's start at 0, in the same unit.
        rng: The random generator.
        rhythm: "exact"; "loose", which scales each inter-onset interval by 0.75 to 1.25; or "even",
            which makes them all 1.
        error: None, or one of `SINGING_ERRORS` to apply to one random note.
        start: The index of the fragment's first note; random by default.
        note_count: The fragment's length, before any missed or extra note.
    """
    if start is None:
        start = rng.integers(len(pitches) - note_count)
    notes = slice(start, start + note_count)
    pitches = pitches[notes].copy()
    durations = np.diff(onsets)[notes].astype(float)  # from each onset to the next

    inner_index = rng.integers(1, note_count - 1)
    if error == "wrong":
        wrong_index = rng.integers(note_count)
        pitches[wrong_index] += rng.choice([-2, -1, 1, 2])
    elif error == "missed":
        durations[inner_index - 1] += durations[inner_index]
        pitches = np.delete(pitches, inner_index)
        durations = np.delete(durations, inner_index)
    elif error == "extra":
        durations[inner_index] /= 2
        extra_pitch = pitches[inner_index] + rng.integers(-2, 3)
        pitches = np.insert(pitches, inner_index + 1, extra_pitch)
        durations = np.insert(durations, inner_index, durations[inner_index])

    if rhythm == "loose":
        durations *= rng.uniform(0.75, 1.25, len(durations))
    elif rhythm == "even":
        durations = np.ones(len(durations))
    transposition = rng.integers(-7, 8)
    return pitches + transposition, durations.cumsum() - durations


def simulate_transcription(pitches, onsets, rng, ghost_rate=0.0, has_dynamics=True):
    """Return rows of (onset, duration, pitch, velocity), as an audio transcriber gives them.

    Each note lasts about until the next. With probability `ghost_rate` it has one or two ghosts,
    which may start late and end early or late. They are softer only if `has_dynamics`.
    """
    intervals = np.diff(onsets, append=onsets[-1] + np.median(np.diff(onsets)))
    rows = []
    for pitch, onset, interval in zip(pitches, onsets, intervals, strict=True):
        duration = interval * rng.uniform(0.8, 1.05)
        rows.append((onset, duration, pitch, rng.integers(80, 116) if has_dynamics else 100))
        ghost_count = rng.choice([1, 1, 2]) if rng.random() < ghost_rate else 0
        for shift in rng.choice(_GHOST_INTERVALS, ghost_count, replace=False, p=_GHOST_WEIGHTS):
            delay = duration * rng.choice([0, 0.05, rng.uniform(0, 0.5)])
            ghost_duration = (duration - delay) * rng.uniform(0.3, 1.2)
            velocity = rng.integers(30, 75) if has_dynamics else 100
            rows.append((onset + delay, ghost_duration, pitch + shift, velocity))
    return rows
