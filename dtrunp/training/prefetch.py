"""Building training batches in the background, ahead of the trainer that uses them.

Each batch of a stream continues the previous one, so a stream cannot use more than one core. That
is enough for training on a CPU, where one stream runs on a thread. A GPU consumes batches faster
than a core builds them, so it alternates between several streams, each in a separate process.
"""

import mmap
import pickle
import weakref
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from ..arrays import Array
from ..corpus.corpus import CorpusEntry
from ..corpus.score_store import ScoreStore
from ..files import create_temporary_directory
from ..network.architecture import Architecture
from ..network.batch import Batch
from ..network.batch_slots import TrainingBatchStream
from ..network.network import Network
from ..pools import ProcessPool, create_thread_worker
from .config import TrainingConfig

StreamState = Mapping[str, Array]  # from `TrainingBatchStream.get_state`

_FLOAT32_BYTES = 4
_BUFFER_ALIGNMENT = 64  # bytes, for each array in a transfer file
_PRODUCER_FILE_NAME = "producer"
_STREAM_SEED_SHIFT = 128  # a stream's index goes above the seed's and the MPI rank's bits


class PrefetchedBatch(NamedTuple):
    """A batch, and the state of its stream before it, from which it can be built again."""

    batch: Batch
    stream_state: dict[str, Array]


class _BatchProducer:
    """Builds one stream's batches, with all the preparation that does not need the weights."""

    def __init__(
        self,
        architecture: Architecture,
        config: TrainingConfig,
        entries: Sequence[CorpusEntry],
        seed: int,
        max_working_set_bytes: float,
    ) -> None:
        self._stream = TrainingBatchStream(
            architecture, entries, config.batch_size, config.window_steps, config.augmentation, seed
        )
        self._feature_layout = architecture.feature_layout
        row_bytes = _FLOAT32_BYTES * Network(architecture).count_decoder_activations_per_row()
        # This is 0 for a GPU, whose working set has no limit.
        self._micro_batches_per_row = row_bytes / max_working_set_bytes

    def build_batch(self, stream_state: StreamState | None = None) -> PrefetchedBatch:
        """Return the stream's next batch, after moving it to `stream_state` if that is given.

        The result has the batch, split into micro-batches, and a copy of the stream's state before
        it.
        """
        current_state = self._stream.get_state()
        if stream_state:
            for name, array in current_state.items():
                array[...] = stream_state[name]
        state_before = {name: array.copy() for name, array in current_state.items()}
        batch = self._stream.build_next_batch()

        micro_batch_count = round(len(batch.token_indices) * self._micro_batches_per_row)
        micro_batches = batch.decoder.split_into_micro_batches(micro_batch_count)
        if self._micro_batches_per_row:  # a GPU gains more from fewer launches than from sorting
            micro_batches = [
                rows.sort_pitched_rows_first(self._feature_layout) for rows in micro_batches
            ]
        # Sparse matrices cache their transposes, which the backward pass needs.
        batch.encoder.inputs.get_transpose()
        for rows in micro_batches:
            rows.inputs.get_transpose()
            rows.step_selector.get_transpose()
        return PrefetchedBatch(replace(batch, micro_batches=micro_batches), state_before)


class BatchPrefetcher(ABC):
    """Builds one stream's next batch on a worker while the current batch is in use."""

    def __init__(self) -> None:
        self._pending: Future[Any] | None = None

    @abstractmethod
    def _submit_request(self, stream_state: StreamState | None) -> Future[Any]:
        """Have the worker call `_BatchProducer.build_batch(stream_state)`."""

    @abstractmethod
    def _unpack_result(self, result: Any) -> PrefetchedBatch:
        """Convert the result of `_submit_request`'s future."""

    def request_batch(self, stream_state: StreamState | None = None) -> None:
        """Replace the pending batch by the stream's next, or by the one after `stream_state`."""
        self._pending = self._submit_request(stream_state)

    def peek_batch(self) -> PrefetchedBatch:
        """Wait for the pending batch, and return it without consuming it."""
        if self._pending is None:
            self._pending = self._submit_request(None)
        return self._unpack_result(self._pending.result())

    def pop_batch(self) -> Batch:
        """Return the pending batch, which is valid until the next call, and request another."""
        batch = self.peek_batch().batch
        self.request_batch()
        return batch


class _ThreadPrefetcher(BatchPrefetcher):
    """A prefetcher whose worker is a thread."""

    def __init__(self, producer: _BatchProducer) -> None:
        super().__init__()
        self._producer = producer
        self._worker = create_thread_worker()

    def _submit_request(self, stream_state: StreamState | None) -> Future[PrefetchedBatch]:
        return self._worker.submit(self._producer.build_batch, stream_state)

    def _unpack_result(self, result: PrefetchedBatch) -> PrefetchedBatch:
        return result


class _BatchInFile(NamedTuple):
    """A `PrefetchedBatch`, pickled with its arrays' data out of band, in byte ranges of a file."""

    path: Path
    pickled_objects: bytes
    buffer_ranges: list[slice]


@cache
def _load_producer(directory: Path) -> _BatchProducer:
    """Return a worker process's producer. The cache keeps its stream's state between tasks."""
    producer: _BatchProducer = pickle.loads((directory / _PRODUCER_FILE_NAME).read_bytes())
    return producer


def _write_batch_to_file(path: Path, stream_state: StreamState | None) -> _BatchInFile:
    """In a worker process, build a batch and write its arrays to `path`."""
    prefetched = _load_producer(path.parent).build_batch(stream_state)
    buffers: list[pickle.PickleBuffer] = []
    pickled_objects = pickle.dumps(prefetched, protocol=5, buffer_callback=buffers.append)
    buffer_ranges = []
    with path.open("r+b") as file:  # not truncated, since the parent has it mapped
        for buffer in buffers:
            padding = -file.tell() % _BUFFER_ALIGNMENT
            start = file.seek(file.tell() + padding)
            byte_count = file.write(buffer)
            buffer_ranges.append(slice(start, start + byte_count))
    return _BatchInFile(path, pickled_objects, buffer_ranges)


class _ProcessPrefetcher(BatchPrefetcher):
    """A prefetcher whose worker is a process.

    Arrays arrive through memory-mapped files, so this process copies nothing. Two files alternate:
    the worker writes one while the batch in the other is in use.
    """

    def __init__(
        self, producer: _BatchProducer, temporary_directory: TemporaryDirectory[str], index: int
    ) -> None:
        super().__init__()
        # After a scheduler's SIGTERM, the checkpoint still needs this worker's stream state.
        self._worker = ProcessPool(1, ignore_sigterm=True)
        weakref.finalize(self, self._worker.shutdown)
        directory = Path(temporary_directory.name, str(index))
        directory.mkdir()
        (directory / _PRODUCER_FILE_NAME).write_bytes(pickle.dumps(producer))
        self._transfer_paths = [directory / "batch-a", directory / "batch-b"]
        for path in self._transfer_paths:
            path.touch()
        self._mappings = {path: memoryview(b"") for path in self._transfer_paths}
        # This attribute is set last so that it is released last: Windows cannot delete open files.
        self._temporary_directory = temporary_directory
        self.request_batch()  # now, so that all the prefetchers' processes start in parallel

    def _submit_request(self, stream_state: StreamState | None) -> Future[_BatchInFile]:
        """Have the worker process build a batch into the transfer file not used last time."""
        self._transfer_paths.reverse()
        return self._worker.submit(_write_batch_to_file, self._transfer_paths[0], stream_state)

    def _unpack_result(self, result: _BatchInFile) -> PrefetchedBatch:
        """Unpickle a batch whose arrays are views of its file, remapping that if it has grown."""
        path, pickled_objects, buffer_ranges = result
        # An empty buffer's range may lie past the end of the file.
        required_bytes = max(span.stop for span in buffer_ranges if span.stop > span.start)
        if len(self._mappings[path]) < required_bytes:
            with path.open("r+b") as file:
                self._mappings[path] = memoryview(mmap.mmap(file.fileno(), 0))
        buffers = [self._mappings[path][span] for span in buffer_ranges]
        prefetched: PrefetchedBatch = pickle.loads(pickled_objects, buffers=buffers)
        return prefetched


def open_prefetchers(
    architecture: Architecture,
    config: TrainingConfig,
    entries: Sequence[CorpusEntry],
    seed: int,
    max_working_set_bytes: float,
) -> list[BatchPrefetcher]:
    """Return `config.prefetcher_count` prefetchers, each with a different stream over `entries`.

    The decoder's rows are split into micro-batches of about `max_working_set_bytes` of activations.
    Processes and temporary files are released when the prefetchers are garbage-collected.
    """
    if config.prefetcher_count == 1:
        producer = _BatchProducer(architecture, config, entries, seed, max_working_set_bytes)
        return [_ThreadPrefetcher(producer)]

    temporary_directory = create_temporary_directory()
    # The workers load scores from one shared file, through loaders that can be pickled.
    store = ScoreStore(Path(temporary_directory.name, "scores"))
    entries = [replace(entry, load_score=store.add_score(entry.load_score())) for entry in entries]
    prefetchers: list[BatchPrefetcher] = []
    for index in range(config.prefetcher_count):
        stream_seed = seed + (index << _STREAM_SEED_SHIFT)
        producer = _BatchProducer(architecture, config, entries, stream_seed, max_working_set_bytes)
        prefetchers.append(_ProcessPrefetcher(producer, temporary_directory, index))
    return prefetchers
