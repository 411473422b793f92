"""The nodes that are clustered: untracked crops and track segments, in a canonical order.

The order depends on a hash of the embeddings, with ties broken by time, so neither the row order nor the camera names
can change a label.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from resight.config.labeling import ClusteringConfig
from resight.data.crops import UNKNOWN, Crops
from resight.graph.labels import relabel_by_first_occurrence
from resight.graph.transforms import center_by_camera, compute_centroids, l2_normalize_inplace
from resight.labeling.tracks import segment_tracks

_MAX_HASHED_COLUMNS = 64


class Nodes(NamedTuple):
    """M nodes that represent N crops.

    Attributes:
        crops: One row per node. A track segment's time is the midpoint of its span.
        embeddings: (M, D) unit embeddings.
        spans: (M, 2) start and end times of the track segments; NaN for other nodes.
        node_indices: (N,) the node of each crop.
    """

    crops: Crops
    embeddings: NDArray
    spans: NDArray
    node_indices: NDArray

    @property
    def stream_ids(self) -> NDArray:
        """(M,) ids that are equal for nodes with the same camera and recording."""
        return self.crops.recordings * (len(self.crops.camera_names) + 1) + self.crops.cameras


def _compute_canonical_order(crops: Crops, embeddings: NDArray) -> NDArray:
    bits = np.ascontiguousarray(embeddings[:, :: 1 + embeddings.shape[1] // _MAX_HASHED_COLUMNS]).view(np.uint32)
    multipliers = np.random.default_rng(0).integers(2**32, size=bits.shape[1], dtype=np.uint32) | 1
    return np.lexsort([crops.times, bits @ multipliers])


def _relabel_cameras_and_recordings(crops: Crops) -> Crops:
    cameras, original_cameras = relabel_by_first_occurrence(crops.cameras)
    recordings, original_recordings = relabel_by_first_occurrence(crops.recordings)
    return replace(
        crops,
        cameras=cameras,
        camera_names=tuple(crops.camera_names[camera] for camera in original_cameras),
        recordings=recordings,
        recording_names=tuple(map(crops.get_recording_name, original_recordings)),
    )


def build_nodes(crops: Crops, embeddings: NDArray, config: ClusteringConfig, *, split_tracks: bool = True) -> Nodes:
    """Sort the crops canonically, center their embeddings by camera, and average each track segment into one node.

    Args:
        crops: The N crops.
        embeddings: (N, D) float32 unit embeddings, which are not modified.
        config: `center_by_camera` and `use_tracks` enable those two steps.
        split_tracks: Split tracks at identity switches. Otherwise each track is one segment.
    """
    order = _compute_canonical_order(crops, embeddings)
    inverse_order = np.argsort(order)
    crops = _relabel_cameras_and_recordings(crops.take(order))
    embeddings = embeddings[order]
    if config.center_by_camera:
        center_by_camera(embeddings, crops.cameras)
    is_tracked = crops.tracks != UNKNOWN
    if not config.use_tracks or not is_tracked.any():
        return Nodes(crops, embeddings, np.full((len(crops), 2), np.nan), inverse_order)

    if split_tracks:
        segment_ids = segment_tracks(crops, embeddings)
    else:
        segment_ids = np.where(is_tracked, crops.tracks, crops.tracks.max() + 1 + np.arange(len(crops)))
    segment_ids = relabel_by_first_occurrence(segment_ids)[0]
    first_indices = np.unique(segment_ids, return_index=True)[1]
    spans = np.full((len(first_indices), 2), np.nan)
    np.fmin.at(spans[:, 0], segment_ids[is_tracked], crops.times[is_tracked])
    np.fmax.at(spans[:, 1], segment_ids[is_tracked], crops.times[is_tracked])
    node_times = np.where(is_tracked[first_indices], spans.mean(axis=1), crops.times[first_indices])
    node_crops = replace(crops.take(first_indices), times=node_times)
    node_embeddings = l2_normalize_inplace(compute_centroids(embeddings, segment_ids))
    return Nodes(node_crops, node_embeddings, spans, segment_ids[inverse_order])
