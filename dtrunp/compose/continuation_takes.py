"""Rendering the scores that `generate` samples as takes, with or without a primer."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ..arrays import Array, build_record_array
from ..formats.midi.new_tracks import NewPart
from ..formats.midi.part_setup import reduce_to_setup_events, restore_prevailing_states
from ..formats.midi.splice import BackingEvents
from ..formats.midi.write import (
    DEFAULT_DIVISION,
    make_tempo_event,
    make_time_signature_event,
    make_track_name_event,
)
from ..music.ending import find_prevailing_tempo, get_metre_at, get_tempo_at
from ..music.piece import Piece, TrackInfo
from ..music.quantise import render_notes
from ..music.score import Score
from ..music.time import (
    DEFAULT_TEMPO,
    TEMPO_DTYPE,
    TICKS_PER_QUARTER,
    TICKS_PER_SIXTEENTH,
    get_bar_bounds,
)
from ..progress import NoticeLog
from .continuation_span import CONTINUATION_LABEL, ContinuationSpan
from .drums_and_pedal import PEDAL_LATENESS_QUARTERS, extend_sustain_pedal, repeat_recent_events
from .input_file import InputFile
from .options import GenerateOptions
from .performance import PerformanceTemplate, mark_top_notes
from .samples import Take, build_take

# MIDI velocities without a primer. The two accents add up.
_BASE_VELOCITY = 67
_TOP_NOTE_ACCENT = 10
_BEAT_ACCENT = 5

# Maps the (track, channel) of a primer's part to the (track, channel) of its continuation.
_TrackMap = dict[tuple[int, int], tuple[int, int]]


def build_unprimed_takes(
    span: ContinuationSpan, scores: list[Score], input_paths: list[Path]
) -> list[Take]:
    """Return a single-track take for each score, with top notes and beats accented."""
    conductor_track = [make_tempo_event(0, DEFAULT_TEMPO)]
    conductor_track += [make_time_signature_event(0, metre) for metre in span.base_piece.metres]
    note_track = [make_track_name_event(CONTINUATION_LABEL)]
    backing = BackingEvents(DEFAULT_DIVISION, [conductor_track, note_track])
    base_piece = replace(span.base_piece, end_marker=span.end / TICKS_PER_QUARTER)
    start = span.start / TICKS_PER_QUARTER

    takes = []
    for score in scores:
        velocities = np.full(len(score), _BASE_VELOCITY)
        velocities[mark_top_notes(score)] += _TOP_NOTE_ACCENT
        velocities[score.onset % TICKS_PER_QUARTER == 0] += _BEAT_ACCENT
        notes = render_notes(score, None, velocities)
        takes.append(build_take(base_piece, notes, start, backing, input_paths))
    return takes


def build_continuation_takes(
    primer: InputFile,
    span: ContinuationSpan,
    template: PerformanceTemplate,
    scores: list[Score],
    options: GenerateOptions,
    input_paths: list[Path],
    log: NoticeLog,
) -> list[Take]:
    """Return a take for each score, performed like `template`. This edits `primer.editor`.

    Each part continues in its own track, with the drums and the pedal. If the take keeps a primer
    that is still playing, the parts get new tracks instead, and no drums or pedal are added.
    """
    start = primer.convert_to_quarters(span.start)
    end = primer.convert_to_quarters(span.end)
    parts = replace(span.base_piece, notes=template.played_notes).parts()
    needs_new_tracks = span.overlaps_primer and options.keep_primer

    drums = _extend_drums(primer, span, options.ending)
    drum_parts = replace(span.base_piece, drums=drums).parts(drums=True)
    if options.keep_primer and not needs_new_tracks:
        setup_time = drums["onset"].min(initial=start)  # a drum hit may be slightly early
        _restore_states(primer, parts + drum_parts, setup_time, end, log)
    pedal = _extend_pedal(primer, span)
    if needs_new_tracks:
        drums = drums[:0]
        pedal = pedal[:0]

    if options.keep_primer:
        base_piece, track_map = _keep_primer(primer, span, parts if needs_new_tracks else [], log)
        time_origin = 0.0
    else:
        bar_start, _ = get_bar_bounds(span.bars, span.start)
        time_origin = bar_start / TICKS_PER_QUARTER if span.base_piece.metres else start
        base_piece = _remove_primer(primer, span, parts + drum_parts, time_origin)
        track_map = {}

    _subtract_from_onsets(drums, time_origin)
    _subtract_from_onsets(pedal, time_origin)
    primer.editor.add_notes(drums)
    primer.editor.add_sustain_events(pedal)
    backing = primer.editor.get_backing_events()
    base_piece = replace(
        base_piece, drums=np.r_[base_piece.drums, drums], end_marker=end - time_origin
    )
    take_start = max(start - time_origin, 0)

    takes = []
    for score in scores:
        notes = template.render_performance(score)
        _subtract_from_onsets(notes, time_origin)
        notes = _remap_tracks(notes, track_map)
        takes.append(build_take(base_piece, notes, take_start, backing, input_paths))
    return takes


def _extend_drums(primer: InputFile, span: ContinuationSpan, ending: str) -> Array:
    """Return the drum notes for `span`, which repeat the primer's last bars.

    There are none if `track` selects only some parts. In a cadence, the drums stop after the
    downbeat of the last bar.
    """
    drums = span.base_piece.drums
    if not primer.is_selected.all():
        return drums[:0]
    stop = span.end
    if ending == "cadence":
        last_bar_start, _ = get_bar_bounds(span.bars, span.end - 1)
        stop = last_bar_start + TICKS_PER_SIXTEENTH
    return repeat_recent_events(drums, primer.alignment, span.bars, span.start, stop)


def _extend_pedal(primer: InputFile, span: ContinuationSpan) -> Array:
    """Return the sustain pedal events for `span`, based on the primer's events before it."""
    events = primer.editor.get_sustain_events()
    cutoff = primer.convert_to_quarters(span.start) + PEDAL_LATENESS_QUARTERS
    earlier_events = events[events["onset"] <= cutoff]
    return extend_sustain_pedal(earlier_events, primer.alignment, span.bars, span.start, span.end)


def _restore_states(
    primer: InputFile, parts: list[TrackInfo], start: float, end: float, log: NoticeLog
) -> None:
    """Give `parts` their prevailing MIDI channel states from quarter `start` to `end`.

    This edits `primer.editor`. Controller, program and sysex events that would alter the new notes
    are moved to `end`, with a notice.
    """
    moved_count = restore_prevailing_states(primer.editor, parts, start, end)
    if moved_count:
        log(
            f"{moved_count} controller, program or sysex event(s) at the primer's end would alter "
            f"the new notes, so they are moved to the end of the take (quarter {end:g})"
        )


def _keep_primer(
    primer: InputFile, span: ContinuationSpan, relocated_parts: list[TrackInfo], log: NoticeLog
) -> tuple[Piece, _TrackMap]:
    """Edit the primer's MIDI events so that the continuation can be added to them.

    This sets the continuation's tempo and metre, marks its start, and adds a track for each of
    `relocated_parts`. Returns the piece that those events describe, and the new tracks.
    """
    editor = primer.editor
    start = primer.convert_to_quarters(span.start)
    end = primer.convert_to_quarters(span.end)
    editor.set_tempos_and_metres(span.base_piece)
    editor.limit_track_ends(end)
    editor.add_marker(CONTINUATION_LABEL, start)

    new_parts = [NewPart(CONTINUATION_LABEL, part) for part in relocated_parts]
    piece, addresses = primer.add_tracks(span.base_piece, new_parts, start, end, log)
    old_addresses = [(part.track, part.channel) for part in relocated_parts]
    return piece, dict(zip(old_addresses, addresses, strict=True))


def _remove_primer(
    primer: InputFile, span: ContinuationSpan, parts: list[TrackInfo], time_origin: float
) -> Piece:
    """Reduce the primer's MIDI events to those that set up the instruments of `parts`.

    Returns a piece with no notes, which has the primer's tracks, and the continuation's tempos and
    metres, with quarter `time_origin` as time 0.
    """
    full_piece = span.base_piece
    start = primer.convert_to_quarters(span.start)
    end = primer.convert_to_quarters(span.end)
    if span.overlaps_primer:
        tempos = build_record_array(TEMPO_DTYPE, 0, find_prevailing_tempo(full_piece, start))
    else:  # the span has already restored the prevailing tempo
        change_times = full_piece.tempos["start"]
        changes = full_piece.tempos[(change_times > start) & (change_times < end)]
        changes["start"] -= time_origin
        tempos = np.r_[build_record_array(TEMPO_DTYPE, 0, get_tempo_at(full_piece, start)), changes]

    opening_metre = get_metre_at(full_piece, span.start / TICKS_PER_QUARTER)
    metres = [opening_metre._replace(start=0.0)] if opening_metre else []
    metres += [
        metre._replace(start=metre.start - time_origin)
        for metre in full_piece.metres
        if span.start < metre.start * TICKS_PER_QUARTER < span.end
    ]
    empty_piece = Piece(
        full_piece.notes[:0],
        why_drums=full_piece.why_drums,
        tempos=tempos,
        metres=tuple(metres),
        programs=full_piece.programs,
        track_names=full_piece.track_names,
    )
    reduce_to_setup_events(primer.editor, empty_piece, parts, start)
    return empty_piece


def _subtract_from_onsets(events: Array, quarters: float) -> None:
    """Move `events` earlier by `quarters`, in place, but not before time 0."""
    events["onset"] = np.maximum(events["onset"] - quarters, 0)


def _remap_tracks(notes: Array, track_map: _TrackMap) -> Array:
    """Return a copy of `notes` with each (track, channel) in `track_map` replaced by its value."""
    remapped = notes.copy()
    for (track, channel), (new_track, new_channel) in track_map.items():
        rows = (notes["track"] == track) & (notes["channel"] == channel)
        remapped["track"][rows] = new_track
        remapped["channel"][rows] = new_channel
    return remapped
