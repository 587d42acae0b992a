"""The `harmonize` command."""

from pathlib import Path
from typing import Any

import click

import dtrunp
from dtrunp.compose.options import HarmonizeOptions

from . import options, takes
from .progress import ConsoleProgress


@click.command("harmonize")
@click.argument("music", metavar="FILE", type=options.PATH)
@takes.conditioned_model_option
@takes.add_take_options(HarmonizeOptions)
def run_harmonize(
    music: Path,
    model: str | None,
    outputs: tuple[Path, ...],
    read_keywords: options.ReadKeywords,
    seed: int | None,
    threads: int | None,
    force: bool,
    as_json: bool,
    **option_values: Any,
) -> None:
    """Add a choir, a piano, a bass or a melody to a piece.

    The new parts get their own tracks, and all of FILE's events are kept.

    Example: dtrunp harmonize tune.mid -o choir.mid
    """
    keywords = options.drop_omitted_options(option_values)
    take_count = HarmonizeOptions(**keywords).count
    writer = takes.TakeWriter(outputs, take_count, force, [music, model])
    with ConsoleProgress() as progress:
        result = dtrunp.harmonize(
            music,
            model=model,
            seed=seed,
            threads=threads,
            progress=progress,
            **read_keywords,
            **keywords,
        )
    writer.save_takes(result, as_json)
