"""Print a model's loss on conditioned random music, after editing the feature blocks.

Usage: python -m tests.featurization.score_with_edited_blocks MODEL

Kernels compile block offsets in as constants, so an edit needs a process of its own.
"""

import sys

import numpy as np

from dtrunp.featurization import blocks
from dtrunp.featurization.schema import BlockList


def edit_blocks():
    """Reverse each list of blocks and put a new block first, as an edit of `blocks.py` would."""
    for list_name in "BAR_POSITION_INPUTS", "STEP_INPUTS", "TOKEN_INPUTS", "LOGIT_BIASES":
        reversed_blocks = list(getattr(blocks, list_name))[::-1]
        setattr(blocks, list_name, BlockList([(f"added.{list_name}", 5), *reversed_blocks]))


def score_model(path):
    """Return the model's number of encoder inputs, and its total loss in nats."""
    # These read the block offsets when they are imported, so they must come after `edit_blocks`.
    from dtrunp.kernels.cpu.backend import CpuBackend
    from dtrunp.models.model import load_model
    from dtrunp.network.scoring import compute_total_loss
    from dtrunp.tokenization.augmentation import Augmentation

    from ..support.builders import make_random_score

    model = load_model(path)
    rng = np.random.default_rng(0)
    augmentation = Augmentation(hidden_metre_probability=0.3, conditioning_probability=0.9)
    scores = [make_random_score(rng, note_count=150, part_count=3) for _ in range(20)]
    pieces = [
        augmentation.sample_example(score, model.architecture.tokenizer, rng) for score in scores
    ]
    loss = compute_total_loss(model.build_network(CpuBackend(threads=1)), pieces)
    return model.architecture.feature_layout.encoder_input_count, loss


if __name__ == "__main__":
    edit_blocks()
    print(*score_model(sys.argv[1]))
