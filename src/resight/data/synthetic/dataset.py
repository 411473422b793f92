"""Generation of a synthetic dataset on disk."""

import csv
from pathlib import Path

import numpy as np

from resight.data.synthetic.appearance import sample_appearance
from resight.data.synthetic.cameras import render_crop, sample_cameras
from resight.data.synthetic.trajectories import sample_trajectory, sample_transition_times
from resight.errors import ParameterError

_MEAN_ARRIVAL_INTERVAL_SECONDS = 20  # Short enough that time alone does not determine the identity.


def generate_dataset(
    output_directory: Path,
    *,
    train_identity_count: int = 120,
    test_identity_count: int = 60,
    camera_count: int = 4,
    seed: int = 0,
) -> Path:
    """Write 128 x 64 JPEG crops, about 12 per identity, and their crops.csv.

    Args:
        output_directory: The directory to write to. It is created if necessary.
        train_identity_count: The number of identities in the train split.
        test_identity_count: The number of additional identities. Each has one query, and gallery crops, in every
            camera on its route.
        camera_count: The number of cameras.
        seed: Determines the identities, the cameras' appearance and the transition times, so each seed is a
            different site.

    Returns:
        The path of crops.csv.

    Raises:
        ParameterError: There are fewer than 2 cameras or no identities, or a count or `seed` is negative.
    """
    _validate_arguments(train_identity_count, test_identity_count, camera_count, seed)
    identity_count = train_identity_count + test_identity_count
    rng = np.random.default_rng(seed)
    cameras = sample_cameras(camera_count, rng)
    transition_seconds = sample_transition_times(camera_count, rng)
    appearances = [sample_appearance(rng) for _ in range(identity_count)]
    observations = []
    for identity in range(identity_count):
        start_time = rng.uniform(0, _MEAN_ARRIVAL_INTERVAL_SECONDS * identity_count)
        is_test = identity >= train_identity_count
        observations += sample_trajectory(identity, start_time, transition_seconds, rng, is_test=is_test)

    (output_directory / "images").mkdir(parents=True, exist_ok=True)
    track_ids_by_camera: list[dict[int, int]] = [{} for _ in cameras]
    records = [("path", "camera", "time", "track", "identity", "split")]
    # Files and tracks are numbered chronologically, as by a tracker, so that neither leaks the identity.
    for index, observation in enumerate(sorted(observations)):
        image_path = f"images/{index:06d}.jpg"
        image = render_crop(appearances[observation.identity], cameras[observation.camera], observation.position, rng)
        image.save(output_directory / image_path, quality=90)
        track_ids = track_ids_by_camera[observation.camera]
        track_id = track_ids.setdefault(observation.identity, len(track_ids) + 1)
        camera_name = f"camera-{observation.camera + 1}"
        identity_name = f"person-{observation.identity + 1}"
        records.append(
            (image_path, camera_name, f"{observation.time:.2f}", str(track_id), identity_name, observation.split)
        )
    table_path = output_directory / "crops.csv"
    with table_path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(records)
    return table_path


def _validate_arguments(train_identity_count: int, test_identity_count: int, camera_count: int, seed: int) -> None:
    if camera_count < 2:
        raise ParameterError("camera_count", camera_count, expected="an integer >= 2")
    if train_identity_count < 0:
        raise ParameterError("train_identity_count", train_identity_count, expected="an integer >= 0")
    if test_identity_count < 0:
        raise ParameterError("test_identity_count", test_identity_count, expected="an integer >= 0")
    if train_identity_count + test_identity_count == 0:
        raise ParameterError("train_identity_count", 0, expected="an integer >= 1 if there are no test identities")
    if seed < 0:
        raise ParameterError("seed", seed, expected="an integer >= 0")
