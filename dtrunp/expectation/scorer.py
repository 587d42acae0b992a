"""Scoring the stimuli of one call with models that are trained now, saved or shipped."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..files import PathLike
from ..models.corpus_model import SHIPPED_CHORD_MODEL_PATH, CorpusModel
from ..models.predictor import Predictor
from ..progress import NoticeLog
from .folds import TrainingJob
from .note_statistics import ExtraOutputs, PieceSurprise, score_chords, score_notes
from .predictor_factory import Method, NamedSequence
from .stimulus import Stimulus

if TYPE_CHECKING:
    from ..models.chord_predictor import ChordPredictor
    from ..models.model import Model


class StimulusScorer:
    """Scores stimuli with one or more models, and collects the results.

    Attributes:
        stimuli: All the stimuli of the call.
        model_digests: The "name" and "sha256" of each saved or shipped model that has been used.
    """

    def __init__(
        self, method: Method, stimuli: list[Stimulus], extra_outputs: ExtraOutputs, log: NoticeLog
    ) -> None:
        self.stimuli = stimuli
        self.model_digests: list[dict[str, str]] = []
        self._method = method
        self._extra_outputs = extra_outputs
        self._log = log
        self._results_by_index: dict[int, PieceSurprise] = {}

    def get_results(self) -> list[PieceSurprise]:
        """Return the results in the order of `stimuli`, whatever order they were scored in."""
        return [self._results_by_index[index] for index in sorted(self._results_by_index)]

    def train_model(self, corpus: Sequence[NamedSequence]) -> CorpusModel:
        """Return a model of `corpus`, without scoring anything."""
        (model,) = self._method.train_models([corpus], self._report_training_progress)
        return model

    def train_and_score(
        self, jobs: list[TrainingJob], are_folds: bool, full_corpus_model: CorpusModel | None
    ) -> None:
        """Train each job's model, and score the job's stimuli with it.

        `full_corpus_model`, if there is one, is already trained on the whole corpus. It is reused
        for a job that has exactly that training data.

        `are_folds` says that the jobs are the folds of one cross-validation.
        """
        if full_corpus_model is not None and not are_folds:
            indices = [index for job in jobs if not job.left_out for index in job.stimulus_indices]
            self._score_with_corpus_model(full_corpus_model, indices, left_out=[])
            jobs = [job for job in jobs if job.left_out]
        corpora = [job.training_pieces for job in jobs]
        models = self._method.train_models(corpora, self._report_training_progress, are_folds)
        for job, model in zip(jobs, models, strict=True):
            self._score_with_corpus_model(model, job.stimulus_indices, job.left_out)

    def score_with_saved_model(self, model: CorpusModel, path: Path) -> None:
        """Score all stimuli with a corpus model that was loaded from `path`."""
        self._record_model_digest(path.name, path.read_bytes())
        self._score_with_corpus_model(model, range(len(self.stimuli)), left_out=[])

    def score_without_corpus(self, model: "PathLike | Model | None") -> None:
        """Score all stimuli with `model`, which is from `train`.

        If it is None, use a shipped model or, for the PPM methods, an empty corpus.
        """
        ppm = self._method.ppm
        if ppm is not None:
            if ppm.memory != "stm" and not self._method.is_idyom:
                self._log("without `corpus` or `folds`, PPM is trained only on the scored piece")
            empty_model = self._method.build_untrained_model([])
            self._score_with_corpus_model(empty_model, range(len(self.stimuli)), left_out=[])
        elif self._method.by == "chord":
            self._log("no model given, so using the shipped model, chords")
            chord_model = CorpusModel.load(SHIPPED_CHORD_MODEL_PATH)
            self.score_with_saved_model(chord_model, SHIPPED_CHORD_MODEL_PATH)
        else:
            self._score_with_pretrained_model(model)

    def _score_with_pretrained_model(self, model: "PathLike | Model | None") -> None:
        """Score all stimuli with `model` or, if it is None, each texture's shipped model."""
        # Imported here because PPM starts faster without the network modules.
        from ..models.model import Model, load_model, load_model_or_shipped, resolve_model_path

        user_model = None if model is None else load_model(model)

        def get_model(shipped_name: str) -> Model:
            """Return the user's model, or else the shipped `shipped_name`, and record its hash."""
            loaded_model = load_model_or_shipped(user_model, self._log, shipped_name)
            if isinstance(model, Model):
                weight_bytes = b"".join(matrix.tobytes() for matrix in model.weights.values())
                self._record_model_digest("in memory", weight_bytes)
            else:
                path = resolve_model_path(shipped_name if model is None else model)
                self._record_model_digest(path.name, path.read_bytes())
            return loaded_model

        predictor = self._method.build_pretrained_predictor(get_model)
        self._score_with_predictor(predictor, range(len(self.stimuli)), left_out=[])

    def _score_with_corpus_model(
        self, model: CorpusModel, stimulus_indices: Iterable[int], left_out: list[str]
    ) -> None:
        """Score some stimuli with `model`, whose training data lacks the pieces in `left_out`."""
        sequences = [stimulus.sequence for stimulus in self.stimuli]
        predictor = self._method.build_corpus_predictor(model, sequences)
        self._score_with_predictor(predictor, stimulus_indices, left_out)

    def _score_with_predictor(
        self,
        predictor: "Predictor | ChordPredictor",
        stimulus_indices: Iterable[int],
        left_out: list[str],
    ) -> None:
        """Score the stimuli at `stimulus_indices`, and store the results for `get_results`.

        `left_out` names the corpus pieces that were excluded from the training data of `predictor`.
        """
        for index in stimulus_indices:
            stimulus = self.stimuli[index]
            if isinstance(predictor, Predictor):
                result = score_notes(stimulus, predictor, left_out, self._extra_outputs)
            else:
                result = score_chords(stimulus, predictor, left_out)
            self._results_by_index[index] = result

    def _record_model_digest(self, name: str, content: bytes) -> None:
        digest = {"name": name, "sha256": hashlib.sha256(content).hexdigest()}
        if digest not in self.model_digests:
            self.model_digests.append(digest)

    def _report_training_progress(self, fraction: float) -> None:
        self._log.progress.advance("learning", fraction, 1)
