import pytest

from resight.data.loader import read_crops
from resight.errors import InputError


def test_each_subdirectory_is_one_camera(create_tree, list_records):
    root = create_tree(
        {
            "cam_a": "2.JPG 1.png ._1.png notes.txt",
            "cam_b/monday": "3.jpg",
            "campus": "4.jpg",
            ".thumbnails": "5.jpg",
            "__MACOSX": "6.jpg",
            ".": "top_level.jpg",
        }
    )
    (root / "cam_b/loop").symlink_to(root)
    assert [row[:2] for row in list_records(read_crops(root))] == [
        ("top_level.jpg", None),
        ("cam_a/1.png", "cam_a"),
        ("cam_a/2.JPG", "cam_a"),
        ("cam_b/monday/3.jpg", "cam_b"),
        ("campus/4.jpg", "campus"),
    ]


def test_directory_without_subdirectories_is_one_camera(create_tree, list_records, monkeypatch):
    monkeypatch.chdir(create_tree({".": "b.jpg a.jpg"}, root_name="lobby"))
    crops = read_crops(".")
    assert list_records(crops) == [("a.jpg", "lobby", -1, "train"), ("b.jpg", "lobby", -1, "train")]
    assert crops.site == "lobby"


def test_table_takes_precedence_over_benchmark_layout(create_tree):
    root = create_tree({"bounding_box_train": "0001_c1s1_000001_00.jpg"})
    (root / "crops.csv").write_text("path\nother.jpg\n")
    assert read_crops(root).paths.tolist() == read_crops(root.parent).paths.tolist() == ["other.jpg"]


def test_directory_without_images_is_rejected(create_tree):
    with pytest.raises(InputError, match="no images"):
        read_crops(create_tree({"door": "notes.txt"}))


def test_directory_with_several_datasets_is_rejected(create_tree):
    with pytest.raises(InputError, match=r"several datasets \(a, b\)"):
        read_crops(create_tree({"a/bounding_box_train": "", "b/bounding_box_train": ""}))
