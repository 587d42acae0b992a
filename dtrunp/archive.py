"""Archives: versioned, checksummed safetensors files for models, memories, checkpoints and caches.

An archive holds named arrays and one metadata entry, `dtrunp`. That is a JSON object with the keys
`kind` (the file type, such as "model"), `version`, `crc32` and `header` (the caller's own data).
"""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from .arrays import Array
from .errors import InputError
from .files import write_atomically

Header = dict[str, Any]

_METADATA_KEY = "dtrunp"
_SIGNATURE = b'"__metadata__":{"dtrunp"'  # safetensors writes this at the start of the file
_SIGNATURE_SEARCH_BYTES = 64
_CORRUPTION_ERRORS = (safetensors.SafetensorError, LookupError, TypeError, ValueError)


def _compute_checksum(header: Header, arrays: Mapping[str, Array]) -> int:
    """Return the CRC-32 of the header's JSON and the contiguous arrays' bytes, in name order."""
    checksum = zlib.crc32(json.dumps(header).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, checksum)
    return checksum


def save_archive(
    path: Path,
    file_type: str,
    version: int,
    header: Header,
    arrays: Mapping[str, Array],
    *,
    durable: bool = True,
    overwrite: bool = True,
) -> None:
    """Write a JSON-serialisable `header` and `arrays` to `path`, atomically.

    `durable` and `overwrite` are as for `write_atomically`. Raises `InputError` on failure.
    """
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    metadata = {
        "kind": file_type,
        "version": version,
        "crc32": _compute_checksum(header, arrays),
        "header": header,
    }
    # One metadata key, because safetensors writes several in an order that varies between runs.
    content = safetensors.numpy.save(arrays, {_METADATA_KEY: json.dumps(metadata)})
    write_atomically(path, content, durable=durable, overwrite=overwrite)


def try_save_archive(
    path: Path, file_type: str, header: Header, arrays: Mapping[str, Array]
) -> None:
    """Write a version 1 archive into a cache, ignoring failures, which only cost time."""
    with suppress(OSError, InputError):
        path.parent.mkdir(parents=True, exist_ok=True)
        save_archive(path, file_type, 1, header, arrays, durable=False)


def is_archive(path: Path) -> bool:
    """Return whether the file starts like an archive, even if the rest of it is damaged."""
    with suppress(OSError), path.open("rb") as stream:
        return _SIGNATURE in stream.read(_SIGNATURE_SEARCH_BYTES)
    return False


def read_file_type(path: Path) -> str | None:
    """Return the file type that an archive declares, or None if it cannot be read."""
    with (
        suppress(OSError, *_CORRUPTION_ERRORS),
        safetensors.safe_open(path, framework="np") as stream,
    ):
        return str(json.loads(stream.metadata()[_METADATA_KEY])["kind"])
    return None


@contextmanager
def open_archive(
    path: Path, file_type: str, max_version: int
) -> Iterator[tuple[Header, dict[str, Array]]]:
    """Yield the header and arrays of an archive, after checking its type, version and checksum.

    Every failure is an `InputError` that names `path`. That includes a `LookupError`, `TypeError`
    or `ValueError` from the caller's block, so validation there reports the file as damaged.
    """
    try:
        if not path.is_file():
            raise InputError(f"{path}: no such {file_type} file")
        with safetensors.safe_open(path, framework="np") as stream:
            metadata = json.loads((stream.metadata() or {}).get(_METADATA_KEY, "null"))
            _check_type_and_version(path, metadata, file_type, max_version)
            array_names = stream.keys()
            arrays = {name: stream.get_tensor(name) for name in array_names}
        if metadata["crc32"] != _compute_checksum(metadata["header"], arrays):
            raise ValueError("wrong checksum")
        yield metadata["header"], arrays
    except InputError:  # a ValueError too, but its message is already complete
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error}") from error
    except _CORRUPTION_ERRORS as error:
        raise InputError(f"{path} is damaged or is not a dtrunp {file_type} ({error})") from error


def _check_type_and_version(
    path: Path, metadata: dict[str, Any] | None, file_type: str, max_version: int
) -> None:
    if metadata is None:
        raise InputError(f"{path} is not a dtrunp {file_type}")
    if metadata["kind"] != file_type:
        raise InputError(f"{path} is a {metadata['kind']}, not a {file_type}")
    if metadata["version"] > max_version:
        raise InputError(
            f"{path} has format version {metadata['version']}, and this release reads versions "
            f"up to {max_version}; upgrade dtrunp"
        )
