"""Single optimizer updates, and the state that is needed to resume them bit for bit."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..corpus.corpus import CorpusEntry
from ..kernels.backend import Backend, Matrix
from ..kernels.cpu.backend import CpuBackend
from ..network.architecture import Architecture
from ..network.batch_slots import STREAM_STATE_KEYS
from ..network.network import Network
from ..nn.adam import Adam
from ..nn.dropout import Dropout
from ..tokenization.grammar import is_pitch_token
from .config import TrainingConfig
from .prefetch import open_prefetchers
from .thread_tuning import ThreadCountTuner

_RANK_SEED_SHIFT = 64  # the rank goes above the bits of the user's seed
_UPDATE_COUNT_KEY = "updates"


class UpdateResult(NamedTuple):
    """One batch's total loss, which is not finite if the loss or its gradient was not."""

    loss_nats: float
    note_count: int


class TrainerState(NamedTuple):
    """A trainer's arrays, under their keys in checkpoints. They may share its memory.

    Attributes:
        shared: The weights and the optimizer's state, which are equal on all MPI ranks.
        local: This rank's encoder states and batch stream positions.
    """

    shared: dict[str, Array]
    local: dict[str, Array]


class Trainer:
    """A network with its optimizer and its training batches.

    Args:
        backend: The device to train on.
        architecture: The network's shape.
        config: The hyperparameters.
        entries: The training pieces.
        weights: Initial weights by name; by default they are drawn from `config.seed`.
        rank: This trainer's index in data-parallel training, which selects its examples and its
            dropout masks.
        average_gradient: In data-parallel training, replaces a gradient by its mean over all ranks.

    Attributes:
        network: The network that is being optimised.
        averaged_network: A network over the moving average of its weights, for validating and
            saving.
        adam: The optimizer.
        prefetchers: The batch streams, which are used round-robin.
    """

    def __init__(
        self,
        backend: Backend,
        architecture: Architecture,
        config: TrainingConfig,
        entries: Sequence[CorpusEntry],
        weights: Mapping[str, Array] | None = None,
        *,
        rank: int = 0,
        average_gradient: Callable[[Matrix], None] | None = None,
    ) -> None:
        self.backend = backend
        self.config = config
        self._average_gradient = average_gradient
        self._seed = config.seed + (rank << _RANK_SEED_SHIFT)

        self.network = Network(architecture)
        arena = self.network.arena
        values = arena.flatten_weights(backend, weights or arena.initialize_weights(config.seed))
        gradient = backend.allocate_zeros(*values.shape)
        self.network.bind_storage(backend, values, gradient)
        self.adam = Adam(
            backend,
            values,
            gradient,
            max_gradient_norm=config.max_gradient_norm,
            weight_decay=config.weight_decay,
            averaging_steps=max(round(config.averaging_fraction * config.update_count), 1),
        )
        self.averaged_network = Network(architecture)
        self.averaged_network.bind_storage(backend, self.adam.averaged_values)

        self.prefetchers = open_prefetchers(
            architecture, config, entries, self._seed, backend.max_working_set_bytes
        )
        # Each stream carries the encoder's state from one of its batches to the next.
        self._encoder_states = [
            self.network.encoder.create_state(backend, config.batch_size) for _ in self.prefetchers
        ]
        max_thread_count = backend.thread_count if isinstance(backend, CpuBackend) else 1
        self._thread_tuner = ThreadCountTuner(max_thread_count)

    @property
    def completed_updates(self) -> int:
        return self.adam.step_count

    @contextmanager
    def _use_tuned_thread_count(self, row_count: int) -> Iterator[None]:
        """On a CPU, run the block with the tuner's thread count, and report its time to the tuner.

        `row_count` measures the block's work, so that batches of different sizes can be compared.
        The thread count stays in effect afterwards, for the optimizer and for validation.
        """
        if not isinstance(self.backend, CpuBackend):
            yield
            return
        thread_count = self._thread_tuner.choose_thread_count()
        self.backend.set_thread_count(thread_count)
        start_time = time.perf_counter()
        yield
        self._thread_tuner.record_timing(thread_count, time.perf_counter() - start_time, row_count)

    def run_update(self) -> UpdateResult:
        """Take one optimizer step on the next batch's mean loss per encoder step."""
        update_number = self.completed_updates + 1
        stream_index = self.completed_updates % len(self.prefetchers)
        batch = self.prefetchers[stream_index].pop_batch()
        encoder_state = self._encoder_states[stream_index]
        dropout_seed = np.random.SeedSequence([self._seed, update_number]).generate_state(1)[0]
        dropout = Dropout(self.config.dropout, int(dropout_seed))
        loss_scale = 1 / batch.step_count
        with self._use_tuned_thread_count(len(batch.token_indices) + batch.step_count):
            losses = self.network.compute_gradient(batch, encoder_state, loss_scale, dropout)
        if self._average_gradient:
            self._average_gradient(self.network.gradient)
        partial_norms = self.adam.step(self.config.compute_learning_rate(update_number))

        loss_nats = float(self.backend.download_matrix(losses).sum(dtype=np.float64))
        if not np.isfinite(self.backend.download_matrix(partial_norms)).all():
            loss_nats = math.nan
        grammar = self.network.feature_layout.grammar
        note_count = np.count_nonzero(is_pitch_token(grammar, batch.decoder.softmax_inputs.targets))
        return UpdateResult(loss_nats, int(note_count))

    def _get_optimizer_matrices(self) -> dict[str, Matrix]:
        """Return the weights and Adam's arrays, by their keys in checkpoints."""
        matrices = {
            "values": self.network.values,
            "mean": self.adam.first_moment,
            "square": self.adam.second_moment,
        }
        if self.adam.averaged_values is not self.network.values:
            matrices["average"] = self.adam.averaged_values
        return matrices

    def _get_encoder_state_matrices(self) -> dict[str, Matrix]:
        """Return the encoder's state for each stream and layer, by its key in checkpoints."""
        states = chain.from_iterable(self._encoder_states)
        return {f"carried{index}": state for index, state in enumerate(states)}

    def _download_matrices(self, matrices: Mapping[str, Matrix]) -> dict[str, Array]:
        return {key: self.backend.download_matrix(matrix) for key, matrix in matrices.items()}

    def export_state(self) -> TrainerState:
        """Return everything that later updates depend on. Save it before the next update."""
        shared = self._download_matrices(self._get_optimizer_matrices())
        shared[_UPDATE_COUNT_KEY] = np.array([self.completed_updates])
        local = self._download_matrices(self._get_encoder_state_matrices())
        # Each stream has run one batch ahead, so its state from before that batch is the one saved.
        stream_states = [prefetcher.peek_batch().stream_state for prefetcher in self.prefetchers]
        for key in STREAM_STATE_KEYS:
            local[key] = np.concatenate([stream_state[key] for stream_state in stream_states])
        return TrainerState(shared, local)

    def restore_state(self, state: Mapping[str, Array]) -> None:
        """Resume from the union of `export_state`'s two dicts. Call this before any update."""
        matrices = self._get_optimizer_matrices() | self._get_encoder_state_matrices()
        for key, matrix in matrices.items():
            self.backend.upload_matrix(matrix, state[key].reshape(matrix.shape))
        stream_count = len(self.prefetchers)
        for index, prefetcher in enumerate(self.prefetchers):
            prefetcher.request_batch(
                {key: np.split(state[key], stream_count)[index] for key in STREAM_STATE_KEYS}
            )
        self.adam.step_count = int(state[_UPDATE_COUNT_KEY][0])
        self.backend.invalidate_weight_cache()
