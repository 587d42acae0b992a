"""Converting the option `minutes` into a number of updates.

The conversion happens once, before training. The schedule then counts updates, so that a resumed
run is identical to an uninterrupted one.
"""

import time
from collections.abc import Sequence

from ..models.vote_mixer import FIT_EPOCH_COUNT
from ..network.scoring import compute_total_loss
from ..tokenization.tokenizer import TokenSequence
from .loop import TrainingLoop
from .trainer import Trainer
from .validation import VALIDATIONS_PER_RUN

_MIN_TRIAL_UPDATES = 4
_TRIAL_SECONDS_PER_MINUTE = 1
_MAX_TRIAL_SECONDS = 3
_VALIDATIONS_PER_MIXER_EPOCH = 4  # the cost of an epoch of fitting the mixer, in validations
_SAFETY_FACTOR = 0.97


def estimate_update_count(
    minutes: float,
    trial_trainer: Trainer,
    validation_pieces: Sequence[TokenSequence],
    rank_count: int,
) -> int:
    """Return how many updates fit in `minutes`, by timing a trainer that must then be discarded.

    Time is reserved for this trial, for validation (which `rank_count` ranks share) and for
    fitting the mixer, but at most half of the budget.
    """
    TrainingLoop(trial_trainer).train_until(1)  # not timed, since it loads the kernels
    loop = TrainingLoop(trial_trainer)
    min_trial_seconds = min(_TRIAL_SECONDS_PER_MINUTE * minutes, _MAX_TRIAL_SECONDS)
    trial_start = time.perf_counter()
    while (
        trial_trainer.completed_updates < _MIN_TRIAL_UPDATES
        or time.perf_counter() - trial_start < min_trial_seconds
    ):
        loop.train_until(trial_trainer.completed_updates + 1)
    trial_end = time.perf_counter()
    compute_total_loss(trial_trainer.averaged_network, validation_pieces)
    validation_seconds = time.perf_counter() - trial_end

    validation_count = VALIDATIONS_PER_RUN / rank_count
    validation_count += _VALIDATIONS_PER_MIXER_EPOCH * FIT_EPOCH_COUNT
    reserved_seconds = validation_seconds * validation_count + (trial_end - trial_start)
    budget_seconds = 60 * minutes
    training_seconds = max(budget_seconds - reserved_seconds, budget_seconds / 2)
    return max(int(_SAFETY_FACTOR * training_seconds / (loop.seconds_per_update or 1)), 1)
