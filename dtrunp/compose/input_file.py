"""The piece that is continued, harmonised or filled, in the forms that generation needs."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..arrays import Array
from ..corpus.read_options import ReadOptions
from ..corpus.sources import Sources, get_source_paths, list_sources, read_single_piece
from ..errors import InputError
from ..files import PathLike
from ..formats.midi.new_tracks import NewPart, add_part_tracks
from ..formats.midi.splice import MidiEditor
from ..formats.midi.write import encode_midi
from ..models.model import Model, load_model_or_shipped
from ..music.concatenation import concatenate_pieces, list_track_names
from ..music.piece import Piece, get_part_indices
from ..music.quantise import align_to_grid, quantise_parts
from ..music.score import GridAlignment, Score
from ..progress import NoticeLog
from .performance import PerformanceTemplate

DEFAULT_MODEL_NAME = "ensemble"


@dataclass(frozen=True)
class InputFile:
    """An input piece, its quantisation, and its MIDI events.

    Every note mask in this class has one element per row of `piece.notes`.

    Attributes:
        path: The file's path, for messages.
        piece: The whole piece, including unselected tracks. Every track has a name, maybe "".
        alignment: The onset and duration of each note of `piece` in ticks, and the mapping between
            ticks and the file's quarters.
        is_selected: Note mask of the tracks that the `track` argument selects.
        editor: The file's MIDI events, which are edited in place to become a take's backing.
    """

    path: Path
    piece: Piece
    alignment: GridAlignment
    is_selected: Array
    editor: MidiEditor

    def convert_to_quarters(self, tick: int) -> float:
        """Return the time of a grid tick in the file's own quarters."""
        return float(self.alignment.to_quarters(np.array(tick)))

    def expand_to_parts(self, note_mask: Array) -> Array:
        """Return the mask of all notes that share a track and channel with one in `note_mask`."""
        part_indices = get_part_indices(self.piece.notes)
        return np.isin(part_indices, part_indices[note_mask])

    def build_score(self, note_mask: Array, bars: Array) -> tuple[Score, Array]:
        """Quantise the notes in `note_mask` as a score with the bar table `bars`.

        Returns the score and, for every note of `piece`, the score's part for that note's track
        and channel, or -1 if the score has none.
        """
        score, score_parts = quantise_parts(self.piece, self.alignment, note_mask)
        note_parts = score_parts[get_part_indices(self.piece.notes)]
        return replace(score, bars=bars), note_parts

    def build_performance_template(
        self, note_mask: Array, note_parts: Array, score: Score
    ) -> PerformanceTemplate:
        """Return the notes in `note_mask`, both quantised and as played.

        The template has the parts and bars of `score`; `note_parts` gives the part in `score` of
        every note of `piece`.
        """
        all_notes = replace(
            score,
            onset=self.alignment.onset,
            duration=self.alignment.duration,
            pitch=self.piece.notes["pitch"].astype(np.int64),
            part=note_parts,
        )
        rows = np.flatnonzero(note_mask)
        rows = rows[np.lexsort((all_notes.pitch[rows], all_notes.onset[rows]))]
        return PerformanceTemplate(
            all_notes.select_notes(rows), self.piece.notes[rows], self.alignment
        )

    def add_tracks(
        self, piece: Piece, new_parts: list[NewPart], start: float, end: float, log: NoticeLog
    ) -> tuple[Piece, list[tuple[int, int]]]:
        """Add a track to `editor` for each of `new_parts`, to play from quarter `start` to `end`.

        Returns `piece` with those tracks' names and programs, and each one's (track, channel).
        """
        addresses = add_part_tracks(self.editor, new_parts, start, end)
        other_port_count = sum(address.is_on_other_port for address in addresses)
        if other_port_count:
            log(
                f"{self.path} has too few free channels, so {other_port_count} new part(s) use "
                "another MIDI port; a player that ignores ports merges them with existing parts"
            )
        programs = dict(piece.programs)
        for (track, channel, _), part in zip(addresses, new_parts, strict=True):
            program = part.reference_part.program if part.program is None else part.program
            if program is not None:
                programs[f"{track}:{channel}"] = program
        track_names = (*piece.track_names, *(part.name for part in new_parts))
        piece = replace(piece, track_names=track_names, programs=programs)
        return piece, [(track, channel) for track, channel, _ in addresses]


def _pad_track_names(piece: Piece) -> Piece:
    """Return `piece` with a name for every track, so that an appended name is a new track's."""
    return replace(piece, track_names=tuple(list_track_names(piece)))


def _select_notes(sources: Sources, piece: Piece, read_options: ReadOptions) -> Array:
    """Return the note mask of the selected tracks of `piece`, which was read from `sources`.

    In a list of clips, a selector refers to each clip's own tracks, which may have been renumbered.
    """
    source_list = list_sources(sources)
    if len(source_list) == 1 or not read_options.tracks:
        return read_options.get_note_mask(piece)
    clip_options = replace(read_options, tracks=())
    clips = [read_single_piece(source, clip_options, NoticeLog())[1] for source in source_list]
    _, placements = concatenate_pieces(clips)
    # Per clip, each part's (track, channel) -> its track in `piece`; empty for the first clip.
    part_tracks = [{}, *(placement.part_tracks for placement in placements)]

    is_selected = np.zeros(len(piece.notes), bool)
    for selector in read_options.tracks:
        selection = replace(read_options, tracks=(selector,))
        parts = []
        for clip, new_tracks in zip(clips, part_tracks, strict=True):
            with suppress(InputError):  # another clip may have this part
                for part in replace(clip, notes=clip.notes[selection.get_note_mask(clip)]).parts():
                    track = new_tracks.get((part.track, part.channel), part.track)
                    parts.append(part._replace(track=track))
        is_selected |= piece.get_part_mask(parts) if parts else selection.get_note_mask(piece)
    return is_selected


def read_input_file(sources: Sources, read_options: ReadOptions, log: NoticeLog) -> InputFile:
    """Read `sources` as one piece, and log a notice if its metre is unknown.

    The tracks in `read_options` only set `is_selected`: all tracks are read, because a take
    keeps the unselected ones.
    """
    path, piece = read_single_piece(sources, replace(read_options, tracks=()), log)
    midi_data = piece.origin.data or encode_midi(piece)
    keep_metres = piece.origin.has_original_metre and not read_options.overrides_bars
    editor = MidiEditor(midi_data, keep_metres)
    alignment = align_to_grid(piece)
    piece = _pad_track_names(piece)
    try:
        is_selected = _select_notes(sources, piece, read_options)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if not piece.metres:
        log(f"the metre of {path} is unknown, so 4/4 is assumed; set it with `metre`")
    return InputFile(path, piece, alignment, is_selected, editor)


def load_conditioned_inputs(
    operation: str,
    music: Sources,
    model: PathLike | Model | None,
    read_options: ReadOptions,
    log: NoticeLog,
) -> tuple[InputFile, Model, list[Path]]:
    """Load the inputs of an operation that generates around a piece's notes.

    Returns the piece, the model, and the paths of both. Raises `InputError`, naming `operation`,
    if the model cannot be conditioned on fixed notes.
    """
    sources = list_sources(music)
    input_paths = get_source_paths([*sources, model])
    model = load_model_or_shipped(model, log, DEFAULT_MODEL_NAME)
    model.require_conditioning_support(operation)
    return read_input_file(sources, read_options, log), model, input_paths
