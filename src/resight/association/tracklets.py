"""The unit of association: one tracker track, or one crop that has no track."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from resight.config.labeling import ClusteringConfig
from resight.data.crops import Crops
from resight.labeling.nodes import build_nodes


@dataclass(frozen=True, kw_only=True)
class Tracklets:
    """M tracklets that cover N crops, sorted by recording and time. Ties depend on neither row order nor camera names.

    Attributes:
        crops: One row per tracklet, with its camera, its recording and the midpoint of its time span.
        embeddings: (M, D) normalized mean embeddings.
        spans: (M, 2) entry and exit times, which are equal for a single crop and NaN if unknown.
        boxes: (M, 2, 4) entry and exit boxes as left, top, right and bottom; NaN if unknown.
        stream_ids: (M,) ids that are equal for the same camera and recording.
        is_track: (M,) false for a crop that has no track.
        tracklet_indices: (N,) the tracklet of each crop.
    """

    crops: Crops
    embeddings: NDArray
    spans: NDArray
    boxes: NDArray
    stream_ids: NDArray
    is_track: NDArray
    tracklet_indices: NDArray

    def __len__(self) -> int:
        return len(self.embeddings)


def build_tracklets(crops: Crops, embeddings: NDArray, boxes: NDArray | None = None) -> Tracklets:
    """Merge the crops of each track.

    Args:
        crops: The N crops. Their identities are dropped.
        embeddings: (N, D) float32 unit embeddings.
        boxes: (N, 4) boxes in the video frame, NaN where unknown.
    """
    nodes = build_nodes(crops.without_labels(), embeddings, ClusteringConfig(centre_cameras=False), split_tracks=False)
    is_track = nodes.crops.tracks >= 0
    spans = np.where(is_track[:, None], nodes.spans, nodes.crops.times[:, None])
    order = np.lexsort([spans[:, 0], nodes.crops.recordings])
    tracklet_indices = np.argsort(order)[nodes.node_indices]
    tracklet_boxes = np.full((len(is_track), 2, 4), np.nan)
    if boxes is not None:
        crop_order = np.lexsort([crops.times, tracklet_indices])
        ends = np.cumsum(np.bincount(tracklet_indices))
        tracklet_boxes = boxes[crop_order[np.column_stack([np.append(0, ends[:-1]), ends - 1])]]
    return Tracklets(
        crops=nodes.crops.take(order),
        embeddings=nodes.embeddings[order],
        spans=spans[order],
        boxes=tracklet_boxes,
        stream_ids=nodes.stream_ids[order],
        is_track=is_track[order],
        tracklet_indices=tracklet_indices,
    )


def expand_ranges(starts: NDArray, counts: NDArray) -> tuple[NDArray, NDArray]:
    """Return the concatenation of `range(start, start + count)`, preceded by the index of each element's range."""
    range_indices = np.repeat(np.arange(len(starts)), counts)
    offsets = np.arange(len(range_indices)) - (np.cumsum(counts) - counts)[range_indices]
    return range_indices, starts[range_indices] + offsets


def find_simultaneous_pairs(tracklets: Tracklets) -> NDArray:
    """Return the (P, 2) pairs of tracks whose spans overlap or touch in one stream, which are different identities.

    Crops without a track are exempt, because coarse timestamps give one person several crops at the same time.
    """
    indices = np.flatnonzero(tracklets.is_track & ~np.isnan(tracklets.spans[:, 0]))
    indices = indices[np.lexsort([tracklets.spans[indices, 0], tracklets.stream_ids[indices]])]
    # Complex numbers sort by their real part first, which keeps the search within a stream.
    entry_keys, exit_keys = (tracklets.stream_ids[indices, None] + 1j * tracklets.spans[indices]).T
    successors = np.arange(len(indices)) + 1
    sources, targets = expand_ranges(successors, np.searchsorted(entry_keys, exit_keys, "right") - successors)
    return np.column_stack([indices[sources], indices[targets]])
