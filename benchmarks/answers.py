"""Accuracy of linking and of match decisions on DATA's query and gallery splits, from stored embeddings.

Tracks are simulated by splitting each identity at gaps of 20 seconds within a camera. Otherwise identities are used
only for scoring. For the match decisions, half of the query identities are removed from the gallery, and the
transition time model is fitted to pseudo-labels of the train split.
"""

import argparse
import time
from dataclasses import replace

import numpy as np
from measure import print_metrics
from memory_gallery import build_snapshot

import resight
from resight.config.labeling import LabelingConfig
from resight.data.crops import Crops
from resight.embedding.source import EmbeddingSource
from resight.gallery.evidence import QueryMetadata, compute_person_evidence, compute_time_evidence
from resight.gallery.scoring import compute_match_threshold, convert_to_scores
from resight.labeling.pipeline import generate_pseudo_labels
from resight.retrieval.metrics import score_ranking
from resight.retrieval.protocol import build_evaluation_protocol
from resight.spatiotemporal.model import TransitionTimeModel
from resight.spatiotemporal.visits import find_visits

SITE = "site"
TRACK_TIMEOUT_SECONDS = 20


def benchmark_linking(crops: Crops, embeddings: np.ndarray) -> None:
    """Print the metrics of `link` with simulated tracks and with single crops, excluding distractors."""
    indices = crops.get_split_indices("query", "gallery")
    query_identities = crops.identities[crops.get_split_indices("query")]
    indices = indices[np.isin(crops.identities[indices], query_identities)]
    test_crops = crops.take(indices)
    visits = find_visits(test_crops, test_crops.identities, timeout_seconds=TRACK_TIMEOUT_SECONDS)
    simulated_tracks = np.full(len(indices), -1)
    simulated_tracks[visits.crop_indices] = visits.visit_indices
    for name, tracks in {"tracks": simulated_tracks, "single crops": test_crops.tracks}.items():
        start_time = time.perf_counter()
        metrics = resight.link(replace(test_crops, tracks=tracks), vectors=embeddings[indices]).to_dict()
        print_metrics(f"link, {name}", {**metrics, "seconds": time.perf_counter() - start_time})


def score_gallery(
    crops: Crops, embeddings: np.ndarray, gallery_indices: np.ndarray, time_model: TransitionTimeModel
) -> dict[str, np.ndarray]:
    """Return the query split's (Q, G) scores by appearance and with time. Similarity breaks ties, as in `search`."""
    table = crops.to_dataframe().assign(site=SITE)
    snapshot = build_snapshot(table.iloc[gallery_indices], embeddings[gallery_indices])
    query_indices = crops.get_split_indices("query")
    evidence = compute_person_evidence(snapshot, embeddings[query_indices], snapshot.profile_sets)
    queries = table.iloc[query_indices][["site", "camera", "time", "recording"]].fillna({"recording": ""})
    time_evidence = [
        compute_time_evidence(snapshot, QueryMetadata(*query), time_model) for query in queries.itertuples(index=False)
    ]
    tie_breakers = 1e-7 * embeddings[query_indices] @ embeddings[gallery_indices].T
    return {
        name: convert_to_scores(values)[:, snapshot.person_indices] + tie_breakers
        for name, values in {"appearance": evidence, "with time": evidence + time_evidence}.items()
    }


def benchmark_match_decisions(crops: Crops, embeddings: np.ndarray, seed_count: int) -> None:
    """Print the ranking metrics of the whole gallery, and the open-set error rates for each seed."""
    train_indices = crops.get_split_indices("train")
    query_indices = crops.get_split_indices("query")
    all_gallery_indices = crops.get_split_indices("gallery")
    time_model = generate_pseudo_labels(
        crops.take(train_indices), embeddings[train_indices], LabelingConfig(), fit_time_model=True
    ).time_model
    scores_by_name = score_gallery(crops, embeddings, all_gallery_indices, time_model)
    for name, scores in scores_by_name.items():
        result = score_ranking(scores.__getitem__, *build_evaluation_protocol(crops)[1:])
        print_metrics(f"whole gallery, {name}", result.to_dict())

    query_identities = np.unique(crops.identities[query_indices])
    for seed in range(seed_count):
        absent_identities = np.random.default_rng(seed).permutation(query_identities)[: len(query_identities) // 2]
        gallery_indices = all_gallery_indices[~np.isin(crops.identities[all_gallery_indices], absent_identities)]
        is_absent = np.isin(crops.identities[query_indices], absent_identities)
        is_genuine = crops.identities[query_indices, None] == crops.identities[gallery_indices]
        is_cross_camera = crops.cameras[query_indices, None] != crops.cameras[gallery_indices]
        scores_by_name = score_gallery(crops, embeddings, gallery_indices, time_model)
        for name, scores in scores_by_name.items():
            for false_match_rate in (0.01, 0.05, 0.2):
                is_match = scores >= compute_match_threshold(false_match_rate)
                metrics = {
                    "false_match_rate": is_match[is_absent].any(axis=1).mean(),
                    "hit_rate": (is_match & is_genuine & is_cross_camera)[~is_absent].any(axis=1).mean(),
                    "precision": (is_match & is_genuine)[~is_absent].sum() / max(1, is_match[~is_absent].sum()),
                }
                print_metrics(f"seed {seed}, {name}, stated {false_match_rate}", metrics)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("vectors")
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    crops = resight.read_crops(options.data)
    embeddings = EmbeddingSource(crops, None, options.vectors).load_embeddings(np.arange(len(crops)))
    benchmark_linking(crops, embeddings)
    benchmark_match_decisions(crops, embeddings, options.seeds)


if __name__ == "__main__":
    main()
