"""`Model`: a trained network, and its file format.

Format 1 has no feature state. Format 2 adds the architecture's key "lags". Format 3 adds the
feature schema, by which the weights are matched to the features of whichever version loads them.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import archive
from ..arrays import Array
from ..corpus.sources import Sources, read
from ..errors import InputError
from ..featurization.schema import SCHEMA_HEADER_KEY
from ..files import PathLike
from ..formats import MUSIC_FILE_SUFFIXES
from ..kernels.backend import Backend
from ..kernels.cpu.backend import CpuBackend
from ..music.quantise import quantise_piece
from ..music.score import Score
from ..music.time import build_bar_table, build_opening_metres
from ..network.architecture import Architecture
from ..network.network import Network
from ..options import normalise_arguments
from ..progress import NoticeCallback
from ..tokenization.note_sequence import NoteSequence
from .predictor import State
from .vote_mixer import VoteMixer

if TYPE_CHECKING:
    from ..inference.network_predictor import NetworkPredictor

MODEL_FILE_TYPE = "model"
MODEL_FORMAT = 3
SHIPPED_MODEL_PATHS = {
    name: Path(__file__).with_name(f"{name}.safetensors")
    for name in ("ensemble", "melody", "piano")
}
_MIXING_KEY = "mixing"


@dataclass(frozen=True, eq=False)
class Model:
    """A trained network, together with the weights that mix it with the short-term model.

    `load_model` returns one. Every function that takes a model's path also takes a `Model`, which
    avoids reading the file again. No call modifies it.

    Attributes:
        architecture: The network's tokenizer, cell and layer sizes.
        weights: The network's float32 parameter matrices (inputs × outputs), by name.
        mixing: The weights of the votes of the short-term model, which counts what has occurred
            earlier in a piece. They are fitted when training ends, and are None before that.
        history: How it was trained, as JSON values: the "data", the "options" given, the resolved
            settings ("recipe"), the "precision", and the "curve", whose rows hold an update number
            and the training and validation losses in bits per note.
    """

    architecture: Architecture
    weights: dict[str, Array]
    mixing: Array | None = None
    history: dict[str, Any] = field(default_factory=dict)

    @normalise_arguments
    def start(
        self,
        primer: Sources | None = None,
        *,
        metre: str | None = None,
        pickup: float = 0,
        chords: bool | None = None,
        joined: bool = True,
    ) -> State:
        """Return a `State`, which predicts and observes one note at a time.

        Args:
            primer: Music that the state has already observed: a path, a `Piece`, a `Take`, a
                `mido.MidiFile`, or a list of them to be played in turn. All its parts are merged.
                With None, the state is before the first note of a piece.
            metre: The time signature, such as "3/4". With None, it is the primer's, or unknown if
                there is no primer.
            pickup: The length of an incomplete first bar, in quarters. It requires `metre`, and
                cannot be combined with `primer`.
            chords: Whether notes may share an onset. With None, they may if the primer has chords;
                otherwise the state takes a melody.
            joined: Whether to mix in the short-term model. False gives the network alone.

        Returns:
            A new state, independent of any other.

        Raises:
            InputError: If `primer` cannot be read, `metre` or `pickup` is invalid, `chords` is
                False for a primer with chords, or the model's tokenizer cannot encode every note
                (as with the paper preset and piano rolls).

        Example:
            >>> state = dtrunp.load_model("piano").start(metre="4/4")
            >>> state.observe(0, 1, 60)
            >>> state.predict(1).pitch.shape
            (128,)
        """
        if primer is None:
            bars = build_bar_table(build_opening_metres(metre, pickup), pickup)
            no_notes = np.empty(0, np.int64)
            context = Score(onset=no_notes, duration=no_notes, pitch=no_notes, bars=bars)
        elif pickup:
            raise InputError(
                f"`pickup` cannot be combined with `primer`, which has its own (got {pickup})"
            )
        else:
            context = quantise_piece(read(primer, metre=metre))
        primer_has_chords = NoteSequence.from_score(context).has_chords
        if primer_has_chords and chords is False:
            raise InputError("`primer` has chords, so `chords` cannot be False")
        return self.build_predictor(joined).create_state(context, primer_has_chords or bool(chords))

    @normalise_arguments
    def save(self, path: PathLike, *, force: bool = True) -> None:
        """Write the model to a safetensors file, which `load_model` reads.

        Args:
            path: The file to write.
            force: Whether to replace an existing file, which is done atomically.

        Raises:
            InputError: If the file cannot be written, or exists without `force`.
        """
        header = {
            "architecture": self.architecture.to_header(),
            SCHEMA_HEADER_KEY: self.architecture.feature_schema.to_header(),
            "history": self.history,
        }
        arrays = dict(self.weights)
        if self.mixing is not None:
            arrays[_MIXING_KEY] = self.mixing
        archive.save_archive(
            Path(path), MODEL_FILE_TYPE, MODEL_FORMAT, header, arrays, overwrite=force
        )

    def build_network(self, backend: Backend) -> Network:
        """Return a network with a copy of the weights on `backend`."""
        network = Network(self.architecture)
        return network.bind_storage(backend, network.arena.flatten_weights(backend, self.weights))

    def build_predictor(
        self, joined: bool = True, threads: int | None = None
    ) -> "NetworkPredictor":
        """Return a CPU predictor: the network, mixed with the short-term model if `joined`."""
        from ..inference.network_predictor import NetworkPredictor  # a higher layer

        network = self.build_network(CpuBackend(threads=threads))
        return NetworkPredictor(network, VoteMixer(self.mixing) if joined else None)

    def require_conditioning_support(self, operation: str) -> None:
        """Raise `InputError` if `operation`, which fixes notes, is beyond the model's training."""
        conditioning_probability = self.history.get("recipe", {}).get("planned", 1)
        if self.architecture.tokenizer.max_part_count == 1:
            reason = f"has the single-part tokenizer {self.architecture.tokenizer_name!r}"
        elif not conditioning_probability:
            reason = "was trained with `planned` 0"
        else:
            return
        raise InputError(
            f"{operation} requires a model trained with conditioning, but this one {reason}; use "
            "the shipped model ensemble, or fine-tune it: dtrunp train --init ensemble"
        )


def resolve_model_path(model: PathLike) -> Path:
    """Return the path of a model. Only a string, not a `Path`, can name a shipped model."""
    if isinstance(model, str) and model in SHIPPED_MODEL_PATHS:
        return SHIPPED_MODEL_PATHS[model]
    return Path(model)


@normalise_arguments
def load_model(model: "PathLike | Model") -> Model:
    """Load a trained model. This runs no code from the file.

    Files from earlier versions load too. If this version has input features that the file lacks,
    they get zero weights, so the model predicts as it did before.

    Args:
        model: The path of a file that `train` wrote, or the name of a shipped model: "ensemble"
            (several parts; it can also harmonise and fill), "melody" or "piano". A `Model` is
            returned as it is.

    Returns:
        The model.

    Raises:
        InputError: If the file is missing, is damaged, is not a model, or has a format or features
            that this version does not know.
    """
    if isinstance(model, Model):
        return model
    path = resolve_model_path(model)
    try:
        return _read_model_file(path)
    except InputError:
        if path.suffix.lower() not in MUSIC_FILE_SUFFIXES:
            raise
        raise InputError(f"{path} is not a model; to continue a MIDI file, use `primer`") from None


def load_model_or_shipped(
    model: "PathLike | Model | None", notify: NoticeCallback, shipped: str = "piano"
) -> Model:
    """Load `model` or, if that is None, the model named `shipped`, with a notice that says so."""
    if model is not None:
        return load_model(model)
    notify(f"no model given, so using the shipped model, {shipped}")
    return load_model(shipped)


def _read_model_file(path: Path) -> Model:
    """Read and validate a model file. `open_archive` reports a `ValueError` as a damaged file."""
    with archive.open_archive(path, MODEL_FILE_TYPE, MODEL_FORMAT) as (header, arrays):
        architecture = Architecture.from_header(header["architecture"])
        for array in arrays.values():
            if array.dtype != np.float32 or not np.isfinite(array).all():
                raise ValueError("its weights are not all finite float32")
        mixing = arrays.pop(_MIXING_KEY, None)
        weights = architecture.align_stored_weights(arrays, header, path)
        parameters = Network(architecture).arena  # this allocates nothing
        expected_shapes = {parameter.name: parameter.shape for parameter in parameters}
        if {name: array.shape for name, array in weights.items()} != expected_shapes:
            raise ValueError("its weights do not have the sizes that its header claims")
        return Model(architecture, weights, mixing, dict(header["history"]))
