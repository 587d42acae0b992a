"""Choosing an architecture and a `TrainingConfig` from the user's options and the corpus's size.

A corpus is measured in encoder *steps*: onsets, or the frames of a piano roll.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import psutil

from ..corpus.corpus import Corpus, CorpusEntry
from ..errors import InputError
from ..kernels.cpu.backend import CpuBackend
from ..models.model import Model
from ..network.architecture import (
    Architecture,
    create_default_architecture,
    create_paper_architecture,
)
from ..network.network import Network
from ..options import drop_none_values
from ..progress import NoticeCallback
from ..tokenization.tokenizer import Tokenizer
from .config import TrainingConfig, make_paper_config
from .options import TrainOptions

_SMALL_CORPUS_ONSETS = 5_000
_LARGE_CORPUS_ONSETS = 2_000_000

_PAPER_UPDATE_COUNT = 1500
_MAX_DEFAULT_UPDATES = 9000
_MIN_DEFAULT_UPDATES = 300
_MIN_FINE_TUNING_UPDATES = 100
_FINE_TUNING_UPDATES_PER_ROOT_STEP = 3
# A new model gets 100 updates for each multiple of these in sqrt(steps).
_ROOT_FRAMES_PER_HUNDRED_UPDATES = 5
_ROOT_ONSETS_PER_HUNDRED_UPDATES = 13.5

_DROPOUT_PER_EPOCH_DOUBLING = 0.055
_MIN_DROPOUT = 0.05
_MAX_DROPOUT = 0.4
_WEIGHT_DECAY_PER_DROPOUT = 1.6
_EPOCHS_PER_UNIT_DISTORTION = 60
_MAX_DISTORTION_PROBABILITY = 0.3
_EXCERPT_REGROUPING_PROBABILITY = 0.35

_GPU_PREFETCHER_COUNT = 6
_MIN_UPDATES_PER_PREFETCHER = 200  # with fewer, a stream would cover only the openings of pieces

_FLOAT32_BYTES = 4
_WEIGHT_COPY_COUNT = 8  # the weights, their gradient, Adam's arrays and working copies
_ENCODER_ACTIVATIONS_PER_UNIT = 7  # four gate slots, up to two states, and the output
_CONTEXT_SIZED_BUFFER_COUNT = 3  # the embedding, the context vector and its gradient
_ACTIVATION_MARGIN = 1.25
_BATCH_BYTES_PER_STEP = 8000  # for the two batches that exist at once


def _choose_unit_count(onset_count: int) -> int:
    """Return the default width of the recurrent layers for a corpus of `onset_count` onsets."""
    if onset_count < _SMALL_CORPUS_ONSETS:
        return 128
    if onset_count < _LARGE_CORPUS_ONSETS:
        return 256
    return 384


def _resize_architecture(architecture: Architecture, units: int) -> Architecture:
    """Return `architecture` with `units` in each layer, and its other sizes in proportion."""
    if architecture.encoder_units == units:
        return architecture
    if architecture.embedding_size:
        context_size = embedding_size = max(units * 3 // 4, 1)
    else:  # the paper's proportions
        context_size = max(units // 2, 1)
        embedding_size = 0
    return replace(
        architecture,
        encoder_units=units,
        decoder_units=units,
        context_size=context_size,
        embedding_size=embedding_size,
    )


def choose_architecture(
    options: TrainOptions, is_roll: bool, onset_count: int, initial_model: Model | None
) -> Architecture:
    """Return the preset's architecture for a corpus, with the changes that `options` asks for.

    When fine-tuning, return `initial_model`'s, or raise `InputError` if `options` would change it.
    """
    if initial_model:
        base = initial_model.architecture
    elif options.preset == "paper":
        base = create_paper_architecture()
    else:
        default = create_default_architecture(is_roll)
        base = _resize_architecture(default, _choose_unit_count(onset_count))
    resized = base if options.units is None else _resize_architecture(base, options.units)
    overrides = {
        "cell": options.cell,
        "activation": options.activation,
        "clock": options.clock,
        "encoder_layers": options.layers,
    }
    architecture = replace(resized, **drop_none_values(overrides))
    if initial_model:
        uses_paper_tokenizer = base.tokenizer is create_paper_architecture().tokenizer
        changes_preset = options.preset == "paper" and not uses_paper_tokenizer
        if architecture != base or changes_preset:
            raise InputError(
                "`init` keeps its model's cell, preset and sizes; "
                "remove the options that change them"
            )
    return architecture


def choose_update_count(options: TrainOptions, step_count: int, is_roll: bool) -> int:
    """Return the number of optimizer updates to train for.

    By default it grows with the square root of `step_count`, the corpus's length in encoder steps:
    frames if `is_roll` (a piano roll), and otherwise onsets.
    """
    if options.max_updates:
        return options.max_updates
    if options.preset == "paper":
        return _PAPER_UPDATE_COUNT
    root_steps = math.sqrt(step_count)
    if options.init:
        update_count = round(_FINE_TUNING_UPDATES_PER_ROOT_STEP * root_steps)
        return min(max(update_count, _MIN_FINE_TUNING_UPDATES), _MAX_DEFAULT_UPDATES)
    divisor = _ROOT_FRAMES_PER_HUNDRED_UPDATES if is_roll else _ROOT_ONSETS_PER_HUNDRED_UPDATES
    update_count = 100 * round(root_steps / divisor)
    return min(max(update_count, _MIN_DEFAULT_UPDATES), _MAX_DEFAULT_UPDATES)


def _add_regularisation(config: TrainingConfig, step_count: int) -> TrainingConfig:
    """Return `config` with dropout, weight decay and distortion that grow with its epochs.

    The number of epochs follows from `step_count`, the corpus's length in encoder steps.
    """
    epoch_count = config.update_count * config.batch_size * config.window_steps / step_count
    dropout = _DROPOUT_PER_EPOCH_DOUBLING * math.log2(1 + epoch_count)
    dropout = min(max(dropout, _MIN_DROPOUT), _MAX_DROPOUT)
    distortion_probability = epoch_count / _EPOCHS_PER_UNIT_DISTORTION
    return replace(
        config,
        dropout=dropout,
        weight_decay=_WEIGHT_DECAY_PER_DROPOUT * dropout,
        distortion_probability=min(distortion_probability, _MAX_DISTORTION_PROBABILITY),
    )


def choose_training_config(
    options: TrainOptions, update_count: int, step_count: int, device: str = "cpu"
) -> TrainingConfig:
    """Return the hyperparameters for `update_count` updates on a corpus of `step_count` steps.

    Each option that is set overrides the preset's value. Under MPI, `step_count` is one rank's.
    """
    is_paper = options.preset == "paper"
    config = make_paper_config(update_count) if is_paper else TrainingConfig(update_count)
    batch_shape = {"batch_size": options.batch, "window_steps": options.window}
    config = replace(config, **drop_none_values(batch_shape))
    if not is_paper:
        config = _add_regularisation(config, step_count)
        if options.init:
            config = replace(
                config,
                learning_rate=1e-3,
                weight_decay=0.1,  # more would erase what the model has already learned
                distortion_probability=0,
                conditioning_probability=0.7,
            )
        if options.excerpt:
            config = replace(config, regrouping_probability=_EXCERPT_REGROUPING_PROBABILITY)
    if device == "cuda" and update_count >= _GPU_PREFETCHER_COUNT * _MIN_UPDATES_PER_PREFETCHER:
        config = replace(config, prefetcher_count=_GPU_PREFETCHER_COUNT)
    overrides = {
        "learning_rate": options.rate,
        "dropout": options.dropout,
        "max_transposition": options.transpose,
        "seed": options.seed,
        "conditioning_probability": options.planned,
        "excerpt_bar_count": options.excerpt,
    }
    return replace(config, **drop_none_values(overrides))


def count_steps(architecture: Architecture, entries: Sequence[CorpusEntry]) -> int:
    """Return the pieces' encoder steps: frames for a tokenizer with a fixed grid, else onsets."""
    step_ticks = architecture.tokenizer.step_ticks
    if step_ticks:
        return sum(entry.end_tick // step_ticks + 1 for entry in entries)
    return sum(entry.onset_count for entry in entries)


def check_tokenizer_matches_corpus(tokenizer: Tokenizer, corpus: Corpus) -> None:
    """Raise `InputError` if one of the two is for piano rolls and the other for MIDI notes."""
    if tokenizer.is_roll != corpus.is_roll:
        model_format = "piano rolls" if tokenizer.is_roll else "MIDI notes"
        corpus_format = "piano rolls" if corpus.is_roll else "MIDI notes"
        raise InputError(
            f"this model is for {model_format}, but {corpus.name} contains {corpus_format}"
        )


def filter_encodable_entries(
    tokenizer: Tokenizer, entries: Sequence[CorpusEntry], notify: NoticeCallback
) -> list[CorpusEntry]:
    """Return the pieces with a note in the tokenizer's range, and report how many notes it drops.

    Raises:
        InputError: There are pieces, but none has a note in range.
    """
    if tokenizer.encodes_any_note or tokenizer.is_roll:
        return list(entries)
    kept_counts = [len(tokenizer.filter_encodable_notes(entry.load_score())) for entry in entries]
    dropped_count = sum(entry.note_count for entry in entries) - sum(kept_counts)
    pitch_range = f"{tokenizer.min_pitch}-{tokenizer.max_pitch}"
    if dropped_count:
        notify(f"notes dropped for lying outside MIDI {pitch_range}: {dropped_count}")
    if entries and not any(kept_counts):
        raise InputError(f"no notes lie within the model's pitch range, MIDI {pitch_range}")
    return [entry for entry, count in zip(entries, kept_counts, strict=True) if count]


def check_memory(
    architecture: Architecture, config: TrainingConfig, tokens_per_step: float
) -> None:
    """Raise `InputError` if training would need more than the machine's RAM, by a rough estimate.

    The operating system would otherwise kill the process later, with no explanation.

    `tokens_per_step` is the mean number of tokens that the decoder predicts for each encoder step.
    """
    network = Network(architecture)
    step_count = config.batch_size * config.window_steps
    encoder_unit_count = architecture.encoder_layers * architecture.encoder_units
    encoder_floats_per_step = (
        _ENCODER_ACTIVATIONS_PER_UNIT * encoder_unit_count
        + _CONTEXT_SIZED_BUFFER_COUNT * architecture.context_size
    )
    encoder_bytes = _FLOAT32_BYTES * step_count * encoder_floats_per_step
    decoder_floats_per_step = tokens_per_step * network.count_decoder_activations_per_row()
    # Micro-batches keep the decoder within twice its target working set.
    decoder_bytes = min(
        _FLOAT32_BYTES * step_count * decoder_floats_per_step, 2 * CpuBackend.max_working_set_bytes
    )
    required_bytes = (
        _FLOAT32_BYTES * _WEIGHT_COPY_COUNT * network.arena.size
        + _ACTIVATION_MARGIN * (encoder_bytes + decoder_bytes)
        + _BATCH_BYTES_PER_STEP * step_count
    )
    installed_bytes = psutil.virtual_memory().total
    if required_bytes > installed_bytes:
        raise InputError(
            f"training with `units` {architecture.encoder_units}, `batch` {config.batch_size} and "
            f"`window` {config.window_steps} needs about {required_bytes / 1e9:.0f} GB of memory, "
            f"and this machine has {installed_bytes / 1e9:.0f} GB"
        )
