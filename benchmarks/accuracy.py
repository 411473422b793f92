"""Accuracy against training minutes, and an ablation at a fixed step count. Finished runs are not repeated."""

import argparse
import json
from pathlib import Path

from measure import measure_resight, print_metrics

from resight import Embedder, load_model, read_crops
from resight.report.figures import create_subplots, encode_png
from resight.retrieval.metrics import score_ranking
from resight.retrieval.protocol import build_evaluation_protocol
from resight.retrieval.ranking import create_joint_scorer, create_reranking_scorer

ABLATIONS = {
    "default": [],
    "no-time": ["--set", "travel.model=none"],
    "paper-time": ["--set", "travel.model=paper"],
    "no-hypergraph": ["--set", "hypergraph.enabled=false"],
    "no-vetting": ["--set", "vetting.passes=0", "--set", "vetting.time_weight=0"],
    "no-smooth-ap": ["--set", "losses.smooth_ap=0"],
}
PLOTTED_RANKINGS = ("appearance", "camera only", "time", "time, re-ranked")


def evaluate_all_rankings(data: str, model_directory: Path) -> dict[str, dict]:
    """Return what `evaluate` gives with each of its flags, from one pass over the images."""
    crops = read_crops(data)
    model = load_model(model_directory)
    test_indices, queries, gallery = build_evaluation_protocol(crops)
    test_crops = crops.take(test_indices)
    embeddings = Embedder(model).crops(test_crops)
    rankings = {"appearance": (create_joint_scorer, None), "re-ranked": (create_reranking_scorer, None)}
    if site_time_model := model.sites[-1].travel:
        rankings["camera only"] = (create_joint_scorer, site_time_model.build_camera_control())
        rankings["time"] = (create_joint_scorer, site_time_model)
        rankings["time, re-ranked"] = (create_reranking_scorer, site_time_model)
    results = {}
    for name, (create_scorer, time_model) in rankings.items():
        scorer = create_scorer(test_crops, embeddings, len(queries.identities), time_model)
        results[name] = score_ranking(scorer, queries, gallery).to_dict()
    return results


def train_and_evaluate(data: str, model_directory: Path, *flags: object) -> dict[str, dict]:
    if not model_directory.exists():
        print_metrics(model_directory.name, measure_resight("learn", data, "--out", model_directory, *flags))
    results_path = model_directory.with_name(f"{model_directory.name}.json")
    if not results_path.exists():
        results_path.write_text(json.dumps(evaluate_all_rankings(data, model_directory)))
    results = json.loads(results_path.read_text())
    for name, metrics in results.items():
        print_metrics(f"{model_directory.name}, {name}", metrics)
    return results


def plot_accuracy(minutes: list[float], runs: list[dict]) -> bytes:
    figure, (axes,) = create_subplots(1, column_count=1, subplot_size=(6.4, 3.6))
    for name in reversed([name for name in PLOTTED_RANKINGS if name in runs[0]]):
        axes.plot(minutes, [results[name]["mAP"] for results in runs], marker="o", label=name)
    axes.set(xlabel="Training minutes (one run per point)", ylabel="mAP (%)", xticks=minutes, xlim=(0, None))
    axes.legend(frameon=False)
    return encode_png(figure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--minutes", nargs="+", type=float, default=[])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ablation", nargs=2, type=int, metavar=("EPOCHS", "STEPS"))
    options = parser.parse_args()
    seed_flags = ("--set", f"seed={options.seed}")
    runs = [
        train_and_evaluate(
            options.data,
            options.output_directory / f"{minutes:g}-minutes-{options.seed}",
            "--minutes",
            minutes,
            *seed_flags,
        )
        for minutes in options.minutes
    ]
    if len(runs) > 1:
        (options.output_directory / "accuracy.png").write_bytes(plot_accuracy(options.minutes, runs))
    for name, flags in ABLATIONS.items() if options.ablation else ():
        schedule_flags = "--set=schedule.epochs={} --set=schedule.steps={}".format(*options.ablation).split()
        train_and_evaluate(options.data, options.output_directory / name, *schedule_flags, *seed_flags, *flags)


if __name__ == "__main__":
    main()
