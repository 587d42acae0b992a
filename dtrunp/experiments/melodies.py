"""Pearce's cross-validation, and each method's correlation with listeners' expectations."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ..corpus.download import require_local_directory
from ..corpus.duplicates import DuplicateIndex
from ..corpus.read_options import ReadOptions
from ..corpus.sources import read_usable_pieces
from ..expectation.surprise import SurpriseResult, surprise
from ..models.options import PpmSettings
from ..music.quantise import quantise_piece
from ..progress import NoticeLog
from .context import ExperimentContext
from .listener_studies import (
    STUDY_NAMES,
    StimulusPrediction,
    compute_correlation,
    load_idyom_predictions,
)
from .results import Reproduction, Table

_MELODIES_URL = "https://github.com/GuiMarion/codeForPaper-IDyOMpy-"
_STUDIES_URL = "https://github.com/lissenko/melodic-expectation-models"

_CORPUS_NAMES = ("chorales", "nova")
# Bits a pitch in Pearce (2005), Tables 6.4 to 6.7, the C*I rows: by PPM model, then by corpus.
_PEARCE_BITS = {
    "stm": {"chorales": 3.139, "nova": 2.983},
    "ltm": {"chorales": 2.444, "nova": 2.861},
    "both+": {"chorales": 2.347, "nova": 2.468},
}
# For each of `STUDY_NAMES`, computed from the predictions that Lissenko et al. stored.
_TRANSFORMER_CORRELATIONS = (0.81, 0.92, 0.54, 0.76)
_SHIPPED_MODEL_LABEL = "the shipped melody model"

Folds = list[list[int]]  # the indices of the melodies in each fold


@dataclass(frozen=True)
class _Condition:
    """One row of the cross-validation table.

    Attributes:
        label: The row's label, which is also part of its keys in the journal.
        keywords: Arguments for `surprise`. Pearce's folds are used unless it has `folds`.
        published_bits: Pearce's result for each corpus, if he has one.
    """

    label: str
    keywords: dict[str, Any]
    published_bits: Mapping[str, float] = field(default_factory=dict)


def _list_conditions(is_quick: bool) -> list[_Condition]:
    """Return the methods to cross-validate. A quick run omits those that train a network."""
    conditions = [
        _Condition(f"ppm, {name}", {"method": "ppm", "ppm": PpmSettings(memory=name)}, bits)
        for name, bits in _PEARCE_BITS.items()
    ]
    conditions.append(_Condition("idyom", {"method": "idyom"}))
    conditions.append(_Condition(_SHIPPED_MODEL_LABEL, {"folds": None}))
    if not is_quick:
        conditions.append(_Condition("joined", {}))
        # Given a number of folds, `surprise` keeps duplicates (the label's "twins") together.
        conditions.append(_Condition("joined, twins in one fold", {"folds": 10}))
    return conditions


def _compute_surprise(
    context: ExperimentContext, paths: list[Path], **keywords: Any
) -> SurpriseResult:
    """Call `surprise` with the run's threads, seed and progress."""
    return surprise(
        paths, threads=context.threads, seed=context.seed, progress=context.log.progress, **keywords
    )


def _compute_bits_per_pitch(
    context: ExperimentContext, corpus_directory: Path, keywords: dict[str, Any]
) -> float:
    """Return the corpus's mean information content in bits; `keywords` go to `surprise`."""
    return _compute_surprise(context, [corpus_directory], **keywords).bits_per_note()


def _build_cross_validation_table(
    context: ExperimentContext, melodies_directory: Path, folds_by_corpus: Mapping[str, Folds]
) -> Table:
    """Return each condition's bits a pitch on each corpus, beside Pearce's."""
    rows = []
    for condition in _list_conditions(context.is_quick):
        row: list[Any] = [condition.label]
        for corpus_name in _CORPUS_NAMES:
            corpus_directory = melodies_directory / corpus_name
            keywords = {"folds": folds_by_corpus[corpus_name]} | condition.keywords
            compute = partial(_compute_bits_per_pitch, context, corpus_directory, keywords)
            bits = context.load_or_compute(f"{corpus_name} {condition.label}", compute)
            row += [bits, condition.published_bits.get(corpus_name)]
        rows.append(row)
    header = ("", "chorales", "Pearce", "Nova Scotia", "Pearce")
    return Table("Bits a pitch, Pearce's ten folds", header, rows)


def _correlate_with_listeners(
    context: ExperimentContext, studies_directory: Path, keywords: dict[str, Any]
) -> list[float]:
    """Return Pearson's r in each study, for the model that `keywords` selects in `surprise`."""
    stimulus_directories = [studies_directory / "stimuli" / name for name in STUDY_NAMES]
    result = _compute_surprise(context, stimulus_directories, next_note=True, **keywords)
    predictions = {}
    for file in result.files:
        assert file.next_pitch is not None
        stimulus = file.path.stem.removeprefix("fragment")  # Schellenberg's are named by number
        information_contents = file.columns["pitch_information_content"]
        predictions[stimulus] = StimulusPrediction(information_contents, file.next_pitch)
    return [compute_correlation(studies_directory, name, predictions) for name in STUDY_NAMES]


def _build_listener_table(
    context: ExperimentContext, melodies_directory: Path, studies_directory: Path
) -> Table:
    """Return the correlations of two published models, and of each of our methods."""
    idyom_correlations = []
    for study_name in STUDY_NAMES:
        predictions = load_idyom_predictions(studies_directory, study_name)
        idyom_correlations.append(compute_correlation(studies_directory, study_name, predictions))
    rows: list[list[Any]] = [
        ["IDyOM's stored predictions", *idyom_correlations],
        ["Lissenko et al.'s Transformer", *_TRANSFORMER_CORRELATIONS],
    ]
    methods = ["ppm"] if context.is_quick else ["ppm", "network", "joined"]
    keywords_by_label = {name: {"corpus": melodies_directory, "method": name} for name in methods}
    keywords_by_label[_SHIPPED_MODEL_LABEL] = {}
    for label, keywords in keywords_by_label.items():
        compute = partial(_correlate_with_listeners, context, studies_directory, keywords)
        rows.append([label, *context.load_or_compute(f"listeners {label}", compute)])
    header = ("", "Cuddy & Lunney", "Schellenberg", "Fogel", "Manzara")
    return Table("Correlation with listeners", header, rows)


def _count_cross_fold_duplicates(corpus_directory: Path, folds: Folds) -> int:
    """Return the number of melodies that have a duplicate outside their own fold."""
    pieces = read_usable_pieces(corpus_directory, ReadOptions(), NoticeLog())
    scores = [quantise_piece(piece) for _, piece in pieces]
    duplicate_index = DuplicateIndex(scores)
    melody_count = 0
    for fold in folds:
        for index in fold:
            duplicates = duplicate_index.find_duplicates(scores[index])
            if not set(duplicates).issubset(fold):
                melody_count += 1
    return melody_count


def run_experiment(context: ExperimentContext) -> Reproduction:
    """Cross-validate each method on Pearce's folds, and correlate it with listeners."""
    melodies_directory = require_local_directory("pearce-melodies", _MELODIES_URL)
    studies_directory = require_local_directory("expectation", _STUDIES_URL)
    folds_by_corpus = json.loads((melodies_directory / "folds.json").read_bytes())
    tables = [
        _build_cross_validation_table(context, melodies_directory, folds_by_corpus),
        _build_listener_table(context, melodies_directory, studies_directory),
    ]
    duplicate_count = _count_cross_fold_duplicates(
        melodies_directory / "chorales", folds_by_corpus["chorales"]
    )
    remarks = [
        "joined and the shipped model use rhythm as well as pitch; ppm and idyom use pitch alone. "
        "With nine viewpoints, IDyOM scores 1.953 on the chorales.",
        f"{duplicate_count} chorales have a duplicate in another of Pearce's folds.",
        "For the listener studies, our models are trained on the chorales and Nova Scotia, except "
        "the shipped one. IDyOM's stored run used several viewpoints.",
    ]
    return Reproduction(context.directory, tables, remarks)
