"""The package's layering, its import time, its kernel cache and its wheel."""

import ast
import os
import re
import shutil
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import dtrunp

ROOT = Path(__file__).parents[1]
PACKAGE_DIRECTORY = ROOT / "dtrunp"
# From the top. Packages that share a layer do not import each other.
LAYERS = [
    {"report"},
    {"experiments"},
    {"compose"},
    {"expectation", "retrieval", "evaluation"},
    {"training"},
    {"inference"},
    {"models"},
    {"network", "memory"},
    {"featurization", "viewpoints"},
    {"tokenization"},
    {"nn"},
    {"kernels"},
    {"corpus"},
    {"formats"},
    {"music"},
]
LAYER_INDEX = {package: index for index, packages in enumerate(LAYERS) for package in packages}
PACKAGES_WITHOUT_MUSIC = {"nn", "kernels"}
# The public methods of `Model` create a decoder, which they import inside their bodies.
ALLOWED_UPWARD_IMPORTS = {("models/model.py", "inference")}


def find_imported_packages(source, importing_package):
    """Return the subpackages of dtrunp that `source` imports, in any form and at any depth."""
    module_names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            module_names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), importing_package)
            module_names += [f"{module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(
            ("import_module", "__import__")
        ):
            literal = ast.unparse(node.args[0]).lstrip("f").strip("'")
            module_names.append(resolve_name(re.sub(r"{.*?}", "x", literal), importing_package))
    return {name.split(".")[1] for name in module_names if name.startswith("dtrunp.")}


@pytest.mark.parametrize(
    "source",
    [
        "import dtrunp.report.plots",
        "from dtrunp import report",
        "from dtrunp.report import plots",
        "from .. import report",
        "def f():\n from ..report.plots import piano_roll",
        "importlib.import_module('..report.plots', __package__)",
        "__import__(f'dtrunp.report.{name}')",
    ],
)
def test_import_finder_detects_every_form_of_import(source):
    assert find_imported_packages(source, "dtrunp.music") == {"report"}


def test_imports_point_down_the_layers():
    package_names = {path.parent.name for path in PACKAGE_DIRECTORY.glob("*/__init__.py")}
    assert package_names == set(LAYER_INDEX)
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        relative_path = path.relative_to(PACKAGE_DIRECTORY)
        importer = relative_path.parts[0]
        importer_layer = LAYER_INDEX.get(importer, len(LAYERS))  # top-level modules are lowest
        importing_package = ".".join(["dtrunp", *relative_path.parts[:-1]])
        imported_names = find_imported_packages(path.read_bytes(), importing_package)
        assert not imported_names & set(dir(dtrunp)), f"{path} imports through the public API"
        for imported in imported_names & package_names - {importer}:
            if (relative_path.as_posix(), imported) not in ALLOWED_UPWARD_IMPORTS:
                assert LAYER_INDEX[imported] > importer_layer, f"{path} imports {imported}"
            if importer in PACKAGES_WITHOUT_MUSIC:
                assert imported in PACKAGES_WITHOUT_MUSIC, f"{path} imports {imported}"


def test_test_directories_mirror_the_packages():
    test_directories = {path.parent.name for path in (ROOT / "tests").glob("*/test_*.py")}
    assert test_directories - {"bench"} == {"cli", *LAYER_INDEX}


def test_help_imports_no_slow_library():
    program = (
        "import sys, dtrunp_cli.main; print({'numpy', 'numba', 'rich', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def list_package_files(root):
    paths = root.glob("dtrunp/**/*")
    return {p.relative_to(root) for p in paths if p.suffix in (".py", ".pyi", ".safetensors")}


@pytest.mark.skipif(
    not os.environ.get("DTRUNP_CHECK_WHEEL"), reason="builds a wheel: set DTRUNP_CHECK_WHEEL=1"
)
def test_wheel_is_complete_and_runs_from_a_non_ascii_path(tmp_path, examples):
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    source_directory = shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)
    install_directory = tmp_path / "音楽 library"
    pip_install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps"]
    subprocess.run([*pip_install, "--target", install_directory, source_directory], check=True)
    assert list_package_files(install_directory) == list_package_files(ROOT)

    installed_paths = sorted(install_directory.rglob("*"))
    working_directory = shutil.copytree(examples, tmp_path / "作業 directory")
    environment = os.environ | {"PYTHONPATH": str(install_directory)}
    program = (
        "import dtrunp, dtrunp_cli.main as cli;"
        "assert '音楽' in dtrunp.__file__ and '音楽' in cli.__file__;"
        "cli.main()"
    )
    for arguments in (
        "train --data demo --max-updates 2",
        "generate --primer phrase.mid -o out.mid",
        "recall song.mid",
        "surprise song.mid -o out.csv",
    ):
        command = [sys.executable, "-c", program, *arguments.split()]
        subprocess.run(command, cwd=working_directory, env=environment, check=True)
    assert sorted(install_directory.rglob("*")) == installed_paths, "it wrote to its installation"


def test_second_process_compiles_nothing(examples, tmp_path):
    song = str(examples / "phrase.mid")
    program = (
        "import dtrunp\n"
        "class PrintingProgress(dtrunp.Progress): notice = print\n"
        "progress = PrintingProgress()\n"
        f"dtrunp.train('demo', {str(tmp_path / 'm')!r}, "
        "max_updates=1, force=True, progress=progress)\n"
        f"dtrunp.generate(primer={song!r}, bars=1, progress=progress)\n"
        f"dtrunp.recall({song!r}, progress=progress)\n"
    )
    command = [sys.executable, "-c", program]
    subprocess.run(command, check=True)
    second_output = subprocess.check_output(command, text=True)
    assert "shipped model" in second_output
    assert "compiling" not in second_output
