"""Small synthetic camera networks with ground-truth identities, as crops and embeddings."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from resight.data.crops import UNKNOWN, Crops

TRANSITION_SECONDS = 60.0


def l2_normalize(embeddings):
    """Return a float32 copy with unit length along the last axis."""
    return (embeddings / np.linalg.norm(embeddings, axis=-1, keepdims=True)).astype(np.float32)


def make_random_embeddings(row_count, embedding_dim=16, seed=0):
    """Return embeddings that are uniformly distributed on the unit sphere."""
    return l2_normalize(np.random.default_rng(seed).standard_normal((row_count, embedding_dim)))


def make_crops(cameras, times=None, identities=None, recordings=None, tracks=None):
    """Return train crops with the given columns. By default there is one recording, and the others are unknown."""
    row_count = len(cameras)

    def build_column(values, default, dtype=np.int64):
        return np.full(row_count, default, dtype) if values is None else np.array(values, dtype)

    return Crops(
        source=Path("scene.csv"),
        root=Path("scene"),
        paths=np.array([f"{index:06}.jpg" for index in range(row_count)], object),
        cameras=build_column(cameras, UNKNOWN),
        camera_names=tuple(f"camera{camera:03}" for camera in range(max(cameras) + 1)),
        times=build_column(times, np.nan, float),
        recordings=build_column(recordings, 0),
        tracks=build_column(tracks, UNKNOWN),
        identities=build_column(identities, UNKNOWN),
        splits=np.zeros(row_count, np.int8),
    )


def make_scene(
    identity_count=24,
    *,
    camera_count=4,
    visits_per_identity=4,
    crops_per_visit=3,
    embedding_dim=32,
    noise=0.5,
    bias=0.3,
    recording_count=1,
    with_tracks=False,
    one_way=False,
    duration_seconds=3600,
    seed=0,
):
    """Simulate a chain of cameras with a mean transition time of 60 s between adjacent ones.

    Each identity visits consecutive cameras, with a fixed number of crops per visit. An embedding is the normalized
    sum of a unit identity vector, a camera vector of length `bias` and a random vector of length `noise`.

    Returns:
        The crops, sorted by identity, visit and time, and their unit embeddings.
    """
    rng = np.random.default_rng(seed)
    records = []
    for identity in range(identity_count):
        route = rng.integers(camera_count - visits_per_identity + 1) + np.arange(visits_per_identity)
        arrival_time = rng.uniform(0, duration_seconds)
        is_forward = one_way or rng.random() < 0.5
        for visit_index, camera in enumerate(route if is_forward else route[::-1]):
            track_id = identity * visits_per_identity + visit_index if with_tracks else UNKNOWN
            for time_offset in np.sort(rng.uniform(0, 4, crops_per_visit)):
                records.append((camera, arrival_time + time_offset, identity, identity % recording_count, track_id))
            arrival_time += rng.normal(TRANSITION_SECONDS, 2)
    crops = make_crops(*zip(*records, strict=True))
    identity_embeddings = l2_normalize(rng.standard_normal((identity_count, embedding_dim)))
    camera_embeddings = l2_normalize(rng.standard_normal((camera_count, embedding_dim)))
    noise_embeddings = l2_normalize(rng.standard_normal((len(crops), embedding_dim)))
    signal = identity_embeddings[crops.identities] + bias * camera_embeddings[crops.cameras]
    return crops, l2_normalize(signal + noise * noise_embeddings)


def drop_metadata(crops, *, time_fraction=0.0, camera_fraction=0.0):
    """Return a copy in which each time and each camera is missing with the given probability."""
    time_samples, camera_samples = np.random.default_rng(1).random((2, len(crops)))
    return replace(
        crops,
        times=np.where(time_samples < time_fraction, np.nan, crops.times),
        cameras=np.where(camera_samples < camera_fraction, UNKNOWN, crops.cameras),
        camera_names=crops.camera_names if camera_fraction < 1 else (),
    )
