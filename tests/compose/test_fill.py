"""`fill`: regenerating some bars of a piece."""

from dataclasses import replace

import numpy as np
import pytest

import dtrunp
from dtrunp.music.piece import PrintedBar

from ..support.midi import make_piece, save_midi
from .helpers import (
    AMAZING_GRACE,
    BASS_TRACK,
    CONDITIONING_ERROR,
    CONDUCTOR_TRACK,
    DRUM_TRACK,
    KEYS_TRACK,
    LEAD_TRACK,
    PEDAL_TRACK,
    count_messages,
    get_note_ends,
    make_band_midi,
    read_midi_tracks,
)


@pytest.mark.parametrize("track", [(), "Lead"])
def test_fill_changes_nothing_outside_its_bars_and_parts(track):
    midi_file = make_band_midi()
    (take,) = dtrunp.fill(midi_file, (3, 4), track=track, seed=0).takes

    def partition_notes(music):
        notes = dtrunp.read(music).notes
        is_filled = (notes["onset"] >= 8) & (notes["onset"] < 16)
        if track:
            is_filled &= notes["track"] == LEAD_TRACK
        return notes[is_filled], notes[~is_filled]

    old_inside, old_outside = partition_notes(midi_file)
    new_inside, new_outside = partition_notes(take)
    assert new_outside.tolist() == old_outside.tolist()
    assert new_inside.tolist() != old_inside.tolist()
    assert set(new_inside["track"]) == set(old_inside["track"])
    assert 0.5 < len(new_inside) / len(old_inside) < 2
    assert get_note_ends(new_inside).max() <= 16

    output_tracks = read_midi_tracks(take)
    for index in CONDUCTOR_TRACK, DRUM_TRACK, PEDAL_TRACK:
        assert count_messages(output_tracks[index]) == count_messages(midi_file.tracks[index])


def test_empty_bar_is_filled_by_the_surrounding_parts(cli):
    def is_in_bar_five(notes):
        return (notes["onset"] >= 16) & (notes["onset"] < 20)

    piece = dtrunp.read(make_band_midi())
    save_midi(replace(piece, notes=piece.notes[~is_in_bar_five(piece.notes)]), "gap.mid")
    cli("fill", "gap.mid", "--bars", 5, "-o", "out.mid", "--seed", 0)
    notes = dtrunp.read("out.mid").notes
    assert set(notes["track"][is_in_bar_five(notes)]) == {BASS_TRACK, KEYS_TRACK, LEAD_TRACK}


@pytest.mark.parametrize(
    ("bars", "start", "stop"), [((0, 1), 0, 4), ((15, 15), 43, 46), ((0, 15), 0, 46)]
)
def test_first_and_last_bars_can_be_filled(bars, start, stop):
    (take,) = dtrunp.fill(AMAZING_GRACE, bars, seed=0).takes
    assert take.start == start
    assert start <= take.new_notes["onset"].min()
    assert get_note_ends(take.new_notes).max() <= stop
    assert take.piece.end <= 46


def make_intermittent_duet():
    """Return 16 bars in which track 2 plays only in bars 1, 6 and 7, and track 3 only in bar 16."""
    melody = [(beat, 1, 72 + (0, 2, 4, 5)[beat % 4], 1) for beat in range(64)]
    inner_voice = [(beat, 1, 60 + 4 * (beat % 2), 2) for beat in (2, 23, 27)]
    return make_piece([*melody, *inner_voice, (60, 4, 48, 3)])


@pytest.mark.parametrize("candidates", [1, 8])
@pytest.mark.parametrize(("track", "bars", "bar_count"), [(2, (6, 7), 2), ([1, 2], (2, 5), 4)])
def test_requested_part_plays_in_every_take(track, bars, bar_count, candidates):
    options = {"track": track, "count": 4, "candidates": candidates, "seed": 0}
    result = dtrunp.fill(make_intermittent_duet(), bars, **options)
    for take in result.takes:
        notes = take.new_notes[take.new_notes["track"] == 2]
        starts = take.start + 4 * np.arange(bar_count)[:, None]
        assert ((notes["onset"] < starts + 4) & (get_note_ends(notes) > starts)).any(1).all()
    assert len(result.notices) == 1  # it names the default model


def test_requested_part_with_nothing_to_imitate_is_named_in_a_notice():
    result = dtrunp.fill(make_intermittent_duet(), 2, track=[1, 3], seed=0)
    assert result.notices[-1].startswith("part 3:3 got no new notes")


def make_score_piece(measure_order, numbers):
    """Return a piece that plays 4/4 measures in `measure_order`, with these printed `numbers`."""
    notes = [
        (4 * bar + beat, 1, 60 + (0, 2, 4, 5, 7, 9, 11)[(measure + beat) % 7])
        for bar, measure in enumerate(measure_order)
        for beat in range(4)
    ]
    printed_bars = tuple(
        PrintedBar(4 * bar, 4 * bar + 4, numbers[measure], measure)
        for bar, measure in enumerate(measure_order)
    )
    return make_piece(notes, printed_bars=printed_bars, is_notation=True)


REPEAT = [0, 1, 2, 3, 0, 1, 2, 3, 4, 5, 6, 7]
TWO_ENDINGS = [0, 1, 2, 3, 0, 1, 2, 4, 5, 6, 7]
DA_CAPO = [0, 0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2]


@pytest.mark.parametrize("measure_order", [REPEAT, TWO_ENDINGS, DA_CAPO])
@pytest.mark.parametrize("bars", [(7, 7), (1, 2), (3, 5), (1, 8)])
def test_bars_of_a_score_are_the_printed_ones_on_every_pass(measure_order, bars):
    piece = make_score_piece(measure_order, numbers=range(1, 9))
    (take,) = dtrunp.fill(piece, bars, seed=0, candidates=4).takes
    notes = dtrunp.read(take).notes

    def list_bar_notes(notes, bar):
        rows = notes[notes["onset"] // 4 == bar][["onset", "pitch"]].tolist()
        return [(round(onset % 4, 2), pitch) for onset, pitch in rows]

    for bar, measure in enumerate(measure_order):
        is_filled = bars[0] <= measure + 1 <= bars[1]
        expected_notes = take.new_notes if is_filled else piece.notes
        assert list_bar_notes(notes, bar) == list_bar_notes(
            expected_notes, measure_order.index(measure)
        )
        assert bool(list_bar_notes(take.new_notes, bar)) == is_filled


def test_restarted_bar_numbers_mean_the_first_section_that_has_them():
    piece = make_score_piece(range(7), numbers=[11, 12, 13, 11, 12, 13, 14])
    result = dtrunp.fill(piece, 12, seed=0)
    assert set(result.takes[0].new_notes["onset"] // 4) == {1}
    assert "only the first is filled" in result.notices[-1]
    assert dtrunp.fill(piece, (13, 14), seed=0).takes[0].start == 20
    with pytest.raises(dtrunp.InputError, match="has bars 11 to 14"):
        dtrunp.fill(piece, 3)


def test_old_notes_between_midi_ticks_are_removed():
    septuplets = make_piece([(index * 4 / 7, 4 / 7, 60 + index % 5) for index in range(21)])
    (take,) = dtrunp.fill(replace(septuplets, is_notation=True), 2, seed=0).takes
    assert len(dtrunp.read(take).notes) == 14 + len(take.new_notes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--bars 30-31", "--bars lie outside tune.mid, which has bars 0 to 15"),
        ("--bars 4-2", "the first and the last"),
        ("--bars 2 --track 9", "no pitched notes on track"),
        ("--bars 2 --model piano", CONDITIONING_ERROR),
    ],
)
def test_invalid_arguments_are_rejected(cli, arguments, message):
    save_midi(AMAZING_GRACE, "tune.mid")
    assert message in cli("fill", "tune.mid", *arguments.split(), "-o", "out.mid", status=1).stderr
