"""Pairwise F-score of pseudo labeling on the train rows of DATA, under ablations and with corrupted metadata."""

import argparse
import time
from dataclasses import replace

import numpy as np
from measure import print_metrics

import resight
from resight.data.crops import UNKNOWN, Crops
from resight.spatiotemporal.visits import find_visits

ABLATIONS = {
    "default": [],
    "no hypergraph": ["hypergraph.enabled=false"],
    "neighbor edges only": ["hypergraph.cluster_edges=false", "hypergraph.camera_edges=false"],
    "cluster edges only": ["hypergraph.neighbor_edges=false", "hypergraph.camera_edges=false"],
    "camera edges only": ["hypergraph.neighbor_edges=false", "hypergraph.cluster_edges=false"],
    "no camera edges": ["hypergraph.camera_edges=false"],
    "no split": ["hypergraph.split=false"],
    "no merge": ["hypergraph.merge=false"],
    "no outlier assignment": ["hypergraph.rescue=false"],
    "no whitening": ["clustering.whiten=false"],
    "no time": ["travel.model=none"],
    "the paper's time model": ["travel.model=paper"],
}
MAX_CLOCK_OFFSET_SECONDS = 600
TRACK_TIMEOUT_SECONDS = 10
IDENTITY_SWITCH_PROBABILITY = 0.1


def simulate_tracks(crops: Crops, rng: np.random.Generator) -> np.ndarray:
    """Return one track id per visit of an identity to a camera. Some visits continue the camera's previous track."""
    visits = find_visits(crops, crops.identities, TRACK_TIMEOUT_SECONDS)
    order = np.lexsort([visits.times, visits.cameras, visits.recordings])
    is_new_camera = np.diff(visits.cameras[order], prepend=-1) != 0
    visit_track_ids = np.empty(len(order), int)
    visit_track_ids[order] = np.cumsum((rng.random(len(order)) > IDENTITY_SWITCH_PROBABILITY) | is_new_camera)
    track_ids = np.full(len(crops), UNKNOWN)
    track_ids[visits.crop_indices] = visit_track_ids[visits.visit_indices]
    return track_ids


def corrupt_metadata(crops: Crops) -> dict[str, Crops]:
    """Return copies of `crops` with corrupted times or tracks, by experiment name."""
    rng = np.random.default_rng(0)
    clock_offsets = rng.uniform(-MAX_CLOCK_OFFSET_SECONDS, MAX_CLOCK_OFFSET_SECONDS, len(crops.camera_names))
    track_ids = simulate_tracks(crops, rng)
    return {
        "shuffled times": replace(crops, times=rng.permutation(crops.times)),
        "clock offsets of up to 10 minutes": replace(crops, times=crops.times + clock_offsets[crops.cameras]),
        "simulated tracks with id switches": replace(crops, tracks=track_ids),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a table or a benchmark directory with identities")
    parser.add_argument("vectors", help="a .npy file with one embedding per row of data")
    parser.add_argument("--only", nargs="+", help="the names of the experiments to run")
    arguments = parser.parse_args()
    crops = resight.read_crops(arguments.data)
    train_indices = crops.get_split_indices("train")
    train_crops = crops.take(train_indices)
    embeddings = np.load(arguments.vectors)[train_indices]
    experiments = {name: (train_crops, overrides) for name, overrides in ABLATIONS.items()}
    if not np.isnan(train_crops.times).all():
        experiments |= {name: (corrupted_crops, []) for name, corrupted_crops in corrupt_metadata(train_crops).items()}
    for name in arguments.only or experiments:
        experiment_crops, overrides = experiments[name]
        start_time = time.perf_counter()
        summary = resight.cluster(experiment_crops, vectors=embeddings, settings=overrides).summary
        print_metrics(name, {**summary, "seconds": time.perf_counter() - start_time})


if __name__ == "__main__":
    main()
