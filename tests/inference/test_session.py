"""`DecodingSession` against the batched network, and the privacy of its state."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import numpy as np
import pytest

import dtrunp
from dtrunp.inference.network_predictor import NetworkPredictor
from dtrunp.models.vote_mixer import VoteMixer

from ..support.builders import make_random_network, make_tiny_architecture
from .helpers import (
    JOINED,
    MIXER_WEIGHTS,
    NETWORK,
    TOKENIZER_NAMES,
    compute_distributions,
    get_token_probabilities,
    make_encodable_score,
    repeat_score,
)

PRIVATE_MODULES = tuple(
    f"dtrunp.inference.{name}"
    for name in ("incremental", "incremental_state", "packed_weights", "note_distributions")
)


class Example:
    """A random network, a repetitive piece, and the batched network's distributions of it."""

    def __init__(self, tokenizer_name):
        network = make_random_network(make_tiny_architecture(tokenizer_name))
        score = repeat_score(make_encodable_score(tokenizer_name, np.random.default_rng(0), 8), 3)
        self.predictor = NetworkPredictor(network, VoteMixer(MIXER_WEIGHTS))
        self.sequence = self.predictor.tokenizer.encode(score)
        self.token_ids = self.sequence.token_ids
        (self.distributions,) = compute_distributions(network, [self.sequence])

    def start_session(self, uses_short_term_model=True):
        """Return a session of three slots, with slot 0 at the start of the piece."""
        session = self.predictor.create_session(3, self.sequence.bars)
        start_time = int(self.sequence.step_times[0])
        session.start_slot(0, start_time, self.sequence.programs, uses_short_term_model)
        return session

    def get_step_offset(self, step_index):
        return int(self.sequence.step_offsets[step_index])

    def assert_predicts_token(self, session, slot, token_index, model=JOINED):
        (actual,) = session.predict(np.array([slot]))
        np.testing.assert_allclose(actual, self.distributions[model, token_index], atol=1e-5)


@pytest.fixture(scope="module")
def example():
    return Example("parts")


@pytest.mark.parametrize("tokenizer_name", TOKENIZER_NAMES)
def test_predict_and_observe_match_the_batched_network(tokenizer_name):
    example = Example(tokenizer_name)
    session = example.start_session()
    for token_index, token_id in enumerate(example.token_ids):
        example.assert_predicts_token(session, 0, token_index)
        session.observe(0, token_id)


@pytest.mark.parametrize("prefix_length", [1, 7, 40, 41, 42])
def test_prefill_may_stop_within_a_step(example, prefix_length):
    session = example.start_session()
    session.prefill(0, example.token_ids[:prefix_length])
    example.assert_predicts_token(session, 0, prefix_length)


def test_score_tokens_returns_the_surprisal_under_the_network_alone(example):
    nats = example.start_session().score_tokens(0, example.token_ids)
    probabilities = get_token_probabilities(example.distributions, example.sequence)
    np.testing.assert_allclose(nats, -np.log(probabilities[NETWORK]), atol=1e-4)


def test_fork_advances_without_changing_its_source(example):
    step_start = example.get_step_offset(-4)
    session = example.start_session()
    session.prefill(0, example.token_ids[:step_start])

    session.fork(0, 1)
    session.prefill(1, example.token_ids[step_start : step_start + 2])

    example.assert_predicts_token(session, 1, step_start + 2)
    example.assert_predicts_token(session, 0, step_start)


def test_commit_fork_is_equivalent_to_prefill(example):
    fork_start = example.get_step_offset(3)
    fork_stop = example.get_step_offset(-3)
    session = example.start_session()
    session.prefill(0, example.token_ids[:fork_start])
    session.fork(0, 1)
    session.prefill(1, example.token_ids[fork_start:fork_stop])

    session.commit_fork(1, 0, example.token_ids[fork_start:fork_stop])

    example.assert_predicts_token(session, 0, fork_stop)
    assert session.get_time(0) == example.sequence.step_times[-2]


def test_short_term_model_can_be_started_after_prefill(example):
    prefix = example.token_ids[: example.get_step_offset(-3)]
    session = example.start_session(uses_short_term_model=False)
    session.prefill(0, prefix)
    example.assert_predicts_token(session, 0, len(prefix), NETWORK)

    session.start_short_term_model(0, prefix)

    example.assert_predicts_token(session, 0, len(prefix), JOINED)


def test_context_vector_replaces_the_encoder_output_for_one_step(example):
    second_step_start = example.get_step_offset(1)
    context_size = make_tiny_architecture().context_size
    session = example.start_session()
    session.set_context_vector(0, np.ones(context_size))

    (overridden,) = session.predict(np.array([0]))
    session.prefill(0, example.token_ids[:second_step_start])

    assert not np.allclose(overridden, example.distributions[JOINED, 0], atol=1e-4)
    example.assert_predicts_token(session, 0, second_step_start)


def iter_imported_names(tree, package):
    """Yield the absolute dotted name of everything that a module of `package` imports."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def get_last_name(node):
    """Return "c" for the syntax tree of `c` or of `a.b.c`, and None for any other."""
    return getattr(node, "id", None) or getattr(node, "attr", None)


def find_private_accesses(source, package):
    """Return a module's imports from `PRIVATE_MODULES`, and its reads of a session's fields."""
    tree = ast.parse(source)
    private_prefixes = tuple(f"{module}." for module in PRIVATE_MODULES)
    accesses = [
        name
        for name in iter_imported_names(tree, package)
        if f"{name}.".startswith(private_prefixes)
    ]
    state_names = {"kernel_state"}
    for node in ast.walk(tree):
        if isinstance(node, ast.arg) and get_last_name(node.annotation) == "SessionState":
            state_names.add(node.arg)
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and get_last_name(node.value) in state_names:
            accesses.append(ast.unparse(node))
    return accesses


@pytest.mark.parametrize(
    "source",
    [
        "from ..inference import incremental",
        "from ..inference.incremental_state import SlotStates",
        "import dtrunp.inference.packed_weights",
        "session.kernel_state.network",
        "def kernel(state: SessionState): state.network",
    ],
)
def test_private_access_is_detected(source):
    assert len(find_private_accesses(source, "dtrunp.compose")) == 1


def test_no_module_outside_inference_accesses_the_incremental_decoder():
    package_directory = Path(dtrunp.__file__).parent
    accesses = {}
    for path in package_directory.rglob("*.py"):
        package_parts = path.parent.relative_to(package_directory).parts
        source = path.read_text("utf-8")
        may_have_access = "inference" in source or "kernel_state" in source
        if may_have_access and package_parts[:1] != ("inference",):
            package = ".".join(["dtrunp", *package_parts])
            accesses[path] = find_private_accesses(source, package)
    assert package_directory / "evaluation" / "f_measure.py" in accesses
    assert {path: found for path, found in accesses.items() if found} == {}
