"""CUHK-SYSU, a person search dataset, cropped as in the lifelong benchmark."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from resight.data.assemble import GALLERY, QUERY, TRAIN, assemble_crops
from resight.data.benchmarks.cache import extract_to_cache
from resight.data.benchmarks.matlab import open_mat_file, wrap_annotation_errors
from resight.data.benchmarks.names import FileNameFormat, list_images, parse_file_names
from resight.data.crops import SPLITS, Crops

CROP_DIRECTORY = "cuhksysu4reid"
SCENE_DIRECTORY = "Image/SSM"
_TRAIN_ANNOTATIONS = "annotation/test/train_test/Train.mat"
_TEST_ANNOTATIONS = "annotation/test/train_test/TestG50.mat"
_NAME_FORMAT = FileNameFormat(r"(?P<identity>\d+)_s\d+_\d+_\d+", "05531_s7096_0006115_0.jpg")
_MIN_CROPS_PER_TRAIN_IDENTITY = 4


class _Annotation(NamedTuple):
    person_id: str  # such as p5531
    scene_name: str
    box: list[float]  # left, top, width, height
    is_hard: bool


def read_cuhk_sysu(root: Path) -> Crops:
    """Read CUHK-SYSU. If `root` has no crop directory, the crops are extracted to the cache.

    The dataset has no cameras. Each split gets a synthetic camera id, so that the same-camera filter removes nothing.
    """
    crop_directory = Path(CROP_DIRECTORY)
    if not (root / crop_directory).is_dir():
        annotation_paths = [root / name for name in (_TRAIN_ANNOTATIONS, _TEST_ANNOTATIONS) if (root / name).is_file()]
        crop_directory = extract_to_cache("cuhk-sysu", annotation_paths, partial(_extract_crops, root))
    table = list_images(root, {(crop_directory / name).as_posix(): split for split, name in enumerate(SPLITS)})
    table = parse_file_names(root, table, _NAME_FORMAT)
    crop_counts = table.groupby(["split", "identity"])["path"].transform("size")
    table = table[(table["split"] != TRAIN) | (crop_counts >= _MIN_CROPS_PER_TRAIN_IDENTITY)]
    return assemble_crops(
        root,
        paths=table["path"],
        splits=table["split"],
        cameras=np.array(SPLITS)[table["split"]],
        identities=table["identity"],
        has_synthetic_camera_ids=True,
    )


def _parse_annotation(person_id: NDArray, scene_name: NDArray, box: NDArray, is_hard: NDArray) -> _Annotation:
    return _Annotation(person_id.item(), scene_name.item(), box.ravel().tolist(), bool(is_hard.any()))


def _read_annotations(root: Path) -> dict[int, list[_Annotation]]:
    annotations: dict[int, list[_Annotation]] = {TRAIN: [], QUERY: [], GALLERY: []}
    with open_mat_file(root / _TRAIN_ANNOTATIONS) as variables:
        for cell in variables["Train"].flat:
            person_record = cell.flat[0]
            annotations[TRAIN] += [
                _parse_annotation(person_record[0], record[0], record[1], record[2]) for record in person_record[2].flat
            ]
    with open_mat_file(root / _TEST_ANNOTATIONS) as variables:
        for entry in variables["TestG50"].flat:
            query = entry["Query"].flat[0]
            for split, records in ((QUERY, [query]), (GALLERY, entry["Gallery"].flat)):
                annotations[split] += [
                    _parse_annotation(query["idname"], record["imname"], record["idlocate"], record["ishard"])
                    for record in records
                    if record["idlocate"].size
                ]
    return annotations


def _extract_crops(root: Path, output_directory: Path) -> None:
    from PIL import Image

    crops_by_scene = defaultdict(list)  # Decoding dominates the cost, so each scene is decoded once.
    for split, annotations in _read_annotations(root).items():
        split_directory = output_directory / SPLITS[split]
        split_directory.mkdir()
        for index, (person_id, scene_name, box, is_hard) in enumerate(annotations):
            file_name = f"{person_id.lstrip('p'):0>5}_{Path(scene_name).stem}_{index:07d}_{is_hard:d}.jpg"
            crops_by_scene[scene_name].append((split_directory / file_name, box))
    for scene_name, scene_crops in crops_by_scene.items():
        scene_path = root / SCENE_DIRECTORY / scene_name
        with wrap_annotation_errors(scene_path), Image.open(scene_path) as scene_file:
            scene = scene_file.convert("RGB")
        for output_path, (left, top, width, height) in scene_crops:
            clipped_box = (max(left, 0), max(top, 0), min(left + width, scene.width), min(top + height, scene.height))
            with wrap_annotation_errors(scene_path):
                crop = scene.crop(clipped_box)
            crop.save(output_path, quality=95)
