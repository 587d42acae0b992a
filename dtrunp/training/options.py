"""The options that determine a training run's result."""

import os
from dataclasses import dataclass
from typing import Any, TypedDict

from ..options import MAX_SEED, Options, option


class TrainKeywords(TypedDict, total=False):
    """The fields of `TrainOptions` as keyword arguments, except `track` and `drums`."""

    cell: str | None
    preset: str | None
    precision: str | None
    max_updates: int | None
    minutes: float | None
    init: str | os.PathLike[str] | None
    activation: str | None
    clock: tuple[int, ...] | None
    units: int | None
    layers: int | None
    batch: int | None
    window: int | None
    rate: float | None
    dropout: float | None
    transpose: int | None
    top_voices: bool | None
    balance: bool | None
    excerpt: int | None
    planned: float | None
    seed: int | None
    metre: str | None
    pickup: float | None


@dataclass(frozen=True)
class TrainOptions(Options):
    """The options of `train`. One that is None takes its default, which may depend on the corpus.

    A *step* is one onset, or one frame of a piano roll. The defaults below are those of the
    default preset.

    Attributes:
        cell: The recurrent cell: "dtru" (the default), "lstm" or "gru".
        preset: "default", or "paper" for Takeda's sizes and settings and 1,500 updates.
        precision: "fp32" or "bf16", for matrix products. The default is "bf16" on AMD processors
            that support it, and otherwise "fp32".
        max_updates: Number of optimizer updates; setting it disables early stopping. The default
            grows with the square root of the corpus's steps, up to 9,000.
        minutes: Approximate training time, excluding reading and compiling. It is converted once
            to a number of updates, at most `max_updates`, and disables early stopping.
        init: A model to fine-tune: a path, or "ensemble", "melody" or "piano". The new model keeps
            its cell and sizes.
        activation: The activation of DTRU's candidates: "tanh" (the default) or "linear".
        clock: DTRU's clock periods in steps, one for each group of encoder units. The default is
            (1,): every unit updates at every step.
        units: Units in each recurrent layer. The default is 128 for a corpus with fewer than
            5,000 onsets, 384 from 2 million, and otherwise 256.
        layers: Number of encoder layers; 1 by default.
        batch: Number of pieces that are processed in parallel; 32 by default.
        window: Steps of backpropagation through time; 32 by default.
        rate: Adam's peak learning rate: 0.003 by default, or 0.001 with `init`.
        dropout: Fraction of activations that are dropped. The default rises from 0.05 to 0.4 with
            the number of epochs.
        transpose: Largest random transposition of a training example, in semitones; 6 by default.
        top_voices: Whether each piece's top voice is also added to the corpus, as a melody.
        balance: Whether each subdirectory's fraction of the training notes is made proportional
            to the square root of its size.
        excerpt: Train on excerpts of about this many bars, instead of whole pieces.
        planned: Fraction of examples that are conditioned on future notes or texture: 0.2 by
            default, or 0.7 with `init`. At 0 the model cannot harmonise, fill or end a piece.
        seed: Seed for the initial weights, the example order, augmentation and dropout; 0 by
            default.
        track: The tracks to read from each file; all by default.
        metre: A time signature such as "3/4", which replaces each file's.
        drums: The parts of each file that are drums, in place of the guess; see `read`.
        pickup: The length of each file's incomplete first bar, in quarters; see `read`.
    """

    cell: str | None = option(None, "The recurrent cell.", metavar="dtru|lstm|gru", shown="dtru")
    preset: str | None = option(
        None,
        "Sizes and hyperparameters; paper selects Takeda's.",
        choices=("default", "paper"),
    )
    precision: str | None = option(
        None,
        "Precision of matrix products.",
        choices=("fp32", "bf16"),
        shown="bf16 on AMD CPUs that support it",
    )
    max_updates: int | None = option(
        None, "Number of optimizer updates.", 1, 10**9, shown="depends on the corpus size"
    )
    minutes: float | None = option(
        None, "Choose the number of updates so that training takes about this long.", 0.001, 10**6
    )
    init: str | None = option(
        None, "Fine-tune this model: a file, or ensemble, melody or piano.", metavar="MODEL"
    )
    activation: str | None = option(
        None, "Activation function of DTRU's candidates.", choices=("tanh", "linear")
    )
    clock: tuple[int, ...] | None = option(
        None, "DTRU's clock periods, in steps.", separator=",", metavar="1,2,4,8"
    )
    units: int | None = option(None, "Units in each recurrent layer.")
    layers: int | None = option(None, "Number of encoder layers.")
    batch: int | None = option(None, "Batch size: pieces processed in parallel.", 1, 4096)
    window: int | None = option(None, "Steps of backpropagation through time.", 1, 4096)
    rate: float | None = option(None, "Adam's peak learning rate.", 1e-12)
    dropout: float | None = option(None, "Fraction of activations that are dropped.", 0, 0.9)
    transpose: int | None = option(None, "Largest random transposition, in semitones.", 0, 48)
    top_voices: bool | None = option(None, "Also train on each piece's top voice, as a melody.")
    balance: bool | None = option(
        None, "Sample small subdirectories more often, and large ones less often."
    )
    excerpt: int | None = option(
        None,
        "Train on excerpts of about this many bars, instead of whole pieces.",
        4,
        10_000,
        metavar="BARS",
    )
    planned: float | None = option(
        None, "Fraction of examples conditioned on future notes or texture.", 0, 1, shown="0.2"
    )
    seed: int | None = option(
        None, "Seed for initial weights, data order and dropout.", 0, MAX_SEED, shown="0"
    )
    # All commands share these flags. An empty summary leaves them to the command line.
    track: tuple[str, ...] | None = option(None, "")
    metre: str | None = option(None, "")
    drums: tuple[str, ...] | None = option(None, "")
    pickup: float | None = option(None, "")

    def to_history(self) -> dict[str, Any]:
        """Return the options as a model's history records them, for comparison on `resume`.

        Tuples become lists, as they do in JSON. `init` loses its directory, so that a model file
        contains no local path. A flag that is off becomes None, as if it had been omitted.
        """
        history = {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in vars(self).items()
        }
        if self.init:
            history["init"] = os.path.basename(self.init)
        history["top_voices"] = self.top_voices or None
        history["balance"] = self.balance or None
        return history
