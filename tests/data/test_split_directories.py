import pytest

from resight.data.loader import read_crops
from resight.errors import InputError


@pytest.mark.parametrize(
    "directories",
    [
        ("train", "query", "gallery"),
        ("Train", "Probe", "Test"),
        ("train/0001", "query/0002", "gallery/0002"),
        ("wrapper/train_set", "wrapper/query", "wrapper/test"),
        ("bounding_box_train/0001", "query/0002", "bounding_box_test/0002"),
        ("bounding_box_train", "query", "gallery"),
    ],
)
def test_split_directories_yield_splits_cameras_and_identities(create_tree, list_records, directories):
    names = ("0001_c2s1_000100_01.jpg", "0002_c1s1_000250_01.jpg", "0002_c2s1_000500_01.jpg")
    crops = read_crops(create_tree(dict(zip(directories, names, strict=True))))
    assert [row[1:] for row in list_records(crops)] == [("2", 0, "train"), ("1", 1, "query"), ("2", 1, "gallery")]
    assert crops.times.tolist() == [4, 10, 20]
    assert all(crops.get_image_path(index).exists() for index in range(3))


@pytest.mark.parametrize(
    ("names_by_directory", "message"),
    [
        ({"train/ann": "1.jpg", "test/bob": "1.jpg"}, "no identity and camera"),
        ({"train/door": "1.jpg", "train/hall": "1.jpg"}, "no identity and camera"),
        ({"train": "0001_c1_1.jpg", "val": "0002_c1_1.jpg"}, "val is not train"),
        ({"gallery": "0001_c1_1.jpg", "test": "0002_c1_1.jpg"}, "the same split"),
        ({"train": "0001_c1_1.jpg", ".": "0002_c1_1.jpg"}, "outside"),
    ],
)
def test_ambiguous_split_layout_is_rejected(create_tree, names_by_directory, message):
    with pytest.raises(InputError, match=rf"layout.*{message}.*crops\.csv"):
        read_crops(create_tree(names_by_directory))


def test_single_split_name_among_cameras_is_camera(create_tree):
    assert read_crops(create_tree({"door": "1.jpg", "gallery": "1.jpg"})).camera_names == ("door", "gallery")
