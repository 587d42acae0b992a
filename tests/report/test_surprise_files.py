"""The tables that `surprise` saves, in each format."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import loadmat

from ..support.midi import make_piece, save_midi

# (onset, duration, pitch, track), at 120 quarters a minute.
NOTES = [
    (0, 1, 60, 1),
    (0, 2, 60, 2),  # doubles the first note
    (0, 1, 64, 1),
    (1.01, 1, 67, 1),
    (2, 1, 55, 1),
    (2, 1, 71, 1),
    (30, 1, 5, 1),
]
DOUBLED_NOTE_INDEX = 1
FORMULA_LIKE_NAME = "=cmd.mid"


def read_csv_rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def read_json(path):
    return json.loads(Path(path).read_text())


def read_impulses_csv(path):
    return np.genfromtxt(path, delimiter=",", names=True)


@pytest.fixture
def summary(cli):
    """Save one analysis as out.csv, out.json, out.mat and out.png, and return the JSON summary."""
    save_midi(make_piece(NOTES), FORMULA_LIKE_NAME)
    outputs = ["-o", "out.csv", "-o", "out.json", "-o", "out.mat", "-o", "out.png"]
    output = cli("surprise", FORMULA_LIKE_NAME, *outputs, "--next", "--sample-rate", 100, "--json")
    return json.loads(output.stdout)


def read_pitch_bits():
    return np.array([float(row["pitch_information_content"]) for row in read_csv_rows("out.csv")])


def test_every_format_has_the_same_values(summary):
    rows = read_csv_rows("out.csv")
    bits = read_pitch_bits()
    assert summary["notes"] == len(rows) == len(NOTES)
    assert rows[0]["file"] == "'=cmd.mid"
    mean_bits = np.delete(bits, DOUBLED_NOTE_INDEX).mean()
    assert summary["pitch_bits_per_note"] == pytest.approx(mean_bits)

    json_bits = [note["pitch_information_content"] for note in read_json("out.json")["notes"]]
    np.testing.assert_allclose(json_bits, bits)

    matlab = loadmat("out.mat", simplify_cells=True)
    np.testing.assert_allclose(matlab["pitch_information_content"], bits)
    np.testing.assert_allclose(matlab["next"]["probability"], summary["pieces"][0]["next"])
    assert not {"length", "seconds"} & set(matlab)
    assert matlab["onset_seconds"][-1] == 15

    impulses = read_impulses_csv("out.impulses.csv")
    assert np.flatnonzero(impulses["notes"]).tolist() == [0, 51, 100, 1500]
    assert impulses["pitch_information_content"][0] == pytest.approx(bits[0] + bits[2])
    for name in impulses.dtype.names[1:]:
        np.testing.assert_array_equal(impulses[name], matlab["impulses"][name])


def test_every_format_records_the_provenance(summary):
    provenance = summary["provenance"]
    assert provenance["method"] == "joined"
    assert provenance["models"][-1]["name"] == "piano.safetensors"
    assert read_json("out.provenance.json") == provenance
    assert read_json("out.json")["provenance"] == provenance
    assert json.loads(loadmat("out.mat", simplify_cells=True)["provenance"]) == provenance
    with Image.open("out.png") as image:
        assert json.loads(image.text["Comment"]) == provenance


def test_idyom_columns_have_the_same_values_in_idyom_units(summary, cli):
    cli("surprise", FORMULA_LIKE_NAME, "-o", "idyom.csv", "--idyom-columns", "--distributions")
    note_index = 4
    row = read_csv_rows("idyom.csv")[note_index]
    assert row["melody.name"] == "'=cmd"
    assert (row["melody.id"], row["note.id"]) == ("1", "5")
    assert float(row["onset"]) == 48  # IDyOM has 24 ticks a quarter
    assert row["bioi"] == "24"
    assert float(row["cpitch.55"]) == pytest.approx(float(row["cpitch.probability"]))
    expected_bits = read_pitch_bits()[note_index] + float(row["onset.information.content"])
    assert float(row["information.content"]) == pytest.approx(expected_bits)


def test_conflicting_outputs_are_rejected_before_any_file_is_written(cli):
    song = save_midi(make_piece(NOTES), "a.mid")
    command = ("surprise", song, "--next", "-o", "a.csv")
    assert "a.next.csv" in cli(*command, "-o", "a.next.csv", status=2).stderr
    cli(*command, "-o", "a.dat")
    assert read_csv_rows("a.dat.next.csv") == read_csv_rows("a.next.csv")

    # A .dat file cannot hold chords.
    cli("surprise", song, "--model", "chords", "-o", "b.csv", "-o", "b.dat", status=2)
    assert not Path("b.csv").exists()


def test_impulse_trains_longer_than_one_chunk_are_equal_in_every_format(cli):
    song = save_midi(make_piece(NOTES), "a.mid")
    cli("surprise", song, "--sample-rate", 10_000, "-o", "a.json", "-o", "a.mat", "-o", "a.csv")
    (json_trains,) = read_json("a.json")["impulses"]
    matlab_trains = loadmat("a.mat", simplify_cells=True)["impulses"]
    csv_trains = read_impulses_csv("a.impulses.csv")
    assert np.flatnonzero(json_trains["notes"])[-1] == 150_000
    for name in csv_trains.dtype.names[1:]:
        np.testing.assert_array_equal(json_trains[name], matlab_trains[name])
        np.testing.assert_array_equal(json_trains[name], csv_trains[name])
