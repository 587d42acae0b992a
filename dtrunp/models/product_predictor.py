"""The predictors of a corpus model: a mean of networks, and its product with PPM experts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import tee

import numpy as np

from ..arrays import Array, normalise_weights
from ..memory.ppm import Smoothing
from ..tokenization.note_sequence import NoteSequence
from ..viewpoints.viewpoints import Viewpoint
from .mixers import EntropyMixer, ExpertPredictions, ProductMixer
from .ppm_expert import PpmExpert
from .predictor import PredictionBlock, Predictor

TARGETS = ("pitch", "onset")

# Saved mixer parameters have a column for each expert, in the order of these two tuples.
_SHORT_TERM_VIEWPOINTS = ("pitch", "interval", "pitch+ioi", "interval+ioi", "contour+ioi", "ioi")
# All of these are invariant to transposition.
_LONG_TERM_VIEWPOINTS = (
    "interval",
    "from-first",
    "interval+ioi",
    "from-first+ioi",
    "degree+interval",
    "degree",
    "degree+ioi",
    "ioi",
)
_SHORT_TERM_SMOOTHING = Smoothing(escape="x", exclusion=True, update_exclusion=True, order=24)
_LONG_TERM_SMOOTHING = Smoothing(escape="c", exclusion=True, update_exclusion=True, order=8)


class PpmExpertSet:
    """Short-term PPM experts, and long-term ones that are trained on `corpus`."""

    def __init__(self, corpus: Sequence[NoteSequence]) -> None:
        short_term_experts = [
            PpmExpert(Viewpoint(name), [], _SHORT_TERM_SMOOTHING, learns_online=True)
            for name in _SHORT_TERM_VIEWPOINTS
        ]
        long_term_experts = [
            PpmExpert(Viewpoint(name), corpus, _LONG_TERM_SMOOTHING, learns_online=False)
            for name in _LONG_TERM_VIEWPOINTS
        ]
        self._experts = short_term_experts + long_term_experts

    def iter_predictions(
        self, notes: NoteSequence, network_blocks: Iterable[PredictionBlock], target: str
    ) -> Iterator[ExpertPredictions]:
        """Yield a `ProductMixer`'s evidence about `target`, for each block of `notes`.

        The first expert is the network, whose predictions of `notes` are `network_blocks`. A PPM
        expert whose viewpoint is undefined at a note gives a uniform distribution. The gating
        features are each PPM expert's number of matched orders, and the note's index.
        """
        scorers = [
            expert.create_scorer(notes)
            for expert in self._experts
            if expert.viewpoint.target == target
        ]
        for rows, network_block in zip(notes.get_block_slices(), network_blocks, strict=True):
            legal_mask = notes.compute_legal_mask(target, rows)
            uniform = normalise_weights(legal_mask)
            distributions = [network_block[target].astype(np.float32)]
            gating_features = []
            for scorer in scorers:
                distribution, matched_order_counts = scorer.predict_block(rows, legal_mask)
                is_defined = distribution.any(axis=1, keepdims=True)
                distributions.append(np.where(is_defined, distribution, uniform).astype(np.float32))
                gating_features.append(matched_order_counts)
            gating_features.append(np.arange(rows.start, rows.stop))
            outcomes = notes.get_target_tokens(target)[rows]
            yield ExpertPredictions(distributions, legal_mask, gating_features, outcomes)


class MeanPredictor(Predictor):
    """The arithmetic mean of several predictors' pitch and onset distributions."""

    def __init__(self, members: Sequence[Predictor]) -> None:
        self._members = members

    def score_sequence(self, notes: NoteSequence) -> Iterator[PredictionBlock]:
        """Yield the mean of the members' pitch and onset distributions, for each block of notes."""
        equal_weight_mixer = EntropyMixer(bias=0)
        member_iterators = [member.score_sequence(notes) for member in self._members]
        for rows, *member_blocks in zip(notes.get_block_slices(), *member_iterators, strict=True):
            block: PredictionBlock = {}
            for target in TARGETS:
                distributions = [member_block[target] for member_block in member_blocks]
                legal_mask = notes.compute_legal_mask(target, rows)
                block[target] = equal_weight_mixer.mix(ExpertPredictions(distributions, legal_mask))
            yield block


class ProductPredictor(Predictor):
    """The weighted product of a network and PPM experts.

    `mixer_parameters` maps each of `TARGETS` to the `parameters` of a fitted `ProductMixer`.
    """

    def __init__(
        self, network: Predictor, experts: PpmExpertSet, mixer_parameters: Mapping[str, Array]
    ) -> None:
        self._network = network
        self._experts = experts
        self._mixers = {
            target: ProductMixer(parameters) for target, parameters in mixer_parameters.items()
        }

    def score_sequence(self, notes: NoteSequence) -> Iterator[PredictionBlock]:
        """Yield each block's weighted product of the network's and PPM experts' distributions."""
        # The network predicts all targets in one pass, so each target reads a copy of its output.
        network_iterators = tee(self._network.score_sequence(notes), len(TARGETS))
        evidence_iterators = [
            self._experts.iter_predictions(notes, network_blocks, target)
            for network_blocks, target in zip(network_iterators, TARGETS, strict=True)
        ]
        for evidence_by_target in zip(*evidence_iterators, strict=True):
            yield {
                target: self._mixers[target].mix(evidence)
                for target, evidence in zip(TARGETS, evidence_by_target, strict=True)
            }
