"""Saving the result of `surprise` as CSV, JSON, MATLAB, IDyOM's .dat format or a piano roll."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import InputError, require_range
from ..files import FileContent, PathLike, group_outputs, write_atomically
from ..music.pulse import find_chord_start_indices
from ..options import normalise_arguments
from .idyom import build_idyom_table
from .impulses import ImpulseTrains, build_impulse_trains, iter_impulses_csv
from .saving import check_output_paths
from .table_formats import (
    Columns,
    build_matlab_writer,
    concatenate_tables,
    encode_csv,
    encode_idyom_dat,
    iter_json_chunks,
    iter_rows,
)
from .text import escape_surrogates

if TYPE_CHECKING:
    from ..expectation.note_statistics import PieceSurprise
    from ..expectation.surprise import SurpriseResult

SURPRISE_SUFFIXES = (".csv", ".json", ".mat", ".dat", ".png")
_SINGLE_TABLE_SUFFIXES = (".csv", ".dat")
_MIN_SAMPLE_RATE = 0.001  # Hz
_MAX_SAMPLE_RATE = 1e6
_MAX_PLOTTED_FILES = 12


class _Tables(NamedTuple):
    """The data to save, in a form that is independent of the file format."""

    main: dict[str, Array]  # one row per note or chord, over all files
    next_pitches: list[Columns]  # one table per file, or none
    impulses: list[ImpulseTrains]  # one per file, or none
    file_names: list[str]


@normalise_arguments
def save_surprise(
    result: "SurpriseResult",
    path: PathLike,
    *,
    idyom_columns: bool = False,
    sample_rate: float | None = None,
    force: bool = False,
) -> list[Path]:
    """Write the result of `surprise` as a table with one row per note or chord, or as a plot.

    Every output records the result's provenance. A .json or .mat file also holds the next-note
    distributions, if they were computed, and the impulse trains. A .csv or .dat file holds one
    table, so these go beside it: for "a.csv", in "a.next.csv", "a.impulses.csv" and
    "a.provenance.json"; for "a.dat", in "a.dat.next.csv" and so on.

    The files are replaced together, or not at all. An earlier run's files that this call does not
    replace are kept, and are named in a message that is appended to `result.notices`.

    Args:
        result: The result of `surprise`.
        path: The output file, ending in ".csv", ".json", ".mat", ".dat" (IDyOM's format) or ".png"
            (piano rolls of the first 12 files, coloured by information content).
        idyom_columns: Whether to use IDyOM's column names and units. A .dat file always does.
        sample_rate: If given, also write impulse trains at this rate, in Hz: one signal for each
            information content and entropy column, which is zero except at onsets.
        force: Whether to replace existing files. The result's own inputs are never replaced.

    Returns:
        The paths that were written, starting with `path`.

    Raises:
        InputError: If `result` has no files, a path cannot be written, `sample_rate` is out of
            range or gives over 20 million samples, or IDyOM's columns are requested for chords.
    """
    if not result.files:
        raise InputError("no music was scored, so there is nothing to save")
    next_pitches = _build_next_pitch_tables(result)
    paths = resolve_surprise_paths(path, force, bool(next_pitches), sample_rate, result.inputs)
    suffix = paths["main"].suffix.lower()
    uses_idyom_columns = idyom_columns or suffix == ".dat"
    if uses_idyom_columns and result.by == "chord":
        raise InputError("IDyOM's columns are for notes, not for `by` chord")

    impulses = []
    if sample_rate:
        impulses = [build_impulse_trains(scored_file, sample_rate) for scored_file in result.files]
    tables = _Tables(
        main=_build_main_table(result, uses_idyom_columns),
        next_pitches=next_pitches,
        impulses=impulses,
        file_names=[escape_surrogates(scored_file.path) for scored_file in result.files],
    )
    contents = {"main": _encode_main_file(result, tables, suffix)}
    if suffix in _SINGLE_TABLE_SUFFIXES:
        contents |= _encode_side_files(result, tables)
    with group_outputs() as output_set:
        output_set.watch_paths(_list_related_paths(paths["main"]), result.inputs)
        for role, output_path in paths.items():
            write_atomically(output_path, contents[role], overwrite=force)
    result.notices.extend(notice for notice in output_set.notices if notice not in result.notices)
    return list(paths.values())


def _get_side_paths(path: Path) -> dict[str, Path]:
    """Return the path of every side file that the main file `path` can have, by role."""
    suffix = path.suffix.lower()
    if suffix not in _SINGLE_TABLE_SUFFIXES:
        return {}
    # "a.dat" keeps its suffix here, so that it does not share side files with "a.csv".
    prefix = path.stem if suffix == ".csv" else path.name
    return {
        "next": path.with_name(f"{prefix}.next.csv"),
        "impulses": path.with_name(f"{prefix}.impulses.csv"),
        "provenance": path.with_name(f"{prefix}.provenance.json"),
    }


def _list_related_paths(path: Path) -> list[Path]:
    """Return the side files of `path` and, if it is being replaced, its other formats."""
    paths = list(_get_side_paths(path).values())
    if path.exists():
        paths += [path.with_suffix(suffix) for suffix in SURPRISE_SUFFIXES]
    return paths


def resolve_surprise_paths(
    path: PathLike,
    force: bool,
    next_note: bool,
    sample_rate: float | None,
    inputs: Iterable[PathLike | None],
) -> dict[str, Path]:
    """Return the files that `save_surprise` would write, by role.

    The role "main" is `path`. A .csv or .dat file holds one table, so it also has the side files
    "next" (with `next_note`), "impulses" (with `sample_rate`) and "provenance". Raises
    `InputError` if a file cannot be written, exists without `force`, or is one of `inputs`.
    """
    require_range(
        "the sample rate, `sample_rate`,", sample_rate, _MIN_SAMPLE_RATE, _MAX_SAMPLE_RATE
    )
    path = Path(path)
    paths = {"main": path, **_get_side_paths(path)}
    if not next_note:
        paths.pop("next", None)
    if not sample_rate:
        paths.pop("impulses", None)
    check_output_paths(paths.values(), force, SURPRISE_SUFFIXES, inputs)
    return paths


def _build_native_table(scored_file: "PieceSurprise") -> Columns:
    """Return the file's name and columns, and each pitch's probability if those were kept."""
    table = {"file": escape_surrogates(scored_file.path), **scored_file.columns}
    if scored_file.pitch_distributions is not None:
        for pitch, probabilities in enumerate(scored_file.pitch_distributions.T):
            table[f"pitch_{pitch}"] = probabilities
    return table


def _build_main_table(result: "SurpriseResult", uses_idyom_columns: bool) -> dict[str, Array]:
    """Return one table with the notes or chords of all files."""
    if not uses_idyom_columns:
        return concatenate_tables([_build_native_table(each) for each in result.files])
    viewpoints = result.provenance["settings"].get("viewpoints", [])
    tables = [
        build_idyom_table(scored_file, melody_id, viewpoints)
        for melody_id, scored_file in enumerate(result.files, 1)
    ]
    return concatenate_tables(tables)


def _build_next_pitch_tables(result: "SurpriseResult") -> list[Columns]:
    """Return a table, with one row per pitch, for each file that has a next-note distribution."""
    return [
        {
            "file": escape_surrogates(scored_file.path),
            "pitch": np.arange(len(scored_file.next_pitch)),
            "probability": scored_file.next_pitch,
            "onset": scored_file.next_onset,
        }
        for scored_file in result.files
        if scored_file.next_pitch is not None
    ]


def _collect_side_tables(tables: _Tables) -> dict[str, list[Columns]]:
    """Return the entries "next" and "impulses" of a JSON or MATLAB file, omitting empty ones."""
    side_tables = {}
    if tables.next_pitches:
        side_tables["next"] = tables.next_pitches
    if tables.impulses:
        side_tables["impulses"] = [
            {"file": file_name, **trains.to_dense_columns()}
            for file_name, trains in zip(tables.file_names, tables.impulses, strict=True)
        ]
    return side_tables


def _encode_main_file(result: "SurpriseResult", tables: _Tables, suffix: str) -> FileContent:
    """Return the content of the main output file, in the format that `suffix` names."""
    if suffix == ".csv":
        return encode_csv(list(tables.main), iter_rows(tables.main))
    if suffix == ".dat":
        return encode_idyom_dat(tables.main)
    if suffix == ".mat":
        provenance = json.dumps(result.provenance)
        return build_matlab_writer(tables.main, _collect_side_tables(tables), provenance)
    if suffix == ".json":
        return _encode_json(result, tables)
    return _plot_surprise(result)


def _encode_side_files(result: "SurpriseResult", tables: _Tables) -> dict[str, FileContent]:
    """Return the contents of the files beside a .csv or .dat file, by role."""
    contents: dict[str, FileContent] = {
        "provenance": json.dumps(result.provenance, indent=1).encode()
    }
    if tables.next_pitches:
        next_table = concatenate_tables(tables.next_pitches)
        contents["next"] = encode_csv(list(next_table), iter_rows(next_table))
    if tables.impulses:
        contents["impulses"] = iter_impulses_csv(tables.file_names, tables.impulses)
    return contents


def _encode_json(result: "SurpriseResult", tables: _Tables) -> Iterator[bytes]:
    """Return the chunks of a JSON object: "notes" or "chords", the side tables, "provenance"."""
    rows = [dict(zip(tables.main, row, strict=True)) for row in iter_rows(tables.main)]
    document = {
        f"{result.by}s": rows,
        **_collect_side_tables(tables),
        "provenance": result.provenance,
    }
    return map(str.encode, iter_json_chunks(document))


def _get_note_information_content(scored_file: "PieceSurprise", by: str) -> Array:
    """Return, in bits, each note's pitch information content or, `by` "chord", its chord's."""
    if by == "note":
        return scored_file.columns["pitch_information_content"]
    note_indices = np.arange(len(scored_file.piece.notes))
    chord_starts = find_chord_start_indices(scored_file.piece)
    chord_indices = chord_starts.searchsorted(note_indices, "right") - 1
    return np.asarray(scored_file.columns["information_content"][chord_indices])


def _plot_surprise(result: "SurpriseResult") -> bytes:
    """Return a PNG file with piano rolls of the first files, coloured by information content."""
    from .plots import Shading, plot_piano_rolls  # matplotlib is slow to import

    plotted_files = result.files[:_MAX_PLOTTED_FILES]
    title_suffix = ""
    if len(plotted_files) < len(result.files):
        title_suffix = f" ({len(plotted_files)} of {len(result.files)} files are drawn)"
    rolls = [
        (scored_file.path.name + title_suffix, {"notes": scored_file.piece.notes})
        for scored_file in plotted_files
    ]
    shading = Shading(
        label="pitch surprise (bits)" if result.by == "note" else "chord surprise (bits)",
        values=[_get_note_information_content(each, result.by) for each in plotted_files],
    )
    return plot_piano_rolls(*rolls, shading=shading, comment=json.dumps(result.provenance))
