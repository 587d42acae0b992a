"""The `inspect` command."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

import dtrunp

from . import options
from .output import print_json, print_line, print_table
from .progress import ConsoleProgress

if TYPE_CHECKING:
    from dtrunp.corpus.inspection import FileReport

_INDENT = "  "


@click.command("inspect")
@click.argument("paths", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--notes",
    is_flag=True,
    help="Also list each note's onset, length and pitch, with times in unquantised quarters.",
)
@options.add_read_options
@options.json_option
def run_inspect(
    paths: tuple[Path, ...], notes: bool, read_keywords: options.ReadKeywords, as_json: bool
) -> None:
    """List each file's parts, metre, tempo and key.

    PATHS are music files or directories. A file that cannot be used is listed with the reason, and
    the exit status is 1 if that is true of them all.

    Example: dtrunp inspect songs/
    """
    with ConsoleProgress() as progress:
        reports = dtrunp.inspect(paths, notes=notes, progress=progress, **read_keywords)
    if as_json:
        print_json(files=reports)
    else:
        for report in reports:
            _print_report(report)

    if all(report.error for report in reports):
        if len(reports) == 1:
            raise dtrunp.InputError(f"{reports[0].path}: {reports[0].error}")
        raise dtrunp.InputError(f"none of the {len(reports)} files could be used")


def _print_report(report: "FileReport") -> None:
    """Print one file's error, or its summary, warnings, parts and any listed notes."""
    if report.error:
        print_line(f"{report.path}: {report.error}")
        return
    print_line(f"{report.path}: {_format_summary(report)}")
    for warning in report.warnings:
        print_line(f"{_INDENT}warning: {warning}")

    rows: list[tuple[object, ...]] = []
    for part in report.parts:
        pitches = f"{part.lowest}-{part.highest}"
        rows.append((_INDENT + part.label, part.note_count, pitches, part.name, part.instrument))
    for part in report.drum_parts:
        pitches = f"drums ({part.why_drums})"
        rows.append((_INDENT + part.label, part.note_count, pitches, part.name, None))
    print_table((f"{_INDENT}track:channel", "notes", "pitches", "name", "instrument"), rows)
    if report.notes:
        print_table(("onset", "length", "pitch"), report.notes)


def _format_summary(report: "FileReport") -> str:
    """Return a summary such as "336 notes, 1:06, 4/4, 116 bpm, probably C major"."""
    minutes, seconds = divmod(round(report.seconds), 60)
    clauses = [f"{report.note_count} notes", f"{minutes}:{seconds:02}"]
    clauses.extend(report.metres or ["metre unknown"])
    if report.pickup:
        clauses.append(f"pickup of {report.pickup:g} quarters")
    clauses.append(f"{report.tempo:g} bpm")
    if report.swing:
        clauses.append(f"swing of {report.swing}")
    clauses.append(f"probably {report.key}")
    if report.key_signatures:
        clauses.append(f"key signature {', then '.join(report.key_signatures)}")
    return ", ".join(clauses)
