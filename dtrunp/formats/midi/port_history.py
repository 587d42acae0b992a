"""Replaying a port's events as a synthesizer would, and finding the state that prevailed in them.

The state at the end of a clip is often the end of a gesture, such as a fade-out or a bend. The
*prevailing* state is the one in which a part's recent notes sounded, without such a gesture.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median_high

import numpy as np

from ...arrays import Array
from .channel_state import (
    BANK_CONTROLLERS,
    BEND,
    BEND_RANGE,
    EXPRESSION,
    FINE_TUNING,
    MONO_MODE,
    NULL_PARAMETER_BYTE,
    PATCH_SETTINGS,
    PORT_WIDE,
    PRESSURE,
    PROGRAM,
    VOLUME,
    ChannelState,
    Setting,
    SettingType,
    get_default_value,
    parse_master_volume,
)
from .drum_status import identify_reset_standard
from .events import (
    CC_ALL_SOUND_OFF,
    CC_DATA_DECREMENT,
    CC_DATA_ENTRY_LSB,
    CC_DATA_ENTRY_MSB,
    CC_DATA_INCREMENT,
    CC_HOLD_2,
    CC_MODULATION,
    CC_MONO_MODE,
    CC_NRPN_LSB,
    CC_NRPN_MSB,
    CC_POLY_MODE,
    CC_PORTAMENTO_CONTROL,
    CC_RESET_ALL_CONTROLLERS,
    CC_RPN_LSB,
    CC_RPN_MSB,
    CC_SOFT_PEDAL,
    CC_SOSTENUTO,
    CC_SUSTAIN,
    CHANNEL_PRESSURE,
    CONTROL_CHANGE,
    DATA_VALUE_COUNT,
    MESSAGE_TYPE_MASK,
    PITCH_BEND,
    PROGRAM_CHANGE,
    SYSEX,
    Event,
    get_channel,
)

INAUDIBLE_LEVEL = 16  # a volume or expression below this attenuates by more than 36 dB

_RECENT_QUARTERS = 32  # the window in which a value must prevail
_STEADY_QUARTERS = 8  # a value that notes keep for longer is not part of a gesture
_UNSET = -1  # in a timeline, the value after a reset

_PARAMETER_SELECTORS = (CC_NRPN_LSB, CC_NRPN_MSB, CC_RPN_LSB, CC_RPN_MSB)
_DATA_CONTROLLERS = (CC_DATA_ENTRY_MSB, CC_DATA_ENTRY_LSB, CC_DATA_INCREMENT, CC_DATA_DECREMENT)
# What Reset All Controllers resets, by the MIDI Association's RP-015.
_RESETTABLE_SETTINGS = (
    BEND,
    PRESSURE,
    EXPRESSION,
    *(
        Setting(SettingType.CONTROLLER, controller)
        for controller in (CC_MODULATION, *range(CC_SUSTAIN, CC_SOFT_PEDAL + 1))
    ),
)
# These belong to particular notes, so no value of theirs prevails.
_HOLD_PEDALS = tuple(
    Setting(SettingType.CONTROLLER, each) for each in (CC_SUSTAIN, CC_SOSTENUTO, CC_HOLD_2)
)
_CONTINUOUS_TYPES = (SettingType.CONTROLLER, SettingType.PRESSURE, SettingType.MASTER_VOLUME)


@dataclass
class _Timeline:
    """The values of one setting, each from its tick onwards."""

    ticks: list[int] = field(default_factory=lambda: [-1])
    values: list[int] = field(default_factory=lambda: [_UNSET])


@dataclass
class _ParameterSelection:
    """The parameter that a channel's data entry controllers address."""

    type: SettingType = SettingType.RPN
    bytes_by_controller: dict[int, int] = field(default_factory=dict)

    def get_setting(self) -> Setting | None:
        """Return the selected parameter, or None if it is the null parameter."""
        is_registered = self.type is SettingType.RPN
        selectors = (CC_RPN_MSB, CC_RPN_LSB) if is_registered else (CC_NRPN_MSB, CC_NRPN_LSB)
        high, low = (self.bytes_by_controller.get(each, NULL_PARAMETER_BYTE) for each in selectors)
        if high == low == NULL_PARAMETER_BYTE:
            return None
        return Setting(self.type, high * DATA_VALUE_COUNT + low)


class PortHistory:
    """The state of each channel of one port, at every tick.

    Attributes:
        event_ticks: By channel, the tick of each event other than a note. Those of the messages
            that reset the port are under `PORT_WIDE`.
    """

    def __init__(self, events: Iterable[Event], division: int) -> None:
        """Replay the port's `events`, which are in playing order, at `division` ticks a quarter."""
        self.event_ticks: dict[int, list[int]] = defaultdict(list)
        self._division = division
        self._timelines: dict[int, dict[Setting, _Timeline]] = defaultdict(dict)
        self._selections: dict[int, _ParameterSelection] = defaultdict(_ParameterSelection)
        self._tick = 0
        for self._tick, status, data in events:
            if status == SYSEX:
                self._process_sysex(data)
            elif CONTROL_CHANGE <= status < SYSEX:
                self._process_channel_message(status, data)

    def get_state(self, channel: int, tick: int) -> ChannelState:
        """Return the state of `channel`, or of `PORT_WIDE`, after all events up to `tick`."""
        values = {
            setting: timeline.values[bisect_right(timeline.ticks, tick) - 1]
            for setting, timeline in self._timelines[channel].items()
        }
        return {setting: value for setting, value in values.items() if value != _UNSET}

    def get_values(self, channel: int, setting: Setting, ticks: Array) -> Array:
        """Return the value of `setting`, or else its default, after the events up to each tick."""
        timeline = self._timelines[channel].get(setting, _Timeline())
        values = np.array(timeline.values)[np.searchsorted(timeline.ticks, ticks, "right") - 1]
        return np.where(values == _UNSET, get_default_value(setting), values)

    def find_prevailing_state(self, channel: int, starts: Array, ends: Array) -> ChannelState:
        """Return the state in which to continue the notes that last from `starts` to `ends`.

        Those are ticks, sorted by start, and there is at least one note. The instrument and the
        parameters are those of the last note, and only the notes since that instrument was
        selected count.
        """
        patches = np.array([self.get_values(channel, each, starts) for each in PATCH_SETTINGS])
        has_other_patch = (patches != patches[:, -1:]).any(0)
        first_index = np.flatnonzero(has_other_patch).max(initial=-1) + 1
        starts = starts[first_index:]
        # A note may start quietly and swell, so levels are measured some way into it.
        level_ticks = starts + np.minimum((ends[first_index:] - starts) // 2, self._division)
        onsets = starts / self._division

        state = self.get_state(channel, int(starts[-1]))
        for setting in self._timelines[channel]:
            if setting in _HOLD_PEDALS or setting.type is SettingType.SELECTED_BANK:
                state.pop(setting, None)
                continue
            if setting == BEND:
                value = _find_prevailing_bend(onsets, self.get_values(channel, setting, starts))
            elif setting.type in _CONTINUOUS_TYPES:
                levels = self.get_values(channel, setting, level_ticks)
                value = _find_prevailing_level(onsets, levels, _is_volume(setting))
            else:
                continue
            if setting in state or value != get_default_value(setting):
                state[setting] = value
        return state

    def _get_latest_value(self, channel: int, setting: Setting) -> int:
        """Return the last replayed value of `setting`, or `_UNSET` if it is unset or was reset."""
        return self._timelines[channel].get(setting, _Timeline()).values[-1]

    def _set_value(self, channel: int, setting: Setting, value: int) -> None:
        """Append `value` to the timeline of `setting` at the current tick; `_UNSET` resets it."""
        timelines = self._timelines[channel]
        if setting not in timelines:
            if value == _UNSET:
                return
            timelines[setting] = _Timeline()
        timelines[setting].ticks.append(self._tick)
        timelines[setting].values.append(value)

    def _process_sysex(self, payload: bytes) -> None:
        """Record a master volume, or unset all settings on a reset; ignore other messages."""
        if master_volume := parse_master_volume(payload):
            self._set_value(PORT_WIDE, *master_volume)
        elif identify_reset_standard(payload):
            self.event_ticks[PORT_WIDE].append(self._tick)
            self._selections.clear()
            for channel, timelines in self._timelines.items():
                for setting in timelines:
                    self._set_value(channel, setting, _UNSET)

    def _process_channel_message(self, status: int, data: bytes) -> None:
        """Record the tick of a non-note channel message, and the settings that it changes.

        A program change also activates the banks that were last selected.
        """
        channel = get_channel(status)
        message_type = status & MESSAGE_TYPE_MASK
        self.event_ticks[channel].append(self._tick)
        if message_type == CONTROL_CHANGE:
            self._process_control_change(channel, *data)
        elif message_type == PITCH_BEND:
            self._set_value(channel, BEND, data[0] + data[1] * DATA_VALUE_COUNT)
        elif message_type == CHANNEL_PRESSURE:
            self._set_value(channel, PRESSURE, data[0])
        elif message_type == PROGRAM_CHANGE:
            self._set_value(channel, PROGRAM, data[0])
            for controller in BANK_CONTROLLERS:
                bank = self._get_latest_value(
                    channel, Setting(SettingType.SELECTED_BANK, controller)
                )
                self._set_value(channel, Setting(SettingType.ACTIVE_BANK, controller), bank)

    def _process_control_change(self, channel: int, controller: int, value: int) -> None:
        """Apply a control change to the settings or the selected parameter of `channel`.

        Portamento control, and mode messages other than reset, mono and poly, are ignored.
        """
        if controller in BANK_CONTROLLERS:
            self._set_value(channel, Setting(SettingType.SELECTED_BANK, controller), value)
        elif controller in _PARAMETER_SELECTORS:
            selection = self._selections[channel]
            is_registered = controller in (CC_RPN_LSB, CC_RPN_MSB)
            selection.type = SettingType.RPN if is_registered else SettingType.NRPN
            selection.bytes_by_controller[controller] = value
        elif controller in _DATA_CONTROLLERS:
            self._process_data_entry(channel, controller, value)
        elif controller == CC_RESET_ALL_CONTROLLERS:
            self._selections.pop(channel, None)
            for setting in _RESETTABLE_SETTINGS:
                self._set_value(channel, setting, _UNSET)
        elif controller in (CC_MONO_MODE, CC_POLY_MODE):
            self._set_value(channel, MONO_MODE, int(controller == CC_MONO_MODE))
        elif controller < CC_ALL_SOUND_OFF and controller != CC_PORTAMENTO_CONTROL:
            self._set_value(channel, Setting(SettingType.CONTROLLER, controller), value)

    def _process_data_entry(self, channel: int, controller: int, data_value: int) -> None:
        """Update the 14-bit value of the channel's selected RPN or NRPN parameter, if any.

        `controller` sets the high 7 bits to `data_value` and clears the low 7, sets the low 7, or
        increments or decrements the value.
        """
        setting = self._selections[channel].get_setting()
        if setting is None:
            return
        value = self._get_latest_value(channel, setting)
        if value == _UNSET:
            value = get_default_value(setting)
        if controller == CC_DATA_ENTRY_MSB:
            value = data_value * DATA_VALUE_COUNT
        elif controller == CC_DATA_ENTRY_LSB:
            value += data_value - value % DATA_VALUE_COUNT
        else:
            step = 1 if setting in (BEND_RANGE, FINE_TUNING) else DATA_VALUE_COUNT
            value += step if controller == CC_DATA_INCREMENT else -step
        self._set_value(channel, setting, min(max(value, 0), DATA_VALUE_COUNT**2 - 1))


def _is_volume(setting: Setting) -> bool:
    return setting in (VOLUME, EXPRESSION) or setting.type is SettingType.MASTER_VOLUME


def _find_prevailing_bend(onsets: Array, bends: Array) -> int:
    """Return the bend at which most recent notes start, which is a detuning, or else the centre.

    `onsets` are the notes' times in quarters, and `bends` the pitch wheel's values then.
    """
    recent_bends = bends[onsets > onsets[-1] - _RECENT_QUARTERS]
    values, counts = np.unique(recent_bends, return_counts=True)
    has_majority = 2 * counts.max() > len(recent_bends)
    return int(values[counts.argmax()]) if has_majority else get_default_value(BEND)


def _find_prevailing_level(onsets: Array, levels: Array, is_volume: bool) -> int:
    """Return the value of a continuous controller before any closing fade.

    `onsets` are the notes' times in quarters, and `levels` the controller's value in each note.
    The fade extends backwards over each run of equal values that is lower than the run before it,
    and is brief or inaudible. The result is the value before it if that is steady, and otherwise
    the recent median.

    A value is steady if its notes span more than `_STEADY_QUARTERS`. Only with `is_volume` can a
    value be inaudible, or a recent median below half the overall median be replaced by that.
    """
    run_starts = [0, *(np.flatnonzero(np.diff(levels)) + 1).tolist()]
    stop = len(levels)
    for start in reversed(run_starts):
        is_steady = onsets[stop - 1] - onsets[start] > _STEADY_QUARTERS
        is_inaudible = is_volume and levels[start] < INAUDIBLE_LEVEL
        if is_steady and not is_inaudible:
            return int(levels[start])
        if start == 0 or levels[start - 1] < levels[start]:
            break
        stop = start

    is_recent = onsets[:stop] > onsets[stop - 1] - _RECENT_QUARTERS
    recent_level: int = median_high(levels[:stop][is_recent].tolist())
    # A long fade that fluctuates is recognised only by being far below the usual level.
    usual_level: int = median_high(levels.tolist())
    return usual_level if is_volume and 2 * recent_level < usual_level else recent_level
