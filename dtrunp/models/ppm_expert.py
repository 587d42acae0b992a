"""A PPM model of one viewpoint, which predicts the note attribute that the viewpoint derives from.

A *target* is such an attribute: "pitch", "onset" (the inter-onset interval) or "duration".
"""

from collections.abc import Mapping, Sequence

import numpy as np

from ..arrays import Array
from ..memory.ppm import PpmModel, PpmScorer, Smoothing
from ..tokenization.note_sequence import TARGET_VOCABULARY_SIZES, NoteSequence
from ..viewpoints.viewpoints import Viewpoint

_MAX_CANDIDATE_TOKENS = 1 << 21  # held in memory at once


class PpmExpert:
    """A PPM model of `viewpoint`, trained on `corpus`.

    If `learns_online`, it also counts each note of a scored piece after predicting it.
    """

    def __init__(
        self,
        viewpoint: Viewpoint,
        corpus: Sequence[NoteSequence],
        smoothing: Smoothing,
        learns_online: bool,
    ) -> None:
        self.viewpoint = viewpoint
        token_sequences = [viewpoint.compute_tokens(notes) for notes in corpus]
        self._model = PpmModel(token_sequences, smoothing, learns_online)

    def add_sequence(self, notes: NoteSequence) -> None:
        """Count `notes` into the model if it learns online; otherwise count only their end."""
        self._model.add_sequence(self.viewpoint.compute_tokens(notes))

    def create_scorer(
        self, notes: NoteSequence, alphabets: Mapping[str, Array] | None = None
    ) -> "ExpertScorer":
        """Return a scorer that is at the start of `notes`.

        Without `alphabets`, its distributions cover the target's whole vocabulary, and the other
        attributes of a linked viewpoint are taken as known. `alphabets` maps each attribute to its
        possible values: distributions then cover the target's, and the others are marginalised.
        """
        viewpoint = self.viewpoint
        if alphabets:
            unknown_attributes = {source: alphabets[source] for source in viewpoint.sources}
        else:
            target_values = np.arange(TARGET_VOCABULARY_SIZES[viewpoint.target])
            unknown_attributes = {viewpoint.target: target_values}
        return ExpertScorer(self._model, viewpoint, notes, unknown_attributes)


class ExpertScorer:
    """One expert's predictions of one sequence. Blocks of notes must be requested in order.

    `unknown_attributes` maps each attribute that is to be enumerated to its possible values. The
    first is the viewpoint's target.
    """

    def __init__(
        self,
        model: PpmModel,
        viewpoint: Viewpoint,
        notes: NoteSequence,
        unknown_attributes: Mapping[str, Array],
    ) -> None:
        self._viewpoint = viewpoint
        self._notes = notes
        self._is_defined = viewpoint.compute_defined_mask(notes)
        self._ppm_scorer = PpmScorer(model, viewpoint.compute_tokens(notes))
        # A candidate is one combination of the unknown attributes; the target varies slowest.
        meshes = np.meshgrid(*unknown_attributes.values(), indexing="ij")
        self._candidate_grid = {
            attribute: mesh.reshape(1, -1)
            for attribute, mesh in zip(unknown_attributes, meshes, strict=True)
        }
        candidate_count = meshes[0].size
        self._candidates_per_value = candidate_count // len(unknown_attributes[viewpoint.target])
        self._notes_per_chunk = max(_MAX_CANDIDATE_TOKENS // candidate_count, 1)

    def predict_block(self, rows: slice, allowed_mask: Array) -> tuple[Array, Array]:
        """Return the distributions of the notes in `rows`, and how many PPM orders each one used.

        `allowed_mask` is (notes, target values), as are the distributions; the target is the
        predicted attribute. Where the viewpoint is undefined, as an interval is at the first note,
        both results are zero. Successive calls must cover consecutive `rows`.
        """
        distributions = np.zeros(allowed_mask.shape)
        matched_order_counts = np.zeros(len(allowed_mask))
        defined_offsets = np.flatnonzero(self._is_defined[rows])
        for chunk_start in range(0, len(defined_offsets), self._notes_per_chunk):
            offsets = defined_offsets[chunk_start : chunk_start + self._notes_per_chunk]
            candidate_tokens = self._viewpoint.compute_candidate_tokens(
                self._notes, rows.start + offsets, self._candidate_grid
            )
            candidate_mask = allowed_mask[offsets].repeat(self._candidates_per_value, axis=1)
            joint, order_counts = self._ppm_scorer.predict(candidate_tokens, candidate_mask)
            joint = joint.reshape(len(offsets), -1, self._candidates_per_value)
            distributions[offsets] = joint.sum(axis=2)
            matched_order_counts[offsets] = order_counts
        return distributions, matched_order_counts
