"""Detection of tracks that the tracker moved from one person to another."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from resight.data.crops import Crops
from resight.graph.transforms import build_one_hot, center_by_camera, l2_normalize_inplace
from resight.labeling.tracks import segment_tracks

_MIN_SEGMENT_LENGTH = 2  # a single odd crop is an occlusion or a bad box
_MAX_RELATIVE_COSINE = 0.5  # of the typical cosine between one person's tracks


def find_id_switches(crops: Crops, embeddings: NDArray, genuine_cosine: float) -> NDArray:
    """Return the index of the first crop after the likeliest switch of each suspect track.

    A switch is an abrupt change of appearance, such that all of the track before it and all of the track after it score
    as different people. An occlusion ends, so it leaves the same person on both sides.

    Args:
        crops: The N crops.
        embeddings: (N, D) unit embeddings.
        genuine_cosine: The typical cosine between two centered tracks of one person in one camera.
    """
    centered = center_by_camera(embeddings.copy(), crops.cameras)
    segment_ids = segment_tracks(crops, centered)
    table = pd.DataFrame({"segment": segment_ids, "track": crops.tracks, "time": crops.times, "path": crops.paths})
    is_eligible = (crops.tracks >= 0) & (np.bincount(segment_ids)[segment_ids] >= _MIN_SEGMENT_LENGTH)
    first_crops = table[is_eligible].sort_values(["segment", "time", "path"]).drop_duplicates("segment")
    tracks = first_crops["track"].to_numpy()
    segments = first_crops["segment"].to_numpy()
    segment_sums = (build_one_hot(segment_ids).T @ centered)[segments]
    is_split = np.bincount(tracks)[tracks] > 1
    switch_indices = []
    for rows in pd.Series(np.flatnonzero(is_split)).groupby(tracks[is_split]).agg(list):
        cumulative_sums = np.cumsum(segment_sums[rows], axis=0)
        sums_after = l2_normalize_inplace(cumulative_sums[-1] - cumulative_sums[:-1])
        cosines = np.sum(l2_normalize_inplace(cumulative_sums[:-1]) * sums_after, axis=1)
        if cosines.min() < _MAX_RELATIVE_COSINE * genuine_cosine:
            switch_indices.append(first_crops.index[rows[cosines.argmin() + 1]])
    return np.array(sorted(switch_indices), int)
