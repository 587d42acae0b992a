"""Classifying channels as drums, pitched instruments or members of an MPE zone.

In MIDI Polyphonic Expression (MPE), registered parameter 6 on a manager channel (1 or 16) claims
the adjacent channels as one zone, whose notes belong to a single instrument.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from .drum_status import (
    DrumChange,
    DrumReason,
    DrumStatusTracker,
    SetupMessage,
    get_default_drum_reason,
    get_processing_order,
)
from .events import (
    CC_BANK_SELECT_MSB,
    CC_DATA_ENTRY_MSB,
    CC_NRPN_LSB,
    CC_NRPN_MSB,
    CC_RPN_LSB,
    CC_RPN_MSB,
    CONTROL_CHANGE,
    GM_DRUM_CHANNEL,
    MESSAGE_TYPE_MASK,
    get_channel,
)

# The controllers that `ChannelSetup` needs.
SETUP_CONTROLLERS = frozenset(
    (CC_BANK_SELECT_MSB, CC_DATA_ENTRY_MSB, CC_NRPN_LSB, CC_NRPN_MSB, CC_RPN_LSB, CC_RPN_MSB)
)

_MPE_LOWER_MANAGER_CHANNEL = 1
_MPE_UPPER_MANAGER_CHANNEL = 16
_MPE_CONFIGURATION_RPN = {CC_RPN_MSB: 0, CC_RPN_LSB: 6}


class _MpeConfiguration(NamedTuple):
    """An MPE configuration message. A `member_count` of 0 turns the zone off."""

    track: int
    tick: int
    manager_channel: int
    member_count: int

    @property
    def channels(self) -> range:
        """The zone's channels, manager included."""
        if self.manager_channel == _MPE_LOWER_MANAGER_CHANNEL:
            return range(self.manager_channel, self.manager_channel + self.member_count + 1)
        return range(self.manager_channel - self.member_count, self.manager_channel + 1)


@dataclass
class ChannelSetup:
    """A file's ports and set-up messages, and the classification of notes that they imply.

    Attributes:
        track_ports: The port of each track that declares one.
        messages: The set-up messages of all tracks, in file order.
    """

    track_ports: dict[int, int] = field(default_factory=dict)
    messages: list[SetupMessage] = field(default_factory=list)

    def get_port(self, track: int) -> int:
        """Return a track's port: the lowest in use if, like a conductor track, it declares none."""
        if track in self.track_ports:
            return self.track_ports[track]
        return min(self.track_ports.values(), default=0)

    def _get_note_ports(self, note_tracks: Array) -> Array:
        """Return the port of each note, given its track index in the non-empty `note_tracks`."""
        ports_by_track = np.array([self.get_port(track) for track in range(note_tracks.max() + 1)])
        return np.asarray(ports_by_track[note_tracks])

    def get_drum_reasons(self, ticks: Array, tracks: Array, channels: Array) -> Array:
        """Return the `DrumReason` of each note, given its note-on tick, track and channel."""
        reasons = np.where(channels == GM_DRUM_CHANNEL, DrumReason.GM_CHANNEL, DrumReason.PITCHED)
        tracker = self._replay_messages()
        if not tracker.timelines:
            return reasons

        ports = self._get_note_ports(tracks)
        for (port, channel), timeline in tracker.timelines.items():
            initial_status = DrumChange(-1, get_default_drum_reason(channel))
            change_ticks, change_reasons = np.array([initial_status, *timeline]).T
            is_on_channel = (ports == port) & (channels == channel)
            latest_change = np.searchsorted(change_ticks, ticks[is_on_channel], "right") - 1
            reasons[is_on_channel] = change_reasons[latest_change]
        return reasons

    def find_reserved_channels(self, port: int) -> set[int]:
        """Return the channels of `port` on which a new pitched part would not sound as intended.

        They are those that are ever drums, in an MPE zone, or subject to a receive channel change.
        """
        tracker = self._replay_messages()
        reserved_channels = {GM_DRUM_CHANNEL, *tracker.rerouted_channels[port]}
        for (timeline_port, channel), timeline in tracker.timelines.items():
            has_drums = any(change.reason != DrumReason.PITCHED for change in timeline)
            if timeline_port == port and has_drums:
                reserved_channels.add(channel)
        for zone, _ in self._find_mpe_zones():
            if self.get_port(zone.track) == port:
                reserved_channels.update(zone.channels)
        return reserved_channels

    def merge_mpe_zones(self, ticks: Array, tracks: Array, channels: Array) -> Array:
        """Move each MPE zone's notes to one track and to the manager channel, in place.

        The arguments have one entry per note. A zone covers its whole port, unless the declaring
        track plays on several of its channels: then, as in a DAW, it covers only that track. Where
        zones overlap, the later one wins. Return a mask of the notes in any zone.
        """
        is_merged = np.zeros(len(tracks), bool)
        for zone, end_tick in reversed(self._find_mpe_zones()):
            is_active = (ticks >= zone.tick) & (ticks < end_tick)
            is_in_zone = ~is_merged & is_active & np.isin(channels, zone.channels)
            is_on_declaring_track = tracks == zone.track
            if len(np.unique(channels[is_in_zone & is_on_declaring_track])) > 1:
                is_in_zone &= is_on_declaring_track
            else:
                is_in_zone &= self._get_note_ports(tracks) == self.get_port(zone.track)
            if is_in_zone.any():
                tracks[is_in_zone] = tracks[is_in_zone].min()
                channels[is_in_zone] = zone.manager_channel
            is_merged |= is_in_zone
        return is_merged

    def _replay_messages(self) -> DrumStatusTracker:
        """Return a new tracker with each channel's drum status changes under `self.messages`."""
        tracker = DrumStatusTracker()
        for message in sorted(self.messages, key=get_processing_order):
            tracker.process_message(message, self.get_port(message.track))
        return tracker

    def _find_mpe_zones(self) -> list[tuple[_MpeConfiguration, float]]:
        """Return each message that starts an MPE zone, with the tick at which the zone ends.

        A track's message replaces the zone that the same track declared for that manager channel.
        One that turns a zone off also applies to the other tracks of its port.
        """
        zones: list[tuple[_MpeConfiguration, float]] = []
        # By (port, manager channel), and then by track.
        open_zones: dict[tuple[int, int], dict[int, _MpeConfiguration]] = defaultdict(dict)
        for message in sorted(_list_mpe_configurations(self.messages), key=attrgetter("tick")):
            zones_by_track = open_zones[self.get_port(message.track), message.manager_channel]
            previous = zones_by_track.get(message.track)
            if previous and previous.member_count == message.member_count:
                continue
            if message.member_count:
                zones += [(previous, message.tick)] if previous else []
                zones_by_track[message.track] = message
            else:
                zones += [(zone, message.tick) for zone in zones_by_track.values()]
                zones_by_track.clear()
        for zones_by_track in open_zones.values():
            zones += [(zone, math.inf) for zone in zones_by_track.values()]
        return sorted((zone, end_tick) for zone, end_tick in zones if zone.tick < end_tick)


def _list_mpe_configurations(messages: list[SetupMessage]) -> list[_MpeConfiguration]:
    """Return the MPE configuration messages among `messages`, in the same order.

    Each is a data entry for registered parameter (RPN) 6 on channel 1 or 16. Its value is the
    number of member channels in the MIDI Polyphonic Expression zone.
    """
    manager_channels = (_MPE_LOWER_MANAGER_CHANNEL, _MPE_UPPER_MANAGER_CHANNEL)
    selected_rpns: dict[tuple[int, int], dict[int, int]] = defaultdict(dict)
    configurations = []
    for track, tick, status, data in messages:
        channel = get_channel(status)
        if status & MESSAGE_TYPE_MASK != CONTROL_CHANGE or channel not in manager_channels:
            continue
        controller, value = data
        selected_rpn = selected_rpns[track, channel]
        if controller in (CC_NRPN_LSB, CC_NRPN_MSB):
            selected_rpn.clear()
        elif controller in (CC_RPN_LSB, CC_RPN_MSB):
            selected_rpn[controller] = value
        elif controller == CC_DATA_ENTRY_MSB and selected_rpn == _MPE_CONFIGURATION_RPN:
            configurations.append(_MpeConfiguration(track, tick, channel, value))
    return configurations
