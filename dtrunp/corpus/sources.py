"""Resolving a call's music arguments (files, directories or objects) to pieces.

A *source* is one such argument. Functions that return a piece with its *name* give the file's path
if there is one, else the piece's own name, else "piece N".
"""

import io
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol, TypeAlias, runtime_checkable

from ..errors import InputError
from ..files import PathLike, is_same_file
from ..formats import CONVERSION_HINTS, MUSIC_FILE_SUFFIXES, is_music_file
from ..music.piece import Piece, TrackSelector
from ..music.piece_checks import normalise_piece
from ..options import normalise_arguments
from ..progress import IgnoredFilesNotice, NoticeLog
from .read_options import ReadOptions
from .reading import read_files

_MAX_LISTED_SUFFIX_COUNT = 5  # in the notice about ignored files
_MAX_FILE_NAME_LENGTH = 256
_MACOS_METADATA_PREFIX = "._"


@runtime_checkable
class TakeLike(Protocol):
    """An object that can encode itself as a MIDI file, such as a `Take`."""

    def midi_bytes(self) -> bytes: ...


@runtime_checkable
class MidiFile(Protocol):
    """The part of `mido.MidiFile` by which one is recognised without importing mido."""

    ticks_per_beat: int

    def save(self, *, file: io.BytesIO) -> None: ...


Source: TypeAlias = PathLike | Piece | TakeLike | MidiFile
Sources: TypeAlias = Source | Iterable[Source]


def list_sources(sources: Sources) -> list[Source]:
    """Return one source or several as a list. A string or `MidiFile`, though iterable, is one."""
    if isinstance(sources, Iterable) and not isinstance(sources, str | MidiFile):
        return list(sources)
    return [sources]


def get_source_paths(sources: Iterable[object]) -> list[Path]:
    """Return the absolute path of each source that is a path or was read from a file."""
    paths = []
    for source in sources:
        # A `mido.MidiFile` has a `filename`.
        path = (
            source.origin.path if isinstance(source, Piece) else getattr(source, "filename", source)
        )
        if isinstance(path, str | os.PathLike):
            paths.append(Path(path).absolute())
    return paths


def _compute_natural_sort_key(path: Path) -> list[tuple[list[str], str]]:
    """Return a key that sorts numbers in names by value, so that 2.mid precedes 10.mid."""
    key = []
    for name in path.parts:
        runs = re.split(r"(\d+)", name)
        padded_runs = [run.zfill(_MAX_FILE_NAME_LENGTH) if run.isdecimal() else run for run in runs]
        key.append((padded_runs, name))  # the name itself orders 01 and 1
    return key


def _find_music_files(directory: Path, ignored_counts: Counter[str]) -> list[Path]:
    """Return the music files under `directory`, in natural order, following symbolic links.

    Other files, except hidden ones, are counted by suffix in `ignored_counts`. A directory that
    cannot be listed is included in the result, so that reading it reports the error.
    """
    paths = []
    visited_directories = set()

    def record_unreadable_directory(error: OSError) -> None:
        paths.append(Path(error.filename))

    walk = os.walk(directory, onerror=record_unreadable_directory, followlinks=True)
    for parent, subdirectory_names, file_names in walk:
        real_parent = os.path.realpath(parent)
        if real_parent in visited_directories:  # reached again through a link
            subdirectory_names.clear()
            continue
        visited_directories.add(real_parent)
        subdirectory_names.sort()
        parent_names = Path(parent).relative_to(directory).parts
        is_in_hidden_directory = any(name.startswith(".") for name in parent_names)
        for name in file_names:
            path = Path(parent, name)
            if not name.startswith(_MACOS_METADATA_PREFIX) and is_music_file(path):
                paths.append(path)
            elif not is_in_hidden_directory and not name.startswith("."):
                ignored_counts[path.suffix.lower() or "no suffix"] += 1
    return sorted(paths, key=_compute_natural_sort_key)


def _expand_directories(sources: Sources, ignored_counts: Counter[str]) -> list[Source]:
    """Return the sources with each directory replaced by its music files, each path only once.

    The directories' other files are counted by suffix in `ignored_counts`.
    """
    expanded: list[Source] = []
    seen_paths = set()
    for source in list_sources(sources):
        if not isinstance(source, str | os.PathLike):
            expanded.append(source)
            continue
        if os.path.isdir(source):
            paths = _find_music_files(Path(source), ignored_counts)
        else:
            paths = [Path(source)]
        for path in paths:
            absolute_path = os.path.abspath(path)
            if absolute_path not in seen_paths:
                seen_paths.add(absolute_path)
                expanded.append(path)
    return expanded


def _describe_ignored_files(counts: Counter[str]) -> str:
    """Return a phrase with the counts by suffix, and how to convert any unsupported music."""
    items = [f"{count} {suffix}" for suffix, count in counts.most_common(_MAX_LISTED_SUFFIX_COUNT)]
    if len(counts) > _MAX_LISTED_SUFFIX_COUNT:
        items.append("...")
    summary = f"{counts.total()} file(s) of other kinds ({', '.join(items)})"
    hints = [
        f"{suffix}: {CONVERSION_HINTS[suffix]}" for suffix in counts if suffix in CONVERSION_HINTS
    ]
    return "; ".join([summary, *hints])


def find_sources(sources: Sources, log: NoticeLog) -> list[Source]:
    """Return the sources with each directory replaced by its music files, in a stable order.

    Other files are reported in one `IgnoredFilesNotice`. An empty result raises `InputError`.
    """
    ignored_counts = Counter[str]()
    expanded = _expand_directories(sources, ignored_counts)
    if not expanded:
        detail = f", only {_describe_ignored_files(ignored_counts)}" if ignored_counts else ""
        raise InputError(f"no {', '.join(MUSIC_FILE_SUFFIXES)} files found{detail}")
    if ignored_counts:
        log(IgnoredFilesNotice(f"ignored {_describe_ignored_files(ignored_counts)}"))
    return expanded


def reject_overwriting_inputs(outputs: Iterable[PathLike], inputs: Iterable[object]) -> None:
    """Raise `InputError` if an output path is, under any name, a file that `inputs` came from."""
    existing_outputs = [path for path in outputs if os.path.exists(path)]
    if not existing_outputs:
        return
    input_files = _expand_directories(get_source_paths(inputs), Counter())
    for input_path in get_source_paths(input_files):
        for output_path in existing_outputs:
            if is_same_file(output_path, input_path):
                raise InputError(
                    f"{output_path} is one of the inputs, and is never replaced; "
                    "choose another name"
                )


def _convert_object_to_piece(source: object, read_options: ReadOptions) -> Piece | InputError:
    """Return the piece for a source that is not a path, or the error that makes it unusable."""
    try:
        if isinstance(source, MidiFile):
            stream = io.BytesIO()
            source.save(file=stream)
            return read_options.parse_midi(stream.getvalue())
        if isinstance(source, TakeLike):
            return read_options.parse_midi(source.midi_bytes())
        assert isinstance(source, Piece)
        piece = normalise_piece(source)
    except ValueError as error:
        return InputError(error)
    return piece if len(piece.notes) else InputError("no notes")


def _get_object_name(source: object, result: Piece | InputError, number: int) -> Path:
    """Return the name of a source that is not a path. `number` is its position, from 1."""
    piece_name = (result.origin.path or result.name) if isinstance(result, Piece) else None
    return Path(piece_name or getattr(source, "filename", None) or f"piece {number}")


def _read_paths(paths: Sequence[Path], read_options: ReadOptions) -> Iterator[Piece | InputError]:
    """Yield, in order, each file's piece or the error that prevents reading it."""
    cached_results = read_files([path for path in paths if not read_options.bypasses_cache(path)])
    for path in paths:
        if not read_options.bypasses_cache(path):
            yield next(cached_results)
            continue
        try:
            yield read_options.read_file(path)
        except InputError as error:
            yield error


def read_sources(
    sources: Sequence[Source], read_options: ReadOptions, log: NoticeLog, first_number: int = 1
) -> Iterator[tuple[Path, Piece | InputError]]:
    """Yield each source's name, with its piece or the error that makes it unusable.

    `sources` is the result of `find_sources`. Files are read in parallel, and reported as progress.
    Objects without a name are numbered from `first_number`.
    """
    paths = [source for source in sources if isinstance(source, Path)]
    file_results = _read_paths(paths, read_options)
    source_count = len(sources)
    for number, source in enumerate(sources, 1):
        if isinstance(source, Path):
            result = next(file_results)
            name = source
        else:
            result = _convert_object_to_piece(source, read_options)
            name = _get_object_name(source, result, first_number + number - 1)
        if source_count > 1:
            detail = f"{number} of {source_count} files"
            log.progress.advance("reading", number, source_count, detail)
        if isinstance(result, Piece):
            try:
                result = read_options.apply_to(result)
            except InputError as error:
                result = error
        yield name, result


def filter_usable_pieces(
    sources: Sequence[Source],
    read_options: ReadOptions,
    log: NoticeLog,
    strict: bool,
    first_number: int = 1,
) -> Iterator[tuple[Path, Piece]]:
    """Yield the name and piece of each usable source, and log the piece's warnings.

    An unusable source raises `InputError` if `strict`, and is otherwise logged and skipped.
    """
    for name, result in read_sources(sources, read_options, log, first_number):
        if isinstance(result, Piece):
            for warning in result.warnings:
                log(f"{name}: {warning}")
            yield name, result
        elif strict:
            raise InputError(f"{name}: {result}")
        else:
            log(f"skipped {name}: {result}")


def require_usable_pieces(usable_count: int, source_count: int) -> None:
    if usable_count == 0:
        raise InputError(f"none of the {source_count} files could be used")


def read_usable_pieces(
    sources: Sources, read_options: ReadOptions, log: NoticeLog
) -> Iterator[tuple[Path, Piece]]:
    """Yield the name and piece of each usable source or file under a directory.

    Unusable ones are logged and skipped. If that leaves none, `InputError` is raised.
    """
    expanded = find_sources(sources, log)
    usable_count = 0
    for name, piece in filter_usable_pieces(expanded, read_options, log, strict=len(expanded) == 1):
        usable_count += 1
        yield name, piece
    require_usable_pieces(usable_count, len(expanded))


def read_single_piece(
    sources: Sources, read_options: ReadOptions, log: NoticeLog
) -> tuple[Path, Piece]:
    """Return the first source's name, and all the sources concatenated into one piece.

    A pickup in `read_options` applies only to the first source. A directory, or any other unusable
    source, raises `InputError`.
    """
    source_list = [
        Path(source) if isinstance(source, str | os.PathLike) else source
        for source in list_sources(sources)
    ]
    if not source_list:
        raise InputError("the list of music is empty")
    later_options = replace(read_options, pickup=None)
    named_pieces = [
        *filter_usable_pieces(source_list[:1], read_options, log, strict=True),
        *filter_usable_pieces(source_list[1:], later_options, log, strict=True, first_number=2),
    ]
    names, pieces = zip(*named_pieces, strict=True)
    if len(pieces) == 1:
        return names[0], pieces[0]
    from ..formats.midi.concatenate import concatenate_clips  # imports mido, which is slow

    return names[0], concatenate_clips(pieces)


@normalise_arguments
def read(
    music: Sources,
    *,
    track: TrackSelector = (),
    metre: str | None = None,
    drums: TrackSelector = (),
    pickup: float | None = None,
) -> Piece:
    """Read music as a `Piece`.

    Args:
        music: The path of a MIDI, MusicXML, MEI or kern file, a `Piece`, a `Take` or a
            `mido.MidiFile`. The items of a list are concatenated, each starting at the bar line
            or beat where the previous one ends.
        track: The parts to keep: a track number, a "track:channel" pair, a track name, or a list
            of them. By default all are kept.
        metre: A time signature, such as "3/4", to use in place of the file's own.
        drums: The parts that are drums, in the same forms as `track`. They replace the guess from
            track names. Parts that the file declares as drums, such as channel 10, remain so
            unless the list includes "none".
        pickup: The length of an incomplete first bar, in quarters, to use in place of the file's
            own: a multiple of 1/16 that is less than a bar, or 0 for none.

    Returns:
        The piece, with times in quarter notes.

    Raises:
        InputError: A file cannot be read or has no notes, `music` is a directory, `track` or
            `drums` matches no part, or `metre` or `pickup` is invalid.
    """
    _, piece = read_single_piece(
        music, ReadOptions.from_arguments(track, metre, drums, pickup), NoticeLog()
    )
    return piece
