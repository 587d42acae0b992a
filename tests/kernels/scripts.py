"""Running Python scripts in new processes, which start with nothing compiled or imported."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import dtrunp

PACKAGE_DIRECTORY = Path(dtrunp.__file__).parent

# Prepended to a script, this makes it print "compiling" whenever Numba compiles a function.
REPORT_COMPILATION = """
from numba.core import event
class PrintingListener(event.Listener):
    def on_start(self, _):
        print("compiling")
    def on_end(self, _):
        pass
event.register("numba:compile", PrintingListener())
"""


def start_script(script, *args, cache_directory, working_directory=None, stock_mode=False):
    """Start `script` with its output captured. Packages in `working_directory` take precedence."""
    environment = os.environ | {
        "DTRUNP_CACHE": str(cache_directory),
        "DTRUNP_STOCK_NUMBA": "1" if stock_mode else "0",
    }
    return subprocess.Popen(
        [sys.executable, "-B", "-c", script, *args],
        cwd=working_directory,
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
    )


def read_output(process):
    """Wait for `process` to succeed, and return the words that it printed."""
    output, _ = process.communicate()
    assert process.returncode == 0
    return output.split()


def run_script(script, *args, **options):
    """Run `script` as `start_script` does, and return the words that it printed."""
    return read_output(start_script(script, *args, **options))


def copy_package(directory):
    """Copy dtrunp's source into `directory`, and return the path of the copy."""
    ignore = shutil.ignore_patterns("__pycache__", "*.safetensors")
    return shutil.copytree(PACKAGE_DIRECTORY, directory / "dtrunp", ignore=ignore)
