"""A small General MIDI player that reports the state in which each note starts.

It uses mido and nothing from dtrunp, so it checks written files independently. Channels count from
0, and times are in quarters.
"""

import io
from collections import defaultdict
from typing import NamedTuple

import mido

_DEFAULT_STATE = {"patch": (0, 0, 0), "bend": 0, "pressure": 0, 7: 100, 10: 64, 11: 127}
_DEFAULT_STATE |= {1: 0, 64: 0, 66: 0, 67: 0, ("rpn", 0, 0): 2, ("rpn", 0, 2): 64}
_RESET_BY_CC_121 = ("bend", "pressure", 1, 11, 64, 66, 67)
_RESET_MESSAGES = (
    (0x7E, 0x7F, 0x09, 0x01),
    (0x7E, 0x7F, 0x09, 0x03),
    (0x41, 0x10, 0x42, 0x12, 0x40, 0x00, 0x7F, 0x00, 0x41),
    (0x43, 0x10, 0x4C, 0x00, 0x00, 0x7E, 0x00),
)
_MASTER_VOLUME_PREFIX = (0x7F, 0x7F, 0x04, 0x01)


class PlayedNote(NamedTuple):
    """A note-on.

    `state` has the keys of `_DEFAULT_STATE`, which are names and controller numbers, and also
    "master" (the master volume) and "sysex" (the port's other messages since its last reset).
    """

    onset: float
    pitch: int
    track: int
    port: int
    channel: int
    state: dict


class _Channel:
    def __init__(self):
        self.state = dict(_DEFAULT_STATE)
        self.registers = {0: 0, 32: 0, 100: 127, 101: 127}  # bank and parameter selection

    def receive(self, message):
        if message.type == "program_change":
            self.state["patch"] = (self.registers[0], self.registers[32], message.program)
        elif message.type == "pitchwheel":
            self.state["bend"] = message.pitch
        elif message.type == "aftertouch":
            self.state["pressure"] = message.value
        elif message.type == "control_change":
            self._receive_controller(message.control, message.value)

    def _receive_controller(self, controller, value):
        if controller in self.registers:
            self.registers[controller] = value
        elif controller in (98, 99, 121):
            self.registers |= {100: 127, 101: 127}
        key = ("rpn", self.registers[101], self.registers[100]) if controller == 6 else controller
        if key in self.state:
            self.state[key] = value
        elif controller == 121:
            self.state |= {name: _DEFAULT_STATE[name] for name in _RESET_BY_CC_121}


class _Port:
    def __init__(self):
        self.channels = defaultdict(_Channel)
        self.state = {"master": 127, "sysex": frozenset()}


def list_timed_messages(data):
    """Return (quarters, track, message) for each event of a file, in playing order."""
    midi_file = mido.MidiFile(file=io.BytesIO(data), charset="latin-1")
    events = []
    for track, messages in enumerate(midi_file.tracks):
        tick = 0
        for message in messages:
            tick += message.time
            events.append((tick / midi_file.ticks_per_beat, track, message))
    return sorted(events, key=lambda event: event[0])


def play_midi(data):
    """Return a `PlayedNote` for each note-on in a file's bytes, in playing order."""
    track_ports = defaultdict(int)
    ports = defaultdict(_Port)
    notes = []
    for time, track, message in list_timed_messages(data):
        port_number = track_ports[track]
        port = ports[port_number]
        if message.type == "midi_port":
            track_ports[track] = message.port
        elif message.type == "sysex" and message.data in _RESET_MESSAGES:
            del ports[port_number]
        elif message.type == "sysex" and message.data[:4] == _MASTER_VOLUME_PREFIX:
            port.state["master"] = message.data[5]
        elif message.type == "sysex":
            port.state["sysex"] |= {tuple(message.data)}
        elif message.type == "note_on" and message.velocity:
            state = port.channels[message.channel].state | port.state
            notes.append(PlayedNote(time, message.note, track, port_number, message.channel, state))
        elif not message.is_meta:
            port.channels[message.channel].receive(message)
    return notes


def play_new_notes(take):
    """Return the `PlayedNote` of each of a take's generated notes."""
    rows = take.new_notes[["onset", "pitch", "track"]].tolist()
    onsets_by_key = defaultdict(list)
    for onset, pitch, track in rows:
        onsets_by_key[pitch, track].append(onset)
    notes = [
        note
        for note in play_midi(take.midi_bytes())
        if any(abs(note.onset - onset) < 0.011 for onset in onsets_by_key[note.pitch, note.track])
    ]
    assert len(notes) >= len(rows) > 0
    return notes
