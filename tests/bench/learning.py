"""Time to reach a validation loss, for the default model from the same weights and batches."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from dtrunp.kernels.cpu.backend import CpuBackend
from dtrunp.network.scoring import compute_total_loss
from dtrunp.training.options import TrainOptions
from dtrunp.training.trainer import Trainer

from .network import (
    choose_default_settings,
    create_peer_trainers,
    prepare_scoring_batches,
    tokenize_validation_split,
)
from .timing import Row, build_first_batches, load_piano_corpus

_UPDATE_COUNT = 200
_UPDATES_PER_ROUND = 10
_UNVALIDATED_FRACTION = 0.8  # of the run, during which the target loss is still far off


@dataclass
class _TimedRun:
    """One implementation's training time so far, and its (seconds, nats) at each validation."""

    run_update: Callable[[], object]
    compute_validation_nats: Callable[[], float]
    seconds: float = 0.0
    validations: list[tuple[float, float]] = field(default_factory=list)

    @property
    def final_nats(self) -> float:
        _, nats = self.validations[-1]
        return nats

    def train_round(self, should_validate: bool) -> None:
        """Time `_UPDATES_PER_ROUND` updates. Validation is not timed."""
        start_time = time.perf_counter()
        for _ in range(_UPDATES_PER_ROUND):
            self.run_update()
        self.seconds += time.perf_counter() - start_time
        if should_validate:
            self.validations.append((self.seconds, self.compute_validation_nats()))

    def get_seconds_to_reach(self, target_nats: float) -> float:
        return next(seconds for seconds, nats in self.validations if nats <= target_nats)


def time_training_to_equal_loss(directory: Path) -> Iterator[Row]:
    """Time how long each implementation takes to reach the worse of their two final losses."""
    architecture, config = choose_default_settings(TrainOptions())
    config = replace(config, update_count=_UPDATE_COUNT)
    entries = load_piano_corpus().train
    validation_pieces = tokenize_validation_split(architecture)
    trainer = Trainer(CpuBackend(), architecture, config, entries)
    batches = build_first_batches(architecture, config, entries, _UPDATE_COUNT)
    peer_trainer = create_peer_trainers(architecture, config, batches)["loop"]
    peer = peer_trainer.peer
    peer_validation_batches = prepare_scoring_batches(peer, architecture, validation_pieces)

    def run_peer_update() -> None:
        learning_rate = config.compute_learning_rate(peer_trainer.completed_updates + 1)
        peer_trainer.optimizer.param_groups[0]["lr"] = learning_rate
        peer_trainer.run_update()

    def compute_peer_nats() -> float:
        peer.eval()
        nats = peer.compute_total_loss(peer_validation_batches)
        peer.train()
        return nats

    compute_our_nats = partial(compute_total_loss, trainer.network, validation_pieces)
    our_run = _TimedRun(trainer.run_update, compute_our_nats)
    peer_run = _TimedRun(run_peer_update, compute_peer_nats)
    for update_count in range(_UPDATES_PER_ROUND, _UPDATE_COUNT + 1, _UPDATES_PER_ROUND):
        for run in our_run, peer_run:
            run.train_round(should_validate=update_count > _UNVALIDATED_FRACTION * _UPDATE_COUNT)

    target_nats = max(our_run.final_nats, peer_run.final_nats)
    note_count = sum(piece.note_count for piece in validation_pieces)
    our_bits, peer_bits = (run.final_nats / note_count / math.log(2) for run in (our_run, peer_run))
    yield Row(
        f"training to {max(our_bits, peer_bits):.2f} bits a note on validation, fp32",
        our_run.get_seconds_to_reach(target_nats),
        peer_run.get_seconds_to_reach(target_nats),
        f"after {_UPDATE_COUNT} updates, {our_bits:.3f} and {peer_bits:.3f}; peer: loop",
    )
