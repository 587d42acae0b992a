"""Multiple-viewpoint PPM: the `surprise` methods `ppm` and `idyom`.

Each target (pitch, onset or duration) is predicted in two stages. First the viewpoints' experts are
combined within the long-term model ("ltm") and within the short-term model ("stm"), and then those
two are combined. Both stages weight distributions by their entropy.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..arrays import Array, normalise_weights
from ..memory.ppm import IDYOM_NORMALISATION_THRESHOLD, Smoothing
from ..tokenization.note_sequence import TARGET_VOCABULARY_SIZES, NoteSequence
from ..viewpoints.viewpoints import Viewpoint
from .mixers import EntropyMixer, ExpertPredictions
from .options import PpmSettings
from .ppm_expert import ExpertScorer, PpmExpert
from .predictor import PredictionBlock, Predictor

_DEFAULT_VIEWPOINTS = ("pitch", "ioi")
_IDYOM_DEFAULT_VIEWPOINTS = ("pitch", "onset", "duration")
_PIANO_PITCHES = np.arange(21, 109)  # the pitch alphabet when there is no corpus
_MIN_NOVELTY_NOTE_COUNT = 100  # a shorter corpus has the novelty probability of one this long
_NOVELTY_DISTANCE_OFFSET = 4  # a novel token's weight is 1 / (offset + distance) ** 2


def group_viewpoints_by_target(settings: PpmSettings, as_idyom: bool) -> dict[str, list[Viewpoint]]:
    """Return the viewpoints that predict each target.

    A target that no viewpoint of `settings` predicts keeps the method's default viewpoint.

    A viewpoint is a note feature that PPM models, such as the interval. Its target is the attribute
    that it predicts: "pitch", "onset" or "duration". `as_idyom` selects IDyOM's defaults.

    Raises:
        InputError: If a viewpoint's name is unknown.
    """
    requested: dict[str, list[Viewpoint]] = {}
    for viewpoint in map(Viewpoint, settings.viewpoints):
        requested.setdefault(viewpoint.target, []).append(viewpoint)
    default_names = _IDYOM_DEFAULT_VIEWPOINTS if as_idyom else _DEFAULT_VIEWPOINTS
    defaults = {viewpoint.target: [viewpoint] for viewpoint in map(Viewpoint, default_names)}
    return defaults | requested


def _create_smoothing(settings: PpmSettings, model_name: str, as_idyom: bool) -> Smoothing:
    """Return the PPM smoothing of the long-term ("ltm") or short-term ("stm") model.

    `settings` must have its defaults resolved.
    """
    return Smoothing(
        escape=getattr(settings, f"{model_name}_escape"),
        exclusion=settings.exclusion,
        update_exclusion=getattr(settings, f"{model_name}_update_exclusion"),
        order=getattr(settings, f"{model_name}_order"),
        as_idyom=as_idyom,
    )


class _TargetModel:
    """The experts that predict one target, and the mixers that combine them.

    `settings` must come from `PpmSettings.resolve_defaults`.
    """

    def __init__(
        self,
        viewpoints: Sequence[Viewpoint],
        corpus: Sequence[NoteSequence],
        settings: PpmSettings,
        as_idyom: bool,
    ) -> None:
        """Build a PPM expert per viewpoint for each model that `settings.memory` selects.

        The long-term model ("ltm") is trained on `corpus`, and the short-term model ("stm") starts
        empty. All `viewpoints` (note features) must predict the same target attribute.
        """
        self._target = viewpoints[0].target
        self._viewpoints = viewpoints
        self._experts_by_model: dict[str, list[PpmExpert]] = {}
        if settings.memory.startswith(("ltm", "both")):
            smoothing = _create_smoothing(settings, "ltm", as_idyom)
            learns_online = settings.memory.endswith("+")
            self._experts_by_model["ltm"] = [
                PpmExpert(viewpoint, corpus, smoothing, learns_online) for viewpoint in viewpoints
            ]
        if settings.memory.startswith(("stm", "both")):
            smoothing = _create_smoothing(settings, "stm", as_idyom)
            self._experts_by_model["stm"] = [
                PpmExpert(viewpoint, [], smoothing, learns_online=True) for viewpoint in viewpoints
            ]

        assert settings.ltm_stm_bias is not None
        is_geometric = settings.combination == "geometric"
        threshold = IDYOM_NORMALISATION_THRESHOLD if as_idyom else 1
        self._viewpoint_mixer = EntropyMixer(settings.bias, is_geometric, threshold)
        self._model_mixer = EntropyMixer(settings.ltm_stm_bias, is_geometric, threshold)

    def update_long_term_model(self, notes: NoteSequence) -> None:
        """Add `notes` to the corpus of the long-term model, if there is one."""
        for expert in self._experts_by_model.get("ltm", ()):
            expert.add_sequence(notes)

    def create_scorers(
        self, notes: NoteSequence, alphabets: Mapping[str, Array] | None = None
    ) -> dict[str, list[ExpertScorer]]:
        """Return every expert's scorer of `notes`, by model name, for `predict_block`."""
        return {
            model_name: [expert.create_scorer(notes, alphabets) for expert in experts]
            for model_name, experts in self._experts_by_model.items()
        }

    def predict_block(
        self, scorers_by_model: Mapping[str, list[ExpertScorer]], rows: slice, allowed_mask: Array
    ) -> PredictionBlock:
        """Return the combined prediction of the notes in `rows`, with the details of IDyOM's files.

        `allowed_mask` is (notes, target values). The keys of the result, in order, are:

            TARGET.order.MODEL.VIEWPOINT   (notes,) the longest context that the expert matched
            TARGET.weight.MODEL            (notes,) the model's weight, if there are two models
            TARGET.weight.MODEL.VIEWPOINT  (notes,) the expert's weight within its model
            TARGET                         (notes, target values) the distributions
        """
        target = self._target
        # Entropies are the costly part, and most columns are all zero, so the mixers skip those.
        is_column_used = allowed_mask.any(axis=0)
        used_mask = allowed_mask[:, is_column_used]

        model_distributions = []
        expert_orders: PredictionBlock = {}
        expert_weights: PredictionBlock = {}
        for model_name, scorers in scorers_by_model.items():
            results = [scorer.predict_block(rows, allowed_mask) for scorer in scorers]
            distributions = [distribution[:, is_column_used] for distribution, _ in results]
            mean, weights = self._viewpoint_mixer.mix_with_weights(
                ExpertPredictions(distributions, used_mask)
            )
            model_distributions.append(mean)
            for index, (_, matched_order_counts) in enumerate(results):
                expert_name = f"{model_name}.{self._viewpoints[index].idyom_name}"
                longest_orders = np.maximum(matched_order_counts - 1, 0).astype(np.int64)
                expert_orders[f"{target}.order.{expert_name}"] = longest_orders
                expert_weights[f"{target}.weight.{expert_name}"] = weights[index]

        mean, weights = self._model_mixer.mix_with_weights(
            ExpertPredictions(model_distributions, used_mask)
        )
        combined = np.zeros(allowed_mask.shape)
        combined[:, is_column_used] = mean
        model_weights: PredictionBlock = {}
        if len(scorers_by_model) > 1:
            for model_name, weight in zip(scorers_by_model, weights, strict=True):
                model_weights[f"{target}.weight.{model_name}"] = weight
        return expert_orders | model_weights | expert_weights | {target: combined}


def _build_target_models(
    corpus: Sequence[NoteSequence], settings: PpmSettings, as_idyom: bool
) -> dict[str, _TargetModel]:
    """Return a model trained on `corpus` for each target."""
    return {
        target: _TargetModel(viewpoints, corpus, settings, as_idyom)
        for target, viewpoints in group_viewpoints_by_target(settings, as_idyom).items()
    }


def _get_first_predicted_index(target: str) -> int:
    """Return the first note that has a value of `target`: note 0 has no inter-onset interval."""
    return 1 if target == "onset" else 0


def _compute_alphabet_mask(corpus: Sequence[NoteSequence], target: str) -> Array:
    """Return whether each token of `target` occurs in `corpus`.

    With an empty corpus, the alphabet is the piano's pitches, or all times.
    """
    all_tokens = np.arange(TARGET_VOCABULARY_SIZES[target])
    if len(corpus):
        first_index = _get_first_predicted_index(target)
        tokens = np.concatenate([notes.get_target_tokens(target)[first_index:] for notes in corpus])
    else:
        tokens = _PIANO_PITCHES if target == "pitch" else all_tokens
    return np.isin(all_tokens, tokens)


class PpmPredictor(Predictor):
    """The method `ppm`, whose alphabet starts as the corpus's and grows with the scored piece.

    Tokens outside the alphabet share a novelty probability of about one over the corpus's note
    count; those near the previous token get more of it. `settings` must come from
    `PpmSettings.resolve_defaults`.
    """

    def __init__(self, corpus: Sequence[NoteSequence], settings: PpmSettings) -> None:
        self._target_models = _build_target_models(corpus, settings, as_idyom=False)
        self._alphabet_masks = {
            target: _compute_alphabet_mask(corpus, target) for target in self._target_models
        }
        corpus_note_count = sum(len(notes) for notes in corpus)
        self._novelty_probability = 1 / (max(corpus_note_count, _MIN_NOVELTY_NOTE_COUNT) + 1)

    def _find_alphabet_entry_indices(self, notes: NoteSequence, target: str) -> Array:
        """Return, for each token, the index of the first note at which it is in the alphabet.

        That is 0 for the corpus's tokens, the note after its first occurrence for a new one, and
        `len(notes)` for one that never occurs.
        """
        entry_indices = np.where(self._alphabet_masks[target], 0, len(notes))
        first_index = _get_first_predicted_index(target)
        tokens = notes.get_target_tokens(target)[first_index:]
        np.minimum.at(entry_indices, tokens, np.arange(first_index, len(notes)) + 1)
        return entry_indices

    def _compute_novelty_probabilities(self, novel_mask: Array, previous_tokens: Array) -> Array:
        """Share the novelty probability among each note's tokens in (notes, tokens) `novel_mask`.

        A token's share falls with its distance from the note's entry in `previous_tokens`.

        The novelty probability is the total for the tokens that are not yet in the alphabet.
        """
        distances = abs(np.arange(novel_mask.shape[1]) - previous_tokens[:, None])
        weights: Array = novel_mask / (_NOVELTY_DISTANCE_OFFSET + distances) ** 2
        totals = np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)  # 0 if none is novel
        weights *= self._novelty_probability / totals
        return weights

    def _score_target(self, notes: NoteSequence, target: str) -> Iterator[PredictionBlock]:
        """Yield the predictions of one target, a block of notes at a time.

        `target` is "pitch", "onset" or "duration". PPM predicts among the legal tokens seen in the
        corpus or earlier in `notes`. The other legal tokens share a small novelty probability.
        """
        model = self._target_models[target]
        scorers = model.create_scorers(notes)
        entry_indices = self._find_alphabet_entry_indices(notes, target)
        # The first note has no previous token, so the alphabet's mean stands in for one.
        alphabet = np.flatnonzero(self._alphabet_masks[target])
        alphabet_mean = alphabet.mean() if len(alphabet) else 0
        previous_tokens = np.r_[alphabet_mean, notes.get_target_tokens(target)[:-1]]

        for rows in notes.get_block_slices():
            legal_mask = notes.compute_legal_mask(target, rows)
            note_indices = np.arange(rows.start, rows.stop)[:, None]
            allowed_mask = legal_mask & (note_indices >= entry_indices)
            # Where no token of the alphabet is legal, PPM predicts among all legal tokens.
            allowed_mask |= legal_mask & ~allowed_mask.any(axis=1, keepdims=True)
            novelty = self._compute_novelty_probabilities(
                legal_mask & ~allowed_mask, previous_tokens[rows]
            )
            block = model.predict_block(scorers, rows, allowed_mask)
            block[target] = normalise_weights(novelty + block[target])
            yield block

    def score_sequence(self, notes: NoteSequence) -> Iterator[PredictionBlock]:
        """Yield the predictions of each block of `notes`, with all targets in one dict."""
        # Simultaneous notes are legal even in a melody: the corpus decides how probable they are.
        notes = replace(notes, has_chords=True)
        target_iterators = [self._score_target(notes, target) for target in self._target_models]
        for target_blocks in zip(*target_iterators, strict=True):
            block: PredictionBlock = {}
            for target_block in target_blocks:
                block.update(target_block)
            yield block


class IdyomPredictor(Predictor):
    """The method `idyom`, whose alphabets are the values in `corpus` and `stimuli`, and no others.

    `stimuli` are all the sequences that will be scored. `settings` must come from
    `PpmSettings.resolve_defaults`.
    """

    def __init__(
        self, corpus: Sequence[NoteSequence], stimuli: Sequence[NoteSequence], settings: PpmSettings
    ) -> None:
        self._target_models = _build_target_models(corpus, settings, as_idyom=True)
        self._alphabets: dict[str, Array] = {}
        for target in TARGET_VOCABULARY_SIZES:
            values = [notes.get_target_values(target) for notes in (*corpus, *stimuli)]
            self._alphabets[target] = np.unique(np.concatenate(values))

    def get_alphabet(self, target: str) -> Array:
        """Return the sorted values of `target` (pitches or ticks) in the corpus and stimuli."""
        return self._alphabets[target]

    def score_sequence(self, notes: NoteSequence) -> Iterator[PredictionBlock]:
        """Yield the predictions of each block of `notes`, over each target's fixed alphabet."""
        scorers = {
            target: model.create_scorers(notes, self._alphabets)
            for target, model in self._target_models.items()
        }
        for rows in notes.get_block_slices():
            note_count = rows.stop - rows.start
            block: PredictionBlock = {}
            for target, model in self._target_models.items():
                allowed_mask = np.ones((note_count, len(self._alphabets[target])), bool)
                block.update(model.predict_block(scorers[target], rows, allowed_mask))
            yield block

    def update_long_term_model(self, notes: NoteSequence) -> None:
        for model in self._target_models.values():
            model.update_long_term_model(notes)
