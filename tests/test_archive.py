import numpy as np
import pytest
import safetensors.numpy

from dtrunp import InputError
from dtrunp.archive import (
    is_archive,
    open_archive,
    read_file_type,
    save_archive,
    try_save_archive,
)

HEADER = {"title": "étude", "sizes": [2, 3]}
WEIGHTS = np.arange(6, dtype=np.float32).reshape(2, 3).T  # not contiguous


@pytest.fixture
def path(tmp_path):
    save_archive(tmp_path / "archive", "model", 2, HEADER, {"weights": WEIGHTS})
    return tmp_path / "archive"


def test_archive_round_trips_header_and_arrays(path):
    with open_archive(path, "model", 2) as (header, arrays):
        assert header == HEADER
        np.testing.assert_array_equal(arrays["weights"], WEIGHTS, strict=True)
    assert read_file_type(path) == "model"


@pytest.mark.parametrize(
    ("file_type", "max_version", "message"),
    [("memory", 2, "is a model, not a memory"), ("model", 1, "version 2.*upgrade dtrunp")],
)
def test_open_archive_rejects_wrong_type_or_newer_version(path, file_type, max_version, message):
    with pytest.raises(InputError, match=message), open_archive(path, file_type, max_version):
        pass


def test_open_archive_detects_changed_byte(path):
    path.write_bytes(path.read_bytes()[:-1] + b"\x7f")
    with pytest.raises(InputError, match="wrong checksum"), open_archive(path, "model", 2):
        pass


def test_error_in_callers_block_is_reported_as_damage(path):
    with pytest.raises(InputError, match="damaged"), open_archive(path, "model", 2) as (header, _):
        header["missing key"]


def test_truncated_archive_is_recognised_but_foreign_file_is_not(path):
    path.write_bytes(path.read_bytes()[:50])
    assert is_archive(path)
    assert read_file_type(path) is None
    safetensors.numpy.save_file({"weights": np.zeros(2)}, path)
    assert not is_archive(path)
    assert read_file_type(path) is None


def test_try_save_archive_ignores_unwritable_directory(path):
    original = path.read_bytes()
    try_save_archive(path / "entry", "cache", {}, {})
    assert path.read_bytes() == original
