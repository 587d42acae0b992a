"""`inspect`: a report on how each file is interpreted."""

from dataclasses import dataclass, field
from pathlib import Path

from ..music.ending import get_tempo_at
from ..music.key import estimate_key
from ..music.piece import Piece, TrackInfo, TrackSelector
from ..music.quantise import align_to_grid
from ..music.time import MICROSECONDS_PER_MINUTE
from ..options import normalise_arguments
from ..progress import NoticeLog, Progress
from .read_options import ReadOptions
from .sources import Sources, find_sources, read_sources


@dataclass(frozen=True)
class FileReport:
    """What `inspect` found in one file. If `error` is set, the other fields are empty.

    Attributes:
        path: The file's path. For music that has no file, its name or "piece N".
        error: The reason why the file cannot be used, or None.
        note_count: The number of pitched notes.
        warnings: Problems that did not prevent reading, such as a truncated file.
        quarters: The time at which the last pitched note ends, in quarter notes.
        seconds: The same time in seconds.
        tempo: The tempo at the first note, in quarters per minute.
        metres: The distinct time signatures in order of appearance, such as "3/4". Empty means
            that the metre is unknown.
        pickup: The length of an incomplete first bar, in quarters, or 0.
        key: The key that is estimated from the notes, such as "G major".
        key_signatures: The distinct key signatures that the file states, such as "1 sharp".
        swing: The detected swing, such as "60% on eighths", or None if the timing is straight.
        parts: A summary of each pitched part.
        drum_parts: A summary of each drum part.
        notes: Each pitched note's unquantised (onset, length, pitch), with times in quarters. It
            is None unless `inspect` was called with `notes=True`.
    """

    path: Path
    error: str | None = None
    note_count: int = 0
    warnings: tuple[str, ...] = ()
    quarters: float = 0.0
    seconds: float = 0.0
    tempo: float | None = None
    metres: list[str] = field(default_factory=list)
    pickup: float = 0.0
    key: str | None = None
    key_signatures: list[str] = field(default_factory=list)
    swing: str | None = None
    parts: list[TrackInfo] = field(default_factory=list)
    drum_parts: list[TrackInfo] = field(default_factory=list)
    notes: list[tuple[float, float, int]] | None = None


def _build_report(path: Path, piece: Piece, include_notes: bool) -> FileReport:
    """Return the report for a usable `piece`. `include_notes` adds a list of its pitched notes."""
    notes = piece.notes
    alignment = align_to_grid(piece)
    metre_names = [f"{metre.beats}/{metre.unit}" for metre in piece.metres_after_pickup]
    return FileReport(
        path,
        note_count=len(notes),
        warnings=piece.warnings,
        quarters=piece.end,
        seconds=float(piece.convert_to_seconds(notes["onset"] + notes["length"]).max()),
        tempo=round(MICROSECONDS_PER_MINUTE / get_tempo_at(piece, notes["onset"][0]), 2),
        metres=list(dict.fromkeys(metre_names)),
        pickup=piece.pickup,
        key=str(estimate_key(notes["pitch"], alignment.duration)),
        key_signatures=list(dict.fromkeys(map(str, piece.keys))),
        swing=str(alignment.swing) if alignment.swing else None,
        parts=piece.parts(),
        drum_parts=piece.parts(drums=True),
        notes=notes[["onset", "length", "pitch"]].tolist() if include_notes else None,
    )


@normalise_arguments
def inspect(
    paths: Sources,
    *,
    notes: bool = False,
    track: TrackSelector = (),
    metre: str | None = None,
    drums: TrackSelector = (),
    pickup: float | None = None,
    progress: Progress | None = None,
) -> list[FileReport]:
    """Report each file's parts, metre, tempo and key, or why it cannot be used.

    Args:
        paths: A file, a directory (searched recursively), a `Piece`, a `Take`, a `mido.MidiFile`,
            or a list of them.
        notes: Also list every pitched note in the reports.
        track: The parts to read: a track number, a "track:channel" pair, a track name, or a list
            of them. By default all are read.
        metre: A time signature, such as "3/4", to use in place of the files' own.
        drums: The parts that are drums, in place of the guess; see `read`.
        pickup: The length of an incomplete first bar, in quarters; see `read`.
        progress: Receives progress reports, and a notice if a directory has other types of file.

    Returns:
        One report per file, in order. A file that cannot be used has a report with an `error`.

    Raises:
        InputError: `paths` contains no music files, or `metre` is invalid.
    """
    log = NoticeLog(progress)
    sources = find_sources(paths, log)
    reports = []
    for path, result in read_sources(
        sources, ReadOptions.from_arguments(track, metre, drums, pickup), log
    ):
        if isinstance(result, Piece):
            reports.append(_build_report(path, result, include_notes=notes))
        else:
            reports.append(FileReport(path, error=str(result), notes=[] if notes else None))
    return reports
