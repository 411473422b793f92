"""The single-query protocol, computed by sorting, and camera centering."""

import numpy as np


def evaluate_by_sorting(scores, query_identities, query_view_ids, gallery_identities, gallery_view_ids):
    """Return the metrics of a (Q, G) score matrix, with the keys of `EvaluationResult.to_dict`."""
    average_precisions = []
    best_ranks = []
    for query_scores, identity, view_id in zip(scores, query_identities, query_view_ids, strict=True):
        gallery = zip(query_scores, gallery_identities, gallery_view_ids, strict=True)
        ranking = sorted(
            (-score, identity >= 0 and gallery_identity == identity)  # among equal scores, true matches come last
            for score, gallery_identity, gallery_view_id in gallery
            if not (gallery_identity == identity and gallery_view_id == view_id)
        )
        match_ranks = [rank for rank, (_, is_match) in enumerate(ranking, 1) if is_match]
        if match_ranks:
            average_precisions.append(np.mean([match_count / rank for match_count, rank in enumerate(match_ranks, 1)]))
            best_ranks.append(match_ranks[0])
    return {
        "mAP": 100 * np.mean(average_precisions),
        **{f"rank{rank}": 100 * np.mean(np.array(best_ranks) <= rank) for rank in (1, 5, 10)},
        "queries": len(best_ranks),
        "skipped": len(scores) - len(best_ranks),
    }


def center_by_camera_dense(embeddings, cameras):
    """Subtract each camera's mean, computed as if the camera had 20 more crops at the global mean, and normalize."""
    embeddings = embeddings.astype(float)
    camera_means = [
        (embeddings[cameras == camera].sum(axis=0) + 20 * embeddings.mean(axis=0)) / (np.sum(cameras == camera) + 20)
        for camera in cameras
    ]
    centered_embeddings = embeddings - camera_means
    return centered_embeddings / np.linalg.norm(centered_embeddings, axis=1, keepdims=True)
