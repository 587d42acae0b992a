"""Loading a MIDI file's events in a form that can be edited and that other programs accept."""

from collections.abc import Iterable

import mido
import numpy as np
from mido.midifiles.meta import build_meta_message

from ...music.time import TICKS_PER_QUARTER
from .contents import MidiContents, is_valid_time_signature
from .events import (
    META,
    META_TEMPO,
    META_TIME_SIGNATURE,
    MIDI_CLOCKS_PER_QUARTER,
    SYSEX,
    SYSEX_ESCAPE,
    TEMPO_BYTE_COUNT,
    THIRTY_SECONDS_PER_QUARTER,
    Event,
    make_meta_event,
)
from .write import DEFAULT_DIVISION

_MIN_INEXACT_DIVISION = 2 * TICKS_PER_QUARTER  # from here on, rounding to ticks preserves the grid
_ZERO_TEMPO_DATA = bytes([META_TEMPO]) + bytes(TEMPO_BYTE_COUNT)
_DEFAULT_METRONOME_BYTES = bytes([MIDI_CLOCKS_PER_QUARTER, THIRTY_SECONDS_PER_QUARTER])


def choose_output_division(file_division: int) -> int:
    """Return the ticks per quarter for an edited file: the original, if that can hold new notes.

    SMPTE timing is replaced, and a division too coarse for the quantisation grid is multiplied,
    which keeps the existing events exact.
    """
    if file_division <= 0:
        return DEFAULT_DIVISION
    if file_division >= _MIN_INEXACT_DIVISION or file_division % TICKS_PER_QUARTER == 0:
        return file_division
    return file_division * TICKS_PER_QUARTER


def rescale_events(events: list[Event], contents: MidiContents, division: int) -> list[Event]:
    """Convert `events` from the time unit of `contents` to `division` ticks per quarter."""
    if division == contents.division:
        return events
    quarters = contents.convert_to_quarters([event.tick for event in events])
    ticks = np.round(quarters * division).tolist()
    return [
        Event(int(tick), event.status, event.data)
        for tick, event in zip(ticks, events, strict=True)
    ]


def remove_malformed_events(events: Iterable[Event], keep_metres: bool) -> list[Event]:
    """Return `events` without the meta and system exclusive events that other programs reject.

    Time signatures are all removed unless `keep_metres`. Those that lack only their metronome
    bytes are completed.
    """
    kept_events = []
    for event in events:
        if event.status < SYSEX:
            kept_events.append(event)
        elif event.is_meta(META_TIME_SIGNATURE):
            payload = event.data[1:]
            if keep_metres and is_valid_time_signature(payload):
                metronome_byte_count = len(payload) - 2
                payload += _DEFAULT_METRONOME_BYTES[metronome_byte_count:]
                kept_events.append(make_meta_event(event.tick, META_TIME_SIGNATURE, payload))
        elif _is_well_formed(event) and event.data != _ZERO_TEMPO_DATA:
            kept_events.append(event)
    return kept_events


def _is_well_formed(event: Event) -> bool:
    """Return whether mido can parse a meta event, or a sysex message has only 7-bit bytes."""
    if event.status != META:
        return event.data.removesuffix(bytes([SYSEX_ESCAPE])).isascii()
    try:
        build_meta_message(event.data[0], event.data[1:])
    except (ValueError, LookupError, mido.KeySignatureError):
        return False
    return True
