"""Continual-learning methods compared on one plan, with equal step counts.

All methods and seeds start from one model of the first site: `--first`, or else the plan's first step. Every image is
routed, as if its site were unknown. Forgetting here is a site's score directly after its training, minus its final
score. The same command resumes.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
from measure import print_metrics

import resight
from resight.api.lifelong import evaluate_with_cache, read_plan_datasets
from resight.config.lifelong import read_plan
from resight.config.recipes import flatten_overrides
from resight.data.crops import Crops
from resight.models.model import Model

ONE_NETWORK_SETTINGS = {
    "retention.branches": False,
    "retention.ignore_cameras": False,
    "retention.sites": "latest",
    "validation.holdout": 0,
}
SEQUENTIAL_METHODS = {
    "fine-tuning": ONE_NETWORK_SETTINGS | {"retention.transfer": 0, "retention.fusion": 0},
    "transfer": ONE_NETWORK_SETTINGS | {"retention.transfer": 0.1, "retention.fusion": 0},
    "averaging": ONE_NETWORK_SETTINGS | {"retention.transfer": 0, "retention.fusion": 0.5},
    "dkp": ONE_NETWORK_SETTINGS | {"retention.transfer": 0.1, "retention.fusion": 0.5},
    "default": {},
}


def concatenate_sites(sites: list[Crops]) -> Crops:
    """Return all training rows as one site, with distinct cameras and identities."""
    training_sets = [site.take(site.get_split_indices("train")) for site in sites]

    def make_distinct_codes(column: str) -> np.ndarray:
        codes = np.concatenate(
            [getattr(crops, column) * len(training_sets) + index for index, crops in enumerate(training_sets)]
        )
        return np.unique(codes, return_inverse=True)[1]

    cameras = make_distinct_codes("cameras")
    return replace(
        training_sets[0].take(np.zeros(len(cameras), int)),
        paths=np.array(
            [str(crops.get_image_path(crop_index)) for crops in training_sets for crop_index in range(len(crops))],
            object,
        ),
        cameras=cameras,
        camera_names=tuple(map(str, range(cameras.max() + 1))),
        identities=make_distinct_codes("identities"),
        times=np.concatenate([crops.times for crops in training_sets]),
    )


class Comparison:
    """The data sets of a plan, and the models that each method trains on them."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.plan = read_plan(options.plan)
        self.datasets = read_plan_datasets(self.plan, options.plan, options.root)
        self.site_settings = {
            name: flatten_overrides(self.plan.set) | flatten_overrides(site.set)
            for name, site in zip(self.datasets, self.plan.sites, strict=False)
        }
        self.first_site, *self.later_sites = self.site_settings
        crops = self.datasets[self.first_site]
        if options.first:
            self.first_model = resight.load_model(options.first)
        else:
            self.first_model = self.train_site(self.first_site, "first", {})
        if options.first_test_people:
            identities = np.unique(crops.identities[crops.get_split_indices("query")])[: options.first_test_people]
            is_kept = np.isin(crops.identities, identities)
            is_kept[crops.get_split_indices("train")] = True
            self.datasets[self.first_site] = crops.take(np.flatnonzero(is_kept))

    def train_site(
        self,
        name: str,
        directory_name: str,
        settings: dict,
        parent: Model | None = None,
        crops: Crops | None = None,
    ) -> Model:
        return resight.learn(
            crops or self.datasets[name],
            self.options.output_directory / directory_name,
            parent=parent,
            supervised=not self.options.label_free,
            recipe=self.plan.recipe,
            settings=self.site_settings[name] | settings,
            site=name,
        )

    def compute_map(self, model: Model, name: str) -> float:
        return evaluate_with_cache(model, self.datasets[name], self.options.output_directory / "scores")["mAP"]

    def evaluate_model(self, model: Model) -> dict[str, float]:
        scores = {name: self.compute_map(model, name) for name in self.datasets}
        scores["seen"] = fmean(scores[name] for name in self.site_settings)
        if unseen_names := self.datasets.keys() - self.site_settings.keys():
            scores["unseen"] = fmean(scores[name] for name in unseen_names)
        return scores

    def run_sequential(self, method: str, seed: int) -> dict[str, float]:
        model = self.first_model
        initial_scores = {}
        for previous_name, name in zip(self.site_settings, self.later_sites, strict=False):
            initial_scores[previous_name] = self.compute_map(model, previous_name)
            model = self.train_site(name, f"{method}-{seed}-{name}", SEQUENTIAL_METHODS[method] | {"seed": seed}, model)
        scores = self.evaluate_model(model)
        scores["forgetting"] = fmean(score - scores[name] for name, score in initial_scores.items())
        return scores | {f"initial {name}": score for name, score in initial_scores.items()}

    def run_alone(self, seed: int) -> dict[str, float]:
        scores = {self.first_site: self.compute_map(self.first_model, self.first_site)}
        for name in self.later_sites:
            scores[name] = self.compute_map(self.train_site(name, f"alone-{seed}-{name}", {"seed": seed}), name)
        return scores | {"seen": fmean(scores.values())}

    def run_joint(self, seed: int) -> dict[str, float]:
        settings = {"schedule.steps": sum(site["schedule.steps"] for site in self.site_settings.values()), "seed": seed}
        crops = concatenate_sites([self.datasets[name] for name in self.site_settings])
        return self.evaluate_model(self.train_site(self.first_site, f"joint-{seed}", settings, crops=crops))


def main() -> None:
    methods = [*SEQUENTIAL_METHODS, "alone", "joint"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plan", type=Path)
    parser.add_argument("root", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--label-free", action="store_true")
    parser.add_argument("--first", type=Path)
    parser.add_argument("--first-test-people", type=int, help="evaluate the first site on N identities")
    options = parser.parse_args()
    comparison = Comparison(options)
    for seed in options.seeds:
        for method in options.methods:
            if method in SEQUENTIAL_METHODS:
                metrics = comparison.run_sequential(method, seed)
            else:
                metrics = comparison.run_alone(seed) if method == "alone" else comparison.run_joint(seed)
            print_metrics(f"{method}, seed {seed}", metrics)


if __name__ == "__main__":
    main()
