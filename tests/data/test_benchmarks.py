import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.io import savemat

from resight.data.benchmarks.subset import first_identities
from resight.data.loader import read_crops
from resight.errors import InputError

MARKET_FILES = {
    "bounding_box_train": "0007_c2s2_000002_01.jpg 0002_c1s1_000451_03.jpg Thumbs.db",
    "query": "1488_c1s6_023021_00.jpg.jpg",
    "bounding_box_test": "-1_c1s1_000401_03.jpg 0000_c1s1_000151_01.jpg 1488_c6s1_000026_02.jpg",
    "gt_bbox": "0002_c1s1_000451_00.jpg",
}


def test_market_parses_names_and_drops_junk(create_tree, list_records):
    root = create_tree(MARKET_FILES, root_name="download/Market-1501-v15.09.15")
    crops = read_crops(root.parent)
    assert crops.root == root
    assert list_records(crops) == [
        ("bounding_box_train/0002_c1s1_000451_03.jpg", "1", 1, "train"),
        ("bounding_box_train/0007_c2s2_000002_01.jpg", "2", 2, "train"),
        ("query/1488_c1s6_023021_00.jpg.jpg", "1", 3, "query"),
        ("bounding_box_test/0000_c1s1_000151_01.jpg", "1", 0, "gallery"),
        ("bounding_box_test/1488_c6s1_000026_02.jpg", "6", 3, "gallery"),
    ]
    assert_allclose(crops.times, [18.04, 6547.72, 15791.24, 6.04, 1.04])


def test_market_concatenates_sequences_of_unlisted_camera(create_tree):
    names = "0001_c12s1_000100_00.jpg 0001_c12s2_000025_00.jpg 0001_c2s1_000050_00.jpg"
    crops = read_crops(create_tree({"bounding_box_train": names}))
    assert crops.camera_names == ("2", "12")
    assert_allclose(crops.times, [4, 5, 2])


@pytest.mark.parametrize(
    "names",
    ["0001_c1_1.png 0001_c2_6.png", " ".join(f"{index // 4 + 1:04}_c1s1_{index:06}_00.jpg" for index in range(120))],
    ids=["no frame field", "file counter"],
)
def test_converted_names_yield_no_times(create_tree, names):
    assert np.isnan(read_crops(create_tree({"bounding_box_train": names})).times).all()


def test_invalid_file_names_are_reported(create_tree):
    root = create_tree({**MARKET_FILES, "query": "me.jpg 0001_c1s1_000001_00(1).jpg"})
    with pytest.raises(InputError, match=r"query/0001_c1s1_000001_00\(1\)\.jpg, query/me\.jpg\. Rename"):
        read_crops(root)


def test_empty_benchmark_is_rejected(create_tree):
    with pytest.raises(InputError, match="no images"):
        read_crops(create_tree({"bounding_box_train": ""}))


def test_duke_orders_identities_modulo_2048(create_tree):
    names = "0001_c2_f0000060.jpg 0005_c8_f0000120.jpg 2049_c1_f0000030.jpg 4096_c1_f0000006.jpg"
    crops = read_crops(create_tree({"bounding_box_train": names}))
    assert crops.identities.tolist() == [1, 3, 2, 0]
    assert first_identities(crops, 3).times.tolist() == [1, 0.5, 0.1]


def test_veri_parses_cameras_and_times(create_tree, list_records):
    names = {
        "image_train": "0001_c020_00000050_0.jpg",
        "image_query": "0002_c002_00030600_0.jpg",
        "image_test": "0002_c003_00000025_1.jpg",
    }
    crops = read_crops(create_tree(names))
    assert [row[1:] for row in list_records(crops)] == [("20", 0, "train"), ("2", 1, "query"), ("3", 1, "gallery")]
    assert crops.times.tolist() == [2, 1224, 1]


@pytest.mark.parametrize(("train_directory", "test_directory"), [("train", "test"), ("mask_train_v2", "mask_test_v2")])
def test_msmt17_parses_list_files(create_tree, list_records, train_directory, test_directory):
    root = create_tree({train_directory: "", test_directory: ""})
    list_contents = {
        "train": "0000/0000_045_12_0303morning_0006_2.jpg 0\r\n\r\n",
        "val": "0000/0000_013_04_0303morning_0020_2.jpg 0\n",
        "query": "0000/0000_000_01_0303noon_0015_0_ex.jpg 0\n",
        "gallery": "0000/0000_008_02_0303noon_0019_2.jpg 0",
    }
    for name, text in list_contents.items():
        (root / f"list_{name}.txt").write_text(text)
    crops = read_crops(root)
    assert list_records(crops) == [
        (f"{train_directory}/0000/0000_045_12_0303morning_0006_2.jpg", "12", 0, "train"),
        (f"{test_directory}/0000/0000_000_01_0303noon_0015_0_ex.jpg", "1", 1, "query"),
        (f"{test_directory}/0000/0000_008_02_0303noon_0019_2.jpg", "2", 1, "gallery"),
    ]
    assert crops.times.tolist() == [6, 15, 19]
    assert crops.recordings.tolist() == [0, 1, 1]
    (root / "list_query.txt").write_text("\nme.jpg 0\n")
    with pytest.raises(InputError, match=r"list_query\.txt, row 2: 'me\.jpg 0'"):
        read_crops(root)


def test_msmt17_without_list_files_is_rejected(create_tree):
    with pytest.raises(InputError, match=r"list_train\.txt: MSMT17 requires"):
        read_crops(create_tree({"train/0000": "0000_045_12_0303morning_0006_2.jpg", "test": ""}))


def format_shot_names(identity_count, suffix):
    return " ".join(
        f"{identity:04}{shot:03}{suffix}" for identity in range(1, identity_count + 1) for shot in (1, 2, 3, 4)
    )


def get_identities(crops, *splits):
    return set(crops.identities[crops.get_split_indices(*splits)].tolist())


def test_cuhk01_split_depends_only_on_seed(create_tree, list_records):
    root = create_tree({"campus": format_shot_names(9, ".png")})
    crops = read_crops(root)
    assert np.bincount(crops.splits).tolist() == [16, 10, 10]
    assert (
        get_identities(crops, "query")
        == get_identities(crops, "gallery")
        == set(range(9)) - get_identities(crops, "train")
    )
    queries = list_records(crops.take(crops.get_split_indices("query")))
    assert {(path[-5], camera) for path, camera, _, _ in queries} == {("1", "A"), ("2", "A")}
    assert list_records(
        read_crops(create_tree({"campus": format_shot_names(9, ".png")}, root_name="copy"))
    ) == list_records(crops)
    assert get_identities(read_crops(root, seed=1), "train") != get_identities(crops, "train")


def test_cuhk02_uses_fifth_camera_pair(create_tree, list_records):
    names_by_directory = {"P1/cam1": "001_1.png", "P5/cam1": "002_10.png", "P5/cam2": "002_11.png 003_12.png"}
    root = create_tree(names_by_directory, root_name="download/CUHK02/Dataset")
    assert list_records(read_crops(root.parent.parent)) == [
        ("P5/cam1/002_10.png", "cam1", 0, "query"),
        ("P5/cam2/002_11.png", "cam2", 0, "gallery"),
        ("P5/cam2/003_12.png", "cam2", 1, "gallery"),
    ]


def test_grid_uses_first_published_split(create_tree, list_records):
    names_by_directory = {
        "probe": "0001_1_25004_107_32.jpeg 0002_1_25008_1_2.jpeg",
        "gallery": "0000_3_1_1_1.jpeg 0001_2_2_1_1.jpeg 0002_5_3_1_1.jpeg",
    }
    root = create_tree(names_by_directory, root_name="grid/underground_reid")
    records = np.empty((1, 2), object)
    records[0] = [{"unused_0": 0, "unused_1": 0, "train_ids": [identity]} for identity in (2, 1)]
    savemat(root / "features_and_partitions.mat", {"trainIdxAll": records})
    assert [row[1:] for row in list_records(read_crops(root.parent))] == [
        ("5", 2, "train"),
        ("1", 2, "train"),
        ("1", 1, "query"),
        ("3", 0, "gallery"),
        ("2", 1, "gallery"),
    ]
    (root / "features_and_partitions.mat").write_text("truncated")
    with pytest.raises(InputError, match=r"features_and_partitions\.mat: does not have the published format"):
        read_crops(root)


def test_sensereid_has_only_test_rows(create_tree, list_records):
    crops = read_crops(create_tree({"test_probe": "00007_0.jpg", "test_gallery": "00003_1.jpg 00007_1.jpg"}))
    assert [row[1:] for row in list_records(crops)] == [
        ("0", 1, "query"),
        ("1", 0, "gallery"),
        ("1", 1, "gallery"),
    ]


def test_viper_pairs_images_by_position(create_tree, list_records):
    root = create_tree({"cam_a": "000_45.bmp 002_0.bmp", "cam_b": "000_90.bmp 003_180.bmp"}, root_name="viper/VIPeR")
    crops = read_crops(root.parent)
    assert [row[2] for row in sorted(list_records(crops))] == [0, 1, 0, 1]
    assert [row[1::2] for row in list_records(crops)[2:]] == [("cam_a", "query"), ("cam_b", "gallery")]
    assert get_identities(crops, "query") == get_identities(crops, "gallery") != get_identities(crops, "train")
    (root / "cam_b/000_90.bmp").unlink()
    with pytest.raises(InputError, match="cam_a has 2 and cam_b has 1"):
        read_crops(root)


def test_ilids_samples_two_shots_per_test_identity(create_tree):
    crops = read_crops(create_tree({"Persons": format_shot_names(5, ".jpg")}, root_name="i-LIDS_Pedestrain"))
    query_indices = crops.get_split_indices("query")
    gallery_indices = crops.get_split_indices("gallery")
    assert np.bincount(crops.splits).tolist() == [8, 3, 3]
    assert crops.identities[query_indices].tolist() == crops.identities[gallery_indices].tolist()
    assert (crops.cameras[query_indices] != crops.cameras[gallery_indices]).all()
    assert crops.has_synthetic_camera_ids


def test_prid_keeps_unpaired_identities_only_in_camera_b(create_tree):
    names = " ".join(f"person_{number:04}.png" for number in (1, 2, 3, 200, 201))
    crops = read_crops(create_tree({"single_shot/cam_a": names, "single_shot/cam_b": names}))
    assert np.bincount(crops.splits).tolist() == [4, 2, 3]
    assert get_identities(crops, "gallery") - get_identities(crops, "query") == {4}
    assert "single_shot/cam_a/person_0201.png" not in crops.paths
