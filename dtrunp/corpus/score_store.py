"""Quantised scores in one temporary file, so that memory use does not grow with the corpus."""

import os
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from ..errors import InputError
from ..files import ensure_writable_directory, get_cache_directory
from ..music.score import SCORE_ARRAY_NAMES, Score

_MAX_IN_MEMORY_BYTES = 16 << 20
_STORED_DTYPE = np.dtype(np.int32)


def _create_temporary_file() -> IO[bytes]:
    """Return a temporary file that stays in memory while it is small.

    It spills into the cache directory if that is writable, because the system's temporary
    directory may itself be in memory.
    """
    directory = get_cache_directory("pieces")
    try:
        ensure_writable_directory(directory)
    except OSError:
        return tempfile.SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES)
    return tempfile.SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES, dir=str(directory))


class ScoreStore:
    """An append-only file of scores. It is not thread-safe.

    A store with a `path` can be pickled, with its loaders, for other processes to read. Without
    one it uses an anonymous temporary file.
    """

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._file = path.open("a+b") if path else _create_temporary_file()
        weakref.finalize(self, self._file.close)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        """Flush the file, and pickle the store as its path, which unpickling reopens."""
        assert self._path, "a ScoreStore without a path cannot be pickled"
        self._file.flush()
        return ScoreStore, (self._path,)

    def add_score(self, score: Score) -> Callable[[], Score]:
        """Append `score`, and return a function that loads it."""
        arrays_by_name = score.to_arrays()
        arrays = [arrays_by_name[name] for name in SCORE_ARRAY_NAMES]
        try:
            byte_offset = self._file.seek(0, os.SEEK_END)
            self._file.write(np.concatenate(arrays).astype(_STORED_DTYPE).tobytes())
        except OSError as error:
            raise InputError(f"cannot write a temporary file: {error.strerror}") from error
        return partial(self._load_score, byte_offset, tuple(map(len, arrays)), score.end)

    def _load_score(self, byte_offset: int, array_sizes: tuple[int, ...], end: int) -> Score:
        """Read the score at `byte_offset`, and give it the end tick `end`.

        `array_sizes` are the element counts of its arrays, in the order of `SCORE_ARRAY_NAMES`.
        """
        self._file.seek(byte_offset)
        data = self._file.read(sum(array_sizes) * _STORED_DTYPE.itemsize)
        values = np.frombuffer(data, _STORED_DTYPE).astype(np.int64)
        arrays = {}
        start = 0
        for name, size in zip(SCORE_ARRAY_NAMES, array_sizes, strict=True):
            arrays[name] = values[start : start + size]
            start += size
        return replace(Score.from_arrays(arrays), end=end)
