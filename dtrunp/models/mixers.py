"""Mixers, which combine several models' distributions into one.

`EntropyMixer` takes a mean weighted by entropy, as IDyOM does. `ProductMixer` is a product of
experts with learned weights. The third mixer is in `vote_mixer.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ..arrays import Array, compute_entropy, compute_softmax, normalise_weights

Evidence = TypeVar("Evidence")

_MIN_RELATIVE_ENTROPY = 1e-6  # keeps the weight of a deterministic expert finite
_MIN_EXPERT_PROBABILITY = 1e-12  # keeps its logarithm finite
_IMPOSSIBLE_LOGIT = -1e4
_L2_PENALTY = 100.0  # nats over the whole training set, for a squared deviation of 1
# Probability that the product spreads uniformly. Without it, a token to which every expert gives a
# low probability would get almost 0.
_SMOOTHING_EPSILON = 1e-4
_MIN_FEATURE_SCALE = 0.1  # added to each gating feature's standard deviation
_OPTIMIZER_OPTIONS = {"maxiter": 80, "ftol": 1e-6}


class Mixer(ABC, Generic[Evidence]):
    """Combines the predictions in one type of `Evidence`."""

    @abstractmethod
    def mix(self, evidence: Evidence) -> Array:
        """Return a distribution for each event. None may depend on its own event's outcome."""

    def fit(self, iter_evidence: Callable[[], Iterable[Evidence]]) -> None:
        """Learn the mixer's parameters, if it has any.

        Each call of `iter_evidence` gives one pass over events that the mixed models were not
        trained on.
        """


class ExpertPredictions(NamedTuple):
    """Several experts' predictions of the same notes.

    Attributes:
        distributions: One (notes, tokens) array for each expert.
        possible_mask: (notes, tokens) whether each token can occur at each note.
        gating_features: (notes,) arrays of non-negative values that indicate which expert is
            reliable, such as the length of a matched context. Only `ProductMixer` reads them.
        outcomes: (notes,) the tokens that occurred. Only `fit` reads them.
    """

    distributions: Sequence[Array]
    possible_mask: Array
    gating_features: Sequence[Array] = ()
    outcomes: Array | None = None


class EntropyMixer(Mixer[ExpertPredictions]):
    """A mean in which an expert's weight is (entropy / maximum entropy) ** -bias.

    An expert abstains from a note by giving an all-zero distribution, and then has weight 0.

    Args:
        bias: How strongly low entropy is favoured; 0 gives equal weights.
        is_geometric: Whether the mean is geometric or arithmetic.
        normalisation_threshold: A result whose sum is above this and below 1 is not renormalised,
            which reproduces IDyOM.
    """

    def __init__(
        self, bias: float, is_geometric: bool = False, normalisation_threshold: float = 1
    ) -> None:
        self._bias = bias
        self._is_geometric = is_geometric
        self._normalisation_threshold = normalisation_threshold

    def mix_with_weights(self, evidence: ExpertPredictions) -> tuple[Array, Array]:
        """Return the (notes, tokens) mean and the (experts, notes) weights, which sum to 1.

        Where every expert abstains, the mean is uniform over the possible tokens.
        """
        distributions = np.array(evidence.distributions)  # (experts, notes, tokens), a copy
        has_prediction = distributions.any(axis=2)
        if len(distributions) == 1 and has_prediction.all():
            return distributions[0], np.ones(has_prediction.shape)

        possible_counts = evidence.possible_mask.sum(axis=1)
        max_entropy = np.log2(np.maximum(possible_counts, 2))
        relative_entropy = np.where(
            possible_counts > 1, compute_entropy(distributions) / max_entropy, 1
        )
        weights = np.maximum(relative_entropy, _MIN_RELATIVE_ENTROPY) ** -self._bias
        weights = weights * has_prediction

        all_abstain = ~has_prediction.any(axis=0)
        distributions[:, all_abstain] = normalise_weights(evidence.possible_mask[all_abstain])
        weights[:, all_abstain] = 1
        weights = weights / weights.sum(axis=0)

        if self._is_geometric:
            mean = (distributions ** weights[..., None]).prod(axis=0)
        else:
            mean = (distributions * weights[..., None]).sum(axis=0)
        total = mean.sum(axis=1, keepdims=True)
        is_nearly_normalised = (self._normalisation_threshold < total) & (total < 1)
        return mean / np.where(is_nearly_normalised, 1, total), weights

    def mix(self, evidence: ExpertPredictions) -> Array:
        """Return the (notes, tokens) entropy-weighted mean of the experts' distributions."""
        mean, _ = self.mix_with_weights(evidence)
        return mean


class ProductInputs(NamedTuple):
    """`ExpertPredictions` in the form that a product of experts uses.

    Attributes:
        log_probabilities: (notes, experts, tokens), with 0 for impossible tokens.
        features: (notes, features): a constant 1, each expert's entropy in nats, and log(1 + x) of
            each gating feature.
        logit_mask: (notes, tokens): 0 for possible tokens, and a large negative logit for others.
    """

    log_probabilities: Array
    features: Array
    logit_mask: Array

    @classmethod
    def from_predictions(cls, predictions: ExpertPredictions) -> "ProductInputs":
        """Compute the experts' log probabilities, and the features that set their weights."""
        possible_mask = predictions.possible_mask
        probabilities = np.stack(predictions.distributions, axis=1, dtype=np.float32)
        log_probabilities = np.log(np.maximum(probabilities, _MIN_EXPERT_PROBABILITY))
        log_probabilities = log_probabilities * possible_mask[:, None]
        entropies = -(probabilities * log_probabilities).sum(axis=2)
        constant = np.ones(len(probabilities))
        features = np.column_stack([constant, entropies, *np.log1p(predictions.gating_features)])
        logit_mask = np.where(possible_mask, 0, _IMPOSSIBLE_LOGIT).astype(np.float32)
        return cls(log_probabilities, features, logit_mask)


def compute_product_loss(
    coefficients: Array, prior_coefficients: Array, inputs: ProductInputs, outcomes: Array
) -> tuple[float, Array]:
    """Return the penalised loss of a product of experts in nats per note, and its gradient.

    `coefficients` is (features, experts), and an L2 penalty pulls it to `prior_coefficients`. For
    one note, with experts' distributions p_i:

        w    = features @ coefficients
        P    = softmax(sum of w_i log p_i)
        loss = -log P(outcome)

        dloss/dw_i          = E_P[log p_i] - log p_i(outcome)
        dloss/dcoefficients = outer(features, dloss/dw)
    """
    log_probabilities, features, logit_mask = inputs
    note_count = len(outcomes)
    note_indices = np.arange(note_count)
    deviation = coefficients - prior_coefficients

    expert_weights = (features @ coefficients).astype(log_probabilities.dtype)
    logits = (expert_weights[:, None] @ log_probabilities)[:, 0] + logit_mask
    product = compute_softmax(logits)
    log_likelihood = np.log(product[note_indices, outcomes]).sum(dtype=float)
    loss = _L2_PENALTY * (deviation**2).sum() - log_likelihood

    expected_log_probabilities = (log_probabilities @ product[:, :, None])[:, :, 0]
    weight_gradient = expected_log_probabilities - log_probabilities[note_indices, :, outcomes]
    gradient = features.T @ weight_gradient + 2 * _L2_PENALTY * deviation
    return loss / note_count, gradient / note_count


def _create_prior_coefficients(feature_count: int, expert_count: int) -> Array:
    """Return coefficients that give the first expert weight 1/2, and share 1/2 among all experts.

    With little training data, the first expert (the network) is thus trusted most. Only the
    constant feature is used, which is 1 / `_MIN_FEATURE_SCALE` = 10 once it is standardised.
    """
    coefficients = np.zeros((feature_count, expert_count))
    coefficients[0] = 0.05 / expert_count
    coefficients[0, 0] += 0.05
    return coefficients


class ProductMixer(Mixer[ExpertPredictions]):
    """A product of experts, softmax(sum of w_i log p_i), with w linear in standardised features.

    Attributes:
        parameters: (features, 2 + experts), as corpus models store it. Each row holds a feature's
            centre, its scale, and its coefficient in each expert's weight. Empty until `fit`.
    """

    def __init__(self, parameters: Array | None = None) -> None:
        self.parameters = np.empty((0, 2)) if parameters is None else parameters

    def mix(self, evidence: ExpertPredictions) -> Array:
        """Return the (notes, tokens) weighted product of the experts' distributions.

        Each note's expert weights are linear in its standardised features. The product is smoothed
        with a little uniform probability over the possible tokens.
        """
        inputs = ProductInputs.from_predictions(evidence)
        feature_centres = self.parameters[:, 0]
        feature_scales = self.parameters[:, 1]
        coefficients = self.parameters[:, 2:]

        standardised_features = (inputs.features - feature_centres) / feature_scales
        expert_weights = (standardised_features[:, :, None] * coefficients).sum(axis=1)
        logits = (expert_weights[:, :, None] * inputs.log_probabilities).sum(axis=1)
        product = compute_softmax(logits + inputs.logit_mask)

        smoothing = _SMOOTHING_EPSILON / evidence.possible_mask.sum(axis=1, keepdims=True)
        return normalise_weights((product + smoothing) * evidence.possible_mask)

    def fit(self, iter_evidence: Callable[[], Iterable[ExpertPredictions]]) -> None:
        """Minimise `compute_product_loss` with L-BFGS. The evidence must include `outcomes`."""
        from scipy.optimize import minimize  # slow to import

        blocks = [
            (*ProductInputs.from_predictions(predictions), predictions.outcomes)
            for predictions in iter_evidence()
        ]
        log_probabilities, features, logit_mask, outcomes = (
            np.concatenate(arrays) for arrays in zip(*blocks, strict=True)
        )
        varying_features = features[:, 1:]  # the constant is scaled but not centred
        feature_centres = np.r_[0, varying_features.mean(axis=0)]
        feature_scales = np.r_[0, varying_features.std(axis=0)] + _MIN_FEATURE_SCALE
        standardised_features = (features - feature_centres) / feature_scales
        inputs = ProductInputs(log_probabilities, standardised_features, logit_mask)
        prior = _create_prior_coefficients(features.shape[1], log_probabilities.shape[1])

        def compute_flat_loss(flat_coefficients: Array) -> tuple[float, Array]:
            """Return the loss and its gradient for the 1-D vector that SciPy optimises."""
            coefficients = flat_coefficients.reshape(prior.shape)
            loss, gradient = compute_product_loss(coefficients, prior, inputs, outcomes)
            return loss, gradient.ravel()

        result = minimize(
            compute_flat_loss,
            prior.ravel(),
            jac=True,
            method="L-BFGS-B",
            options=_OPTIMIZER_OPTIONS,
        )
        coefficients = result.x.reshape(prior.shape)
        self.parameters = np.column_stack([feature_centres, feature_scales, coefficients])
