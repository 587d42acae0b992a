"""The public `surprise`: each note's or chord's probability, information content and entropy."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import archive
from ..corpus.datasets import is_dataset_name, iter_corpus_pieces
from ..corpus.read_options import ReadOptions
from ..corpus.sources import (
    Source,
    Sources,
    get_source_paths,
    list_sources,
    read_usable_pieces,
    reject_overwriting_inputs,
)
from ..errors import InputError, require_range
from ..files import PathLike, check_output_path
from ..models.corpus_model import CORPUS_MODEL_FILE_TYPE, CorpusModel
from ..models.options import PpmSettings
from ..music.online_quantise import align_online
from ..music.piece import MAX_QUARTERS, Piece, TrackSelector
from ..options import normalise_arguments
from ..progress import NoticeLog, Progress
from .corpus_model_checks import (
    check_stimuli_are_held_out,
    resolve_saved_method,
    save_corpus_model,
)
from .folds import (
    MIN_FOLD_COUNT,
    IndexedCorpus,
    extract_distinctive_parts,
    make_folds,
    plan_training_jobs,
)
from .note_selection import (
    KEYSWITCH_REASON,
    CorpusReadOptions,
    NoteSelection,
    StimulusReadOptions,
    select_scored_notes,
)
from .note_statistics import ExtraOutputs, PieceSurprise
from .predictor_factory import Method, NamedSequence
from .provenance import build_provenance
from .scorer import StimulusScorer
from .stimulus import Stimulus, resolve_next_onset

if TYPE_CHECKING:
    from ..models.model import Model


@dataclass(frozen=True)
class SurpriseResult:
    """The result of `surprise`. `save_surprise` writes it as a table or a plot.

    Attributes:
        method: The method that was used: "joined", "network", "ppm" or "idyom".
        files: The values of each stimulus, in the order given; a directory's files are in natural
            order (2 before 10). It is empty if the call only saved a model.
        notices: Messages for the user, such as the names of corpus pieces that were left out.
        inputs: The files and directories that the result was computed from, and any model that was
            saved. `save_surprise` refuses to overwrite them.
        provenance: How the values were computed, as JSON values: dtrunp's "version", the "method",
            "by", "settings" and "seed", the stimulus paths in each of the "folds" (or None), the
            piece count and SHA-256 hash of the "corpus" (or None) and of the "stimuli", the
            name and hash of each of the saved or shipped "models" that were used, and each
            stimulus's "interpretations": its dropped notes, drums, timing and quantisation.
    """

    method: str
    files: list[PieceSurprise]
    notices: list[str]
    inputs: list[Path]
    provenance: dict[str, Any]

    @property
    def by(self) -> str:
        """What each row is: "note" or "chord"."""
        return str(self.provenance["by"])

    @property
    def notes(self) -> int:
        """The total number of pitched notes in the stimuli."""
        return sum(len(scored_file.piece.notes) for scored_file in self.files)

    def bits_per_note(self, target: str = "pitch") -> float:
        """Return the mean of the stimuli's mean information contents.

        Args:
            target: "pitch", "onset" or, if it was predicted, "duration". It is ignored by chord.

        Returns:
            Bits per note, or per chord. Each stimulus has equal weight, whatever its length.
        """
        if not self.files:
            raise InputError("no music was scored, so there is no mean")
        return float(np.mean([scored_file.mean(target) for scored_file in self.files]))


@normalise_arguments
def surprise(
    paths: Sources = (),
    *,
    model: "PathLike | Model | None" = None,
    corpus: Sources | None = None,
    corpus_track: TrackSelector = (),
    corpus_drums: TrackSelector = (),
    corpus_pickup: float | None = None,
    folds: int | str | Sequence[Sequence[int]] | None = None,
    method: str | None = None,
    by: str | None = None,
    ppm: PpmSettings | None = None,
    save_model: PathLike | None = None,
    allow_heard: bool = False,
    next_note: bool = False,
    next_onset: float | None = None,
    distributions: bool = False,
    track: TrackSelector = (),
    metre: str | None = None,
    drums: TrackSelector = (),
    pickup: float | None = None,
    threads: int | None = None,
    seed: int = 0,
    force: bool = False,
    progress: Progress | None = None,
) -> SurpriseResult:
    """Compute the probability, information content and entropy of each note or chord.

    The pieces that are scored are called *stimuli*. They are scored with `model`, or with models
    that are first trained on `corpus`, on the other `folds`, or on both. With none of these, the
    PPM methods start with an empty corpus, and the other methods use a shipped model.

    Args:
        paths: The stimuli: a file, a directory, a `Piece`, a take or a `mido.MidiFile`, or a list
            of them. They may be omitted if the call only saves a model.
        model: A file from `train` or `save_model`, a `Model`, or the name of a shipped model
            ("melody", "piano", "ensemble" or "chords"). It excludes `corpus` and `folds`.
        corpus: The music to train on, in the same forms as `paths`, or a data set's name. A piece
            that matches a stimulus in any key is left out of that stimulus's training data, except
            by the method "idyom".
        corpus_track: The parts of `corpus` to train on, in the same forms as `track`.
        corpus_drums: The parts of `corpus` that are drums, as `drums` is for the stimuli.
        corpus_pickup: The pickup of the pieces of `corpus`, as `pickup` is for the stimuli.
        folds: Cross-validate among the stimuli: a number of folds (at least 2), "all" to leave out
            one stimulus at a time, or a list of folds, each a list of stimulus indices from 0.
        method: "joined" (networks combined with PPM), "network", "ppm" or "idyom". The default is
            "joined", or the method of a `model` from `save_model`.
        by: "note" or "chord". The default is "note", or what `model` predicts. "chord" supports
            only the method "joined".
        ppm: Settings for the methods "ppm" and "idyom".
        save_model: A ".safetensors" file in which to save the model of the whole `corpus`, for
            later use as `model`. It contains the corpus's notes and file names.
        allow_heard: Whether a `model` from `save_model` may score stimuli that match its corpus.
        next_note: Whether to also predict the pitch of one more note after each stimulus.
        next_onset: That note's onset, in the file's quarters; it implies `next_note`. The default
            continues the most similar earlier rhythm.
        distributions: Whether to return each note's distribution over all 128 pitches.
        track: The parts of the stimuli to score: a track number, "TRACK:CHANNEL" or a track name,
            or a list of them. The default is all pitched parts.
        metre: A time signature, such as "3/4", that overrides those of the stimuli and the corpus.
        drums: The parts of the stimuli that are drums, in place of the guess; see `read`.
        pickup: The length of an incomplete first bar of the stimuli, in quarters; see `read`.
        threads: The maximum number of CPU threads; all cores by default. It never changes a result.
        seed: The seed for assigning folds and training networks.
        force: Whether `save_model` may replace an existing file.
        progress: The receiver of progress reports and notices.

    Returns:
        The values of each stimulus, in `files`, and the provenance.

    Raises:
        InputError: If arguments conflict or are out of range, no stimulus is usable, the whole
            corpus matches a stimulus, a saved model has other settings or was trained on a
            stimulus, or `save_model` cannot be written.
    """
    log = NoticeLog(progress)
    stimulus_sources = list_sources(paths)
    corpus_sources = None if corpus is None else list_sources(corpus)
    corpus_inputs = [source for source in corpus_sources or () if not is_dataset_name(source)]
    training_inputs = [*corpus_inputs, model]
    needs_training = corpus is not None or folds is not None
    extra_outputs = ExtraOutputs(next_note or next_onset is not None, next_onset, distributions)
    corpus_options = CorpusReadOptions.from_arguments(
        corpus_track, metre, corpus_drums, corpus_pickup
    )
    _check_data_arguments(
        stimulus_sources, model, corpus_sources, corpus_options, folds, save_model
    )
    require_range("`next_onset`", next_onset, 0, MAX_QUARTERS)
    if save_model is not None:
        reject_overwriting_inputs([save_model], [*stimulus_sources, *training_inputs])
        check_output_path(save_model, force, (".safetensors",))

    if model == "chords":  # the shipped chord model is the default by chord
        model = None
        by = by or "chord"
    saved_model = _load_corpus_model(model)
    if saved_model is None:
        scoring_method = Method.from_arguments(method or "joined", by or "note", ppm, threads, seed)
        _check_method_without_saved_model(scoring_method, model, needs_training)
    else:
        scoring_method = resolve_saved_method(saved_model, str(model), method, by, ppm, threads)
    if scoring_method.by == "chord" and (extra_outputs.next_note or distributions):
        raise InputError("`next_note` and `distributions` cannot be combined with `by` chord")

    read_options = StimulusReadOptions.from_arguments(track, metre, drums, pickup)
    stimuli = _read_stimuli(stimulus_sources, read_options, scoring_method, next_onset, log)
    separates_matches = not scoring_method.is_idyom  # IDyOM trains on a stimulus's duplicates
    fold_indices = None
    if folds is not None:
        fold_indices = make_folds(stimuli, folds, separates_matches, seed, log)
    indexed_corpus = _read_corpus(corpus_sources, corpus_options, scoring_method, log)
    corpus_settings = corpus_options.to_settings(prefix="corpus_")

    scorer = StimulusScorer(scoring_method, stimuli, extra_outputs, log)
    with log.report_compilation():
        if saved_model is not None:
            check_stimuli_are_held_out(saved_model, stimuli, allow_heard, log)
            scorer.score_with_saved_model(saved_model, Path(str(model)))
        elif needs_training:
            jobs = plan_training_jobs(stimuli, indexed_corpus, fold_indices, separates_matches, log)
            full_corpus_model = None
            if save_model is not None:
                full_corpus_model = scorer.train_model(indexed_corpus.pieces)
                save_corpus_model(
                    full_corpus_model, indexed_corpus, corpus_settings, save_model, force
                )
            scorer.train_and_score(jobs, folds is not None, full_corpus_model)
        else:
            scorer.score_without_corpus(model)

    settings = {**read_options.to_settings(), "next_onset": next_onset}
    corpus_sequences = [piece.sequence for piece in indexed_corpus.pieces]
    if saved_model is not None:
        settings |= saved_model.read_options
        corpus_sequences = saved_model.pieces
    elif corpus_sources:
        settings |= corpus_settings
    results = scorer.get_results()
    provenance = build_provenance(
        method=scoring_method,
        settings=settings,
        stimuli=stimuli,
        results=results,
        folds=fold_indices,
        corpus=corpus_sequences,
        model_digests=scorer.model_digests,
    )
    stimulus_paths = [stimulus.path for stimulus in stimuli]
    inputs = get_source_paths([*stimulus_paths, *training_inputs, save_model])
    return SurpriseResult(scoring_method.name, results, log.notices, inputs, provenance)


def _check_data_arguments(
    stimulus_sources: list[Source],
    model: "PathLike | Model | None",
    corpus_sources: list[Source] | None,
    corpus_options: ReadOptions,
    folds: int | str | Sequence[Sequence[int]] | None,
    save_model: PathLike | None,
) -> None:
    """Raise `InputError` unless the arguments agree on what to train on and what to score."""
    if isinstance(folds, int):
        require_range("`folds`", folds, MIN_FOLD_COUNT)
    if isinstance(folds, str) and folds != "all":
        raise InputError(f"`folds` must be a number or 'all', not {folds!r}")
    if model is not None and (corpus_sources is not None or folds is not None):
        raise InputError("`model` is already trained, and cannot be used with `corpus` or `folds`")
    if corpus_sources is None:
        if save_model is not None:
            raise InputError("`save_model` needs `corpus`")
        for name, value in corpus_options.to_settings(prefix="corpus_").items():
            if name != "corpus_metre" and value not in (None, []):
                raise InputError(f"`{name}` needs `corpus`")
    elif not corpus_sources:
        raise InputError("`corpus` is an empty list")
    only_saves_model = save_model is not None and folds is None
    if not stimulus_sources and not only_saves_model:
        raise InputError("`paths` is empty, so there is no music to score")


def _load_corpus_model(model: "PathLike | Model | None") -> CorpusModel | None:
    """Return the corpus model if `model` is a file from `save_model`, and otherwise None."""
    if not isinstance(model, str | os.PathLike):
        return None
    if archive.read_file_type(Path(model)) != CORPUS_MODEL_FILE_TYPE:
        return None
    return CorpusModel.load(Path(model))


def _check_method_without_saved_model(
    method: Method, model: "PathLike | Model | None", needs_training: bool
) -> None:
    """Raise `InputError` if `method` cannot use `model`, which is from `train`, or lacks data."""
    if model is not None and method.ppm is not None:
        raise InputError(f"`method` {method.name} accepts only a `model` from `save_model`")
    if model is not None and method.by == "chord":
        raise InputError("`by` chord accepts only a `model` from `save_model`")
    if method.ppm is not None and method.ppm.memory == "ltm" and not needs_training:
        raise InputError("the PPM model ltm has no training data; give `corpus` or `folds`")


def _read_stimuli(
    sources: list[Source],
    read_options: ReadOptions,
    method: Method,
    next_onset: float | None,
    log: NoticeLog,
) -> list[Stimulus]:
    """Read and tokenize the stimuli, and check `next_onset` against each before any training."""
    if not sources:
        return []
    stimuli = [
        _build_stimulus(path, piece, method, log)
        for path, piece in read_usable_pieces(sources, read_options, log)
    ]
    if next_onset is not None:
        for stimulus in stimuli:
            resolve_next_onset(stimulus, next_onset)  # raises if it is too early
    if method.is_idyom:
        _log_idyom_caveats(stimuli, log)
    return stimuli


def _build_stimulus(path: Path, piece: Piece, method: Method, log: NoticeLog) -> Stimulus:
    """Select, quantise and tokenize the notes to score, each without regard to later ones."""
    piece, dropped_notes = _select_notes(path, piece, log)
    alignment = align_online(piece) if method.quantises_notes else None
    sequence = method.tokenize_piece(piece, alignment.grid if alignment else None)
    return Stimulus(path, piece, sequence, alignment, dropped_notes)


def _select_notes(path: Path, piece: Piece, log: NoticeLog) -> NoteSelection:
    """Return the selection of the notes of `piece`, and log any keyswitches."""
    selection = select_scored_notes(piece)
    keyswitches = selection.dropped_notes.get(KEYSWITCH_REASON)
    if keyswitches is not None:
        pitch_list = ", ".join(map(str, np.unique(keyswitches["pitch"])))
        log(f"{path}: keyswitches removed: {len(keyswitches)}, at MIDI pitches {pitch_list}")
    return selection


def _log_idyom_caveats(stimuli: list[Stimulus], log: NoticeLog) -> None:
    log("as in IDyOM, each stimulus's values depend on the other stimuli and on their order")
    for stimulus in stimuli:
        has_chords = (np.diff(stimulus.piece.notes["onset"]) == 0).any()
        if has_chords:
            log(
                f"{stimulus.path} has chords, which IDyOM reads as successive notes; "
                "use `track` to select one part"
            )


def _read_corpus(
    sources: list[Source] | None, read_options: ReadOptions, method: Method, log: NoticeLog
) -> IndexedCorpus:
    """Read and tokenize the corpus, which is empty if `sources` is None."""
    pieces = []
    parts = []
    if sources is not None:
        for path, read_piece in iter_corpus_pieces(sources, read_options, log):
            piece = _select_notes(path, read_piece, log).piece
            pieces.append(NamedSequence(str(path), method.tokenize_piece(piece)))
            parts.append(extract_distinctive_parts(piece) if method.by == "note" else [])
    return IndexedCorpus(pieces, parts, names_are_paths=True)
