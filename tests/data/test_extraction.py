import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from resight.data.loader import read_crops
from resight.errors import InputError

IMAGE = np.arange(8 * 4 * 3, dtype=np.uint8).reshape(8, 4, 3)


def create_cell_array(values):
    array = np.empty((len(values), 1), object)
    array[:, 0] = values
    return array


def create_struct_array(field_names, records):
    return np.array(records, [(field, object) for field in field_names.split()])


@pytest.fixture
def cuhk03_root(create_tree):
    root = create_tree({"cuhk03_release": ""}, root_name="CUHK03")
    with h5py.File(root / "cuhk03_release/cuhk-03.mat", "w") as mat_file:
        empty_reference = mat_file.create_dataset("empty", data=[0, 0]).ref
        pairs = mat_file.create_dataset("labeled", (1, 2), h5py.ref_dtype)
        for pair in range(2):
            pair_references = mat_file.create_dataset(f"pair{pair}", (10, 2), h5py.ref_dtype)
            for shot, person in np.ndindex(10, 2):
                image = mat_file.create_dataset(f"{pair}{person}{shot}", data=(IMAGE + 10 * pair + shot).T)
                pair_references[shot, person] = image.ref if shot in (0, 5) else empty_reference
            pairs[0, pair] = pair_references.ref
    names = ["2_001_1_01.png", "1_002_2_06.png", "2_002_1_01.png", "2_002_2_06.png"]
    protocol = {"filelist": create_cell_array(names), "train_idx": [1, 2], "query_idx": [3], "gallery_idx": [4]}
    savemat(root / "cuhk03_new_protocol_config_labeled.mat", protocol)
    return root


@pytest.fixture
def cuhk_sysu_root(create_tree):
    root = create_tree({"Image/SSM": "", "annotation/test/train_test": ""}, root_name="CUHK-SYSU")
    scene = Image.new("RGB", (64, 48), "black")
    scene.paste("white", (8, 16, 24, 40))
    for number in range(4):
        scene.save(root / f"Image/SSM/s{number}.jpg")
    box = np.array([8, 16, 16, 24], np.uint8)
    field_names = "imname idlocate ishard"
    train = [
        {
            "idname": name,
            "nAppear": crop_count,
            "scene": create_struct_array(field_names, [(f"s{index}.jpg", box, 0) for index in range(crop_count)]),
        }
        for name, crop_count in (("p55", 4), ("p9", 3))
    ]
    query = {"imname": "s0.jpg", "idlocate": box, "ishard": 0, "idname": "p7"}
    gallery = create_struct_array(field_names, [("s1.jpg", box, 1), ("s2.jpg", np.empty(0), np.empty(0))])
    annotation_directory = root / "annotation/test/train_test"
    savemat(annotation_directory / "Train.mat", {"Train": create_cell_array(train)})
    savemat(annotation_directory / "TestG50.mat", {"TestG50": create_struct_array("Query Gallery", [(query, gallery)])})
    return root


def test_cuhk03_is_extracted_once_outside_dataset_directory(cuhk03_root, cache_directory, list_records):
    original_paths = sorted(cuhk03_root.rglob("*"))
    crops = read_crops(cuhk03_root)
    assert [(Path(path).name, *rest) for path, *rest in list_records(crops)] == [
        ("1_002_2_06.png", "2", 0, "train"),
        ("2_001_1_01.png", "1", 1, "train"),
        ("2_002_1_01.png", "1", 2, "query"),
        ("2_002_2_06.png", "2", 2, "gallery"),
    ]
    with Image.open(crops.get_image_path(3)) as image:
        assert np.array_equal(image, IMAGE + 15)
    assert crops.root == cuhk03_root
    assert sorted(cuhk03_root.rglob("*")) == original_paths
    assert list(cache_directory.iterdir()) == [crops.get_image_path(0).parent]
    modification_time = crops.get_image_path(0).stat().st_mtime_ns
    assert read_crops(cuhk03_root).get_image_path(0).stat().st_mtime_ns == modification_time

    shutil.move(crops.get_image_path(0).parent, cuhk03_root / "images_labeled")
    assert read_crops(cuhk03_root).paths[0] == "images_labeled/1_002_2_06.png"


def test_cuhk_sysu_is_cropped_from_scenes(cuhk_sysu_root, list_records):
    crops = read_crops(cuhk_sysu_root)
    assert [(Path(path).name, *rest) for path, *rest in list_records(crops)] == [
        *[(f"00055_s{index}_000000{index}_0.jpg", "train", 1, "train") for index in range(4)],
        ("00007_s0_0000000_0.jpg", "query", 0, "query"),
        ("00007_s1_0000000_1.jpg", "gallery", 0, "gallery"),
    ]
    assert crops.has_synthetic_camera_ids
    with Image.open(crops.get_image_path(5)) as image:
        assert image.size == (16, 24)
        assert np.min(image) > 240

    shutil.move(crops.get_image_path(0).parents[1], cuhk_sysu_root / "cuhksysu4reid")
    assert read_crops(cuhk_sysu_root).paths[0] == "cuhksysu4reid/train/00055_s0_0000000_0.jpg"


def test_failed_extraction_leaves_cache_empty(cuhk_sysu_root, cache_directory):
    (cuhk_sysu_root / "Image/SSM/s3.jpg").write_text("broken")
    with pytest.raises(InputError, match=r"s3\.jpg"):
        read_crops(cuhk_sysu_root)
    assert not list(cache_directory.iterdir())


def test_unwritable_cache_error_names_environment_variable(cuhk03_root, cache_directory):
    cache_directory.touch()
    with pytest.raises(InputError, match="Set XDG_CACHE_HOME"):
        read_crops(cuhk03_root)
