"""An association as tables, in terms of crop paths and person ids."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from resight.association.inference import Association
from resight.association.tracklets import Tracklets
from resight.data.crops import Crops


def tabulate_tracks(
    crops: Crops, tracklets: Tracklets, association: Association, person_ids: NDArray, switch_indices: NDArray
) -> pd.DataFrame:
    """Return one row for each tracklet, indexed by tracklet and sorted by person and start time.

    Args:
        crops: The N crops.
        tracklets: Their tracklets.
        association: Of those tracklets.
        person_ids: (N,) the id of each crop.
        switch_indices: From `find_id_switches`.
    """
    order = np.lexsort([crops.times, tracklets.tracklet_indices])
    _, offsets, crop_counts = np.unique(tracklets.tracklet_indices[order], return_index=True, return_counts=True)
    first_indices = order[offsets]
    switch_paths = np.full(len(tracklets), "", object)
    switch_paths[tracklets.tracklet_indices[switch_indices]] = crops.paths[switch_indices]
    table = pd.DataFrame(
        {
            "path": pd.Series(crops.paths[first_indices], dtype=object),
            "camera": np.array([*crops.camera_names, ""], object)[crops.cameras[first_indices]],
            "start": tracklets.spans[:, 0],
            "end": tracklets.spans[:, 1],
            "crops": crop_counts,
            "person": person_ids[first_indices],
            "confidence": association.confidences.round(4),
            "id_switch": pd.Series(switch_paths, dtype=object),
        }
    )
    return table.sort_values(["person", "start", "path"])


def tabulate_missed_merges(tracklets: Tracklets, association: Association, person_ids: NDArray) -> pd.DataFrame:
    """Return the likeliest missed merges as `person_a`, `person_b` and `probability`, given the (N,) crops' ids."""
    tracklet_ids = np.empty(len(tracklets), int)
    tracklet_ids[tracklets.tracklet_indices] = person_ids
    table = pd.DataFrame(np.sort(tracklet_ids[association.missed_merges]), columns=["person_a", "person_b"])
    return table.assign(probability=association.missed_merge_probabilities.round(4))
