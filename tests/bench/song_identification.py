"""Measure how often hummed fragments are identified, and how often out-of-set ones are matched.

    python -m tests.bench.song_identification SONG_COUNT QUERY_COUNT DIRECTORY...

SONG_COUNT of the directories' melodies are indexed. The out-of-set queries come from the others,
except those that duplicate an indexed melody.
"""

import sys
from collections.abc import Iterator, Sequence

import numpy as np

from dtrunp.arrays import Array
from dtrunp.corpus.duplicates import DuplicateIndex
from dtrunp.corpus.read_options import ReadOptions
from dtrunp.memory.alignment import MelodyBatch
from dtrunp.music.score import Score
from dtrunp.progress import NoticeLog
from dtrunp.retrieval.melodies import read_melodies
from dtrunp.retrieval.memorize import MIN_REST_TICKS
from dtrunp.retrieval.song_identification import SongRanking, rank_songs
from dtrunp.tokenization.melody import compute_melody_signature, decode_melody_notes

from ..support.humming import SINGING_ERRORS, simulate_humming

_MIN_NOTE_COUNT = 16  # a melody must be longer than a query


def _split_melodies(
    melodies: Sequence[Array], song_count: int, rng: np.random.Generator
) -> tuple[list[Score], list[Score]]:
    """Return `song_count` random distinct melodies, and the others that duplicate none of them."""
    melodies_by_signature = {compute_melody_signature(tokens): tokens for tokens in melodies}
    distinct_melodies = list(melodies_by_signature.values())
    scores = [
        Score(*decode_melody_notes(distinct_melodies[index]))
        for index in rng.permutation(len(distinct_melodies))
    ]
    indexed_songs = scores[:song_count]
    duplicate_index = DuplicateIndex(indexed_songs)
    other_songs = [
        song for song in scores[song_count:] if not duplicate_index.find_duplicates(song)
    ]
    return indexed_songs, other_songs


def _is_single_match(ranking: SongRanking) -> bool:
    return ranking.contender_count == 1


def print_identification_rates(
    melodies: Sequence[Array], song_count: int, query_count: int
) -> None:
    """Print the fraction of queries that are matched, for each type of query.

    `melodies` has each melody's tokens. `simulate_humming` defines the types of rhythm.
    """
    rng = np.random.default_rng(0)
    indexed_songs, out_of_set_songs = _split_melodies(melodies, song_count, rng)
    song_batch = MelodyBatch.from_notes(
        pitches=np.concatenate([song.pitch for song in indexed_songs]),
        onsets=np.concatenate([song.onset for song in indexed_songs]),
        note_counts=np.array([len(song) for song in indexed_songs]),
    )

    def run_queries(songs: list[Score], rhythm: str) -> Iterator[tuple[int, SongRanking]]:
        """Yield the index of a random song, and the ranking for a hummed fragment of it."""
        for song_index in rng.integers(len(songs), size=query_count):
            song = songs[song_index]
            error = None if rhythm == "exact" else rng.choice(SINGING_ERRORS)
            pitches, onsets = simulate_humming(song.pitch, song.onset, rng, rhythm, error)
            yield song_index, rank_songs(pitches, onsets, song_batch)

    for rhythm in "loose", "even":
        is_identified = []
        is_in_top_three = []
        for song_index, ranking in run_queries(indexed_songs, rhythm):
            is_identified.append(
                _is_single_match(ranking) and ranking.song_indices[0] == song_index
            )
            is_in_top_three.append(song_index in ranking.song_indices[:3])
        print(
            f"{rhythm}: identified {np.mean(is_identified):.3f}, "
            f"in the top three {np.mean(is_in_top_three):.3f}"
        )
    for rhythm in "exact", "loose", "even":
        queries = run_queries(out_of_set_songs, rhythm)
        is_matched = [_is_single_match(ranking) for _, ranking in queries]
        print(f"out-of-set, {rhythm}: {np.mean(is_matched):.4f}")
    is_matched = [
        _is_single_match(rank_songs(song.pitch, song.onset, song_batch))
        for song in out_of_set_songs[:query_count]
    ]
    print(f"out-of-set, whole ({len(is_matched)}): {np.mean(is_matched):.4f}")


def main() -> None:
    song_count, query_count, *paths = sys.argv[1:]
    melodies = read_melodies(paths, ReadOptions(), NoticeLog(), _MIN_NOTE_COUNT, MIN_REST_TICKS)
    tokens = [melody.tokens for melody in melodies]
    print_identification_rates(tokens, int(song_count), int(query_count))


if __name__ == "__main__":
    main()
