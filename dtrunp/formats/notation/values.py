"""Note values, pitches and numbers, as all notation formats write them."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager

from ...errors import InputError

TIME_DECIMALS = 9  # sums of durations are rounded to this precision, so that tuplets add up
TIME_TOLERANCE = 1e-3  # quarters
SEMITONES_PER_OCTAVE = 12
STEP_SEMITONES = {"c": 0, "d": 2, "e": 4, "f": 5, "g": 7, "a": 9, "b": 11}
DYNAMIC_VELOCITIES = {
    "ppp": 20, "pp": 33, "p": 49, "mp": 64, "mf": 80, "f": 96, "ff": 112, "fff": 126,
}  # fmt: skip
MICROTONE_WARNING = "a microtone is rounded to a semitone"

_PROGRAM_COUNT = 128
_PASS_RANGE = re.compile(r"(\d{1,2})\.?(?:\s*[-–]\s*(\d{1,2}))?")  # "2." or "1-3"
_LEADING_INTEGER = re.compile(r"\s*[\[(]?(\d{1,9})")
# The conventional General MIDI drum for each line and space of a staff, from the bottom line up.
_DRUM_PITCHES_BY_STAFF_POSITION = (35, 36, 41, 43, 45, 38, 47, 48, 51, 42, 49)
_SNARE_STAFF_POSITION = 5


@contextmanager
def report_invalid_values(location: str) -> Iterator[None]:
    """Convert the errors that invalid numbers cause to an `InputError` that names `location`."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, ArithmeticError, IndexError) as error:
        raise InputError(f"damaged: {location} has an invalid value ({error})") from error


def parse_number(text: str, name: str, minimum: float = -math.inf) -> float:
    """Return the finite number in `text`, or raise a `ValueError` that names the setting."""
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not (math.isfinite(number) and number >= minimum):
        raise ValueError(f"{name} is {text.strip()!r}")
    return number


def parse_leading_integer(text: str) -> int | None:
    """Return the integer with which a label starts, as 12 in "12a", or None."""
    match = _LEADING_INTEGER.match(text)
    return int(match[1]) if match else None


def parse_passes(text: str) -> frozenset[int]:
    """Return the pass numbers in a list such as "1, 3" or "1.-3."."""
    passes: set[int] = set()
    for first, last in _PASS_RANGE.findall(text):
        passes.update(range(int(first), int(last or first) + 1))
    return frozenset(passes)


def is_valid_program(program: int) -> bool:
    return 0 <= program < _PROGRAM_COUNT


def apply_dots(quarters: float, dot_count: int) -> float:
    """Return the duration of a dotted note value: 0.75 for (0.5, 1)."""
    return quarters * (2 - 0.5**dot_count)


def compute_natural_pitch(step: str, octave: int) -> int:
    """Return the MIDI pitch of a lower-case note name without accidentals: 60 for ("c", 4)."""
    if step not in STEP_SEMITONES:
        raise ValueError(f"the note name is {step!r}")
    return SEMITONES_PER_OCTAVE * (octave + 1) + STEP_SEMITONES[step]


def infer_drum_pitch(staff_position: int | None) -> int:
    """Return the conventional drum for a line or space, from 0 for the bottom line."""
    if staff_position is None:
        staff_position = _SNARE_STAFF_POSITION
    highest_position = len(_DRUM_PITCHES_BY_STAFF_POSITION) - 1
    return _DRUM_PITCHES_BY_STAFF_POSITION[min(max(staff_position, 0), highest_position)]
