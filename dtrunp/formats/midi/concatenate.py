"""Joining clips with all their MIDI events, such as pedals, controllers and lyrics."""

from collections.abc import Sequence

from ...music.concatenation import ClipPlacement, concatenate_pieces
from ...music.piece import Origin, Piece
from .channel_state import PORT_WIDE, SUSTAIN, make_transition_events, parse_master_volume
from .drum_status import identify_reset_standard
from .events import (
    CHANNEL_COUNT,
    CONTROL_CHANGE,
    META_DEVICE_NAME,
    META_END_OF_TRACK,
    META_PORT,
    META_TRACK_NAME,
    SYSEX,
    Event,
    get_channel,
)
from .smf import encode_smf
from .splice import MidiEditor
from .write import encode_midi

_GM_RESET_PAYLOAD = b"\x7e\x7f\x09\x01\xf7"
_TRACK_HEADER_TYPES = (META_TRACK_NAME, META_PORT, META_DEVICE_NAME)


def concatenate_clips(pieces: Sequence[Piece]) -> Piece:
    """Return one piece in which each of `pieces` starts where the clip before it ends.

    If any of them was read from MIDI, the result's origin is a MIDI file with the events of all,
    in which each clip starts from a synthesizer's default state.
    """
    combined, placements = concatenate_pieces(pieces)
    if not any(piece.origin.data for piece in pieces):
        return combined
    has_metres = bool(combined.metres)
    first_data, *later_data = (piece.origin.data or encode_midi(piece) for piece in pieces)
    clips = [MidiEditor(data, has_metres) for data in later_data]
    min_division = max((clip.division for clip in clips), default=0)
    editor = MidiEditor(first_data, has_metres, min_division)
    for clip, placement in zip(clips, placements, strict=True):
        _append_events(editor, clip, placement, combined.track_names)
    editor.set_tempos_and_metres(combined)
    return combined.attach_origin(Origin(data=encode_smf(editor.division, editor.tracks)))


def _append_events(
    editor: MidiEditor, clip: MidiEditor, placement: ClipPlacement, track_names: Sequence[str]
) -> None:
    """Add the events of `clip` to `editor`, delayed by `placement.offset` quarters.

    `placement` also maps the clip's tracks, or single (track, channel) parts, to output tracks.
    Missing ones are created with their name in `track_names`. The settings of the earlier clips are
    reset first, and the clip's own track name, port and device name events are omitted.
    """
    source_tracks = {new: old for old, new in enumerate(placement.tracks)}
    source_tracks |= {new: old for (old, _), new in placement.part_tracks.items()}
    for track in range(len(editor.tracks), max(source_tracks) + 1):
        editor.append_track(track_names[track], clip.track_ports[source_tracks[track]])

    offset_tick = editor.convert_to_ticks(placement.offset)
    for port in set(editor.track_ports):
        _restore_default_state(editor, port, clip, offset_tick)

    for track, events in enumerate(clip.tracks):
        main_track = placement.tracks[track]
        for event in events:
            if event.is_meta(*_TRACK_HEADER_TYPES):
                continue
            new_track = main_track
            if event.status < SYSEX:
                new_track = placement.part_tracks.get(
                    (track, get_channel(event.status)), main_track
                )
            quarters = event.tick / clip.division + placement.offset
            editor.tracks[new_track].append(event._replace(tick=editor.convert_to_ticks(quarters)))


def _restore_default_state(editor: MidiEditor, port: int, next_clip: MidiEditor, tick: int) -> None:
    """Add events at `tick` that reset the settings of `port` before `next_clip` starts.

    On channels where `next_clip` has no notes, only the sustain pedal is released. If the port has
    sysex messages other than resets and master volumes, one sysex reset is sent instead. In
    `editor`, the port's control events from `tick` on move to `tick - 1`, and its end-of-track
    events are removed.
    """
    port_tracks = editor.list_port_tracks(port)
    for track in port_tracks:
        editor.tracks[track] = [
            event._replace(tick=min(event.tick, tick - 1))
            if CONTROL_CHANGE <= event.status <= SYSEX
            else event
            for event in editor.tracks[track]
            if not event.is_meta(META_END_OF_TRACK)
        ]

    payloads = [event.data for event in editor.list_control_events(port) if event.status == SYSEX]
    resets = [payload for payload in payloads if identify_reset_standard(payload)]
    events = []
    if any(payload not in resets and not parse_master_volume(payload) for payload in payloads):
        # Only a reset undoes a sysex set-up.
        events.append(Event(tick, SYSEX, resets[-1] if resets else _GM_RESET_PAYLOAD))
    else:
        history = editor.build_port_history(port)
        next_channels = set(next_clip.original_notes["channel"].tolist())
        for channel in PORT_WIDE, *range(1, CHANNEL_COUNT + 1):
            state = history.get_state(channel, tick)
            if channel not in (PORT_WIDE, *next_channels):
                state = {SUSTAIN: state[SUSTAIN]} if SUSTAIN in state else {}
            events += make_transition_events(tick, channel, state, {})
    editor.tracks[port_tracks[0]] += events
