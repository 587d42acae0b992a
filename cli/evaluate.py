"""The `evaluate` command."""

from typing import TYPE_CHECKING

import click

import dtrunp

from . import options
from .output import print_json, print_line, print_table
from .progress import ConsoleProgress

if TYPE_CHECKING:
    from dtrunp.evaluation.evaluate import Evaluation


@click.command("evaluate")
@click.argument("model")
@click.option(
    "--data", required=True, metavar="NAME|PATH", help="The music to score, as for `train`."
)
@click.option(
    "--split",
    type=click.Choice(["train", "valid", "test", "all"]),
    default="test",
    show_default=True,
    help="The split of --data to score.",
)
@options.device_option
@options.threads_option
@options.add_read_options
@options.seed_option
@options.json_option
def run_evaluate(
    model: str,
    data: str,
    split: str,
    device: str,
    threads: int | None,
    read_keywords: options.ReadKeywords,
    seed: int,
    as_json: bool,
) -> None:
    """Measure a model's loss and F-measure on a corpus.

    MODEL is a file from `train`, or a shipped model: ensemble, melody or piano. It is scored as the
    network alone, and joined with the short-term model.

    Example: dtrunp evaluate piano --data demo
    """
    with ConsoleProgress() as progress:
        result = dtrunp.evaluate(
            model,
            data,
            split=split,
            device=device,
            threads=threads,
            seed=seed,
            progress=progress,
            **read_keywords,
        )
    if as_json:
        print_json(result)
    else:
        _print_evaluation(result)


def _print_evaluation(result: "Evaluation") -> None:
    network = result.network
    joined = result.joined
    rows: list[tuple[str, float | None, float | None]] = [
        ("bits per note", network.bits_per_note, joined.bits_per_note),
        ("F-measure", network.f_measure, joined.f_measure),
    ]
    if network.nats_per_frame is not None:  # only piano-roll models have these two
        rows.append(("nats per frame", network.nats_per_frame, joined.nats_per_frame))
        rows.append(("expected accuracy", network.accuracy, joined.accuracy))
    print_line(
        f"{result.data}, {result.split} split: {result.notes} notes in {result.pieces} piece(s)"
    )
    print_table(("", "network", "joined"), rows)
