"""The `demo` data set: public-domain tunes with a simple accompaniment, which need no download.

`python -m dtrunp.corpus.demo [DIRECTORY]` writes the files that the documentation's examples use.
"""

import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..arrays import build_record_array
from ..formats.midi.write import encode_midi
from ..music.piece import Piece, sort_notes
from ..music.time import MICROSECONDS_PER_MINUTE, TEMPO_DTYPE, Metre, parse_metre


class _Tune(NamedTuple):
    """A tune in a compact text notation.

    Attributes:
        metre: The time signature.
        pickup: The duration of an incomplete first bar, in quarters.
        tempo: Quarters per minute.
        melody: One word per note: a note name, and a duration in quarters (1 if omitted). `C` is
            middle C, `c` is an octave higher, `C,` is an octave lower, and `z` is a rest.
        chords: One word per bar, such as `Am`. Chords that divide a bar are joined by `-`.
    """

    metre: str
    pickup: float
    tempo: int
    melody: str
    chords: str


# Phrases that recur within a tune.
_TWINKLE = "C C G G A A G2 F F E E D D C2 "
_JOY = "E E F G G F E D C C D E "
_LUNE = "C C C D E2 D2 C E D D C4 "
_JINGLE = "E E E2 E E E2 E G C1.5 D.5 E4 F F F1.5 F.5 F E E E.5 E.5 "
_GREEN = "c d.5 e.75 f.25 e.5 d B.5 G.75 A.25 B.5 "
_MINUET = "d G.5 A.5 B.5 c.5 d G G e c.5 d.5 e.5 f#.5 g G G c d.5 c.5 B.5 A.5 B c.5 B.5 A.5 G.5 "
_SUSANNA = "E G G1.5 A.5 G E C1.5 D.5 "
_HAENSCHEN = "G E E2 F D D2 "
_ENTLEIN = "A A A A G4 "
_MORNING = "G.5 E.5 D.5 C.5 D.5 E.5 "
_TUNES = {
    "Twinkle, Twinkle, Little Star": _Tune(
        "4/4", 0, 100,
        _TWINKLE + "G G F F E E D2 " * 2 + _TWINKLE,
        "C F-C F-C G-C C-F C-G C-F C-G C F-C F-C G-C",
    ),
    "Ode to Joy": _Tune(
        "4/4", 0, 116,
        f"{_JOY} E1.5 D.5 D2 {_JOY} D1.5 C.5 C2 D D E C D E.5 F.5 E C D E.5 F.5 E D C D G,2 "
        f"{_JOY} D1.5 C.5 C2",
        "C G C C-G C G C G-C G-C G-C G C-G C G C G-C",
    ),
    "Frère Jacques": _Tune(
        "4/4", 0, 112,
        "F G A F " * 2 + "A Bb c2 " * 2 + "c.5 d.5 c.5 Bb.5 A F " * 2 + "F C F2 " * 2,
        "F F F F C-F C-F C-F C-F",
    ),
    "Au clair de la lune": _Tune(
        "4/4", 0, 108,
        _LUNE * 2 + "D D D D A,2 A,2 D C B, A, G,4 " + _LUNE,
        "C C-G C-G C C C-G C-G C Dm Dm D G C C-G C-G C",
    ),
    "Mary Had a Little Lamb": _Tune(
        "4/4", 0, 116,
        "B A G A B B B2 A A A2 B d d2 B A G A B B B B A A B A G4",
        "G G D G G G D G",
    ),
    "London Bridge": _Tune(
        "4/4", 0, 120,
        "A1.5 B.5 A G F# G A2 E F# G2 F# G A2 A1.5 B.5 A G F# G A2 E2 A2 F# D3",
        "D D A D D D A D",
    ),
    "Jingle Bells": _Tune(
        "4/4", 0, 144,
        f"{_JINGLE} E D D E D2 G2 {_JINGLE} G G F D C4",
        "C C C C F F-C D G C C C C F F-C G C",
    ),
    "Greensleeves": _Tune(
        "6/8", 0.5, 84,
        f"A.5 {_GREEN} c A.5 A.75 G#.25 A.5 B G#.5 E A.5 "
        f"{_GREEN} c.75 B.25 A.5 G#.75 F#.25 G#.5 A3",
        "Am G Am E Am G Am-E Am",
    ),
    "Minuet in G": _Tune(
        "3/4", 0, 120,
        f"{_MINUET} F# G.5 A.5 B.5 G.5 A3 {_MINUET} A B.5 A.5 G.5 F#.5 G3",
        "G G C G Am G D D G G C G Am G D G",
    ),
    "Amazing Grace": _Tune(
        "3/4", 1, 84,
        "D G2 B.5 G.5 B2 A G2 E D2 D G2 B.5 G.5 B2 A d5 B "
        "d1.5 B.5 d.5 B.5 G2 D E1.5 G.5 G.5 E.5 D2 D G2 B.5 G.5 B2 A G3",
        "G G C G G G D D G G C G Em D G",
    ),
    "Row, Row, Row Your Boat": _Tune(
        "6/8", 0, 120,
        "C1.5 C1.5 C D.5 E1.5 E D.5 E F.5 G3 c.5 c.5 c.5 G.5 G.5 G.5 E.5 E.5 E.5 C.5 C.5 C.5 "
        "G F.5 E D.5 C3",
        "C C C C C C G C",
    ),
    "Oh! Susanna": _Tune(
        "4/4", 1, 152,
        f"C.5 D.5 {_SUSANNA} E E D C D3 C.5 D.5 {_SUSANNA} E E D D C4 "
        f"F2 F2 A A2 A G G E C D3 C.5 D.5 {_SUSANNA} E E D D C4",
        "C C C G C C C-G C F F C G C C C-G C",
    ),
    "Hänschen klein": _Tune(
        "4/4", 0, 126,
        f"{_HAENSCHEN} C D E F G G G2 {_HAENSCHEN} C E G G C4 "
        f"D D D D D E F2 E E E E E F G2 {_HAENSCHEN} C E G G C4",
        "C G C C C G C-G C G G C C C G C-G C",
    ),
    "Alle meine Entchen": _Tune(
        "4/4", 0, 126,
        f"C D E F G2 G2 {_ENTLEIN * 2} F F F F E2 E2 G G G G C4",
        "C C F C F C G C G C",
    ),
    "Silent Night": _Tune(
        "6/8", 0, 72,
        "G.75 A.25 G.5 E1.5 " * 2 + "d d.5 B1.5 c c.5 G1.5 "
        + "A A.5 c.75 B.25 A.5 G.75 A.25 G.5 E1.5 " * 2
        + "d d.5 f.75 d.25 B.5 c1.5 e1.5 c.5 G.5 E.5 G.75 F.25 D.5 C3",
        "C C G C F C F C G C C-G C",
    ),
    "Morning Mood": _Tune(
        "6/8", 0, 90,
        f"{_MORNING} G.5 E.5 D.5 C.5 D.25 E.25 D.25 E.25 G.5 E.5 G.5 A.5 E.5 A.5 "
        "G.5 E.5 D.5 C1.5 " * 2,
        "C C C-Am C C C C-Am C",
    ),
}  # fmt: skip

_PITCH_CLASSES = {"C": 0, "D": 2, "E": 4, "F": 5, "G": 7, "A": 9, "B": 11}
_ACCIDENTAL_SEMITONES = {"#": 1, "b": -1, "": 0}
_NOTE_PATTERN = re.compile(r"([A-Ga-gz])([#b]?)(,?)([\d.]*)")
_MIDDLE_C = 60
_LOWEST_ROOT = 41  # F2
_MAJOR_INTERVALS = (4, 7)  # semitones from the root to the third and fifth
_MINOR_INTERVALS = (3, 7)
_MELODY_VELOCITY = 90
_BASS_VELOCITY = 64
_CHORD_VELOCITY = 56
_MELODY_PART = (1, 1)  # track, channel
_ACCOMPANIMENT_PART = (2, 2)
_PHRASE_QUARTERS = 12  # four bars of the minuet

_NoteRow = tuple[float, ...]  # the fields of `NOTE_DTYPE`


def _parse_melody(text: str) -> list[_NoteRow]:
    """Return the notes of a `_Tune.melody`."""
    rows: list[_NoteRow] = []
    onset = 0.0
    for letter, accidental, comma, digits in _NOTE_PATTERN.findall(text):
        duration = float(digits or 1)
        if letter != "z":
            pitch = _MIDDLE_C + _PITCH_CLASSES[letter.upper()] + _ACCIDENTAL_SEMITONES[accidental]
            if letter.islower():
                pitch += 12
            if comma:
                pitch -= 12
            rows.append((onset, duration, pitch, _MELODY_VELOCITY, *_MELODY_PART))
        onset += duration
    return rows


def _build_accompaniment(chords: str, metre: Metre) -> list[_NoteRow]:
    """Return notes for `_Tune.chords`: each root, held, and its third and fifth on later beats."""
    beat = 1.5 if metre.unit == 8 else 1.0  # quarters; 6/8 has dotted beats
    rows: list[_NoteRow] = []
    for bar_index, bar_text in enumerate(chords.split()):
        chord_names = bar_text.split("-")
        duration = metre.bar_quarters / len(chord_names)
        for chord_index, name in enumerate(chord_names):
            root = _LOWEST_ROOT + (_PITCH_CLASSES[name[0]] - _LOWEST_ROOT) % 12
            intervals = _MINOR_INTERVALS if name.endswith("m") else _MAJOR_INTERVALS
            start = metre.start + bar_index * metre.bar_quarters + chord_index * duration
            rows.append((start, duration, root, _BASS_VELOCITY, *_ACCOMPANIMENT_PART))
            for onset in np.arange(start + beat, start + duration, beat):
                rows += [
                    (onset, beat, root + interval, _CHORD_VELOCITY, *_ACCOMPANIMENT_PART)
                    for interval in intervals
                ]
    return rows


def build_demo_pieces() -> dict[str, Piece]:
    """Return the tunes by title, each with a melody track and an accompaniment track."""
    pieces = {}
    for title, tune in _TUNES.items():
        metre = parse_metre(tune.metre)._replace(start=float(tune.pickup))
        pickup_metres = (Metre(0.0, beats=round(tune.pickup * 2), unit=8),) if tune.pickup else ()
        pieces[title] = Piece(
            sort_notes(_parse_melody(tune.melody) + _build_accompaniment(tune.chords, metre)),
            tempos=build_record_array(TEMPO_DTYPE, 0, round(MICROSECONDS_PER_MINUTE / tune.tempo)),
            metres=(*pickup_metres, metre),
            track_names=(title, "Melody", "Accompaniment"),
        )
    return pieces


def write_examples(output_directory: Path) -> None:
    """Write the example files.

    They are songs/ (every tune), song.mid (a tune played twice), phrase.mid (four bars) and
    tune.mid (a melody without accompaniment).
    """
    pieces = build_demo_pieces()
    songs_directory = output_directory / "songs"
    songs_directory.mkdir(parents=True, exist_ok=True)
    for title, piece in pieces.items():
        stem = re.sub(r"\W+", "-", title.lower())
        (songs_directory / f"{stem}.mid").write_bytes(encode_midi(piece))

    verse = pieces["Ode to Joy"]
    repeated_notes = verse.notes.copy()
    repeated_notes["onset"] += verse.end
    song = replace(verse, notes=np.r_[verse.notes, repeated_notes])
    (output_directory / "song.mid").write_bytes(encode_midi(song))

    minuet = pieces["Minuet in G"]
    phrase = replace(minuet, notes=minuet.notes[minuet.notes["onset"] < _PHRASE_QUARTERS])
    (output_directory / "phrase.mid").write_bytes(encode_midi(phrase))

    hymn = pieces["Amazing Grace"]
    melody = hymn.select_parts(hymn.parts()[:1])
    (output_directory / "tune.mid").write_bytes(encode_midi(melody))


if __name__ == "__main__":
    write_examples(Path(*sys.argv[1:]))
