"""`link` before and after `learn` on each site of a suite, and how well validation ranks the epochs.

Identities only score the results. Finished sites are not repeated.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pandas as pd
from scipy.stats import spearmanr

import resight
from resight.backends.device import CPU
from resight.config.recipes import resolve_recipe
from resight.config.training import Recipe
from resight.training.methods.mgh import MGHMethod
from resight.training.run import create_initial_encoder
from resight.training.validation import ValidationSet


def measure_site(table_path: Path, model_directory: Path, options: argparse.Namespace) -> dict:
    crops = resight.read_crops(table_path)
    # Training subsamples long tracks.
    subsampled_crops = MGHMethod.select_training_crops(crops, resolve_recipe("fast", options.set))
    training_crops = crops.take(crops.find_indices(subsampled_crops.paths))
    compute_margins = ValidationSet.compute_margins
    margins = []
    f_scores = []

    def record_margins(validation_set, embeddings):
        pair_margins = compute_margins(validation_set, embeddings)
        margins.append(float(pair_margins.mean()))
        f_scores.append(resight.link(training_crops, vectors=embeddings.copy()).summary["f_score"])
        return pair_margins

    with mock.patch.object(ValidationSet, "compute_margins", record_margins):
        model = resight.learn(crops, model_directory, parent=options.parent, settings=options.set, site="new")
    initial_model = options.parent or replace(model, encoder=create_initial_encoder(Recipe(**model.recipe), None, CPU))
    before, after = (resight.link(crops, model=source).summary for source in (initial_model, model))
    record = model.sites[-1].record
    return {
        "F before": before["f_score"],
        "F after": after["f_score"],
        "count before": before["people"],
        "count after": after["people"],
        "verdict": record["validation"]["verdict"],
        "steps": record["steps"],
        "seconds": record["seconds"],
        "margins": margins,
        "F by epoch": f_scores,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="+", help="each site's crops.csv")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--from", dest="parent", help="the starting model; by default ImageNet weights")
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    results = {}
    for table_path in options.tables:
        site_name = table_path.parent.name
        result_path = options.out / f"{site_name}.json"
        if not result_path.exists():
            result_path.write_text(json.dumps(measure_site(table_path, options.out / site_name, options)))
        results[site_name] = json.loads(result_path.read_text())
    table = pd.DataFrame(results.values(), index=list(results))
    table["rank correlation"] = [spearmanr(row["margins"], row["F by epoch"])[0] for row in results.values()]
    print(table.drop(columns=["margins", "F by epoch"]).round(3).to_string())
    print(table[["F before", "F after"]].mean().round(3).to_string())


if __name__ == "__main__":
    main()
