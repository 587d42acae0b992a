"""The public `train`: starting or resuming a run, and finishing its model."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from ..arrays import Array, count_to_reach
from ..corpus.corpus import Corpus
from ..corpus.datasets import is_dataset_name, load_corpus
from ..corpus.read_options import ReadOptions, normalise_selectors
from ..corpus.sources import Sources, list_sources
from ..errors import InputError
from ..files import PathLike
from ..inference.network_predictor import iter_vote_evidence
from ..kernels.backend import Backend, Matrix
from ..models.model import Model, load_model
from ..models.vote_mixer import VoteMixer
from ..music.piece import TrackSelector
from ..network.devices import choose_training_precision, open_backend
from ..network.network import Network
from ..options import normalise_arguments
from ..pools import get_core_count
from ..progress import NoticeLog, Progress
from ..tokenization.tokenizer import TokenSequence
from .checkpoint import Checkpoint, ValidationRecord, get_checkpoint_path
from .data_selection import compute_corpus_fingerprint, select_training_data
from .default_hyperparameters import (
    check_memory,
    check_tokenizer_matches_corpus,
    choose_architecture,
    choose_training_config,
    choose_update_count,
    count_steps,
)
from .options import TrainKeywords, TrainOptions
from .ranks import MpiCommunicator, open_communicator
from .run_files import get_curve_paths, lock_output_path, require_same_options
from .time_budget import estimate_update_count
from .trainer import Trainer
from .validation import train_and_validate

_IN_MEMORY_SOURCE = "pieces"  # the data source of a corpus that has no single path or name
_MAX_MIXER_FITTING_TOKENS = 300_000
_NON_NOTE_TOKENS_PER_STEP = 2  # the stop token and the time shift
_MIXER_TASK = "fitting the memory's weights"


@dataclass(frozen=True)
class TrainingResult:
    """The result of `train`. `save_curve(result)` writes its learning curve.

    Attributes:
        model: Path of the saved model.
        data: The corpus's absolute path or data set name, or "pieces" for other music. It is empty
            if `resume` without `data` found that the run had already finished.
        updates: Number of optimizer updates, including those before a `resume`.
        seconds_per_update: Median duration of an update, including any wait for its batch. It is
            None if no update was left to run.
        best_update: The update whose averaged weights were saved.
        valid_bits_per_note: The saved network's validation loss, without the short-term model.
        parameters: Number of weights in the network.
        precision: "fp32" or "bf16", for matrix products.
        curve: One record for each validation, with the fields `update`, `seconds`, `train` and
            `valid`. Both losses are in bits per note.
        notices: Messages for the user, such as the names of skipped files.
        has_test_split: Whether the corpus has test pieces for `evaluate`. It is True if the run had
            already finished, in which case the corpus is not read.
        leads: Whether this process should report the result: under `mpiexec`, only rank 0.
    """

    model: Path
    data: str
    updates: int
    seconds_per_update: float | None
    best_update: int
    valid_bits_per_note: float
    parameters: int
    precision: str
    curve: list[ValidationRecord]
    notices: list[str]
    has_test_split: bool = True
    leads: bool = True

    @property
    def curve_files(self) -> tuple[Path, Path]:
        """The paths that `save_curve` writes: the CSV table and the PNG plot."""
        return get_curve_paths(self.model)


class _Hardware(NamedTuple):
    """Where a run executes. `thread_count` is None for one thread per available core."""

    device: str
    thread_count: int | None
    communicator: MpiCommunicator


def _normalise_data(data: Sources | None) -> tuple[Sources | None, str]:
    """Return `data` in a form that can be read again, and its name for the checkpoint."""
    if data is None:
        return None, ""
    if isinstance(data, str | os.PathLike):
        data_source = str(data) if is_dataset_name(data) else os.path.abspath(data)
        return data_source, data_source
    return list_sources(data), _IN_MEMORY_SOURCE


def _build_read_options(options: TrainOptions) -> ReadOptions:
    return ReadOptions.from_arguments(
        options.track or (), options.metre, options.drums or (), options.pickup
    )


def _create_run(
    options: TrainOptions,
    data_source: str,
    corpus: Corpus,
    initial_model: Model | None,
    hardware: _Hardware,
) -> Checkpoint:
    """Return a run with no updates yet, whose settings are chosen for `options` and `corpus`."""
    if not corpus.train:
        raise InputError(f"{data_source} has no training pieces: all are under valid/ or test/")
    onset_count = sum(entry.onset_count for entry in corpus.train)
    architecture = choose_architecture(options, corpus.is_roll, onset_count, initial_model)
    check_tokenizer_matches_corpus(architecture.tokenizer, corpus)

    rank_count = hardware.communicator.size
    step_count = count_steps(architecture, corpus.train)
    steps_per_rank = step_count // rank_count + 1
    update_count = choose_update_count(options, step_count, corpus.is_roll)
    config = choose_training_config(options, update_count, steps_per_rank, hardware.device)

    notes_per_step = sum(entry.note_count for entry in corpus.train) / step_count
    note_tokens_per_step = architecture.tokenizer.tokens_per_note * notes_per_step
    check_memory(architecture, config, _NON_NOTE_TOKENS_PER_STEP + note_tokens_per_step)
    return Checkpoint(
        options=options,
        data_source=data_source,
        corpus_fingerprint=compute_corpus_fingerprint(corpus),
        architecture=architecture,
        config=config,
        precision=options.precision or choose_training_precision(hardware.device),
        rank_count=rank_count,
    )


def _check_can_resume(run: Checkpoint, corpus: Corpus, model_path: Path, rank_count: int) -> None:
    """Raise `InputError` if the corpus or the number of ranks differs from the checkpoint's."""
    if run.corpus_fingerprint != compute_corpus_fingerprint(corpus):
        raise InputError(
            f"cannot resume: {corpus.name} is not the music that {model_path} was started on"
        )
    if run.rank_count != rank_count:
        raise InputError(
            f"cannot resume on {rank_count} ranks: {model_path} was started on {run.rank_count}"
        )


def _open_run_backend(run: Checkpoint, hardware: _Hardware) -> Backend:
    """Return this rank's backend. The ranks on one machine divide its cores and GPUs."""
    device, thread_count, communicator = hardware
    local_rank = None
    if communicator.size > 1:
        local_ranks = communicator.list_local_ranks()
        local_rank = local_ranks.index(communicator.rank)
        cores_per_rank = max((os.cpu_count() or 1) // len(local_ranks), 1)
        thread_count = thread_count or min(cores_per_rank, get_core_count())
    return open_backend(device, run.precision, thread_count, run.architecture, local_rank)


def _average_gradient(backend: Backend, communicator: MpiCommunicator, gradient: Matrix) -> None:
    """Replace `gradient` by its mean over the ranks, through host memory if it is on a GPU."""
    host_gradient = backend.download_matrix(gradient)
    communicator.average_in_place(host_gradient)
    if host_gradient is not gradient:
        backend.upload_matrix(gradient, host_gradient)


def fit_mixing_weights(network: Network, validation_pieces: Sequence[TokenSequence]) -> Array:
    """Return the weights that mix `network` with the short-term model, fitted on held-out music."""
    token_counts = [len(piece.token_ids) for piece in validation_pieces]
    pieces = validation_pieces[: count_to_reach(token_counts, _MAX_MIXER_FITTING_TOKENS)]
    mixer = VoteMixer()
    mixer.fit(lambda: (evidence for _, evidence in iter_vote_evidence(network, pieces)))
    return mixer.weights


def _complete_run(
    run: Checkpoint,
    corpus: Corpus,
    initial_model: Model | None,
    model_path: Path,
    overwrite: bool,
    hardware: _Hardware,
    log: NoticeLog,
) -> TrainingResult:
    """Train a new or loaded run to its end, save its final model and delete its checkpoint."""
    communicator = hardware.communicator
    options = run.options
    entries, validation_pieces = select_training_data(
        corpus, run.architecture.tokenizer, options, communicator, log
    )
    backend = _open_run_backend(run, hardware)
    initial_weights = initial_model.weights if initial_model else None

    if options.minutes and not run.trainer_state:
        trial_trainer = Trainer(backend, run.architecture, run.config, entries, initial_weights)
        local_estimate = estimate_update_count(
            options.minutes, trial_trainer, validation_pieces, communicator.size
        )
        del trial_trainer  # frees its memory and its workers
        update_count = min(communicator.all_gather(local_estimate))
        update_count = min(update_count, options.max_updates or update_count)
        steps_per_rank = count_steps(run.architecture, corpus.train) // communicator.size + 1
        run.config = choose_training_config(options, update_count, steps_per_rank, hardware.device)

    is_parallel = communicator.size > 1
    trainer = Trainer(
        backend,
        run.architecture,
        run.config,
        entries,
        initial_weights,
        rank=communicator.rank,
        average_gradient=partial(_average_gradient, backend, communicator) if is_parallel else None,
    )
    seconds_per_update = train_and_validate(
        run, trainer, validation_pieces, model_path, communicator, log.progress, overwrite
    )
    if communicator.is_root:
        log.progress.advance(_MIXER_TASK, 0, 1)
        best_network = run.build_best_model().build_network(backend)
        mixing_weights = fit_mixing_weights(best_network, validation_pieces)
        run.build_best_model(mixing_weights).save(model_path)
        log.progress.advance(_MIXER_TASK, 1, 1)
        get_checkpoint_path(model_path).unlink()
    return TrainingResult(
        model=model_path,
        data=run.data_source,
        updates=trainer.completed_updates,
        seconds_per_update=seconds_per_update,
        best_update=run.best_record.update,
        valid_bits_per_note=run.best_record.valid,
        parameters=sum(weight.size for weight in run.best_weights.values()),
        precision=run.precision,
        curve=run.curve,
        notices=log.notices,
        has_test_split=bool(corpus.test),
        leads=communicator.is_root,
    )


def _describe_finished_run(
    model_path: Path, options: TrainOptions, data_source: str, log: NoticeLog
) -> TrainingResult:
    """Return the result in the history of a model that has no checkpoint, for a repeated `resume`.

    Raises:
        InputError: The model is unfinished, or was trained with other options or data.
    """
    model = load_model(model_path)
    history = model.history
    if model.mixing is None:
        raise InputError(
            f"{model_path} has no checkpoint to resume from; use `init` to start a new run from it"
        )
    require_same_options(model_path, options, history.get("options", {}))
    if data_source and Path(data_source).name != history["data"]:
        raise InputError(
            f"{model_path} has finished training on {history['data']}, not on {data_source}"
        )
    log(f"{model_path} has already finished training")
    curve = [
        ValidationRecord(update, seconds=0.0, train=train_loss, valid=valid_loss)
        for update, train_loss, valid_loss in history["curve"]
    ]
    best_record = min(curve, key=lambda record: record.valid)
    return TrainingResult(
        model=model_path,
        data=data_source,
        updates=curve[-1].update,
        seconds_per_update=None,
        best_update=best_record.update,
        valid_bits_per_note=best_record.valid,
        parameters=sum(weight.size for weight in model.weights.values()),
        precision=history["precision"],
        curve=curve,
        notices=log.notices,
    )


def _resume_run(
    run: Checkpoint,
    data: Sources | None,
    data_source: str,
    model_path: Path,
    overwrite: bool,
    hardware: _Hardware,
    log: NoticeLog,
) -> TrainingResult:
    """Continue a loaded run with its saved options, on `data` or else on its saved corpus path."""
    if data is None:
        if run.data_source == _IN_MEMORY_SOURCE:
            raise InputError(f"{model_path} cannot resume without its `data`")
        data = run.data_source
    corpus = load_corpus(data, _build_read_options(run.options), log, hardware.communicator)
    _check_can_resume(run, corpus, model_path, hardware.communicator.size)
    run.data_source = data_source or run.data_source  # the corpus may have moved
    return _complete_run(run, corpus, None, model_path, overwrite, hardware, log)


@normalise_arguments
def train(
    data: Sources | None = None,
    output: PathLike | None = None,
    *,
    device: str = "cpu",
    threads: int | None = None,
    resume: bool = False,
    force: bool = False,
    track: TrackSelector = (),
    drums: TrackSelector = (),
    progress: Progress | None = None,
    **options: Unpack[TrainKeywords],
) -> TrainingResult:
    """Train a model, and save the weights with the lowest validation loss.

    The run validates up to 20 times, and finally fits the weights that mix the network with the
    short-term model. Until then it keeps a checkpoint, `output` + ".resume". Under `mpiexec`, all
    ranks train one model together.

    Args:
        data: The corpus: a directory, a piano-roll `.mat` file, the name of a data set such as
            "demo", or any other music. It may be omitted with `resume`.
        output: The model's path. The default is an unused name like DATA-CELL.safetensors in the
            current directory or, with `resume`, the latest matching unfinished run there.
        device: "cpu" or "cuda".
        threads: Maximum number of CPU threads; by default, one per available core. It does not
            affect the result.
        resume: Continue an unfinished run with its saved options, to the same bytes as an
            uninterrupted run. A run that never started is started, and a finished one is reported.
        force: Overwrite an existing model or unfinished run.
        track: The tracks to read from each file; all by default.
        drums: The parts that are drums, in place of the guess; see `read`.
        progress: Receives progress reports and notices.
        **options: The fields of `TrainOptions`.

    Returns:
        The model's path, its learning curve and timings.

    Raises:
        InputError: An option or file is invalid, `resume` was given other options or music, or the
            loss became NaN or infinite.
        KeyboardInterrupt: Training received SIGINT or SIGTERM, and saved its checkpoint.
    """
    keywords: dict[str, Any] = {
        **options,
        "track": normalise_selectors(track) or None,
        "drums": normalise_selectors(drums) or None,
    }
    train_options = TrainOptions(**keywords)
    # These validate the remaining options before any time is spent on reading the corpus.
    read_options = _build_read_options(train_options)
    choose_architecture(train_options, is_roll=False, onset_count=1, initial_model=None)
    if data is None and not resume:
        raise InputError("`data` is required, except with `resume`")
    data, data_source = _normalise_data(data)
    communicator = open_communicator()
    hardware = _Hardware(device, threads, communicator)
    log = NoticeLog(progress if communicator.is_root else None)

    with communicator.abort_job_on_error(), ExitStack() as locks, log.report_compilation():
        # Only the root locks and reads the run's files.
        model_path = Path()
        saved_run = None
        if communicator.is_root:
            model_path = locks.enter_context(
                lock_output_path(output, data_source, train_options, resume, force)
            )
            checkpoint_path = get_checkpoint_path(model_path)
            if resume and checkpoint_path.exists():
                saved_run = Checkpoint.load(checkpoint_path)
                require_same_options(model_path, train_options, saved_run.recorded_options)
        model_path, saved_run, model_exists = communicator.broadcast_from_root(
            (model_path, saved_run, model_path.exists())
        )

        overwrite = force or model_exists  # which was checked above
        if saved_run:
            return _resume_run(saved_run, data, data_source, model_path, overwrite, hardware, log)
        if resume and model_exists:
            result = _describe_finished_run(model_path, train_options, data_source, log)
            return replace(result, leads=communicator.is_root)
        if data is None:
            raise InputError(f"{model_path} cannot resume without a checkpoint")
        if resume:
            log(f"there is no checkpoint to resume, so {model_path} starts from the beginning")
        old_curve_paths = [str(path) for path in get_curve_paths(model_path) if path.exists()]
        if old_curve_paths:
            log(f"stale until this run's learning curve is saved: {', '.join(old_curve_paths)}")
        initial_model = load_model(train_options.init) if train_options.init else None
        corpus = load_corpus(data, read_options, log, communicator)
        run = _create_run(train_options, data_source, corpus, initial_model, hardware)
        return _complete_run(run, corpus, initial_model, model_path, overwrite, hardware, log)
