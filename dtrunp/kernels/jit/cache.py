"""The disk cache of compiled code: one checksummed file for each build of a function.

Numba's own cache raises an error on a damaged file or a full disk, lets two processes write
different code under one name, and misses edits to a callee in another file. Here a file is named
after everything that its code was compiled from, and any failure only costs a recompilation.
"""

import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ... import archive
from ...errors import InputError
from ...files import get_cache_directory
from .fingerprint import compute_build_hash

_FILE_TYPE = "kernel"
_FORMAT_VERSION = 1
_FILE_NAME_LENGTH = 32  # hexadecimal digits


def get_cache_path(function: Callable[..., Any], *variant: object) -> Path:
    """Return the path of the cache entry for one build of `function`.

    `variant` holds whatever else distinguishes the build, such as Numba argument types and the
    target processor. Its items must be literals, Numba types or tuples of those.
    """
    return (
        get_cache_directory("kernels") / compute_build_hash(function, variant)[:_FILE_NAME_LENGTH]
    )


def load_entry(path: Path) -> Any:
    """Return the object that `save_entry` wrote to `path`, or None if it is missing or damaged."""
    with (
        suppress(InputError),
        archive.open_archive(path, _FILE_TYPE, _FORMAT_VERSION) as (_, arrays),
    ):
        return pickle.loads(arrays["code"].data)
    return None


def save_entry(path: Path, entry: Any, serialize: Callable[[Any], bytes] = pickle.dumps) -> None:
    """Pickle `entry` to `path` with `serialize`. A failure to write is ignored."""
    content = np.frombuffer(serialize(entry), np.uint8)
    archive.try_save_archive(path, _FILE_TYPE, {}, {"code": content})
