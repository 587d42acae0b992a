"""A command's outputs are replaced together, and never replace a file that appeared meanwhile."""

import errno
import itertools
import json
import os
import shutil
from pathlib import Path

import pytest

import dtrunp
from dtrunp import files

from ..training.small_run import SMALL_OPTIONS, CallAtUpdate

GENERATE = "generate --bars 1 --candidates 1"
SURPRISE = "surprise song.mid --method ppm"
# Each command writes several files, whose contents depend on the option after it.
COMMANDS = [
    (f"{GENERATE} --count 3 -o take.mid", "--temperature 2"),
    (f"{SURPRISE} --next -o a.csv -o a.json", "--order 1"),
    (f"{SURPRISE} --corpus songs --save-model m.safetensors -o a.csv", "--order 1"),
    ("recall song.mid --epochs 1 -o a.mid --plot a.png", "--max-order 2"),
]


@pytest.fixture(autouse=True)
def copy_examples(examples, tmp_path):
    shutil.copytree(examples, tmp_path, dirs_exist_ok=True)


def read_files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def fail_at_call(function, failing_call_number):
    """Return a version of `function` that reports a full disk at one of its calls."""
    call_numbers = itertools.count(1)

    def call_or_fail(*args, **keywords):
        if next(call_numbers) == failing_call_number:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return function(*args, **keywords)

    return call_or_fail


@pytest.mark.parametrize(("command", "other_option"), COMMANDS)
@pytest.mark.parametrize("function_name", ["fsync", "replace"])
def test_failure_at_a_later_file_changes_no_file(
    cli, monkeypatch, command, other_option, function_name
):
    cli(*command.split())
    original_files = read_files()
    monkeypatch.setattr(os, function_name, fail_at_call(getattr(os, function_name), 2))
    result = cli(*command.split(), *other_option.split(), "--force", status=1)
    assert "No space left" in result.stderr
    assert read_files() == original_files


@pytest.mark.parametrize(
    ("first_command", "second_command", "stale_names"),
    [
        (f"{GENERATE} --count 3 -o t.mid", f"{GENERATE} --count 2 -o t.mid", "t-3.mid"),
        (f"{GENERATE} --count 2 -o t.mid", f"{GENERATE} -o t.mid", "t-1.mid, t-2.mid"),
        (f"{GENERATE} -o t.mid -o t.wav", f"{GENERATE} -o t.mid", "t.wav"),
        (f"{SURPRISE} --next -o a.csv", f"{SURPRISE} -o a.csv", "a.next.csv"),
        (f"{SURPRISE} --sample-rate 9 -o a.dat", f"{SURPRISE} -o a.dat", "a.dat.impulses.csv"),
    ],
)
def test_stale_files_are_named_and_kept(cli, first_command, second_command, stale_names):
    assert "stale" not in cli(*first_command.split()).stderr
    assert "stale" not in cli(*first_command.split(), "--force").stderr
    original_files = read_files()
    result = cli(*second_command.split(), "--force", "--json")
    notice = json.loads(result.stdout)["notices"][-1]
    assert notice.endswith(f"stale: {stale_names}")
    assert notice in result.stderr
    for name in stale_names.split(", "):
        assert Path(name).read_bytes() == original_files[name]


def test_input_is_not_reported_as_stale(cli):
    shutil.copy("phrase.mid", "take-1.mid")
    assert "stale" not in cli(*GENERATE.split(), "--primer", "take-1.mid", "-o", "take.mid").stderr


def test_save_surprise_adds_stale_files_to_the_notices(tmp_path):
    (tmp_path / "a.next.csv").write_text("from an earlier run")
    result = dtrunp.surprise(tmp_path / "song.mid", method="ppm")
    dtrunp.save_surprise(result, tmp_path / "a.csv")
    assert result.notices[-1].endswith("a.next.csv")


class CreateFileWhileReading(dtrunp.Progress):
    def __init__(self, path):
        self.path = path

    def advance(self, task, done, total, detail=""):
        self.path.write_text("another program's")


@pytest.mark.parametrize("writer", ["save_model", "memorize", "train"])
def test_file_that_appears_during_the_call_is_not_replaced(tmp_path, writer):
    path = tmp_path / "output.safetensors"
    progress = CreateFileWhileReading(path)
    with pytest.raises(dtrunp.InputError, match=r"output\.safetensors exists now"):
        if writer == "save_model":
            dtrunp.surprise(
                corpus=tmp_path / "songs", method="ppm", save_model=path, progress=progress
            )
        elif writer == "memorize":
            dtrunp.memorize(tmp_path / "songs", path, progress=progress)
        else:
            progress = CallAtUpdate(1, lambda: path.write_text("another program's"))
            dtrunp.train("demo", path, progress=progress, **SMALL_OPTIONS)
    assert path.read_text() == "another program's"


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_set_is_rolled_back_if_a_later_name_is_taken(tmp_path, monkeypatch, has_hard_links):
    def refuse_link(*args, **keywords):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    if not has_hard_links:
        monkeypatch.setattr(os, "link", refuse_link)
    monkeypatch.chdir(tmp_path)
    Path("old").write_text("old")
    expected_files = read_files() | {"taken": b"another program's"}
    with pytest.raises(dtrunp.InputError, match="taken exists now"), files.group_outputs():
        files.write_atomically(Path("old"), b"new")
        files.write_atomically(Path("new"), b"new", overwrite=False)
        files.write_atomically(Path("taken"), b"new", overwrite=False)
        Path("taken").write_text("another program's")
    assert read_files() == expected_files
