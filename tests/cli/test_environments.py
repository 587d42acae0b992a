"""Concurrent use, unusual file names and encodings, cluster launchers, and Windows shells."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from dtrunp_cli import output

import dtrunp
from dtrunp.training.ranks import open_communicator

from ..support.midi import make_random_melody, save_midi

CLI_COMMAND = [sys.executable, "-m", "dtrunp_cli"]
CONCURRENCY_SCRIPT = """
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import dtrunp

def compute_bits(_):
    return dtrunp.surprise(sys.argv[1]).bits_per_note()

expected = compute_bits(0)
with ThreadPoolExecutor(3) as threads:
    assert list(threads.map(compute_bits, range(12))) == [expected] * 12
with multiprocessing.get_context("fork").Pool(2) as processes:
    assert processes.map_async(compute_bits, range(4)).get(timeout=100) == [expected] * 4
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("threading_layer", ["default", "workqueue"])
def test_threads_and_forked_processes_give_same_values(examples, threading_layer):
    command = [sys.executable, "-c", CONCURRENCY_SCRIPT, examples / "song.mid"]
    environment = os.environ | {"NUMBA_THREADING_LAYER": threading_layer}
    subprocess.run(command, env=environment, check=True, timeout=300)


def test_concurrent_memorize_with_different_caches_loses_no_songs(tmp_path):
    paths = [
        save_midi(make_random_melody(seed, 300), tmp_path / f"{seed}.mid") for seed in range(30)
    ]
    memory_path = tmp_path / "output" / "memory"
    process_count = 3
    processes = []
    for index in range(process_count):
        environment = dict(os.environ)
        if index > 0:
            environment["DTRUNP_CACHE"] = str(tmp_path / f"cache{index}")
        command = [*CLI_COMMAND, "memorize", *paths[index::process_count], "-o", memory_path]
        processes.append(subprocess.Popen(command, env=environment))

    assert [process.wait() for process in processes] == [0] * process_count
    assert dtrunp.memorize(paths[0], memory_path).songs == 30
    assert list(memory_path.parent.iterdir()) == [memory_path]  # no lock or temporary file remains


def test_characters_outside_stdout_code_page_are_escaped(tmp_path):
    path = save_midi(make_random_melody(0), tmp_path / "旋律.mid")
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    stdout = subprocess.check_output([*CLI_COMMAND, "inspect", path], env=environment)
    assert rb"\u65cb\u5f8b.mid" in stdout


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject such a name")
def test_commands_accept_file_name_that_is_not_utf_8(cli, tmp_path):
    stem = os.fsdecode(b"caf\xe9")
    file_name = f"{stem}.mid"
    save_midi(make_random_melody(0), tmp_path / file_name)

    output_flags = ["-o", "out.mat", "-o", "out.csv", "-o", "out.json", "-o", "out.png"]
    cli("surprise", file_name, *output_flags, "--next", "--sample-rate", 2)
    assert json.loads(Path("out.json").read_bytes())["notes"][0]["file"] == r"caf\udce9.mid"

    cli("memorize", file_name, "-o", "memory")
    recall = cli("recall", file_name, "--memory", "memory", "--cue", 9, "-o", "out.mid", "--plot")
    assert r"Identified caf\udce9.mid" in recall.stdout

    cli("generate", "--primer", file_name, "--bars", 1, "-o", f"{stem}.png")
    assert b"caf\xe9.png" in os.listdir(b".")


def test_output_directory_is_not_probed_with_tempfile(cli, monkeypatch):
    monkeypatch.setattr(tempfile, "_mkstemp_inner", None)
    monkeypatch.setattr(tempfile, "TemporaryFile", None)
    cli("generate", "--bars", 1, "-o", "new/out.mid")
    assert os.listdir("new") == ["out.mid"]


def test_slurm_step_counts_as_mpi_launch_only_with_pmi(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    monkeypatch.setitem(sys.modules, "mpi4py", None)  # makes importing it fail
    assert open_communicator().size == 1
    monkeypatch.setenv("PMIX_RANK", "0")
    with pytest.raises(dtrunp.InputError, match="4 ranks"):
        open_communicator()


def test_resume_ignores_unrelated_file_with_checkpoint_suffix(cli):
    Path("curriculum.resume").write_text("not a checkpoint")
    result = cli("train", "--data", "demo", "--units", 8, "--max-updates", 1, "--resume", "--json")
    assert json.loads(result.stdout)["model"] == "demo-dtru.safetensors"
    assert Path("curriculum.resume").read_text() == "not a checkpoint"


def test_save_take_never_overwrites_its_primer(tmp_path):
    primer = save_midi(make_random_melody(0), tmp_path / "song.mid")
    original_bytes = primer.read_bytes()
    (take,) = dtrunp.generate(primer=primer, bars=1).takes
    with pytest.raises(dtrunp.InputError, match="one of the inputs"):
        dtrunp.save_take(take, primer, force=True)
    assert primer.read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (r"C:\music\a.mid", r"C:\music\a.mid"),
        (r"C:\my music\Bach's (1).mid", '"C:\\my music\\Bach\'s (1).mid"'),
        ("a & b\\", '"a & b"'),
        ("C:\\", "C:\\"),
    ],
)
def test_arguments_are_quoted_for_windows_shells(monkeypatch, argument, expected):
    monkeypatch.setattr(output, "sys", SimpleNamespace(platform="win32"))
    assert output.quote_shell_argument(argument) == expected
