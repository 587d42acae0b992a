"""Learning whole songs into a memory file.

A stored song is *whole* if the memory replays it exactly, and *partial* otherwise.
"""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

from ..arrays import Array
from ..corpus.read_options import ReadOptions
from ..corpus.sources import Sources
from ..errors import InputError, require_range
from ..files import PathLike, check_output_path, lock_file
from ..formats import MUSIC_FILE_SUFFIXES
from ..memory.ensemble import MAX_CAPACITY
from ..memory.song_index import Song, SongIndex
from ..music.piece import TrackSelector
from ..music.time import TICKS_PER_QUARTER
from ..options import normalise_arguments
from ..progress import NoticeLog, Progress
from ..tokenization.melody import MELODY_VOCABULARY_SIZE, compute_melody_signature
from .melodies import MIN_MELODY_NOTES, SongReport, TokenizedMelody, read_melodies

MAX_ORDER = 256  # tokens; long enough to distinguish one verse from the next

# Shorter gaps count as part of the note, so a fragment matches however staccato it is played.
MIN_REST_TICKS = TICKS_PER_QUARTER

_MAX_LISTED_SONGS = 20  # in one message


@dataclass(frozen=True)
class Memorized:
    """The result of `memorize`.

    Attributes:
        memory: The path of the memory file.
        songs: The number of songs, old and new, that the memory now replays exactly.
        microcodes: The number of microcodes in the memory.
        added: How each file that this call learned was read. Duplicates are not included.
        partial: The names of the stored songs that the memory does not replay exactly.
        forgotten: The names of the songs that it replayed exactly before this call, but no longer.
        notices: Warnings, such as for skipped files.
    """

    memory: Path
    songs: int
    microcodes: int
    added: list[SongReport]
    partial: list[str]
    forgotten: list[str]
    notices: list[str]


def _format_song_names(songs: Iterable[Song]) -> str:
    """Return the songs' names separated by commas, abbreviating a long list."""
    names = [song.name for song in songs]
    text = ", ".join(names[:_MAX_LISTED_SONGS])
    if len(names) > _MAX_LISTED_SONGS:
        text += f" and {len(names) - _MAX_LISTED_SONGS} more"
    return text


def _load_or_create_index(path: Path, capacity: int | None) -> SongIndex:
    """Return the index at `path`, or an empty one. `capacity`, if given, replaces its own."""
    if not path.exists():
        return SongIndex.create_empty(MELODY_VOCABULARY_SIZE, MAX_ORDER, capacity)
    index = SongIndex.load(path, MELODY_VOCABULARY_SIZE)
    if capacity:
        if capacity < index.codes.code_count:
            raise InputError(
                f"{path} holds {index.codes.code_count:,} microcodes, so a `capacity` of "
                f"{capacity:,} would forget some; memorize into a new file instead"
            )
        index.capacity = capacity
    return index


def _select_new_songs(
    melodies: list[TokenizedMelody], index: SongIndex, old_songs: dict[int, Array], log: NoticeLog
) -> list[tuple[Song, TokenizedMelody]]:
    """Name each melody, and skip those that duplicate a whole song or an earlier melody.

    `old_songs` has the tokens of the whole songs of `index`, by song index. Duplicates may differ
    in key, note values and articulation. A partial song is learned again under its stored name.
    """
    song_by_signature = {
        compute_melody_signature(tokens): index.songs[song_index]
        for song_index, tokens in old_songs.items()
    }
    partial_songs = [index.songs[song_index] for song_index in index.partial_song_indices]
    partial_song_by_checksum = {song.checksum: song for song in partial_songs}
    used_names = {song.name for song in index.songs}
    selected = []
    for melody in melodies:
        signature = compute_melody_signature(melody.tokens)
        if signature in song_by_signature:
            log(
                f"skipped {melody.path}: already remembered, as {song_by_signature[signature].name}"
            )
            continue
        song = Song.from_tokens(melody.path.name, melody.tokens)
        if song.checksum in partial_song_by_checksum:
            song = partial_song_by_checksum[song.checksum]
        elif song.name in used_names:  # the same file name in another directory
            directory_and_name = Path(*melody.path.resolve().parts[-2:])
            song = song._replace(name=str(directory_and_name))
        song_by_signature[signature] = song
        used_names.add(song.name)
        selected.append((song, melody))
    return selected


def _find_prefix_songs(songs: Iterable[tuple[Song, Array]]) -> dict[Song, Song]:
    """Map each song that is the opening of another to that other, following chains to the longest.

    Such songs cannot both be whole: where one ends, the other has to continue. In sorted order, a
    prefix comes directly before a signature that extends it.
    """
    signatures = sorted((compute_melody_signature(tokens), song) for song, tokens in songs)
    full_song_by_prefix: dict[Song, Song] = {}
    for (later_signature, later_song), (signature, song) in pairwise(reversed(signatures)):
        if later_signature.startswith(signature):
            full_song_by_prefix[song] = full_song_by_prefix.get(later_song, later_song)
    return full_song_by_prefix


def _add_songs_within_capacity(
    index: SongIndex, old_songs: dict[int, Array], new_songs: list[tuple[Song, Array]], seed: int
) -> SongIndex:
    """Return `index` with `new_songs`, dropping as few of its oldest songs as the capacity allows.

    `old_songs` has the tokens of the whole songs of `index`, by song index. The new songs are first
    added to the existing codes. If any song is then partial, the index is rebuilt from scratch.
    """
    oldest_first = [(index.songs[i], old_songs[i]) for i in sorted(old_songs)]
    extended = index.with_added_songs(new_songs, old_songs, seed)
    if not index.capacity or not oldest_first:
        return extended
    if extended.whole_songs >= {song for song, _ in oldest_first + new_songs}:
        return extended

    @cache
    def rebuild_index(dropped_count: int) -> SongIndex:
        return index.with_only_songs(oldest_first[dropped_count:] + new_songs, seed)

    # A new song that is partial even without any old song is no reason to drop one.
    attainable_new_songs = rebuild_index(len(oldest_first)).whole_songs

    def is_sufficient(dropped_count: int) -> bool:
        kept_songs = {song for song, _ in oldest_first[dropped_count:]}
        return rebuild_index(dropped_count).whole_songs >= attainable_new_songs | kept_songs

    if is_sufficient(0):
        return rebuild_index(0)
    if extended.whole_songs >= attainable_new_songs | index.whole_songs:
        return extended
    return rebuild_index(bisect_left(range(len(oldest_first)), True, key=is_sufficient))


def _report_incomplete_songs(before: SongIndex, after: SongIndex, log: NoticeLog) -> None:
    """Log the songs that were dropped from the index, and those that are partial in `after`."""
    dropped_songs = sorted(set(before.songs) - set(after.songs))
    if dropped_songs:
        log(f"forgotten, to stay within the capacity: {_format_song_names(dropped_songs)}")
    if after.partial_song_indices:
        if after.capacity:
            explanation = "memorize them again with a larger `capacity`"
        else:
            explanation = f"a passage of over {MAX_ORDER} notes recurs with different continuations"
        names = _format_song_names(after.songs[i] for i in after.partial_song_indices)
        log(f"these songs are only partly stored ({explanation}): {names}")


@normalise_arguments
def memorize(
    paths: Sources,
    memory: PathLike,
    *,
    capacity: int | None = None,
    force: bool = False,
    track: TrackSelector = (),
    metre: str | None = None,
    drums: TrackSelector = (),
    pickup: float | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Memorized:
    """Add the melodies of some pieces to a memory file, which `complete` can then search.

    The files of the songs that the memory already holds are not needed. A melody that it already
    replays exactly is skipped, whatever its key, note values and articulation. A melody that is
    only the opening of another is stored as that other.

    Args:
        paths: The music: files, directories or pieces. A melody of fewer than 8 notes is skipped.
        memory: The memory file. It is created if it does not exist.
        capacity: The maximum number of microcodes. It is saved in the file, and applies to later
            calls too. By default the file's capacity is kept, and a new file has no limit.
        force: Whether old songs may be forgotten, oldest first, so that the new ones fit.
        track: The tracks to read, by number, "TRACK:CHANNEL" or name. By default the melody is
            chosen from all of them.
        metre: A time signature, such as "3/4", to use instead of the files' own.
        drums: The parts that are drums, in place of the guess; see `read`.
        pickup: The length of an incomplete first bar, in quarters; see `read`.
        seed: The seed for the random choice of microcodes.
        progress: Receives notices as they occur.

    Returns:
        What the memory now holds.

    Raises:
        InputError: If no file has a usable melody, `memory` is not a valid memory file, `capacity`
            is below the number of microcodes already stored, or old songs would be forgotten
            without `force`. The file is then unchanged.
    """
    require_range("`capacity`", capacity, 1, MAX_CAPACITY)
    log = NoticeLog(progress)
    path = check_output_path(memory, overwrite=True)
    if path.suffix.lower() in MUSIC_FILE_SUFFIXES and not path.exists():
        raise InputError(
            f"{path} is no name for a memory file, since {path.suffix} is a music format; "
            "use the suffix .memory"
        )

    with lock_file(path, wait=True), log.report_compilation():
        is_new_file = not path.exists()
        index = _load_or_create_index(path, capacity)
        old_songs = index.replay_songs(index.build_ensemble())
        index.partial_song_indices = [i for i in range(len(index.songs)) if i not in old_songs]

        read_options = ReadOptions.from_arguments(track, metre, drums, pickup)
        melodies = read_melodies(paths, read_options, log, MIN_MELODY_NOTES, MIN_REST_TICKS)
        selected = _select_new_songs(melodies, index, old_songs, log)

        full_song_by_prefix = _find_prefix_songs(
            [(index.songs[i], tokens) for i, tokens in old_songs.items()]
            + [(song, melody.tokens) for song, melody in selected]
        )
        for prefix, full_song in full_song_by_prefix.items():
            log(f"{prefix.name} is the opening of {full_song.name}, and is stored as that song")
        selected = [(song, melody) for song, melody in selected if song not in full_song_by_prefix]
        if any(song in full_song_by_prefix for song in index.songs):
            index = index.with_replaced_songs(full_song_by_prefix)
            old_songs = index.replay_songs(index.build_ensemble())

        new_songs = [(song, melody.tokens) for song, melody in selected]
        updated = (
            _add_songs_within_capacity(index, old_songs, new_songs, seed) if selected else index
        )
        forgotten_songs = sorted(index.whole_songs - updated.whole_songs)
        if forgotten_songs and not force:
            remedy = "a larger `capacity`, or `force`" if index.capacity else "`force`"
            raise InputError(
                f"{path} is unchanged: the new songs would displace {len(forgotten_songs)} of the "
                f"stored songs ({_format_song_names(forgotten_songs)}). Use {remedy} to forget them"
            )
        updated.save(path, overwrite=not is_new_file)

    _report_incomplete_songs(index, updated, log)
    return Memorized(
        memory=path,
        songs=len(updated.whole_songs),
        microcodes=updated.codes.code_count,
        added=[melody.build_report() for _, melody in selected],
        partial=[updated.songs[i].name for i in updated.partial_song_indices],
        forgotten=[song.name for song in forgotten_songs],
        notices=log.notices,
    )
