"""The settings that determine how a channel sounds, and the events that change them.

A *state* maps each setting that has been sent to its value. A missing setting has its default.
"""

import re
from enum import IntEnum, auto
from typing import NamedTuple

from .events import (
    CC_BALANCE,
    CC_BANK_SELECT_LSB,
    CC_BANK_SELECT_MSB,
    CC_DATA_ENTRY_LSB,
    CC_DATA_ENTRY_MSB,
    CC_EXPRESSION,
    CC_MONO_MODE,
    CC_NRPN_LSB,
    CC_NRPN_MSB,
    CC_PAN,
    CC_POLY_MODE,
    CC_REVERB_SEND,
    CC_RPN_LSB,
    CC_RPN_MSB,
    CC_SOUND_CONTROLLERS,
    CC_SUSTAIN,
    CC_VOLUME,
    CHANNEL_PRESSURE,
    CONTROL_CHANGE,
    DATA_VALUE_COUNT,
    GM_DRUM_CHANNEL,
    PITCH_BEND,
    PROGRAM_CHANGE,
    SYSEX,
    SYSEX_ESCAPE,
    Event,
    make_channel_event,
)

PORT_WIDE = 0  # in place of a channel, for the settings of a whole port
NULL_PARAMETER_BYTE = 127  # both bytes of the parameter number that selects no parameter
_MAX_VALUE = 127
_CENTRE = 64
_CENTRE_14_BIT = _CENTRE * DATA_VALUE_COUNT


class SettingType(IntEnum):
    """The kinds of setting. A comment gives the meaning of `Setting.number`, if it has one."""

    PROGRAM = auto()
    ACTIVE_BANK = auto()  # the bank select controller, whose value a program change has applied
    SELECTED_BANK = auto()  # the same, for the value that the next program change will apply
    CONTROLLER = auto()  # the controller
    PITCH_BEND = auto()
    PRESSURE = auto()
    MONO_MODE = auto()  # the value is 1 for mono and 0 for poly
    RPN = auto()  # the 14-bit registered parameter number; the value has 14 bits too
    NRPN = auto()  # the same, for a non-registered parameter
    MASTER_VOLUME = auto()  # an index in `_MASTER_VOLUME_PATTERNS`


class Setting(NamedTuple):
    """One variable of a channel's state."""

    type: SettingType
    number: int = 0


ChannelState = dict[Setting, int]

PROGRAM = Setting(SettingType.PROGRAM)
BEND = Setting(SettingType.PITCH_BEND)
PRESSURE = Setting(SettingType.PRESSURE)
MONO_MODE = Setting(SettingType.MONO_MODE)
VOLUME = Setting(SettingType.CONTROLLER, CC_VOLUME)
EXPRESSION = Setting(SettingType.CONTROLLER, CC_EXPRESSION)
SUSTAIN = Setting(SettingType.CONTROLLER, CC_SUSTAIN)
BEND_RANGE = Setting(SettingType.RPN, 0)
FINE_TUNING = Setting(SettingType.RPN, 1)
COARSE_TUNING = Setting(SettingType.RPN, 2)
MPE_CONFIGURATION = Setting(SettingType.RPN, 6)
_MODULATION_RANGE = Setting(SettingType.RPN, 5)

BANK_CONTROLLERS = (CC_BANK_SELECT_MSB, CC_BANK_SELECT_LSB)
# Together, these select the instrument.
PATCH_SETTINGS = (*(Setting(SettingType.ACTIVE_BANK, each) for each in BANK_CONTROLLERS), PROGRAM)

# General MIDI 2's defaults, where they are not 0.
_DEFAULT_VALUES = {
    VOLUME: 100,
    EXPRESSION: _MAX_VALUE,
    Setting(SettingType.CONTROLLER, CC_REVERB_SEND): 40,
    **{
        Setting(SettingType.CONTROLLER, controller): _CENTRE
        for controller in (CC_BALANCE, CC_PAN, *CC_SOUND_CONTROLLERS)
    },
    BEND: _CENTRE_14_BIT,
    BEND_RANGE: 2 * DATA_VALUE_COUNT,
    FINE_TUNING: _CENTRE_14_BIT,
    COARSE_TUNING: _CENTRE_14_BIT,
    _MODULATION_RANGE: _CENTRE,
}

# The universal, GS and XG messages for the master volume. The group is its most significant byte.
_MASTER_VOLUME_PATTERNS = (
    re.compile(rb"\x7f.\x04\x01.(.)\xf7", re.DOTALL),
    re.compile(rb"\x41.\x42\x12\x40\x00\x04(.).\xf7", re.DOTALL),
    re.compile(rb"\x43[\x10-\x1f]\x4c\x00\x00\x04(.)\xf7", re.DOTALL),
)


def get_default_value(setting: Setting) -> int:
    """Return the value of `setting` after a reset. GS and XG centre most of their NRPNs."""
    if setting.type is SettingType.NRPN:
        return _CENTRE_14_BIT
    if setting.type is SettingType.MASTER_VOLUME:
        return _MAX_VALUE
    return _DEFAULT_VALUES.get(setting, 0)


def parse_master_volume(sysex_payload: bytes) -> tuple[Setting, int] | None:
    """Return the setting and value of a master volume message, or None for any other."""
    for index, pattern in enumerate(_MASTER_VOLUME_PATTERNS):
        if match := pattern.fullmatch(sysex_payload):
            return Setting(SettingType.MASTER_VOLUME, index), match[1][0]
    return None


def make_transition_events(
    tick: int, channel: int, current: ChannelState, target: ChannelState
) -> list[Event]:
    """Return the events at `tick` that take `channel` from the state `current` to `target`.

    A setting that only `current` has is reset to its default. Banks that are selected but not yet
    applied by a program change are not compared.
    """
    changes = {}
    for setting in current | target:
        value = target.get(setting, get_default_value(setting))
        if current.get(setting) != value and setting.type is not SettingType.SELECTED_BANK:
            changes[setting] = value

    events = []
    if changes.keys() & PATCH_SETTINGS:
        events += _make_patch_events(tick, channel, current, target)
    for setting, value in changes.items():
        if setting not in PATCH_SETTINGS:
            events += _make_setting_events(tick, channel, setting, value)
    return events


def _make_patch_events(
    tick: int, channel: int, current: ChannelState, target: ChannelState
) -> list[Event]:
    """Return the bank selects and the program change for the instrument of `target`.

    A bank that `target` lacks is cleared, except on channel 10, where bank 0 is pitched in XG.
    """
    events = []
    for controller in BANK_CONTROLLERS:
        bank = target.get(Setting(SettingType.ACTIVE_BANK, controller))
        has_other_bank = current.get(Setting(SettingType.SELECTED_BANK, controller))
        if bank is not None or (has_other_bank and channel != GM_DRUM_CHANNEL):
            events.append(make_channel_event(tick, CONTROL_CHANGE, channel, controller, bank or 0))
    events.append(make_channel_event(tick, PROGRAM_CHANGE, channel, target.get(PROGRAM, 0)))
    return events


def _make_setting_events(tick: int, channel: int, setting: Setting, value: int) -> list[Event]:
    """Return the events that give `value` to a setting other than the bank and the program."""
    high_byte, low_byte = divmod(value, DATA_VALUE_COUNT)
    match setting.type:
        case SettingType.MASTER_VOLUME:
            return [Event(tick, SYSEX, _encode_master_volume(setting, value))]
        case SettingType.PITCH_BEND:
            return [make_channel_event(tick, PITCH_BEND, channel, low_byte, high_byte)]
        case SettingType.PRESSURE:
            return [make_channel_event(tick, CHANNEL_PRESSURE, channel, value)]
        case SettingType.MONO_MODE:
            messages = [(CC_MONO_MODE if value else CC_POLY_MODE, value)]
        case SettingType.RPN | SettingType.NRPN:
            is_registered = setting.type is SettingType.RPN
            selectors = (CC_RPN_MSB, CC_RPN_LSB) if is_registered else (CC_NRPN_MSB, CC_NRPN_LSB)
            messages = [
                *zip(selectors, divmod(setting.number, DATA_VALUE_COUNT), strict=True),
                (CC_DATA_ENTRY_MSB, high_byte),
                (CC_DATA_ENTRY_LSB, low_byte),
                (CC_RPN_MSB, NULL_PARAMETER_BYTE),
                (CC_RPN_LSB, NULL_PARAMETER_BYTE),
            ]
        case _:
            messages = [(setting.number, value)]
    return [make_channel_event(tick, CONTROL_CHANGE, channel, *message) for message in messages]


def _encode_master_volume(setting: Setting, value: int) -> bytes:
    """Return the sysex payload that sets the master volume to `value` (0 to 127).

    `setting.number` selects the format: 0 for universal, 1 for Roland GS, 2 for Yamaha XG.
    """
    gs_body = bytes([0x40, 0x00, 0x04, value])
    gs_checksum = -sum(gs_body) % DATA_VALUE_COUNT
    payloads = (
        b"\x7f\x7f\x04\x01\x00" + bytes([value]),
        b"\x41\x10\x42\x12" + gs_body + bytes([gs_checksum]),
        b"\x43\x10\x4c\x00\x00\x04" + bytes([value]),
    )
    return payloads[setting.number] + bytes([SYSEX_ESCAPE])
