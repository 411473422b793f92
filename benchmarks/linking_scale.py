"""`link` on synthetic schedules: regulars who return daily, and growing numbers of tracks and cameras.

A regular's crop is their mean embedding in one camera plus a random real residual, from DATA's query and gallery rows
and their VECTORS. The growth runs use random embeddings.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measure import measure_resight, print_metrics, run_in_subprocess

import resight

REGULAR_COUNT = 100
TRANSITION_SECONDS = 40
CROPS_PER_PASS = 3
GROWTH_SIZES = [(10_000, 50), (100_000, 50), (10_000, 500), (100_000, 500)]  # tracks and cameras
TRACKS_PER_IDENTITY = 5


def link_regulars(data: str, vectors_path: Path, cameras: list[str], day_count: int) -> dict:
    rng = np.random.default_rng(0)
    table = resight.read_crops(data).to_dataframe()
    table = table[table["identity"].isin(table["identity"][table["split"] == "query"])]
    embeddings = np.load(vectors_path).astype(np.float32)
    views = {key: embeddings[rows.index] for key, rows in table.groupby(["identity", "camera"])}
    residuals = np.concatenate([view - view.mean(axis=0) for view in views.values() if len(view) > 2])
    identities = [i for i in table["identity"].unique() if all((i, camera) in views for camera in cameras)]
    rows = []
    means = []
    for day in range(day_count):
        for identity in identities[:REGULAR_COUNT]:
            arrival_time = 86_400 * day + rng.uniform(0, 3600)
            for step, camera in enumerate(cameras):
                means.append(views[identity, camera].mean(axis=0))
                entry_time = arrival_time + TRANSITION_SECONDS * step
                rows += [(camera, entry_time + offset, len(means), identity) for offset in range(CROPS_PER_PASS)]
    crops = pd.DataFrame(rows, columns=["camera", "time", "track", "identity"])
    vectors = np.repeat(means, CROPS_PER_PASS, axis=0) + residuals[rng.integers(len(residuals), size=len(crops))]
    return resight.link(crops.assign(path=crops.index.astype(str) + ".jpg"), vectors=vectors).to_dict()


def write_growth_site(directory: Path, track_count: int, camera_count: int) -> None:
    """Each identity passes consecutive cameras of a ring, and someone enters each camera about once a minute."""
    rng = np.random.default_rng(0)
    identity_count = track_count // TRACKS_PER_IDENTITY
    identities, steps = np.divmod(np.arange(track_count), TRACKS_PER_IDENTITY)
    arrival_times = rng.uniform(0, 60 * track_count / camera_count, identity_count)
    columns = {
        "path": [f"{index}.jpg" for index in range(track_count)],
        "camera": (rng.integers(camera_count, size=identity_count)[identities] + steps) % camera_count,
        "time": arrival_times[identities] + TRANSITION_SECONDS * steps + rng.normal(0, 3, track_count),
        "track": np.arange(track_count),
        "identity": identities,
    }
    pd.DataFrame(columns).to_csv(directory / "crops.csv", index=False)
    noise = rng.standard_normal((track_count, 512), np.float32)
    np.save(directory / "vectors.npy", rng.standard_normal((identity_count, 512), np.float32)[identities] + 0.7 * noise)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("vectors", type=Path)
    parser.add_argument("--cameras", nargs="+", default=["1", "3", "5", "6"])
    parser.add_argument("--days", nargs="*", type=int, default=[1, 5, 10, 30, 60])
    parser.add_argument("--growth", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    for track_count, camera_count in GROWTH_SIZES if options.growth else ():
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            run_in_subprocess(write_growth_site, directory, track_count, camera_count)
            arguments = ("--vectors", directory / "vectors.npy", "--out", directory / "people.csv", "--device", "cpu")
            print_metrics(f"{camera_count} cameras", measure_resight("link", directory, *arguments))
    for day_count in options.days:
        print_metrics(f"{day_count} days", link_regulars(options.data, options.vectors, options.cameras, day_count))


if __name__ == "__main__":
    main()
