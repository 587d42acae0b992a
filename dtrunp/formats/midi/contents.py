"""Collecting a MIDI file's notes and metadata from its events, and converting ticks to quarters."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np

from ...arrays import Array, build_record_array
from ...errors import InputError
from ...music.piece import NOTE_DTYPE
from ...music.time import DEFAULT_TEMPO, integrate_rate
from .channels import SETUP_CONTROLLERS, ChannelSetup
from .drum_status import SetupMessage
from .events import (
    CC_ALL_NOTES_OFF,
    CC_ALL_SOUND_OFF,
    CHANNEL_INDEX_MASK,
    CONTROL_CHANGE,
    MAX_DENOMINATOR_EXPONENT,
    MESSAGE_TYPE_MASK,
    META,
    META_DEVICE_NAME,
    META_KEY_SIGNATURE,
    META_LYRIC,
    META_PORT,
    META_TEMPO,
    META_TEXT,
    META_TIME_SIGNATURE,
    META_TRACK_NAME,
    NOTE_OFF,
    NOTE_ON,
    PORT_COUNT,
    PROGRAM_CHANGE,
    SYSEX,
    TEMPO_BYTE_COUNT,
    RawEvent,
    get_channel,
)
from .lyrics import TimedText
from .pairing import KeyEvent, pair_key_events

# Limits for one file, which bound the time and memory that reading takes.
MAX_NOTES = 500_000
MAX_NOTE_OFFS = 2 * MAX_NOTES
MAX_META_EVENTS = 200_000  # of `_COUNTED_META_TYPES`
MAX_TRACKS = 4096

# Durations of notes that have no note-off.
MAX_UNTERMINATED_QUARTERS = 4
_DEFAULT_UNTERMINATED_QUARTERS = 1  # if the track ends, or the pitch repeats, on the same tick

_NOTE_MESSAGE_TYPES = (NOTE_OFF, NOTE_ON)
_TEXT_META_TYPES = (META_TRACK_NAME, META_LYRIC, META_TEXT)
_COUNTED_META_TYPES = (META_TEMPO, META_TIME_SIGNATURE, META_KEY_SIGNATURE, *_TEXT_META_TYPES)
_KARAOKE_HEADER_PREFIX = "@"
_MAX_KEY_SIGNATURE_ACCIDENTALS = 7
_MINOR_MODE = 1
_SMPTE_DROP_FRAME_CODE = 29
_SMPTE_DROP_FRAME_RATE = 30_000 / 1001

# (start_tick, end_tick, pitch, velocity, track, channel, has_note_off); a plain tuple for speed.
_NoteRow = tuple[int, int, int, int, int, int, bool]
_NOTE_ROW_LENGTH = 7


class ProgramChange(NamedTuple):
    """A program change; `program` counts from 0."""

    tick: int
    program: int


class NoteTable(NamedTuple):
    """Every note of a file, drums included, as parallel arrays in no particular order.

    Attributes:
        notes: Rows of `NOTE_DTYPE`, with times in quarters.
        start_ticks: The tick of each note-on.
        has_note_off: False where the note-off is missing and the duration is inferred.
    """

    notes: Array
    start_ticks: Array
    has_note_off: Array


class MidiContents:
    """The notes and metadata of a file, with times in ticks.

    Malformed meta events are ignored. Of several with the same type and tick, the last wins.

    Attributes:
        division: The file's time unit; see `SmfDecoder.division`.
        tempos: By tick, microseconds per quarter.
        time_signatures: By tick, (numerator, denominator).
        key_signatures: By tick, (sharps, is_minor); flats are negative.
        program_changes: By (track, channel), in time order.
        track_names: The first name of each track, or "".
        texts: By meta type, the lyric events and the text events.
        channel_setup: The ports and set-up messages.
        end_tick: The end of the longest track.
        note_count: The number of note-ons.
    """

    def __init__(self, division: int, tracks: Iterable[Iterable[RawEvent]]) -> None:
        """Consume the events of `tracks`; raise `InputError` as soon as a limit is exceeded."""
        self.division = division
        self.tempos: dict[int, int] = {}
        self.time_signatures: dict[int, tuple[int, int]] = {}
        self.key_signatures: dict[int, tuple[int, bool]] = {}
        self.program_changes: dict[tuple[int, int], list[ProgramChange]] = {}
        self.track_names: list[str] = []
        self.texts: dict[int, list[TimedText]] = defaultdict(list)
        self.channel_setup = ChannelSetup()
        self.end_tick = 0
        self.note_count = 0
        self._note_off_count = 0
        self._meta_event_count = 0
        self._note_rows: list[_NoteRow] = []
        self._device_ports: dict[bytes, int] = {}  # a port number for each device name
        for track, events in enumerate(tracks):
            if track == MAX_TRACKS:
                raise InputError(f"more than {MAX_TRACKS:,} tracks")
            self._add_track(track, events)

    def _add_track(self, track: int, events: Iterable[RawEvent]) -> None:
        """Collect one track. Note-ons are paired only with note-offs of the same track."""
        self.track_names.append("")
        # By (channel index, pitch), and by channel index.
        key_events: dict[tuple[int, int], list[KeyEvent]] = defaultdict(list)
        all_notes_off_ticks: dict[int, list[int]] = defaultdict(list)
        tick = 0
        for tick, status, data in events:
            message_type = status & MESSAGE_TYPE_MASK
            if message_type == NOTE_ON and data[1]:  # data is (pitch, velocity)
                key_events[status & CHANNEL_INDEX_MASK, data[0]].append((tick, data[1]))
                self.note_count += 1
                if self.note_count > MAX_NOTES:
                    raise InputError(f"more than {MAX_NOTES:,} notes")
            elif message_type in _NOTE_MESSAGE_TYPES:
                key_events[status & CHANNEL_INDEX_MASK, data[0]].append((tick, 0))
                self._note_off_count += 1
                if self._note_off_count > MAX_NOTE_OFFS:
                    raise InputError(f"more than {MAX_NOTE_OFFS:,} note-off events")
            elif message_type == CONTROL_CHANGE:
                controller = data[0]
                if controller in (CC_ALL_SOUND_OFF, CC_ALL_NOTES_OFF):
                    all_notes_off_ticks[status & CHANNEL_INDEX_MASK].append(tick)
                elif controller in SETUP_CONTROLLERS:
                    self.channel_setup.messages.append(SetupMessage(track, tick, status, data))
            elif status == META:
                self._add_meta_event(track, tick, data[0], data[1:])
            elif message_type == PROGRAM_CHANGE:
                changes = self.program_changes.setdefault((track, get_channel(status)), [])
                changes.append(ProgramChange(tick, data[0]))
                self.channel_setup.messages.append(SetupMessage(track, tick, status, data))
            elif status == SYSEX:
                self.channel_setup.messages.append(SetupMessage(track, tick, status, data))
        self._add_notes(track, key_events, all_notes_off_ticks, track_end_tick=tick)
        self.end_tick = max(self.end_tick, tick)

    def _add_notes(
        self,
        track: int,
        key_events: dict[tuple[int, int], list[KeyEvent]],
        all_notes_off_ticks: dict[int, list[int]],
        track_end_tick: int,
    ) -> None:
        """Pair the note-ons and note-offs of `track`, and append the notes to `_note_rows`.

        `key_events` has (tick, velocity) pairs by (channel index, pitch), and `all_notes_off_ticks`
        is by channel index. A note that no event ends lasts until `track_end_tick`.
        """
        for (channel_index, pitch), events in key_events.items():
            channel = channel_index + 1
            notes = pair_key_events(events, all_notes_off_ticks[channel_index])
            for start_tick, end_tick, velocity, has_note_off in notes:
                if end_tick is None:
                    end_tick = track_end_tick
                self._note_rows.append(
                    (start_tick, end_tick, pitch, velocity, track, channel, has_note_off)
                )

    def _add_meta_event(self, track: int, tick: int, meta_type: int, payload: bytes) -> None:
        """Record a tempo, signature, text or port event; ignore other meta types.

        A track keeps its first port, and each distinct device name counts as a port. Raise
        `InputError` after `MAX_META_EVENTS` tempo, signature and text events.
        """
        if meta_type in _COUNTED_META_TYPES:
            self._meta_event_count += 1
            if self._meta_event_count > MAX_META_EVENTS:
                raise InputError(f"more than {MAX_META_EVENTS:,} tempo, metre and text events")

        if meta_type == META_TEMPO:
            self._add_tempo(tick, payload)
        elif meta_type == META_TIME_SIGNATURE:
            self._add_time_signature(tick, payload)
        elif meta_type == META_KEY_SIGNATURE:
            self._add_key_signature(tick, payload)
        elif meta_type in _TEXT_META_TYPES:
            self._add_text(track, tick, meta_type, payload)
        elif meta_type == META_PORT and payload:
            self.channel_setup.track_ports.setdefault(track, payload[0])
        elif meta_type == META_DEVICE_NAME:
            port = self._device_ports.setdefault(payload, len(self._device_ports) % PORT_COUNT)
            self.channel_setup.track_ports.setdefault(track, port)

    def _add_tempo(self, tick: int, payload: bytes) -> None:
        microseconds_per_quarter = int.from_bytes(payload[:TEMPO_BYTE_COUNT])
        if len(payload) >= TEMPO_BYTE_COUNT and microseconds_per_quarter > 0:
            self.tempos[tick] = microseconds_per_quarter

    def _add_time_signature(self, tick: int, payload: bytes) -> None:
        if is_valid_time_signature(payload):
            numerator, denominator_exponent = payload[:2]
            self.time_signatures[tick] = (numerator, 2**denominator_exponent)

    def _add_key_signature(self, tick: int, payload: bytes) -> None:
        """Record a key signature, whose payload is a signed count of sharps and then the mode."""
        sharps = int.from_bytes(payload[:1], signed=True)
        if len(payload) >= 2 and abs(sharps) <= _MAX_KEY_SIGNATURE_ACCIDENTALS:
            self.key_signatures[tick] = (sharps, payload[1] == _MINOR_MODE)

    def _add_text(self, track: int, tick: int, meta_type: int, payload: bytes) -> None:
        """Record a track name, lyric or text event, decoded as UTF-8."""
        text = payload.decode(errors="replace").strip("\0 \t\r\n")
        if meta_type == META_TRACK_NAME:
            self.track_names[track] = self.track_names[track] or text
        elif text and not text.startswith(_KARAOKE_HEADER_PREFIX):
            self.texts[meta_type].append(TimedText(tick, text))

    def convert_to_quarters(self, ticks: Array | list[int]) -> Array:
        """Return the time of each tick in quarters, as float64."""
        positions = np.asarray(ticks, float)
        if self.division > 0:
            return np.asarray(positions / self.division)
        # SMPTE ticks measure clock time, so their duration in quarters depends on the tempo.
        ticks_per_second = _decode_smpte_tick_rate(self.division)
        tempo_map = np.array([(0, DEFAULT_TEMPO), *sorted(self.tempos.items())], float)
        tempo_ticks, microseconds_per_quarter = tempo_map.T
        quarters_per_tick = 1e6 / microseconds_per_quarter / ticks_per_second
        return integrate_rate(tempo_ticks, quarters_per_tick, positions)

    def build_note_table(self) -> NoteTable:
        """Return every note, with the duration of those that lack a note-off limited."""
        values = np.fromiter(chain.from_iterable(self._note_rows), np.int64)
        columns = values.reshape(-1, _NOTE_ROW_LENGTH).T
        start_ticks, end_ticks, pitches, velocities, tracks, channels, note_off_flags = columns
        onsets = self.convert_to_quarters(start_ticks)
        durations = self.convert_to_quarters(end_ticks) - onsets

        is_unterminated = note_off_flags == 0
        inferred_durations = durations[is_unterminated]
        durations[is_unterminated] = np.where(
            inferred_durations > 0,
            np.minimum(inferred_durations, MAX_UNTERMINATED_QUARTERS),
            _DEFAULT_UNTERMINATED_QUARTERS,
        )
        notes = build_record_array(
            NOTE_DTYPE, onsets, durations, pitches, velocities, tracks, channels
        )
        return NoteTable(notes, start_ticks, has_note_off=~is_unterminated)


def is_valid_time_signature(payload: bytes) -> bool:
    """Return whether a time signature has a positive numerator and a denominator of at most 64."""
    if len(payload) < 2:
        return False
    numerator, denominator_exponent = payload[:2]
    return numerator > 0 and denominator_exponent <= MAX_DENOMINATOR_EXPONENT


def _decode_smpte_tick_rate(division: int) -> float:
    """Return the ticks per second of a non-positive `division`; raise `InputError` if it is 0."""
    frame_rate_code = -(division >> 8)
    ticks_per_frame = division & 0xFF
    is_drop_frame = frame_rate_code == _SMPTE_DROP_FRAME_CODE
    frames_per_second = _SMPTE_DROP_FRAME_RATE if is_drop_frame else frame_rate_code
    ticks_per_second = frames_per_second * ticks_per_frame
    if not ticks_per_second:
        raise InputError(f"damaged (invalid time division {division} in its header)")
    return ticks_per_second
