"""The `memorize` command."""

from pathlib import Path

import click

import dtrunp

from . import options
from .output import print_json, print_line
from .progress import ConsoleProgress
from .recall import print_song_table


@click.command("memorize")
@click.argument("paths", nargs=-1, required=True, type=options.PATH)
@click.option(
    "-o",
    "--output",
    "memory",
    type=options.PATH,
    required=True,
    help="The memory file to create or add to.",
)
@click.option(
    "--capacity", type=int, help="Maximum number of microcodes to store.  [default: no limit]"
)
@click.option("--force", is_flag=True, help="Evict the oldest songs if --capacity is exceeded.")
@options.add_read_options
@options.seed_option
@options.json_option
def run_memorize(
    paths: tuple[Path, ...],
    memory: Path,
    capacity: int | None,
    force: bool,
    read_keywords: options.ReadKeywords,
    seed: int,
    as_json: bool,
) -> None:
    """Store melodies in a memory file, for `recall --memory`.

    PATHS are music files or directories. Adding to a memory does not need the earlier songs' files.

    Example: dtrunp memorize songs/ -o songs.memory
    """
    with ConsoleProgress() as progress:
        result = dtrunp.memorize(
            paths,
            memory,
            capacity=capacity,
            force=force,
            seed=seed,
            progress=progress,
            **read_keywords,
        )
    if as_json:
        print_json(result)
        return
    if result.added:
        print_song_table(result.added)
    print_line(
        f"{result.memory} now stores {result.songs} complete song(s) "
        f"in {result.microcodes} microcodes."
    )
