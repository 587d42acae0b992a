"""Saving a corpus model, and checking that a saved one suits a call's settings and stimuli."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..errors import InputError
from ..files import PathLike
from ..models.corpus_model import CorpusModel
from ..models.options import PpmSettings
from ..progress import NoticeCallback
from .folds import IndexedCorpus
from .predictor_factory import Method, NamedSequence
from .stimulus import Stimulus


def save_corpus_model(
    model: CorpusModel,
    corpus: IndexedCorpus,
    read_settings: dict[str, Any],
    path: PathLike,
    overwrite: bool,
) -> None:
    """Write a model of `corpus`, with each piece's parts and the settings that it was read with.

    The parts let a later call recognise a stimulus that is one part of a training piece.
    """
    parts_by_name = {
        piece.name: parts for piece, parts in zip(corpus.pieces, corpus.parts, strict=True)
    }
    parts_in_model_order = [parts_by_name[name] for name in model.names]
    replace(model, parts=parts_in_model_order, read_options=read_settings).save(path, overwrite)


def resolve_saved_method(
    model: CorpusModel,
    model_name: str,
    method: str | None,
    by: str | None,
    ppm: PpmSettings | None,
    thread_count: int | None,
) -> Method:
    """Return the method that `model` was saved with.

    `method`, `by` and `ppm` are the caller's arguments. Each must be None or equal the model's,
    except that a "joined" model of notes can also be used as "network", since it has the networks.
    """
    method_name = model.method
    if model.method == "joined" and model.by == "note" and method == "network":
        method_name = "network"

    if method is not None and method != method_name:
        raise InputError(f"{model_name} was trained with `method` {method_name}, not {method}")
    if by is not None and by != model.by:
        raise InputError(f"{model_name} was trained with `by` {model.by}, not {by}")
    if ppm is not None and ppm.resolve_defaults(as_idyom=model.method == "idyom") != model.ppm:
        raise InputError(f"{model_name} was trained with other PPM settings, which cannot change")
    return Method.from_arguments(method_name, model.by, model.ppm, thread_count, model.seed)


def check_stimuli_are_held_out(
    model: CorpusModel, stimuli: Sequence[Stimulus], allow_matches: bool, notify: NoticeCallback
) -> None:
    """Raise `InputError` if a stimulus matches a piece that `model` was trained on.

    With `allow_matches`, give a notice for each such stimulus instead.
    """
    pieces = [NamedSequence(*pair) for pair in zip(model.names, model.pieces, strict=True)]
    corpus = IndexedCorpus(pieces, model.parts, names_are_paths=False)
    descriptions = []
    for stimulus in stimuli:
        matched_names = corpus.get_names(corpus.find_matches(stimulus))
        if matched_names:
            descriptions.append(f"{stimulus.path} (as {', '.join(matched_names)})")

    if descriptions and not allow_matches:
        raise InputError(
            f"the model was trained on {'; '.join(descriptions)}, so the information content would "
            "be too low; use `corpus`, which leaves matches out, or pass `allow_heard`"
        )
    for description in descriptions:
        notify(f"the model was trained on {description}")
