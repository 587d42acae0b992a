"""The `fill` command."""

from pathlib import Path
from typing import Any, cast

import click

import dtrunp
from dtrunp.compose.options import SamplingOptions

from . import options, takes
from .progress import ConsoleProgress


@click.command("fill")
@click.argument("music", metavar="FILE", type=options.PATH)
@click.option(
    "--bars",
    type=options.IntegerList("-"),
    required=True,
    metavar="A-B",
    help="The first and last bar to regenerate, or one bar. Bars count from 1; a pickup is bar 0.",
)
@takes.conditioned_model_option
@takes.add_take_options(SamplingOptions)
def run_fill(
    music: Path,
    bars: tuple[int, ...],
    model: str | None,
    outputs: tuple[Path, ...],
    read_keywords: options.ReadKeywords,
    seed: int | None,
    threads: int | None,
    force: bool,
    as_json: bool,
    **option_values: Any,
) -> None:
    """Regenerate some bars of a piece.

    The new bars lead into the music that follows them. They replace every part, or only --track.

    Example: dtrunp fill song.mid --bars 3-4 -o refilled.mid
    """
    keywords = options.drop_omitted_options(option_values)
    take_count = SamplingOptions(**keywords).count
    writer = takes.TakeWriter(outputs, take_count, force, [music, model])
    with ConsoleProgress() as progress:
        result = dtrunp.fill(
            music,
            cast(tuple[int, int], bars),  # `fill` also accepts one number, and rejects three
            model=model,
            seed=seed,
            threads=threads,
            progress=progress,
            **read_keywords,
            **keywords,
        )
    writer.save_takes(result, as_json)
