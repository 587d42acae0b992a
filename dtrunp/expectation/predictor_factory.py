"""The methods of `surprise`: how each tokenizes a piece, trains on a corpus and predicts.

Network modules are imported inside the functions that use them, so that PPM starts faster.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple, cast

from ..corpus.duplicates import compute_content_sort_key
from ..errors import InputError, require_choice
from ..models.corpus_model import CorpusModel, TokenizedPiece
from ..models.options import PpmSettings
from ..models.ppm_predictor import IdyomPredictor, PpmPredictor, group_viewpoints_by_target
from ..models.predictor import Predictor
from ..models.texture_predictor import TexturePredictor
from ..music.online_quantise import align_corpus_piece
from ..music.piece import Piece
from ..music.score import GridAlignment
from ..tokenization.chords import ChordSequence
from ..tokenization.note_sequence import NoteSequence

if TYPE_CHECKING:
    from ..models.chord_predictor import ChordPredictor
    from ..models.model import Model

METHOD_NAMES = ("joined", "network", "ppm", "idyom")
_PPM_METHOD_NAMES = ("ppm", "idyom")

FractionCallback = Callable[[float], None]  # receives the completed fraction, from 0 to 1


class NamedSequence(NamedTuple):
    """A training piece, tokenized, with its path or name."""

    name: str
    sequence: TokenizedPiece


@dataclass(frozen=True)
class Method:
    """A method of `surprise` with its settings. `from_arguments` validates them.

    Attributes:
        name: One of `METHOD_NAMES`.
        by: What is predicted: "note" or "chord".
        ppm: The resolved settings of "ppm" or "idyom". It is None for the methods with networks.
        thread_count: The maximum number of CPU threads, or None for all cores.
        seed: The seed with which networks are trained.
    """

    name: str
    by: str
    ppm: PpmSettings | None
    thread_count: int | None
    seed: int

    @classmethod
    def from_arguments(
        cls, name: str, by: str, ppm: PpmSettings | None, thread_count: int | None, seed: int
    ) -> "Method":
        """Return the method with PPM's defaults resolved, or raise `InputError` for a conflict."""
        require_choice("`method`", name, METHOD_NAMES)
        require_choice("`by`", by, ("note", "chord"))
        if by == "chord" and name != "joined":
            raise InputError(f"`by` chord supports only `method` joined, not {name}")
        if name in _PPM_METHOD_NAMES:
            ppm = (ppm or PpmSettings()).resolve_defaults(as_idyom=name == "idyom")
            group_viewpoints_by_target(ppm, as_idyom=False)  # raises for an unknown viewpoint
        elif ppm is not None:
            raise InputError(f"the PPM settings need `method` ppm or idyom, not {name}")
        return cls(name, by, ppm, thread_count, seed)

    @property
    def is_idyom(self) -> bool:
        return self.name == "idyom"

    @property
    def quantises_notes(self) -> bool:
        """Whether the method predicts notes on a fitted grid; "idyom" only rounds their times."""
        return self.by == "note" and not self.is_idyom

    def tokenize_piece(
        self, piece: Piece, alignment: GridAlignment | None = None
    ) -> TokenizedPiece:
        """Return the sequence of notes or chords that this method predicts.

        If it `quantises_notes`, a stimulus must come with its causal `alignment`.
        """
        if self.is_idyom:
            return NoteSequence.import_like_idyom(piece)
        if self.by == "chord":
            return ChordSequence.from_piece(piece)
        return NoteSequence.from_aligned_piece(piece, alignment or align_corpus_piece(piece))

    def train_models(
        self,
        corpora: Sequence[Sequence[NamedSequence]],
        report_progress: FractionCallback,
        are_folds: bool = False,
    ) -> Iterator[CorpusModel]:
        """Yield a trained model of each corpus.

        `are_folds` says that the corpora are the training sets of one cross-validation. If there
        are many, their models share networks, which is faster.
        """
        models = map(self.build_untrained_model, corpora)
        if are_folds and self.by == "note" and self.ppm is None:
            from ..training.corpus_learning import MIN_FOLDS_TO_SHARE_NETWORKS

            if len(corpora) >= MIN_FOLDS_TO_SHARE_NETWORKS:
                yield from self._train_note_networks(list(models), report_progress)
                return

        def report_total_progress(finished_count: int, current_fraction: float) -> None:
            """Report overall progress, given the finished models and the current one's fraction."""
            report_progress((finished_count + current_fraction) / len(corpora))

        for index, model in enumerate(models):
            report_model_progress = partial(report_total_progress, index)
            if self.ppm is not None:  # its predictor counts the pieces when it is built
                yield model
            elif self.by == "chord":
                from ..training.chord_learning import train_chord_networks

                networks = train_chord_networks(model.pieces, self.seed, report_model_progress)
                yield replace(model, networks=networks)
            else:
                yield from self._train_note_networks([model], report_model_progress)
            report_model_progress(1)

    def build_untrained_model(self, corpus: Sequence[NamedSequence]) -> CorpusModel:
        """Return a model that has the corpus's pieces but no networks, which is all that PPM needs.

        The pieces are sorted by content, so that results do not depend on file names. "idyom" keeps
        their order, because IDyOM's values depend on it.
        """
        if not self.is_idyom:
            corpus = sorted(
                corpus, key=lambda piece: compute_content_sort_key(piece.sequence.score)
            )
        names = [piece.name for piece in corpus]
        sequences = [piece.sequence for piece in corpus]
        return CorpusModel(self.name, self.by, self.ppm, self.seed, names, sequences)

    def _train_note_networks(
        self, models: list[CorpusModel], report_progress: FractionCallback
    ) -> Iterator[CorpusModel]:
        """Yield each of the untrained `models` with trained networks, which they may share."""
        from ..training.corpus_learning import add_trained_networks

        # Training recognises a piece by identity, so it must be one object in all the corpora.
        remove_stray_chords = cache(_remove_stray_chords)
        corpora = [[remove_stray_chords(piece) for piece in model.pieces] for model in models]
        return add_trained_networks(models, corpora, self.thread_count, report_progress)

    def build_corpus_predictor(
        self, model: CorpusModel, stimuli: Sequence[TokenizedPiece]
    ) -> "Predictor | ChordPredictor":
        """Return the predictor of a corpus model: a `ChordPredictor` if `by` is "chord".

        `stimuli` are all the sequences of the call, whose values "idyom" adds to its alphabets.
        """
        if self.ppm is not None and self.is_idyom:
            return IdyomPredictor(model.pieces, cast(Sequence[NoteSequence], stimuli), self.ppm)
        if self.ppm is not None:
            return PpmPredictor(model.pieces, self.ppm)
        if self.by == "chord":
            from ..models.chord_predictor import ChordPredictor

            return ChordPredictor(model.networks)
        # The same networks serve both textures. They are built only if a stimulus is scored.
        get_predictor = cache(partial(self._build_ensemble_predictor, model))
        return TexturePredictor(get_predictor, get_predictor)

    def _build_ensemble_predictor(self, model: CorpusModel) -> Predictor:
        """Return the mean of the model's networks or, for "joined", its product with PPM."""
        from ..models.model import Model
        from ..models.product_predictor import MeanPredictor, PpmExpertSet, ProductPredictor
        from ..network.architecture import Architecture

        architecture = Architecture.from_header(model.architecture)
        network_predictors = [
            Model(architecture, weights).build_predictor(joined=False, threads=self.thread_count)
            for weights in model.networks
        ]
        mean_predictor = MeanPredictor(network_predictors)
        if self.name == "network":
            return mean_predictor
        experts = PpmExpertSet([_remove_stray_chords(piece) for piece in model.pieces])
        return ProductPredictor(mean_predictor, experts, model.mixers)

    def build_pretrained_predictor(self, get_model: "Callable[[str], Model]") -> Predictor:
        """Return a predictor of models from `train`, which are requested when first needed.

        `get_model` receives the name of the shipped model for the texture being scored, "melody" or
        "piano". It may return any model in its place.
        """

        def build_predictor(shipped_name: str) -> Predictor:
            model = get_model(shipped_name)
            return model.build_predictor(joined=self.name == "joined", threads=self.thread_count)

        return TexturePredictor(
            create_melody_predictor=partial(build_predictor, "melody"),
            create_polyphonic_predictor=partial(build_predictor, "piano"),
        )


def _remove_stray_chords(sequence: NoteSequence) -> NoteSequence:
    """Return a melody with one note at each onset, as it would be scored; other music unchanged."""
    is_melody = sequence.monophonic_prefix_length == len(sequence)
    if sequence.has_chords and is_melody:
        return sequence.extract_melody()
    return sequence
