"""A second start for EM, from graph clusters, on data in which a sighting has several crops and no track.

EM can take the near-duplicates of such a burst for typical genuine pairs, and then rejects every less similar pair.
"""

import numpy as np
from numpy.typing import NDArray

from resight.association.tracklets import Tracklets
from resight.backends.device import Device
from resight.config.labeling import LabelingConfig
from resight.graph.labels import relabel_consecutive
from resight.labeling.bursts import has_bursts, lacks_tracks_and_times
from resight.labeling.metrics import summarize_labels
from resight.labeling.pipeline import generate_pseudo_labels

_MIN_UNTRACKED_COUNT = 100
_MIN_CROSS_CAMERA_SHARE = 0.25  # of the groups; with times and above it, EM is more accurate without the clusters


def find_seed_pairs(tracklets: Tracklets, group_ids: NDArray, candidates: NDArray, device: Device) -> NDArray | None:
    """Return (P, 2) pairs of tracklets that connect each graph cluster, or None if EM needs no second start.

    Args:
        tracklets: The M tracklets.
        group_ids: (M,) the result of the first start.
        candidates: Pairs of similar tracklets.
        device: For the k-NN search.
    """
    crops = tracklets.crops
    if np.sum(~tracklets.is_track) < max(_MIN_UNTRACKED_COUNT, len(tracklets) / 2):
        return None
    cross_camera_share = summarize_labels(relabel_consecutive(group_ids), crops.cameras)["cross_camera_share"]
    if cross_camera_share >= _MIN_CROSS_CAMERA_SHARE and not lacks_tracks_and_times(crops):
        return None
    if not has_bursts(tracklets.embeddings, crops.cameras):
        return None
    labels = generate_pseudo_labels(crops, tracklets.embeddings, LabelingConfig(), device=device).labels
    order = np.argsort(labels, kind="stable")
    pairs = np.concatenate([candidates, np.column_stack([order[:-1], order[1:]])])
    return pairs[(labels[pairs[:, 0]] == labels[pairs[:, 1]]) & (labels[pairs[:, 0]] >= 0)]
