"""Named data sets: downloading from a local server, unpacking, and piano rolls."""

import hashlib
import http.server
import json
import re
import shutil
import threading
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pytest

from dtrunp import InputError
from dtrunp.corpus.corpus import SPLITS
from dtrunp.corpus.datasets import DOWNLOADS, load_corpus
from dtrunp.corpus.download import Download, fetch_file
from dtrunp.corpus.read_options import ReadOptions
from dtrunp.experiments.rolls import compute_independent_keys_loss
from dtrunp.progress import NoticeLog

from ..support.midi import make_random_melody, save_midi


class Server(NamedTuple):
    directory: Path
    url: str

    def describe_download(self, file_name, url_names):
        """Return a download with the hash of `file_name`, and a URL for each of `url_names`."""
        sha256 = hashlib.sha256((self.directory / file_name).read_bytes()).hexdigest()
        urls = tuple(f"{self.url}/{name}" for name in url_names)
        return Download(f"archives/{file_name}", sha256, urls)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    directory = tmp_path / "site"
    directory.mkdir()
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        yield Server(directory, f"http://127.0.0.1:{http_server.server_port}")
        http_server.shutdown()


def test_download_is_verified_falls_back_and_is_cached(server, cache_directory):
    (server.directory / "good").write_text("right")
    (server.directory / "bad").write_text("wrong")
    message = f"{server.url}/bad .not the expected.*{re.escape(str(cache_directory))}.*`data` demo"
    with pytest.raises(InputError, match=message):
        fetch_file(server.describe_download("good", ["missing", "bad"]))
    download = server.describe_download("good", ["missing", "bad", "good"])
    assert fetch_file(download).read_text() == "right"
    (server.directory / "good").unlink()
    assert fetch_file(download).read_text() == "right"


def test_zipped_dataset_is_unpacked_without_notices(server, cache_directory, tmp_path, monkeypatch):
    for seed, split in enumerate(SPLITS):
        save_midi(make_random_melody(seed), tmp_path / "zip" / "Set" / split / "a.mid")
    (tmp_path / "zip" / "Set" / "README.txt").touch()
    shutil.make_archive(server.directory / "Set", "zip", tmp_path / "zip")
    monkeypatch.setitem(DOWNLOADS, "piano-midi", server.describe_download("Set.zip", ["Set.zip"]))
    log = NoticeLog()
    corpus = load_corpus("piano-midi", ReadOptions(), log)
    for split in SPLITS:
        assert [Path(entry.name).parent.name for entry in corpus.get_split(split)] == [split]
    assert log.notices == []


def test_chorale_frames_are_merged_into_notes(server, cache_directory, monkeypatch):
    frames = [[72, 67, 64, 48], [72, 67, 64, 48], [74, 67, -1, 48]]
    (server.directory / "jsb").write_text(json.dumps({split: [frames] for split in SPLITS}))
    monkeypatch.setitem(DOWNLOADS, "jsb", server.describe_download("jsb", ["jsb"]))
    score = load_corpus("jsb", ReadOptions(), NoticeLog()).test[0].load_score()
    assert score.pitch.tolist() == [48, 64, 67, 72, 74]
    assert score.duration.tolist() == [36, 24, 36, 24, 12]


@pytest.mark.parametrize(
    ("name", "expected_nats"),
    [("piano-midi-roll", 11.05), ("nottingham-roll", 10.26), ("jsb-roll", 11.09)],
)
def test_independent_key_baseline_has_expected_loss_on_rolls(data, name, expected_nats):
    data("piano-rolls")
    corpus = load_corpus(name, ReadOptions(), NoticeLog())
    assert compute_independent_keys_loss(corpus) == pytest.approx(expected_nats, abs=0.03)


def test_invalid_roll_file_is_rejected(tmp_path):
    (tmp_path / "x.mat").write_text("hello")
    with pytest.raises(InputError, match="not a benchmark roll"):
        load_corpus(tmp_path / "x.mat", ReadOptions(), NoticeLog())
