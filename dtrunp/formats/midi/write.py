"""Encoding a `Piece` as a Standard MIDI File, and constructing its events."""

from collections import defaultdict
from itertools import count
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...music.key import KeySignature
from ...music.piece import Piece, TrackInfo, group_rows_by_part
from ...music.time import Metre
from .events import (
    CC_BANK_SELECT_MSB,
    CONTROL_CHANGE,
    GM2_DRUM_BANK,
    GM2_MELODIC_BANK,
    GM_DRUM_CHANNEL,
    META_END_OF_TRACK,
    META_KEY_SIGNATURE,
    META_LYRIC,
    META_PORT,
    META_TEMPO,
    META_TIME_SIGNATURE,
    META_TRACK_NAME,
    MIDI_CLOCKS_PER_QUARTER,
    NOTE_OFF,
    NOTE_ON,
    PORT_COUNT,
    PROGRAM_CHANGE,
    TEMPO_BYTE_COUNT,
    THIRTY_SECONDS_PER_QUARTER,
    Event,
    make_channel_event,
    make_meta_event,
)
from .smf import encode_smf

DEFAULT_DIVISION = 480  # ticks per quarter
_NOTE_OFF_VELOCITY = 64


class NoteEvents(NamedTuple):
    """The events for a set of notes.

    Put the note-offs in a track before the note-ons. Otherwise, where a note ends on the tick at
    which its pitch repeats, its note-off would end the new note.
    """

    note_offs: list[Event]
    note_ons: list[Event]


def convert_to_ticks(quarters: float, division: int) -> int:
    """Return the nearest non-negative tick, at `division` ticks per quarter."""
    return max(round(quarters * division), 0)


def make_track_name_event(name: str) -> Event:
    """Return a track name event at tick 0, encoded as UTF-8."""
    return make_meta_event(0, META_TRACK_NAME, name.encode(errors="backslashreplace"))


def make_port_event(port: int) -> Event:
    """Return an event at tick 0 that assigns its track to `port`."""
    return make_meta_event(0, META_PORT, bytes([port]))


def make_tempo_event(tick: int, microseconds_per_quarter: float) -> Event:
    payload = round(microseconds_per_quarter).to_bytes(TEMPO_BYTE_COUNT)
    return make_meta_event(tick, META_TEMPO, payload)


def make_tempo_events(tempos: Array, division: int) -> list[Event]:
    """Return an event for each row of a tempo map such as `Piece.tempos`."""
    return [
        make_tempo_event(convert_to_ticks(start, division), microseconds_per_quarter)
        for start, microseconds_per_quarter in tempos.tolist()
    ]


def make_time_signature_event(tick: int, metre: Metre) -> Event:
    """Return a time signature whose metronome clicks on each beat (three units if compound)."""
    is_compound = metre.unit >= 8 and metre.beats % 3 == 0 and metre.beats > 3
    units_per_click = 3 if is_compound else 1
    clocks_per_whole_note = 4 * MIDI_CLOCKS_PER_QUARTER
    clocks_per_click = max(clocks_per_whole_note * units_per_click // metre.unit, 1)
    unit_exponent = metre.unit.bit_length() - 1
    payload = bytes([metre.beats, unit_exponent, clocks_per_click, THIRTY_SECONDS_PER_QUARTER])
    return make_meta_event(tick, META_TIME_SIGNATURE, payload)


def make_key_signature_event(tick: int, key: KeySignature) -> Event:
    """Return a key signature event. An unknown mode is written as major."""
    sharps_byte = key.sharps % 256  # two's complement: flats are negative
    mode_byte = 1 if key.minor else 0
    return make_meta_event(tick, META_KEY_SIGNATURE, bytes([sharps_byte, mode_byte]))


def make_note_off_event(tick: int, channel: int, pitch: int) -> Event:
    return make_channel_event(tick, NOTE_OFF, channel, pitch, _NOTE_OFF_VELOCITY)


def make_note_events(notes: Array, division: int) -> NoteEvents:
    """Return the events for rows of `NOTE_DTYPE`. Every note lasts at least one tick."""
    note_offs = []
    note_ons = []
    for onset, duration, pitch, velocity, _, channel in notes.tolist():
        start_tick = convert_to_ticks(onset, division)
        end_tick = max(convert_to_ticks(onset + duration, division), start_tick + 1)
        # Constructed directly, because a helper call per event is measurably slower.
        channel_index = channel - 1
        note_on_data = bytes((pitch, velocity))
        note_off_data = bytes((pitch, _NOTE_OFF_VELOCITY))
        note_ons.append(Event(start_tick, NOTE_ON + channel_index, note_on_data))
        note_offs.append(Event(end_tick, NOTE_OFF + channel_index, note_off_data))
    return NoteEvents(note_offs, note_ons)


def _make_conductor_events(piece: Piece) -> list[Event]:
    """Return the events for a piece's tempos, metres, keys and end marker."""
    events = make_tempo_events(piece.tempos, DEFAULT_DIVISION)
    for metre in piece.metres:
        tick = convert_to_ticks(metre.start, DEFAULT_DIVISION)
        events.append(make_time_signature_event(tick, metre))
    for key in piece.keys:
        tick = convert_to_ticks(key.start, DEFAULT_DIVISION)
        events.append(make_key_signature_event(tick, key))
    end_tick = convert_to_ticks(piece.end_marker, DEFAULT_DIVISION)
    events.append(make_meta_event(end_tick, META_END_OF_TRACK))
    return events


class _ChannelUse(NamedTuple):
    """A part's use of its channel, from its first onset to its last release, in quarters."""

    part: TrackInfo
    is_drums: bool
    start: float
    end: float

    def conflicts_with(self, other: "_ChannelUse") -> bool:
        """Return whether the two parts cannot have their instruments on one port."""
        if self.part.channel != other.part.channel:
            return False
        programs = {self.part.program, other.part.program} - {None}
        is_simultaneous = self.start < other.end and other.start < self.end
        return self.is_drums != other.is_drums or (len(programs) > 1 and is_simultaneous)


def _list_channel_uses(piece: Piece) -> list[_ChannelUse]:
    """Return an item for each part, the pitched ones first."""
    uses = []
    for is_drums, notes in (False, piece.notes), (True, piece.drums):
        for part, rows in zip(piece.parts(is_drums), group_rows_by_part(notes), strict=True):
            onsets = notes["onset"][rows]
            ends = onsets + notes["length"][rows]
            uses.append(_ChannelUse(part, is_drums, float(onsets.min()), float(ends.max())))
    return uses


def _assign_ports(uses: list[_ChannelUse]) -> dict[int, int]:
    """Return for each track with notes the lowest port on which it conflicts with no other.

    `uses` has each part's channel and time span. Two parts on a channel conflict if only one is
    drums, or if they overlap in time with different programs.
    """
    uses_by_track = defaultdict(list)
    for use in uses:
        uses_by_track[use.part.track].append(use)

    uses_by_port: dict[int, list[_ChannelUse]] = defaultdict(list)
    ports = {}
    for track, track_uses in uses_by_track.items():
        for port in count():
            if not any(
                use.conflicts_with(each) for use in track_uses for each in uses_by_port[port]
            ):
                break
        uses_by_port[port] += track_uses
        ports[track] = port % PORT_COUNT
    return ports


def _make_instrument_events(use: _ChannelUse, tick: int) -> list[Event]:
    """Return the events at `tick` that select a part's instrument.

    Drums outside channel 10, and pitched notes on it, need a General MIDI 2 bank select. That
    takes effect only at the next program change, so one is written even if the part has none.
    """
    channel = use.part.channel
    events = []
    needs_bank_select = use.is_drums != (channel == GM_DRUM_CHANNEL)
    if needs_bank_select:
        bank = GM2_DRUM_BANK if use.is_drums else GM2_MELODIC_BANK
        events.append(make_channel_event(tick, CONTROL_CHANGE, channel, CC_BANK_SELECT_MSB, bank))
    if needs_bank_select or use.part.program is not None:
        events.append(make_channel_event(tick, PROGRAM_CHANGE, channel, use.part.program or 0))
    return events


def _add_instrument_events(tracks: list[list[Event]], piece: Piece) -> None:
    """Append the bank select, program change and any port events of `piece` to `tracks`.

    A part's instrument is selected at tick 0, or at its first note if an earlier part has used
    another instrument on the same port and channel.
    """
    uses = _list_channel_uses(piece)
    ports = _assign_ports(uses)
    if any(ports.values()):
        for track, events in enumerate(tracks):
            events.append(make_port_event(ports.get(track, 0)))

    instruments: dict[tuple[int, int], set[tuple[bool, int | None]]] = defaultdict(set)
    for use in sorted(uses, key=lambda use: use.start):
        channel_instruments = instruments[ports[use.part.track], use.part.channel]
        channel_instruments.add((use.is_drums, use.part.program))
        start = use.start if len(channel_instruments) > 1 else 0
        tick = convert_to_ticks(start, DEFAULT_DIVISION)
        tracks[use.part.track] += _make_instrument_events(use, tick)


def encode_midi(piece: Piece) -> bytes:
    """Return a piece as a format 1 file.

    Tempos, metres and keys go on track 0, and lyrics on their own tracks, as UTF-8. Every note
    keeps its track and channel. Tracks that need different instruments on one channel at the same
    time get different ports.
    """
    notes = np.concatenate([piece.notes, piece.drums])
    track_count = max(notes["track"].max(initial=0) + 1, len(piece.track_names))
    tracks: list[list[Event]] = [[] for _ in range(track_count)]
    for track, name in enumerate(piece.track_names):
        if name:
            tracks[track].append(make_track_name_event(name))
    tracks[0] += _make_conductor_events(piece)
    _add_instrument_events(tracks, piece)
    for onset, text, track in piece.syllables:
        if track < track_count:
            tick = convert_to_ticks(onset, DEFAULT_DIVISION)
            tracks[track].append(make_meta_event(tick, META_LYRIC, text.encode(errors="replace")))
    for track in np.unique(notes["track"]).tolist():
        note_offs, note_ons = make_note_events(notes[notes["track"] == track], DEFAULT_DIVISION)
        tracks[track] += note_offs + note_ons
    return encode_smf(DEFAULT_DIVISION, tracks)
