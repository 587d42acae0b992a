"""Sampling scores for a `GenerationRequest`.

The prompt is prefilled once. A take then grows a bar at a time (a beat at a time, for an
accompaniment): its decoding state is forked into several candidates, which are sampled as one
batch, and the reranker's choice becomes the take's new state.
"""

from dataclasses import replace
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..inference.network_predictor import NetworkPredictor
from ..inference.sampler import TokenSampler
from ..music.score import Score, concatenate_scores
from ..music.time import get_bar_bounds, get_bar_numbers, get_bar_starts
from ..pools import ProgressCallback, map_in_threads
from ..progress import Progress
from ..tokenization.conditioning import NO_CONDITIONING, Conditioning
from ..tokenization.grammar import TokenType
from ..tokenization.tokenizer import Tokenizer, TokenSequence
from .bar_features import compute_bar_features
from .options import SamplingOptions
from .request import GenerationRequest, create_empty_score, select_recent_bars
from .reranking import CandidateReranker, Surprisal, get_argmax_exclusion_indices
from .sampling_constraints import build_sampling_constraints

# Slots of the decoding session.
_PROMPT_SLOT = 0
_TAKE_SLOT = 1
_FIRST_CANDIDATE_SLOT = 2

# Each take's short-term model counts the end of the prompt anew. These limit the time that takes.
_MAX_HISTORY_TOKENS_PER_TAKE = 60_000
_MAX_HISTORY_TOKENS_TOTAL = 400_000

_LEAD_IN_BAR_COUNT = 3  # the last generated bars, in which the notes that follow are visible
_MIN_SURPRISAL_NOTE_COUNT = 8  # fewer notes give no estimate of the prompt's surprisal
_COST_NOISE_SCALES = (1, 2, 4, 8, 16)  # tried in turn while a take duplicates an earlier one


class SampledScore(NamedTuple):
    """The generated parts' notes for one take, and the cost by which takes are ranked."""

    score: Score
    cost: float


def generate_scores(
    predictor: NetworkPredictor,
    request: GenerationRequest,
    options: SamplingOptions,
    seed: int,
    progress: Progress,
) -> list[Score]:
    """Return `options.count` scores with the generated parts' notes, lowest cost first.

    The takes are divided among `predictor.thread_count` threads. Each take has its own random
    generator, seeded by `seed` and its index, so the thread count does not affect the result.
    """
    thread_count = min(predictor.thread_count, options.count)
    total_ticks = options.count * (request.stop - request.start)

    def generate_on_thread(
        thread_index: int, report_progress: ProgressCallback
    ) -> dict[int, SampledScore]:
        """Return every `thread_count`-th take from `thread_index` on, by take index."""
        generator = TakeGenerator(predictor, request, options, report_progress)
        return {
            take_index: generator.generate_take(np.random.default_rng([seed, take_index]))
            for take_index in range(thread_index, options.count, thread_count)
        }

    def show_progress(completed_ticks: float) -> None:
        if completed_ticks:
            progress.advance("generating", completed_ticks, total_ticks)

    takes_by_index: dict[int, SampledScore] = {}
    for thread_takes in map_in_threads(generate_on_thread, range(thread_count), show_progress):
        takes_by_index |= thread_takes
    takes = [takes_by_index[take_index] for take_index in range(options.count)]
    if options.candidates > 1:
        takes = _resample_duplicates(takes, predictor, request, options, seed)
    takes = _resample_silent_parts(takes, predictor, request, options, seed)
    return [take.score for take in sorted(takes, key=lambda take: take.cost)]


def _resample_duplicates(
    takes: list[SampledScore],
    predictor: NetworkPredictor,
    request: GenerationRequest,
    options: SamplingOptions,
    seed: int,
) -> list[SampledScore]:
    """Return `takes`, with each one that equals an earlier take generated again.

    Reranking leads several takes to the same notes when one continuation is clearly the best, so
    each retry adds more noise to the costs. A take that survives every retry stays a duplicate.
    """
    generator = None  # created on demand, since that prefills the prompt
    seen_scores: set[bytes] = set()
    distinct_takes = []
    for take_index, take in enumerate(takes):
        for noise_scale in _COST_NOISE_SCALES:
            if take.score.to_flat_array().tobytes() not in seen_scores:
                break
            generator = generator or TakeGenerator(predictor, request, options)
            rng = np.random.default_rng([seed, take_index, noise_scale])
            take = generator.generate_take(rng, noise_scale)
        seen_scores.add(take.score.to_flat_array().tobytes())
        distinct_takes.append(take)
    return distinct_takes


def _find_silent_parts(score: Score, request: GenerationRequest) -> frozenset[int]:
    """Return the parts that sound in fewer bars of `score` than their `min_bar_count`."""
    last_ticks = np.minimum(score.onset + score.duration, request.stop) - 1
    first_bars, last_bars = get_bar_numbers(np.array([score.onset, last_ticks]), score.bars)
    silent_parts = set()
    for index, part in enumerate(request.parts):
        if not part.min_bar_count:
            continue
        is_in_part = score.part == index
        bar_ranges = map(range, first_bars[is_in_part], last_bars[is_in_part] + 1)
        if len(set(chain.from_iterable(bar_ranges))) < part.min_bar_count:
            silent_parts.add(index)
    return frozenset(silent_parts)


def _resample_silent_parts(
    takes: list[SampledScore],
    predictor: NetworkPredictor,
    request: GenerationRequest,
    options: SamplingOptions,
    seed: int,
) -> list[SampledScore]:
    """Return `takes`, with each one that omits a required part generated again, without its rests.

    The model may rest a part for a whole passage, especially one that often rests in the prompt.
    """

    @cache  # creating a generator prefills the prompt
    def get_generator(continuous_parts: frozenset[int]) -> TakeGenerator:
        """Return a generator for `request` in which the parts with these indices cannot rest."""
        parts = [
            replace(part, is_continuous=True) if index in continuous_parts else part
            for index, part in enumerate(request.parts)
        ]
        return TakeGenerator(predictor, replace(request, parts=parts), options)

    complete_takes = []
    for take_index, take in enumerate(takes):
        continuous_parts = frozenset[int]()
        while silent_parts := _find_silent_parts(take.score, request) - continuous_parts:
            continuous_parts |= silent_parts
            rng = np.random.default_rng([seed, take_index])
            take = get_generator(continuous_parts).generate_take(rng)
        complete_takes.append(take)
    return complete_takes


def _build_conditioning(tokenizer: Tokenizer, request: GenerationRequest) -> Conditioning:
    """Return the request's texture and fixed notes as the network's conditioning.

    A tokenizer without parts does not support conditioning, and gets none.
    """
    if tokenizer.max_part_count == 1:
        return NO_CONDITIONING
    bars = request.prompt.bars
    last_bar = get_bar_numbers(np.array([request.stop - 1]), bars)
    lead_in_start = int(get_bar_starts(last_bar + 1 - _LEAD_IN_BAR_COUNT, bars)[0])
    spans = request.build_conditioning_spans(lead_in_start)
    return tokenizer.build_conditioning(spans, request.fixed_notes)


def _select_history_tokens(prompt: TokenSequence, take_count: int) -> Array:
    """Return the end of `prompt` that each take's short-term model counts, in whole steps.

    A step is the tokens of one onset or frame. The token limit shrinks as `take_count` grows.
    """
    max_token_count = min(_MAX_HISTORY_TOKENS_PER_TAKE, _MAX_HISTORY_TOKENS_TOTAL // take_count)
    first_step = prompt.step_offsets.searchsorted(len(prompt.token_ids) - max_token_count)
    return prompt.token_ids[prompt.step_offsets[first_step] :]


def _estimate_surprisal(token_nats: Array, is_pitch: Array) -> Surprisal | None:
    """Return the mean surprisal per note of some tokens, or None if they have too few notes.

    The first eighth of the tokens is skipped, because an opening is never predictable.

    `token_nats` is each token's surprisal, and `is_pitch` marks the pitch tokens (one per note).
    """
    skipped_count = len(token_nats) // 8
    token_nats = token_nats[skipped_count:]
    is_pitch = is_pitch[skipped_count:]
    note_count = is_pitch.sum()
    if note_count < _MIN_SURPRISAL_NOTE_COUNT:
        return None
    rhythm_nats, pitch_nats = np.bincount(is_pitch, token_nats, 2)
    return Surprisal(rhythm=rhythm_nats / note_count, pitch=pitch_nats / note_count)


class TakeGenerator:
    """Generates the takes of one request in sequence, in a decoding session of its own.

    An instance must be used by one thread at a time.
    """

    def __init__(
        self,
        predictor: NetworkPredictor,
        request: GenerationRequest,
        options: SamplingOptions,
        report_progress: ProgressCallback | None = None,
    ) -> None:
        """Prefill the prompt. `report_progress` gets the ticks generated so far, over all takes."""
        self._tokenizer = predictor.tokenizer
        self._request = request
        self._options = options
        self._report_progress = report_progress
        self._completed_ticks = 0
        self._is_pitch_token = self._tokenizer.token_types == TokenType.PITCH

        # With one candidate, the take is sampled directly in its own slot.
        candidate_slot_count = options.candidates if options.candidates > 1 else 0
        self._candidate_slots = _FIRST_CANDIDATE_SLOT + np.arange(candidate_slot_count)
        self._session = predictor.create_session(
            _FIRST_CANDIDATE_SLOT + candidate_slot_count,
            request.prompt.bars,
            vote_strength=options.memory,
            conditioning=_build_conditioning(self._tokenizer, request),
        )
        self._constraints = build_sampling_constraints(self._tokenizer, request, options)

        self._prompt_surprisal: Surprisal | None = None
        self._history_token_ids = np.empty(0, np.int32)
        if request.prompt:
            self._prefill_prompt()
        else:
            self._session.start_slot(_PROMPT_SLOT, request.start, request.prompt.programs)
        if self._tokenizer.step_ticks:
            self._session.set_time(_PROMPT_SLOT, request.start)
        if request.context_vector is not None:
            self._session.set_context_vector(_PROMPT_SLOT, request.context_vector)

    def _prefill_prompt(self) -> None:
        """Feed the prompt's tokens to the network, in the decoding state `_PROMPT_SLOT`.

        Also store the surprisal of its last bars, and the tokens that short-term models count.
        A tokenizer with fixed steps is given the silence up to the request's start. With time
        shift tokens, the shift after the prompt's last onset is left to the sampler.
        """
        request = self._request
        prompt_end = request.start if self._tokenizer.step_ticks else 0  # 0 means unknown
        prompt = self._tokenizer.encode(replace(request.prompt, end=prompt_end))
        recent_start = select_recent_bars(request.prompt, request.start).onset[0]
        recent_offset = prompt.step_offsets[prompt.step_times.searchsorted(recent_start)]
        recent_token_ids = prompt.token_ids[recent_offset:]

        self._session.start_slot(_PROMPT_SLOT, int(prompt.step_times[0]), request.prompt.programs)
        self._session.prefill(_PROMPT_SLOT, prompt.token_ids[:recent_offset])
        nats = self._session.score_tokens(_PROMPT_SLOT, recent_token_ids)
        self._prompt_surprisal = _estimate_surprisal(nats, self._is_pitch_token[recent_token_ids])
        self._history_token_ids = _select_history_tokens(prompt, self._options.count)

    def generate_take(self, rng: np.random.Generator, cost_noise_scale: float = 0) -> SampledScore:
        """Sample one take, starting from the end of the prompt.

        Uniform noise up to `cost_noise_scale` is added to the candidates' costs, so that worse
        ones may win. With one candidate, the take's cost is its mean surprisal per token.
        """
        request = self._request
        options = self._options
        sampler = TokenSampler(
            self._session,
            self._constraints,
            rng,
            temperature=options.temperature,
            top_p=options.top_p,
        )
        self._session.fork(_PROMPT_SLOT, _TAKE_SLOT)
        if options.memory:
            self._session.start_short_term_model(_TAKE_SLOT, self._history_token_ids)

        if options.candidates > 1:
            score, cost = self._search_segments(sampler, rng, cost_noise_scale)
        else:
            (tokens,) = sampler.sample_until(np.array([_TAKE_SLOT]), request.stop)
            score = self._decode_notes(tokens)
            cost = tokens["nats"].mean()
            self._record_progress(request.stop - request.start)

        # The tokens also include the fixed notes, which the sampler is forced to emit.
        is_new = request.is_generated(score.part) & (score.onset < request.stop)
        return SampledScore(score.select_notes(is_new), cost)

    def _search_segments(
        self, sampler: TokenSampler, rng: np.random.Generator, cost_noise_scale: float
    ) -> SampledScore:
        """Extend the take to the request's stop, by the best candidate for each bar or beat.

        Returns the notes of all those segments and the sum of their costs. Uniform noise up to
        `cost_noise_scale` is added to the candidates' costs for each choice.
        """
        request = self._request
        reranker = CandidateReranker(request, self._prompt_surprisal)
        segments = [create_empty_score(request.prompt)]
        held_notes = request.prompt  # the earlier notes that may still sound in the current bar
        cost_noise = np.zeros(self._options.candidates)
        time = request.start
        while time < request.stop:
            bar_start, _ = get_bar_bounds(held_notes.bars, time)
            note_ends = held_notes.onset + held_notes.duration
            held_notes = held_notes.select_notes(note_ends >= bar_start)
            if cost_noise_scale:
                cost_noise = cost_noise_scale * rng.random(self._options.candidates)

            segment = self._generate_segment(sampler, reranker, time, held_notes, cost_noise)
            segments.append(segment)
            held_notes = concatenate_scores(held_notes, segment)
            next_time = self._session.get_time(_TAKE_SLOT)
            self._record_progress(min(next_time, request.stop) - time)
            time = next_time
        return SampledScore(concatenate_scores(*segments), reranker.total_cost)

    def _generate_segment(
        self,
        sampler: TokenSampler,
        reranker: CandidateReranker,
        time: int,
        held_notes: Score,
        cost_noise: Array,
    ) -> Score:
        """Sample candidates from tick `time` to the end of its bar or beat, and commit the best.

        Each candidate is sampled in a fork of the take's decoding state, and the best fork replaces
        that state. Returns its notes. `held_notes` are earlier notes that may still sound, and
        `cost_noise` has one value per candidate, which is added to its cost.
        """
        request = self._request
        slots = self._candidate_slots
        segment_start, segment_end = self._get_segment_bounds(time)
        stop = min(segment_end, request.stop)
        for slot in slots.tolist():
            self._session.fork(_TAKE_SLOT, slot)
        candidates = sampler.sample_until(slots, stop, get_argmax_exclusion_indices(len(slots)))

        # All candidates are measured at once; `candidate_indices` says whose each token is.
        tokens = np.concatenate(candidates)
        candidate_indices = np.arange(len(slots)).repeat([len(each) for each in candidates])
        is_pitch = self._is_pitch_token[tokens["token_id"]]
        next_fixed_rows = slice(*request.fixed_notes.onset.searchsorted([stop, stop + 1]))
        next_fixed_notes = request.fixed_notes.select_notes(next_fixed_rows)
        shared_notes = concatenate_scores(held_notes, next_fixed_notes)
        features = compute_bar_features(
            self._decode_notes(tokens).shift_onsets(-segment_start),
            bar_indices=candidate_indices[is_pitch],
            bar_count=len(slots),
            bar_ticks=segment_end - segment_start,
            shared_notes=shared_notes.shift_onsets(-segment_start),
        )
        duration_ticks = stop - max(segment_start, request.start)
        best_index = reranker.choose_candidate(
            features,
            rhythm_nats=np.bincount(candidate_indices, tokens["nats"] * ~is_pitch, len(slots)),
            pitch_nats=np.bincount(candidate_indices, tokens["nats"] * is_pitch, len(slots)),
            duration_ticks=duration_ticks,
            bar_fraction=duration_ticks / (segment_end - segment_start),
            cost_noise=cost_noise,
        )

        best_tokens = candidates[best_index]
        self._session.commit_fork(int(slots[best_index]), _TAKE_SLOT, best_tokens["token_id"])
        return self._decode_notes(best_tokens)

    def _get_segment_bounds(self, time: int) -> tuple[int, int]:
        """Return the start and end ticks of the bar at `time` or, in an accompaniment, the beat."""
        bar_start, bar_end = get_bar_bounds(self._request.prompt.bars, time)
        beat_ticks = self._request.beat_ticks
        if not beat_ticks:
            return bar_start, bar_end
        beat_start = time - (time - bar_start) % beat_ticks
        return beat_start, min(beat_start + beat_ticks, bar_end)

    def _decode_notes(self, tokens: Array) -> Score:
        """Return the notes in the sampler's token records, in the order of sampling."""
        token_ids = tokens["token_id"]
        is_pitch = self._is_pitch_token[token_ids]
        durations = self._tokenizer.token_durations[token_ids]  # positive for one token per note
        return replace(
            self._request.prompt,
            onset=tokens["time"][is_pitch].astype(np.int64),
            duration=durations[durations > 0],
            pitch=self._tokenizer.token_pitches[token_ids[is_pitch]],
            part=tokens["part"][is_pitch].astype(np.int64),
        )

    def _record_progress(self, ticks: int) -> None:
        """Report `ticks` more generated ticks. The callback raises if the run was interrupted."""
        self._completed_ticks += ticks
        if self._report_progress:
            self._report_progress(self._completed_ticks)
