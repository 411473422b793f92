"""Detection of bursts: several crops of one sighting that no track and no time ties together."""

import numpy as np
from numpy.typing import NDArray

from resight.data.crops import UNKNOWN, Crops
from resight.graph.transforms import center_by_camera

_MIN_BURST_FRACTION = 0.6  # with one crop per sighting, similar backgrounds alone give up to 0.4
_SAMPLE_COUNT = 256


def lacks_tracks_and_times(crops: Crops) -> bool:
    """Return whether most `crops` have neither a track nor a time."""
    return bool(np.mean((crops.tracks == UNKNOWN) & np.isnan(crops.times)) > 0.5)


def has_bursts(embeddings: NDArray, cameras: NDArray) -> bool:
    """Return whether the nearest neighbors of the (N, D) `embeddings` are in their own camera far beyond chance.

    That holds if a sighting has several crops, even for a model that matches nobody across cameras.
    """
    centered = center_by_camera(embeddings.copy(), cameras)
    sample_indices = np.arange(0, len(centered), 1 + len(centered) // _SAMPLE_COUNT)
    cosines = centered[sample_indices] @ centered.T
    cosines[np.arange(len(sample_indices)), sample_indices] = -1
    fraction = np.mean(cameras[cosines.argmax(axis=1)] == cameras[sample_indices])
    chance = np.square(np.bincount(cameras + 1) / len(cameras)).sum()
    return bool(fraction - chance > _MIN_BURST_FRACTION * (1 - chance))
