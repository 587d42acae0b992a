"""Inputs and measurements that several test modules of this package share."""

import io
from collections import Counter
from dataclasses import replace

import mido
import numpy as np

import dtrunp
from dtrunp.corpus.demo import build_demo_pieces
from dtrunp.formats.midi.write import encode_midi
from dtrunp.music.piece import sort_notes

from ..support.midi import META_TIME_SIGNATURE, encode_control_change, encode_meta_event, make_piece

# The melody alone: 3/4 with a one-quarter pickup, in bars 0 to 15, ending at quarter 46.
AMAZING_GRACE = dtrunp.read(build_demo_pieces()["Amazing Grace"], track=1)

# The tracks of `make_band_midi`.
CONDUCTOR_TRACK, BASS_TRACK, KEYS_TRACK, LEAD_TRACK, DRUM_TRACK, PEDAL_TRACK = range(6)
KICK, SNARE = 36, 38
SUSTAIN_CONTROLLER = 64

CONDITIONING_ERROR = "requires a model trained with conditioning"


def make_band_midi():
    """Return eight 4/4 bars of I, IV, V, I in C major, as a `mido.MidiFile`.

    It has a detached bass, chords with the pedal changed in each bar, a melody with accented
    downbeats, and a drum on every beat.
    """
    notes = []  # onset, length, pitch, velocity, track, channel
    for bar, root in enumerate([0, 5, 7, 0] * 2):
        start = 4 * bar
        for beat, interval in enumerate((0, 7, 0, 7)):
            notes.append((start + beat, 0.8, 36 + root + interval, 90, BASS_TRACK, 2))
        for beat in 0, 2:
            for interval in 0, 4, 7:
                notes.append((start + beat, 2, 55 + (root + interval + 5) % 12, 50, KEYS_TRACK, 3))
        melody = (0, 2, 4, 7, 9, 7, 4, 0) if root == 5 else (0, 2, 4, 7, 4, 2, 4, 0)
        for eighth, interval in enumerate(melody):
            velocity = 110 if eighth == 0 else 70
            notes.append((start + eighth / 2, 0.5, 72 + root + interval, velocity, LEAD_TRACK, 4))
    drums = [(beat, 0.25, (KICK, SNARE)[beat % 2], 100, DRUM_TRACK, 10) for beat in range(32)]
    piece = replace(
        make_piece([(0, 1, 60)]),
        notes=sort_notes(notes),
        drums=sort_notes(drums),
        track_names=("", "Bass", "Keys", "Lead", "Kit"),
        programs={"1:2": 33, "2:3": 4, "3:4": 65},
        end_marker=32,
    )

    midi_file = mido.MidiFile(file=io.BytesIO(encode_midi(piece)))
    pedal_track = midi_file.add_track()
    pedal = mido.Message("control_change", channel=2, control=SUSTAIN_CONTROLLER)
    for bar in range(
        8
    ):  # pressed a sixteenth after each bar line, and released one before the next
        pedal_track.append(pedal.copy(value=127, time=240 if bar else 120))
        pedal_track.append(pedal.copy(value=0, time=1680))
    return midi_file


def encode_time_signature(beats, unit, delta_ticks=0, clocks_per_click=24):
    log2_unit = unit.bit_length() - 1
    return encode_meta_event(
        delta_ticks, META_TIME_SIGNATURE, beats, log2_unit, clocks_per_click, 8
    )


def encode_sustain(value):
    return encode_control_change(0, SUSTAIN_CONTROLLER, value)


def generate_notes(**options):
    """Return the new notes of one take, by default of four bars with seed 0."""
    return dtrunp.generate(**{"bars": 4, "seed": 0} | options).takes[0].new_notes


def read_midi_tracks(take):
    return mido.MidiFile(file=io.BytesIO(take.midi_bytes())).tracks


def count_messages(track):
    """Return a `Counter` of a mido track's (absolute tick, *bytes), without its end marker."""
    ticks = np.cumsum([message.time for message in track])
    return Counter(
        (tick, *message.bytes())
        for tick, message in zip(ticks, track, strict=True)
        if message.type != "end_of_track"
    )


def get_note_ends(notes):
    return notes["onset"] + notes["length"]


def select_sounding_notes(notes, time):
    """Return the rows of `notes` that sound at `time`, in quarters."""
    return notes[(notes["onset"] <= time) & (time < get_note_ends(notes))]
