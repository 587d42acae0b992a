"""Locating data sets under `DTRUNP_DATA`, and downloading them into the cache."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from ..files import ensure_writable_directory, get_cache_directory

_CONNECT_TIMEOUT_SECONDS = 3
_READ_TIMEOUT_SECONDS = 30  # between received bytes


@dataclass(frozen=True)
class Download:
    """A file with a pinned hash."""

    relative_path: str  # under `DTRUNP_DATA`, or under the cache's data directory
    sha256: str
    urls: tuple[str, ...]  # mirrors, in the order in which they are tried


def find_local_copy(relative_path: str) -> Path | None:
    """Return the file or directory at `relative_path` under `DTRUNP_DATA`, if it exists."""
    data_directory = os.environ.get("DTRUNP_DATA")
    if not data_directory:
        return None
    path = Path(data_directory, relative_path)
    return path if path.exists() else None


def require_local_directory(relative_path: str, source_name: str) -> Path:
    """Return a directory under `DTRUNP_DATA`, or raise an `InputError` that cites `source_name`.

    This is for collections that are never downloaded, as they are many files with no pinned hashes.
    """
    directory = find_local_copy(relative_path)
    if directory is None:
        raise InputError(
            f"the directory {relative_path} is required under DTRUNP_DATA; "
            f"it comes from {source_name} (see docs/data.md)"
        )
    return directory


def fetch_file(download: Download) -> Path:
    """Return the file from `DTRUNP_DATA`, the cache, or the first URL that has the right hash.

    The copy under `DTRUNP_DATA` is not verified. If every URL fails, `InputError` lists the causes.
    """
    local_path = find_local_copy(download.relative_path)
    if local_path:
        return local_path
    import pooch  # slow to import, and seldom needed

    pooch.get_logger().setLevel(logging.WARNING)
    cache_path = get_cache_directory("data") / download.relative_path
    downloader = pooch.HTTPDownloader(timeout=(_CONNECT_TIMEOUT_SECONDS, _READ_TIMEOUT_SECONDS))
    failures = []
    for url in download.urls:
        try:
            if not cache_path.exists():
                ensure_writable_directory(cache_path.parent)
            pooch.retrieve(
                url, download.sha256, cache_path.name, cache_path.parent, downloader=downloader
            )
            return cache_path
        except (OSError, ValueError) as error:
            is_hash_mismatch = type(error) is ValueError  # its subclasses report malformed URLs
            cause = "not the expected file" if is_hash_mismatch else type(error).__name__
            failures.append(f"{url} ({cause})")
    raise InputError(
        f"could not download {' or '.join(failures)}. Download it manually to {cache_path}, "
        "or try `data` demo, which needs no download"
    )
