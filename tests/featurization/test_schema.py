"""Feature schemas, and loading weights that were saved with a different one."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dtrunp
from dtrunp import archive
from dtrunp.featurization import blocks
from dtrunp.featurization.legacy_schema import LEGACY_CHORD_SCHEMA
from dtrunp.featurization.schema import SCHEMA_HEADER_KEY, BlockList, FeatureSchema, WeightAxis
from dtrunp.models.corpus_model import (
    CHORD_WEIGHT_AXES,
    CORPUS_MODEL_FILE_TYPE,
    CORPUS_MODEL_FORMAT,
    CorpusModel,
)
from dtrunp.models.model import MODEL_FILE_TYPE, MODEL_FORMAT, Model
from dtrunp.network.architecture import Architecture, create_paper_architecture

from ..support.builders import make_random_network, make_tiny_architecture
from . import score_with_edited_blocks

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
MODEL_PATH = FIXTURES / "format-3.model"


def read_archive(path, file_type=MODEL_FILE_TYPE, version=MODEL_FORMAT):
    with archive.open_archive(path, file_type, version) as (header, arrays):
        return header, arrays


def reverse_stored_blocks(header, arrays, weight_axes):
    """Reverse the blocks on every axis of a file's schema, and its weights to match."""
    schema = header[SCHEMA_HEADER_KEY]
    for full_name, array in arrays.items():
        name = full_name.rpartition("/")[2]
        if name in weight_axes:
            axis, dimension = weight_axes[name]
            block_ends = np.cumsum([size for _, size in schema[axis]])
            sections = np.split(array, block_ends[:-1], dimension)
            arrays[full_name] = np.concatenate(sections[::-1], dimension)
    header[SCHEMA_HEADER_KEY] = {axis: axis_blocks[::-1] for axis, axis_blocks in schema.items()}


def assert_weights_equal(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, err_msg=name)


def test_alignment_moves_blocks_by_name_and_zero_fills_new_ones():
    stored = FeatureSchema({"axis": BlockList([("a", 1), ("b", 2)])})
    current = FeatureSchema({"axis": BlockList([("b", 2), ("new", 1), ("a", 1)])})
    weights = {
        "rows": np.array([[1], [2], [3]]),
        "columns": np.array([[1, 2, 3]]),
        "other": np.eye(2),
    }
    weight_axes = {"rows": WeightAxis("axis", 0), "columns": WeightAxis("axis", 1)}
    aligned = current.align_weights(weights, stored, weight_axes, "file")
    assert aligned["rows"].tolist() == [[2], [3], [0], [1]]
    assert aligned["columns"].tolist() == [[2, 3, 0, 1]]
    assert aligned["other"] is weights["other"]


@pytest.mark.parametrize("invalid_blocks", [[("a", 1), ("a", 2)], [("a", 0)], [("a", 1.5)]])
def test_duplicate_names_and_invalid_sizes_are_rejected(invalid_blocks):
    with pytest.raises(ValueError, match="the feature block 'a'"):
        BlockList(invalid_blocks)


def assert_blocks_are_kept(legacy_schema, current_schema):
    for axis, legacy_blocks in legacy_schema.axes.items():
        assert set(legacy_blocks) <= set(current_schema.axes[axis])


@pytest.mark.parametrize(
    "architecture",
    [
        make_tiny_architecture(name)
        for name in ("default", "default+", "parts", "paper", "roll", "roll+")
    ]
    + [make_tiny_architecture("roll", uses_logit_factors=False)],
)
def test_every_legacy_block_still_exists_with_its_size(architecture):
    assert_blocks_are_kept(architecture.read_stored_schema({}), architecture.feature_schema)


def test_every_legacy_chord_block_still_exists_with_its_size():
    assert_blocks_are_kept(LEGACY_CHORD_SCHEMA, blocks.CHORD_SCHEMA)


def test_the_paper_architecture_has_the_papers_sizes():
    layout = create_paper_architecture().feature_layout
    assert layout.encoder_input_count - 1 == 92  # without the constant input
    assert layout.output_count == 2785


def test_the_loss_is_unchanged_after_blocks_are_added_and_reordered_in_the_source():
    legacy_model_path = FIXTURES / "format-2.model"
    command = [sys.executable, "-m", score_with_edited_blocks.__name__, legacy_model_path]
    edited_input_count, edited_loss = subprocess.check_output(command, cwd=ROOT).split()
    input_count, loss = score_with_edited_blocks.score_model(legacy_model_path)
    assert int(edited_input_count) == input_count + 10
    assert float(edited_loss) == pytest.approx(loss, rel=1e-7)


@pytest.mark.parametrize("tokenizer_name", ["parts", "paper"])  # with an embedding, and without
def test_a_model_saved_with_reordered_blocks_loads_the_same_weights(tokenizer_name, tmp_path):
    architecture = make_tiny_architecture(tokenizer_name)
    weights = make_random_network(architecture).copy_weights()
    path = tmp_path / "model"
    Model(architecture, weights).save(path)
    header, arrays = read_archive(path)
    reverse_stored_blocks(header, arrays, architecture.weight_axes)
    archive.save_archive(path, MODEL_FILE_TYPE, MODEL_FORMAT, header, arrays)
    assert_weights_equal(dtrunp.load_model(path).weights, weights)


@pytest.mark.parametrize("suffix", ["joined", "chords"])
def test_a_corpus_model_saved_with_reordered_blocks_loads_the_same_weights(suffix, tmp_path):
    model = CorpusModel.load(FIXTURES / f"corpus-format-1.{suffix}")
    path = tmp_path / "model"
    model.save(path)
    header, arrays = read_archive(path, CORPUS_MODEL_FILE_TYPE, CORPUS_MODEL_FORMAT)
    weight_axes = CHORD_WEIGHT_AXES
    if model.by == "note":
        weight_axes = Architecture.from_header(model.architecture).weight_axes
    reverse_stored_blocks(header, arrays, weight_axes)
    archive.save_archive(path, CORPUS_MODEL_FILE_TYPE, CORPUS_MODEL_FORMAT, header, arrays)
    for actual, expected in zip(CorpusModel.load(path).networks, model.networks, strict=True):
        assert_weights_equal(actual, expected)


@pytest.mark.parametrize(
    ("last_blocks", "message"),
    [
        ([["bars.chord", 10]], r"block 'bars\.chord' in its encoder_inputs.*upgrade dtrunp"),
        ([["lookback.accuracies", 11]], r"11 columns .* 'lookback\.accuracies' .* expects 10"),
        ([], "damaged.*sizes that its header claims"),
        ([["constant", 1]], "damaged.*declared twice"),
        (["lookback.accuracies"], "damaged"),
    ],
)
def test_an_incompatible_stored_schema_is_rejected(last_blocks, message, tmp_path):
    header, arrays = read_archive(MODEL_PATH)
    header[SCHEMA_HEADER_KEY][blocks.ENCODER_INPUT_AXIS][-1:] = last_blocks
    archive.save_archive(tmp_path / "model", MODEL_FILE_TYPE, MODEL_FORMAT, header, arrays)
    with pytest.raises(dtrunp.InputError, match=message):
        dtrunp.load_model(tmp_path / "model")
