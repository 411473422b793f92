"""The tracker's boxes with person ids, as MOTChallenge and AI City files."""

from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from resight.data.crops import Crops
from resight.errors import InputError, Parameter, ParameterError
from resight.video.clip_store import (
    assign_camera_numbers,
    format_aicity_file,
    format_mot_files,
    get_clip_track_indices,
    get_mot_file_names,
)

_MARKER_FILE_NAME = ".resight-link"  # marks a directory whose result files may be replaced


def check_replaceable(paths: list[Path], marker_name: str, parameter: str) -> None:
    """Raise InputError, naming `parameter`, if one of `paths` exists in a directory without the file `marker_name`."""
    for path in paths:
        if path.exists() and not path.with_name(marker_name).exists():
            raise InputError(
                t"{path} would be replaced, and may be a tracker's output or a source video; choose another "
                t"{Parameter(parameter)}"
            )


class TrackExporter:
    """Validates the requested exports before any work starts, and formats them afterwards.

    Args:
        crops: Rows that `crop` wrote, unless neither export is requested.
        mot_directory: For one result file per clip, or None.
        aicity_path: For one file with all clips, or None.
        first_frame: The number of the first frame in the AI City file.

    Attributes:
        output_paths: The result files that will be written.
        summary: `camera_numbers` of the AI City file, if there is one.
    """

    def __init__(
        self, crops: Crops, mot_directory: str | Path | None, aicity_path: str | Path | None, first_frame: int
    ) -> None:
        if first_frame not in (0, 1):
            raise ParameterError("first_frame", first_frame, expected="0 or 1")
        self._crops = crops
        self._first_frame = first_frame
        self._clips = get_clip_track_indices(crops) if mot_directory or aicity_path else {}
        self._aicity_path = Path(aicity_path) if aicity_path else None
        self._mot_paths = (
            [Path(mot_directory, name) for name in get_mot_file_names(self._clips)] if mot_directory else []
        )
        check_replaceable(self._mot_paths, _MARKER_FILE_NAME, "mot")
        self.output_paths = list(self._mot_paths)
        self.summary: dict[str, Any] = {}
        if self._aicity_path:
            self.output_paths.append(self._aicity_path)
            self.summary["camera_numbers"] = assign_camera_numbers(crops, self._clips)

    def format_files(self, person_ids: NDArray) -> dict[Path, bytes]:
        """Return the content of each file, in writing order, given the (N,) ids of the crops."""
        files = {}
        if self._mot_paths:
            files[self._mot_paths[0].with_name(_MARKER_FILE_NAME)] = b""
            files |= zip(self._mot_paths, format_mot_files(self._clips, person_ids), strict=True)
        if self._aicity_path:
            files[self._aicity_path] = format_aicity_file(self._crops, self._clips, person_ids, self._first_frame)
        return files
