"""Test pieces, and MIDI files built byte by byte.

The `encode_*` functions do not use dtrunp's writer or its constants, so they can produce malformed
files and they check the reader independently. Their channels count from 0, as in a status byte.
"""

import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
from mido.midifiles.meta import encode_variable_int

from dtrunp.formats.midi.read import parse_midi
from dtrunp.formats.midi.write import encode_midi
from dtrunp.music.piece import Piece, sort_notes
from dtrunp.music.quantise import quantise_piece
from dtrunp.music.time import TEMPO_DTYPE, Metre

NOTE_OFF = 0x80
NOTE_ON = 0x90
CONTROL_CHANGE = 0xB0
PROGRAM_CHANGE = 0xC0
SYSEX = 0xF0
END_OF_SYSEX = 0xF7
META = 0xFF

META_TEXT = 0x01
META_TRACK_NAME = 0x03
META_LYRIC = 0x05
META_PORT = 0x21
META_END_OF_TRACK = 0x2F
META_TEMPO = 0x51
META_TIME_SIGNATURE = 0x58
META_KEY_SIGNATURE = 0x59

END_OF_TRACK = bytes([0, META, META_END_OF_TRACK, 0])
_VELOCITY = 80
_C_MAJOR_PITCHES = np.array([55, 57, 59, 60, 62, 64, 65, 67, 69, 71, 72, 74, 76])
_DEFAULT_RHYTHM_PATTERNS = ((1, 1), (1, 1), (2,), (1, 1), (3, 1), (4,))


def encode_chunk(body, chunk_type=b"MTrk", declared_length=None):
    """Return a chunk. Its length field is correct unless `declared_length` is given."""
    length = len(body) if declared_length is None else declared_length
    return chunk_type + struct.pack(">L", length) + body


def encode_header(track_count=1, file_format=1, division=480):
    return encode_chunk(struct.pack(">hhh", file_format, track_count, division), b"MThd")


def encode_smf(*track_bodies, file_format=1, division=480):
    """Return a file with a track for each body, to which an end-of-track event is appended."""
    header = encode_header(len(track_bodies), file_format, division)
    return header + b"".join(encode_chunk(body + END_OF_TRACK) for body in track_bodies)


def encode_event(delta_ticks, *event_bytes):
    """Return a delta time followed by `event_bytes`, which are not validated."""
    return bytes([*encode_variable_int(delta_ticks), *event_bytes])


def encode_meta_event(delta_ticks, meta_type, *payload):
    return encode_event(delta_ticks, META, meta_type, len(payload), *payload)


def encode_sysex(*payload):
    return encode_event(0, SYSEX, len(payload) + 1, *payload, END_OF_SYSEX)


def encode_note(pitch, duration_ticks=480, delta_ticks=0, channel=0):
    """Return a note-on after `delta_ticks`, and its note-off."""
    note_on = encode_event(delta_ticks, NOTE_ON + channel, pitch, _VELOCITY)
    note_off = encode_event(duration_ticks, NOTE_OFF + channel, pitch, 0)
    return note_on + note_off


def encode_control_change(channel, controller, value):
    return encode_event(0, CONTROL_CHANGE + channel, controller, value)


def encode_bank_select(channel, bank):
    """Return a bank select, and the program change that makes it take effect."""
    return encode_control_change(channel, 0, bank) + encode_event(0, PROGRAM_CHANGE + channel, 0)


def encode_port(port):
    return encode_meta_event(0, META_PORT, port)


def encode_mpe_zone(manager_channel, member_count):
    """Return the control changes that set registered parameter 6 to `member_count`."""
    return (
        encode_control_change(manager_channel, 101, 0)
        + encode_control_change(manager_channel, 100, 6)
        + encode_control_change(manager_channel, 6, member_count)
    )


GM_RESET = encode_sysex(0x7E, 0x7F, 0x09, 0x01)
GM2_RESET = encode_sysex(0x7E, 0x7F, 0x09, 0x03)
GS_RESET = encode_sysex(0x41, 0x10, 0x42, 0x12, 0x40, 0x00, 0x7F, 0x00, 0x41)
XG_RESET = encode_sysex(0x43, 0x10, 0x4C, 0x00, 0x00, 0x7E, 0x00)


def make_piece(notes, metre=(4, 4), *, tempos=(), **fields):
    """Return a piece from rows of (onset, duration, pitch) or (onset, duration, pitch, track).

    Times are in quarters. The track defaults to 1, and the channel equals the track. `metre` is
    (beats, unit) or None, `tempos` has rows of (start, microseconds per quarter), and `fields`
    are passed to `Piece`.
    """
    rows = []
    for onset, duration, pitch, *optional_columns in notes:
        (track,) = optional_columns or [1]
        rows.append((onset, duration, pitch, _VELOCITY, track, track))
    tempo_map = np.array([tuple(row) for row in tempos], TEMPO_DTYPE)
    metres = (Metre(0.0, *metre),) if metre else ()
    return Piece(sort_notes(rows), tempos=tempo_map, metres=metres, **fields)


def make_melody(pitches, duration=1.0):
    """Return a piece of consecutive notes that each last `duration` quarters."""
    return make_piece([(index * duration, duration, pitch) for index, pitch in enumerate(pitches)])


def make_random_melody(seed, note_count=40):
    """Return a legato random walk in C major, in eighth, quarter and half notes."""
    rng = np.random.default_rng(seed)
    top_degree = len(_C_MAJOR_PITCHES) - 1
    unbounded_degrees = top_degree // 2 + np.cumsum(rng.integers(-3, 4, note_count))
    # Reflect the walk at both ends of the scale.
    degrees = abs((unbounded_degrees + top_degree) % (2 * top_degree) - top_degree)
    durations = rng.choice([0.5, 1, 1, 2], note_count)
    onsets = np.cumsum(durations) - durations
    return make_piece(zip(onsets, durations, _C_MAJOR_PITCHES[degrees], strict=True))


def make_patterned_melody(
    seed, unit_quarters=0.5, patterns=_DEFAULT_RHYTHM_PATTERNS, pattern_count=24
):
    """Return a random melody built from rhythm patterns, over a half-note bass on track 2.

    Each pattern lists durations in multiples of `unit_quarters`. The first pattern is played
    twice, and then `pattern_count` random ones.
    """
    rng = np.random.default_rng(seed)
    pattern_indices = [0, 0, *rng.integers(len(patterns), size=pattern_count)]
    durations = unit_quarters * np.concatenate([patterns[index] for index in pattern_indices])
    onsets = np.cumsum(durations) - durations
    pitches = make_random_melody(seed, len(durations)).notes["pitch"] + 12
    bass_note_count = int(durations.sum() // 2)
    bass = [(2 * index, 2, 43 + 5 * (index % 3), 2) for index in range(bass_note_count)]
    return make_piece([*zip(onsets, durations, pitches, strict=True), *bass])


def shift_piece(piece, semitones=0, quarters=0.0):
    """Return a copy whose pitched notes are transposed and delayed."""
    notes = piece.notes.copy()
    notes["pitch"] += semitones
    notes["onset"] += quarters
    return replace(piece, notes=notes)


def scale_durations(piece, gate=1.0, offset=0.0):
    """Return a copy in which each duration becomes `gate * duration + offset` quarters."""
    notes = piece.notes.copy()
    notes["length"] = gate * notes["length"] + offset
    return replace(piece, notes=notes)


def apply_swing(piece, ratio, pair_quarters=1.0, duration_mode="swung"):
    """Return a copy in which the midpoint of every `pair_quarters` moves to the fraction `ratio`.

    Triplets do not move. Sequencers differ over durations: with `duration_mode` "swung" the ends
    of notes move too, and with "kept" durations are unchanged.
    """

    def warp_times(times):
        pair_indices, phases = np.divmod(np.round(times / pair_quarters, 9), 1)
        is_triplet = abs(abs(phases - 0.5) - 1 / 6) < 1e-3
        swung_phases = np.interp(phases, (0, 0.5, 1), (0, ratio, 1))
        return pair_quarters * (pair_indices + np.where(is_triplet, phases, swung_phases))

    notes = piece.notes.copy()
    notes["onset"] = warp_times(piece.notes["onset"])
    if duration_mode == "swung":
        notes["length"] = warp_times(piece.notes["onset"] + piece.notes["length"]) - notes["onset"]
    return replace(piece, notes=notes)


def list_notes(piece):
    """Return (onset, duration, pitch) for each pitched note, with times rounded to 4 decimals."""
    rows = piece.notes[["onset", "length", "pitch"]].tolist()
    return [(round(onset, 4), round(duration, 4), pitch) for onset, duration, pitch in rows]


def save_midi(piece, path):
    """Write a piece to `path`, creating its directory if necessary, and return the `Path`."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_midi(piece))
    return path


def round_trip_midi(piece):
    """Return the piece that results from encoding `piece` as MIDI and parsing it."""
    return parse_midi(encode_midi(piece))


def quantise_after_round_trip(piece):
    """Return lists of the onsets, durations (in grid ticks) and pitches read back from MIDI."""
    score = quantise_piece(round_trip_midi(piece))
    return score.onset.tolist(), score.duration.tolist(), score.pitch.tolist()
