"""Time, memory and k-NN recall by dataset size, on synthetic embeddings with MSMT17's real cameras and times.

LISTS is the directory of MSMT17's list files. For larger sizes, the lists are repeated as additional recordings with
new identities.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measure import measure_resight, print_metrics, run_in_subprocess

from resight import read_crops
from resight.config.labeling import TransitionTimeConfig
from resight.graph.neighbors import NeighborSearch
from resight.graph.transforms import center_by_camera, l2_normalize_inplace
from resight.labeling.pipeline import fit_time_model_from_labels
from resight.spatiotemporal.model import compute_time_scores

EMBEDDING_DIM = 512
LATENT_DIM = 96
CLOTHING_STYLE_COUNT = 200
QUERY_COUNT = 3000
CHUNK_SIZE = 50_000
RECALL_K = 30
RECALL_SAMPLE_SIZE = 300
TIME_MODEL_SAMPLE_SIZE = 13_000


def generate_embeddings(identities: np.ndarray, cameras: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return float16 unit embeddings with Gaussian terms for clothing style, identity, visit, camera and noise."""

    def sample_normal(row_count: int, column_count: int = LATENT_DIM) -> np.ndarray:
        return rng.standard_normal((row_count, column_count), np.float32)

    identity_count = identities.max() + 1
    visit_ids = np.unique(identities * 100 + cameras, return_inverse=True)[1]
    styles = sample_normal(CLOTHING_STYLE_COUNT)[rng.integers(CLOTHING_STYLE_COUNT, size=identity_count)]
    latents = (0.7 * styles + 0.7 * sample_normal(identity_count))[identities]
    latents += 0.6 * sample_normal(visit_ids.max() + 1)[visit_ids]
    latents += 0.4 * sample_normal(100)[cameras]
    latents += 0.6 * sample_normal(len(identities))
    projection = sample_normal(LATENT_DIM, EMBEDDING_DIM) / LATENT_DIM**0.5
    chunks = [
        l2_normalize_inplace(chunk @ projection + 0.3 * sample_normal(len(chunk), EMBEDDING_DIM)).astype(np.float16)
        for chunk in np.array_split(latents, 1 + len(latents) // CHUNK_SIZE)
    ]
    return np.concatenate(chunks)


def write_dataset(list_directory: Path, row_count: int, output_directory: Path) -> None:
    """Write vectors.npy, crops.csv, and test.csv, which splits the same rows into queries and a gallery."""
    source_crops = read_crops(list_directory)
    rng = np.random.default_rng(0)
    repetitions, offsets = np.divmod(np.arange(row_count), len(source_crops))
    indices = np.lexsort([source_crops.identities, source_crops.recordings])[offsets]
    identities = np.unique(repetitions * 10**6 + source_crops.identities[indices], return_inverse=True)[1]
    cameras = source_crops.cameras[indices]
    np.save(output_directory / "vectors.npy", generate_embeddings(identities, cameras, rng))
    table = pd.DataFrame(
        {
            "path": np.arange(row_count),
            "camera": cameras,
            "time": source_crops.times[indices],
            "identity": identities,
            "recording": repetitions * 100 + source_crops.recordings[indices],
        }
    )
    table.to_csv(output_directory / "crops.csv", index=False)
    table["split"] = np.where(rng.permutation(row_count) < QUERY_COUNT, "query", "gallery")
    table.to_csv(output_directory / "test.csv", index=False)


def report_recall(data_directory: Path) -> None:
    """Print the fraction of the exact `RECALL_K` nearest neighbors that the search returns, on a sample of crops."""
    crops = read_crops(data_directory)
    embeddings = center_by_camera(np.load(data_directory / "vectors.npy").astype(np.float32), crops.cameras)
    fit_indices = np.arange(min(len(crops), TIME_MODEL_SAMPLE_SIZE))
    time_model = fit_time_model_from_labels(
        crops.take(fit_indices), embeddings[fit_indices], crops.identities[fit_indices], TransitionTimeConfig()
    )
    time_tables = {"appearance": None, "appearance_and_time": time_model.scale_for_knn().build_time_table(crops)}
    search = NeighborSearch(embeddings)
    sample_indices = np.linspace(0, len(crops) - 1, RECALL_SAMPLE_SIZE).astype(int)
    recalls = {}
    for name, time_table in time_tables.items():
        neighbor_indices = search.find_nearest(RECALL_K, time_table).indices
        hits = []
        for indices in np.array_split(sample_indices, 10):
            scores = embeddings[indices] @ embeddings.T
            if time_table:
                scores += compute_time_scores(time_table, indices, np.broadcast_to(np.arange(len(crops)), scores.shape))
            exact_indices = np.argpartition(-scores, RECALL_K)[:, :RECALL_K]
            hits += map(np.isin, exact_indices, neighbor_indices[indices], strict=True)
        recalls[name] = float(np.mean(hits))
    print_metrics(f"recall {len(crops)}", recalls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lists", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[13_000, 130_000, 1_000_000])
    parser.add_argument("--jobs", nargs="+", default=["cluster", "score", "rerank", "recall"])
    arguments = parser.parse_args()
    for row_count in arguments.sizes:
        with tempfile.TemporaryDirectory() as temporary_directory:
            data_directory = Path(temporary_directory)
            run_in_subprocess(write_dataset, arguments.lists, row_count, data_directory)
            embedding_arguments = ("--vectors", data_directory / "vectors.npy")
            commands = {
                "cluster": ("cluster", data_directory, *embedding_arguments, "--out", data_directory / "clusters.csv"),
                "score": ("evaluate", data_directory / "test.csv", *embedding_arguments),
                "rerank": ("evaluate", data_directory / "test.csv", *embedding_arguments, "--rerank"),
            }
            for job in arguments.jobs:
                if job == "recall":
                    run_in_subprocess(report_recall, data_directory)
                else:
                    print_metrics(f"{job} {row_count}", measure_resight(*commands[job]))


if __name__ == "__main__":
    main()
