import itertools
import os

import pytest

from dtrunp import InputError
from dtrunp.files import (
    FileLockedError,
    check_output_path,
    iter_numbered_paths,
    lock_file,
    write_atomically,
)


@pytest.mark.parametrize(
    "content",
    [b"abc", [b"a", b"bc"], lambda stream: stream.write(b"abc")],
    ids=["bytes", "chunks", "function"],
)
def test_write_atomically_accepts_each_content_type(tmp_path, content):
    write_atomically(tmp_path / "output", content)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"output": b"abc"}


def test_interrupted_write_keeps_old_file_and_leaves_no_temporary_file(tmp_path):
    def write_then_interrupt(stream):
        stream.write(b"partial")
        raise KeyboardInterrupt

    (tmp_path / "output").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        write_atomically(tmp_path / "output", write_then_interrupt)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"output": b"old"}


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links and permission bits")
def test_write_atomically_follows_link_and_keeps_permissions(tmp_path):
    target = tmp_path / "target"
    target.touch(0o600)
    (tmp_path / "link").symlink_to(target)
    write_atomically(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink()
    assert target.read_bytes() == b"new"
    assert target.stat().st_mode & 0o777 == 0o600


def test_check_output_path_checks_suffix_and_existence(tmp_path):
    path = tmp_path / "new directory" / "a.MID"
    assert check_output_path(str(path), overwrite=False, suffixes=[".mid"]) == path
    path.touch()
    assert check_output_path(path, overwrite=True) == path
    with pytest.raises(InputError, match="exists"):
        check_output_path(path, overwrite=False)
    with pytest.raises(InputError, match=r"must end in \.wav"):
        check_output_path(path, overwrite=True, suffixes=[".wav"])
    with pytest.raises(InputError, match="not a plain file"):
        check_output_path(tmp_path, overwrite=True)


def test_lock_file_excludes_second_holder_and_cleans_up(tmp_path):
    path = tmp_path / "model"
    with lock_file(path), pytest.raises(FileLockedError, match="another run"), lock_file(path):
        pass
    with lock_file(path):
        assert (tmp_path / ".model.lock").exists()
    assert not list(tmp_path.iterdir())


def test_numbered_paths_start_without_number():
    paths = itertools.islice(iter_numbered_paths("out", ".mid"), 3)
    assert [str(path) for path in paths] == ["out.mid", "out-2.mid", "out-3.mid"]
