"""`lifelong`: train on a sequence of sites, and evaluate on every site after each."""

import hashlib
import json
import logging
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from resight.api.evaluate import evaluate
from resight.api.learn import learn
from resight.backends.device import DeviceLike, select_device
from resight.backends.distributed import DistributedContext
from resight.config.lifelong import LifelongPlan, SiteConfig, read_plan
from resight.config.recipes import RECIPE_NAMES, Overrides, flatten_overrides, resolve_recipe
from resight.data.benchmarks.subset import first_identities
from resight.data.crops import Crops
from resight.data.images import verify_images
from resight.data.loader import read_crops
from resight.embedding.embedder import Embedder
from resight.errors import DataError, Parameter
from resight.files import check_output_file, sanitize_file_name, write_bytes
from resight.models.model import Model
from resight.report.lifelong import render_lifelong_report
from resight.report.model import REPORT_FILE_NAME
from resight.report.text import format_table
from resight.results import Result
from resight.retrieval.protocol import build_evaluation_protocol
from resight.training.methods.registry import select_method

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)
_METRICS = ("mAP", "rank1")


@dataclass(frozen=True, kw_only=True, repr=False)
class LifelongResult(Result):
    """The scores of each step of a plan.

    Attributes:
        sites: The names of the training sites, in order.
        unseen: The names of the data sets that are only evaluated.
        matrix: For "mAP" and "rank1", percentages with one row per step and one column for each of `sites + unseen`.
        models: The model directory of each step.
    """

    sites: list[str]
    unseen: list[str]
    matrix: dict[str, list[list[float]]]
    models: list[str]

    def compute_summary(self, metric: str) -> dict[str, float | None]:
        """Return `seen_average`, `unseen_average` and `forgetting` for `metric`, each None if it has no terms.

        Forgetting is the mean, over all sites but the last, of the site's best earlier score since it was trained
        minus its final score.
        """
        *earlier_rows, final_row = self.matrix[metric]
        site_count = len(self.sites)
        score_drops = [
            max(row[site_index] for row in earlier_rows[site_index:]) - final_row[site_index]
            for site_index in range(site_count - 1)
        ]
        terms = {
            "seen_average": final_row[:site_count],
            "unseen_average": final_row[site_count:],
            "forgetting": score_drops,
        }
        return {name: fmean(values) if values else None for name, values in terms.items()}

    def to_dict(self) -> dict[str, Any]:
        """Return the fields and the summaries, as in the command's JSON output."""
        content = asdict(self)
        for metric in _METRICS:
            for name, value in self.compute_summary(metric).items():
                content.setdefault(name, {})[metric] = value
        return content

    def to_dataframe(self) -> pd.DataFrame:
        """Return one row per step and data set, with columns `after`, `dataset`, `unseen`, `mAP` and `rank1`."""
        import pandas as pd

        return pd.DataFrame(
            {"after": site_name, "dataset": dataset_name, "unseen": dataset_name in self.unseen}
            | {metric: scores[step_index][dataset_index] for metric, scores in self.matrix.items()}
            for step_index, site_name in enumerate(self.sites)
            for dataset_index, dataset_name in enumerate(self.sites + self.unseen)
        )

    def format_tables(self) -> str:
        """Return the matrix and the summary of each metric as text."""
        sections = []
        for metric in _METRICS:
            header = [f"{metric} after", *self.sites, *(f"{name} (unseen)" for name in self.unseen)]
            rows = [[name, *row] for name, row in zip(self.sites, self.matrix[metric], strict=True)]
            summary = ", ".join(
                f"{name.replace('_', ' ')} {value:.1f}"
                for name, value in self.compute_summary(metric).items()
                if value is not None
            )
            sections.append(f"{format_table([header, *rows])}\n{summary}")
        return "\n\n".join(sections)


def lifelong(
    plan: str | Path,
    out: str | Path,
    *,
    root: str | Path | None = None,
    settings: Overrides = (),
    device: DeviceLike = "auto",
) -> LifelongResult:
    """Train on the sites of a plan in order, and evaluate on all its data sets after each site.

    All data and settings are validated before training starts. Repeating a call resumes it.

    Args:
        plan: A TOML file that lists the sites.
        out: The directory for the model of each step, scores.json, scores.txt and report.html.
        root: The base directory of the plan's data paths; by default the directory of `plan`.
        settings: Overrides for every site. They take precedence over those in the plan.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Returns:
        The score matrices and the model directories.

    Raises:
        InputError: The plan, a setting or a data set is invalid or missing.
    """
    device = select_device(device)
    run_on_main = DistributedContext(device).run_on_main_and_broadcast
    plan_path = Path(plan)
    output_directory = Path(out)
    cache_directory = output_directory / "scores"
    config = read_plan(plan_path)
    check_output_file(output_directory / "scores.json")
    datasets = read_plan_datasets(config, plan_path, plan_path.parent if root is None else Path(root))
    steps = _prepare_steps(config, plan_path, datasets, output_directory, settings)
    for crops in datasets.values():
        test_indices = build_evaluation_protocol(crops)[0]
        if not cache_directory.exists():
            verify_images(crops.take(test_indices))

    model = None
    score_rows = []
    for step_number, arguments in enumerate(steps, 1):
        logger.info("Site %d of %d: %s", step_number, len(steps), arguments["site"])
        model = learn(**arguments, parent=model, device=device)
        score_rows.append(
            [
                run_on_main(partial(evaluate_with_cache, model, crops, cache_directory, device))
                for crops in datasets.values()
            ]
        )
    dataset_names = list(datasets)
    result = LifelongResult(
        sites=dataset_names[: len(steps)],
        unseen=dataset_names[len(steps) :],
        matrix={metric: [[scores[metric] for scores in row] for row in score_rows] for metric in _METRICS},
        models=[str(arguments["out"]) for arguments in steps],
    )
    run_on_main(lambda: _write_result(result, output_directory))
    return result


def _prepare_steps(
    plan: LifelongPlan, plan_path: Path, datasets: dict[str, Crops], output_directory: Path, settings: Overrides
) -> list[dict[str, Any]]:
    """Validate each site's settings and training images, and return its arguments for `learn`."""
    recipe: str | Path | None = plan.recipe
    if plan.recipe and plan.recipe.lower() not in RECIPE_NAMES:
        recipe = plan_path.parent / plan.recipe.replace("\\", "/")
    steps = []
    for step_number, (name, site) in enumerate(zip(datasets, plan.sites, strict=False), 1):
        method_class = select_method(supervised=plan.supervised if site.supervised is None else site.supervised)
        overrides = flatten_overrides(plan.set) | flatten_overrides(site.set) | flatten_overrides(settings)
        resolved_recipe = resolve_recipe(recipe or "fast", overrides, supervised=method_class.uses_identities)
        training_crops = method_class.select_training_crops(datasets[name], resolved_recipe)
        model_directory = output_directory / f"{step_number}-{sanitize_file_name(name)}"
        if not model_directory.exists():
            verify_images(training_crops)
        steps.append(
            {
                "data": datasets[name],
                "out": model_directory,
                "site": name,
                "method": method_class.name,
                "recipe": recipe,
                "settings": overrides,
                "minutes": site.minutes or plan.minutes,
            }
        )
    return steps


def _write_result(result: LifelongResult, output_directory: Path) -> None:
    write_bytes(output_directory / "scores.json", json.dumps(result.to_dict(), indent=1).encode())
    write_bytes(output_directory / "scores.txt", f"{result.format_tables()}\n".encode())
    write_bytes(output_directory / REPORT_FILE_NAME, render_lifelong_report(result.to_dict()).encode())


def evaluate_with_cache(
    model: Model, crops: Crops, cache_directory: Path, device: DeviceLike = "auto"
) -> dict[str, float]:
    """Evaluate `model` on the test rows of `crops`. The scores are cached by model and rows, for resumed runs.

    The benchmark gives no site at test time, so each image is routed.
    """
    test_crops = crops.take(crops.get_split_indices("query", "gallery"))
    columns = (test_crops.paths, test_crops.cameras, test_crops.identities, test_crops.splits)
    cache_key = repr((model.model_id, test_crops.site, [column.tolist() for column in columns]))
    cache_path = cache_directory / f"{hashlib.sha256(cache_key.encode()).hexdigest()[:16]}.json"
    if not cache_path.exists():
        embeddings = Embedder(model, device=device).crops(test_crops)
        write_bytes(cache_path, json.dumps(evaluate(test_crops, vectors=embeddings, device=device).to_dict()).encode())
    return json.loads(cache_path.read_bytes())


def read_plan_datasets(plan: LifelongPlan, plan_path: Path, root_directory: Path) -> dict[str, Crops]:
    """Return the crops of the plan's sites and then of its unseen data sets, by name.

    Raises:
        DataError: Two entries have the same name, or data is missing. The message lists all missing paths.
    """
    located_entries = []
    missing_descriptions = []
    for entry in [*plan.sites, *plan.unseen]:
        alternatives = [entry.data] if isinstance(entry.data, str) else entry.data
        paths = [root_directory / Path(alternative.replace("\\", "/")).expanduser() for alternative in alternatives]
        existing_paths = [path for path in paths if path.exists()]
        if existing_paths:
            located_entries.append((entry, existing_paths[0]))
        else:
            missing_descriptions.append(" or ".join(map(str, paths)))
    if missing_descriptions:
        raise DataError(
            t"{plan_path}: missing data: {'; '.join(missing_descriptions)}. "
            t"Set {Parameter('root')}, or correct or remove those entries"
        )
    datasets = {}
    for entry, path in located_entries:
        crops = read_crops(path, seed=plan.split_seed)
        name = entry.name or crops.site
        if name in datasets:
            raise DataError(f"{plan_path}: two entries are named '{name}'; give each a unique name")
        if isinstance(entry, SiteConfig) and entry.identities:
            crops = first_identities(crops, entry.identities)
        datasets[name] = crops
    return datasets
