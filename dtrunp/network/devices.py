"""Opening a CPU or CUDA backend, and checking a GPU's results before they are trusted."""

import numpy as np

from ..arrays import Array
from ..corpus.corpus import CorpusEntry
from ..errors import InputError, require_choice
from ..kernels.backend import Backend
from ..kernels.cpu.backend import CpuBackend
from ..kernels.cpu.simd import HAS_BF16, IS_AMD
from ..music.score import Score
from ..music.time import TICKS_PER_FRAME
from ..nn.dropout import Dropout
from ..tokenization.augmentation import Augmentation
from .architecture import Architecture
from .batch import Batch
from .batch_slots import TrainingBatchStream
from .network import Network

# By precision, the largest acceptable relative error of a GPU's gradient.
_GRADIENT_TOLERANCES = {"fp32": 1e-3, "bf16": 5e-2}
_CHECK_NOTE_COUNT = 40
_CHECK_SLOT_COUNT = 9
_CHECK_WINDOW_STEPS = 12
_CHECK_DROPOUT = Dropout(rate=0.1)


def choose_training_precision(device: str) -> str:
    """Return "bf16" where it is faster and has been shown to reach the same loss, else "fp32".

    That is on AMD processors only. On Intel's, bf16 products run at half the speed of fp32.
    """
    return "bf16" if device == "cpu" and HAS_BF16 and IS_AMD else "fp32"


def _build_check_batch(architecture: Architecture) -> Batch:
    """Return a small, fixed batch of random notes in two parts."""
    rng = np.random.default_rng(0)
    onsets = np.cumsum(rng.integers(0, 2, _CHECK_NOTE_COUNT)) * TICKS_PER_FRAME
    durations = np.full(_CHECK_NOTE_COUNT, TICKS_PER_FRAME)
    pitches = rng.integers(50, 80, _CHECK_NOTE_COUNT)
    score, _ = Score(onsets, durations, pitches).assign_parts(pitches % 2, np.arange(2))
    stream = TrainingBatchStream(
        architecture,
        [CorpusEntry.from_score("", score)],
        _CHECK_SLOT_COUNT,
        _CHECK_WINDOW_STEPS,
        Augmentation(max_transposition=6),
        seed=0,
    )
    return stream.build_next_batch()


def _compute_check_gradient(backend: Backend, architecture: Architecture, batch: Batch) -> Array:
    """Return the flat gradient of a freshly initialized network on `batch`."""
    network = Network(architecture)
    values = network.arena.flatten_weights(backend, network.arena.initialize_weights(0))
    network.bind_storage(backend, values, backend.allocate_zeros(*values.shape))
    state = network.encoder.create_state(backend, _CHECK_SLOT_COUNT)
    network.compute_gradient(batch, state, 1.0, _CHECK_DROPOUT)
    return backend.download_matrix(network.gradient)


def _check_against_cpu(backend: Backend, architecture: Architecture) -> None:
    """Raise `InputError` unless `backend` gives the CPU's gradient on a small batch.

    Kernels are compiled for each GPU and layer size, so no test suite covers every combination.
    """
    batch = _build_check_batch(architecture)
    actual = _compute_check_gradient(backend, architecture, batch)
    expected = _compute_check_gradient(CpuBackend(), architecture, batch)
    relative_error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    tolerance = _GRADIENT_TOLERANCES[backend.precision]
    if not relative_error < tolerance:  # written so that NaN fails
        raise InputError(
            f"this GPU's gradient disagrees with the CPU's on a test batch (relative error "
            f"{relative_error:.2g}, tolerance {tolerance:g}); use `device` cpu"
        )


def open_backend(
    device: str = "cpu",
    precision: str = "fp32",
    threads: int | None = None,
    architecture: Architecture | None = None,
    local_rank: int | None = None,
) -> Backend:
    """Return a backend on the requested device, never falling back to another.

    Args:
        device: "cpu" or "cuda".
        precision: "fp32" or "bf16", for matrix products.
        threads: Number of CPU threads; by default, one per available core.
        architecture: If given, a real GPU must first match the CPU's gradient for it.
        local_rank: This process's index among those that share the machine's GPUs, which selects
            its GPU. By default the current GPU is used.

    Raises:
        InputError: The device is unknown, unavailable or inaccurate.
    """
    require_choice("`device`", device, ("cpu", "cuda"))
    require_choice("precision", precision, tuple(_GRADIENT_TOLERANCES))
    if device == "cpu":
        return CpuBackend(precision, threads)
    try:
        from ..kernels.cuda.backend import CudaBackend
        from ..kernels.cuda.threads import SIMULATED

        backend = CudaBackend(precision, local_rank=local_rank)
    except ImportError as error:
        raise InputError(
            f'`device` cuda requires the cuda extra ({error}): run pip install ".[cuda]" in '
            "dtrunp's source directory"
        ) from error
    if architecture and not SIMULATED:
        _check_against_cpu(backend, architecture)
    return backend
