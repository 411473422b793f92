"""`demo`: train and evaluate on a synthetic camera network."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from resight.api.evaluate import evaluate
from resight.api.learn import learn
from resight.api.run import RunResult, run
from resight.backends.device import DeviceLike, select_device
from resight.config.recipes import Overrides, flatten_overrides, resolve_recipe
from resight.data.loader import read_crops
from resight.data.synthetic import generate_dataset
from resight.errors import InputError, Parameter, ParameterError
from resight.extras import find_missing_modules
from resight.files import check_output_file, write_bytes
from resight.report.model import REPORT_FILE_NAME, render_model_report
from resight.results import Result
from resight.retrieval.metrics import EvaluationResult
from resight.tracking.synthetic_videos import write_synthetic_videos
from resight.training.run import create_initial_encoder
from resight.training.seeding import preserve_rng_state

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)
_MARKER_FILE_NAME = ".resight-demo"
_DEMO_OVERRIDES = {"schedule.epochs": 3, "schedule.steps": 40}


@dataclass(frozen=True, kw_only=True, repr=False)
class DemoResult(Result):
    """Retrieval scores on synthetic test identities, which are disjoint from the training identities.

    Attributes:
        before: The scores of the initial encoder.
        after: The scores of the trained model, by appearance.
        after_with_time: The scores of the trained model, by appearance and transition times.
        data: The directory of the synthetic data set.
        model: The model directory.
        report: The HTML report.
        run: What `run` made of synthetic videos with that model, or None without the video and gallery extras.
    """

    before: EvaluationResult
    after: EvaluationResult
    after_with_time: EvaluationResult
    data: Path
    model: Path
    report: Path
    run: RunResult | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the command's JSON output as a dictionary."""
        paths = {"data": str(self.data), "model": str(self.model), "report": str(self.report)}
        return {"synthetic": True, **self._collect_scores(), **paths, "run": self.run.to_dict() if self.run else None}

    def to_dataframe(self) -> pd.DataFrame:
        """Return one row for each of `before`, `after` and `after_with_time`, with one column per score."""
        import pandas as pd

        return pd.DataFrame([{"stage": stage, **scores} for stage, scores in self._collect_scores().items()])

    def _collect_scores(self) -> dict[str, dict[str, Any]]:
        return {
            "before": self.before.to_dict(),
            "after": self.after.to_dict(),
            "after_with_time": self.after_with_time.to_dict(),
        }


def demo(
    out: str | Path = "resight-demo", *, settings: Overrides = (), people: int = 120, device: DeviceLike = "auto"
) -> DemoResult:
    """Generate a synthetic camera network, train on it without labels, and evaluate before and after training.

    The model then goes through `run` on synthetic videos, in which people are detected by background subtraction.

    Args:
        out: The directory for the data, the model and the report.
        settings: Overrides of the `fast` recipe, which the demo shortens to 3 epochs of 40 steps.
        people: The number of training identities. The test set has half as many.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Returns:
        The scores and the output paths.

    Raises:
        InputError: A setting is invalid, or `out` contains files that the demo would overwrite.
    """
    if people < 2:
        raise ParameterError("people", people, expected="at least 2")
    device = select_device(device)
    recipe = resolve_recipe("fast", _DEMO_OVERRIDES | flatten_overrides(settings))
    output_directory = Path(out)
    data_directory = output_directory / "synthetic"
    model_directory = output_directory / "model"
    report_path = output_directory / REPORT_FILE_NAME
    marker_path = output_directory / _MARKER_FILE_NAME
    owned_paths = (data_directory, model_directory, report_path, output_directory / "videos", output_directory / "run")
    check_output_file(marker_path)
    if not marker_path.exists() and any(path.exists() for path in owned_paths):
        raise InputError(
            t"{output_directory} contains files that the demo would replace; choose another {Parameter('out')}"
        )
    write_bytes(marker_path, b"")

    crops = read_crops(generate_dataset(data_directory, train_identity_count=people, test_identity_count=people // 2))
    test_crops = crops.take(crops.get_split_indices("query", "gallery"))
    model = learn(crops, model_directory, recipe=recipe, device=device)
    with preserve_rng_state(device):
        initial_encoder = create_initial_encoder(
            recipe.model_copy(update={"network": model.encoder.config}), None, device
        )
    result = DemoResult(
        before=evaluate(test_crops, model=replace(model, encoder=initial_encoder), device=device),
        after=evaluate(test_crops, model=model, device=device),
        after_with_time=evaluate(test_crops, model=model, time=True, device=device),
        data=data_directory,
        model=model_directory,
        report=report_path,
    )
    evaluations = {"before": result.before, "after": result.after, "after, with time": result.after_with_time}
    scores = {label: evaluation.to_dict() for label, evaluation in evaluations.items()}
    write_bytes(report_path, render_model_report(model, scores))
    if find_missing_modules("video") or find_missing_modules("gallery"):
        logger.warning('The videos are skipped. For them, run in a clone of resight: pip install ".[all]"')
        return result
    videos, detector = write_synthetic_videos(output_directory / "videos", max(2, people // 12))
    video_model = replace(model, sites=())  # the videos have other transition times than the crops
    options: dict[str, Any] = {"model": video_model, "minutes": 0, "detector": detector, "device": device}
    return replace(result, run=run(videos, out=output_directory / "run", **options))
