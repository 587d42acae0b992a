"""Saved plots show the data, as measured in their decoded pixels."""

import csv

import numpy as np
from matplotlib import colormaps

import dtrunp
from dtrunp.report.plots import GROUP_COLOURS, plot_arrangement

from ..support.midi import make_piece, save_midi
from .decoding import assert_proportional, find_rectangles, match_colour

BLUE, ORANGE = colormaps["tab10"].colors[:2]  # the colours of the first two parts or lines
GREY, RED = GROUP_COLOURS[:2]
# (onset, duration, pitch), with no note touching another or crossing a bar line.
MELODY = [(0, 1, 60), (1.5, 0.5, 67), (4, 3, 64), (8, 2, 72), (11, 1, 62)]


def assert_rectangles_show_notes(rectangles, notes):
    """Assert that one linear mapping takes each note's times and pitch to its rectangle."""
    assert len(rectangles) == len(notes)
    onsets, durations, pitches = np.array(notes).T
    lefts, rights, heights = np.array(rectangles).T
    assert_proportional(np.r_[lefts, rights], np.r_[onsets, onsets + durations])
    assert_proportional(heights, pitches)


def test_piano_roll_draws_each_note_at_its_time_and_pitch(tmp_path):
    path = dtrunp.save_piece(make_piece(MELODY), tmp_path / "roll.png")
    assert_rectangles_show_notes(find_rectangles(path, BLUE), MELODY)


def test_arrangement_colours_parts_and_draws_existing_notes_paler(tmp_path):
    bass = [(0, 3, 48), (4, 2, 55), (9, 3, 50)]
    piece = make_piece([*MELODY, *((*note, 2) for note in bass)])
    new_notes = piece.notes[piece.notes["onset"] >= 4]
    path = tmp_path / "roll.png"
    path.write_bytes(plot_arrangement("title", piece, new_notes))

    # The last shape of each full colour is its marker in the legend.
    melody_rectangles = find_rectangles(path, BLUE, opacity=0.4) + find_rectangles(path, BLUE)[:-1]
    bass_rectangles = find_rectangles(path, ORANGE, opacity=0.4)
    assert len(bass_rectangles) == 1
    bass_rectangles += find_rectangles(path, ORANGE)[:-1]
    assert_rectangles_show_notes(melody_rectangles + bass_rectangles, MELODY + bass)


def test_comparison_draws_only_the_incorrect_note_in_red(tmp_path):
    recalled = [*MELODY[:2], (4, 3, 65), *MELODY[3:]]
    path = dtrunp.save_comparison(make_piece(MELODY), make_piece(recalled), tmp_path / "recall.png")

    # The legend, with one shape of each colour, lies between the two rolls.
    incorrect, legend_entry = sorted(find_rectangles(path, RED), key=lambda shape: shape.y)
    grey_shapes = find_rectangles(path, GREY)
    upper_roll = [shape for shape in grey_shapes if shape.y > legend_entry.y + 2]
    lower_roll = [shape for shape in grey_shapes if shape.y < legend_entry.y - 2]
    assert_rectangles_show_notes(upper_roll, MELODY)
    assert_rectangles_show_notes([*lower_roll[:2], incorrect, *lower_roll[2:]], recalled)


def test_surprise_plot_colours_each_note_by_its_information_content(tmp_path):
    result = dtrunp.surprise(save_midi(make_piece(MELODY), tmp_path / "melody.mid"))
    (path,) = dtrunp.save_surprise(result, tmp_path / "surprise.png")
    bits = result.files[0].columns["pitch_information_content"]

    # Each colour occurs in the colour bar too, which is to the right of every note.
    colours = colormaps["viridis"](bits / bits.max())
    rectangles = [find_rectangles(path, colour)[0] for colour in colours]
    assert_rectangles_show_notes(rectangles, MELODY)


def test_learning_curve_is_saved_as_a_table_and_as_two_lines(tmp_path):
    # (update, seconds, training loss, validation loss): training falls while validation rises.
    curve = [(0, 0.5, 6.0, 1.0), (50, 1.5, 4.0, 2.0), (100, 2.5, 2.0, 3.0)]
    training = dtrunp.TrainingResult(
        model=tmp_path / "model.safetensors",
        data="demo",
        updates=100,
        seconds_per_update=0.02,
        best_update=0,
        valid_bits_per_note=1.0,
        parameters=1000,
        precision="fp32",
        curve=[dtrunp.ValidationRecord(*record) for record in curve],
        notices=[],
    )
    csv_path, image_path = dtrunp.save_curve(training)
    header, *rows = csv.reader(csv_path.read_text().splitlines())
    assert header == ["update", "seconds", "train_bits_per_note", "valid_bits_per_note"]
    assert [tuple(map(float, row)) for row in rows] == curve

    def measure_slope(colour):
        mask = match_colour(image_path, colour)
        left_half = mask[:, : mask.shape[1] // 2]  # which excludes the legend
        pixel_rows, pixel_columns = np.nonzero(left_half)
        return np.polyfit(pixel_columns, -pixel_rows, 1)[0]

    assert measure_slope(BLUE) < 0
    np.testing.assert_allclose(measure_slope(BLUE) / measure_slope(ORANGE), -2, rtol=0.03)
