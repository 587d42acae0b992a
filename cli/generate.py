"""The `generate` command."""

from pathlib import Path
from typing import Any

import click

import dtrunp
from dtrunp.compose.options import GenerateOptions

from . import options, takes
from .progress import ConsoleProgress


@click.command("generate")
@click.argument("model", required=False)
@click.option("--primer", type=options.PATH, help="A file to continue.")
@click.option(
    "--vector",
    metavar="random|FILE|X,Y,...",
    help="Replace the first step's context vector: with a random one, with a .npy or text file, or "
    "with these numbers.",
)
@takes.add_take_options(GenerateOptions)
def run_generate(
    model: str | None,
    primer: Path | None,
    vector: str | None,
    outputs: tuple[Path, ...],
    read_keywords: options.ReadKeywords,
    seed: int | None,
    threads: int | None,
    force: bool,
    as_json: bool,
    **option_values: Any,
) -> None:
    """Generate new music, or continue a primer.

    MODEL is a file from `train`, or a shipped model: ensemble (the default), melody or piano.

    Example: dtrunp generate --primer phrase.mid -o continued.mid
    """
    keywords = options.drop_omitted_options(option_values)
    take_count = GenerateOptions(**keywords).count
    writer = takes.TakeWriter(outputs, take_count, force, [primer, model, vector])
    with ConsoleProgress() as progress:
        result = dtrunp.generate(
            model,
            primer=primer,
            vector=vector,
            seed=seed,
            threads=threads,
            progress=progress,
            **read_keywords,
            **keywords,
        )
    writer.save_takes(result, as_json)
