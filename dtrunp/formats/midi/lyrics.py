"""Finding sung syllables among text events, which also carry chord symbols."""

import re
from collections.abc import Iterable
from typing import NamedTuple

# Chord symbols: "F#m7/A", "Sol7" (solfège), "H7" (German), "bVII" and "N.C." (no chord), with
# optional brackets, quotes or a leading "%".
_ROOT = r"(?:[A-H]|Do|Re|Ré|Mi|Fa|Sol|La|Si)[#b♯♭]?"
_ROMAN_NUMERAL = r"[#b♯♭]?(?:[IV]{1,3}|[iv]{1,3})"
_QUALITY = r"(?:maj|Maj|MAJ|min|dim|aug|sus|add|alt|no|ma|mi|[Mmo°øΔ△^+\-#b♯♭(),.:/ ]|\d)*"
_CHORD = rf"(?:{_ROOT}|{_ROMAN_NUMERAL}){_QUALITY}(?:/{_ROOT})?|N\.?C\.?"
_CHORD_SYMBOL = re.compile(rf"[%\[(\"]?(?:{_CHORD})[\])\"]?")
_MAX_CHORD_SYMBOL_LENGTH = 24


class TimedText(NamedTuple):
    """The text of a lyric or text meta event."""

    tick: int
    text: str


def find_syllable_ticks(text_streams: Iterable[list[TimedText]]) -> list[int]:
    """Return the ticks of the syllables in whichever stream has the most.

    Each stream holds the events of one meta type. Lyric events are the standard location, but
    karaoke files keep their words in text events.
    """
    return max(map(_list_non_chord_ticks, text_streams), key=len, default=[])


def _list_non_chord_ticks(stream: list[TimedText]) -> list[int]:
    """Return the ticks of the events whose text is not a chord symbol."""
    short_texts = {text for _, text in stream if len(text) <= _MAX_CHORD_SYMBOL_LENGTH}
    chord_symbols = set(filter(_CHORD_SYMBOL.fullmatch, short_texts))
    if chord_symbols == {"La"}:  # with no other chords present, this is a sung syllable
        chord_symbols = set()
    return [tick for tick, text in stream if text not in chord_symbols]
