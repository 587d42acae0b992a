"""`train` from start to finish, through the library and the command line."""

import json
import math
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

import dtrunp
from dtrunp.training.config import TrainingConfig
from dtrunp.training.options import TrainKeywords
from dtrunp.training.trainer import Trainer

from ..support.midi import make_random_melody, save_midi
from .small_run import (
    SMALL_OPTIONS,
    TRAIN_DEMO_ARGUMENTS,
    CallAtUpdate,
    SimulatedCrash,
    simulate_crash,
)


def generate_one_bar(model, examples):
    result = dtrunp.generate(model, primer=examples / "phrase.mid", bars=1, seed=0)
    return result.takes[0].new_notes


def assert_model_has_validation_loss(model, expected_bits_per_note):
    """The tolerance allows for training in bf16, since evaluation is always in fp32."""
    evaluation = dtrunp.evaluate(model, "demo", split="valid")
    assert evaluation.network.bits_per_note == pytest.approx(expected_bits_per_note, abs=0.02)
    assert math.isfinite(evaluation.joined.bits_per_note)


def test_command_writes_best_model_and_curve_and_suggests_working_commands(cli, tmp_path):
    from matplotlib.image import imread

    output = cli(*TRAIN_DEMO_ARGUMENTS, "--max-updates", 100, "--rate", 0.02).stdout
    curve = np.genfromtxt("demo-dtru.curve.csv", delimiter=",", names=True)
    validation_losses = curve["valid_bits_per_note"]
    assert curve["update"].tolist() == list(range(10, 101, 10))
    assert validation_losses.min() < validation_losses[0] - 1
    assert_model_has_validation_loss("demo-dtru.safetensors", validation_losses.min())

    pixels = imread("demo-dtru.curve.png")[:, :, :3]
    is_coloured = np.ptp(pixels, axis=2) > 0.3  # axes and text are grey
    assert is_coloured.any(axis=0).mean() > 0.5, "the curves should span most of the plot"

    for suggested_command in output.split("Try next:\n")[1].splitlines():
        cli(*suggested_command.split()[1:])
    suffixes = sorted(path.name.removeprefix("demo-dtru.") for path in tmp_path.iterdir())
    assert suffixes == ["curve.csv", "curve.png", "mid", "safetensors"]


def test_existing_model_is_overwritten_only_with_force(cli):
    outputs = [cli(*TRAIN_DEMO_ARGUMENTS, "--max-updates", 2, "--json").stdout for _ in range(2)]
    first_path, second_path = (Path(json.loads(output)["model"]) for output in outputs)
    assert first_path == Path("demo-dtru.safetensors")
    assert second_path == Path("demo-dtru-2.safetensors")
    original_bytes = first_path.read_bytes()
    assert second_path.read_bytes() == original_bytes

    overwriting_arguments = [*TRAIN_DEMO_ARGUMENTS, "--max-updates", 3, "-o", first_path]
    assert "--force" in cli(*overwriting_arguments, status=1).stderr
    assert first_path.read_bytes() == original_bytes
    cli(*overwriting_arguments, "--force")
    assert first_path.read_bytes() != original_bytes


@pytest.mark.parametrize(
    ("options", "expected_architecture"),
    [
        ({"preset": "paper", "cell": "lstm"}, {"cell": "lstm", "decoder_layers": 2}),
        ({"cell": "gru", "layers": 2}, {"cell": "gru", "encoder_layers": 2, "decoder_layers": 1}),
        (
            {"clock": (1, 2), "activation": "linear", "top_voices": True},
            {"cell": "dtru", "clock": (1, 2), "activation": "linear"},
        ),
    ],
)
def test_other_architectures_train_evaluate_and_generate(
    options, expected_architecture, examples, tmp_path
):
    result = dtrunp.train(
        "demo", tmp_path / "model", **SMALL_OPTIONS | {"max_updates": 3} | options
    )
    architecture = dtrunp.load_model(result.model).architecture
    assert architecture.encoder_units == SMALL_OPTIONS["units"]
    for name, value in expected_architecture.items():
        assert getattr(architecture, name) == value, name
    if options.get("top_voices"):  # which training validates on, but `evaluate` does not add
        assert math.isfinite(dtrunp.evaluate(result.model, "demo").joined.bits_per_note)
    else:
        assert_model_has_validation_loss(result.model, result.valid_bits_per_note)
    assert len(generate_one_bar(result.model, examples))


def test_piano_roll_model_trains_and_generates_but_rejects_midi_corpus(examples, tmp_path):
    from scipy.io import savemat

    rolls = np.empty((1, 2), object)
    rolls[0, 0] = np.eye(88)[[40, 44, 47] * 9]
    rolls[0, 1] = np.eye(88)[[30, 34, 37] * 8]
    corpus_path = tmp_path / "rolls.mat"
    savemat(corpus_path, {f"{split}data": rolls for split in ("train", "valid", "test")})
    model = dtrunp.train(corpus_path, tmp_path / "model", rate=0.02, **SMALL_OPTIONS).model
    evaluation = dtrunp.evaluate(model, corpus_path)
    assert evaluation.joined.nats_per_frame < evaluation.network.nats_per_frame
    assert evaluation.joined.accuracy > 0.5
    assert len(generate_one_bar(model, examples))
    with pytest.raises(dtrunp.InputError, match="is for piano rolls"):
        dtrunp.evaluate(model, "demo")


@pytest.mark.parametrize("file_count", [1, 3])
def test_corpus_of_very_few_files_trains(file_count, tmp_path):
    for seed in range(file_count):
        save_midi(make_random_melody(seed), tmp_path / "corpus" / f"{seed}.mid")
    result = dtrunp.train(tmp_path / "corpus", tmp_path / "model", **SMALL_OPTIONS)
    assert result.updates == 60
    assert result.curve[-1].train < result.curve[0].train
    assert any("only one piece" in notice for notice in result.notices) == (file_count == 1)


def test_non_finite_loss_stops_with_advice_and_keeps_last_good_model(tmp_path, monkeypatch):
    run_update = Trainer.run_update

    def run_update_with_nan_weight(trainer):
        if trainer.completed_updates == 25:
            trainer.network.context_layer.bias.value[0, 0] = np.nan
        return run_update(trainer)

    monkeypatch.setattr(Trainer, "run_update", run_update_with_nan_weight)
    model_path = tmp_path / "model"
    with pytest.raises(dtrunp.InputError, match=r"update 26.*last good model.*`rate`"):
        dtrunp.train("demo", model_path, **SMALL_OPTIONS)
    assert not (tmp_path / "model.resume").exists()
    last_update, _, validation_loss = dtrunp.load_model(model_path).history["curve"][-1]
    assert last_update == 20
    assert_model_has_validation_loss(model_path, validation_loss)


def test_concurrent_runs_cannot_share_an_output(tmp_path):
    model_path = tmp_path / "model"

    def start_second_run():
        with pytest.raises(dtrunp.InputError, match="another run"):
            dtrunp.train("demo", model_path, force=True, **SMALL_OPTIONS)
        simulate_crash()

    with pytest.raises(SimulatedCrash):
        dtrunp.train(
            "demo", model_path, progress=CallAtUpdate(2, start_second_run), **SMALL_OPTIONS
        )


def test_fine_tuning_starts_from_initial_model_and_keeps_its_architecture(small_model, tmp_path):
    fine_tuned = dtrunp.train("demo", tmp_path / "fine-tuned", max_updates=2, init=small_model)
    from_scratch = dtrunp.train("demo", tmp_path / "from-scratch", max_updates=2, units=24)
    assert fine_tuned.valid_bits_per_note < from_scratch.valid_bits_per_note - 2
    with pytest.raises(dtrunp.InputError, match="`init` keeps"):
        dtrunp.train("demo", tmp_path / "other-cell", init=small_model, cell="gru")


def test_typed_keywords_cover_every_option():
    option_names = {field.name for field in fields(dtrunp.TrainOptions)}
    assert {*TrainKeywords.__annotations__, "track", "drums"} == option_names


def test_config_round_trips_through_keys_of_shipped_model():
    stored_config = dtrunp.load_model("ensemble").history["recipe"]
    config = TrainingConfig.from_header(stored_config)
    assert config.conditioning_probability == stored_config["planned"]
    assert config.to_header().items() >= stored_config.items()


def test_learning_rate_warms_up_holds_and_decays():
    config = TrainingConfig(update_count=2000, learning_rate=1.0)
    rates = [config.compute_learning_rate(update) for update in (1, 100, 400, 1200, 2000)]
    assert rates == pytest.approx([0.01, 1, 1, 0.52, 0.02])
