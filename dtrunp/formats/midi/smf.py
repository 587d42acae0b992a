"""The Standard MIDI File container: bytes to events, and events to bytes.

The decoder works event by event, so that one malformed event does not invalidate the file.
`mido.MidiFile` is not used because it rejects input that players accept: RIFF wrappers, vendor
chunks, wrong chunk lengths and track counts, running status after a system exclusive message,
data bytes above 127 and malformed meta events. It also loses the delta time of an unknown meta
event, and it decodes text, so it cannot reproduce a file's original bytes.
"""

import io
import struct
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from mido.messages.specs import SPEC_BY_STATUS
from mido.midifiles.meta import encode_variable_int
from mido.midifiles.midifiles import read_file_header

from ...errors import InputError
from .events import (
    META,
    META_END_OF_TRACK,
    SYSEX,
    SYSEX_ESCAPE,
    Event,
    RawEvent,
    make_meta_event,
)

_CHUNK_HEADER = struct.Struct(">4sL")  # chunk type, body length
_HEADER_BODY = struct.Struct(">hhh")  # file format, track count, division
_HEADER_CHUNK_TYPE = b"MThd"
_TRACK_CHUNK_TYPE = b"MTrk"
_FILE_SIGNATURE = _HEADER_CHUNK_TYPE + b"\0\0\0"  # with the high bytes of the body length
_MAX_WRAPPER_BYTES = 4096  # RIFF and MacBinary put their own header before the signature
_SIMULTANEOUS_TRACKS_FORMAT = 1
_SEQUENTIAL_TRACKS_FORMAT = 2

_MIN_STATUS_BYTE = 0x80
_DATA_BYTE_COUNTS = {status: spec["length"] - 1 for status, spec in SPEC_BY_STATUS.items()}
_CLAMP_TO_DATA_RANGE = bytes(min(byte, 127) for byte in range(256))  # for `bytes.translate`

# A variable-length quantity holds 7 bits per byte, most significant first. Every byte but the
# last has the continuation bit set.
_CONTINUATION_BIT = 0x80
_VALUE_BITS = 0x7F
_MAX_QUANTITY_BYTES = 5  # one more than the specification allows
_MAX_DELTA_TICKS = 2**28 - 1


class SmfDecoder:
    """A tolerant single-pass decoder for one file.

    Attributes:
        file_format: 0 (one track), 1 (simultaneous tracks) or 2 (sequential tracks).
        division: Ticks per quarter if positive. If negative, SMPTE timing: the high byte is minus
            the frames per second, and the low byte is the ticks per frame.
        damage: Why decoding stopped early in some track, or None. It is final only once all
            events have been consumed.
        uses_running_status: Whether any event decoded so far omitted its status byte.
    """

    def __init__(self, data: bytes) -> None:
        """Parse the header chunk; raise `InputError` if it is missing or incomplete."""
        if not data:
            raise InputError("empty file")
        header_offset = data.find(_FILE_SIGNATURE, 0, _MAX_WRAPPER_BYTES)
        if header_offset < 0:
            raise InputError("not a MIDI file")
        stream = io.BytesIO(data)
        stream.seek(header_offset)
        try:
            # The declared track count is often wrong, so it is ignored.
            self.file_format, _, self.division = read_file_header(stream)
        except EOFError:
            raise InputError("truncated inside its header") from None
        self.damage: str | None = None
        self.uses_running_status = False
        self._data = data
        self._next_chunk_offset = stream.tell()
        self._previous_track_end_tick = 0

    def iter_tracks(self) -> Iterator[Iterator[RawEvent]]:
        """Yield an iterator over each track's events, which ends with an end-of-track event.

        Exhaust each iterator before requesting the next: a track's end is known only once it has
        been decoded. In a format 2 file, each track starts at the tick where the previous ends.
        """
        while (chunk_offset := self._find_next_track_chunk()) is not None:
            _, declared_length = _CHUNK_HEADER.unpack_from(self._data, chunk_offset)
            body_offset = chunk_offset + _CHUNK_HEADER.size
            is_sequential = self.file_format == _SEQUENTIAL_TRACKS_FORMAT
            start_tick = self._previous_track_end_tick if is_sequential else 0
            yield self._iter_events(body_offset, body_offset + declared_length, start_tick)

    def _find_next_track_chunk(self) -> int | None:
        """Return the offset of the next track chunk, or None if there is none.

        Well-formed vendor chunks are skipped whole, since their bodies may contain "MTrk". From
        any other position, the data is searched for that chunk type.
        """
        data = self._data
        offset = self._next_chunk_offset
        while offset + _CHUNK_HEADER.size <= len(data):
            chunk_type, body_length = _CHUNK_HEADER.unpack_from(data, offset)
            chunk_end = offset + _CHUNK_HEADER.size + body_length
            is_well_formed = chunk_type.isalnum() and chunk_end <= len(data)
            if chunk_type == _TRACK_CHUNK_TYPE or not is_well_formed:
                break
            offset = chunk_end
        chunk_offset = data.find(_TRACK_CHUNK_TYPE, offset)
        if chunk_offset + _CHUNK_HEADER.size > len(data):
            self.damage = "truncated"
            return None
        return chunk_offset if chunk_offset >= 0 else None

    def _iter_events(self, offset: int, declared_end: int, tick: int) -> Iterator[RawEvent]:
        """Yield the events of the track whose body starts at byte `offset` and time `tick`.

        Decoding stops at the end-of-track event or at the first undecodable one. It also stops at
        `declared_end`, but only if that is the end of the file or the start of another track.
        This is the reader's innermost loop, so the common cases are decoded inline.
        """
        data = self._data
        data_length = len(data)
        is_declared_end_valid = data[declared_end : declared_end + 4] in (b"", _TRACK_CHUNK_TYPE)
        stop_offset = declared_end if is_declared_end_valid else -1
        running_status = 0  # the status byte of the last channel message
        last_decoded_tick = tick
        try:
            while offset != stop_offset:
                last_decoded_tick = tick

                delta_ticks = data[offset]
                offset += 1
                if delta_ticks >= _CONTINUATION_BIT:
                    if data[offset] < _CONTINUATION_BIT:  # fast path for two bytes
                        delta_ticks = ((delta_ticks & _VALUE_BITS) << 7) | data[offset]
                        offset += 1
                    else:
                        delta_ticks, offset = _decode_variable_length_quantity(data, offset - 1)
                tick += delta_ticks

                status = data[offset]
                if status >= _MIN_STATUS_BYTE:
                    offset += 1
                elif running_status:
                    status = running_status
                    self.uses_running_status = True
                else:
                    raise ValueError("data byte without a status byte")

                if status < SYSEX:
                    running_status = status
                    data_start = offset
                    offset += _DATA_BYTE_COUNTS[status]
                    if offset > data_length:
                        raise IndexError
                    yield tick, status, data[data_start:offset].translate(_CLAMP_TO_DATA_RANGE)
                elif status == META:
                    meta_type = data[offset]
                    if meta_type == META_END_OF_TRACK:
                        offset = min(offset + 2, data_length)  # skip the type and length bytes
                        break
                    payload, offset = _decode_payload(data, offset + 1)
                    yield tick, META, bytes([meta_type]) + payload
                elif status in (SYSEX, SYSEX_ESCAPE):
                    payload, offset = _decode_payload(data, offset)
                    yield tick, status, payload
                else:  # skip system common and real-time messages, which are invalid in a file
                    offset += _DATA_BYTE_COUNTS.get(status, 0)
            self._next_chunk_offset = offset
        except (IndexError, ValueError) as error:
            tick = last_decoded_tick
            self._next_chunk_offset = min(declared_end, data_length)
            self._record_damage(error, offset, declared_end, is_declared_end_valid)
        self._previous_track_end_tick = tick
        yield make_meta_event(tick, META_END_OF_TRACK)

    def _record_damage(
        self, error: Exception, error_offset: int, declared_end: int, is_declared_end_valid: bool
    ) -> None:
        """Set `damage` from the error that stopped a track; an `IndexError` means end of file.

        `error_offset` and `declared_end`, the track's end according to its header, are byte
        offsets. `is_declared_end_valid` is whether the file ends or another track starts there.
        """
        reached_end_of_file = isinstance(error, IndexError)
        overran_chunk = reached_end_of_file or error_offset >= declared_end
        is_last_track = self._data.find(_TRACK_CHUNK_TYPE, declared_end) < 0
        if overran_chunk and is_last_track and not is_declared_end_valid:
            return  # only padding was misread, after a last track with no end-of-track event
        if not reached_end_of_file:
            self.damage = f"damaged ({error})"
        elif declared_end > len(self._data):
            self.damage = "truncated"
        else:
            self.damage = "damaged (an event extends past the end of the file)"


def _decode_variable_length_quantity(data: bytes, offset: int) -> tuple[int, int]:
    """Return the variable-length quantity at `offset`, and the offset that follows it.

    mido's decoder has no length limit, and takes quadratic time on a run of 0xFF bytes.
    """
    value = 0
    for index in range(offset, offset + _MAX_QUANTITY_BYTES):
        value = (value << 7) | (data[index] & _VALUE_BITS)
        if data[index] < _CONTINUATION_BIT:
            return value, index + 1
    raise ValueError(f"variable-length quantity longer than {_MAX_QUANTITY_BYTES} bytes")


def _decode_payload(data: bytes, offset: int) -> tuple[bytes, int]:
    """Return the length-prefixed payload at `offset`, and the offset that follows it."""
    length, start = _decode_variable_length_quantity(data, offset)
    end = start + length
    if end > len(data):
        raise IndexError
    return data[start:end], end


def _encode_payload(payload: bytes) -> bytes:
    """Return `payload` prefixed with its length as a variable-length quantity."""
    return bytes(encode_variable_int(len(payload))) + payload


def _encode_chunk(chunk_type: bytes, body: bytes | bytearray) -> bytes:
    return _CHUNK_HEADER.pack(chunk_type, len(body)) + body


def _order_track_events(events: Iterable[Event]) -> list[Event]:
    """Sort `events` by tick, stably, and leave one end-of-track event at the latest tick."""
    by_tick = sorted(events, key=attrgetter("tick"))
    end_tick = by_tick[-1].tick if by_tick else 0
    ordered = [event for event in by_tick if not event.is_meta(META_END_OF_TRACK)]
    ordered.append(make_meta_event(end_tick, META_END_OF_TRACK))
    return ordered


def _encode_track(events: Iterable[Event], use_running_status: bool) -> bytes:
    """Return a track chunk. A delta time too long for the format is clamped."""
    body = bytearray()
    previous_tick = 0
    previous_status = 0
    for tick, status, data in _order_track_events(events):
        delta_ticks = tick - previous_tick
        if delta_ticks < _CONTINUATION_BIT:  # fast path for one byte
            body.append(delta_ticks)
        else:
            body.extend(encode_variable_int(min(delta_ticks, _MAX_DELTA_TICKS)))

        can_omit_status = use_running_status and status == previous_status and status < SYSEX
        if not can_omit_status:
            body.append(status)

        if status < SYSEX:
            body += data
        elif status == META:
            body += data[:1] + _encode_payload(data[1:])
        else:
            body += _encode_payload(data)
        previous_tick = tick
        previous_status = status
    return _encode_chunk(_TRACK_CHUNK_TYPE, body)


def encode_smf(
    division: int, tracks: Sequence[Iterable[Event]], use_running_status: bool = True
) -> bytes:
    """Return a format 1 file with `division` ticks per quarter.

    A track's events need not be sorted; those that share a tick are written in the given order.
    An end-of-track event is optional, and only sets the track's minimum length.
    """
    header_body = _HEADER_BODY.pack(_SIMULTANEOUS_TRACKS_FORMAT, len(tracks), division)
    track_chunks = [_encode_track(events, use_running_status) for events in tracks]
    return _encode_chunk(_HEADER_CHUNK_TYPE, header_body) + b"".join(track_chunks)
