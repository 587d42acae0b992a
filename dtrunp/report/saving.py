"""Saving pieces, takes and learning curves. A path's suffix selects the file format."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Array
from ..compose.options import MAX_TAKE_COUNT
from ..corpus.sources import Sources, read, reject_overwriting_inputs
from ..errors import InputError
from ..experiments.results import Panel
from ..files import PathLike, check_output_path, group_outputs, write_atomically
from ..formats.midi.write import encode_midi
from ..music.piece import Piece
from ..music.piece_checks import normalise_piece
from ..options import normalise_arguments
from .audio import encode_wav
from .table_formats import encode_csv

if TYPE_CHECKING:
    from ..compose.samples import Take
    from ..training.train import TrainingResult

MUSIC_SUFFIXES = (".mid", ".midi", ".wav", ".png")
# In the order of the fields of `ValidationRecord`.
_CURVE_COLUMNS = ("update", "seconds", "train_bits_per_note", "valid_bits_per_note")


def check_output_paths(
    paths: Collection[Path], force: bool, suffixes: Iterable[str], inputs: Iterable[PathLike | None]
) -> None:
    """Raise `InputError` unless all of `paths` can be written without losing data.

    Call this before the work that produces them. Each path must have one of `suffixes`, must not
    exist unless `force` is set, and must not be one of `inputs` or the same file as another path.
    """
    reject_overwriting_inputs(paths, inputs)
    paths_by_target: dict[str, Path] = {}
    for path in paths:
        check_output_path(path, force, suffixes)
        first_path = paths_by_target.setdefault(os.path.realpath(path), path)
        if first_path is not path:
            raise InputError(f"{first_path} and {path} are one file; give each output its own name")


def _number_take_path(path: Path, take_index: int) -> Path:
    return path.with_stem(f"{path.stem}-{take_index + 1}")


def list_related_paths(output: Path, replaces_file: bool) -> list[Path]:
    """Return the files that an earlier run with the same `output` name may have written.

    Those are its numbered and unnumbered takes. If the run replaces a file, they include the other
    formats, which then show music that is gone.
    """
    suffixes = dict.fromkeys([output.suffix, *(MUSIC_SUFFIXES if replaces_file else ())])
    paths = [output, *(_number_take_path(output, index) for index in range(MAX_TAKE_COUNT))]
    return [path.with_suffix(suffix) for path in paths for suffix in suffixes]


def resolve_take_paths(
    outputs: Sequence[Path], count: int, force: bool, inputs: Iterable[PathLike | None]
) -> list[tuple[int, Path]]:
    """Return a (take index, path) pair for each of `count` takes and each of `outputs`.

    With several takes, "a.mid" becomes "a-1.mid", "a-2.mid" and so on. Raises `InputError` if a
    path cannot be written, exists without `force`, or is one of `inputs`.
    """
    take_paths = []
    for take_index in range(count):
        for path in outputs:
            if count > 1 and path.name:  # a path with no name is rejected below
                path = _number_take_path(path, take_index)
            take_paths.append((take_index, path))
    check_output_paths([path for _, path in take_paths], force, MUSIC_SUFFIXES, inputs)
    return take_paths


def _save_music(
    piece: Piece, path: PathLike, force: bool, build_midi: Callable[[], bytes], new_notes: Array
) -> Path:
    """Write `piece` in the format that the suffix of `path` names, and return the path.

    `build_midi` is called only for a MIDI file. A piano roll highlights `new_notes`.
    """
    path = check_output_path(path, force, MUSIC_SUFFIXES)
    suffix = path.suffix.lower()
    if suffix == ".png":
        from .plots import plot_arrangement  # matplotlib is slow to import

        content = plot_arrangement(path.stem, piece, new_notes)
    elif suffix == ".wav":
        content = encode_wav(piece)
    else:
        content = build_midi()
    write_atomically(path, content, overwrite=force)
    return path


@normalise_arguments
def save_piece(piece: Sources, path: PathLike, *, force: bool = False) -> Path:
    """Write a piece as MIDI, as audio or as a piano roll.

    Args:
        piece: A `Piece`, or anything that `read` accepts.
        path: The output file. ".mid" or ".midi" writes MIDI; ".wav" writes 16-bit mono audio at
            22,050 Hz, with a piano-like tone and no drums or pedal; ".png" writes a piano roll.
        force: Whether to replace an existing file.

    Returns:
        The path that was written.

    Raises:
        InputError: If `path` has another suffix, cannot be written or exists without `force`, if
            a value of `piece` is out of MIDI's range, or if the audio would last over three hours.
    """
    piece = normalise_piece(piece) if isinstance(piece, Piece) else read(piece)
    return _save_music(piece, path, force, partial(encode_midi, piece), piece.notes)


@normalise_arguments
def save_take(take: "Take", path: PathLike, *, force: bool = False) -> Path:
    """Write a take as MIDI, as audio or as a piano roll.

    A MIDI file keeps all of the input's own events. In a piano roll, the input's notes are paler
    than the new ones.

    Args:
        take: One of the `takes` that `generate`, `harmonize` or `fill` returns.
        path: The output file, ending in ".mid", ".midi", ".wav" or ".png" as for `save_piece`.
        force: Whether to replace an existing file. The take's own inputs are never replaced.

    Returns:
        The path that was written.

    Raises:
        InputError: If `path` is one of `take.inputs`, or for the same reasons as `save_piece`.
    """
    reject_overwriting_inputs([path], take.inputs)
    return _save_music(normalise_piece(take.piece), path, force, take.midi_bytes, take.new_notes)


@normalise_arguments
def save_comparison(
    original: Piece, recalled: Piece, path: PathLike, *, force: bool = False
) -> Path:
    """Plot a melody above its recalled version, with the wrongly recalled notes in red.

    Args:
        original: The melody as it was memorised.
        recalled: The recalled melody. A note is correct if `original` has one with the same onset
            and pitch.
        path: The output file, ending in ".png".
        force: Whether to replace an existing file.

    Returns:
        The path that was written.

    Raises:
        InputError: If `path` has another suffix, cannot be written or exists without `force`.
    """
    from .plots import plot_piano_rolls  # matplotlib is slow to import

    path = check_output_path(path, force, (".png",))
    original = normalise_piece(original)
    recalled = normalise_piece(recalled)
    original_keys = set(original.notes[["onset", "pitch"]].tolist())
    recalled_keys = recalled.notes[["onset", "pitch"]].tolist()
    is_correct = np.array([key in original_keys for key in recalled_keys], bool)
    recalled_groups = {
        "correct": recalled.notes[is_correct],
        "incorrect": recalled.notes[~is_correct],
    }
    image = plot_piano_rolls(("original", {"notes": original.notes}), ("recall", recalled_groups))
    write_atomically(path, image, overwrite=force)
    return path


@normalise_arguments
def save_curve(training: "TrainingResult", *, force: bool = True) -> tuple[Path, Path]:
    """Write a training run's learning curve beside its model: both of its files, or neither.

    The CSV file has a row for each validation, with the columns `update`, `seconds`,
    `train_bits_per_note` and `valid_bits_per_note`. The PNG file plots both losses by update.

    Args:
        training: The result of `train`.
        force: Whether to replace existing files.

    Returns:
        The paths of the CSV file and of the PNG file.
    """
    from .plots import plot_line_charts  # matplotlib is slow to import

    csv_path, image_path = training.curve_files
    updates, _, training_losses, validation_losses = zip(*training.curve, strict=True)
    lines = {
        "train (with dropout and augmentation)": (updates, training_losses),
        "validation": (updates, validation_losses),
    }
    panel = Panel(training.model.name, "update", "bits per note", lines)
    with group_outputs():
        write_atomically(csv_path, encode_csv(_CURVE_COLUMNS, training.curve), overwrite=force)
        write_atomically(image_path, plot_line_charts(panel), overwrite=force)
    return csv_path, image_path
