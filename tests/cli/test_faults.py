"""Bad input gives a one-line error that names the cause, and changes no file."""

import errno
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import dtrunp
from dtrunp import archive
from dtrunp.models.model import MODEL_FORMAT
from dtrunp.network.architecture import Architecture

from ..support.midi import list_notes, make_melody, make_piece, make_random_melody, save_midi

FIXTURES_DIRECTORY = Path(__file__).parents[1] / "fixtures"
TRAIN_COMMAND = "train --data demo --max-updates 1"
# For each invalid command, a phrase of its error message. `input_files` creates the files.
ERRORS_BY_COMMAND = {
    "recall song.mid --max-order 1": "--max-order must be between 2",
    "recall song.mid --capacity 0": "capacity",
    "recall song.mid --capacity 0%": "capacity",
    "recall song.mid --capacity lots": "whole number",
    "recall song.mid --cue 9999": "cue",
    "recall short.mid": "too short",
    "recall missing.mid": "no such file",
    "recall song.mid --memory model": "is a model, not a memory",
    "recall song.mid -o short.mid": "exists",
    "recall song.mid -o song.mid --force": "one of the inputs",
    "recall . -o short.mid --force": "one of the inputs",
    "recall song.mid -o out.png --plot ./out.png": "are one file",
    "generate --primer song.mid --no-primer -o song.mid --force": "one of the inputs",
    "generate --primer link-1.mid -o song.mid --force": "one of the inputs",
    "generate --primer song.mid --count 2 -o link.mid --force": "one of the inputs",
    "generate -o loop.mid": "symbolic links",
    "memorize song.mid -o loop.mid": "symbolic links",
    f"{TRAIN_COMMAND} -o loop.mid/model": "symbolic links",
    f"{TRAIN_COMMAND} --init model -o model --force": "one of the inputs",
    f"{TRAIN_COMMAND} -o curriculum --force": "not a dtrunp checkpoint",
    "surprise notes.curve.csv song.mid -o notes.curve.csv --force": "one of the inputs",
    "surprise song.mid --corpus-track 1": "needs --corpus",
    "memorize song.mid -o truncated-memory": "damaged",
    "memorize song.mid -o song.mid": "not a dtrunp memory",
    "memorize song.mid -o new.mid": "no name for a memory",
    "generate song.mid -o out.mid": "use --primer",
    "surprise song.mid --method ppm --ppm-model ltm": "ltm has no training data",
    "memorize song.mid -o new --capacity 0": "capacity",
    "evaluate memory --data demo": "is a memory, not a model",
    "evaluate truncated-model --data demo": "damaged",
    "evaluate corrupted-model --data demo": "checksum",
    "evaluate newer-model --data demo": "upgrade dtrunp",
    "evaluate huge-model --data demo": "sizes that its header claims",
    "evaluate model --data nowhere": "neither a file",
    "generate -o song.mid/out.mid": "cannot write",
    "generate -o out.txt": "must end in",
    "generate -o out.mid --bars 0": "--bars must be",
    "generate -o out.mid --temperature nan": "--temperature must be",
    "generate -o out.mid --range 70-60": "highest pitch",
    "generate -o out.mid --count 1000000000": "--count must be",
    "generate -o out.mid --seed -1": "--seed must be",
    "generate -o out.mid --vector song.mid": "feature vector",
    "generate -o out.mid --primer .": "not a plain file",
    "inspect song.mid --metre 4/5": "a metre looks like",
    "inspect song.mid --track 9": "1:1 Melody",
    "surprise song.mid --folds 3": "different pieces",
    "surprise song.mid --corpus song.mid": "nothing is left",
    "surprise song.mid --order 2": "need --method ppm",
    "surprise song.mid --method ppm --viewpoint colour": "a viewpoint is one of",
    "surprise song.mid -o out.csv --sample-rate 0": "sample rate",
    f"{TRAIN_COMMAND} -o song.mid/model": "cannot write",
    f"{TRAIN_COMMAND} --cell rnn": "dtru, gru, lstm",
    f"{TRAIN_COMMAND} --cell gru --clock 1,2": "no clock",
    f"{TRAIN_COMMAND} --clock 0": "period",
    f"{TRAIN_COMMAND} --units 4096 --batch 4096 --window 4096": "GB",
    f"{TRAIN_COMMAND} --threads 0": "threads",
    f"{TRAIN_COMMAND} --dropout 1": "--dropout must be",
    f"{TRAIN_COMMAND} --minutes -1": "--minutes must be",
    "train --data demo --max-updates 0": "--max-updates must be",
    f"{TRAIN_COMMAND} -o song.mid --force": "no name for a model",
    f"{TRAIN_COMMAND} -o notes": "notes.curve.csv exists",
    f"{TRAIN_COMMAND} -o model --resume --cell gru": "--resume cannot change",
    "originality song.mid --corpus song.mid": "nothing but",
    "train --resume": "no unfinished run",
}


@pytest.fixture
def input_files(tmp_path, examples):
    """Fill the working directory with valid files, damaged files, links and unrelated files."""
    shutil.copy(examples / "song.mid", tmp_path)
    save_midi(make_melody([60, 62, 64]), tmp_path / "short.mid")
    (tmp_path / "notes.curve.csv").write_text("not a learning curve")
    (tmp_path / "curriculum.resume").write_text("not a checkpoint")
    (tmp_path / "link-1.mid").hardlink_to(tmp_path / "song.mid")
    with suppress(OSError):  # on Windows, symbolic links need a privilege
        (tmp_path / "loop.mid").symlink_to("loop.mid")

    for file_type in ("model", "memory"):
        content = (FIXTURES_DIRECTORY / f"format-1.{file_type}").read_bytes()
        corrupted_content = bytearray(content)
        corrupted_content[-2] ^= 1
        (tmp_path / file_type).write_bytes(content)
        (tmp_path / f"truncated-{file_type}").write_bytes(content[:-100])
        (tmp_path / f"corrupted-{file_type}").write_bytes(corrupted_content)

    archive.save_archive(tmp_path / "newer-model", "model", MODEL_FORMAT + 1, {}, {})
    huge_architecture = Architecture(encoder_units=4096, encoder_layers=8)
    huge_header = {"architecture": huge_architecture.to_header(), "history": {}}
    archive.save_archive(tmp_path / "huge-model", "model", 1, huge_header, {})


def read_directory(directory):
    """Return each file's bytes by name, with None for a symbolic link."""
    return {
        path.name: None if path.is_symlink() else path.read_bytes() for path in directory.iterdir()
    }


@pytest.mark.usefixtures("input_files")
@pytest.mark.parametrize("command", ERRORS_BY_COMMAND)
def test_invalid_command_names_cause_and_changes_no_file(cli, tmp_path, command):
    if "loop.mid" in command and not Path("loop.mid").is_symlink():
        pytest.skip("needs symbolic links")
    original_files = read_directory(tmp_path)
    last_line = cli(*command.split(), status=1).stderr.splitlines()[-1]
    assert last_line.startswith("Error: ")
    assert ERRORS_BY_COMMAND[command] in last_line
    assert read_directory(tmp_path) == original_files


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train", "Missing option '--data'"),
        ("surprise", "Missing argument 'PATHS...'"),
        ("surprise song.mid --distributions", "need -o"),
        ("surprise song.mid --folds some", "not a valid integer"),
        ("recall song.mid --memory memory --epochs 2", "none of the training options"),
        ("fill song.mid --bars 3:4 -o out.mid", "expected whole numbers separated by '-'"),
    ],
)
def test_bad_usage_exits_with_status_2(cli, command, message):
    assert message in cli(*command.split(), status=2).stderr


@pytest.mark.parametrize(
    ("exception", "status", "message"),
    [(KeyboardInterrupt, 130, "interrupted"), (MemoryError, 1, "Error: out of memory")],
)
def test_interrupt_and_memory_error_have_no_traceback(cli, monkeypatch, exception, status, message):
    def raise_exception(*args, **keywords):
        raise exception

    monkeypatch.setattr(dtrunp, "inspect", raise_exception)
    (line,) = cli("inspect", "song.mid", status=status).stderr.splitlines()
    assert line.startswith(message)


@pytest.mark.usefixtures("input_files")
@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("token", 10**6),
        ("token", -1),
        ("owner", 99),
        ("order", 0),
        ("times", 0),
        ("weight", np.nan),
    ],
)
def test_memory_file_values_are_validated_before_kernels_use_them(tmp_path, column, value):
    memory_path = tmp_path / "memory"
    with archive.open_archive(memory_path, "memory", 1) as (header, arrays):
        arrays[column][3] = value
    archive.save_archive(memory_path, "memory", 1, header, arrays)
    with pytest.raises(dtrunp.InputError, match="out of range"):
        dtrunp.complete(tmp_path / "song.mid", memory_path)


def test_numpy_arguments_are_accepted(examples, tmp_path):
    model_path = tmp_path / "model"
    training = dtrunp.train(
        "demo", model_path, units=np.int8(8), max_updates=np.int8(1), clock=np.array([1, 2])
    )
    assert training.updates == 1

    memorized = dtrunp.memorize(
        examples / "song.mid", tmp_path / "memory", capacity=np.int64(500), track=np.int8(1)
    )
    assert memorized.songs == 1

    settings = dtrunp.PpmSettings(viewpoints="interval")
    scored = dtrunp.surprise(examples / "songs", method="ppm", ppm=settings, folds=np.int8(2))
    assert len(scored.provenance["folds"]) == 2
    assert len(scored.files) == len(list((examples / "songs").iterdir()))

    (expected,) = dtrunp.generate(bars=3, pitch_range=(50, 127), seed=0).takes
    int8_range = np.array([50, 127], np.int8)
    (actual,) = dtrunp.generate(bars=np.int8(3), pitch_range=int8_range, seed=0).takes
    assert actual.new_notes.tolist() == expected.new_notes.tolist()


def test_argument_of_wrong_type_is_named():
    with pytest.raises(TypeError, match="`bars` must be a whole number"):
        dtrunp.generate(bars=2.0)
    with pytest.raises(dtrunp.InputError, match="lowest and the highest"):
        dtrunp.generate(pitch_range=range(55, 88))


@pytest.mark.usefixtures("input_files")
@pytest.mark.parametrize(
    "command",
    [
        "memorize song.mid -o memory",
        f"{TRAIN_COMMAND} -o model --force",
        "generate model -o song.mid --force --bars 1",
    ],
)
def test_full_disk_preserves_existing_file(cli, tmp_path, monkeypatch, command):
    def raise_disk_full(file_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    original_files = read_directory(tmp_path)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert "No space left" in cli(*command.split(), status=1).stderr
    assert read_directory(tmp_path) == original_files


def test_closed_pipe_prints_no_error(tmp_path):
    path = save_midi(make_random_melody(0, 20_000), tmp_path / "long.mid")  # overfills the pipe
    command = [sys.executable, "-m", "dtrunp_cli", "inspect", "--notes", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"20000 notes" in process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


def test_markup_and_control_characters_in_names_are_not_interpreted(cli, tmp_path):
    """The file name has Rich markup, Matplotlib mathtext, a terminal escape and a newline."""
    file_name = "[bold]$\\frac{$ 旋律 \x1b[31m\n.mid"
    displayed_name = "[bold]$\\frac{$ 旋律 \\x1b[31m\\n.mid"
    if sys.platform == "win32":  # which forbids backslashes and control characters in names
        file_name = "[bold]$^{$ 旋律.mid"
        displayed_name = file_name
    track_names = ("", "[/]\x1b]0;x\x07 melody")
    piece = make_piece(list_notes(make_random_melody(0)), track_names=track_names)
    save_midi(piece, tmp_path / file_name)

    control_characters = {"\x1b", "\x07"}
    for command in (["inspect"], ["recall"], ["surprise", "-o", "a.png", "-o", "a.csv"]):
        output = cli(*command, file_name).output
        assert displayed_name in output
        assert control_characters.isdisjoint(output)
    assert control_characters.isdisjoint(Path("a.csv").read_text("utf-8"))
