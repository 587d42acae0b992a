"""Time one update on a GPU against PyTorch, eager and under a CUDA graph, in fp32 without TF32."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import NamedTuple

import torch

from dtrunp.corpus.corpus import CorpusEntry
from dtrunp.network.architecture import (
    Architecture,
    create_default_architecture,
    create_paper_architecture,
)
from dtrunp.network.batch import Batch
from dtrunp.network.devices import open_backend
from dtrunp.training.config import TrainingConfig, make_paper_config
from dtrunp.training.default_hyperparameters import choose_training_config
from dtrunp.training.options import TrainOptions
from dtrunp.training.trainer import Trainer

from .peer import Peer, PeerTrainer, Styles, list_styles
from .timing import build_first_batches, load_piano_corpus, time_interleaved

_UPDATE_COUNT = 10_000  # a long run, which gets the GPU's full number of prefetchers
_BATCH_COUNT = 12
_GRAPH_WARMUP_UPDATES = 3


class UpdateSeconds(NamedTuple):
    """Median seconds per update. Each of the peer's figures is that of its fastest style.

    Attributes:
        ours: dtrunp, including building and uploading each batch.
        ours_prebuilt: dtrunp, on batches that were built beforehand, as the peer's are.
        eager: PyTorch in eager mode.
        graph: PyTorch under a CUDA graph.
    """

    ours: float
    ours_prebuilt: float
    eager: float
    graph: float


class GraphedUpdate:
    """A peer's update, captured as a CUDA graph. Calling it replays that and returns the loss.

    Replaying a single batch spares the peer the padding that varying batches would need.
    """

    def __init__(self, trainer: PeerTrainer) -> None:
        self._trainer = trainer  # keeps alive the tensors that the graph points to
        # PyTorch requires a warm-up on a side stream before capture.
        side_stream = torch.cuda.Stream()
        side_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side_stream):
            for _ in range(_GRAPH_WARMUP_UPDATES):
                trainer.run_update()
        torch.cuda.current_stream().wait_stream(side_stream)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self._loss = trainer.run_update()

    def __call__(self) -> float:
        self._graph.replay()
        return self._loss.item()


def _run_eager_update(trainer: PeerTrainer) -> float:
    """Run one update, and wait for the GPU by reading the loss."""
    return trainer.run_update().item()


def _cycle_prebuilt_batches(trainer: Trainer, batch_count: int) -> None:
    """Build `trainer`'s first batches now, and make it cycle through them."""
    (prefetcher,) = trainer.prefetchers
    batches = [prefetcher.pop_batch() for _ in range(batch_count)]
    prefetcher.pop_batch = cycle(batches).__next__  # type: ignore[method-assign]


def time_updates(
    architecture: Architecture,
    config: TrainingConfig,
    entries: Sequence[CorpusEntry],
    device: str = "cuda",
) -> UpdateSeconds:
    """Time dtrunp and each style of the peer, from the same initial weights."""
    device_defaults = choose_training_config(TrainOptions(), config.update_count, 1, device)
    device_config = replace(config, prefetcher_count=device_defaults.prefetcher_count)
    trainer = Trainer(open_backend(device), architecture, device_config, entries)
    weights = trainer.network.arena.initialize_weights(config.seed)
    batches = build_first_batches(architecture, config, entries, _BATCH_COUNT)
    median_batch = sorted(batches, key=lambda batch: len(batch.token_indices))[_BATCH_COUNT // 2]
    prebuilt_trainer = Trainer(open_backend(device), architecture, config, entries)
    _cycle_prebuilt_batches(prebuilt_trainer, _BATCH_COUNT)

    def create_peer_trainer(styles: Styles, peer_batches: list[Batch]) -> PeerTrainer:
        peer = Peer(architecture, weights, styles, config.dropout)
        return PeerTrainer(peer, config, peer_batches, device)

    # The keys are a field of `UpdateSeconds` and the peer's styles.
    updates: dict[tuple[str, Styles | None], Callable[[], object]] = {
        ("ours", None): trainer.run_update,
        ("ours_prebuilt", None): prebuilt_trainer.run_update,
    }
    for styles in list_styles(architecture.cell, include_compiled=False):
        updates["eager", styles] = partial(_run_eager_update, create_peer_trainer(styles, batches))
        # A packed sequence's sizes are on the host, so a library decoder cannot be captured.
        if styles.decoder != "library":
            updates["graph", styles] = GraphedUpdate(create_peer_trainer(styles, [median_batch]))
    timings = time_interleaved(updates, seconds_per_round=0.25)

    def get_fastest_seconds(field_name: str) -> float:
        return min(seconds for (name, _), seconds in timings.items() if name == field_name)

    return UpdateSeconds(*map(get_fastest_seconds, UpdateSeconds._fields))


def format_row(label: str, seconds: UpdateSeconds) -> str:
    columns = [label, f"{1e3 * seconds.ours:.1f} ms", f"{1e3 * seconds.ours_prebuilt:.1f} ms"]
    for peer_seconds in seconds.eager, seconds.graph:
        columns += [f"{1e3 * peer_seconds:.1f} ms", f"{peer_seconds / seconds.ours:.2f}"]
    return f"| {' | '.join(columns)} |"


def main() -> None:
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    entries = load_piano_corpus().train
    presets = {
        "paper": (create_paper_architecture(), make_paper_config(_UPDATE_COUNT)),
        "default": (create_default_architecture(), TrainingConfig(_UPDATE_COUNT)),
    }
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| one update | dtrunp | batches ready | eager | ratio | CUDA graph | ratio |")
    print("|---" * 7 + "|")
    for preset_name, (architecture, config) in presets.items():
        for cell_name in "dtru", "lstm", "gru":
            seconds = time_updates(replace(architecture, cell=cell_name), config, entries)
            print(format_row(f"{preset_name}, {cell_name.upper()}", seconds), flush=True)


if __name__ == "__main__":
    main()
