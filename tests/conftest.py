import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

# Set before dtrunp is imported, so that tests leave the user's cache alone.
os.environ.setdefault("DTRUNP_CACHE", str(Path(__file__).parents[1] / ".pytest_cache" / "dtrunp"))
os.environ["GOMP_SPINCOUNT"] = "0"  # spinning threads would starve the other test process

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Otherwise examples borrow constants from whichever modules are loaded, and vary between runs.
providers._get_local_constants = providers.Constants


@pytest.fixture(scope="session")
def data():
    """A function from a name to that directory of real data."""

    def get_data_directory(name):
        if not os.environ.get("DTRUNP_DATA"):
            pytest.skip("needs real data: set DTRUNP_DATA")
        path = Path(os.environ["DTRUNP_DATA"], name)
        if not path.exists():
            pytest.skip(f"needs {name} under DTRUNP_DATA")
        return path

    return get_data_directory


@pytest.fixture(scope="session")
def examples(tmp_path_factory):
    """song.mid, phrase.mid and songs/. Tests only read them."""
    from dtrunp.corpus.demo import write_examples

    directory = tmp_path_factory.mktemp("examples")
    write_examples(directory)
    return directory


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    import dtrunp

    path = tmp_path_factory.mktemp("model") / "small.safetensors"
    return dtrunp.train("demo", path, units=24, max_updates=60, batch=8, rate=0.01).model


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """A function that runs a command in an empty directory, and asserts its exit `status`."""
    from click.testing import CliRunner
    from dtrunp_cli.main import main

    monkeypatch.chdir(tmp_path)

    def run_command(*args, status=0):
        result = CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run_command
