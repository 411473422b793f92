"""Reports with thumbnails of crops. They are written only on request, and never into a model directory."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from resight.data.crops import UNKNOWN, Crops
from resight.data.images import encode_thumbnail, open_image
from resight.errors import InputError, Parameter
from resight.files import check_output_file
from resight.models.format import CARD_FILE_NAME
from resight.report.page import encode_data_url, render_template

_MAX_GROUP_COUNT = 24
_MAX_THUMBNAILS_PER_GROUP = 14


class Thumbnail(NamedTuple):
    """A crop for display.

    Attributes:
        url: The JPEG image, as a `data:` URL.
        title: The crop's path and camera.
    """

    url: str
    title: str


def load_thumbnail(crops: Crops, crop_index: int) -> Thumbnail:
    """Read one crop's image and encode it as a thumbnail."""
    camera = crops.cameras[crop_index]
    camera_name = "unknown" if camera == UNKNOWN else crops.camera_names[camera]
    jpeg_bytes = encode_thumbnail(open_image(crops.get_image_path(crop_index)))
    return Thumbnail(encode_data_url(jpeg_bytes, "jpeg"), f"{crops.paths[crop_index]}, camera {camera_name}")


def check_report_file(output_path: Path, *input_paths: Path) -> None:
    """Validate the path of a report before any work starts.

    Raises:
        InputError: `output_path` fails `check_output_file`, or is inside a model directory.
    """
    check_output_file(output_path, *input_paths)
    for directory in output_path.resolve().parents:
        if (directory / CARD_FILE_NAME).is_file():
            raise InputError(
                t"{output_path} is inside the model {directory}, which must stay unmodified and free of images; "
                t"choose another {Parameter('report')} path"
            )


def sample_evenly(values: NDArray, max_count: int) -> NDArray:
    """Return at most `max_count` evenly spaced elements of `values`, in order."""
    return values[np.linspace(0, len(values) - 1, min(max_count, len(values))).round().astype(int)]


def render_groups_report(crops: Crops, labels: NDArray) -> str:
    """Return an HTML page with thumbnails of sample groups, from the largest to the smallest.

    Args:
        crops: The N crops.
        labels: (N,) cluster labels or person ids. Negative labels are omitted.
    """
    unique_labels, group_sizes = np.unique(labels[labels >= 0], return_counts=True)
    groups = []
    for label in sample_evenly(unique_labels[np.argsort(-group_sizes, kind="stable")], _MAX_GROUP_COUNT):
        crop_indices = np.flatnonzero(labels == label)
        crop_indices = crop_indices[np.lexsort([crops.cameras[crop_indices], crops.times[crop_indices]])]
        sample_indices = sample_evenly(crop_indices, _MAX_THUMBNAILS_PER_GROUP)
        groups.append(
            {
                "label": label,
                "crop_count": len(crop_indices),
                "camera_count": len(np.setdiff1d(crops.cameras[crop_indices], [UNKNOWN])),
                "thumbnails": [load_thumbnail(crops, index) for index in sample_indices],
            }
        )
    return render_template("groups.html", site=crops.site, groups=groups, group_count=len(unique_labels))
