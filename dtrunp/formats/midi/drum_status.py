"""Following the set-up messages that make a channel drums or pitched.

They differ between standards:

    GM   General MIDI: channel 10 of every port is drums.
    GM2  General MIDI 2: on any channel, bank 120 is drums and bank 121 is pitched.
    GS   Roland: the system exclusive (sysex) message "use for rhythm part". Banks 126 and 127 are
         pitched.
    XG   Yamaha: banks 126 and 127 are drums and the others are pitched; also the sysex message
         "part mode".

A bank select takes effect at the next program change. GS and XG messages address a *device part*,
one of a synthesizer's 16 instruments, which receives the channel of its own number unless a
"receive channel" message assigns another.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from ...music.drums import TRACK_NAME_REASON
from .events import (
    CC_BANK_SELECT_MSB,
    CHANNEL_COUNT,
    GM2_DRUM_BANK,
    GM2_MELODIC_BANK,
    GM_DRUM_CHANNEL,
    MESSAGE_TYPE_MASK,
    PROGRAM_CHANGE,
    SYSEX,
    get_channel,
)

# Sysex payloads that reset a port to a standard. "." matches any device id.
_RESET_PATTERNS = {
    "GM": re.compile(rb"\x7e.\x09[\x01-\x03]", re.DOTALL),
    "GS": re.compile(rb"\x41.\x42\x12(\x40\x00\x7f\x00|\x00\x00\x7f)", re.DOTALL),
    "XG": re.compile(rb"\x43[\x10-\x1f]\x4c\x00\x00[\x7e\x7f]"),
}

# These write consecutive parameters of a device part. The groups are the part's address, the first
# parameter's address, and the values. A GS message ends with a checksum.
_GS_PART_PATTERN = re.compile(
    rb"\x41.\x42\x12([\x40\x50][\x10-\x1f])(.)([\x00-\x7f]+)[\x00-\x7f]", re.DOTALL
)
_XG_PART_PATTERN = re.compile(rb"\x43[\x10-\x1f]\x4c\x08([\x00-\x3f])(.)([\x00-\x7f]+)", re.DOTALL)
_GS_OTHER_PORT_GROUP = 0x50  # addresses the other port of a two-port device
_GS_BLOCK_PARTS = (10, *range(1, 10), *range(11, 17))
_GS_RECEIVE_CHANNEL = 0x02  # a channel index, or 16 for none
_GS_RHYTHM_MODE = 0x15  # 0 is off
_XG_BANK_SELECT = 0x01
_XG_PROGRAM = 0x03
_XG_RECEIVE_CHANNEL = 0x04  # a channel index, plus 16 for each port
_XG_PART_MODE = 0x07  # 0 is pitched
_XG_RECEIVE_OFF = 127
_XG_MIN_DRUM_BANK = 126
_NO_CHANNEL = 0
_Parameters = Iterable[tuple[int, int]]  # (address, value)


class DrumReason(IntEnum):
    """The rule that makes a note a drum hit, or `PITCHED` if there is none."""

    PITCHED = 0
    GM_CHANNEL = 1
    GM2_BANK = 2
    GS_PART = 3
    XG_BANK = 4
    XG_PART = 5
    REROUTED_PART = 6
    TRACK_NAME = 7


# The values of `Piece.why_drums`.
DRUM_REASON_LABELS: dict[int, str] = {
    DrumReason.GM_CHANNEL: "channel 10",
    DrumReason.GM2_BANK: "GM2 drum bank",
    DrumReason.GS_PART: "GS rhythm part",
    DrumReason.XG_BANK: "XG drum bank",
    DrumReason.XG_PART: "XG drum part",
    DrumReason.REROUTED_PART: "received by the drum part",
    DrumReason.TRACK_NAME: TRACK_NAME_REASON,
}


class SetupMessage(NamedTuple):
    """A sysex message, a program change, or a control change for a bank or parameter."""

    track: int
    tick: int
    status: int
    data: bytes


class DrumChange(NamedTuple):
    """A channel's drum status from `tick` onwards."""

    tick: int
    reason: DrumReason


@dataclass
class _DevicePart:
    """One of a synthesizer's instruments. `pending_bank` awaits the next program change."""

    receive_channel: int
    reason: DrumReason
    pending_bank: int | None = None


class DrumStatusTracker:
    """Replays set-up messages in time order, recording when channels switch to or from drums.

    Attributes:
        timelines: By (port, channel), the changes in time order.
        rerouted_channels: By port, the channels that a device part has ever left or joined.
    """

    def __init__(self) -> None:
        self.timelines: dict[tuple[int, int], list[DrumChange]] = defaultdict(list)
        self.rerouted_channels: dict[int, set[int]] = defaultdict(set)
        self._standards_by_port: dict[int, str] = {}  # from each port's last reset
        self._parts_by_port: dict[int, dict[int, _DevicePart]] = defaultdict(_create_device_parts)
        self._tick = 0

    def process_message(self, message: SetupMessage, port: int) -> None:
        """Apply a message sent to `port`; ignore it if it does not affect drum status."""
        _, self._tick, status, data = message
        if status & MESSAGE_TYPE_MASK == PROGRAM_CHANGE:
            for part in self._list_receivers(port, get_channel(status)):
                self._apply_pending_bank(port, part)
        elif status != SYSEX:
            controller, value = data
            if controller == CC_BANK_SELECT_MSB:
                for part in self._list_receivers(port, get_channel(status)):
                    part.pending_bank = value
        elif standard := identify_reset_standard(data):
            self._reset_port(port, standard)
        elif match := _GS_PART_PATTERN.match(data):
            (part_group, block_address), (first_address,), values = match.groups()
            target_port = port ^ 1 if part_group == _GS_OTHER_PORT_GROUP else port
            part_number = _GS_BLOCK_PARTS[block_address % CHANNEL_COUNT]
            self._set_gs_parameters(target_port, part_number, enumerate(values, first_address))
        elif match := _XG_PART_PATTERN.match(data):
            (part_address,), (first_address,), values = match.groups()
            port_offset, part_index = divmod(part_address, CHANNEL_COUNT)
            parameters = enumerate(values, first_address)
            self._set_xg_parameters(port + port_offset, part_index + 1, parameters)

    def _set_gs_parameters(self, port: int, part_number: int, parameters: _Parameters) -> None:
        """Apply the receive channel and rhythm (drum) mode among Roland GS `parameters`.

        They are (address, value) pairs for the synthesizer's part `part_number`, from 1 to 16.
        """
        part = self._parts_by_port[port][part_number]
        for address, value in parameters:
            if address == _GS_RECEIVE_CHANNEL:
                channel = value + 1 if value < CHANNEL_COUNT else _NO_CHANNEL
                self._set_receive_channel(port, part, channel)
            elif address == _GS_RHYTHM_MODE:
                self._set_reason(port, part, DrumReason.GS_PART if value else DrumReason.PITCHED)

    def _set_xg_parameters(self, port: int, part_number: int, parameters: _Parameters) -> None:
        """Apply Yamaha XG (address, value) pairs to the synthesizer's part `part_number` (1 to 16).

        The part is assumed to keep receiving from its own port.
        """
        part = self._parts_by_port[port][part_number]
        for address, value in parameters:
            if address == _XG_BANK_SELECT:
                part.pending_bank = value
            elif address == _XG_PROGRAM:
                self._apply_pending_bank(port, part)
            elif address == _XG_RECEIVE_CHANNEL:
                channel = _NO_CHANNEL if value == _XG_RECEIVE_OFF else value % CHANNEL_COUNT + 1
                self._set_receive_channel(port, part, channel)
            elif address == _XG_PART_MODE:
                self._set_reason(port, part, DrumReason.XG_PART if value else DrumReason.PITCHED)

    def _list_receivers(self, port: int, channel: int) -> list[_DevicePart]:
        """Return the synthesizer parts (instrument slots) of `port` that receive `channel`."""
        parts = self._parts_by_port[port].values()
        return [part for part in parts if part.receive_channel == channel]

    def _update_timeline(self, port: int, channel: int) -> None:
        """Append the drum status of `channel` at the current tick to its timeline.

        It is drums if any synthesizer part that receives it is. If no part receives it, it has the
        General MIDI default.
        """
        reasons = [part.reason for part in self._list_receivers(port, channel)]
        reason = max(reasons, default=get_default_drum_reason(channel))
        if channel != _NO_CHANNEL:
            self.timelines[port, channel].append(DrumChange(self._tick, reason))

    def _set_reason(self, port: int, part: _DevicePart, reason: DrumReason) -> None:
        """Set the drum status of `part`, clear its pending bank, and update `timelines`."""
        part.reason = reason
        part.pending_bank = None
        self._update_timeline(port, part.receive_channel)

    def _set_receive_channel(self, port: int, part: _DevicePart, channel: int) -> None:
        """Make `part` receive `channel`, and update the drum status of its old and new channels.

        Both are added to `rerouted_channels`. The default drum part of channel 10 remains drums.
        """
        previous_channel = part.receive_channel
        if channel == previous_channel:
            return
        part.receive_channel = channel
        if part.reason == DrumReason.GM_CHANNEL:
            part.reason = DrumReason.REROUTED_PART
        for affected_channel in previous_channel, channel:
            self.rerouted_channels[port].add(affected_channel)
            self._update_timeline(port, affected_channel)

    def _reset_port(self, port: int, standard: str) -> None:
        """Switch `port` to `standard`, and restore the General MIDI defaults of its channels."""
        self._standards_by_port[port] = standard
        if self._parts_by_port.pop(port, None) is None:
            return
        for channel in range(1, CHANNEL_COUNT + 1):
            if (port, channel) in self.timelines:
                default_status = DrumChange(self._tick, get_default_drum_reason(channel))
                self.timelines[port, channel].append(default_status)

    def _apply_pending_bank(self, port: int, part: _DevicePart) -> None:
        """Handle a program change: make `part` drums or pitched if its selected bank implies so.

        Yamaha XG's drum banks also count on a port that was never reset.
        """
        bank = part.pending_bank
        if bank is None:
            return
        standard = self._standards_by_port.get(port)
        if bank == GM2_DRUM_BANK:
            self._set_reason(port, part, DrumReason.GM2_BANK)
        elif bank >= _XG_MIN_DRUM_BANK and standard in ("XG", None):
            self._set_reason(port, part, DrumReason.XG_BANK)
        elif bank == GM2_MELODIC_BANK or standard == "XG":
            self._set_reason(port, part, DrumReason.PITCHED)


def _create_device_parts() -> dict[int, _DevicePart]:
    """Return a port's device parts as they are after a reset, by number from 1."""
    return {
        number: _DevicePart(number, get_default_drum_reason(number))
        for number in range(1, CHANNEL_COUNT + 1)
    }


def get_default_drum_reason(channel: int) -> DrumReason:
    """Return the drum status that General MIDI gives a channel from 1 to 16."""
    return DrumReason.GM_CHANNEL if channel == GM_DRUM_CHANNEL else DrumReason.PITCHED


def identify_reset_standard(sysex_payload: bytes) -> str | None:
    """Return "GM", "GS" or "XG" if the message resets a device to that standard, or else None."""
    for standard, pattern in _RESET_PATTERNS.items():
        if pattern.match(sysex_payload):
            return standard
    return None


def get_processing_order(message: SetupMessage) -> tuple[int, bool]:
    """Return a sort key that orders messages by tick, with resets first within a tick.

    Simultaneous events on different tracks have no defined order, and a reset is not meant to
    undo the set-up that accompanies it.
    """
    is_reset = message.status == SYSEX and identify_reset_standard(message.data) is not None
    return message.tick, not is_reset
