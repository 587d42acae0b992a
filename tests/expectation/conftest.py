"""A small corpus, and the three kinds of model that `surprise` can score with."""

import pytest

import dtrunp

from ..support.midi import make_random_melody, save_midi
from .helpers import CORPUS_SEEDS


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """A directory in which "N.mid" is `make_random_melody(N)`. Tests only read it."""
    directory = tmp_path_factory.mktemp("corpus")
    for seed in CORPUS_SEEDS:
        save_midi(make_random_melody(seed), directory / f"{seed}.mid")
    return directory


@pytest.fixture(scope="session")
def saved_model_keywords(corpus, tmp_path_factory):
    """The keywords that make `surprise` use a saved "joined" model of `corpus`."""
    path = tmp_path_factory.mktemp("saved_model") / "corpus.safetensors"
    dtrunp.surprise(corpus=corpus, save_model=path)
    return {"model": path, "allow_heard": True}


@pytest.fixture(params=["shipped", "ppm", "saved"])
def model_keywords(request, corpus):
    """The keywords that select each kind of model in turn."""
    if request.param == "shipped":
        return {}
    if request.param == "ppm":
        return {"method": "ppm", "corpus": corpus}
    return request.getfixturevalue("saved_model_keywords")
