"""Parsing a MusicXML, MEI or kern file into a `Piece`."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
from lxml import etree

from ...arrays import Array, build_record_array
from ...errors import InputError
from ...music.key import KeySignature
from ...music.piece import MAX_QUARTERS, Piece, PrintedBar, check_total_duration, sort_notes
from ...music.time import MICROSECONDS_PER_MINUTE, TEMPO_DTYPE
from .. import MEI_ROOT_TAG, MUSICXML_ROOT_TAGS
from ..midi.contents import MAX_NOTES
from ..midi.events import GM_DRUM_CHANNEL
from .bars import build_metres, compute_bar_lines, compute_measure_starts, correct_late_bar_lines
from .kern.convert import convert_kern
from .measures import number_measures, restate_tempos
from .mei.document import read_mei_document
from .mei.normalise import normalise_mei
from .musicxml.document import read_musicxml_document
from .playback import PlayedNote, assign_staff_addresses, render_measures
from .repeats import PlayedMeasure, list_played_measures
from .shorthand import expand_similes
from .values import report_invalid_values
from .written import Measure, Staff, WrittenScore
from .xml_files import parse_xml_file

_MAX_BAR_NUMBERS_PER_WARNING = 8


def parse_xml(data: bytes) -> Piece:
    """Return the piece in a MusicXML (plain or compressed) or MEI file, or raise `InputError`."""
    root = parse_xml_file(data)
    root_tag = etree.QName(root).localname
    with report_invalid_values("it"):
        if root_tag == MEI_ROOT_TAG:
            return _build_piece(read_mei_document(normalise_mei(root), is_converted=False))
        if root_tag in MUSICXML_ROOT_TAGS:
            return _build_piece(read_musicxml_document(root))
    raise InputError(f"neither MusicXML nor MEI: the root element is <{root_tag}>")


def parse_kern(data: bytes) -> Piece:
    """Return the piece in a Humdrum kern file, or raise `InputError`."""
    with report_invalid_values("it"):
        score = read_mei_document(convert_kern(data), is_converted=True)
        return _build_piece(score, may_have_late_bar_lines=True)


def _build_piece(score: WrittenScore, may_have_late_bar_lines: bool = False) -> Piece:
    """Return the piece that results from playing a score with its repeats.

    `may_have_late_bar_lines` is for kern, where a note held across a bar line delays that line.
    Such lines are corrected in the metres and the printed bars.
    """
    written_measures, played_measures = _order_measures(score)
    measures = [played.measure for played in played_measures]
    if sum(len(measure.notes) for measure in measures) > MAX_NOTES:
        raise InputError(f"more than {MAX_NOTES:,} notes")
    if not sum(measure.duration for measure in measures) <= MAX_QUARTERS:
        raise InputError(f"implausibly long: more than {MAX_QUARTERS:,} quarter notes")

    bar_lines = compute_bar_lines(measures)
    measure_starts = compute_measure_starts(measures, bar_lines)
    played_notes, syllables = render_measures(score.staves, played_measures, measure_starts)
    notes = _build_note_array([note for note in played_notes if not note.is_drum])
    drums = _build_note_array([note for note in played_notes if note.is_drum])
    warnings = _format_warnings(written_measures)
    if not len(notes):
        raise InputError("; ".join(["only drums" if len(drums) else "no notes", *warnings]))
    check_total_duration(notes)

    metrical_bar_lines = bar_lines
    if may_have_late_bar_lines:
        metrical_bar_lines = correct_late_bar_lines(measures, bar_lines)
    drum_tracks = np.unique(drums["track"])
    return Piece(
        notes=notes,
        drums=drums,
        why_drums={f"{track}:{GM_DRUM_CHANNEL}": "unpitched" for track in drum_tracks},
        tempos=_build_tempo_map(measures, bar_lines),
        metres=build_metres(measures, metrical_bar_lines),
        keys=_build_key_signatures(measures, bar_lines),
        track_names=("", *(staff.name for staff in score.staves.values())),  # track 0 has no staff
        programs=_get_part_programs(score.staves),
        lyrics=np.unique([syllable.onset for syllable in syllables]).astype(float),
        syllables=tuple(syllables),
        printed_bars=_list_printed_bars(measures, metrical_bar_lines, written_measures),
        end_marker=bar_lines[-1],
        is_notation=True,
        warnings=warnings,
    )


def _order_measures(score: WrittenScore) -> tuple[list[Measure], list[PlayedMeasure]]:
    """Return all movements' measures as written, and as played without those of zero duration."""
    restate_tempos([measure for movement in score.movements for measure in movement.measures])
    all_written = []
    all_played = []
    for movement in score.movements:
        number_measures(movement.measures)
        expand_similes(movement.measures)
        written_measures, played_measures = list_played_measures(movement)
        all_written += written_measures
        all_played += [played for played in played_measures if played.measure.duration]
    return all_written, all_played


def _format_warnings(measures: list[Measure]) -> tuple[str, ...]:
    """Return each distinct warning once, preceded by the printed numbers of its bars."""
    numbers_by_warning = defaultdict[str, dict[str, None]](dict)  # each is an ordered set
    for measure in measures:
        for warning in measure.warnings:
            numbers_by_warning[warning][str(measure.number)] = None
    messages = []
    for warning, numbers in numbers_by_warning.items():
        number_list = ", ".join(list(numbers)[:_MAX_BAR_NUMBERS_PER_WARNING])
        if len(numbers) > _MAX_BAR_NUMBERS_PER_WARNING:
            number_list += f" and {len(numbers) - _MAX_BAR_NUMBERS_PER_WARNING} more"
        messages.append(f"{'bars' if len(numbers) > 1 else 'bar'} {number_list}: {warning}")
    return tuple(messages)


def _list_printed_bars(
    measures: list[Measure], bar_lines: list[float], written_measures: list[Measure]
) -> tuple[PrintedBar, ...]:
    """Return the time span, printed number and index in `written_measures` of each measure.

    `measures` are in playing order, and `bar_lines` has their boundaries in quarters.
    """
    written_indices = {measure: index for index, measure in enumerate(written_measures)}
    return tuple(
        PrintedBar(start, end, measure.number or 0, written_indices[measure])
        for measure, (start, end) in zip(measures, pairwise(bar_lines), strict=True)
    )


def _build_note_array(notes: list[PlayedNote]) -> Array:
    """Return sorted rows of `NOTE_DTYPE`."""
    rows = [
        (note.onset, note.duration, note.pitch, note.velocity, note.track, note.channel)
        for note in notes
    ]
    return sort_notes(rows)


def _build_tempo_map(measures: list[Measure], bar_lines: list[float]) -> Array:
    """Return rows of `TEMPO_DTYPE`, one for each change of tempo."""
    starts = []
    tempos: list[int] = []  # microseconds per quarter
    for measure, bar_line in zip(measures, bar_lines, strict=False):
        for time, quarters_per_minute in sorted(measure.tempos.items()):
            tempo = round(MICROSECONDS_PER_MINUTE / quarters_per_minute)
            if not tempos or tempo != tempos[-1]:
                starts.append(bar_line + min(time, measure.duration))
                tempos.append(tempo)
    return build_record_array(TEMPO_DTYPE, starts, tempos)


def _build_key_signatures(
    measures: list[Measure], bar_lines: list[float]
) -> tuple[KeySignature, ...]:
    """Return a key signature for each change of key."""
    signatures = []
    current_key = None
    for measure, bar_line in zip(measures, bar_lines, strict=False):
        key = measure.find_key()
        if key is not None and key != current_key:
            current_key = key
            signatures.append(KeySignature(bar_line, current_key.sharps, current_key.is_minor))
    return tuple(signatures)


def _get_part_programs(staves: dict[str, Staff]) -> dict[str, int]:
    """Return the program of each staff that has one, by "track:channel"."""
    programs = {}
    for staff_number, (track, channel) in assign_staff_addresses(staves).items():
        program = staves[staff_number].program
        if program is not None:
            programs[f"{track}:{channel}"] = program
    return programs
