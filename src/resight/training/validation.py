"""A validation score that needs no identities and that pseudo labels cannot inflate.

The two ends of a held-out track are one person, and are never trained on. Their cosine is compared with that of a hard
impostor. Training that merges different people raises the impostors' cosines, and so lowers the score.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from resight.association.tracklets import Tracklets, find_simultaneous_pairs
from resight.data.crops import Crops
from resight.graph.labels import relabel_by_first_occurrence
from resight.graph.transforms import center_by_camera

MIN_AVAILABLE_GROUPS = 24
_MIN_HELD_OUT_GROUPS = 8
_MAX_HELD_OUT_GROUPS = 64
_MAX_SAMPLED_CROPS = 4096  # for the camera means, and likewise for the impostors
_IMPOSTOR_QUANTILE = 0.95  # of all other groups, few of which are the same person
_MIN_SIMULTANEOUS_TRACKS = 2
_MAX_CLUSTER_MEMBERS = 32


@dataclass(frozen=True, kw_only=True)
class ValidationSet:
    """V groups of crops that are excluded from training. A group is a track, or a cluster of the starting model.

    Attributes:
        cameras: (N,) camera indices.
        is_held_out: (N,) true for the crops of the V groups.
        pairs: (V, 2) the first and the last crop of each group.
        impostor_indices: (I,) the last crop of each of a sample of all groups.
        simultaneous_indices: Maps a row of `pairs` to crops that are known to show other people, if there are enough.
        group_kind: "tracks" or "clusters".
        available_count: The number of groups with at least two crops.
        favors_start: Whether the margin understates a gain, so that any gain counts.
    """

    cameras: NDArray
    is_held_out: NDArray
    pairs: NDArray
    impostor_indices: NDArray
    simultaneous_indices: dict[int, NDArray]
    group_kind: str
    available_count: int
    favors_start: ClassVar[bool] = False

    @property
    def is_too_small(self) -> bool:
        """Whether the site has too few groups to validate on."""
        return self.available_count < MIN_AVAILABLE_GROUPS

    def _center_crops(self, embeddings: NDArray, *index_arrays: NDArray) -> tuple[NDArray, NDArray]:
        """Return the sorted indices of `index_arrays`, the impostors and a sample, and their centered embeddings."""
        sample_indices = np.arange(0, len(embeddings), 1 + len(embeddings) // _MAX_SAMPLED_CROPS)
        used_indices = np.unique(np.concatenate([sample_indices, self.impostor_indices, *index_arrays]))
        return used_indices, center_by_camera(embeddings[used_indices], self.cameras[used_indices])

    def compute_margins(self, embeddings: NDArray) -> NDArray:
        """Return the (V,) cosines of the pairs minus those of their hard impostors, after centering by camera.

        The hard impostor is the nearest simultaneous track or, failing that, the 95th percentile of all other groups.
        """
        used_indices, centered = self._center_crops(embeddings, self.pairs.ravel(), *self.simultaneous_indices.values())
        query_indices, partner_indices = self.pairs.T
        cosines = centered[np.searchsorted(used_indices, query_indices)] @ centered.T
        margins = np.empty(len(self.pairs))
        for row, partner_index in enumerate(partner_indices):
            if row in self.simultaneous_indices:
                impostor_cosine = cosines[row, np.searchsorted(used_indices, self.simultaneous_indices[row])].max()
            else:
                other_indices = self.impostor_indices[self.impostor_indices != partner_index]
                other_cosines = cosines[row, np.searchsorted(used_indices, other_indices)]
                impostor_cosine = np.quantile(other_cosines, _IMPOSTOR_QUANTILE)
            margins[row] = cosines[row, np.searchsorted(used_indices, partner_index)] - impostor_cosine
        return margins


@dataclass(frozen=True, kw_only=True)
class GraphClusterValidationSet(ValidationSet):
    """Held-out graph clusters. With weak embeddings one holds several people, whom training rightly separates.

    They are also the crops that the starting weights find most similar, which favors those weights.

    Attributes:
        member_indices: For each of the V clusters, up to 32 of its crops.
    """

    member_indices: list[NDArray]
    favors_start: ClassVar[bool] = True

    def compute_margins(self, embeddings: NDArray) -> NDArray:
        """Return each cluster's mean over its crops of the cosine with the nearest other one, minus an impostor's."""
        used_indices, centered = self._center_crops(embeddings, *self.member_indices)
        margins = np.empty(len(self.member_indices))
        for row, indices in enumerate(self.member_indices):
            members = centered[np.searchsorted(used_indices, indices)]
            other_indices = self.impostor_indices[self.impostor_indices != self.pairs[row, 1]]
            impostor_cosines = members @ centered[np.searchsorted(used_indices, other_indices)].T
            nearest_cosines = (members @ members.T).max(axis=1, where=~np.eye(len(members), dtype=bool), initial=-1)
            margins[row] = np.mean(nearest_cosines - np.quantile(impostor_cosines, _IMPOSTOR_QUANTILE, axis=1))
        return margins


def _find_group_ends(crops: Crops, group_ids: NDArray) -> NDArray:
    """Return the (G, 2) first and last crop, by time and then by path, of each of the consecutive `group_ids`."""
    order = np.argsort(crops.paths, kind="stable")
    order = order[np.lexsort([crops.times[order], group_ids[order]])]
    bounds = np.searchsorted(group_ids[order], np.arange(group_ids.max() + 2))
    return order[np.column_stack([bounds[:-1], bounds[1:] - 1])]


def hold_out_clusters(crops: Crops, labels: NDArray, fraction: float) -> ValidationSet:
    """Hold out a `fraction` of the groups that have two or more crops, from 8 to 64 groups.

    Args:
        crops: The N crops.
        labels: (N,) group labels, -1 for a crop that belongs to none.
        fraction: The setting validation.holdout.
    """
    group_ids = relabel_by_first_occurrence(labels)[0]
    group_ends = _find_group_ends(crops, group_ids)
    available_ids = np.flatnonzero(group_ends[:, 0] != group_ends[:, 1])
    held_out_count = np.clip(round(fraction * len(available_ids)), _MIN_HELD_OUT_GROUPS, _MAX_HELD_OUT_GROUPS)
    held_out_ids = np.random.default_rng(0).permutation(available_ids)[:held_out_count]
    return ValidationSet(
        cameras=crops.cameras,
        is_held_out=np.isin(group_ids, held_out_ids),
        pairs=group_ends[held_out_ids],
        impostor_indices=group_ends[:: 1 + len(group_ends) // _MAX_SAMPLED_CROPS, 1],
        simultaneous_indices={},
        group_kind="clusters",
        available_count=len(available_ids),
    )


def hold_out_graph_clusters(crops: Crops, labels: NDArray, fraction: float) -> ValidationSet:
    """Like `hold_out_clusters`, for `labels` whose clusters may each hold several people."""
    validation_set = hold_out_clusters(crops, labels, fraction)
    members = [np.flatnonzero(labels == label)[:_MAX_CLUSTER_MEMBERS] for label in labels[validation_set.pairs[:, 0]]]
    return GraphClusterValidationSet(**vars(validation_set), member_indices=members)


def hold_out_tracks(crops: Crops, tracklets: Tracklets, fraction: float) -> ValidationSet:
    """Like `hold_out_clusters`, with the `tracklets` of `crops` as the groups and simultaneous tracks as impostors."""
    validation_set = hold_out_clusters(crops, tracklets.tracklet_indices, fraction)
    last_indices = _find_group_ends(crops, tracklets.tracklet_indices)[:, 1]
    simultaneous_pairs = find_simultaneous_pairs(tracklets)
    simultaneous_indices = {}
    for row, tracklet_index in enumerate(tracklets.tracklet_indices[validation_set.pairs[:, 0]]):
        other_tracklets = simultaneous_pairs[:, ::-1][simultaneous_pairs == tracklet_index]
        if len(other_tracklets) >= _MIN_SIMULTANEOUS_TRACKS:
            simultaneous_indices[row] = last_indices[other_tracklets]
    return replace(validation_set, simultaneous_indices=simultaneous_indices, group_kind="tracks")
