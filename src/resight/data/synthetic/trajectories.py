"""Sampling of the routes and observation times of synthetic identities."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray


@dataclass(frozen=True, order=True, kw_only=True)
class Observation:
    """One crop of one identity. Observations sort chronologically.

    Attributes:
        time: Seconds.
        camera: The camera index.
        identity: The identity index.
        position: The horizontal position in the camera's background, from 0 to 1.
        split: "train", "query" or "gallery".
    """

    time: float
    camera: int
    identity: int
    position: float
    split: str


def sample_transition_times(camera_count: int, rng: Generator) -> NDArray:
    """Return a symmetric (C, C) matrix of median transition times in seconds, distinct for every camera pair."""
    pair_indices = np.triu_indices(camera_count, 1)
    seconds = np.zeros((camera_count, camera_count))
    seconds[pair_indices] = rng.permutation(np.geomspace(30, 240, len(pair_indices[0]))) * rng.uniform(0.7, 1.4)
    return seconds + seconds.T


def sample_trajectory(
    identity: int, start_time: float, transition_seconds: NDArray, rng: Generator, *, is_test: bool
) -> list[Observation]:
    """Return the observations along a route through 2 to 4 distinct cameras, with 3 to 5 in each.

    Args:
        identity: The identity index.
        start_time: The arrival time at the first camera, in seconds.
        transition_seconds: (C, C) median transition times.
        rng: The random generator.
        is_test: Whether each camera yields one query and otherwise gallery crops, instead of train crops.
    """
    camera_order = rng.permutation(len(transition_seconds))
    route_length = rng.choice([2, 3, 4], p=[0.2, 0.6, 0.2])
    route = camera_order[:route_length].tolist()
    duration_factor = rng.lognormal(0, 0.1)
    time = start_time
    observations = []
    for route_index, camera in enumerate(route):
        if route_index > 0:
            time += transition_seconds[route[route_index - 1], camera] * duration_factor * rng.lognormal(0, 0.06)
        frame_count = int(rng.integers(3, 6))
        query_index = rng.integers(frame_count)
        for frame_index in range(frame_count):
            time += rng.uniform(0.6, 1.4)
            split = "train"
            if is_test:
                split = "query" if frame_index == query_index else "gallery"
            position = (frame_index + rng.random()) / frame_count
            observations.append(
                Observation(time=time, camera=camera, identity=identity, position=position, split=split)
            )
    return observations
