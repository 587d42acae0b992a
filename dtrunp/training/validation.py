"""Training with periodic validation: the best model so far, checkpoints and early stopping."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from ..arrays import Array
from ..errors import InputError
from ..interrupts import defer_interrupts
from ..network.scoring import compute_total_loss
from ..progress import Progress
from ..tokenization.tokenizer import TokenSequence
from .checkpoint import Checkpoint, ValidationRecord, get_checkpoint_path
from .loop import DivergenceError, TrainingLoop, compute_bits_per_note
from .ranks import MpiCommunicator
from .trainer import Trainer

VALIDATIONS_PER_RUN = 20
_MIN_UPDATES_BETWEEN_VALIDATIONS = 10
_EARLY_STOPPING_VALIDATION_COUNT = 6
# Ctrl-C does not wait for a longer validation to end, so a checkpoint is saved before it too.
_MAX_SHORT_VALIDATION_TOKENS = 30_000


def _schedule_validations(update_count: int) -> list[int]:
    """Return the update numbers at which to validate, evenly spaced and ending with the last."""
    interval = math.ceil(update_count / VALIDATIONS_PER_RUN)
    interval = max(interval, _MIN_UPDATES_BETWEEN_VALIDATIONS)
    return [*range(interval, update_count, interval), update_count]


def _should_stop_early(run: Checkpoint) -> bool:
    """Return whether validation has stopped improving, in a run whose length was not fixed."""
    has_fixed_length = run.options.max_updates is not None or run.options.minutes is not None
    if has_fixed_length or not run.curve:
        return False
    return run.best_record not in run.curve[-_EARLY_STOPPING_VALIDATION_COUNT:]


def _save_checkpoint(
    run: Checkpoint,
    trainer: Trainer,
    model_path: Path,
    communicator: MpiCommunicator,
    overwrite: bool = True,
) -> None:
    """Write the checkpoint on the root, with each rank's local arrays under "{rank}/{name}".

    Every MPI rank must call this, because it gathers their arrays.
    """
    state = trainer.export_state()
    arrays = dict(state.shared)
    for rank, local_arrays in enumerate(communicator.all_gather(state.local)):
        arrays |= {f"{rank}/{name}": array for name, array in local_arrays.items()}
    if communicator.is_root:
        with defer_interrupts():
            run.save(get_checkpoint_path(model_path), arrays, overwrite)


def _select_rank_state(arrays: Mapping[str, Array], rank: int) -> dict[str, Array]:
    """Return a checkpoint's trainer arrays, with the prefix "{rank}/" removed from this rank's."""
    return {name.removeprefix(f"{rank}/"): array for name, array in arrays.items()}


def _record_validation(
    run: Checkpoint,
    trainer: Trainer,
    validation_pieces: Sequence[TokenSequence],
    communicator: MpiCommunicator,
) -> ValidationRecord:
    """Score the averaged weights, append a record to `run.curve`, and reset the training loss.

    The ranks divide the pieces between them. A loss that is not finite raises `DivergenceError`.
    """
    local_pieces = validation_pieces[communicator.rank :: communicator.size]
    local_nats = compute_total_loss(trainer.averaged_network, local_pieces) if local_pieces else 0.0
    loss_nats = sum(communicator.all_gather(local_nats))
    if not math.isfinite(loss_nats):
        raise DivergenceError(
            f"the validation loss became NaN or infinite at update {trainer.completed_updates}"
        )
    note_count = sum(piece.note_count for piece in validation_pieces)
    record = ValidationRecord(
        update=trainer.completed_updates,
        seconds=run.totals.seconds,
        train=compute_bits_per_note(run.totals.loss_nats, run.totals.note_count),
        valid=compute_bits_per_note(loss_nats, note_count),
    )
    run.curve.append(record)
    run.totals.loss_nats = 0.0
    run.totals.note_count = 0
    return record


def train_and_validate(
    run: Checkpoint,
    trainer: Trainer,
    validation_pieces: Sequence[TokenSequence],
    model_path: Path,
    communicator: MpiCommunicator,
    progress: Progress,
    overwrite: bool,
) -> float | None:
    """Train a new or loaded `run` to its end, saving each new best model to `model_path`.

    Unless `overwrite`, it replaces only files that it has written itself.

    Returns:
        The median seconds per update, or None if no update was left to run.

    Raises:
        InputError: The loss diverged. The checkpoint is deleted, and the best model is kept.
    """
    save_checkpoint = partial(_save_checkpoint, run, trainer, model_path, communicator)
    if run.trainer_state:
        trainer.restore_state(_select_rank_state(run.trainer_state, communicator.rank))
        run.trainer_state = {}  # to free the memory
    else:
        save_checkpoint(overwrite=overwrite)
    validation_token_count = sum(len(piece.token_ids) for piece in validation_pieces)
    remaining_validations = _schedule_validations(run.config.update_count)[len(run.curve) :]
    loop = TrainingLoop(
        trainer,
        progress,
        save_checkpoint=save_checkpoint,
        communicator=communicator,
        totals=run.totals,
    )
    try:
        with loop:
            for update_number in remaining_validations:
                if _should_stop_early(run):
                    break
                if run.curve:
                    loop.status_suffix = f" (valid {run.best_record.valid:.2f})"
                loop.train_until(update_number)
                if validation_token_count > _MAX_SHORT_VALIDATION_TOKENS:
                    save_checkpoint()
                record = _record_validation(run, trainer, validation_pieces, communicator)
                if record is run.best_record:
                    run.best_weights = trainer.averaged_network.copy_weights()
                    if communicator.is_root:
                        run.build_best_model().save(
                            model_path, force=overwrite or len(run.curve) > 1
                        )
                save_checkpoint()
                loop.raise_if_stop_requested()
    except DivergenceError as error:
        if communicator.is_root:
            get_checkpoint_path(model_path).unlink(missing_ok=True)  # it would diverge again
        outcome = f"{model_path} holds the last good model" if run.curve else "no model was saved"
        raise InputError(
            f"{error}; {outcome}. Try a lower `rate`, `precision` fp32 or `activation` tanh"
        ) from None
    return loop.seconds_per_update
