"""Readers for music files, selected by file suffix, and the MIDI writer.

To support another format, write a function that converts a file's bytes to a `Piece` and raises
`InputError` for invalid input, and add a `Reader` for it to `READERS`. Error messages in this
package state only the cause; callers prefix the file name.
"""

from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..music.piece import Piece

BYTES_PER_MEGABYTE = 2**20
MAX_MIDI_BYTES = 8 * BYTES_PER_MEGABYTE
MAX_KERN_BYTES = 8 * BYTES_PER_MEGABYTE
MAX_XML_BYTES = 64 * BYTES_PER_MEGABYTE  # also limits the decompressed size of an .mxl file

MEI_ROOT_TAG = "mei"
MUSICXML_ROOT_TAGS = ("score-partwise", "score-timewise")


class Reader(NamedTuple):
    """The parser for one file format.

    The parser is referenced by name, so that its module and dependencies (mido, verovio, lxml)
    are imported only when a file is missing from the cache of parsed pieces.

    Attributes:
        module_name: The parser's module, relative to `dtrunp.formats`.
        function_name: A function in that module that converts bytes to a `Piece`.
        max_bytes: The file size limit.
        is_notation: Whether it reads scores. It then requires the `scores` extra, and must run in
            a worker process because verovio can crash or hang.
    """

    module_name: str
    function_name: str
    max_bytes: int
    is_notation: bool

    def parse(self, data: bytes) -> Piece:
        """Import the parser and apply it to the contents of a file."""
        module = import_module(f"dtrunp.formats.{self.module_name}")
        piece: Piece = getattr(module, self.function_name)(data)
        return piece


_MIDI_READER = Reader("midi.read", "parse_midi", MAX_MIDI_BYTES, is_notation=False)
_XML_READER = Reader("notation.read", "parse_xml", MAX_XML_BYTES, is_notation=True)
_KERN_READER = Reader("notation.read", "parse_kern", MAX_KERN_BYTES, is_notation=True)

# By lower-case file suffix.
READERS = {
    ".mid": _MIDI_READER,
    ".midi": _MIDI_READER,
    ".kar": _MIDI_READER,
    ".rmi": _MIDI_READER,
    ".musicxml": _XML_READER,
    ".mxl": _XML_READER,
    ".xml": _XML_READER,
    ".mei": _XML_READER,
    ".krn": _KERN_READER,
}
MUSIC_FILE_SUFFIXES = tuple(READERS)

_EXPORT_HINT = "export it as MusicXML from the program that created it"
# For the suffixes of unsupported music formats, how to convert a file to a supported one.
CONVERSION_HINTS = {
    ".abc": "ABC is not supported; convert it with abc2midi",
    ".mscz": _EXPORT_HINT,
    ".mscx": _EXPORT_HINT,
    ".sib": _EXPORT_HINT,
    ".musx": _EXPORT_HINT,
    ".dorico": _EXPORT_HINT,
}


def get_reader(path: Path | None) -> Reader:
    """Return the reader for the suffix of `path`; the MIDI reader if it is unknown or None."""
    if path is None:
        return _MIDI_READER
    return READERS.get(path.suffix.lower(), _MIDI_READER)


def is_music_file(path: Path) -> bool:
    """Return whether a directory search should include `path`.

    The suffix decides, except that an `.xml` file must also have a MusicXML or MEI root element.
    An unreadable `.xml` file is included, so that its reader reports the error.
    """
    suffix = path.suffix.lower()
    if suffix != ".xml" or not path.is_file():
        return suffix in READERS

    from xml.etree import ElementTree  # imported late: most runs never need it

    try:
        with path.open("rb") as file:
            _, root = next(ElementTree.iterparse(file, ["start"]))
    except (OSError, ValueError, LookupError, ElementTree.ParseError):
        return True
    tag_without_namespace = root.tag.rpartition("}")[2]
    return tag_without_namespace in (MEI_ROOT_TAG, *MUSICXML_ROOT_TAGS)


def read_file_bytes(path: Path) -> bytes:
    """Return the contents of a music file, after checking its type and size.

    Raises:
        InputError: If `path` is not a readable regular file, has the suffix of an unsupported
            format, or exceeds the size limit of its format.
    """
    try:
        if path.is_dir():
            raise InputError("a directory, not a plain file")
        if not path.is_file():
            raise InputError("not a plain file" if path.exists() else "no such file")
        suffix = path.suffix.lower()
        if suffix in CONVERSION_HINTS:
            raise InputError(CONVERSION_HINTS[suffix])
        max_bytes = get_reader(path).max_bytes
        if path.stat().st_size > max_bytes:
            raise InputError(f"larger than the limit of {max_bytes // BYTES_PER_MEGABYTE} MB")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})") from error
