"""`reproduce`: the entry point of all the experiments."""

from importlib import import_module

from ..errors import require_choice
from ..files import PathLike, check_output_path, lock_file
from ..options import normalise_arguments
from ..progress import NoticeLog, Progress
from .context import JOURNAL_FILE_NAME, ExperimentContext
from .results import Reproduction

EXPERIMENTS = ("dtru", "lstm", "cells", "recall", "rolls", "chorales", "melodies")


@normalise_arguments
def reproduce(
    experiment: str,
    folder: PathLike = "reproduced",
    *,
    quick: bool = False,
    device: str = "cpu",
    threads: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Reproduction:
    """Run one of the papers' experiments, or one of this project's.

    Checkpoints and finished measurements are saved as the run proceeds, so repeating an interrupted
    call resumes it. The exception is "recall", which is short and always starts again.

    Args:
        experiment: "dtru" (Takeda's comparison of DTRU with LSTM), "lstm" (his LSTM with larger
            initial weights), "cells" (the recurrent cells at equal size), "recall" (the experiments
            of Han, Kim and Zhang), "rolls" (the piano-roll benchmarks), "chorales" (Bach's chorales
            in four voices) or "melodies" (Pearce's cross-validation, and four listener studies).
        folder: The parent of the run's work directory, which is named after `experiment`, with
            "-quick" if `quick` and "-seedN" if `seed` is not 0. Both are created if necessary.
        quick: Whether to shorten the run to a smoke test, whose results are not comparable with the
            published ones.
        device: The device to train on: "cpu" or "cuda". "recall" and "melodies" ignore it.
        threads: The number of CPU threads. The default is all cores.
        seed: The seed for initial weights, the order of training and all sampling.
        progress: Receives progress reports and notices.

    Returns:
        The tables, charts and generated music. Pass them to `save_reproduction` to write them.

    Raises:
        InputError: If `experiment` is unknown, its data or `device` is unavailable, or the work
            directory is not writable or is in use by another run.
    """
    require_choice("the experiment", experiment, EXPERIMENTS)
    run_name = experiment
    if quick:
        run_name += "-quick"
    if seed:
        run_name += f"-seed{seed}"
    journal_path = check_output_path(f"{folder}/{run_name}/{JOURNAL_FILE_NAME}", overwrite=True)
    log = NoticeLog(progress)
    context = ExperimentContext(journal_path.parent, quick, device, threads, seed, log)
    with lock_file(journal_path), log.report_compilation():
        # Imported by name, so that an experiment loads only the packages that it uses.
        module = import_module(f".{experiment}", __package__)
        result: Reproduction = module.run_experiment(context)
    return result
