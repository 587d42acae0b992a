"""The `train` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import dtrunp
from dtrunp.training.options import TrainOptions

from . import options
from .interrupts import watchdog
from .output import print_json, print_line, quote_shell_argument
from .progress import ConsoleProgress

if TYPE_CHECKING:
    from dtrunp.training.train import TrainingResult


@click.command("train")
@click.option(
    "--data",
    metavar="NAME|PATH",
    help="A directory of music files, a piano-roll .mat file, or a data set: demo, piano-midi, "
    "jsb, piano-midi-roll, jsb-roll or nottingham-roll.",
)
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    help="The model file to write.  [default: DATA-CELL.safetensors]",
)
@options.add_library_options(TrainOptions)
@click.option("--resume", is_flag=True, help="Continue an interrupted run from its checkpoint.")
@options.device_option
@options.threads_option
@options.add_read_options
@options.force_option
@options.json_option
def run_train(
    data: str | None,
    output: Path | None,
    resume: bool,
    device: str,
    threads: int | None,
    read_keywords: options.ReadKeywords,
    force: bool,
    as_json: bool,
    **option_values: Any,  # the fields of `TrainOptions`
) -> None:
    """Train a model on a corpus.

    The weights with the lowest validation loss are saved, with the learning curve beside them.

    Example: dtrunp train --data demo
    """
    if not data and not resume:
        raise click.UsageError("Missing option '--data'.")
    watchdog.message = "interrupted; run again with --resume to continue"
    with ConsoleProgress() as progress:
        result = dtrunp.train(
            data,
            output,
            device=device,
            threads=threads,
            resume=resume,
            force=force,
            progress=progress,
            **read_keywords,
            **options.drop_omitted_options(option_values),
        )
    if not result.leads:  # under MPI, only rank 0 writes and prints
        return

    # Resuming a finished run performs no update, and keeps its existing curve.
    has_new_updates = bool(result.seconds_per_update)
    if has_new_updates or not all(path.exists() for path in result.curve_files):
        dtrunp.save_curve(result, force=force or resume)
    csv_path, plot_path = result.curve_files
    if as_json:
        print_json(result, curve_data=csv_path, curve_plot=plot_path)
        return
    print_line(
        f"{result.model}: validation loss {result.valid_bits_per_note:.3f} bits per note, "
        f"at update {result.best_update} of {result.updates}."
    )
    print_line(f"Learning curve: {plot_path} and {csv_path}")
    _print_suggested_commands(result, read_keywords)


def _print_suggested_commands(
    result: "TrainingResult", read_keywords: options.ReadKeywords
) -> None:
    """Print commands that evaluate the new model on its own data, and generate music with it."""
    evaluate_arguments = ["evaluate", str(result.model), "--data", result.data]
    for name, value in options.drop_omitted_options(read_keywords).items():
        for item in value if isinstance(value, tuple) else [value]:
            evaluate_arguments += [f"--{name}", str(item)]
    if not result.has_test_split:
        evaluate_arguments += ["--split", "all"]
    midi_path = result.model.with_suffix(".mid")
    generate_arguments = ["generate", str(result.model), "-o", str(midi_path)]

    print_line("Try next:")
    for arguments in (evaluate_arguments, generate_arguments):
        print_line(f"  dtrunp {' '.join(map(quote_shell_argument, arguments))}")
