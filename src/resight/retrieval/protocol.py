"""The single-query protocol: which rows are evaluated, and which true matches count."""

import numpy as np
from numpy.typing import NDArray

from resight.data.crops import UNKNOWN, Crops
from resight.errors import DataError, Parameter
from resight.retrieval.metrics import RetrievalLabels


def _has_cross_view_match(queries: RetrievalLabels, gallery: RetrievalLabels) -> NDArray:
    """Return (Q,) booleans, true for the queries whose identity is in the gallery under another view id."""
    identity_count = max(queries.identities.max(), gallery.identities.max()) + 1
    min_view_ids = np.full(identity_count, np.inf)
    max_view_ids = np.full(identity_count, -np.inf)
    is_labeled = gallery.identities != UNKNOWN
    np.minimum.at(min_view_ids, gallery.identities[is_labeled], gallery.view_ids[is_labeled])
    np.maximum.at(max_view_ids, gallery.identities[is_labeled], gallery.view_ids[is_labeled])
    has_lower_view = min_view_ids[queries.identities] < queries.view_ids
    has_higher_view = max_view_ids[queries.identities] > queries.view_ids
    return (has_lower_view | has_higher_view) & (queries.identities != UNKNOWN)


def build_evaluation_protocol(
    crops: Crops, same_camera: bool = False
) -> tuple[NDArray, RetrievalLabels, RetrievalLabels]:
    """Select the rows to evaluate and assign their labels.

    Args:
        crops: A table with query and gallery splits.
        same_camera: Whether true matches in the query's camera count. The query's image itself never counts.

    Returns:
        The indices of the query rows followed by the gallery rows, the query labels, and the gallery labels.

    Raises:
        DataError: A split is empty, no row has an identity, or no query has a true match that counts.
    """
    query_indices = crops.get_split_indices("query")
    gallery_indices = crops.get_split_indices("gallery")
    for split, split_indices in (("query", query_indices), ("gallery", gallery_indices)):
        if not len(split_indices):
            raise DataError(
                f"{crops.source} has no {split} rows; add a split column that marks rows as query and as gallery"
            )
    test_indices = np.concatenate([query_indices, gallery_indices])
    identities = crops.identities[test_indices]
    if (identities == UNKNOWN).all():
        raise DataError(f"{crops.source}: the query and gallery rows have no identity; fill in the identity column")

    view_ids = crops.cameras[test_indices]
    ignores_camera = (view_ids == UNKNOWN) | same_camera
    if ignores_camera.any():
        # A view id per path, below UNKNOWN, still keeps an image from matching itself.
        _, path_ids = np.unique(crops.paths[test_indices], return_inverse=True)
        view_ids = np.where(ignores_camera, UNKNOWN - 1 - path_ids, view_ids)
    query_count = len(query_indices)
    queries = RetrievalLabels(identities[:query_count], view_ids[:query_count])
    gallery = RetrievalLabels(identities[query_count:], view_ids[query_count:])
    if not _has_cross_view_match(queries, gallery).any():
        raise DataError(
            t"{crops.source}: no query has a match in another camera of the gallery; add gallery crops of the "
            t"same identities from other cameras, or count matches in one camera with {Parameter('same_camera')}"
        )
    return test_indices, queries, gallery


def describe_unmatched_queries(crops: Crops) -> list[str]:
    """Return a warning if a test split is empty, or if some queries have no true match in another camera."""
    query_indices = crops.get_split_indices("query")
    gallery_indices = crops.get_split_indices("gallery")
    if not len(query_indices):
        return ["There are gallery rows but no query rows, so nothing can be scored."] if len(gallery_indices) else []
    if not len(gallery_indices):
        return ["There are query rows but no gallery rows, so nothing can be scored."]

    def count_matches(keys: NDArray, is_eligible: NDArray) -> NDArray:
        gallery_keys = np.sort(keys[gallery_indices[is_eligible[gallery_indices]]])
        query_keys = keys[query_indices]
        return np.searchsorted(gallery_keys, query_keys, "right") - np.searchsorted(gallery_keys, query_keys, "left")

    is_labeled = crops.identities != UNKNOWN
    identity_camera_keys = crops.identities * (crops.cameras.max() + 2) + crops.cameras + 1
    match_counts = count_matches(crops.identities, is_labeled)
    same_camera_counts = count_matches(identity_camera_keys, is_labeled & (crops.cameras != UNKNOWN))
    unmatched_count = np.count_nonzero(match_counts == same_camera_counts)
    if not unmatched_count:
        return []
    verb = "has" if unmatched_count == 1 else "have"
    return [
        f"{unmatched_count:,} of {len(query_indices):,} queries {verb} no match in another camera of the gallery. "
        "Scoring across cameras skips such queries."
    ]
