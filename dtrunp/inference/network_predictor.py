"""A trained network as a `Predictor` of notes, alone or joined with the short-term model."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Array, normalise_weights
from ..errors import InputError
from ..kernels.cpu.backend import CpuBackend
from ..memory import short_term
from ..memory.short_term import MODE_COUNTING, create_short_term_model
from ..models.predictor import Note, PredictionBlock, Predictor, State
from ..models.vote_mixer import VoteEvidence, VoteMixer
from ..music.score import Score
from ..network.batch_slots import MAX_SCORING_SLOTS
from ..network.network import Network
from ..network.scoring import encode_in_batches
from ..tokenization.conditioning import NO_CONDITIONING, Conditioning
from ..tokenization.grammar import is_pitch_token
from ..tokenization.note_sequence import MAX_TIME_TOKEN, TARGET_VOCABULARY_SIZES, NoteSequence
from ..tokenization.tokenizer import (
    DURATION_CLASS_TICKS,
    SINGLE_PART_PROGRAMS,
    Tokenizer,
    TokenSequence,
    classify_durations,
)
from .note_distributions import NEGLIGIBLE_PROBABILITY, NoteDistributions, write_note_distributions
from .packed_weights import PackedWeights
from .session import DecodingSession

_PIECE_SLOT = 0  # the slot that observes the piece's notes
# Scoring has a spare slot for each note of all but the largest chords.
_SCORING_SPARE_SLOTS = np.arange(1, 9)
_SCORING_SLOT_COUNT = 9
# A `State` has spare slots for a probe note and its branch, and a copy of the piece's slot from
# before the last chord.
_STATE_SPARE_SLOTS = np.array([1, 2])
_SNAPSHOT_SLOT = 3
_STATE_SLOT_COUNT = 4

_NOT_COMPUTED = np.empty((0, 0))
_OFF_CENTRE_WEIGHT = 0.01  # of each other tick in a duration class, relative to its nominal one


def _build_duration_to_interval_matrix() -> Array:
    """Return P(interval in ticks | duration class), as (duration classes, onset tokens).

    Nearly all of a class's probability is on its nominal duration.
    """
    class_count = len(DURATION_CLASS_TICKS)
    weights = np.zeros((class_count, TARGET_VOCABULARY_SIZES["onset"]))
    ticks = np.arange(1, DURATION_CLASS_TICKS[-1] + 1)
    weights[classify_durations(ticks), np.minimum(ticks, MAX_TIME_TOKEN)] = _OFF_CENTRE_WEIGHT
    weights[np.arange(class_count), np.minimum(DURATION_CLASS_TICKS, MAX_TIME_TOKEN)] = 1
    return normalise_weights(weights)


_DURATION_TO_INTERVAL = _build_duration_to_interval_matrix()


def to_legato_score(notes: NoteSequence) -> Score:
    """Return the score that the network reads: in a melody, each note lasts until the next.

    Predicting a melody note's duration is then predicting the next onset. Given the real duration
    first, the network would usually know the next onset in advance. Music with chords is unchanged.
    """
    return notes.score if notes.has_chords else notes.score.make_legato()


def iter_vote_evidence(
    network: Network, sequences: Sequence[TokenSequence]
) -> Iterator[tuple[int, VoteEvidence]]:
    """Run the batched network, on any backend, and yield a `VoteMixer`'s evidence by segment.

    Each item is an index into `sequences` and the evidence for that sequence's next segment. Mix
    each before requesting the next, because mixing is what advances the short-term model.

    A segment is a consecutive span of one sequence's tokens. Its evidence has the network's
    distributions, the true tokens, and the short-term model (which predicts from the piece's
    earlier tokens).
    """
    grammar = network.feature_layout.grammar
    model = create_short_term_model(min(len(sequences), MAX_SCORING_SLOTS), grammar)
    for batch in encode_in_batches(network, sequences):
        distributions = batch.compute_distributions(network)
        for sequence_index, segment, probabilities in zip(
            batch.piece_indices, batch.segments, distributions, strict=True
        ):
            if segment.start == 0:
                short_term.start_slot(model, segment.slot)
            step_start_state = int(grammar.initial_states[len(segment.tokens.programs)])
            evidence = VoteEvidence(
                probabilities, segment.token_ids, step_start_state, grammar, model, segment.slot
            )
            yield sequence_index, evidence


class _TokenizedNotes(NamedTuple):
    """The tokens of a `NoteSequence`, and where each note is among them.

    Attributes:
        token_ids: (tokens,)
        note_starts: (notes,) the index of each note's pitch token.
        note_ends: (notes,) the index after the last token that is known once a note has started:
            its duration or, in a melody, its pitch, since the duration gives the next onset.
    """

    token_ids: Array
    note_starts: Array
    note_ends: Array


def _tokenize_notes(tokenizer: Tokenizer, notes: NoteSequence) -> _TokenizedNotes:
    """Encode `notes` as the network reads them, with a melody made legato."""
    token_ids = tokenizer.encode(to_legato_score(notes)).token_ids
    note_starts = np.flatnonzero(is_pitch_token(tokenizer.grammar, token_ids))
    known_token_count = tokenizer.tokens_per_note if notes.has_chords else 1
    return _TokenizedNotes(token_ids, note_starts, note_starts + known_token_count)


def _predict_notes(
    session: DecodingSession,
    spare_slots: Array,
    token_ids: Array,
    notes: NoteSequence,
    rows: slice,
    is_tentative: bool,
) -> PredictionBlock:
    """Return the pitch and onset distributions of `rows` of `notes`, whose tokens are `token_ids`.

    The piece's slot observes the tokens, unless `is_tentative`. `spare_slots` are overwritten.

    A slot is one sequence's decoding state in `session`. `token_ids` must continue from the last
    token that `_PIECE_SLOT` has observed.
    """
    note_count = rows.stop - rows.start
    pitch = np.empty((note_count, TARGET_VOCABULARY_SIZES["pitch"]))
    # The timing of a piece's first note is not predicted, so its row keeps these ones.
    if notes.has_chords:
        onset = np.ones((note_count, TARGET_VOCABULARY_SIZES["onset"]))
        out = NoteDistributions(pitch, _NOT_COMPUTED, onset)
    else:
        previous_duration = np.ones((note_count, len(DURATION_CLASS_TICKS)))
        out = NoteDistributions(pitch, previous_duration, _NOT_COMPUTED)
    write_note_distributions(
        session.kernel_state, _PIECE_SLOT, spare_slots, token_ids, out, is_tentative
    )
    onset = out.onset if notes.has_chords else out.previous_duration @ _DURATION_TO_INTERVAL

    block: PredictionBlock = {}
    for target, probabilities in (("pitch", pitch), ("onset", onset)):
        floored = np.maximum(probabilities, NEGLIGIBLE_PROBABILITY)
        block[target] = normalise_weights(floored * notes.compute_legal_mask(target, rows))
    return block


class NetworkPredictor(Predictor):
    """A network on the CPU, packed for incremental decoding. Threads may share one.

    Attributes:
        mixer: What joins the network with the short-term model, or None for the network alone.
        tokenizer: The network's tokenizer.
        thread_count: How many threads callers should run sessions on. Each session uses one.
    """

    def __init__(self, network: Network, mixer: VoteMixer | None) -> None:
        assert isinstance(network.backend, CpuBackend)
        self.mixer = mixer
        self.tokenizer = network.architecture.tokenizer
        self.thread_count = network.backend.thread_count
        self._weights = PackedWeights(network, network.backend)

    def create_session(
        self,
        slot_count: int,
        bars: Array,
        *,
        vote_strength: float = 1.0,
        conditioning: Conditioning = NO_CONDITIONING,
    ) -> DecodingSession:
        """Return a session with `slot_count` slots, none of them started.

        `bars` is the bar table, `vote_strength` multiplies the short-term model's votes, and
        `conditioning` tells the network about the music ahead.

        A slot holds the decoding state of one token sequence.
        """
        mixer = self.mixer or VoteMixer()
        return DecodingSession(
            self._weights, mixer.weights, slot_count, bars, vote_strength, conditioning
        )

    def score_sequence(self, notes: NoteSequence) -> Iterator[PredictionBlock]:
        """Yield the pitch and onset distributions of each block of `notes`, from one session."""
        start_time = int(notes.score.onset[0])
        session = self._start_note_session(_SCORING_SLOT_COUNT, notes.score.bars, start_time)
        tokenized = _tokenize_notes(self.tokenizer, notes)
        block_start = 0
        for rows in notes.get_block_slices():
            block_stop = tokenized.note_ends[rows.stop - 1]
            token_ids = tokenized.token_ids[block_start:block_stop]
            yield _predict_notes(
                session, _SCORING_SPARE_SLOTS, token_ids, notes, rows, is_tentative=False
            )
            block_start = block_stop

    def create_state(self, primer: Score, has_chords: bool) -> State:
        """Return an incremental `State` that has observed the notes of `primer`, if any."""
        session = self._start_note_session(_STATE_SLOT_COUNT, primer.bars, start_time=0)
        return _NetworkState(self, session, primer, has_chords)

    def _start_note_session(self, slot_count: int, bars: Array, start_time: int) -> DecodingSession:
        """Return a session whose `_PIECE_SLOT` is at the start of a one-part piece.

        Raises:
            InputError: If the tokenizer cannot encode every pitch and time.
        """
        if not self.tokenizer.encodes_any_note:
            raise InputError(
                "predicting notes needs a model of MIDI notes with the default preset; the "
                "tokenizer of a roll model or of the paper preset cannot encode every note"
            )
        session = self.create_session(slot_count, bars)
        is_joined = self.mixer is not None
        session.start_slot(_PIECE_SLOT, start_time, SINGLE_PART_PROGRAMS, is_joined)
        return session


class _NetworkState(State):
    """A `State` that keeps a decoding session, so that each note takes constant time.

    The session's `_PIECE_SLOT` has observed the tokens up to the last note's `note_ends` entry. A
    chord's tokens must ascend in pitch, so if its notes arrive in another order, the slot is
    restored from `_SNAPSHOT_SLOT` and observes the chord again.
    """

    _predictor: NetworkPredictor

    def __init__(
        self, predictor: NetworkPredictor, session: DecodingSession, primer: Score, has_chords: bool
    ) -> None:
        """Make `session`, which is at the start of a piece, observe the notes of `primer`."""
        super().__init__(predictor, primer, has_chords)
        self._session = session
        self._snapshot_note_index: int | None = None  # the first note that the snapshot lacks
        if len(primer):
            last_chord_start = int(primer.onset.searchsorted(primer.onset[-1]))
            self._start_chord(last_chord_start, observed_note_count=0)

    def _encode_notes(self, notes: list[Note]) -> _TokenizedNotes:
        """Encode some consecutive notes of the piece."""
        return _tokenize_notes(self._predictor.tokenizer, self._build_sequence(notes))

    def _start_chord(self, chord_start: int, observed_note_count: int) -> None:
        """Observe the notes after the first `observed_note_count`, taking a snapshot on the way.

        The snapshot is from just before the last chord, which is `_notes[chord_start:]`.
        """
        if observed_note_count == 0:
            self._session.set_time(_PIECE_SLOT, self._notes[0].onset)
            first_note = 0
            tokenized = self._encode_notes(self._notes)
            first_token = 0
        else:  # include the last observed note, since the tokens that follow it depend on both
            first_note = observed_note_count - 1
            tokenized = self._encode_notes(self._notes[first_note:])
            first_token = tokenized.note_ends[0]

        chord_token = tokenized.note_starts[chord_start - first_note]
        self._session.prefill(_PIECE_SLOT, tokenized.token_ids[first_token:chord_token])
        # The snapshot stays valid, because the chord's stop token waits for the next chord.
        self._session.fork(_PIECE_SLOT, _SNAPSHOT_SLOT, MODE_COUNTING)
        self._snapshot_note_index = chord_start
        self._session.prefill(
            _PIECE_SLOT, tokenized.token_ids[chord_token : tokenized.note_ends[-1]]
        )

    def _update_last_chord(self, chord_start: int, unchanged_count: int) -> None:
        """Make the session observe the new or changed last chord, `_notes[chord_start:]`.

        Its lowest `unchanged_count` notes are already observed. If that is 0 for an existing chord,
        the piece's slot is first restored from the snapshot taken before the chord.
        """
        if chord_start != self._snapshot_note_index:
            self._start_chord(chord_start, observed_note_count=chord_start)
            return
        if unchanged_count == 0:
            self._session.fork(_SNAPSHOT_SLOT, _PIECE_SLOT, MODE_COUNTING)
        tokenized = self._encode_notes(self._notes[chord_start:])
        new_tokens = slice(tokenized.note_starts[unchanged_count], tokenized.note_ends[-1])
        self._session.prefill(_PIECE_SLOT, tokenized.token_ids[new_tokens])

    def _predict_probe(self, probe: Note) -> PredictionBlock:
        """Return a one-row block that predicts `probe` as the next note, without observing it."""
        if not self._notes:
            self._session.set_time(_PIECE_SLOT, probe.onset)
        notes = self._build_sequence([*self._notes[-1:], probe])
        tokenized = _tokenize_notes(self._predictor.tokenizer, notes)
        # The tokens from after the last observed note, up to and including the probe's pitch.
        first_token = tokenized.note_ends[0] if self._notes else 0
        token_ids = tokenized.token_ids[first_token : tokenized.note_starts[-1] + 1]
        probe_row = slice(len(notes) - 1, len(notes))
        return _predict_notes(
            self._session, _STATE_SPARE_SLOTS, token_ids, notes, probe_row, is_tentative=True
        )

    def fork(self) -> State:
        """Return an independent copy, which has its own copy of the decoding session."""
        forked = super().fork()
        assert isinstance(forked, _NetworkState)
        forked._session = self._predictor.create_session(_STATE_SLOT_COUNT, self._bars)
        forked._session.copy_from(self._session)
        return forked
