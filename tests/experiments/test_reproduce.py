"""Each experiment's quick run, on real data."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import pytest

from dtrunp import archive
from dtrunp.corpus.corpus import SPLITS
from dtrunp.corpus.datasets import load_corpus
from dtrunp.experiments import cells, curves, lstm, rolls
from dtrunp.kernels.cpu.backend import CpuBackend
from dtrunp.network.architecture import create_paper_architecture
from dtrunp.network.network import Network
from dtrunp.training.trainer import Trainer

MODULES_THAT_LOAD_CORPORA = (
    "dtrunp.experiments.cells",
    "dtrunp.experiments.chorales",
    "dtrunp.experiments.curves",
    "dtrunp.experiments.dtru",
    "dtrunp.experiments.lstm",
    "dtrunp.training.train",
    "dtrunp.evaluation.evaluate",
)


def read_table(experiment, table_number=1):
    """Return a quick run's CSV table, as each row's cells by column name, by the row's label."""
    path = Path(f"reproduced/{experiment}-quick/table-{table_number}.csv")
    header, *rows = csv.reader(path.read_text("utf-8").splitlines())
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


def create_small_paper_architecture(cell_name):
    architecture = create_paper_architecture(cell_name)
    return replace(architecture, encoder_units=16, decoder_units=16, context_size=8)


@pytest.fixture
def small_corpora(monkeypatch):
    """Keep only the three shortest pieces of each split, so that an experiment takes seconds."""

    def load_small_corpus(*args):
        corpus = load_corpus(*args)
        splits = {
            name: sorted(corpus.get_split(name), key=lambda entry: entry.end_tick)[:3]
            for name in SPLITS
        }
        return replace(corpus, **splits)

    for module_name in MODULES_THAT_LOAD_CORPORA:
        monkeypatch.setattr(f"{module_name}.load_corpus", load_small_corpus)


@pytest.fixture
def small_paper_architecture(monkeypatch):
    for module in curves, lstm:
        monkeypatch.setattr(module, "create_paper_architecture", create_small_paper_architecture)


def test_recall_gradient_rule_approaches_ppm_with_a_quarter_of_the_codes(cli, data):
    data("pop909")
    stdout = cli("reproduce", "recall", "--quick").stdout
    hit_ratios = {label: float(row["test"]) for label, row in read_table("recall").items()}
    gradient_hit_ratio = hit_ratios["gradient rule, 25% of the codes"]
    assert hit_ratios["unbounded PPM-C"] == pytest.approx(0.8915, abs=1e-4)
    assert gradient_hit_ratio == pytest.approx(0.8915, abs=0.015)
    assert hit_ratios["gradient rule, 10% of the codes"] < gradient_hit_ratio
    assert hit_ratios["paper rule, 25% of the codes"] < gradient_hit_ratio
    assert float(read_table("recall", 2)["001 to 005"]["gradient rule"]) == gradient_hit_ratio
    assert "0.892" in stdout


def test_melodies_match_pearce_and_the_listener_studies(cli, data):
    data("pearce-melodies")
    data("expectation")
    stdout = cli("reproduce", "melodies", "--quick").stdout
    bits = read_table("melodies")
    pearce_bits = {"stm": (3.139, 2.983), "ltm": (2.444, 2.861), "both+": (2.347, 2.468)}
    for ppm_model, expected_bits in pearce_bits.items():
        row = bits[f"ppm, {ppm_model}"]
        actual_bits = float(row["chorales"]), float(row["Nova Scotia"])
        assert actual_bits == pytest.approx(expected_bits, abs=0.05)
    expected_correlations = {
        "IDyOM's stored predictions": [0.82, 0.83, 0.13, 0.60],
        "the shipped melody model": [0.82, 0.92, 0.64, 0.76],
    }
    for label, expected in expected_correlations.items():
        correlations = [float(value) for value in read_table("melodies", 2)[label].values()]
        assert correlations == pytest.approx(expected, abs=0.01)
    assert "29 chorales have a duplicate" in stdout


@pytest.mark.usefixtures("small_corpora", "small_paper_architecture")
def test_dtru_trains_both_cells_and_resumes_without_training_again(cli, data, monkeypatch):
    data("piano-midi")
    data("jsb-midi")
    first_result = json.loads(cli("reproduce", "dtru", "--quick", "--json").stdout)
    assert list(read_table("dtru"))[1::3] == ["LSTM, our best", "DTRU, our best"]
    assert float(read_table("dtru", 2)["Bach, test split"]["share"]) > 0.3
    monkeypatch.delattr(Trainer, "run_update")
    assert json.loads(cli("reproduce", "dtru", "--quick", "--json").stdout) == first_result


@pytest.mark.usefixtures("small_corpora", "small_paper_architecture")
def test_lstm_scales_only_the_initial_input_weights(cli, data):
    data("piano-midi")
    cli("reproduce", "lstm", "--quick")
    assert list(read_table("lstm")) == ["best on test", "chosen on validation", "last"]
    arena = Network(create_small_paper_architecture("lstm")).arena
    checkpoint_path = Path("reproduced/lstm-quick/piano-midi-lstm.resume")
    with archive.open_archive(checkpoint_path, "experiment", 1) as (_, state):
        trained_weights = arena.unpack_weights(CpuBackend(), state["values"])
    unscaled_weights = arena.initialize_weights(0)
    expected_gains = {"encoder1.input.weight": 4, "encoder1.state": 1, "head.weight": 1}
    for name, expected_gain in expected_gains.items():
        gain = trained_weights[name].std() / unscaled_weights[name].std()
        assert gain == pytest.approx(expected_gain, rel=0.05)
    forget_gate_bias = trained_weights["encoder0.input.table"][0].max()
    assert forget_gate_bias == pytest.approx(1, abs=0.02)


@pytest.mark.usefixtures("small_corpora")
def test_cells_have_equal_parameter_counts(cli, data, monkeypatch):
    data("piano-rolls")
    monkeypatch.setattr(cells, "_LEARNING_RATES", (0.01,))
    monkeypatch.setattr(cells, "_SEED_COUNT", 2)
    cli("reproduce", "cells", "--quick")
    rows = read_table("cells").values()
    parameter_counts = [int(row["parameters"]) for row in rows]
    mean_losses = [float(row["JSB"].split(" ± ")[0]) for row in rows]
    assert len(rows) == 5
    assert max(parameter_counts) < 1.02 * min(parameter_counts)
    assert max(mean_losses) < 14


@pytest.mark.usefixtures("small_corpora")
def test_chorales_loss_is_per_voice_and_sixteenth(cli, data):
    data("jsb-midi")
    cli("reproduce", "chorales", "--quick")
    table = read_table("chorales")
    assert list(table)[2:] == ["network", "joined"]
    assert all(0.33 < float(row["validation"]) < 1.5 for row in table.values())


@pytest.mark.usefixtures("small_corpora")
def test_rolls_models_beat_independent_keys(cli, data, monkeypatch):
    data("piano-rolls")
    monkeypatch.setattr(rolls, "_PUBLISHED_LOSSES", {"nottingham-roll": (1.55, 1.66)})
    cli("reproduce", "rolls", "--quick")
    (row,) = read_table("rolls").values()
    assert float(row["joined"]) < float(row["network"]) < float(row["independent keys"])
