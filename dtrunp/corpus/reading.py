"""Reading music files, in parallel and through the parse cache.

Notation files (MusicXML, MEI and kern) are parsed only in worker processes, with a timeout and a
memory limit, because verovio can crash or stall on a damaged one.

An `InputError` from this module gives only the cause. The caller adds the file's name.
"""

import contextlib
import os
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..errors import InputError
from ..formats import get_reader, read_file_bytes
from ..music.piece import Origin, Piece
from ..pools import ProcessPool, WorkerCrashedError, get_core_count
from .cache import ParsedPiece, is_cached, load_cached_piece, parse_and_cache

# Limits for parsing one notation file.
BASE_TIMEOUT_SECONDS = 30
TIMEOUT_SECONDS_PER_MEGABYTE = 300  # of kern or compressed MusicXML
MAX_TIMEOUT_SECONDS = 300
MAX_WORKER_MEMORY_BYTES = 8 << 30

_COMPACT_SUFFIXES = (".mxl", ".krn")
_PLAIN_XML_SIZE_RATIO = 20  # plain XML is about this many times as large as those formats
_MIDI_BYTES_PER_WORKER = 300_000  # less than this is parsed before a worker has started
_MIDI_FILES_PER_TASK = 16
_MAX_PENDING_JOB_COUNT = 64  # bounds the memory of parsed scores that wait for their turn
_OUTPUT_DESCRIPTORS = (1, 2)  # stdout and stderr


def _attach_origin(parsed: ParsedPiece, data: bytes, path: Path | None) -> Piece:
    """Return the piece with its path, its alignment and, if it is MIDI, its bytes attached."""
    midi_data = b"" if parsed.piece.is_notation else data
    return parsed.piece.attach_origin(Origin(path, midi_data, parsed.alignment))


def parse_bytes(data: bytes, path: Path | None = None) -> Piece:
    """Return the piece in a MIDI file's bytes, from the cache or by parsing in this process."""
    parsed = load_cached_piece(data, path) or parse_and_cache(data, path)
    return _attach_origin(parsed, data, path)


def _cache_midi_files(paths: Sequence[Path]) -> None:
    """Parse files into the cache, in a worker. The parent finds any errors again by itself."""
    for path in paths:
        with contextlib.suppress(InputError):
            parse_bytes(read_file_bytes(path), path)


def _parse_notation_file(path: Path) -> ParsedPiece:
    """Parse and cache a notation file. Only for a worker: it silences and limits its process."""
    with open(os.devnull, "wb") as null_device:  # verovio prints to both
        for descriptor in _OUTPUT_DESCRIPTORS:
            os.dup2(null_device.fileno(), descriptor)
    if sys.platform == "linux":  # a damaged file can make verovio allocate without bound
        import resource

        _, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
        soft_limit = MAX_WORKER_MEMORY_BYTES
        if hard_limit != resource.RLIM_INFINITY:
            soft_limit = min(soft_limit, hard_limit)
        resource.setrlimit(resource.RLIMIT_DATA, (soft_limit, hard_limit))
    return parse_and_cache(read_file_bytes(path), path)


def _compute_timeout_seconds(path: Path, byte_count: int) -> float:
    """Return the time limit for parsing a notation file of `byte_count` bytes."""
    size_ratio = 1 if path.suffix.lower() in _COMPACT_SUFFIXES else _PLAIN_XML_SIZE_RATIO
    compact_megabytes = byte_count / size_ratio / 2**20
    timeout = BASE_TIMEOUT_SECONDS + round(TIMEOUT_SECONDS_PER_MEGABYTE * compact_megabytes)
    return min(timeout, MAX_TIMEOUT_SECONDS)


class _NotationJob:
    """A notation file that has been submitted to a worker."""

    def __init__(self, pool: ProcessPool, path: Path, byte_count: int) -> None:
        self.path = path
        self._timeout_seconds = _compute_timeout_seconds(path, byte_count)
        self._future = pool.submit(
            _parse_notation_file, path, timeout_seconds=self._timeout_seconds
        )

    def wait_for_piece(self) -> Piece:
        """Return the piece, or raise `InputError`, also for a timeout or a crash."""
        try:
            return _attach_origin(self._future.result(), b"", self.path)
        except TimeoutError as error:
            raise InputError(f"the parser stalled on it for {self._timeout_seconds:g} s") from error
        except (WorkerCrashedError, MemoryError) as error:
            raise InputError("the parser crashed on it") from error


def read_piece(path: Path) -> Piece:
    """Return the piece in a file of any supported format, or raise `InputError`."""
    data = read_file_bytes(path)
    if not get_reader(path).is_notation:
        return parse_bytes(data, path)
    cached = load_cached_piece(data, path)
    if cached:
        return _attach_origin(cached, data, path)
    with ProcessPool(1) as pool:
        return _NotationJob(pool, path, len(data)).wait_for_piece()


def _measure_uncached_files(paths: Sequence[Path]) -> dict[Path, int]:
    """Return the size in bytes of each readable file that is not in the cache."""
    sizes = {}
    for path in paths:
        with contextlib.suppress(InputError):
            data = read_file_bytes(path)
            if not is_cached(data, path):
                sizes[path] = len(data)
    return sizes


def read_files(paths: Sequence[Path]) -> Iterator[Piece | InputError]:
    """Yield, in order, each file's piece or the error that prevents reading it.

    Uncached notation files are parsed by workers, ahead of the consumer. If there are none, and
    there is enough uncached MIDI, the workers fill the cache from the end of the list while this
    process reads from its start.
    """
    sizes = _measure_uncached_files(paths) if len(paths) > 1 else {}
    notation_paths = deque(path for path in paths if path in sizes and get_reader(path).is_notation)
    midi_paths = [path for path in reversed(sizes) if not get_reader(path).is_notation]
    midi_byte_count = sum(sizes[path] for path in midi_paths)
    midi_worker_count = min(get_core_count() - 1, midi_byte_count // _MIDI_BYTES_PER_WORKER)
    notation_worker_count = min(get_core_count(), len(notation_paths))

    with ProcessPool(max(midi_worker_count, notation_worker_count)) as pool:
        if midi_worker_count and not notation_paths:
            for start in range(0, len(midi_paths), _MIDI_FILES_PER_TASK):
                pool.submit(_cache_midi_files, midi_paths[start : start + _MIDI_FILES_PER_TASK])
        pending_jobs = deque[_NotationJob]()
        for path in paths:
            while notation_paths and len(pending_jobs) < _MAX_PENDING_JOB_COUNT:
                next_path = notation_paths.popleft()
                pending_jobs.append(_NotationJob(pool, next_path, sizes[next_path]))
            try:
                if pending_jobs and pending_jobs[0].path == path:
                    yield pending_jobs.popleft().wait_for_piece()
                else:
                    yield read_piece(path)
            except InputError as error:
                yield error
