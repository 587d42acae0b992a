"""Parsing the `vector` argument of `generate`.

The context vector is the encoder's output, from which the decoder generates a step. The public
API calls it the feature vector, and `dtrunp.features` returns one for each step of a piece.
"""

import os
import re
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array
from ..errors import InputError
from ..files import PathLike

_SEPARATORS_AND_COMMENTS = re.compile(r"[,;\[\]]|#.*")


def _read_values(vector: PathLike | ArrayLike) -> ArrayLike:
    """Return the numbers in a .npy file, a text file or a comma-separated string, or else
    `vector` itself. Numbers that come from text are returned as strings."""
    if isinstance(vector, str) and "," in vector and not os.path.exists(vector):
        return vector.split(",")
    if not isinstance(vector, str | os.PathLike):
        return vector
    path = Path(vector)
    if path.suffix == ".npy":
        return np.asarray(np.load(vector))
    return _SEPARATORS_AND_COMMENTS.sub(" ", path.read_text("utf-8-sig")).split()


def load_context_vector(vector: PathLike | ArrayLike | None, size: int, seed: int) -> Array | None:
    """Return `vector` as `size` floats between -1 and 1, or None if it is None.

    `vector` is an array, a file, a comma-separated string, or "random" for uniform values drawn
    from `seed`. Raises `InputError` if it is unreadable, or has the wrong size or range.
    """
    if vector is None:
        return None
    if isinstance(vector, str) and vector == "random":
        return np.random.default_rng([seed, 1]).uniform(-1, 1, size)
    try:
        values = np.asarray(_read_values(vector), float).ravel()
    except (OSError, TypeError, ValueError, EOFError) as error:
        raise InputError(
            "cannot read `vector` as a feature vector (a .npy file, or numbers in plain text): "
            f"{error}"
        ) from error

    requirement = f"`vector` must be this model's feature vector of {size} numbers between -1 and 1"
    if len(values) != size:
        raise InputError(f"{requirement} (got {len(values)} numbers)")
    is_in_range = abs(values) <= 1
    if not is_in_range.all():
        raise InputError(f"{requirement} (got the value {values[~is_in_range][0]:g})")
    return values
