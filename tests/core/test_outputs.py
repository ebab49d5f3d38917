import subprocess
import sys

import pytest

from secondsight import InputError
from secondsight.core import outputs
from secondsight.core.outputs import (
    create_numbered_file,
    create_output_directory,
    reserve_directory,
    reserve_file,
    write_missing_files,
)

HOLD_RESERVATION = """
import pathlib, sys
from secondsight.core.outputs import reserve_file
with reserve_file(pathlib.Path(sys.argv[1])):
    print("reserved", flush=True)
    sys.stdin.read()
"""


def test_reserve_file_excludes_another_process_until_it_is_killed(tmp_path):
    path = tmp_path / "trials.csv"
    command = [sys.executable, "-c", HOLD_RESERVATION, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline().strip() == b"reserved"
        with pytest.raises(InputError, match="in use by another"), reserve_file(path):
            pass
        holder.kill()
    with reserve_file(path):
        path.write_text("result")
    assert list(tmp_path.iterdir()) == [path]


def test_reserve_file_removes_only_created_directories_on_failure(tmp_path):
    (tmp_path / "existing").mkdir()
    with pytest.raises(KeyboardInterrupt), reserve_file(tmp_path / "existing/a/b/out.csv"):
        raise KeyboardInterrupt
    assert list(tmp_path.rglob("*")) == [tmp_path / "existing"]


def test_write_missing_files_rolls_back_and_keeps_existing_files(tmp_path, monkeypatch):
    def write_until_full(path, contents):
        if path.name == "last":
            raise OSError("disk full")
        path.write_bytes(contents)

    monkeypatch.setattr(outputs, "write_atomically", write_until_full)
    (tmp_path / "existing").write_bytes(b"old")
    with pytest.raises(OSError, match="disk full"):
        write_missing_files(tmp_path, dict.fromkeys(["existing", "new", "last"], b"new"))
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"existing": b"old"}


def test_create_output_directory_never_reuses_a_directory(tmp_path):
    root = tmp_path / "runs"
    assert [create_output_directory(None, default_root=root).name for _ in range(2)] == ["1", "2"]
    with pytest.raises(InputError, match="in use"):
        create_output_directory(tmp_path, default_root=root)


def test_create_numbered_file_skips_existing_numbers(tmp_path):
    (tmp_path / "scene-2.json").touch()
    assert create_numbered_file(tmp_path, "scene", ".json").name == "scene-3.json"


def test_reserve_directory_removes_unused_directories(tmp_path):
    with reserve_directory(None, default_root=tmp_path / "runs") as directory:
        assert directory == tmp_path / "runs" / "1"
    assert not any(tmp_path.iterdir())
