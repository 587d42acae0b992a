"""The parse cache: pieces and their grid alignments on disk, keyed by a hash of the file's bytes.

The key also covers the parser's source code, so a change to that, or to a field of `Piece` or a
column of its notes, needs no version number. Fields are stored by name: arrays as an archive's
arrays, and everything else in its JSON header.
"""

import hashlib
import os
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import archive, formats, music
from ..arrays import Array
from ..errors import InputError
from ..files import get_cache_directory
from ..formats import Reader, get_reader
from ..music.key import KeySignature
from ..music.piece import NOTE_DTYPE, PULSE_DTYPE, Piece, PrintedBar, Syllable
from ..music.quantise import align_to_grid
from ..music.score import GridAlignment
from ..music.swing import Swing
from ..music.time import TEMPO_DTYPE, Metre

_FILE_TYPE = "parsed piece"
_FORMAT_VERSION = 1
# The fields that are structured arrays, which safetensors can only store as bytes.
_RECORD_DTYPES = {
    "notes": NOTE_DTYPE,
    "drums": NOTE_DTYPE,
    "tempos": TEMPO_DTYPE,
    "pulse": PULSE_DTYPE,
}
# The fields that are tuples of named tuples, which JSON stores as lists of lists.
_ROW_TYPES = {
    "metres": Metre,
    "stated_metres": Metre,
    "keys": KeySignature,
    "syllables": Syllable,
    "printed_bars": PrintedBar,
}


class ParsedPiece(NamedTuple):
    piece: Piece
    alignment: GridAlignment


@cache
def _compute_parser_hash(reader: Reader) -> bytes:
    """Return a hash of all the code that determines how `reader` interprets a file.

    Raises `InputError` if the reader needs the `scores` extra and that is not installed.
    """
    directories = [Path(*package.__path__) for package in (formats, music)]
    source_paths = sorted(path for directory in directories for path in directory.rglob("*.py"))
    chunks = [reader.function_name.encode(), *(path.read_bytes() for path in source_paths)]
    if reader.is_notation:
        from importlib import metadata  # slow to import

        try:
            chunks += [metadata.version(name).encode() for name in ("verovio", "lxml")]
        except metadata.PackageNotFoundError as error:
            raise InputError(
                'reading scores requires the "scores" extra: pip install "dtrunp[scores]", '
                'or pip install ".[scores]" in a clone'
            ) from error
    return hashlib.sha256(b"".join(chunks)).digest()


def _get_cache_path(data: bytes, source_path: Path | None) -> Path:
    """Return the cache file for a file's bytes. `source_path` only selects the reader."""
    key = hashlib.sha256(_compute_parser_hash(get_reader(source_path)) + data).hexdigest()
    return get_cache_directory("pieces") / key[:2] / key[2:40]


def _serialise_piece(parsed: ParsedPiece) -> tuple[archive.Header, dict[str, Array]]:
    """Return an archive's header and arrays, with the fields of both the piece and alignment."""
    fields = vars(parsed.piece) | parsed.alignment._asdict()
    fields.pop("origin", None)
    header = {}
    arrays = {}
    for name, value in fields.items():
        if name in _RECORD_DTYPES:
            arrays[name] = value.view(np.uint8)
        elif isinstance(value, np.ndarray):
            arrays[name] = value
        else:
            header[name] = value
    return header, arrays


def _deserialise_piece(header: archive.Header, arrays: dict[str, Array]) -> ParsedPiece:
    """Invert `_serialise_piece`, restoring the tuple types that JSON turned into lists."""
    fields: dict[str, Any] = header | arrays
    for name, dtype in _RECORD_DTYPES.items():
        fields[name] = arrays[name].view(dtype)
    fields["track_names"] = tuple(header["track_names"])
    fields["warnings"] = tuple(header["warnings"])
    for name, row_type in _ROW_TYPES.items():
        fields[name] = tuple(row_type(*values) for values in header[name])
    fields["swing"] = Swing(*header["swing"]) if header["swing"] else None
    alignment = GridAlignment(**{name: fields.pop(name) for name in GridAlignment._fields})
    return ParsedPiece(Piece(**fields), alignment)


def is_cached(data: bytes, source_path: Path) -> bool:
    """Return whether a file's bytes have a cache entry. `source_path` only selects the reader."""
    return os.path.exists(_get_cache_path(data, source_path))


def load_cached_piece(data: bytes, source_path: Path | None) -> ParsedPiece | None:
    """Return the cached result for a file's bytes, or None if it is missing or damaged."""
    cache_path = _get_cache_path(data, source_path)
    try:
        with archive.open_archive(cache_path, _FILE_TYPE, _FORMAT_VERSION) as (header, arrays):
            return _deserialise_piece(header, arrays)
    except InputError:
        return None


def parse_and_cache(data: bytes, source_path: Path | None) -> ParsedPiece:
    """Parse and align a file's bytes, and cache the result if the cache is writable.

    Bytes without a `source_path` are parsed as MIDI, and are not cached.
    """
    try:
        piece = get_reader(source_path).parse(data)
        parsed = ParsedPiece(piece, align_to_grid(piece))
    except (InputError, MemoryError, ImportError):
        raise
    except Exception as error:  # a file that no check anticipated must not stop a whole directory
        raise InputError(f"cannot be parsed ({type(error).__name__}: {error})") from error
    if source_path:
        header, arrays = _serialise_piece(parsed)
        archive.try_save_archive(_get_cache_path(data, source_path), _FILE_TYPE, header, arrays)
    return parsed
