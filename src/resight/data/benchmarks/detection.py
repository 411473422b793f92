"""Detection of a benchmark from the layout of its directory."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from resight.data.benchmarks import cuhk03, cuhk_sysu, market, msmt17, small_sets, split_directories
from resight.data.benchmarks.names import FileNameFormat
from resight.data.crops import Crops
from resight.data.image_directory import list_image_names

_MSMT17_NAME_FORMAT = FileNameFormat(r"\d+_\d+_\d+_\d+[a-z]+_\d+_\w+", "0000_045_12_0303morning_0006_2.jpg")


def detect_benchmark_reader(root: Path, seed: int) -> Callable[[], Crops] | None:
    """Return a function that reads the benchmark directly in `root`, or None if no layout matches.

    Args:
        root: The directory to inspect.
        seed: The seed for the random splits of benchmarks that have no published split.
    """

    def has_paths(*relative_paths: str) -> bool:
        return all((root / path).exists() for path in relative_paths)

    def has_name_format(directory: str, name_format: FileNameFormat) -> bool:
        # A user's camera may be named cam_a or campus too, so most file names must also match.
        names = list_image_names(root / directory)
        return 2 * name_format.count_matches(names) > len(names)

    if has_paths("bounding_box_train") or has_paths("bounding_box_test"):
        return partial(market.read_market, root)
    if has_paths("image_train", "image_test") or has_paths("image_query", "image_test"):
        return partial(market.read_veri, root)
    if has_paths("list_query.txt") or has_paths("mask_train_v2") or has_name_format("train/0000", _MSMT17_NAME_FORMAT):
        return partial(msmt17.read_msmt17, root)
    if has_paths(cuhk_sysu.CROP_DIRECTORY) or has_paths(cuhk_sysu.SCENE_DIRECTORY):
        return partial(cuhk_sysu.read_cuhk_sysu, root)
    if has_paths(cuhk03.PROTOCOL_FILE_NAME) or has_paths("cuhk03_release") or has_paths("cuhk-03.mat"):
        return partial(cuhk03.read_cuhk03, root)
    if has_name_format("campus", small_sets.SHOT_NAME_FORMAT):
        return partial(small_sets.read_cuhk01, root, seed)
    if has_name_format("P5/cam1", small_sets.CUHK02_NAME_FORMAT):
        return partial(small_sets.read_cuhk02, root)
    if has_paths("probe", "gallery") and (has_paths("features_and_partitions.mat") or root.name == "underground_reid"):
        return partial(small_sets.read_grid, root)
    if has_paths("test_probe", "test_gallery"):
        return partial(small_sets.read_sensereid, root)
    if has_paths("cam_b") and has_name_format("cam_a", small_sets.VIPER_NAME_FORMAT) and _has_bmp_files(root / "cam_a"):
        return partial(small_sets.read_viper, root, seed)
    if has_name_format("Persons", small_sets.SHOT_NAME_FORMAT):
        return partial(small_sets.read_ilids, root, seed)
    if has_paths("single_shot/cam_a", "single_shot/cam_b"):
        return partial(small_sets.read_prid, root, seed)
    if split_directories.has_split_directories(root):
        return partial(split_directories.read_split_directories, root)
    return None


def _has_bmp_files(directory: Path) -> bool:
    return any(name.lower().endswith(".bmp") for name in list_image_names(directory))
