"""Identifying a memorized song from a fragment, and completing the fragment from it."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..corpus.read_options import ReadOptions
from ..corpus.sources import Sources
from ..errors import InputError, NotRecognised, require_range
from ..files import PathLike
from ..memory.alignment import MelodyBatch
from ..memory.ensemble import SparseEnsemble
from ..memory.song_index import END_TOKEN, SongIndex
from ..music.piece import Piece, TrackSelector
from ..music.score import MIDI_PITCH_COUNT, Score, concatenate_scores
from ..music.time import TICKS_PER_QUARTER
from ..options import normalise_arguments
from ..progress import NoticeLog, Progress
from ..tokenization.melody import (
    MELODY_VOCABULARY_SIZE,
    decode_melody,
    decode_melody_notes,
    encode_melody,
    transpose_tokens,
)
from .melodies import TokenizedMelody, read_melodies
from .memorize import MIN_REST_TICKS
from .overtones import remove_overtones
from .song_identification import SongRanking, rank_songs

_MIN_FRAGMENT_NOTES = 5
_RECOMMENDED_FRAGMENT_NOTES = 12  # enough to identify one song among about a thousand
_MAX_QUERY_NOTES = 1000  # of a longer fragment, only the last ones are matched
_MIN_MATCH_TOKENS = 4  # the shortest code from which a partial song is continued
_CANDIDATE_COUNT = 3
# With its apparent overtones, a fragment must match by this much more confidence than without.
_OVERTONE_CONFIDENCE_MARGIN = 0.05

# The fragment's last notes set the key and the tempo of the continuation.
_RECENT_NOTE_COUNT = 12
_RECENCY_DECAY = 0.7  # a note's weight in the choice of key, relative to the note after it
_MAX_LOG_TEMPO_DIFFERENCE = 0.15  # between overall and median tempo; more indicates a pause


class Candidate(NamedTuple):
    """A song from which the fragment may come.

    Attributes:
        song: The song's name.
        note: The number of the song's note on which the fragment starts, counting from 1. It is
            None if the memory does not replay the song exactly.
        quarters: The same position in quarter notes after the song's first note, or None likewise.
        confidence: The posterior probability, from 0 to 1, that the fragment is from this song.
    """

    song: str
    note: int | None
    quarters: float | None
    confidence: float


@dataclass(frozen=True)
class Completion:
    """The result of `complete`.

    Attributes:
        song: The name of the identified song.
        candidates: Up to three songs, the most probable first.
        transposition: Semitones from the stored song, in C major or A minor, to the fragment.
        tokens: The length of `recalled` in tokens, which are notes and rests.
        microcodes: The number of microcodes in the memory.
        cue_notes: The number of notes in the fragment.
        added_notes: The number of notes that were added after it.
        original: The fragment's melody.
        recalled: The fragment followed by the rest of the song, in its key and at its tempo.
        notices: Warnings, such as that the song is only partly stored.
    """

    song: str
    candidates: list[Candidate]
    transposition: int
    tokens: int
    microcodes: int
    cue_notes: int
    added_notes: int
    original: Piece
    recalled: Piece
    notices: list[str]


class _RecalledSong(NamedTuple):
    """The notes that the memory gives for a song: all of it if `is_whole`, otherwise a passage."""

    name: str
    score: Score
    is_whole: bool


def _decode_partial_songs(
    index: SongIndex, ensemble: SparseEnsemble, query: Score, song_indices: list[int]
) -> dict[int, Array]:
    """Return a passage of tokens, by song index, for the songs that share a code with `query`.

    These songs cannot be replayed from their start. Each passage instead continues from the song's
    longest code that occurs in any transposition of `query`.
    """
    query_tokens = encode_melody(query, MIN_REST_TICKS)
    shifts = range(-query.pitch.min(), MIDI_PITCH_COUNT - query.pitch.max())
    transpositions = (transpose_tokens(query_tokens, shift) for shift in shifts)
    matches = ensemble.find_longest_matches(transpositions, len(index.songs))
    prompts = {i: matches[i] for i in song_indices if len(matches[i]) >= _MIN_MATCH_TOKENS}
    max_length = max((index.songs[i].token_count for i in prompts), default=0)
    passages = ensemble.decode_continuations(prompts.values(), max_length, END_TOKEN)
    return dict(zip(prompts, passages, strict=True))


def _recall_songs(index: SongIndex, ensemble: SparseEnsemble, query: Score) -> list[_RecalledSong]:
    """Return every whole song of `index`, then a passage of each partial song that `query` hits."""
    whole_songs = index.replay_songs(ensemble)
    partial_indices = [i for i in range(len(index.songs)) if i not in whole_songs]
    passages = {}
    if partial_indices:
        passages = _decode_partial_songs(index, ensemble, query, partial_indices)
    return [
        _RecalledSong(
            name=index.songs[song_index].name,
            score=Score(*decode_melody_notes(tokens)),
            is_whole=song_index in whole_songs,
        )
        for song_index, tokens in (whole_songs | passages).items()
    ]


def _build_melody_batch(songs: list[_RecalledSong]) -> MelodyBatch:
    return MelodyBatch.from_notes(
        pitches=np.concatenate([song.score.pitch for song in songs]),
        onsets=np.concatenate([song.score.onset for song in songs]),
        note_counts=np.array([len(song.score) for song in songs]),
    )


class _Search(NamedTuple):
    """The result of searching the memory for one reading of the fragment.

    Attributes:
        source: The reading.
        cue_score: Its notes up to `cue`.
        query: The last of those, which were matched.
        songs: What the memory recalls.
        ranking: Their ranking, or None if there are no `songs`.
    """

    source: TokenizedMelody
    cue_score: Score
    query: Score
    songs: list[_RecalledSong]
    ranking: SongRanking | None

    @property
    def confidence(self) -> float:
        return float(self.ranking.confidences[0]) if self.ranking else 0.0


def _search_reading(
    source: TokenizedMelody, cue: int | None, index: SongIndex, ensemble: SparseEnsemble
) -> _Search:
    cue_score = source.melody.score.select_notes(slice(cue))
    query = cue_score.select_notes(slice(-_MAX_QUERY_NOTES, None))
    query_seconds = source.melody.onset_seconds[:cue][-_MAX_QUERY_NOTES:]
    songs = _recall_songs(index, ensemble, query)
    ranking = rank_songs(query.pitch, query_seconds, _build_melody_batch(songs)) if songs else None
    return _Search(source, cue_score, query, songs, ranking)


def _search_fragment(
    source: TokenizedMelody, cue: int | None, index: SongIndex, ensemble: SparseEnsemble
) -> _Search:
    """Search without the fragment's apparent overtones, unless it matches better with them.

    It does if they are really a melody that lies in octaves and fifths above its bass.
    """
    line = remove_overtones(source.piece)
    if line is None:
        return _search_reading(source, cue, index, ensemble)
    line_source = TokenizedMelody.from_piece(source.path, line, MIN_REST_TICKS)
    if len(line_source.melody.score) < _MIN_FRAGMENT_NOTES:
        return _search_reading(source, cue, index, ensemble)
    line_search = _search_reading(line_source, cue, index, ensemble)
    required_confidence = line_search.confidence + _OVERTONE_CONFIDENCE_MARGIN
    if required_confidence >= 1:
        return line_search
    full_search = _search_reading(source, cue, index, ensemble)
    return full_search if full_search.confidence > required_confidence else line_search


def _list_candidates(ranking: SongRanking, songs: list[_RecalledSong]) -> list[Candidate]:
    """Return the best few songs of `ranking`, whose indices refer to `songs`."""
    candidates = []
    for rank, song_index in enumerate(ranking.song_indices[:_CANDIDATE_COUNT]):
        song = songs[song_index]
        confidence = float(ranking.confidences[rank])
        if song.is_whole:
            first_note = int(ranking.first_note_indices[rank])
            quarters = float(song.score.onset[first_note] / TICKS_PER_QUARTER)
            candidates.append(Candidate(song.name, first_note + 1, quarters, confidence))
        else:
            candidates.append(Candidate(song.name, None, None, confidence))
    return candidates


def _estimate_transposition(query: Score, song: Score, last_note: int, note_count: int) -> int:
    """Return the semitones from `song` to `query`, whose last note is the song's `last_note`.

    The last note may be wrong, so the last `note_count` notes vote, the latest with most weight.
    """
    shifts = query.pitch[::-1][:note_count] - song.pitch[last_note::-1][:note_count]
    weights = _RECENCY_DECAY ** np.arange(note_count)
    support = (shifts[:, None] == shifts) @ weights
    return int(shifts[support.argmax()])


def _estimate_time_scale(
    query: Score, song: Score, first_note: int, last_note: int, note_count: int
) -> float:
    """Return the ticks of `query` per tick of `song`, whose `first_note` to `last_note` it spans.

    That is the ratio of their total durations, unless a pause has distorted it. Then it is the
    median ratio of the inter-onset intervals between the last `note_count` notes.
    """
    overall_scale = np.ptp(query.onset) / max(song.onset[last_note] - song.onset[first_note], 1)
    if note_count > 1:
        query_intervals = np.diff(query.onset[::-1][:note_count])
        song_intervals = np.diff(song.onset[last_note::-1][:note_count])
        median_scale = np.median(query_intervals / song_intervals)
        if abs(np.log(median_scale / overall_scale)) > _MAX_LOG_TEMPO_DIFFERENCE:
            return float(median_scale)
    return float(overall_scale)


def _build_continuation(
    query: Score, song: Score, first_note: int, last_note: int
) -> tuple[Score, int]:
    """Continue `query`, which is aligned with the notes `first_note` to `last_note` of `song`.

    Returns the song from `last_note` on, in the query's key and at its tempo, and the transposition
    in semitones. The first note has the query's last pitch and onset, with the song's duration.
    """
    recent_count = min(len(query), last_note - first_note + 1, _RECENT_NOTE_COUNT)
    transposition = _estimate_transposition(query, song, last_note, recent_count)
    time_scale = _estimate_time_scale(query, song, first_note, last_note, recent_count)
    relative_onsets = song.onset[last_note:] - song.onset[last_note]
    onsets = query.onset[-1] + np.round(time_scale * relative_onsets).astype(np.int64)
    durations = np.round(time_scale * song.duration[last_note:]).astype(np.int64)
    # A pitch is also the token of a note without duration, so this keeps pitches in MIDI's range.
    later_pitches = transpose_tokens(song.pitch[last_note + 1 :], transposition)
    pitches = np.r_[query.pitch[-1], later_pitches]
    return Score(onsets, np.maximum(durations, 1), pitches), transposition


@normalise_arguments
def complete(
    fragment: Sources,
    memory: PathLike,
    *,
    cue: int | None = None,
    track: TrackSelector = (),
    metre: str | None = None,
    drums: TrackSelector = (),
    pickup: float | None = None,
    progress: Progress | None = None,
) -> Completion:
    """Identify the memorized song that a fragment comes from, and continue it to the song's end.

    The fragment may start anywhere in the song, in any key and at any tempo. It may have loose
    rhythm or none, and wrong, missed or extra notes. If it is one line with the overtones that
    an audio transcriber adds, those are ignored.

    Args:
        fragment: One file or piece whose melody has at least 5 notes. Of more than 1,000 notes,
            only the last 1,000 are matched.
        memory: A file written by `memorize`.
        cue: If given, use only this many notes from the start of the fragment; at least 5.
        track: The tracks to read, by number, "TRACK:CHANNEL" or name. By default the melody is
            chosen from all of them.
        metre: A time signature, such as "3/4", to use instead of the file's own.
        drums: The parts that are drums, in place of the guess; see `read`.
        pickup: The length of an incomplete first bar, in quarters; see `read`.
        progress: Receives notices as they occur.

    Returns:
        The song's name, the best candidates and the completed melody.

    Raises:
        NotRecognised: If no song has a confidence that is over 0.5 and at least 1.5 times the next
            song's. Its `candidates` lists the most probable songs.
        InputError: If `fragment` or `memory` cannot be used.
    """
    require_range("`cue`", cue, _MIN_FRAGMENT_NOTES)
    log = NoticeLog(progress)
    index = SongIndex.load(Path(memory), MELODY_VOCABULARY_SIZE)
    read_options = ReadOptions.from_arguments(track, metre, drums, pickup)
    melodies = read_melodies(fragment, read_options, log, _MIN_FRAGMENT_NOTES)
    if len(melodies) > 1:
        raise InputError(f"`memory` takes one fragment at a time, not {len(melodies)}")
    with log.report_compilation():
        ensemble = index.build_ensemble()
        search = _search_fragment(melodies[0], cue, index, ensemble)
    source, cue_score, query, songs, ranking = search
    overtone_count = len(melodies[0].piece.notes) - len(source.piece.notes)
    if overtone_count:
        log(f"{source.path}: ignored {overtone_count} note(s) as overtones of the melody")

    no_match_message = f"{source.path} matches none of the {len(index.songs)} songs in {memory}"
    if ranking is None:
        raise NotRecognised(no_match_message, [])
    candidates = _list_candidates(ranking, songs)
    if ranking.contender_count == 0:
        if len(query) < _RECOMMENDED_FRAGMENT_NOTES:
            no_match_message += "; a longer fragment may match"
        raise NotRecognised(no_match_message, candidates)
    if ranking.contender_count > 1:
        names = " or ".join(candidate.song for candidate in candidates[: ranking.contender_count])
        raise NotRecognised(f"{source.path} could be {names}; use a longer fragment", candidates)

    song = songs[ranking.song_indices[0]]
    if not song.is_whole:
        log(f"{memory} holds only parts of {song.name}, so the continuation may be wrong")
    continuation, transposition = _build_continuation(
        query, song.score, ranking.first_note_indices[0], ranking.last_note_indices[0]
    )
    # The round trip through tokens gives the cue the same articulation as the stored songs.
    original = decode_melody(encode_melody(cue_score, MIN_REST_TICKS), cue_score)
    completed = concatenate_scores(original.select_notes(slice(-1)), continuation)
    return Completion(
        song=song.name,
        candidates=candidates,
        transposition=transposition,
        tokens=len(encode_melody(completed, MIN_REST_TICKS)),
        microcodes=len(ensemble),
        cue_notes=len(cue_score),
        added_notes=len(completed) - len(cue_score),
        original=source.render_piece(original, "Fragment"),
        recalled=source.render_piece(completed, song.name),
        notices=log.notices,
    )
