"""A training run's files: choosing and locking their names, and the checks before resuming."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from .. import archive
from ..corpus.sources import reject_overwriting_inputs
from ..errors import InputError
from ..files import FileLockedError, PathLike, check_output_path, iter_numbered_paths, lock_file
from ..formats import MUSIC_FILE_SUFFIXES
from ..models.model import resolve_model_path
from .checkpoint import CHECKPOINT_SUFFIX, Checkpoint, get_checkpoint_path
from .options import TrainOptions

_MODEL_SUFFIX = ".safetensors"
_DATA_SUFFIXES = (*MUSIC_FILE_SUFFIXES, ".mat")


def get_curve_paths(model_path: Path) -> tuple[Path, Path]:
    """Return the paths of a model's learning curve: its CSV table and its PNG plot."""
    stem = model_path.name.removesuffix(_MODEL_SUFFIX)
    return model_path.with_name(f"{stem}.curve.csv"), model_path.with_name(f"{stem}.curve.png")


def _list_run_paths(model_path: Path) -> list[Path]:
    """Return every file that a run may write: the model, its checkpoint and its curves."""
    return [model_path, get_checkpoint_path(model_path), *get_curve_paths(model_path)]


def _find_latest_unfinished_run(data_source: str, cell: str | None) -> Path | None:
    """Return the model path of the working directory's newest matching checkpoint, if any.

    An empty `data_source` matches any corpus, and a `cell` of None matches any cell.
    """
    checkpoint_paths = filter(os.path.isfile, Path().glob(f"?*{CHECKPOINT_SUFFIX}"))
    for checkpoint_path in sorted(checkpoint_paths, key=os.path.getmtime, reverse=True):
        try:
            run = Checkpoint.load(checkpoint_path)
        except InputError:
            continue  # another program's file may have the same suffix
        if data_source in ("", run.data_source) and cell in (None, run.architecture.cell):
            return checkpoint_path.with_suffix("")
    return None


def _lock_unused_model_path(stem: str, locks: ExitStack) -> Path:
    """Return the first of stem, stem-2, ... that has no files and no lock, locked in `locks`."""
    candidate_paths = iter_numbered_paths(stem, _MODEL_SUFFIX)
    while True:
        model_path = next(candidate_paths)
        # The files are checked under the lock, so two new runs cannot choose the same name.
        with suppress(FileLockedError), ExitStack() as candidate_lock:
            candidate_lock.enter_context(lock_file(model_path))
            if not any(os.path.lexists(path) for path in _list_run_paths(model_path)):
                locks.push(candidate_lock.pop_all())
                return model_path


def _check_existing_files(model_path: Path, resume: bool, force: bool) -> None:
    """Raise `InputError` if the run would replace a file that `resume` and `force` do not cover."""
    checkpoint_path = get_checkpoint_path(model_path)
    has_checkpoint = checkpoint_path.exists()
    if has_checkpoint and not resume:
        if not archive.is_archive(checkpoint_path):
            raise InputError(
                f"{checkpoint_path} is not a dtrunp checkpoint, and would be overwritten; "
                "move it or choose another `output`"
            )
        if not force:
            raise InputError(
                f"{model_path} is an unfinished run; pass `resume` to continue it or `force` to "
                "start again"
            )
    is_resuming = resume and (has_checkpoint or model_path.exists())
    for path in model_path, *get_curve_paths(model_path):
        check_output_path(path, force or is_resuming)


@contextmanager
def lock_output_path(
    output: PathLike | None, data_source: str, options: TrainOptions, resume: bool, force: bool
) -> Iterator[Path]:
    """Yield the model's path, checked for writing and locked against other runs.

    Without `output`, that is the latest matching unfinished run if `resume` finds one, and
    otherwise an unused name of the form DATA-CELL.safetensors. `data_source` is the corpus's path
    or name, or "" if it was not given.
    """
    if output is None and resume:
        output = _find_latest_unfinished_run(data_source, options.cell)
        if output is None and not data_source:
            raise InputError(
                "there is no unfinished run in the current directory; "
                "pass its model's path as `output`"
            )
    with ExitStack() as locks:
        if output is None:
            stem = f"{Path(data_source).stem}-{options.cell or 'dtru'}"
            model_path = _lock_unused_model_path(stem, locks)
        elif Path(output).suffix.lower() in _DATA_SUFFIXES:
            raise InputError(f"{output} is no name for a model; end `output` in {_MODEL_SUFFIX}")
        else:
            model_path = check_output_path(output, overwrite=True)
            locks.enter_context(lock_file(model_path))
        initial_model_path = resolve_model_path(options.init) if options.init else None
        reject_overwriting_inputs(_list_run_paths(model_path), [data_source, initial_model_path])
        _check_existing_files(model_path, resume, force)
        yield model_path


def require_same_options(
    model_path: Path, options: TrainOptions, recorded_options: Mapping[str, Any]
) -> None:
    """Raise `InputError` if `options` contradicts a run's. An option may be omitted on resuming."""
    for name, value in options.to_history().items():
        recorded_value = recorded_options.get(name)
        is_default_seed = name == "seed" and value == 0 and recorded_value is None
        if value is None or value == recorded_value or is_default_seed:
            continue
        if recorded_value is None:
            original_setting = f"without `{name}`"
        else:
            original_setting = f"with `{name}` {recorded_value}"
        raise InputError(
            f"{model_path} was started {original_setting}, and `resume` cannot change that to "
            f"{value}; use `init` to start a new run from a model"
        )
