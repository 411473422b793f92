"""Datasets whose subdirectories are named for splits, such as train, query and gallery."""

import re
from pathlib import Path

from resight.data.assemble import GALLERY, QUERY, TRAIN
from resight.data.benchmarks.market import has_market_names, read_market_directories
from resight.data.crops import Crops
from resight.data.image_directory import list_image_names, list_image_paths, list_subdirectories
from resight.errors import DataError

_SPLIT_NAME_PATTERN = re.compile(
    r"(?:(?:images?|bounding_box)[_-])?"
    r"(?P<name>train(?:ing|val)?|val(?:id|idation)?|test(?:ing)?|query|queries|probe|gallery)"
    r"(?:[_ -]?(?:set|all|data|images))?",
    re.IGNORECASE,
)
_SPLITS_BY_NAME = {
    **dict.fromkeys(("train", "training", "trainval"), TRAIN),
    **dict.fromkeys(("query", "queries", "probe"), QUERY),
    **dict.fromkeys(("gallery", "test", "testing"), GALLERY),
}


def has_split_directories(root: Path) -> bool:
    """Return whether the subdirectories of `root` are splits instead of cameras."""
    subdirectories = list_subdirectories(root)
    split_directories = [path for path in subdirectories if _parse_split_name(path) and list_image_paths(path)]
    if len(split_directories) != 1:
        return bool(split_directories)
    # One camera may be named gallery or train, so a single name needs more evidence.
    (directory,) = split_directories
    if len(subdirectories) == 1 and list_subdirectories(directory):
        return True
    return has_market_names(list_image_paths(directory))


def read_split_directories(root: Path) -> Crops:
    """Read split directories that contain, at any depth, images named as in Market-1501.

    Raises:
        DataError: The layout does not determine the split, the camera and the identity of every image.
    """
    paths_by_directory = {path: paths for path in list_subdirectories(root) if (paths := list_image_paths(path))}
    names = ", ".join(directory.name for directory in paths_by_directory)

    def create_error(problem: str) -> DataError:
        return DataError(
            f"{root}: the layout has directories named for splits ({names}), but {problem}. List the images in a "
            "crops.csv in that directory, with the columns path, camera, identity and split. If the directories are "
            "cameras, rename them."
        )

    if list_image_names(root):
        raise create_error("some images are outside them")
    directories_by_split: dict[int, str] = {}
    for directory, paths in paths_by_directory.items():
        split = _SPLITS_BY_NAME.get(_parse_split_name(directory))
        if split is None:
            raise create_error(f"{directory.name} is not train, query or gallery")
        if split in directories_by_split:
            raise create_error(f"{directories_by_split[split]} and {directory.name} name the same split")
        if not has_market_names(paths):
            raise create_error(f"names such as {paths[0]} give no identity and camera, as 0002_c1s1_000451_03.jpg does")
        directories_by_split[split] = directory.name
    return read_market_directories(root, {name: split for split, name in sorted(directories_by_split.items())})


def _parse_split_name(directory: Path) -> str:
    """Return the lowercase split name in the name of `directory`, or "" if it has none."""
    match = _SPLIT_NAME_PATTERN.fullmatch(directory.name)
    return match["name"].lower() if match else ""
