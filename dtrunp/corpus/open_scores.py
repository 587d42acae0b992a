"""Building the shipped models' training corpora from openly licensed scores.

    python -m dtrunp.corpus.open_scores SOURCE_DIRECTORY OUTPUT_DIRECTORY

SOURCE_DIRECTORY has a subdirectory for each collection. OUTPUT_DIRECTORY gets three corpora:
scores/ (everything), songs/ (vocal music) and melodies/ (folk tunes, and the songs' vocal lines).
Each has train/, valid/ and test/, and all the files of one work are in the same split.
"""

import re
import sys
import zlib
from collections.abc import Callable
from pathlib import Path

from ..formats import is_music_file
from ..formats.midi.write import encode_midi
from ..music.melody import extract_melody
from ..music.piece import DEFAULT_VELOCITY, Piece
from ..music.quantise import render_notes
from ..progress import NoticeLog
from .read_options import ReadOptions
from .sources import read_usable_pieces

# For each collection, a function from a file's relative path to an identifier that all the
# movements, editions and settings of one work share.
_WORK_ID_FUNCTIONS: dict[str, Callable[[Path], str]] = {
    "band": lambda path: path.stem,
    "chopin": lambda path: path.stem[:3],
    "irish": lambda path: re.sub(r"(reel|jig|slip|hornpipe|the|\d)+$", "", path.stem.lower()),
    "lieder": lambda path: path.parent.name,
    "orchestra": lambda path: str(Path(*path.parts[:3])),
    "polish": lambda path: re.sub(r"(?<=--\d{3})-\d{3}$", "", path.stem.partition("_")[0]),
    "quartets": lambda path: path.parent.name,
}
_HELD_OUT_FRACTION = 0.02  # for each of validation and test
# These are always in the test split, because generated continuations are compared with their own.
_LISTENING_TEST_STEMS = {
    "3 off",
    "android-observation-room",
    "arena-rock",
    "do-you-remember",
    "gather-your-party",
    "gears",
    "lighthearted-battle-theme",
    "maybe",
    "lc5000363",
    "lc5058657",
    "lc5983850",
    "lc6583477",
}
_MAX_SONG_BYTES = 24_000  # of kern; longer vocal works are mostly masses and operas
_VOICE_PROGRAMS = (52, 53, 54)  # General MIDI's choir, voice and synth voice
_MIN_MELODY_NOTE_COUNT = 16


def assign_split(collection: str, relative_path: Path) -> str:
    """Return "train", "valid" or "test" for a file, by a hash of the work that it belongs to."""
    work_id = _WORK_ID_FUNCTIONS[collection](relative_path)
    uniform_value = zlib.crc32(work_id.encode()) / 2**32
    if relative_path.stem in _LISTENING_TEST_STEMS or uniform_value < _HELD_OUT_FRACTION:
        return "test"
    return "valid" if uniform_value < 2 * _HELD_OUT_FRACTION else "train"


def _select_corpora(collection: str, path: Path) -> list[str]:
    """Return the names of the corpora that the file is copied into."""
    if collection == "polish":
        if "chopin-fryderyk" in path.name:  # also in "chopin", and could be in another split there
            return []
        is_song = path.stat().st_size < _MAX_SONG_BYTES and b"**text" in path.read_bytes()
        return ["scores", "songs"] if is_song else ["scores"]
    if collection == "lieder":
        return ["scores", "songs"]
    if collection == "irish":
        return ["scores", "melodies"]
    return ["scores"]


def _extract_vocal_line(piece: Piece) -> Piece:
    """Return the highest voice with each note held until the next, as `surprise` reads a melody."""
    voices = [part for part in piece.parts() if part.program in _VOICE_PROGRAMS]
    if voices:
        highest_voice = max(voices, key=lambda part: part.lowest + part.highest)
        piece = piece.select_parts([highest_voice])
    melody = extract_melody(piece).score.make_legato()
    return piece.with_notes(render_notes(melody, None, DEFAULT_VELOCITY), "Melody")


def _write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def write_corpora(source_directory: Path, output_directory: Path) -> None:
    """Copy each score to CORPUS/SPLIT/COLLECTION/, and add each song's vocal line to melodies/."""
    for collection in _WORK_ID_FUNCTIONS:
        collection_directory = source_directory / collection
        for path in sorted(filter(is_music_file, collection_directory.rglob("*.*"))):
            relative_path = path.relative_to(collection_directory)
            for corpus in _select_corpora(collection, path):
                split_directory = (
                    output_directory / corpus / assign_split(collection, relative_path)
                )
                _write_file(split_directory / collection / relative_path, path.read_bytes())

    songs_directory = output_directory / "songs"
    for path, piece in read_usable_pieces(songs_directory, ReadOptions(), NoticeLog()):
        vocal_line = _extract_vocal_line(piece)
        if len(vocal_line.notes) >= _MIN_MELODY_NOTE_COUNT:
            output_path = output_directory / "melodies" / path.relative_to(songs_directory)
            _write_file(output_path.with_suffix(".mid"), encode_midi(vocal_line))


if __name__ == "__main__":
    write_corpora(*map(Path, sys.argv[1:]))
