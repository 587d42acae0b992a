"""A sparse ensemble that stores whole songs by name, and the memory file that holds it.

The songs' tokens are not saved. Each song is learned between a start and an end token, with enough
of its opening stored to distinguish it from the others. *Replaying* finds those openings, continues
each with the ensemble's predictions, and identifies the result by its checksum. A song that
replays exactly is *whole*; any other is *partial*.
"""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .. import archive
from ..arrays import Array
from ..errors import require_range
from .ensemble import MAX_CAPACITY, MAX_ORDER, MIN_ORDER, MicrocodeBatch, SparseEnsemble
from .learning import train_memorization_epoch
from .voting import MAX_SHORT_ORDER

FORMAT_VERSION = 1
_FILE_TYPE = "memory"

# No note has these tokens, since their duration would be 0.
END_TOKEN = 0
START_TOKEN = 1

_EPOCH_COUNT = 4  # of gradient training, which only a limited capacity needs
_CORRECTION_ROUND_COUNT = 10
_FORCED_ROUND_COUNT = 2  # the last of those rounds

# The codes to allocate for new songs: the short ones and a few long ones for each token, and some
# more for corrections.
_NEW_CODES_PER_TOKEN = MAX_SHORT_ORDER + 2
_SPARE_CODE_COUNT = 1000

# The largest values that a valid file can have.
_MAX_OCCURRENCE_COUNT = 1 << 24
_MAX_WEIGHT = 1e30
_MAX_SONG_TOKEN_COUNT = 1 << 22


class Song(NamedTuple):
    """The identity of a stored song. Files hold it as a list of these three fields.

    Attributes:
        name: The name to report.
        token_count: Its length, without the start and end tokens.
        checksum: A hash of its tokens, which identifies a replayed or a repeated song.
    """

    name: str
    token_count: int
    checksum: str

    @classmethod
    def from_tokens(cls, name: str, tokens: Array) -> "Song":
        return cls(name, len(tokens), _compute_checksum(tokens))


def _compute_checksum(tokens: Array) -> str:
    """Return the first 16 hex digits of the SHA-256 of `tokens` as little-endian int64."""
    return hashlib.sha256(tokens.astype("<i8").tobytes()).hexdigest()[:16]


def _add_delimiters(tokens: Array) -> Array:
    return np.asarray(np.r_[START_TOKEN, tokens, END_TOKEN])


def _compute_unique_prefix_lengths(songs: dict[int, Array]) -> dict[int, int]:
    """Return, by song index, the length of the shortest prefix that no other song has.

    In lexicographic order, a song shares its longest prefix with one of its two neighbours.
    """
    prefix_lengths = dict.fromkeys(songs, 1)
    sorted_indices = sorted(songs, key=lambda song_index: songs[song_index].tolist())
    for previous, current in pairwise(sorted_indices):
        overlap = min(len(songs[previous]), len(songs[current]))
        first_difference = int((songs[previous][:overlap] != songs[current][:overlap]).argmax())
        prefix_lengths[previous] = max(prefix_lengths[previous], first_difference + 1)
        prefix_lengths[current] = first_difference + 1
    return prefix_lengths


def _correct_until_whole(
    ensemble: SparseEnsemble, songs: dict[int, Array], old_indices: Collection[int]
) -> None:
    """Store each song's unique prefix, and insert codes until the rest is predicted without error.

    `songs` has delimited tokens by song index. No gradient steps are taken, since a step for one
    song could undo another's. Where two songs cannot both be correct, the last rounds force the one
    in `old_indices`. Errors may remain after `_CORRECTION_ROUND_COUNT` rounds.
    """
    prefix_lengths = _compute_unique_prefix_lengths(songs)
    for song_index, tokens in songs.items():
        ensemble.insert_prefix_codes(tokens, prefix_lengths[song_index], song_index)

    def find_errors(song_indices: Iterable[int]) -> dict[int, bytes]:
        """Return the mask of errors, as bytes, of each song that has any after its prefix."""
        error_masks = {}
        for song_index in song_indices:
            tokens = songs[song_index]
            is_error = (ensemble.predict(tokens) != tokens)[prefix_lengths[song_index] :]
            if is_error.any():
                error_masks[song_index] = is_error.tobytes()
        return error_masks

    unchanged_errors: dict[int, bytes] = {}  # error masks on which a round had no effect
    corrected_indices: set[int] = set()
    for round_index in range(_CORRECTION_ROUND_COUNT):
        is_forced = round_index >= _CORRECTION_ROUND_COUNT - _FORCED_ROUND_COUNT
        errors = find_errors(songs)
        songs_to_correct = {
            index: songs[index]
            for index, error_mask in errors.items()
            if index in old_indices or (not is_forced and error_mask != unchanged_errors.get(index))
        }
        if not songs_to_correct:
            return
        # The new codes must not reintroduce errors in the songs that earlier rounds corrected.
        other_songs = [
            songs[index] for index in sorted(corrected_indices - songs_to_correct.keys())
        ]
        ensemble.correct_errors(songs_to_correct, other_songs, is_forced)
        for song_index, error_mask in find_errors(songs_to_correct).items():
            if error_mask == errors[song_index]:
                unchanged_errors[song_index] = error_mask
        corrected_indices.update(songs_to_correct)


@dataclass
class SongIndex:
    """The contents of a memory file.

    Attributes:
        vocabulary_size: All tokens are below this.
        max_order: The length of the longest possible code, in tokens.
        capacity: The maximum number of codes, or None to grow with the songs.
        songs: The songs, oldest first. A *song index* is a position in this list.
        codes: The stored microcodes.
        weights: Each code's weight.
        code_song_indices: The song for which each code was inserted.
        partial_song_indices: The songs that do not replay exactly.
    """

    vocabulary_size: int
    max_order: int
    capacity: int | None
    songs: list[Song]
    codes: MicrocodeBatch
    weights: Array
    code_song_indices: Array
    partial_song_indices: list[int] = field(default_factory=list)

    @classmethod
    def create_empty(
        cls, vocabulary_size: int, max_order: int, capacity: int | None = None
    ) -> "SongIndex":
        """Return an index with no songs."""
        require_range("the maximum order", max_order, MIN_ORDER, MAX_ORDER)
        empty = np.empty(0, np.int64)
        return cls(
            vocabulary_size=vocabulary_size,
            max_order=max_order,
            capacity=capacity,
            songs=[],
            codes=MicrocodeBatch(empty, empty, empty, empty),
            weights=np.empty(0),
            code_song_indices=empty,
        )

    @property
    def whole_songs(self) -> set[Song]:
        """The songs that replay exactly."""
        return set(self.songs) - {self.songs[index] for index in self.partial_song_indices}

    def build_ensemble(self, free_count: int = 0, seed: int = 0) -> SparseEnsemble:
        """Return an ensemble of the stored codes, with up to `free_count` free entries.

        It never exceeds `capacity`; if there are more codes, those of highest weight are kept.
        """
        code_count = self.codes.code_count
        capacity = min(code_count + free_count, self.capacity or MAX_CAPACITY)
        kept: Array | slice = slice(None)
        if capacity < code_count:
            kept = np.sort(np.argsort(-self.weights, kind="stable")[:capacity])
        ensemble = SparseEnsemble(max(capacity, 1), self.max_order, self.vocabulary_size, seed)
        ensemble.insert_codes(
            self.codes.select_codes(kept),
            self.weights[kept],
            self.code_song_indices[kept],
            insertion_visit=1,  # so that they are counted once in each song that is learned next
        )
        return ensemble

    def replay_songs(self, ensemble: SparseEnsemble) -> dict[int, Array]:
        """Return the tokens of each song that `ensemble` replays exactly, by ascending index.

        The first attempt assumes that all short codes are stored, which is faster; the checksums
        reject any wrong result. Only if a song not known to be partial is missing does a second
        attempt take every vote.
        """
        whole_songs = self._decode_songs(ensemble, has_all_short_codes=True)
        if len(whole_songs.keys() | set(self.partial_song_indices)) < len(self.songs):
            whole_songs |= self._decode_songs(ensemble, has_all_short_codes=False)
        return dict(sorted(whole_songs.items()))

    def _decode_songs(
        self, ensemble: SparseEnsemble, has_all_short_codes: bool
    ) -> dict[int, Array]:
        """Return, by song index, the tokens of each song that `ensemble` reproduces exactly.

        Each stored song prefix is continued greedily, and the result is identified by its checksum.
        `has_all_short_codes` enables a faster prediction that may be wrong if a short code is
        missing; it stays set on `ensemble`.
        """
        ensemble.set_has_all_short_codes(has_all_short_codes)
        index_by_checksum = {song.checksum: index for index, song in enumerate(self.songs)}
        max_length = 1 + max((song.token_count for song in self.songs), default=0)
        prefixes = ensemble.find_stored_prefixes(START_TOKEN)
        prompts = (prefix[prefix != END_TOKEN] for prefix in prefixes)
        whole_songs = {}
        for decoded in ensemble.decode_continuations(prompts, max_length, END_TOKEN):
            tokens = decoded[1:]  # without the start token
            song_index = index_by_checksum.get(_compute_checksum(tokens))
            if song_index is not None:
                whole_songs[song_index] = tokens
        return whole_songs

    def with_added_songs(
        self, new_songs: Sequence[tuple[Song, Array]], old_songs: dict[int, Array], seed: int
    ) -> "SongIndex":
        """Return a copy that has also learned `new_songs`, each given with its tokens.

        `old_songs` is the result of `replay_songs`. Errors that the new songs cause in them are
        corrected as far as the capacity allows.
        """
        songs = list(dict.fromkeys([*self.songs, *(song for song, _ in new_songs)]))
        index_by_song = {song: index for index, song in enumerate(songs)}
        new_tokens = {index_by_song[song]: _add_delimiters(tokens) for song, tokens in new_songs}
        old_tokens = {index: _add_delimiters(tokens) for index, tokens in old_songs.items()}

        new_token_count = sum(len(tokens) for tokens in new_tokens.values())
        free_count = new_token_count * _NEW_CODES_PER_TOKEN + _SPARE_CODE_COUNT
        ensemble = self.build_ensemble(free_count, seed)
        self._insert_short_codes(ensemble, new_tokens)
        ensemble.set_has_all_short_codes(not self.capacity)
        if self.capacity:
            for _ in range(_EPOCH_COUNT):
                train_memorization_epoch(ensemble, new_tokens)
        _correct_until_whole(ensemble, old_tokens | new_tokens, old_songs.keys())

        table = ensemble.table
        entries = ensemble.get_used_entries()
        updated = replace(
            self,
            songs=songs,
            codes=MicrocodeBatch.from_entries(table.store, table.orders, entries),
            weights=table.weights[entries],
            code_song_indices=table.song_indices[entries],
            partial_song_indices=[],
        )
        whole_songs = updated.replay_songs(ensemble)
        updated.partial_song_indices = [i for i in range(len(songs)) if i not in whole_songs]
        return updated

    def _insert_short_codes(self, ensemble: SparseEnsemble, songs: dict[int, Array]) -> None:
        """Insert the codes of up to `MAX_SHORT_ORDER` tokens that occur in `songs`.

        `songs` has tokens by song index. With a limited capacity, each song gets a random sample
        that fills an equal part of the free entries. Longer codes are inserted later, as song
        prefixes and corrections.
        """
        for done_count, (song_index, tokens) in enumerate(songs.items()):
            codes = MicrocodeBatch.from_songs([tokens], min(MAX_SHORT_ORDER, self.max_order))
            if self.capacity:
                max_count = (ensemble.capacity - len(ensemble)) // (len(songs) - done_count)
            else:
                max_count = codes.code_count
            ensemble.insert_random_codes(codes, max_count, song_index, insertion_visit=-len(songs))

    def with_only_songs(self, songs: Sequence[tuple[Song, Array]], seed: int) -> "SongIndex":
        """Return an index of the same capacity that has learned `songs` and no others."""
        empty = SongIndex.create_empty(self.vocabulary_size, self.max_order, self.capacity)
        return empty.with_added_songs(songs, {}, seed)

    def with_replaced_songs(self, replacements: dict[Song, Song]) -> "SongIndex":
        """Return a copy in which each key of `replacements` is replaced by its value.

        The replacement takes over the old song's codes, and songs that become equal are merged. A
        replacement that is new is listed, but the caller has yet to learn it.
        """
        replaced = [replacements.get(song, song) for song in self.songs]
        songs = list(dict.fromkeys(replaced))
        new_indices = np.array([songs.index(song) for song in replaced])
        return replace(
            self,
            songs=songs,
            code_song_indices=new_indices[self.code_song_indices],
            partial_song_indices=[
                int(new_indices[index])
                for index in self.partial_song_indices
                if replaced[index] not in replacements.values()
            ],
        )

    def save(self, path: Path, overwrite: bool = True) -> None:
        """Write the memory file. Its keys are part of the file format."""
        header = {
            "max_order": self.max_order,
            "capacity": self.capacity,
            "songs": self.songs,
            "partial": self.partial_song_indices,
        }
        arrays = {
            "history": self.codes.history_hashes,
            "token": self.codes.tokens.astype(np.int32),
            "times": self.codes.counts.astype(np.int32),
            "order": self.codes.orders.astype(np.int32),
            "weight": self.weights,
            "owner": self.code_song_indices.astype(np.int32),
        }
        archive.save_archive(path, _FILE_TYPE, FORMAT_VERSION, header, arrays, overwrite=overwrite)

    @classmethod
    def load(cls, path: Path, vocabulary_size: int) -> "SongIndex":
        """Read a memory file. Raises `InputError` if it is missing, damaged or of another type."""
        with archive.open_archive(path, _FILE_TYPE, FORMAT_VERSION) as (header, arrays):

            def read_integers(key: str) -> Array:
                return arrays[key].astype(np.int64, casting="safe")

            index = cls(
                vocabulary_size=vocabulary_size,
                max_order=int(header["max_order"]),
                capacity=None if header["capacity"] is None else int(header["capacity"]),
                songs=[
                    Song(str(name), int(token_count), str(checksum))
                    for name, token_count, checksum in header["songs"]
                ],
                codes=MicrocodeBatch(
                    history_hashes=read_integers("history"),
                    tokens=read_integers("token"),
                    counts=read_integers("times"),
                    orders=read_integers("order"),
                ),
                weights=arrays["weight"].astype(float),
                code_song_indices=read_integers("owner"),
                partial_song_indices=[int(index) for index in header.get("partial", [])],
            )
            index._validate_contents()  # `open_archive` reports a ValueError as a damaged file
            return index

    def _validate_contents(self) -> None:
        """Raise `ValueError` for values that kernels, which check no bounds, must not receive."""
        last_song_index = len(self.songs) - 1
        song_lengths = [song.token_count for song in self.songs]
        ranges_by_key = {
            "token": (self.codes.tokens, 0, self.vocabulary_size - 1),
            "times": (self.codes.counts, 1, _MAX_OCCURRENCE_COUNT),
            "order": (self.codes.orders, MIN_ORDER, self.max_order),
            "owner": (self.code_song_indices, 0, last_song_index),
            "partial": (np.array(self.partial_song_indices), 0, last_song_index),
            "weight": (self.weights, -_MAX_WEIGHT, _MAX_WEIGHT),
            "songs": (np.array(song_lengths), 1, _MAX_SONG_TOKEN_COUNT),
            "max_order": (np.array([self.max_order]), MIN_ORDER, MAX_ORDER),
            "capacity": (np.array([self.capacity or 1]), 1, MAX_CAPACITY),
        }
        for key, (values, minimum, maximum) in ranges_by_key.items():
            if not ((minimum <= values) & (values <= maximum)).all():
                raise ValueError(f"a value of {key!r} is out of range")
        columns = (*self.codes, self.weights, self.code_song_indices)
        if any(column.shape != (len(self.weights),) for column in columns):
            raise ValueError("its columns differ in length")
