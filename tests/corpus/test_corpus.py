"""Finding a directory's files, and splitting them."""

from contextlib import suppress
from pathlib import Path

import pytest

from dtrunp import InputError
from dtrunp.corpus.corpus import SPLITS
from dtrunp.corpus.datasets import load_corpus
from dtrunp.corpus.read_options import ReadOptions
from dtrunp.progress import IgnoredFilesNotice, NoticeLog

from ..support.midi import make_random_melody, save_midi, shift_piece


def load_splits_by_name(directory):
    corpus = load_corpus(directory, ReadOptions(), NoticeLog())
    return {entry.name: split for split in SPLITS for entry in getattr(corpus, split)}


def test_directory_is_searched_recursively_and_bad_files_are_named(tmp_path):
    for seed, name in enumerate(["a.MID", "deep/er/b.midi", "c.Kar", "d.rmi", "e.txt", "._a.mid"]):
        save_midi(make_random_melody(seed), tmp_path / name)
    (tmp_path / "a.pdf").touch()
    (tmp_path / "deep" / "b.PDF").touch()
    (tmp_path / "page.mid").write_text("<html>")
    with suppress(OSError):  # on Windows, few users may create symbolic links
        (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    log = NoticeLog()
    entries = load_corpus(tmp_path, ReadOptions(), log).get_split("all")
    names = sorted(Path(entry.name).name for entry in entries)
    assert names == ["a.MID", "b.midi", "c.Kar", "d.rmi"]
    assert log.notices == [
        "ignored 3 file(s) of other kinds (2 .pdf, 1 .txt)",
        f"skipped {tmp_path / 'page.mid'}: not a MIDI file",
    ]
    assert isinstance(log.notices[0], IgnoredFilesNotice)


def test_directory_without_usable_files_is_rejected(tmp_path):
    with pytest.raises(InputError, match="files found"):
        load_splits_by_name(tmp_path)
    (tmp_path / "a.mid").touch()
    (tmp_path / "b.mid").touch()
    with pytest.raises(InputError, match="none of the 2"):
        load_splits_by_name(tmp_path)


@pytest.mark.parametrize("first_seed", range(0, 60, 3))
def test_small_corpus_fills_train_then_valid_then_test(tmp_path, first_seed):
    for index, expected_sizes in enumerate([(1, 0, 0), (1, 1, 0), (1, 1, 1)]):
        save_midi(make_random_melody(first_seed + index), tmp_path / f"{index}.mid")
        corpus = load_corpus(tmp_path, ReadOptions(), NoticeLog())
        assert (len(corpus.train), len(corpus.valid), len(corpus.test)) == expected_sizes


def test_splits_are_stable_and_keep_transposed_copies_together(tmp_path):
    for seed in range(60):
        save_midi(make_random_melody(seed), tmp_path / f"{seed}.mid")
    splits_before = load_splits_by_name(tmp_path)
    for seed in range(60):
        save_midi(shift_piece(make_random_melody(seed), 3, 4), tmp_path / f"{seed}.mid.copy.mid")
        save_midi(make_random_melody(100 + seed), tmp_path / f"new{seed}.mid")
    splits_after = load_splits_by_name(tmp_path)
    assert set(splits_before.values()) == {"train", "valid", "test"}
    for name, split in splits_before.items():
        assert splits_after[name] == splits_after[f"{name}.copy.mid"] == split


def test_split_subdirectories_are_used(tmp_path):
    expected = {}
    for seed, split in enumerate(["train", "train", "valid", "test"]):
        path = save_midi(make_random_melody(seed), tmp_path / split / f"{seed}.mid")
        expected[str(path)] = split
    assert load_splits_by_name(tmp_path) == expected


def test_test_subdirectory_is_held_out_without_train_subdirectory(tmp_path):
    for seed in range(12):
        save_midi(make_random_melody(seed), tmp_path / ("Test", "songs")[seed % 2] / f"{seed}.mid")
    splits = load_splits_by_name(tmp_path)
    assert len(splits) == 12
    for name, split in splits.items():
        assert (Path(name).parent.name == "Test") == (split == "test")
