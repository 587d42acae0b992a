"""The record of how a result of `surprise` was computed, which every output file includes."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from .. import __version__
from ..models.corpus_model import TokenizedPiece, compute_corpus_digest
from .interpretation import describe_interpretation
from .note_statistics import PieceSurprise
from .predictor_factory import Method
from .stimulus import Stimulus


def build_provenance(
    *,
    method: Method,
    settings: dict[str, Any],
    stimuli: Sequence[Stimulus],
    results: Sequence[PieceSurprise],
    folds: Sequence[Sequence[int]] | None,
    corpus: Sequence[TokenizedPiece],
    model_digests: list[dict[str, str]],
) -> dict[str, Any]:
    """Return the provenance of a call, as JSON values.

    `settings` are those that `method` does not hold. `results` has an item for each of `stimuli`,
    and `folds` has indices into them. `corpus` may be empty. `model_digests` has the "name" and
    "sha256" of each model file used.
    """
    ppm_settings = {} if method.ppm is None else asdict(method.ppm)
    fold_paths = None
    if folds:
        fold_paths = [[str(stimuli[index].path) for index in fold] for fold in folds]
    return {
        "version": __version__,
        "method": method.name,
        "by": method.by,
        "settings": ppm_settings | settings,
        "seed": method.seed,
        "folds": fold_paths,
        "corpus": _describe_pieces(corpus, method) if corpus else None,
        "stimuli": _describe_pieces([stimulus.sequence for stimulus in stimuli], method),
        "models": model_digests,
        "interpretations": list(map(describe_interpretation, stimuli, results)),
    }


def _describe_pieces(pieces: Sequence[TokenizedPiece], method: Method) -> dict[str, Any]:
    """Return their count and hash. It covers their order only for "idyom", which depends on it."""
    return {"pieces": len(pieces), "sha256": compute_corpus_digest(pieces, ordered=method.is_idyom)}
