"""The `originality` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

import dtrunp

from . import options
from .output import print_json, print_line, print_table
from .progress import ConsoleProgress

if TYPE_CHECKING:
    from dtrunp.retrieval.originality import Passage


@click.command("originality")
@click.argument("path", type=options.PATH)
@click.option(
    "--corpus",
    required=True,
    multiple=True,
    metavar="NAME|PATH",
    help="The music to search: a file, a directory or a data set's name. Repeatable.",
)
@options.add_read_options
@options.json_option
def run_originality(
    path: Path, corpus: tuple[str, ...], read_keywords: options.ReadKeywords, as_json: bool
) -> None:
    """List the passages of a file that also occur in a corpus.

    A passage matches in any key and at any tempo. --track applies to PATH, not to the corpus.

    Example: dtrunp originality song.mid --corpus songs/
    """
    with ConsoleProgress() as progress:
        result = dtrunp.originality(path, corpus, progress=progress, **read_keywords)
    if as_json:
        print_json(result)
        return
    if result.passages:
        _print_passage_table(result.passages)
    print_line(f"{result.copied_share:.1%} of the {result.notes} notes are in copied passages.")


def _print_passage_table(passages: Sequence["Passage"]) -> None:
    header = (
        "bars",
        "notes",
        "part",
        "texture",
        "semitones",
        "source bars",
        "source part",
        "source",
    )
    rows = [
        (
            f"{passage.first_bar}-{passage.last_bar}",
            passage.notes,
            passage.part,
            passage.texture,
            f"{passage.transposition:+}",
            f"{passage.source_first_bar}-{passage.source_last_bar}",
            passage.source_part,
            passage.source,
        )
        for passage in passages
    ]
    print_table(header, rows)
