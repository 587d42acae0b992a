"""The benchmark piano rolls of Boulanger-Lewandowski, Bengio and Vincent (2012)."""

from pathlib import Path

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..music.score import Score
from ..music.time import TICKS_PER_FRAME
from .corpus import SPLITS, Corpus, CorpusEntry

_PIANO_KEY_COUNT = 88
_LOWEST_PIANO_PITCH = 21


def convert_roll_to_score(roll: Array) -> Score:
    """Return a (frames, 88) roll as a score with a one-frame note for each non-zero cell."""
    if roll.ndim != 2 or roll.shape[1] != _PIANO_KEY_COUNT or not len(roll):
        raise ValueError(f"a roll has shape {roll.shape}, not (frames, {_PIANO_KEY_COUNT})")
    frame_indices, key_indices = np.nonzero(roll)
    return Score(
        onset=frame_indices * TICKS_PER_FRAME,
        duration=np.full(len(key_indices), TICKS_PER_FRAME),
        pitch=key_indices + _LOWEST_PIANO_PITCH,
        end=len(roll) * TICKS_PER_FRAME,
    )


def load_roll_corpus(name: str, path: Path) -> Corpus:
    """Load a MATLAB file whose cell arrays `traindata`, `validdata` and `testdata` hold rolls."""
    from scipy.io import loadmat  # slow to import

    entries: dict[str, list[CorpusEntry]] = {}
    try:
        variables = loadmat(path)
        for split in SPLITS:
            entries[split] = [
                CorpusEntry.from_score(f"{split} {index}", convert_roll_to_score(roll))
                for index, roll in enumerate(variables[f"{split}data"].ravel())
            ]
    except Exception as error:  # SciPy reports damage with many unrelated exception types
        raise InputError(
            f"{path} is not a benchmark roll file with traindata, validdata and testdata ({error})"
        ) from error
    return Corpus(name, entries["train"], entries["valid"], entries["test"], is_roll=True)
