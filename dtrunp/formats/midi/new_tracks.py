"""Adding tracks for new parts, each on a channel of its own."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from ...music.piece import TrackInfo
from .channel_state import (
    COARSE_TUNING,
    FINE_TUNING,
    MPE_CONFIGURATION,
    PORT_WIDE,
    PROGRAM,
    ChannelState,
    get_default_value,
    make_transition_events,
)
from .events import CHANNEL_COUNT, DATA_VALUE_COUNT, PORT_COUNT, Event
from .part_setup import find_part_state
from .port_history import PortHistory
from .splice import MidiEditor

_OCTAVE_TUNING_UNITS = 12 * DATA_VALUE_COUNT


class NewPart(NamedTuple):
    """A part that needs a track.

    Attributes:
        name: The track's name.
        reference_part: An existing part, whose port and tuning the new one should share.
        program: The General MIDI program, or None for all the settings of `reference_part`.
    """

    name: str
    reference_part: TrackInfo
    program: int | None = None


class PartAddress(NamedTuple):
    """Where a new part's notes are written. `channel` counts from 1.

    `is_on_other_port` is True if the port of its reference part had no free channel.
    """

    track: int
    channel: int
    is_on_other_port: bool


def add_part_tracks(
    editor: MidiEditor, new_parts: Sequence[NewPart], start: float, end: float
) -> list[PartAddress]:
    """Add a track for each of `new_parts`, set up to play from `start` to `end`, in quarters.

    Each gets a pitched channel that has no notes, on another port if necessary.
    """
    get_history = cache(editor.build_port_history)
    ticks = range(editor.convert_to_ticks(start), editor.convert_to_ticks(end))
    taken_channels = set()  # (port, channel)
    addresses = []
    for name, reference_part, program in new_parts:
        reference_port = editor.track_ports[reference_part.track]
        reference_history = get_history(reference_port)
        if program is None:
            state = find_part_state(editor, reference_history, reference_part, start)
            state.pop(MPE_CONFIGURATION, None)
            state.setdefault(PROGRAM, 0)
        else:
            reference_state = find_part_state(editor, reference_history, reference_part, end)
            state = {PROGRAM: program} | _select_tuning(reference_state)

        port, channel = next(
            (port, channel)
            for port in _iter_ports(editor, reference_port)
            for channel in _list_free_channels(editor, port, get_history(port), reference_port)
            if (port, channel) not in taken_channels
        )
        taken_channels.add((port, channel))
        track = editor.append_track(name, port)
        editor.tracks[track] += _make_setup_events(get_history(port), channel, state, ticks)
        addresses.append(PartAddress(track, channel, port != reference_port))
    return addresses


def _select_tuning(state: ChannelState) -> ChannelState:
    """Return the tuning settings of `state`, without a transposition by whole octaves."""
    tuning = {
        setting: state[setting] for setting in (FINE_TUNING, COARSE_TUNING) if setting in state
    }
    centre = get_default_value(COARSE_TUNING)
    if (tuning.get(COARSE_TUNING, centre) - centre) % _OCTAVE_TUNING_UNITS == 0:
        tuning.pop(COARSE_TUNING, None)
    return tuning


def _iter_ports(editor: MidiEditor, preferred_port: int) -> Iterator[int]:
    """Yield `preferred_port`, then the file's other ports, and then the unused ones."""
    yield from dict.fromkeys([preferred_port, *sorted(editor.track_ports), *range(PORT_COUNT)])


def _list_free_channels(
    editor: MidiEditor, port: int, history: PortHistory, reference_port: int
) -> list[int]:
    """Return the pitched channels of `port` that have no notes, best first.

    A player that ignores ports merges equal channels, so those with the fewest notes on
    `reference_port` come first, and among them those with the fewest other events.
    """
    notes = editor.original_notes
    used_channels = set(editor.select_port_notes(notes, port)["channel"].tolist())
    used_channels |= editor.channel_setup.find_reserved_channels(port)
    note_counts = Counter(editor.select_port_notes(notes, reference_port)["channel"].tolist())
    return sorted(
        set(range(1, CHANNEL_COUNT + 1)) - used_channels,
        key=lambda channel: (note_counts[channel], len(history.event_ticks[channel]), channel),
    )


def _make_setup_events(
    history: PortHistory, channel: int, state: ChannelState, ticks: range
) -> list[Event]:
    """Return events that keep `channel` in `state` during `ticks`, for the file's last track.

    They are repeated after each of the file's own events for that channel, and after each reset.

    `history` has the existing settings of the channel's port over time.
    """
    event_ticks = history.event_ticks[channel] + history.event_ticks[PORT_WIDE]
    setup_ticks = {ticks.start, *(tick for tick in event_ticks if tick in ticks)}
    events = []
    for tick in sorted(setup_ticks):
        events += make_transition_events(tick, channel, history.get_state(channel, tick), state)
    return events
