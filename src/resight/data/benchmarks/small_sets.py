"""The small datasets that the lifelong benchmark evaluates as unseen sites.

The identities that a protocol excludes from testing form the train split.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from resight.data.assemble import GALLERY, QUERY, TRAIN, assemble_crops
from resight.data.benchmarks.matlab import open_mat_file
from resight.data.benchmarks.names import FileNameFormat, list_images, parse_file_names
from resight.data.crops import Crops
from resight.errors import DataError

SHOT_NAME_FORMAT = FileNameFormat(r"(?P<identity>\d{4})(?P<shot>\d{3})", "0001001.png")
VIPER_NAME_FORMAT = FileNameFormat(r"\d{3}_\d{1,3}", "000_45.bmp")
CUHK02_NAME_FORMAT = FileNameFormat(r"(?P<identity>\d+)_\d+", "001_00005.png")
_PRID_NAME_FORMAT = FileNameFormat(r"person_(?P<identity>\d+)", "person_0001.png")
_GRID_NAME_FORMAT = FileNameFormat(r"(?P<identity>\d+)_(?P<camera>\d+)(?:_[^.]*)?", "0001_1_25004_107_32_106_221.jpeg")
_SENSEREID_NAME_FORMAT = FileNameFormat(r"(?P<identity>\d+)_(?P<camera>\d+)", "00001_1.jpg")
_PRID_MAX_PAIRED_ID = 200  # A higher id denotes different identities in the two cameras.


def read_cuhk01(root: Path, seed: int) -> Crops:
    """Read CUHK01, with a random half of the identities for testing. Shots 1 and 2 are the queries."""
    table = parse_file_names(root, list_images(root, {"campus": GALLERY}), SHOT_NAME_FORMAT)
    table["camera"] = np.where(table["shot"] <= 2, "A", "B")
    table.loc[table["camera"] == "A", "split"] = QUERY
    return _build_crops(root, table, train_ids=_sample_train_ids(table["identity"], seed))


def read_cuhk02(root: Path) -> Crops:
    """Read the fifth camera pair of CUHK02, with all identities for testing."""
    table = parse_file_names(root, list_images(root, {"P5/cam1": QUERY, "P5/cam2": GALLERY}), CUHK02_NAME_FORMAT)
    table["camera"] = np.where(table["split"] == QUERY, "cam1", "cam2")
    return _build_crops(root, table)


def read_grid(root: Path) -> Crops:
    """Read GRID with the first of its ten published splits. Identity 0 marks distractors."""
    table = parse_file_names(root, list_images(root, {"probe": QUERY, "gallery": GALLERY}), _GRID_NAME_FORMAT)
    with open_mat_file(root / "features_and_partitions.mat") as variables:
        train_ids = variables["trainIdxAll"].flat[0].flat[0][2].ravel().tolist()
    return _build_crops(root, table, train_ids=train_ids)


def read_sensereid(root: Path) -> Crops:
    """Read SenseReID, with all identities for testing."""
    table = list_images(root, {"test_probe": QUERY, "test_gallery": GALLERY})
    return _build_crops(root, parse_file_names(root, table, _SENSEREID_NAME_FORMAT))


def read_viper(root: Path, seed: int) -> Crops:
    """Read VIPeR, with a random half of the identities for testing. Images are paired by their sorted position."""
    table = parse_file_names(root, list_images(root, {"cam_a": QUERY, "cam_b": GALLERY}), VIPER_NAME_FORMAT)
    is_camera_a = table["split"] == QUERY
    if 2 * is_camera_a.sum() != len(table):
        raise DataError(
            f"{root}: VIPeR pairs its images by position, but cam_a has {is_camera_a.sum()} and cam_b has "
            f"{(~is_camera_a).sum()}. Extract the archive again, or list the images in a crops.csv in that directory."
        )
    table["camera"] = np.where(is_camera_a, "cam_a", "cam_b")
    table["identity"] = table.groupby("split").cumcount()
    return _build_crops(root, table, train_ids=_sample_train_ids(table["identity"], seed))


def read_ilids(root: Path, seed: int) -> Crops:
    """Read i-LIDS, with one random query and one gallery image for each of a random half of the identities.

    Shot numbers are used as synthetic camera ids.
    """
    table = parse_file_names(root, list_images(root, {"Persons": GALLERY}), SHOT_NAME_FORMAT)
    table["camera"] = table["shot"]
    train_ids = _sample_train_ids(table["identity"], seed)
    shuffled_table = table.iloc[_compute_permutation(table["path"], seed)]
    ranks_in_identity = shuffled_table.groupby("identity").cumcount().sort_index()
    table.loc[ranks_in_identity == 0, "split"] = QUERY
    table = table[(ranks_in_identity < 2) | table["identity"].isin(train_ids)]
    return _build_crops(root, table, train_ids=train_ids, has_synthetic_camera_ids=True)


def read_prid(root: Path, seed: int) -> Crops:
    """Read single-shot PRID 2011, with a random half of the paired identities for testing.

    Identities that appear only in camera B are distractors.
    """
    table = list_images(root, {"single_shot/cam_a": QUERY, "single_shot/cam_b": GALLERY})
    table = parse_file_names(root, table, _PRID_NAME_FORMAT)
    table["camera"] = np.where(table["split"] == QUERY, "cam_a", "cam_b")
    is_paired = table["identity"] <= _PRID_MAX_PAIRED_ID
    train_ids = _sample_train_ids(table["identity"][is_paired], seed)
    return _build_crops(root, table[is_paired | (table["split"] == GALLERY)], train_ids=train_ids)


def _compute_permutation(values: Iterable[object], seed: int) -> list[int]:
    """Return the indices of `values` in pseudorandom order. A hash, unlike NumPy's RNG, is stable across versions."""
    digests = [hashlib.sha256(f"{seed}:{value}".encode()).digest() for value in values]
    return sorted(range(len(digests)), key=digests.__getitem__)


def _sample_train_ids(identities: pd.Series, seed: int) -> NDArray:
    """Return a pseudorandom half of the distinct `identities`, rounded down."""
    unique_ids = np.unique(identities)
    return unique_ids[_compute_permutation(unique_ids.tolist(), seed)[: len(unique_ids) // 2]]


def _build_crops(
    root: Path, table: pd.DataFrame, *, train_ids: Iterable[int] = (), has_synthetic_camera_ids: bool = False
) -> Crops:
    table = table.assign(split=table["split"].mask(table["identity"].isin(train_ids), TRAIN))
    table = table.sort_values(["split", "path"])
    return assemble_crops(
        root,
        paths=table["path"],
        splits=table["split"],
        cameras=table["camera"],
        identities=table["identity"],
        has_synthetic_camera_ids=has_synthetic_camera_ids,
    )
