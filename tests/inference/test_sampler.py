"""The sampler against the batched network, and its constraints."""

from dataclasses import replace

import numpy as np
import pytest

from dtrunp.inference import sampler
from dtrunp.inference.constraints import SamplingConstraints
from dtrunp.inference.network_predictor import NetworkPredictor
from dtrunp.inference.sampler import NO_EXCLUSION, TokenSampler
from dtrunp.models.vote_mixer import VoteMixer
from dtrunp.tokenization.grammar import is_pitch_token

from ..support.builders import make_random_network, make_random_score, make_tiny_architecture
from .helpers import JOINED, MIXER_WEIGHTS, NETWORK, compute_distributions

ARCHITECTURES = {
    "clockwork": make_tiny_architecture(units=37, clock=(1, 3)),
    "linear": make_tiny_architecture(
        units=9, activation="linear", embedding_size=0, decoder_layers=1
    ),
    "paper": make_tiny_architecture("paper", units=7),
    "roll-lstm": make_tiny_architecture("roll+", "lstm", units=19),
    "parts-gru": make_tiny_architecture("parts", "gru", units=18),
    "parts": make_tiny_architecture("parts", units=6),
}


class PrimedSession:
    """A session of a random network, whose slot 0 has observed a random primer."""

    def __init__(self, architecture, uses_short_term_model=False):
        self.tokenizer = tokenizer = architecture.tokenizer
        self.network = make_random_network(architecture)
        stop_token = tokenizer.stop_token
        self.network.output_layer.bias.value[0, stop_token] += np.log(stop_token) - 1  # few chords

        score = make_random_score(np.random.default_rng(0), 30, 24, 3)
        score = tokenizer.filter_encodable_notes(score)
        self.start_time = int(score.onset[-1]) + 24
        # A grid tokenizer encodes the silence until then; another leaves a time shift to sample.
        self.primer = tokenizer.encode(
            replace(score, end=self.start_time if tokenizer.step_ticks else 0)
        )
        predictor = NetworkPredictor(self.network, VoteMixer(MIXER_WEIGHTS))
        self.session = predictor.create_session(3, score.bars)
        first_time = int(self.primer.step_times[0])
        self.session.start_slot(0, first_time, self.primer.programs, uses_short_term_model)
        self.session.prefill(0, self.primer.token_ids)

    def create_sampler(self, seed=5, top_p=1.0, **constraint_changes):
        """Return a sampler whose default constraints only fix the first step at `start_time`."""
        part_count = len(self.primer.programs)
        constraints = SamplingConstraints(
            token_weights=np.ones((part_count, self.tokenizer.vocabulary_size)),
            max_chord_sizes=np.full(part_count, 128),
            no_rest_part_mask=0,
            earliest_start_time=self.start_time,
            latest_start_time=self.start_time,
            time_shift_limit=10**9,
        )._replace(**constraint_changes)
        return TokenSampler(self.session, constraints, np.random.default_rng(seed), top_p=top_p)

    def sample_steps(self, token_sampler, step_count):
        """Return slot 0's sampled tokens for `step_count` grid steps, or as many eighth notes."""
        end_time = self.start_time + step_count * (self.tokenizer.step_ticks or 24)
        (sampled,) = token_sampler.sample_until(np.array([0]), end_time)
        return sampled

    def append_to_primer(self, token_ids):
        """Return the primer's token sequence followed by `token_ids`, which end with a step."""
        token_ids = np.r_[self.primer.token_ids, token_ids]
        shifts = self.tokenizer.token_time_shifts[token_ids]
        is_step_end = (shifts > 0) & (token_ids != self.tokenizer.shift_extension_token)
        step_offsets = np.r_[0, np.flatnonzero(is_step_end) + 1]
        step_times = self.primer.step_times[0] + np.r_[0, np.cumsum(shifts)][step_offsets[:-1]]
        return self.primer._replace(
            token_ids=token_ids, step_offsets=step_offsets, step_times=step_times
        )


@pytest.mark.parametrize("architecture", ARCHITECTURES.values(), ids=ARCHITECTURES)
@pytest.mark.parametrize("model", [NETWORK, JOINED], ids=["network", "joined"])
def test_each_token_inverts_the_batched_networks_cumulative_distribution(
    architecture, model, monkeypatch
):
    monkeypatch.setattr(sampler, "_ROUNDS_PER_CALL", 5)  # so that the buffers have to grow
    primed = PrimedSession(architecture, uses_short_term_model=model == JOINED)

    sampled = primed.sample_steps(primed.create_sampler(seed=5), 20)

    token_ids = sampled["token_id"]
    sequence = primed.append_to_primer(token_ids)
    assert len(token_ids) > 20
    assert primed.start_time in sequence.step_times
    (distributions,) = compute_distributions(primed.network, [sequence])
    distributions = distributions[:, len(primed.primer.token_ids) :]
    uniforms = np.random.default_rng(5).random(len(token_ids))
    for index in range(1, len(token_ids)):  # the constraints may force the first token
        cumulative = np.r_[0, distributions[model, index].cumsum()]
        token_id = token_ids[index]
        assert cumulative[token_id] - 1e-4 < uniforms[index] < cumulative[token_id + 1] + 1e-4
    network_probabilities = distributions[NETWORK, np.arange(len(token_ids)), token_ids]
    np.testing.assert_allclose(sampled["nats"], -np.log(network_probabilities), atol=1e-4)


def test_sampled_notes_obey_each_parts_token_weights_and_chord_size():
    primed = PrimedSession(ARCHITECTURES["parts"])
    tokenizer = primed.tokenizer
    token_weights = np.ones((3, tokenizer.vocabulary_size))
    token_weights[:, : tokenizer.stop_token] = 0
    for part in range(3):
        token_weights[part, 40 + 12 * part : 52 + 12 * part] = 1
    token_sampler = primed.create_sampler(
        token_weights=token_weights, max_chord_sizes=np.array([1, 1, 1])
    )

    sampled = primed.sample_steps(token_sampler, 100)

    notes = sampled[is_pitch_token(tokenizer.grammar, sampled["token_id"])]
    assert set(notes["part"]) == {0, 1, 2}
    np.testing.assert_array_equal((notes["token_id"] - 40) // 12, notes["part"])
    assert len(set(zip(notes["time"], notes["part"], strict=True))) == len(notes)


@pytest.mark.parametrize("exclusion_index", [0, 2])
def test_argmax_exclusion_changes_the_indexed_first_pitch_and_no_earlier_token(exclusion_index):
    primed = PrimedSession(ARCHITECTURES["clockwork"])
    for slot in (1, 2):
        primed.session.fork(0, slot)
    greedy_sampler = primed.create_sampler(top_p=1e-9, max_chord_sizes=np.array([1]))

    greedy, excluded = greedy_sampler.sample_until(
        np.array([1, 2]), primed.start_time + 480, np.array([NO_EXCLUSION, exclusion_index])
    )

    pitch_indices = np.flatnonzero(is_pitch_token(primed.tokenizer.grammar, greedy["token_id"]))
    changed_index = pitch_indices[exclusion_index]
    np.testing.assert_array_equal(excluded[:changed_index], greedy[:changed_index])
    assert excluded["token_id"][changed_index] != greedy["token_id"][changed_index]
