"""Clustering, evaluation and re-ranking beside their peers, in one run.

DIRECTORY holds crops.csv and vectors.npy. A peer is any command that takes DIRECTORY as its last argument and
prints one JSON object; the scoring peer's has `evaluator_seconds` and, with its distances, `seconds`.
"""

import argparse
import shlex
import tempfile
import timeit
from pathlib import Path

import numpy as np
from measure import measure_command, measure_resight, print_metrics

from resight import read_crops
from resight.graph.transforms import l2_normalize_inplace
from resight.retrieval.metrics import score_ranking
from resight.retrieval.protocol import build_evaluation_protocol
from resight.retrieval.ranking import create_joint_scorer


def time_scoring(directory: Path) -> dict:
    """Time the evaluation from embeddings in memory, and from the precomputed scores that an evaluator takes."""
    crops = read_crops(directory)
    test_indices, queries, gallery = build_evaluation_protocol(crops)
    embeddings = l2_normalize_inplace(np.load(directory / "vectors.npy")[test_indices].astype(np.float32))
    scorer = create_joint_scorer(crops.take(test_indices), embeddings, len(queries.identities), None)
    precomputed_scores = scorer(slice(None))
    scorers = {"seconds": scorer, "evaluator_seconds": lambda query_slice: precomputed_scores[query_slice].copy()}
    return {
        name: np.median(
            timeit.repeat(lambda scorer=scorer: score_ranking(scorer, queries, gallery), number=1, repeat=3)
        )
        for name, scorer in scorers.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    for job in ("cluster", "score", "rerank"):
        parser.add_argument(f"--peer-{job}", metavar="COMMAND")
    options = parser.parse_args()
    input_arguments = (options.directory, "--vectors", options.directory / "vectors.npy")
    with tempfile.TemporaryDirectory() as temporary_directory:
        jobs = {
            "cluster": ("cluster", *input_arguments, "--out", Path(temporary_directory) / "clusters.csv"),
            "score": ("evaluate", *input_arguments),
            "rerank": ("evaluate", *input_arguments, "--rerank"),
        }
        for job, arguments in jobs.items():
            runs = sorted((measure_resight(*arguments) for _ in range(3)), key=lambda run: run["wall_s"])
            print_metrics(f"{job}, median of 3", runs[1])
            if peer := getattr(options, f"peer_{job}"):
                print_metrics(f"{job}, peer", measure_command(*shlex.split(peer), options.directory))
    print_metrics("scoring alone", time_scoring(options.directory))
    for flags in ("--camera-only", "--time", "--time --smooth", "--time --rerank"):
        print_metrics(f"evaluate {flags}", measure_resight("evaluate", *input_arguments, *flags.split()))


if __name__ == "__main__":
    main()
