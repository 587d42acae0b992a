"""Deciding which parts are drums when a file does not say: from track names, or by the user."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..errors import InputError
from .instruments import INSTRUMENT_NAMES
from .piece import Piece, find_parts, sort_notes

NO_DRUMS_SELECTOR = "none"
# Values of `Piece.why_drums`.
TRACK_NAME_REASON = "track name"
USER_SELECTION_REASON = "selected"

# A word is a run of letters. U+FFFD stands for an accented letter that was not in UTF-8.
_WORD = re.compile(r"(?:[^\W\d_]|\ufffd)+")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_DRUM_WORD = re.compile(
    r"(?:ez)?drum(?:[sz]|kits?|sets?|mer|loops?|pads?|line|beats?)?|drms?|kit|percs?|percussions?"
    r"|kicks?|snares?|(?:hi|high)?hats?|hh|toms?|cymbals?|crash|ride|claps?|rimshot|cowbell"
    r"|(?:bass|snare|kick)drums?|tambourine|shakers?|congas?|bongos?|maracas|claves|cabasa|guiro"
    r"|batterie|batteria|bater.a|percusi.n|percussion[ei]|percuss.o|schlagzeug|schlagwerk"
    r"|perkussion|trommeln?|drumstel|slagwerk|trummor|trommer|rummut|perkusja|bicí|dobok|davul"
    r"|барабаны|ударные|перкуссия|τύμπανα|ドラムス?|ドラムセット|パーカッション|架子鼓|鼓组|鼓組|鼓|드럼"
)
# These may accompany a drum word without changing its meaning.
_QUALIFIER_WORD = re.compile(
    r".|set|track|trk|ch|channel|midi|gm|gs|xg|main|copy|inst|standard|room|power|rock|pop|jazz"
    r"|funk|latin|brush|orchestra|orchestral|acoustic|electric|electronic|studio|live|machine"
    r"|rack|loop|beat|groove|pattern|fills?|intro|verse|chorus|bridge|outro|left|right|hi|high"
    r"|mid|low|floor|open|closed|pedal|hand|and|aux|tr|ez|addictive|superior|bus|pads?|synth"
)
# Any of these makes a name that of a pitched part, such as "Steel Drums" or "Piano (no drums)".
_PITCHED_WORD = re.compile(
    r"steel|pans?|tongue|hang|tank|log|tuned|pitched|melodic|melody|chromatic|mallets?|kettle"
    r"|timpani|timp|pauken?|marimba|xylophone|vibraphone|vibes|glockenspiel|bells|chimes"
    r"|no|without|bass|lead|chords?|keys|piano|organ|guitar|strings|vocals?|voice|flute|fife"
    r"|keyboard|glock|xylo|vibe|the|of"
)
# Beside unknown words, only these count: "SoCal Drums" is drums, but "Drum Major" is not.
_UNAMBIGUOUS_DRUM_PHRASE = re.compile(
    r"\b(?:drums|drum ?(?:kit|set|loop|machine|rack)|percussion|kick|snare|hi ?hats?|schlagzeug)\b"
)
_BASS_DRUM = re.compile(r"\bbass drum\b")

# General MIDI 2 selects drum kits with these programs.
_KIT_PROGRAMS = (0, 8, 16, 24, 25, 32, 40, 48, 56)
_TUNED_PERCUSSION_PROGRAMS = (
    *range(INSTRUMENT_NAMES.index("glockenspiel"), INSTRUMENT_NAMES.index("dulcimer") + 1),
    INSTRUMENT_NAMES.index("timpani"),
    *range(INSTRUMENT_NAMES.index("tinkle bell"), INSTRUMENT_NAMES.index("reverse cymbal") + 1),
)


def is_drum_track(name: str, program: int | None) -> bool:
    """Return whether a track's name marks it as drums. `program` is its own, if it sets one.

    The notes are not consulted, so that later ones cannot change how earlier ones are read.
    """
    words = _WORD.findall(_CAMEL_CASE_BOUNDARY.sub(" ", name).casefold())
    text = _BASS_DRUM.sub("kick", " ".join(words))
    words = text.split()
    other_words = [word for word in words if not _DRUM_WORD.fullmatch(word)]
    if other_words == words:
        return False
    if program in _TUNED_PERCUSSION_PROGRAMS or any(map(_PITCHED_WORD.fullmatch, other_words)):
        return False
    is_plain_name = all(map(_QUALIFIER_WORD.fullmatch, other_words))
    if program not in (None, *_KIT_PROGRAMS):  # "Tom" may be a singer, and "Percussion" tuned
        return is_plain_name and "drum" in text
    return is_plain_name or bool(_UNAMBIGUOUS_DRUM_PHRASE.search(text))


def select_drums(piece: Piece, selectors: Sequence[str], keep_zero_length: bool = False) -> Piece:
    """Return `piece` with the parts that `selectors` name as drums, in place of any guess.

    A selector is a track number, a "track:channel" pair or a track name. Parts that the file
    itself declares as drums remain so, unless `NO_DRUMS_SELECTOR` is among `selectors`. A drum
    hit of length 0 that becomes pitched is dropped, unless `keep_zero_length`.

    Raises:
        InputError: If a selector matches no part, or no pitched note would remain.
    """
    if not selectors:
        return piece
    part_selectors = [each for each in selectors if each.casefold() != NO_DRUMS_SELECTOR]
    keeps_declared_drums = len(part_selectors) == len(selectors)
    declared_parts = [
        part
        for part in piece.parts(drums=True)
        if keeps_declared_drums and part.why_drums != TRACK_NAME_REASON
    ]
    is_declared_drum = replace(piece, notes=piece.drums).get_part_mask(declared_parts)

    merged = replace(piece, notes=np.r_[piece.notes, piece.drums])
    is_drum = np.zeros(len(merged.notes), bool)
    for selector in part_selectors:
        try:
            is_drum |= merged.get_part_mask(find_parts(merged, selector))
        except InputError as error:
            available = ", ".join(f"{part.label} {part.name}".strip() for part in merged.parts())
            raise InputError(
                f"`drums` {selector!r} matches no part (its parts: {available})"
            ) from error
    selected_parts = replace(merged, notes=merged.notes[is_drum]).parts()
    is_drum[len(piece.notes) :] |= is_declared_drum
    is_pitched = ~is_drum & (keep_zero_length | (merged.notes["length"] > 0))
    if not is_pitched.any():
        raise InputError(f"`drums` leaves no pitched notes (got {', '.join(selectors)})")

    reasons = {part.label: USER_SELECTION_REASON for part in selected_parts}
    reasons |= {part.label: part.why_drums for part in declared_parts if part.why_drums}
    return replace(
        piece,
        notes=sort_notes(merged.notes[is_pitched]),
        drums=sort_notes(merged.notes[is_drum]),
        why_drums=reasons,
    )
