import pytest


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    """An empty cache for this test alone, with no local data sets."""
    monkeypatch.setenv("DTRUNP_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("DTRUNP_DATA", raising=False)
    return tmp_path / "cache"
