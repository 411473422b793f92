"""The labeled boxes of CUHK03, in the 767/700 protocol of Zhong et al. (2017)."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from resight.data.assemble import assemble_crops
from resight.data.benchmarks.cache import extract_to_cache
from resight.data.benchmarks.matlab import open_mat_file, wrap_annotation_errors
from resight.data.benchmarks.names import FileNameFormat, parse_file_names
from resight.data.crops import SPLITS, Crops
from resight.data.image_directory import list_image_names
from resight.errors import DataError
from resight.extras import require_extra

PROTOCOL_FILE_NAME = "cuhk03_new_protocol_config_labeled.mat"
_NAME_FORMAT = FileNameFormat(r"(?P<camera_pair>\d+)_(?P<person_id>\d{3})_(?P<camera>\d)_\d+", "1_801_1_03.png")
_SHOTS_PER_CAMERA = 5


def read_cuhk03(root: Path) -> Crops:
    """Read CUHK03. If `root` has no images_labeled directory, the images are extracted to the cache."""
    protocol_path = root / PROTOCOL_FILE_NAME
    with open_mat_file(protocol_path) as variables:
        file_names = [str(cell.item()) for cell in variables["filelist"].flat]
        records = [
            (split, file_names[int(one_based_index) - 1])
            for split, split_name in enumerate(SPLITS)
            for one_based_index in variables[f"{split_name}_idx"].flat
        ]
    table = parse_file_names(protocol_path, pd.DataFrame(sorted(records), columns=["split", "path"]), _NAME_FORMAT)
    image_directory = _find_or_extract_images(root)
    return assemble_crops(
        root,
        paths=[(image_directory / name).as_posix() for name in table["path"]],
        splits=table["split"],
        cameras=table["camera"],
        # The protocol's labels define the same identities, but training subsets are ordered by (pair, person).
        identities=table["camera_pair"] * 1000 + table["person_id"],
    )


def _find_or_extract_images(root: Path) -> Path:
    """Return the image directory: relative to `root`, or absolute if it is in the cache."""
    for directory in (Path("images_labeled"), Path("cuhk03_release/images_labeled")):
        if list_image_names(root / directory):
            return directory
    for mat_path in (root / "cuhk03_release/cuhk-03.mat", root / "cuhk-03.mat"):
        if mat_path.is_file():
            return extract_to_cache("cuhk03-labeled", [mat_path], partial(_extract_images, mat_path))
    raise DataError(f"{root}: cuhk03_release/cuhk-03.mat is missing. Extract the CUHK03 archive to this directory.")


def _extract_images(mat_path: Path, output_directory: Path) -> None:
    from PIL import Image

    for file_name, image in _iterate_labeled_images(mat_path):
        Image.fromarray(image).save(output_directory / file_name, compress_level=1)


def _iterate_labeled_images(mat_path: Path) -> Iterator[tuple[str, NDArray]]:
    require_extra("cuhk03")
    import h5py

    # MATLAB arrays are column-major, so h5py returns them transposed.
    with wrap_annotation_errors(mat_path), h5py.File(mat_path, "r") as mat_file:
        for camera_pair, pair_reference in enumerate(mat_file["labeled"][()].flat, 1):
            for (person_index, shot_index), image_reference in np.ndenumerate(mat_file[pair_reference][()].T):
                image = mat_file[image_reference][()].T
                if image.ndim == 3 and image.size:
                    camera = shot_index // _SHOTS_PER_CAMERA + 1
                    yield f"{camera_pair}_{person_index + 1:03d}_{camera}_{shot_index + 1:02d}.png", image
