"""The directory that holds a run's lock and checkpoint until its model is complete."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout

from resight.errors import InputError, Parameter
from resight.files import check_output_file, write_bytes
from resight.models.format import CARD_FILE_NAME

_OUT = Parameter("out")


class RunDirectory:
    """The directory OUT.partial. The model directory OUT is created by one rename when the run completes.

    Attributes:
        output_directory: OUT, resolved.
        fingerprint: Identifies the run's data and settings.
        path: OUT.partial.
    """

    def __init__(self, output_directory: Path, fingerprint: str) -> None:
        self.output_directory = output_directory.resolve()
        self.fingerprint = fingerprint
        self.path = self.output_directory.parent / f"{self.output_directory.name}.partial"
        self._checkpoint_path = self.path / "state.safetensors"
        self._fingerprint_path = self.path / "run.txt"
        self._lock = FileLock(self.path / "run.lock", timeout=0)

    def is_complete(self) -> bool:
        """Return whether the output directory already contains the model of this run.

        Raises:
            InputError: The output path contains anything else.
        """
        directory = self.output_directory
        if not directory.exists() or (directory.is_dir() and not any(directory.iterdir())):
            return False
        try:
            stored_fingerprint = json.loads((directory / CARD_FILE_NAME).read_bytes())["run"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(t"{directory} exists and is not a model; choose another {_OUT}") from error
        if stored_fingerprint != self.fingerprint:
            raise InputError(
                t"{directory} contains a finished model from other data or settings; "
                t"choose another {_OUT}, or remove the directory"
            )
        return True

    def open(self) -> bytes | None:
        """Create and lock the directory.

        Returns:
            The checkpoint of an interrupted run with the same fingerprint, or None.

        Raises:
            InputError: The path is locked, or contains unrelated files or the checkpoint of another run.
        """
        is_occupied = self.path.exists() and (self.path.is_file() or any(self.path.iterdir()))
        if is_occupied and not self._fingerprint_path.exists():
            raise InputError(t"{self.path} exists and is not a run directory; move it, or choose another {_OUT}")
        check_output_file(self._fingerprint_path)
        if not self._fingerprint_path.exists():
            write_bytes(self._fingerprint_path, self.fingerprint.encode())
        try:
            self._lock.acquire()
        except Timeout as error:
            raise InputError(
                t"another run is writing {self.output_directory}; wait until it ends, or choose another {_OUT}"
            ) from error
        if self._checkpoint_path.exists() and self._fingerprint_path.read_text() != self.fingerprint:
            raise InputError(
                t"{self.path} contains an unfinished run with other data or settings; repeat that run's "
                t"command to finish it, remove the directory, or choose another {_OUT}"
            )
        write_bytes(self._fingerprint_path, self.fingerprint.encode())
        return self._checkpoint_path.read_bytes() if self._checkpoint_path.exists() else None

    def save_checkpoint(self, checkpoint: bytes) -> None:
        """Replace the checkpoint atomically."""
        write_bytes(self._checkpoint_path, checkpoint)

    def publish_model(self, write_model: Callable[[Path], None]) -> None:
        """Call `write_model` with a staging directory, rename that to the output, and delete the checkpoint."""
        staging_directory = self.path / "model"
        shutil.rmtree(staging_directory, ignore_errors=True)
        write_model(staging_directory)
        if self.output_directory.exists():
            self.output_directory.rmdir()
        staging_directory.rename(self.output_directory)
        self._checkpoint_path.unlink(missing_ok=True)

    def close(self) -> None:
        """Release the lock if it is held, and then remove the directory unless it contains a checkpoint."""
        if self._lock.is_locked:
            self._lock.release()
            if not self._checkpoint_path.exists():
                shutil.rmtree(self.path)
