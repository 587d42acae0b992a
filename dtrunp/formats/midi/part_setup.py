"""Editing a file so that each part's generated notes sound with the right instrument and settings.

Times in the interface are in quarters. See `port_history` for the prevailing state.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ...arrays import Array
from ...music.piece import Piece, TrackInfo
from .channel_state import (
    BEND,
    EXPRESSION,
    PATCH_SETTINGS,
    PORT_WIDE,
    PROGRAM,
    SUSTAIN,
    VOLUME,
    ChannelState,
    Setting,
    SettingType,
    get_default_value,
    make_transition_events,
    parse_master_volume,
)
from .drum_status import identify_reset_standard
from .events import (
    CC_SUSTAIN,
    CONTROL_CHANGE,
    MESSAGE_TYPE_MASK,
    MIN_PEDAL_DOWN_VALUE,
    PITCH_BEND,
    PROGRAM_CHANGE,
    SYSEX,
    Event,
    get_channel,
    make_status,
)
from .port_history import INAUDIBLE_LEVEL, PortHistory
from .splice import MidiEditor

_MAX_LEGATO_OVERLAP_QUARTERS = 0.25  # a note that reaches no further into a gap is ignored


def find_part_state(
    editor: MidiEditor, history: PortHistory, part: TrackInfo, quarters: float
) -> ChannelState:
    """Return the channel settings in which the recent notes of `part` before `quarters` sounded.

    This prevailing state excludes a closing fade or bend. `history` is that of the part's port. If
    no note is on `part.channel`, as in an MPE zone, all notes of the track count.
    """
    notes = editor.original_notes[editor.original_notes["track"] == part.track]
    is_on_channel = notes["channel"] == part.channel
    notes = notes[is_on_channel] if is_on_channel.any() else notes
    return _find_state_of_notes(editor, history, part.channel, notes, quarters)


def _find_state_of_notes(
    editor: MidiEditor, history: PortHistory, channel: int, notes: Array, quarters: float
) -> ChannelState:
    """Return the settings of `channel` that prevail in the `notes` that start before `quarters`.

    `notes` are sorted by onset. If none starts earlier, the first note is used. Prevailing settings
    are those of the recent notes, without a closing fade or bend.
    """
    notes = notes[: max(notes["onset"].searchsorted(quarters), 1)]
    return history.find_prevailing_state(channel, *editor.get_note_ticks(notes))


def _group_parts(
    editor: MidiEditor, parts: Sequence[TrackInfo]
) -> dict[int, dict[int, list[TrackInfo]]]:
    """Return `parts` by port and then by channel."""
    groups: dict[int, dict[int, list[TrackInfo]]] = defaultdict(lambda: defaultdict(list))
    for part in parts:
        groups[editor.track_ports[part.track]][part.channel].append(part)
    return groups


def _find_channel_state(
    editor: MidiEditor, history: PortHistory, parts: list[TrackInfo], quarters: float
) -> ChannelState:
    """Return the prevailing settings of the part with the last onset before `quarters`.

    All `parts` share one channel, on the port of `history`. Prevailing settings are those of the
    part's recent notes, without a closing fade or bend.
    """
    notes = editor.original_notes
    is_earlier = (notes["onset"] < quarters) & (notes["channel"] == parts[0].channel)
    latest_part = max(
        parts,
        key=lambda part: notes["onset"][is_earlier & (notes["track"] == part.track)].max(initial=0),
    )
    return find_part_state(editor, history, latest_part, quarters)


def find_superseded_parts(
    editor: MidiEditor, parts: Sequence[TrackInfo], quarters: float
) -> list[TrackInfo]:
    """Return those of `parts` whose shared channel has another instrument by time `quarters`.

    A part's bank and program are compared with those of the channel's part that played last.
    """
    superseded_parts = []
    for port, parts_by_channel in _group_parts(editor, parts).items():
        shared_groups = [group for group in parts_by_channel.values() if len(group) > 1]
        if not shared_groups:
            continue
        history = editor.build_port_history(port)
        for group in shared_groups:
            channel_state = _find_channel_state(editor, history, group, quarters)
            for part in group:
                state = find_part_state(editor, history, part, quarters)
                if any(state.get(each, 0) != channel_state.get(each, 0) for each in PATCH_SETTINGS):
                    superseded_parts.append(part)
    return superseded_parts


def _find_prevailing_states(
    editor: MidiEditor,
    history: PortHistory,
    port: int,
    parts_by_channel: dict[int, list[TrackInfo]],
    quarters: float,
) -> dict[int, ChannelState]:
    """Return, by channel, the settings of its recent notes before `quarters`.

    Closing fades and bends are excluded. The key `PORT_WIDE` holds the settings of the whole
    `port`, such as its master volume.
    """
    port_notes = editor.select_port_notes(editor.original_notes, port)
    states = {PORT_WIDE: _find_state_of_notes(editor, history, PORT_WIDE, port_notes, quarters)}
    for channel, parts in parts_by_channel.items():
        states[channel] = _find_channel_state(editor, history, parts, quarters)
    return states


def _list_tracks_by_channel(parts_by_channel: dict[int, list[TrackInfo]]) -> dict[int, list[int]]:
    """Return the tracks of each channel's parts, and the first of them all under `PORT_WIDE`."""
    tracks = {
        channel: [part.track for part in parts] for channel, parts in parts_by_channel.items()
    }
    return {PORT_WIDE: [min(map(min, tracks.values()))]} | tracks


def _get_last_note_on_tick(editor: MidiEditor, notes: Array, quarters: float) -> int:
    """Return the tick of the last onset in `notes` before `quarters`, or 0 if there is none."""
    return editor.convert_to_ticks(notes["onset"][notes["onset"] < quarters].max(initial=0))


def restore_prevailing_states(
    editor: MidiEditor, parts: Sequence[TrackInfo], start: float, end: float
) -> int:
    """Put the channels of `parts` in their prevailing states from `start` to `end`.

    Events that would change those states afterwards move to `end`; their number is returned. The
    sustain pedal is left as it is.

    Times are in quarters. A prevailing state has the settings of the channel's recent notes before
    `start`, without a closing fade or bend.
    """
    start_tick = editor.convert_to_ticks(start)
    moved_count = 0
    for port, parts_by_channel in _group_parts(editor, parts).items():
        history = editor.build_port_history(port)
        states = _find_prevailing_states(editor, history, port, parts_by_channel, start)
        tracks_by_channel = _list_tracks_by_channel(parts_by_channel)
        if port_moved_count := _defer_late_events(editor, port, tracks_by_channel, start, end):
            moved_count += port_moved_count
            history = editor.build_port_history(port)
        for channel, state in states.items():
            current = history.get_state(channel, start_tick)
            current.pop(SUSTAIN, None)
            events = make_transition_events(start_tick, channel, current, state)
            # A DAW gives each track an instrument of its own, even on a shared channel.
            for track in tracks_by_channel[channel]:
                editor.tracks[track] += events
    return moved_count


def _defer_late_events(
    editor: MidiEditor, port: int, tracks_by_channel: dict[int, list[int]], start: float, end: float
) -> int:
    """Move to `end` the events of `port` that would disturb new notes; return their number.

    They are those that a player sends to one of the channels after its first new note, and any
    reset after the last old note, since that also undoes the file's sysex set-up.

    New notes will be added from `start` to `end`, in quarters. `tracks_by_channel` has the tracks
    that receive them. Sustain pedal releases are not moved.
    """
    start_tick = editor.convert_to_ticks(start)
    end_tick = editor.convert_to_ticks(end)
    port_notes = editor.select_port_notes(editor.original_notes, port)
    last_note_on_tick = _get_last_note_on_tick(editor, port_notes, start)

    def is_late(track: int, event: Event) -> bool:
        """Return whether `event`, on `track`, must move to `end_tick`."""
        if not CONTROL_CHANGE <= event.status <= SYSEX or event.tick >= end_tick:
            return False
        if event.status == SYSEX and identify_reset_standard(event.data):
            return event.tick > last_note_on_tick
        channel = PORT_WIDE if event.status == SYSEX else get_channel(event.status)
        if channel not in tracks_by_channel or _is_sustain_release(event):
            return False
        return (event.tick, track) > (start_tick, min(tracks_by_channel[channel]))

    moved_count = 0
    for track in editor.list_port_tracks(port):
        events = editor.tracks[track]
        for index, event in enumerate(events):
            if is_late(track, event):
                events[index] = event._replace(tick=end_tick)
                moved_count += 1
    return moved_count


def _is_sustain_release(event: Event) -> bool:
    is_sustain = event.status & MESSAGE_TYPE_MASK == CONTROL_CHANGE and event.data[0] == CC_SUSTAIN
    return is_sustain and event.data[1] < MIN_PEDAL_DOWN_VALUE


def reduce_to_setup_events(
    editor: MidiEditor, piece: Piece, parts: Sequence[TrackInfo], start: float
) -> None:
    """Replace the events of `editor` by ones at tick 0 that set up the channels of `parts`.

    Each gets the settings of its recent notes before `start` quarters. The sysex messages up to the
    last of those notes are repeated first, each once, except master volumes. Ports and the key
    signature are kept; track names, tempos and metres come from `piece`.
    """
    last_note_on_tick = _get_last_note_on_tick(editor, editor.original_notes, start)
    setup_events: dict[int, list[Event]] = defaultdict(list)  # by track
    for port in set(editor.track_ports):
        payloads = [
            event.data
            for event in editor.list_control_events(port)
            if event.status == SYSEX and event.tick <= last_note_on_tick
        ]
        latest_payloads = list(dict.fromkeys(reversed(payloads)))[::-1]
        setup_events[editor.list_port_tracks(port)[0]] += [
            Event(0, SYSEX, payload)
            for payload in latest_payloads
            if not parse_master_volume(payload)
        ]
    for port, parts_by_channel in _group_parts(editor, parts).items():
        tracks_by_channel = _list_tracks_by_channel(parts_by_channel)
        history = editor.build_port_history(port)
        states = _find_prevailing_states(editor, history, port, parts_by_channel, start)
        for channel, state in states.items():
            for track in tracks_by_channel[channel]:
                setup_events[track] += make_transition_events(0, channel, {}, state)

    editor.clear_events(piece, start)
    for track, events in setup_events.items():
        editor.tracks[track] += events


def hold_states_over_gap(
    editor: MidiEditor, parts: Sequence[TrackInfo], start: float, end: float
) -> None:
    """Remove the control changes in a gap that would detune or silence new notes of `parts`.

    The gap is from `start` to `end`, in quarters. Pitch bends and program changes count too. Call
    this after `MidiEditor.remove_notes`. Wherever one of a channel's remaining notes sounds, the
    channel's state is unchanged.
    """
    for port, parts_by_channel in _group_parts(editor, parts).items():
        history = editor.build_port_history(port)
        kept_notes = editor.select_port_notes(editor.kept_notes, port)
        original_notes = editor.select_port_notes(editor.original_notes, port)
        for channel, channel_parts in parts_by_channel.items():
            first, last = _find_silence(kept_notes[kept_notes["channel"] == channel], start, end)
            ticks = range(editor.convert_to_ticks(first), editor.convert_to_ticks(last))
            if not ticks:
                continue
            onsets = original_notes["onset"][original_notes["channel"] == channel]
            had_notes = bool(((onsets >= start) & (onsets < end)).any())
            state = _find_channel_state(editor, history, channel_parts, end)
            settings = _list_disturbed_settings(history, channel, state, ticks, had_notes)
            if settings:
                _hold_settings(editor, history, channel_parts[0], settings, state, ticks)


def _find_silence(notes: Array, start: float, end: float) -> tuple[float, float]:
    """Return the first interval between `start` and `end` in which none of `notes` sounds.

    Times are in quarters. A note that lasts at most `_MAX_LEGATO_OVERLAP_QUARTERS` beyond `start`
    is ignored. If there is no such interval, the result's end is not after its start.
    """
    is_earlier = notes["onset"] < start
    held_until = (notes["onset"] + notes["length"])[is_earlier].max(initial=start)
    first = held_until if held_until > start + _MAX_LEGATO_OVERLAP_QUARTERS else start
    return first, notes["onset"][~is_earlier].min(initial=end)


def _list_disturbed_settings(
    history: PortHistory, channel: int, state: ChannelState, ticks: range, had_notes: bool
) -> list[Setting]:
    """Return the settings of `channel` that deviate from `state` enough to affect new notes.

    Only values during `ticks` count, and any pitch bend deviation does. `had_notes` is whether the
    channel originally had notes there. If so, program changes and fades are intended, and a volume
    or expression counts only if it is inaudible between two values of at least half that in
    `state`. If not, another program counts, as does any level below that half.
    """
    change_ticks = [tick for tick in history.event_ticks[channel] if tick in ticks]
    sample_ticks = np.array([ticks.start, *change_ticks])
    settings: list[Setting] = []
    for setting in BEND, PROGRAM, VOLUME, EXPRESSION:
        values = history.get_values(channel, setting, sample_ticks)
        prevailing_value = state.get(setting, get_default_value(setting))
        if setting in (BEND, PROGRAM):
            is_disturbed = (values != prevailing_value).any() and (setting == BEND or not had_notes)
        elif had_notes:
            loud_indices = np.flatnonzero(2 * values >= prevailing_value)
            inner_values = values[
                loud_indices.min(initial=len(values)) : loud_indices.max(initial=0)
            ]
            is_disturbed = (inner_values < min(INAUDIBLE_LEVEL, prevailing_value)).any()
        else:
            is_disturbed = (2 * values < prevailing_value).any()
        if is_disturbed:
            settings += PATCH_SETTINGS if setting == PROGRAM else [setting]
    return settings


def _hold_settings(
    editor: MidiEditor,
    history: PortHistory,
    part: TrackInfo,
    settings: list[Setting],
    state: ChannelState,
    ticks: range,
) -> None:
    """Keep `settings` of the channel of `part` as in `state` during `ticks`, then restore them."""
    channel = part.channel

    def changes_held_setting(event: Event) -> bool:
        """Return whether `event` sets one of `settings` on `channel`."""
        if event.status == make_status(CONTROL_CHANGE, channel):
            return Setting(SettingType.CONTROLLER, event.data[0]) in settings
        if event.status == make_status(PITCH_BEND, channel):
            return BEND in settings
        return event.status == make_status(PROGRAM_CHANGE, channel) and PROGRAM in settings

    def make_events(tick: int, target: ChannelState) -> list[Event]:
        """Return events that set each of `settings`, whatever its current value."""
        current = history.get_state(channel, tick)
        banks = {key: current[key] for key in current if key.type is SettingType.SELECTED_BANK}
        values = {
            setting: target.get(setting, get_default_value(setting))
            for setting in settings
            if setting in target or setting.type is not SettingType.ACTIVE_BANK
        }
        return make_transition_events(tick, channel, banks, values)

    for track in editor.list_port_tracks(editor.track_ports[part.track]):
        editor.tracks[track] = [
            event
            for event in editor.tracks[track]
            if event.tick not in ticks or not changes_held_setting(event)
        ]
    # The restoring events go first, to precede any existing note on their tick.
    editor.tracks[part.track] = [
        *make_events(ticks.stop, history.get_state(channel, ticks.stop)),
        *editor.tracks[part.track],
        *make_events(ticks.start, state),
    ]
