"""Benchmarks of the network. The peer is the fastest of several PyTorch implementations.

PyTorch is imported only inside functions, because the memory benchmark imports this module into
the process that measures dtrunp alone.
"""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dtrunp.arrays import Array
from dtrunp.compose.candidate_search import generate_scores
from dtrunp.compose.options import SamplingOptions
from dtrunp.compose.request import GenerationRequest, PartConstraints
from dtrunp.inference.network_predictor import NetworkPredictor
from dtrunp.kernels.backend import SequencePacking
from dtrunp.kernels.cpu.backend import CpuBackend
from dtrunp.kernels.cpu.simd import HAS_BF16
from dtrunp.models.model import Model, load_model
from dtrunp.models.predictor import State
from dtrunp.music.melody import select_highest_notes
from dtrunp.music.score import Score
from dtrunp.music.time import BAR_DTYPE, TICKS_PER_QUARTER
from dtrunp.network.architecture import Architecture, create_paper_architecture
from dtrunp.network.batch import Batch, BatchBuilder, DecoderRows, Segment
from dtrunp.network.batch_slots import schedule_scoring_segments
from dtrunp.network.network import Network
from dtrunp.network.output_layer import build_output_layout, get_unpitched_columns, is_pitch_legal
from dtrunp.network.scoring import compute_total_loss
from dtrunp.pools import get_core_count
from dtrunp.progress import Progress
from dtrunp.tokenization.conditioning import create_unconditioned_spans
from dtrunp.tokenization.tokenizer import TokenSequence
from dtrunp.training.config import TrainingConfig, make_paper_config
from dtrunp.training.default_hyperparameters import choose_architecture, choose_training_config
from dtrunp.training.options import TrainOptions
from dtrunp.training.trainer import Trainer

from .timing import Row, build_first_batches, load_piano_corpus, measure_python, time_interleaved

if TYPE_CHECKING:
    from .peer import DecoderTensors, EncoderTensors, Peer, PeerBatch, PeerTrainer

_PRECISIONS = ("fp32", "bf16") if HAS_BF16 else ("fp32",)
_PAPER_CONFIG = make_paper_config(update_count=1000)
_TIMED_BATCH_COUNT = 6
_FLOPS_PER_WEIGHT_AND_ROW = 6  # a multiply and an add, in one forward and two backward products
_SCORING_STEPS_PER_BATCH = 2048  # as in `compute_total_loss`

_TICKS_PER_BAR = 4 * TICKS_PER_QUARTER
_BARS = np.array([(0, _TICKS_PER_BAR)], BAR_DTYPE)
_GENERATED_BAR_COUNT = 32
_MAX_STATE_NOTES = 1000

_OUR_TRAINING_PROGRAM = """
from tests.bench.network import train_paper_model
train_paper_model(update_count=12)
"""
_PEER_TRAINING_PROGRAM = """
import pickle, sys
with open(sys.argv[1], "rb") as file:
    trainer = pickle.load(file)
for _ in range(12):
    trainer.run_update()
assert "numba" not in sys.modules
"""


class _RecordedStep(NamedTuple):
    """The peer's inputs for one step of generation: the encoder's, then each token's."""

    encoder_row: EncoderTensors
    decoder_rows: list[DecoderTensors]


def choose_default_settings(options: TrainOptions) -> tuple[Architecture, TrainingConfig]:
    """Return what `train` would choose for 6,500 updates on a corpus of 100,000 onsets."""
    onset_count = 100_000
    architecture = choose_architecture(
        options, is_roll=False, onset_count=onset_count, initial_model=None
    )
    return architecture, choose_training_config(options, update_count=6500, step_count=onset_count)


def create_peer_trainers(
    architecture: Architecture,
    config: TrainingConfig,
    batches: Sequence[Batch],
    precision: str = "fp32",
    include_compiled: bool = False,
) -> dict[str, PeerTrainer]:
    """Return a trainer for each of the peer's styles, by a name such as "library/loop"."""
    from .peer import Peer, PeerTrainer, list_styles

    weights = Network(architecture).arena.initialize_weights(0)
    trainers = {}
    for styles in list_styles(architecture.cell, include_compiled):
        name = styles.encoder if styles.encoder == styles.decoder else "/".join(styles)
        peer = Peer(architecture, weights, styles, config.dropout)
        trainers[name] = PeerTrainer(peer, config, batches, "cpu", precision)
    return trainers


def _prepare_peak_product(precision: str) -> tuple[Callable[[], None], int]:
    """Return a call of our matrix product on operands that stay in cache, and its FLOP count."""
    backend = CpuBackend(precision)
    rng = np.random.default_rng(0)
    row_count = 1024 * backend.thread_count
    width = 384
    out, x, weight, bias = (
        backend.copy_to_device(rng.normal(size=(height, width)))
        for height in (row_count, row_count, width, 1)
    )
    return partial(backend.dense_forward, out, x, weight, bias), 2 * row_count * width * width


def count_update_flops(architecture: Architecture, batch: Batch) -> float:
    """Return the FLOPs of the dense products in one of our updates, without those that we skip."""
    step_count = batch.step_count
    token_count = len(batch.token_indices)
    layout = build_output_layout(architecture.feature_layout)
    # A row with no legal pitch computes only some of the output layer's columns.
    first_legal_tokens = batch.decoder.softmax_inputs.legal_ranges[:, 0]
    unpitched_row_count = np.count_nonzero(~is_pitch_legal(layout, first_legal_tokens))
    start_column, stop_column = get_unpitched_columns(layout)
    skipped_fraction = 1 - (stop_column - start_column) / layout.column_count

    flop_count = 0.0
    for parameter in Network(architecture).arena:
        name = parameter.name
        row_count: float
        if not name.endswith(("weight", "state")):
            continue  # biases and embedding tables have no dense product
        if name.startswith(("encoder", "feature")):
            row_count = step_count
        elif name.startswith("head"):
            row_count = token_count - skipped_fraction * unpitched_row_count
        elif name.endswith("state"):
            row_count = token_count - step_count  # the decoder starts each step from a zero state
        else:
            row_count = token_count
        flop_count += _FLOPS_PER_WEIGHT_AND_ROW * math.prod(parameter.shape) * row_count
    return flop_count


def cycle_first_batches(trainer: Trainer, batch_count: int) -> None:
    """Make `trainer` rewind its stream every `batch_count` updates. It still builds each batch."""
    (prefetcher,) = trainer.prefetchers
    initial_state = prefetcher.peek_batch().stream_state
    request_batch = prefetcher.request_batch

    def request_cyclic_batch() -> None:
        # This is called during an update, for the batch of the next one.
        is_cycle_complete = (trainer.completed_updates + 1) % batch_count == 0
        request_batch(initial_state if is_cycle_complete else None)

    prefetcher.request_batch = request_cyclic_batch  # type: ignore[method-assign, assignment]


def time_update(
    label: str,
    architecture: Architecture,
    config: TrainingConfig,
    precision: str,
    include_compiled: bool = False,
) -> Row:
    """Time our update against the fastest peer's, on the same few batches."""
    entries = load_piano_corpus().train
    batches = build_first_batches(architecture, config, entries, _TIMED_BATCH_COUNT)
    trainer = Trainer(CpuBackend(precision), architecture, config, entries)
    # Use every core, as the peer does. The benchmark is too short for the tuner to settle.
    trainer._thread_tuner.choose_thread_count = get_core_count  # type: ignore[method-assign]
    cycle_first_batches(trainer, len(batches))
    peers = create_peer_trainers(architecture, config, batches, precision, include_compiled)
    run_peak_product, peak_product_flops = _prepare_peak_product(precision)

    functions: dict[str, Callable[[], object]] = {
        "ours": trainer.run_update,
        "peak": run_peak_product,
        **{name: peer.run_update for name, peer in peers.items()},
    }
    seconds = time_interleaved(functions, round_count=6, seconds_per_round=0.3)
    fastest_peer = min(peers, key=lambda name: seconds[name])
    update_flops = mean(count_update_flops(architecture, batch) for batch in batches)
    fraction_of_peak = (update_flops / seconds["ours"]) / (peak_product_flops / seconds["peak"])
    return Row(
        f"{label}, {architecture.cell.upper()} {precision}",
        seconds["ours"],
        seconds[fastest_peer],
        f"{fraction_of_peak:.0%} of peak; peer: {fastest_peer}",
    )


def time_paper_updates(directory: Path) -> Iterator[Row]:
    for precision in _PRECISIONS:
        for cell_name in "dtru", "lstm", "gru":
            architecture = create_paper_architecture(cell_name)
            include_compiled = cell_name != "gru"
            yield time_update(
                "update, paper", architecture, _PAPER_CONFIG, precision, include_compiled
            )


def time_default_updates(directory: Path) -> Iterator[Row]:
    for precision in _PRECISIONS:
        for cell_name in "dtru", "lstm":
            architecture, config = choose_default_settings(TrainOptions(cell=cell_name))
            include_compiled = cell_name == "dtru"
            yield time_update("update, default", architecture, config, precision, include_compiled)


def time_unusual_shapes(directory: Path) -> Iterator[Row]:
    """Time updates with batch sizes and layer widths far from the defaults."""
    for options in (
        TrainOptions(batch=1, units=64, cell="dtru"),
        TrainOptions(batch=1, units=1024, cell="lstm"),
        TrainOptions(batch=5, units=333, cell="gru"),
        TrainOptions(batch=128, units=64, cell="lstm"),
        TrainOptions(batch=16, units=1024, cell="dtru"),
    ):
        architecture, config = choose_default_settings(options)
        label = f"update, batch {options.batch}, {options.units} units"
        yield time_update(label, architecture, config, "fp32")


def tokenize_validation_split(architecture: Architecture) -> list[TokenSequence]:
    entries = load_piano_corpus().valid
    return [architecture.tokenizer.encode(entry.load_score()) for entry in entries]


def prepare_scoring_batches(
    peer: Peer, architecture: Architecture, pieces: Sequence[TokenSequence]
) -> list[PeerBatch]:
    """Return the batches that `compute_total_loss` builds for `pieces`, as the peer's tensors."""
    batch_builder = BatchBuilder(architecture, len(pieces))
    return [
        peer.prepare_batch(batch_builder.build_batch(segments))
        for _, segments in schedule_scoring_segments(pieces, _SCORING_STEPS_PER_BATCH)
    ]


def time_validation_loss(directory: Path) -> Iterator[Row]:
    """Time the shipped `piano` model's loss on Piano-midi.de's validation split."""
    from .peer import Peer

    model = load_model("piano")
    network = model.build_network(CpuBackend())
    peer = Peer(model.architecture, model.weights).eval()
    pieces = tokenize_validation_split(model.architecture)
    peer_batches = prepare_scoring_batches(peer, model.architecture, pieces)
    functions = {
        "ours": partial(compute_total_loss, network, pieces),
        "peer": partial(peer.compute_total_loss, peer_batches),
    }
    seconds = time_interleaved(functions, round_count=2)
    yield Row("loss of the validation split, fp32", seconds["ours"], seconds["peer"])


def _generate_token_ids(
    predictor: NetworkPredictor, request: GenerationRequest, options: SamplingOptions
) -> Array:
    (score,) = generate_scores(predictor, request, options, seed=0, progress=Progress())
    return predictor.tokenizer.encode(score).token_ids


def _record_peer_inputs(
    peer: Peer, architecture: Architecture, token_ids: Array
) -> list[_RecordedStep]:
    """Return the inputs with which the peer would generate `token_ids`, one token at a time."""
    tokenizer = architecture.tokenizer
    tokens = tokenizer.encode(replace(tokenizer.decode(token_ids), bars=_BARS))
    batch_builder = BatchBuilder(architecture, slot_count=1)
    single_row_packing = SequencePacking(np.array([0, 1], np.int32), np.ones(1, np.int32))
    recorded_steps = []
    for step in range(tokens.step_count):
        batch = batch_builder.build_batch([Segment(0, tokens, step, step + 1)])
        decoder_rows = []
        for row_index in range(len(batch.token_indices)):
            selection = np.array([row_index])
            single_row = DecoderRows(
                packing=single_row_packing,
                step_selector=batch.decoder.step_selector.select_rows(selection),
                inputs=batch.decoder.inputs.select_rows(selection),
                softmax_inputs=batch.decoder.softmax_inputs.select_rows(selection),
            )
            decoder_rows.append(peer.prepare_decoder_rows(single_row))
        recorded_steps.append(_RecordedStep(peer.prepare_encoder_rows(batch.encoder), decoder_rows))
    return recorded_steps


def _replay_generation(peer: Peer, steps: Sequence[_RecordedStep], thread_count: int) -> None:
    """Sample each token with the peer, but continue with the recorded one."""
    import torch

    torch.set_num_threads(thread_count)
    with torch.inference_mode():
        encoder_state = None
        for encoder_row, decoder_rows in steps:
            context_vector, encoder_state = peer.encode(encoder_row, encoder_state)
            decoder_state = None
            for decoder_row in decoder_rows:
                logits, decoder_state = peer.decode(context_vector, decoder_row, decoder_state)
                torch.multinomial(logits.softmax(1), 1).item()


def time_generation(directory: Path) -> Iterator[Row]:
    """Time one candidate through `generate`'s sampler. The peer's inputs are built beforehand."""
    from .peer import Peer

    model = load_model("piano")
    peer = Peer(model.architecture, model.weights).eval()
    no_notes = np.empty(0, np.int64)
    empty_score = Score(onset=no_notes, duration=no_notes, pitch=no_notes, bars=_BARS)
    request = GenerationRequest(
        prompt=empty_score,
        start=0,
        stop=_GENERATED_BAR_COUNT * _TICKS_PER_BAR,
        parts=[PartConstraints()],
        texture=create_unconditioned_spans([]),
        fixed_notes=empty_score,
        reference=empty_score,
    )
    generate_tokens = partial(_generate_token_ids, model.build_predictor(), request)
    network_only_options = SamplingOptions(candidates=1, temperature=1, top_p=1, memory=0)
    peer_token_ids = generate_tokens(network_only_options)
    recorded_steps = _record_peer_inputs(peer, model.architecture, peer_token_ids)

    our_runs = {
        "the network alone": partial(generate_tokens, network_only_options),
        "with memory and top-p": partial(generate_tokens, SamplingOptions(candidates=1)),
    }
    peer_runs = {
        f"{thread_count} thread(s)": partial(_replay_generation, peer, recorded_steps, thread_count)
        for thread_count in (1, get_core_count())
    }
    seconds = time_interleaved(our_runs | peer_runs)
    fastest_peer = min(peer_runs, key=lambda name: seconds[name])
    for label, run in our_runs.items():
        yield Row(
            f"generation, a token, {label}",
            seconds[label] / len(run()),
            seconds[fastest_peer] / len(peer_token_ids),
            f"peer: the network alone, {fastest_peer}",
        )


def _predict_each_note(
    model: Model, notes: Sequence[tuple[float, float, int]], has_chords: bool
) -> State:
    state = model.start(metre="4/4", chords=has_chords)
    for onset, duration, pitch in notes:
        state.predict(onset)
        state.observe(onset, duration, pitch)
    return state


def time_state_calls(directory: Path) -> Iterator[Row]:
    """Time an interactive program's calls, on a piano piece's top line and on all its notes."""
    model = load_model("piano")
    piano_score = load_piano_corpus().test[0].load_score().merge_parts()
    for label, score in ("melody", select_highest_notes(piano_score)), ("chords", piano_score):
        onsets = score.onset / TICKS_PER_QUARTER
        durations = score.duration / TICKS_PER_QUARTER
        notes = list(zip(onsets, durations, score.pitch, strict=True))[:_MAX_STATE_NOTES]
        predict_notes = partial(_predict_each_note, model, notes, has_chords=label == "chords")
        final_state = predict_notes()
        functions: dict[str, Callable[[], object]] = {
            "predict": predict_notes,
            "fork": final_state.fork,
        }
        seconds = time_interleaved(functions, round_count=2)
        seconds_per_note = seconds["predict"] / len(notes)
        yield Row(f"`State`, {label}: `predict` and `observe`, a note", seconds_per_note)
        yield Row(f"`State`, {label}: `fork` after {len(notes):,} notes", seconds["fork"])


def train_paper_model(update_count: int) -> None:
    """Train the paper's DTRU. `_OUR_TRAINING_PROGRAM` calls this."""
    entries = load_piano_corpus().train
    trainer = Trainer(CpuBackend(), create_paper_architecture(), _PAPER_CONFIG, entries)
    for _ in range(update_count):
        trainer.run_update()


def measure_training_memory(directory: Path) -> Iterator[Row]:
    """Measure peak memory. The peer's process has PyTorch and two batches, but no Numba."""
    architecture = create_paper_architecture()
    batches = build_first_batches(architecture, _PAPER_CONFIG, load_piano_corpus().train, 2)
    peer_trainer = create_peer_trainers(architecture, _PAPER_CONFIG, batches)["loop"]
    peer_path = directory / "peer.pickle"
    peer_path.write_bytes(pickle.dumps(peer_trainer))
    # The lower of two runs, because the first may compile kernels.
    our_bytes, peer_bytes = (
        min(measure_python("-c", program, peer_path).peak_bytes for _ in range(2))
        for program in (_OUR_TRAINING_PROGRAM, _PEER_TRAINING_PROGRAM)
    )
    label = "peak memory, training the paper's DTRU"
    yield Row(label, our_bytes, peer_bytes, "whole process", unit="bytes")
