"""The MIDI event record, and constants from the MIDI 1.0 and Standard MIDI File specifications."""

from typing import NamedTuple

# Status bytes of channel messages. The low four bits hold the channel index.
NOTE_OFF = 0x80
NOTE_ON = 0x90  # with velocity 0, equivalent to a note-off
CONTROL_CHANGE = 0xB0
PROGRAM_CHANGE = 0xC0
CHANNEL_PRESSURE = 0xD0
PITCH_BEND = 0xE0
MESSAGE_TYPE_MASK = 0xF0
CHANNEL_INDEX_MASK = 0x0F
CHANNEL_COUNT = 16
GM_DRUM_CHANNEL = 10
PORT_COUNT = 256
DATA_VALUE_COUNT = 128  # a data byte has 7 bits

# Status bytes of the other events. Every status byte below SYSEX is a channel message.
SYSEX = 0xF0
SYSEX_ESCAPE = 0xF7  # the same byte also terminates a system exclusive message
META = 0xFF

# Meta event types.
META_TEXT = 0x01
META_TRACK_NAME = 0x03
META_LYRIC = 0x05
META_MARKER = 0x06
META_DEVICE_NAME = 0x09
META_PORT = 0x21
META_END_OF_TRACK = 0x2F
META_TEMPO = 0x51
META_TIME_SIGNATURE = 0x58
META_KEY_SIGNATURE = 0x59

# A tempo's payload is the microseconds per quarter, big-endian.
TEMPO_BYTE_COUNT = 3
# A time signature's payload is the numerator, the base-2 logarithm of the denominator, the MIDI
# clocks per metronome click, and the 32nd notes per quarter.
MAX_DENOMINATOR_EXPONENT = 6
MIDI_CLOCKS_PER_QUARTER = 24
THIRTY_SECONDS_PER_QUARTER = 8

# Controller numbers of control change (CC) messages.
CC_BANK_SELECT_MSB = 0
CC_MODULATION = 1
CC_DATA_ENTRY_MSB = 6
CC_VOLUME = 7
CC_BALANCE = 8
CC_PAN = 10
CC_EXPRESSION = 11
CC_BANK_SELECT_LSB = 32
CC_DATA_ENTRY_LSB = 38
CC_SUSTAIN = 64
CC_SOSTENUTO = 66
CC_SOFT_PEDAL = 67
CC_HOLD_2 = 69
CC_SOUND_CONTROLLERS = range(70, 80)  # such as brightness and attack time
CC_PORTAMENTO_CONTROL = 84  # applies to the next note only
CC_REVERB_SEND = 91
CC_DATA_INCREMENT = 96
CC_DATA_DECREMENT = 97
CC_NRPN_LSB = 98  # non-registered parameter number
CC_NRPN_MSB = 99
CC_RPN_LSB = 100  # registered parameter number
CC_RPN_MSB = 101
CC_ALL_SOUND_OFF = 120  # this and all higher numbers are channel mode messages
CC_RESET_ALL_CONTROLLERS = 121
CC_ALL_NOTES_OFF = 123
CC_MONO_MODE = 126
CC_POLY_MODE = 127
MIN_PEDAL_DOWN_VALUE = 64

# Values of CC_BANK_SELECT_MSB in General MIDI 2.
GM2_DRUM_BANK = 120
GM2_MELODIC_BANK = 121

# The fields of an `Event` as a plain tuple. The decoder yields these, because a file can hold
# millions of events and a named tuple takes several times as long to construct.
RawEvent = tuple[int, int, bytes]


class Event(NamedTuple):
    """One event of a track.

    Attributes:
        tick: The time since the start of the file.
        status: The status byte, even if the file omits it through running status.
        data: For a channel message, its data bytes. For a meta event, its type byte followed by
            its payload. For a system exclusive message, its payload. Length fields are omitted.
    """

    tick: int
    status: int
    data: bytes

    def is_meta(self, *meta_types: int) -> bool:
        """Return whether this is a meta event of one of `meta_types`."""
        return self.status == META and self.data[0] in meta_types


def get_channel(status: int) -> int:
    """Return the channel, from 1 to 16, that a channel message's status byte addresses."""
    return (status & CHANNEL_INDEX_MASK) + 1


def make_status(message_type: int, channel: int) -> int:
    """Return the status byte for a message type such as `NOTE_ON` on a channel from 1 to 16."""
    return message_type + channel - 1


def make_channel_event(tick: int, message_type: int, channel: int, *data_bytes: int) -> Event:
    """Return a message such as `NOTE_ON` on a channel from 1 to 16."""
    return Event(tick, make_status(message_type, channel), bytes(data_bytes))


def make_meta_event(tick: int, meta_type: int, payload: bytes = b"") -> Event:
    return Event(tick, META, bytes([meta_type]) + payload)
