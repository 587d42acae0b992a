"""The notes, durations and syllables in single kern tokens."""

import html
import re
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from ..values import apply_dots

NULL_DATA = "."

# Matches all signifiers but those for durations, pitches, rests, grace notes and ties.
_LAYOUT_SIGNIFIER = re.compile(r"[^\d%.a-gA-G#n\-rRq\[\]_ ]")
# "8" is an eighth note, "3%2" is 2/3 of a whole note, "0" a breve and "00" a longa.
_NOTE_VALUE = re.compile(r"(\d+)(?:%(\d+))?")
_PITCH_LETTER = re.compile("[a-gA-G]")
_MAX_DURATION_DENOMINATOR = 10_000
_COMMENT_TEXT = re.compile(r"!+LO:TX:(?:.*?:)??t=([^:]*)")


class KernToken(NamedTuple):
    """A simplified note, chord or rest.

    Attributes:
        text: The token without beams, slurs and other layout.
        duration: Quarters; 0 for a grace note, and None if the token does not give one.
        note_count: The number of pitches.
    """

    text: str
    duration: float | None
    note_count: int


@lru_cache(maxsize=4096)
def simplify_kern_token(token: str) -> KernToken:
    """Parse a token of a **kern spine.

    Grace notes are marked "q", or "Q" in a group. A chord has the duration of its first note.
    """
    subtokens = _LAYOUT_SIGNIFIER.sub("", token.replace("Q", "q")).split(" ")
    # A rest within a chord marks the finger position of a string harmonic.
    notes = [_gather_dots(subtoken) for subtoken in subtokens if subtoken and "r" not in subtoken]
    text = " ".join(notes) or _gather_dots(subtokens[0]) or NULL_DATA
    note_count = sum(1 for note in notes if _PITCH_LETTER.search(note))
    if "q" in text:
        return KernToken(text, 0.0, note_count)
    durations = (duration for part in text.split() if (duration := parse_duration(part)))
    return KernToken(text, next(durations, None), note_count)


def _gather_dots(subtoken: str) -> str:
    """Return a note with its dots directly after its value, as "4.c" for "4c."."""
    match = _NOTE_VALUE.search(subtoken)
    if match is None:
        return subtoken
    head = subtoken[: match.end()].replace(".", "")
    tail = subtoken[match.end() :].replace(".", "")
    return head + "." * subtoken.count(".") + tail


def parse_duration(subtoken: str) -> float | None:
    """Return the quarters of one note or of a **recip token, or None if it has no value."""
    match = _NOTE_VALUE.search(subtoken)
    if match is None:
        return None
    denominator, numerator = match.groups()
    if int(denominator):
        undotted_quarters = 4 * int(numerator or 1) / int(denominator)
    else:
        undotted_quarters = 4.0 * 2 ** len(denominator)  # each "0" doubles a whole note
    return apply_dots(undotted_quarters, subtoken.count("."))


def add_duration(text: str, quarters: float) -> str:
    """Return the kern token `text`, which has no duration, with one prefixed to each note.

    For example, "c e" and 0.5 `quarters` give "8c 8e".
    """
    whole_notes = Fraction(quarters / 4).limit_denominator(_MAX_DURATION_DENOMINATOR)
    value = f"{whole_notes.denominator}%{whole_notes.numerator}".removesuffix("%1")
    return " ".join(value + subtoken.replace(".", "") for subtoken in text.split())


def convert_to_rest(token: KernToken) -> KernToken:
    """Return a rest that lasts as long as `token`, or a null token for a grace note."""
    if token.duration == 0:
        return KernToken(NULL_DATA, 0.0, 0)
    text = "r" if token.duration is None else add_duration("r", token.duration)
    return KernToken(text, token.duration, 0)


def parse_syllable(token: str) -> str:
    """Return the `Syllable.text` of a lyrics token such as "Ky-" or "-e", or "" for a melisma."""
    text = html.unescape(token).strip(" _|")
    letters = text.strip("- ")
    return letters if not letters or text.endswith("-") else f"{letters} "


def parse_comment_words(token: str) -> str:
    """Return the words that a layout comment such as "!LO:TX:a:t=Fine" prints, or ""."""
    match = _COMMENT_TEXT.match(token)
    return " ".join(html.unescape(match[1]).replace("\\n", " ").split()) if match else ""
