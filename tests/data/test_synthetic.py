from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from resight.data.synthetic import generate_dataset
from resight.errors import InputError


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    path = generate_dataset(tmp_path_factory.mktemp("site"), train_identity_count=25, test_identity_count=15)
    table = pd.read_csv(path)
    return table, np.stack([np.asarray(Image.open(path.parent / name)) for name in table.path])


def test_table_matches_images(dataset):
    table, images = dataset
    assert list(table.columns) == ["path", "camera", "time", "track", "identity", "split"]
    assert images.shape == (len(table), 128, 64, 3)
    assert table.camera.nunique() == 4
    assert 11 < len(table) / 40 < 13


def test_file_names_and_tracks_are_chronological(dataset):
    table, _ = dataset
    assert table.time.is_monotonic_increasing
    assert list(table.path) == [f"images/{index:06d}.jpg" for index in range(len(table))]
    for _, camera_table in table.groupby("camera"):
        assert list(camera_table.track.unique()) == list(range(1, camera_table.identity.nunique() + 1))


def test_queries_are_unseen_identities_with_cross_camera_matches(dataset):
    table, _ = dataset
    train, queries, gallery = (table[table.split == split] for split in ("train", "query", "gallery"))
    assert (train.identity.nunique(), queries.identity.nunique()) == (25, 15)
    assert set(queries.identity) == set(gallery.identity)
    assert set(queries.identity).isdisjoint(train.identity)
    for query in queries.itertuples():
        assert ((gallery.identity == query.identity) & (gallery.camera != query.camera)).sum() >= 2


def test_tracks_are_short_and_have_one_identity(dataset):
    tracks = dataset[0].groupby(["camera", "track"])
    assert set(tracks.identity.nunique()) == {1}
    assert (tracks.time.max() - tracks.time.min()).max() < 6


def test_camera_pairs_have_distinct_transition_times(dataset):
    log_deltas_by_pair = defaultdict(list)
    for _, trajectory in dataset[0].groupby("identity"):
        for origin, destination, time_delta in zip(
            trajectory.camera, trajectory.camera[1:], np.diff(trajectory.time), strict=False
        ):
            if origin != destination:
                log_deltas_by_pair[frozenset((origin, destination))].append(np.log(time_delta))
    assert len(log_deltas_by_pair) == 6
    assert max(np.std(log_deltas) for log_deltas in log_deltas_by_pair.values()) < 0.2
    assert np.diff(sorted(np.mean(log_deltas) for log_deltas in log_deltas_by_pair.values())).min() > 0.25


def test_camera_centering_recovers_identities(dataset):
    table, images = dataset
    cameras = table.camera.to_numpy()
    identities = table.identity.to_numpy()
    embeddings = images.reshape(-1, 8, 16, 4, 16, 3).mean(axis=(2, 4)).reshape(len(table), -1)
    is_other_track = (cameras[:, None] != cameras) | (identities[:, None] != identities)

    def compute_rank1():
        unit_embeddings = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
        return np.mean(
            identities[np.where(is_other_track, unit_embeddings @ unit_embeddings.T, -1).argmax(axis=1)] == identities
        )

    assert compute_rank1() < 0.5
    for camera in set(cameras):
        embeddings[cameras == camera] -= embeddings[cameras == camera].mean(axis=0)
    assert compute_rank1() > 0.8


def test_seed_determines_all_bytes_and_camera_appearance(tmp_path):
    def generate_site(name, seed):
        path = generate_dataset(
            tmp_path / name, train_identity_count=3, test_identity_count=0, camera_count=2, seed=seed
        )
        image_paths = [path.parent / name for name in pd.read_csv(path).query("camera == 'camera-1'").path]
        corner_color = np.mean([np.asarray(Image.open(file))[:12, :12] for file in image_paths], axis=(0, 1, 2))
        return [file.read_bytes() for file in [path, *image_paths]], corner_color

    expected_contents, corner_color = generate_site("a", 0)
    actual_contents, _ = generate_site("b", 0)
    _, other_corner_color = generate_site("c", 1)
    assert actual_contents == expected_contents
    assert np.abs(corner_color - other_corner_color).max() > 15


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"camera_count": 1}, "camera_count must be an integer >= 2, got 1"),
        ({"train_identity_count": -1}, "train_identity_count must be an integer >= 0, got -1"),
        ({"test_identity_count": -1}, "test_identity_count must be an integer >= 0, got -1"),
        ({"train_identity_count": 0, "test_identity_count": 0}, ">= 1 if there are no test identities"),
        ({"seed": -1}, "seed must be an integer >= 0, got -1"),
    ],
)
def test_invalid_arguments_are_rejected_before_writing(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        generate_dataset(tmp_path / "site", **arguments)
    assert list(tmp_path.iterdir()) == []
