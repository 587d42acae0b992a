"""The `reproduce` command."""

from pathlib import Path

import click

import dtrunp

from . import options
from .output import print_json, print_line, print_table
from .progress import ConsoleProgress


@click.command("reproduce")
@click.argument(
    "experiment",
    type=click.Choice(["dtru", "lstm", "cells", "recall", "rolls", "chorales", "melodies"]),
)
@click.option(
    "-o",
    "--output",
    "folder",  # the library's name for it, so that its messages show this flag
    type=options.PATH,
    default="reproduced",
    show_default=True,
    help="Directory for tables, figures and unfinished work.",
)
@click.option("--quick", is_flag=True, help="Run a short smoke test, whose results mean nothing.")
@options.device_option
@options.threads_option
@options.seed_option
@options.json_option
def run_reproduce(
    experiment: str,
    folder: Path,
    quick: bool,
    device: str,
    threads: int | None,
    seed: int,
    as_json: bool,
) -> None:
    """Rerun one of the experiments in docs/results.md.

    After an interruption, run the same command again to resume.

    Example: dtrunp reproduce recall
    """
    with ConsoleProgress() as progress:
        result = dtrunp.reproduce(
            experiment,
            folder,
            quick=quick,
            device=device,
            threads=threads,
            seed=seed,
            progress=progress,
        )
    files = dtrunp.save_reproduction(result)
    if as_json:
        print_json(tables=result.tables, remarks=result.remarks, files=files)
        return
    for table in result.tables:
        print_line(table.title)
        print_table(table.header, table.rows)
        print_line()
    for remark in result.remarks:
        print_line(remark)
    print_line(f"Wrote {', '.join(path.name for path in files)} in {result.folder}")
