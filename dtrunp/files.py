"""File-system helpers: the cache directory, output checks, atomic sets of writes, and locks."""

import itertools
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import platformdirs

from .errors import InputError
from .interrupts import defer_interrupts, register_cleanup

if TYPE_CHECKING:
    from tempfile import TemporaryDirectory

# A file's bytes, chunks of them, or a function that writes them to a stream.
FileContent = bytes | Iterable[bytes] | Callable[[BinaryIO], object]
PathLike = str | os.PathLike[str]

_MAX_LOCK_STEM_LENGTH = 60  # characters; at four bytes each, a lock's name fits in 255 bytes
_WAIT_FOREVER = -1  # as a `filelock` timeout


class FileLockedError(InputError):
    """Another run holds the lock on an output file."""


def get_cache_directory(name: str) -> Path:
    """Return the subdirectory `name` of `DTRUNP_CACHE` or the user's cache. It may not exist."""
    root = os.environ.get("DTRUNP_CACHE") or platformdirs.user_cache_dir("dtrunp")
    return Path(root) / name


def is_same_file(first: PathLike, second: PathLike) -> bool:
    """Return whether both paths exist and name one file, through any hard or symbolic links."""
    return os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second)


def _resolve_links(path: Path) -> Path:
    """Return the file that `path` points to, so that a write does not replace a symbolic link."""
    return Path(os.path.realpath(path))


def _make_temporary_path(directory: Path) -> Path:
    return directory / f".{uuid.uuid4().hex}.part"


def ensure_writable_directory(directory: Path) -> None:
    """Create `directory` if necessary, and raise `OSError` unless a file can be created in it.

    Call this before `tempfile`, which on Windows mistakes a permission error for a name
    collision, and keeps retrying.
    """
    directory.mkdir(parents=True, exist_ok=True)
    probe_path = _make_temporary_path(directory)
    probe_path.touch(exist_ok=False)
    probe_path.unlink()


def create_temporary_directory(parent: Path | None = None) -> "TemporaryDirectory[str]":
    """Return a temporary directory that is also removed if Ctrl-C ends the command line."""
    import shutil  # most runs need neither module
    import tempfile

    directory = tempfile.TemporaryDirectory(
        prefix="dtrunp-", dir=parent, ignore_cleanup_errors=True
    )
    register_cleanup(directory, partial(shutil.rmtree, directory.name, ignore_errors=True))
    return directory


def _build_write_error(path: Path, error: OSError) -> InputError:
    return InputError(f"cannot write {path}: {error.strerror}")


def _remove_files(*paths: Path) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()


class _StagedFile:
    """An output whose content is in a temporary file beside it until `commit`."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.target = _resolve_links(path)
        self._overwrite = overwrite
        self._temporary_path = _make_temporary_path(self.target.parent)
        self._backup_path = _make_temporary_path(self.target.parent)
        self._is_committed = False
        self.remove_temporary_files = register_cleanup(
            self, _remove_files, self._temporary_path, self._backup_path
        )

    def write(self, content: FileContent, durable: bool) -> None:
        with self._temporary_path.open("xb") as stream:
            if callable(content):
                content(stream)
            elif isinstance(content, bytes):
                stream.write(content)
            else:
                stream.writelines(content)
            if durable:
                stream.flush()
                os.fsync(stream.fileno())

    def commit(self, keep_backup: bool) -> None:
        """Move the content into place. `roll_back` restores an old file only if `keep_backup`."""
        if not self._overwrite:
            self._create_target()
            return
        if self.target.is_file():
            self._temporary_path.chmod(self.target.stat().st_mode)
            if keep_backup:
                try:
                    self._backup_path.hardlink_to(self.target)
                except OSError:  # the file system has no hard links
                    self.target.replace(self._backup_path)
        self._temporary_path.replace(self.target)
        self._is_committed = True

    def _create_target(self) -> None:
        """Give the content its name, atomically, or raise `FileExistsError`."""
        try:
            self.target.hardlink_to(self._temporary_path)
            self._is_committed = True
        except OSError:  # the name is taken, or the file system has no hard links
            self.target.touch(exist_ok=False)
            self._is_committed = True
            self._temporary_path.replace(self.target)

    def roll_back(self) -> None:
        with suppress(OSError):
            if self._backup_path.exists():
                self._backup_path.replace(self.target)
            elif self._is_committed:
                self.target.unlink()


class OutputSet:
    """Files that are all written before any is replaced. `group_outputs` returns one.

    Attributes:
        notices: After the set is committed, a message that names any stale files.
    """

    def __init__(self) -> None:
        self.notices: list[str] = []
        self._files: list[_StagedFile] = []
        self._related_paths: list[Path] = []

    def stage_file(self, path: Path, content: FileContent, durable: bool, overwrite: bool) -> None:
        staged_file = _StagedFile(path, overwrite)
        if any(other.target == staged_file.target for other in self._files):
            raise InputError(f"two outputs would both write {path}; rename one")
        self._files.append(staged_file)
        try:
            staged_file.write(content, durable)
        except OSError as error:
            raise _build_write_error(path, error) from error

    def watch_paths(self, paths: Iterable[Path], inputs: Iterable[PathLike | None] = ()) -> None:
        """Add names that a run with other options would write, except those of `inputs`.

        Any that exists and is not in this set is reported as stale. It is never deleted, because
        its name does not prove that this program wrote it.
        """
        input_paths = [path for path in inputs if path is not None]
        for path in filter(os.path.isfile, paths):
            if not any(is_same_file(path, input_path) for input_path in input_paths):
                self._related_paths.append(path)

    def commit(self) -> None:
        """Move every file into place or, after a failure, restore all the old ones."""
        with defer_interrupts():
            for staged_file in self._files:
                try:
                    staged_file.commit(keep_backup=len(self._files) > 1)
                except OSError as error:
                    for other in self._files:
                        other.roll_back()
                    if not isinstance(error, FileExistsError):
                        raise _build_write_error(staged_file.target, error) from error
                    raise InputError(
                        f"{staged_file.target} exists now, and was not replaced; something else "
                        "created it during this run"
                    ) from None

        stale_names = [
            str(path)
            for path in dict.fromkeys(self._related_paths)
            if not any(is_same_file(path, staged_file.target) for staged_file in self._files)
        ]
        if stale_names:
            self.notices.append(
                f"not written by this run, so possibly stale: {', '.join(stale_names)}"
            )

    def remove_temporary_files(self) -> None:
        for staged_file in self._files:
            staged_file.remove_temporary_files()


_active_output_set = ContextVar[OutputSet | None]("active_output_set", default=None)


@contextmanager
def _open_output_set() -> Iterator[OutputSet]:
    output_set = OutputSet()
    try:
        yield output_set
        output_set.commit()
    finally:
        output_set.remove_temporary_files()


@contextmanager
def group_outputs() -> Iterator[OutputSet]:
    """Replace the files that this thread writes in the block together at its end, or none of them.

    A nested block joins the outer one.
    """
    outer_set = _active_output_set.get()
    if outer_set is not None:
        yield outer_set
        return
    with _open_output_set() as output_set:
        token = _active_output_set.set(output_set)
        try:
            yield output_set
        finally:
            _active_output_set.reset(token)


def write_atomically(
    path: Path, content: FileContent, *, durable: bool = True, overwrite: bool = True
) -> None:
    """Write `content` so that readers see either the old file or the complete new one.

    An existing file keeps its permissions; without `overwrite`, it is an error. With `durable`, the
    data is flushed to the disk first, so the guarantee also holds after a power failure, and the
    file joins any enclosing `group_outputs`. Caches are not durable. A failure is an `InputError`.
    """
    with group_outputs() if durable else _open_output_set() as output_set:
        output_set.stage_file(path, content, durable, overwrite)


def check_output_path(path: PathLike, overwrite: bool, suffixes: Iterable[str] = ()) -> Path:
    """Return `path` as a `Path`, or raise `InputError` if it cannot be written.

    Call this before long work, to fail early. It creates the parent directory. An existing file is
    an error unless `overwrite` is true. `suffixes`, if any, are the allowed ones, in lower case.
    """
    path = Path(path)
    suffixes = tuple(suffixes)
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"{path} must end in {' or '.join(suffixes)}")
    try:
        with suppress(FileNotFoundError):
            path.stat()  # unlike `exists`, this reports a loop of symbolic links
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a plain file; give a file name")
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists; choose another name or pass `force` to replace it")
        ensure_writable_directory(_resolve_links(path).parent)
    except OSError as error:
        raise _build_write_error(path, error) from error
    return path


@contextmanager
def lock_file(path: Path, wait: bool = False) -> Iterator[None]:
    """Hold an exclusive lock on `path`, by means of a hidden `.NAME.lock` file beside it.

    The system releases the lock if the process dies. If another run holds it, this blocks when
    `wait` is true, and otherwise raises `FileLockedError`.
    """
    import filelock  # slow to import

    target = _resolve_links(path)
    lock_path = target.with_name(f".{target.name[:_MAX_LOCK_STEM_LENGTH]}.lock")
    lock = filelock.FileLock(lock_path, timeout=_WAIT_FOREVER if wait else 0)
    try:
        # The previous holder deletes the lock file on exit, and a lock on a deleted file excludes
        # nobody. So retry until the file that was opened is still at `lock_path` once locked.
        while not lock.is_locked:
            with open(os.open(lock_path, os.O_RDONLY | os.O_CREAT, 0o666)) as opened_file:
                lock.acquire()
                opened_status = os.fstat(opened_file.fileno())
                if not (lock_path.exists() and os.path.samestat(opened_status, lock_path.stat())):
                    lock.release()
    except filelock.Timeout:
        raise FileLockedError(f"another run is writing {path}") from None
    except OSError as error:
        raise _build_write_error(path, error) from error
    remove_lock_file = register_cleanup(lock, _remove_files, lock_path)
    try:
        yield
    finally:
        remove_lock_file()  # Windows cannot delete an open file; there `release` deletes it
        lock.release()


def iter_numbered_paths(stem: str, suffix: str) -> Iterator[Path]:
    """Yield STEM.SUFFIX, STEM-2.SUFFIX, STEM-3.SUFFIX and so on. `suffix` includes its dot."""
    yield Path(f"{stem}{suffix}")
    for number in itertools.count(2):
        yield Path(f"{stem}-{number}{suffix}")
