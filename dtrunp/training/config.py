"""The hyperparameters of a training run, and their form in model and checkpoint files."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from ..tokenization.augmentation import Augmentation

_MAX_WARMUP_UPDATES = 100
_MIN_WARMUPS_PER_RUN = 10  # warm-up takes at most a tenth of the run
_DECAY_FRACTION = 0.8  # of the run, over which the learning rate falls by its peak value
_FINAL_RATE_FRACTION = 0.02  # of the peak learning rate, at the last update

# Each field's key in the `recipe` object of model and checkpoint files.
_STORED_KEYS = {
    "update_count": "updates",
    "batch_size": "batch",
    "window_steps": "window",
    "learning_rate": "rate",
    "use_schedule": "scheduled",
    "max_gradient_norm": "clip",
    "weight_decay": "decay",
    "dropout": "dropout",
    "max_transposition": "transposition",
    "hidden_metre_probability": "hidden_metre",
    "distortion_probability": "distortion",
    "averaging_fraction": "averaged_share",
    "seed": "seed",
    "regrouping_probability": "regrouped",
    "conditioning_probability": "planned",
    "excerpt_bar_count": "excerpt",
    "prefetcher_count": "feeds",
}
_FIELD_NAMES = {stored_key: name for name, stored_key in _STORED_KEYS.items()}


@dataclass(frozen=True)
class TrainingConfig:
    """The hyperparameters of one training run.

    Attributes:
        update_count: Number of optimizer updates.
        batch_size: Number of batch slots, each of which holds one piece at a time.
        window_steps: Encoder steps per slot and update: the length of truncated backpropagation
            through time.
        learning_rate: Adam's peak learning rate.
        use_schedule: Whether the learning rate warms up and then decays linearly.
        max_gradient_norm: The L2 norm to which the gradient is clipped; None disables clipping.
        weight_decay: Decoupled weight decay, as in AdamW.
        dropout: Fraction of activations that are dropped.
        max_transposition: Largest random transposition, in semitones.
        hidden_metre_probability: Probability that an example's metre is hidden.
        distortion_probability: Probability of each of four distortions: half speed, double speed,
            inversion and retrograde.
        averaging_fraction: Fraction of `update_count` that the saved weights are averaged over.
        seed: Seed for the initial weights, the example order, augmentation and dropout.
        regrouping_probability: Probability that an example's parts are merged or dropped.
        conditioning_probability: Probability that an example is conditioned on future notes or
            texture.
        excerpt_bar_count: Approximate length of an example in bars; 0 uses whole pieces.
        prefetcher_count: Number of independent batch streams, which are used round-robin.
    """

    update_count: int
    batch_size: int = 32
    window_steps: int = 32
    learning_rate: float = 3e-3
    use_schedule: bool = True
    max_gradient_norm: float | None = 1.0
    weight_decay: float = 0.0
    dropout: float = 0.0
    max_transposition: int = 6
    hidden_metre_probability: float = 0.15
    distortion_probability: float = 0.3
    averaging_fraction: float = 0.03
    seed: int = 0
    regrouping_probability: float = 0.15
    conditioning_probability: float = 0.2
    excerpt_bar_count: int = 0
    prefetcher_count: int = 1

    @property
    def augmentation(self) -> Augmentation:
        return Augmentation(
            max_transposition=self.max_transposition,
            hidden_metre_probability=self.hidden_metre_probability,
            distortion_probability=self.distortion_probability,
            regrouping_probability=self.regrouping_probability,
            conditioning_probability=self.conditioning_probability,
            excerpt_bar_count=self.excerpt_bar_count,
        )

    def compute_learning_rate(self, update_number: int) -> float:
        """Return the learning rate of an update, where the first `update_number` is 1.

        The schedule is a linear warm-up, a plateau and a linear decay. It depends on the update
        number and never on elapsed time, so that runs are reproducible.
        """
        if not self.use_schedule:
            return self.learning_rate
        warmup_updates = min(_MAX_WARMUP_UPDATES, self.update_count / _MIN_WARMUPS_PER_RUN)
        warmup_factor = update_number / warmup_updates
        remaining_fraction = 1 - update_number / self.update_count
        decay_factor = _FINAL_RATE_FRACTION + remaining_fraction / _DECAY_FRACTION
        return self.learning_rate * min(warmup_factor, 1, decay_factor)

    def to_header(self) -> dict[str, Any]:
        """Return the fields under the keys that model and checkpoint files use."""
        return {_STORED_KEYS[name]: value for name, value in asdict(self).items()}

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> "TrainingConfig":
        """Invert `to_header`. An unknown key raises `KeyError`."""
        return cls(**{_FIELD_NAMES[stored_key]: value for stored_key, value in header.items()})


def make_paper_config(update_count: int, seed: int = 0) -> TrainingConfig:
    """Return the settings for Takeda's model: Adam at a constant rate, with no regularisation."""
    return TrainingConfig(
        update_count,
        batch_size=32,
        window_steps=128,
        learning_rate=1e-4,
        use_schedule=False,
        max_gradient_norm=None,
        max_transposition=0,
        distortion_probability=0,
        averaging_fraction=0,
        seed=seed,
    )
