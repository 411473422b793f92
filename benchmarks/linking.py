"""`link` on the site suite that sites.py writes, beside average linkage with each site's best threshold.

That baseline reads the true identities to choose its threshold and camera centering, so it bounds what one appearance
threshold can reach. Figures are means over the seeds. Embeddings are cached beside each table.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage

import resight
from resight.association.tracklets import build_tracklets
from resight.data.crops import UNKNOWN, Crops
from resight.graph.transforms import center_by_camera
from resight.labeling.metrics import compute_idf1, compute_pair_f_score

THRESHOLDS = np.arange(0.02, 1, 0.01)  # cosine distances
CONFIDENCE_EDGES = [0, 0.5, 0.7, 0.85, 0.95, 1]


def evaluate_best_threshold(crops: Crops, embeddings: np.ndarray) -> dict[str, float]:
    tracklets = build_tracklets(crops, embeddings)
    labelings = []
    for track_embeddings in (
        tracklets.embeddings,
        center_by_camera(tracklets.embeddings.copy(), tracklets.crops.cameras),
    ):
        tree = linkage(track_embeddings, "average", "cosine")
        labelings += [fcluster(tree, threshold, "distance")[tracklets.tracklet_indices] for threshold in THRESHOLDS]
    labels = max(labelings, key=lambda labels: compute_pair_f_score(labels, crops.identities))
    return {
        "baseline F": compute_pair_f_score(labels, crops.identities),
        "baseline IDF1": compute_idf1(labels, crops.identities),
        "baseline count": labels.max(),
    }


def mark_correct_tracks(crops: Crops, tracks: pd.DataFrame) -> pd.DataFrame:
    """A linked track is correct if at least half of its person's other tracks share its identity."""
    tracks = tracks.assign(identity=crops.identities[crops.find_indices(tracks["path"])])
    other_counts = tracks.groupby("person")["path"].transform("size") - 1
    agreeing_counts = tracks.groupby(["person", "identity"])["path"].transform("size") - 1
    is_only_track = tracks.groupby("identity")["path"].transform("size") == 1
    is_linked = other_counts > 0
    return tracks.assign(
        linked=is_linked, correct=np.where(is_linked, 2 * agreeing_counts >= other_counts, is_only_track)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite_directory", type=Path)
    parser.add_argument("model")
    parser.add_argument("--without", nargs="+", choices=["track", "time"], default=[], help="columns to remove")
    options = parser.parse_args()
    embedder = resight.Embedder(options.model)
    rows = []
    marked_tracks = []
    for table_path in sorted(options.suite_directory.glob("*/*/crops.csv")):
        crops = resight.read_crops(table_path)
        embeddings_path = table_path.with_name(f"{embedder.model_id}.npy")
        if not embeddings_path.exists():
            np.save(embeddings_path, embedder.crops(crops))
        embeddings = np.load(embeddings_path)
        if "track" in options.without:
            crops = replace(crops, tracks=np.full(len(crops), UNKNOWN))
        if "time" in options.without:
            crops = replace(crops, times=np.full(len(crops), np.nan))
        result = resight.link(crops, vectors=embeddings)
        metrics = {"F": result.summary["f_score"], "IDF1": result.summary["idf1"], "count": result.summary["people"]}
        labels = {"site": crops.site, "people": len(np.unique(crops.identities))}
        rows.append(labels | metrics | evaluate_best_threshold(crops, embeddings))
        marked_tracks.append(mark_correct_tracks(crops, result.tracks))
    means = pd.DataFrame(rows).groupby("site").mean()
    print(means.round(3).to_string())
    print(means.filter(regex="F").mean().round(3).to_string())
    tracks = pd.concat(marked_tracks)
    groups = tracks.groupby(["linked", pd.cut(tracks["confidence"], CONFIDENCE_EDGES, include_lowest=True)])
    print(groups["correct"].agg(["mean", "size"]).round(3).to_string())


if __name__ == "__main__":
    main()
