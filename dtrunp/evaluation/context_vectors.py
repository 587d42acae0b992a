"""The encoder's context vectors, as a learned representation of a piece."""

import numpy as np

from ..arrays import Array
from ..corpus.sources import Sources, read
from ..files import PathLike
from ..kernels.cpu.backend import CpuBackend
from ..models.model import Model, load_model
from ..music.piece import TrackSelector
from ..music.quantise import quantise_piece
from ..network.scoring import encode_in_batches
from ..options import normalise_arguments


@normalise_arguments
def features(
    model: PathLike | Model,
    path: Sources,
    *,
    track: TrackSelector = (),
    metre: str | None = None,
    drums: TrackSelector = (),
    pickup: float | None = None,
) -> Array:
    """Return the context vector that the encoder passes to the decoder at each step of a piece.

    A step is one distinct onset of the quantised piece; for a piano-roll model it is a frame, and
    for the paper preset a 64th note. A step's vector depends on its position in time and on the
    notes before it, but not on its own notes. All parts are treated as one.

    Args:
        model: A `Model`, the path of a model file, or the name of a shipped model.
        path: The piece, in any form that `read` accepts.
        track: The tracks to read, as for `read`. The default is all of them.
        metre: A time signature such as "3/4", which overrides the file's.
        drums: The parts that are drums, in place of the guess; see `read`.
        pickup: The length of an incomplete first bar, in quarters; see `read`.

    Returns:
        A float32 array of shape (steps, context size), with values from -1 to 1.

    Raises:
        InputError: If the model or the piece cannot be read.
    """
    network = load_model(model).build_network(CpuBackend())
    tokenizer = network.architecture.tokenizer
    score = quantise_piece(read(path, track=track, metre=metre, drums=drums, pickup=pickup))
    tokens = tokenizer.encode(tokenizer.split_notes_into_frames(score))
    # Each batch overwrites the previous one's vectors, so they are copied.
    blocks = [np.array(batch.context_vectors) for batch in encode_in_batches(network, [tokens])]
    return np.concatenate(blocks)
