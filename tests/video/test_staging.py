import errno
import subprocess
import sys
from pathlib import Path

import pytest

from resight.errors import StorageError
from resight.video.staging import create_staging_directory

STAGING_PROGRAM = """
import pathlib, sys
from resight.video.staging import create_staging_directory
with create_staging_directory(pathlib.Path(sys.argv[1])) as directory:
    (directory / "1_000001.jpg").touch()
    print(directory, flush=True)
    input()
"""


def test_crop_removes_staging_directory_only_after_its_process_is_killed(run_crop, tmp_path):
    command = [sys.executable, "-c", STAGING_PROGRAM, tmp_path / "site"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        staging_directory = Path(process.stdout.readline().strip())
        run_crop()
        assert (staging_directory / "1_000001.jpg").exists()
        process.kill()
    (tmp_path / "site" / ".partial-unlocked").mkdir()
    run_crop()
    assert {path.name for path in (tmp_path / "site").iterdir()} <= {"door", "crops.csv", ".crops.lock"}


def test_crop_preserves_staging_directory_of_same_process(run_crop, tmp_path):
    with create_staging_directory(tmp_path / "site") as staging_directory:
        run_crop()
        assert staging_directory.is_dir()


def test_crop_removes_unlisted_images_of_its_clip(run_crop, tmp_path):
    unlisted_path = (tmp_path / "site" / run_crop()["path"][0]).with_name("9_000001.jpg")
    unlisted_path.touch()
    run_crop()
    assert not unlisted_path.exists()


@pytest.mark.parametrize("failing_function", ["pathlib.Path.write_bytes", "os.fsync"])  # an image; the table
def test_full_disk_names_directory_and_leaves_no_images(run_crop, tmp_path, monkeypatch, failing_function):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(failing_function, raise_disk_full)
    with pytest.raises(StorageError, match="No space left") as error:
        run_crop()
    assert str(tmp_path / "site") in str(error.value)
    assert not list(tmp_path.rglob("*.jpg"))
