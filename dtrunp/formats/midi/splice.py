"""Adding generated notes to a MIDI file while preserving its existing events.

A `MidiEditor` makes the changes that all generated samples share. Its `BackingEvents` are then
encoded once for each sample, with that sample's notes. Times in the interface are in quarters.
"""

from collections import Counter
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from ...arrays import Array
from ...music.piece import Piece, sort_notes
from ...music.time import Metre
from .contents import MidiContents
from .events import (
    CC_SUSTAIN,
    CONTROL_CHANGE,
    MESSAGE_TYPE_MASK,
    META,
    META_DEVICE_NAME,
    META_END_OF_TRACK,
    META_KEY_SIGNATURE,
    META_MARKER,
    META_PORT,
    META_TEMPO,
    META_TIME_SIGNATURE,
    NOTE_OFF,
    NOTE_ON,
    SYSEX,
    TEMPO_BYTE_COUNT,
    Event,
    get_channel,
    make_channel_event,
    make_meta_event,
)
from .port_history import PortHistory
from .repair import choose_output_division, remove_malformed_events, rescale_events
from .smf import SmfDecoder, encode_smf
from .write import (
    convert_to_ticks,
    make_note_events,
    make_note_off_event,
    make_port_event,
    make_tempo_events,
    make_time_signature_event,
    make_track_name_event,
)

# A sustain pedal event. `onset` is in quarters, and `depth` is the controller value (0 to 127).
SUSTAIN_DTYPE = np.dtype([("onset", "<f8"), ("depth", "<i2"), ("track", "<i2"), ("channel", "<i2")])

# How many leading bytes of `Event.data` a `Piece` represents. It omits the metronome bytes.
_SIGNIFICANT_DATA_LENGTHS = {META_TEMPO: 1 + TEMPO_BYTE_COUNT, META_TIME_SIGNATURE: 3}
_MAX_PORT_EVENTS = 2  # a port number and a device name


@dataclass(frozen=True)
class BackingEvents:
    """Every event of an output file except its generated notes.

    Attributes:
        division: Ticks per quarter.
        tracks: The events of each track, not necessarily sorted.
        use_running_status: Whether to omit repeated status bytes when encoding.
    """

    division: int
    tracks: list[list[Event]]
    use_running_status: bool = True

    def encode_with_notes(self, notes: Array, end_quarters: float) -> bytes:
        """Return a MIDI file with `notes` added, each on the track and channel that it names.

        A track that receives notes lasts at least until `end_quarters`.
        """
        end_tick = convert_to_ticks(end_quarters, self.division)
        end_of_track = make_meta_event(end_tick, META_END_OF_TRACK)
        tracks = list(self.tracks)
        for track in np.unique(notes["track"]).tolist():
            note_offs, note_ons = make_note_events(notes[notes["track"] == track], self.division)
            # New note-offs go first, so they cannot end an existing note that starts on their tick.
            tracks[track] = [*note_offs, *tracks[track], *note_ons, end_of_track]
        return encode_smf(self.division, tracks, self.use_running_status)


class MidiEditor:
    """The events of a MIDI file, being prepared to receive generated notes.

    Attributes:
        division: Ticks per quarter in the output.
        tracks: The events of each track, not necessarily sorted.
        track_ports: The port of each track.
        channel_setup: The file's ports and set-up messages, at its original ticks.
        original_notes: The file's notes and drum hits, sorted. MPE zones are not merged.
        kept_notes: Those of them that have not been removed.
    """

    def __init__(self, data: bytes, keep_metres: bool = True, min_division: int = 0) -> None:
        """Load a file, remove its malformed events, and add its missing note-offs.

        Unless `keep_metres`, its time signatures are removed too. The output has at least
        `min_division` ticks per quarter.
        """
        decoder = SmfDecoder(data)
        decoded_tracks = [list(map(Event._make, events)) for events in decoder.iter_tracks()]
        contents = MidiContents(decoder.division, decoded_tracks)
        self.division = max(choose_output_division(decoder.division), min_division)
        self._uses_running_status = decoder.uses_running_status
        self.channel_setup = contents.channel_setup
        self.track_ports = [
            contents.channel_setup.get_port(track) for track in range(len(decoded_tracks))
        ]
        self.tracks: list[list[Event]] = []
        for events in decoded_tracks:
            rescaled_events = rescale_events(events, contents, self.division)
            self.tracks.append(remove_malformed_events(rescaled_events, keep_metres))

        notes, _, has_note_off = contents.build_note_table()
        self.original_notes = self.kept_notes = sort_notes(notes)
        for onset, duration, pitch, _, track, channel in notes[~has_note_off].tolist():
            end_tick = self.convert_to_ticks(onset + duration)
            self.tracks[track].append(make_note_off_event(end_tick, channel, pitch))

    def get_backing_events(self) -> BackingEvents:
        """Return the current events. They are not copied, so finish editing first."""
        return BackingEvents(self.division, self.tracks, self._uses_running_status)

    def set_tempos_and_metres(self, piece: Piece) -> None:
        """Make the tempo and time signature events agree with `piece`.

        Events that already agree stay on their tracks, and new ones go on track 0. If the metre
        of `piece` is unknown, the time signatures are left as they are.
        """
        meta_types = (META_TEMPO, META_TIME_SIGNATURE) if piece.metres else (META_TEMPO,)
        required_events = self._make_tempo_and_metre_events(piece)
        required_keys = set(map(_get_comparison_key, required_events))
        existing_keys = set(map(_get_comparison_key, self._list_meta_events(*meta_types)))
        # Of several events with one type and tick, `piece` has only the last. So a match keeps
        # all events with that (tick, meta type).
        matched_positions = {(tick, data[0]) for tick, data in existing_keys & required_keys}
        tracks = [
            [
                event
                for event in events
                if not event.is_meta(*meta_types)
                or (event.tick, event.data[0]) in matched_positions
            ]
            for events in self.tracks
        ]
        tracks[0] += [
            event for event in required_events if _get_comparison_key(event) not in existing_keys
        ]
        self.tracks = tracks

    def add_marker(self, text: str, quarters: float) -> None:
        """Add a marker event to track 0."""
        tick = self.convert_to_ticks(quarters)
        self.tracks[0].append(make_meta_event(tick, META_MARKER, text.encode()))

    def limit_track_ends(self, end_quarters: float) -> None:
        """Remove end-of-track events after `end_quarters`; such tracks end at their last event."""
        end_tick = self.convert_to_ticks(end_quarters)
        for events in self.tracks:
            events[:] = [
                event
                for event in events
                if event.tick <= end_tick or not event.is_meta(META_END_OF_TRACK)
            ]

    def get_sustain_events(self) -> Array:
        """Return the sustain pedal events of all tracks in time order, as `SUSTAIN_DTYPE`."""
        rows = [
            (event.tick / self.division, event.data[1], track, get_channel(event.status))
            for track, events in enumerate(self.tracks)
            for event in events
            if event.status & MESSAGE_TYPE_MASK == CONTROL_CHANGE and event.data[0] == CC_SUSTAIN
        ]
        sustain_events = np.array(rows, SUSTAIN_DTYPE)
        return sustain_events[np.argsort(sustain_events["onset"], kind="stable")]

    def add_sustain_events(self, sustain_events: Array) -> None:
        """Add a control change for each row of `SUSTAIN_DTYPE`."""
        for onset, depth, track, channel in sustain_events.tolist():
            tick = self.convert_to_ticks(onset)
            event = make_channel_event(tick, CONTROL_CHANGE, channel, CC_SUSTAIN, depth)
            self.tracks[track].append(event)

    def add_notes(self, notes: Array) -> None:
        """Add rows of `NOTE_DTYPE`, each on the track and channel that it names."""
        for track in np.unique(notes["track"]).tolist():
            note_offs, note_ons = make_note_events(notes[notes["track"] == track], self.division)
            self.tracks[track] += note_offs + note_ons

    def remove_notes(self, notes: Array) -> None:
        """Remove the note-ons and note-offs of `notes`: rows of the `Piece` read from this file."""
        # How many events to remove, by (track, tick, channel, pitch, is_note_on).
        removal_counts = Counter[tuple[int, int, int, int, bool]]()
        is_removed = _match_file_notes(notes, self.kept_notes, self.division)
        file_notes = self.kept_notes[is_removed]
        self.kept_notes = self.kept_notes[~is_removed]
        for onset, duration, pitch, _, track, channel in file_notes.tolist():
            start_tick = self.convert_to_ticks(onset)
            end_tick = self.convert_to_ticks(onset + duration)
            removal_counts[track, start_tick, channel, pitch, True] += 1
            removal_counts[track, end_tick, channel, pitch, False] += 1

        for track, events in enumerate(self.tracks):
            kept_events = []
            for event in events:
                message_type = event.status & MESSAGE_TYPE_MASK
                if message_type in (NOTE_ON, NOTE_OFF):
                    pitch, velocity = event.data
                    is_note_on = message_type == NOTE_ON and velocity > 0
                    key = (track, event.tick, get_channel(event.status), pitch, is_note_on)
                    if removal_counts.get(key):
                        removal_counts[key] -= 1
                        continue
                kept_events.append(event)
            events[:] = kept_events

    def append_track(self, name: str, port: int) -> int:
        """Add a track with no events but its name and its port, and return its index.

        If `port` is new, existing tracks without a port event get one, so that they keep their
        port.
        """
        if port in self.track_ports:
            headers = [self._make_track_header(name, each) for each in self.list_port_tracks(port)]
            header = max(headers, key=len)  # of a track that declares the port, if any does
        else:
            # A track that declares no port is read as being on the lowest one that is declared.
            for track, events in enumerate(self.tracks):
                if not any(event.is_meta(META_PORT) for event in events):
                    events.insert(0, make_port_event(self.track_ports[track]))
            header = [*([make_track_name_event(name)] if name else []), make_port_event(port)]
        self.tracks.append(header)
        self.track_ports.append(port)
        return len(self.tracks) - 1

    def clear_events(self, piece: Piece, quarters: float) -> None:
        """Remove all events but the ports and the key signature at `quarters`, moved to tick 0.

        Track names, tempos and metres come from `piece`, which must have a name, possibly empty,
        for every track.
        """
        tracks = [
            self._make_track_header(name, track) for track, name in enumerate(piece.track_names)
        ]
        tick = self.convert_to_ticks(quarters)
        key_signatures = [
            event for event in self._list_meta_events(META_KEY_SIGNATURE) if event.tick <= tick
        ]
        if key_signatures:
            tracks[0].append(key_signatures[-1]._replace(tick=0))
        tracks[0] += self._make_tempo_and_metre_events(piece)
        self.tracks = tracks

    def convert_to_ticks(self, quarters: float) -> int:
        """Return the output's tick that is nearest to a time in quarters."""
        return convert_to_ticks(quarters, self.division)

    def get_note_ticks(self, notes: Array) -> tuple[Array, Array]:
        """Return the ticks at which rows of `NOTE_DTYPE` start, and those at which they end."""
        times = np.array([notes["onset"], notes["onset"] + notes["length"]])
        starts, ends = np.round(times * self.division).astype(np.int64)
        return starts, ends

    def select_port_notes(self, notes: Array, port: int) -> Array:
        """Return the rows of `notes` whose tracks are on `port`."""
        return np.asarray(notes[np.isin(notes["track"], self.list_port_tracks(port))])

    def list_port_tracks(self, port: int) -> list[int]:
        """Return the indices of the tracks on `port`, in ascending order."""
        return [track for track, track_port in enumerate(self.track_ports) if track_port == port]

    def list_control_events(self, port: int) -> list[Event]:
        """Return the sysex and channel messages of `port` other than notes, in playing order."""
        control_events = [
            event
            for track in self.list_port_tracks(port)
            for event in self.tracks[track]
            if CONTROL_CHANGE <= event.status <= SYSEX
        ]
        return sorted(control_events, key=attrgetter("tick"))

    def build_port_history(self, port: int) -> PortHistory:
        """Replay the current events of `port`."""
        return PortHistory(self.list_control_events(port), self.division)

    def _list_meta_events(self, *meta_types: int) -> list[Event]:
        """Return the meta events of `meta_types` from all tracks, in time order."""
        meta_events = [
            event
            for events in self.tracks
            for event in events
            if event.status == META and event.data[0] in meta_types
        ]
        return sorted(meta_events, key=attrgetter("tick"))

    def _make_track_header(self, name: str, source_track: int) -> list[Event]:
        """Return events at tick 0 that set `name`, unless empty, and the port of `source_track`."""
        name_events = [make_track_name_event(name)] if name else []
        port_events = [
            event._replace(tick=0)
            for event in self.tracks[source_track]
            if event.is_meta(META_PORT, META_DEVICE_NAME)
        ]
        return name_events + port_events[:_MAX_PORT_EVENTS]

    def _make_tempo_and_metre_events(self, piece: Piece) -> list[Event]:
        """Return the events for the tempos and metres of `piece`."""
        file_signatures = self._list_meta_events(META_TIME_SIGNATURE)
        events = make_tempo_events(piece.tempos, self.division)
        events += [self._make_metre_event(metre, file_signatures) for metre in piece.metres]
        return events

    def _make_metre_event(self, metre: Metre, file_signatures: list[Event]) -> Event:
        """Return the time signature event for `metre`.

        Its metronome bytes come from the last of `file_signatures` with the same numerator and
        denominator, if there is one.
        """
        event = make_time_signature_event(self.convert_to_ticks(metre.start), metre)
        length = _SIGNIFICANT_DATA_LENGTHS[META_TIME_SIGNATURE]
        for file_signature in reversed(file_signatures):
            if file_signature.data[:length] == event.data[:length]:
                return event._replace(data=file_signature.data)
        return event


def _get_comparison_key(event: Event) -> tuple[int, bytes]:
    """Return the tick of a tempo or time signature, and the data that a `Piece` represents."""
    meta_type = event.data[0]
    return event.tick, event.data[: _SIGNIFICANT_DATA_LENGTHS[meta_type]]


def _match_file_notes(piece_notes: Array, file_notes: Array, division: int) -> Array:
    """Return a mask of the rows of `file_notes` that correspond, one to one, to `piece_notes`.

    Notes match on track, onset tick, pitch and channel. The reader moves a note in an MPE zone to
    the manager channel, so a note that has no exact match is matched on any channel.
    """

    def list_keys(notes: Array) -> list[tuple[int, ...]]:
        """Return (track, onset tick, pitch, channel) for each note."""
        ticks = np.round(notes["onset"] * division)
        columns = np.column_stack([notes["track"], ticks, notes["pitch"], notes["channel"]])
        return list(map(tuple, columns.astype(np.int64).tolist()))

    file_keys = list_keys(file_notes)
    distinct_file_keys = set(file_keys)
    exact_counts = Counter(list_keys(piece_notes))
    any_channel_counts = Counter(
        key[:-1] for key in exact_counts.elements() if key not in distinct_file_keys
    )
    is_matched = np.zeros(len(file_notes), bool)
    for index in np.flatnonzero(file_notes["length"] > 0).tolist():
        key = file_keys[index]
        if exact_counts.get(key):
            exact_counts[key] -= 1
            is_matched[index] = True
        elif any_channel_counts.get(key[:-1]):
            any_channel_counts[key[:-1]] -= 1
            is_matched[index] = True
    return is_matched
