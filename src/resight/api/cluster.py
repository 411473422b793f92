"""The `cluster` command: pseudo labeling without training."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from resight.backends.device import DeviceLike
from resight.config.recipes import Overrides, resolve_recipe
from resight.config.training import Recipe
from resight.data.crops import UNKNOWN
from resight.data.loader import DataLike, read_crops
from resight.data.table_writer import write_table
from resight.embedding.source import EmbeddingSource, ModelLike, VectorsLike
from resight.files import check_output_file, write_bytes
from resight.labeling.metrics import compute_pair_f_score, summarize_labels
from resight.labeling.training_split import label_training_split
from resight.results import Result

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, repr=False)
class ClusterResult(Result):
    """The clusters of the N train rows.

    Attributes:
        paths: (N,) image paths, in table order.
        labels: (N,) cluster labels from 0, with -1 for an outlier.
        summary: `clusters` is the number of clusters, `outlier_share` the fraction of crops that are outliers, and
            `cross_camera_share` the fraction of clusters with more than one camera. If the table has identities,
            `f_score` is the pairwise F-score against them; they are used for nothing else.
    """

    paths: NDArray
    labels: NDArray
    summary: dict[str, float]

    def to_dict(self) -> dict[str, Any]:
        """Return `summary` and the number of `crops`."""
        return {"crops": len(self.labels), **self.summary}

    def to_dataframe(self) -> pd.DataFrame:
        """Return one row per crop, with the columns `path` and `cluster`."""
        return pd.DataFrame({"path": pd.Series(self.paths, dtype=object), "cluster": self.labels})


def cluster(
    data: DataLike,
    *,
    model: ModelLike | None = None,
    vectors: VectorsLike | None = None,
    out: str | Path | None = None,
    recipe: str | Path | Recipe = "fast",
    settings: Overrides = (),
    report: str | Path | None = None,
    device: DeviceLike = "auto",
) -> ClusterResult:
    """Cluster the train rows of `data` into identities, by appearance, camera, time and track.

    Args:
        data: A table, a DataFrame, a benchmark directory or a directory of images.
        model: The model that computes the embeddings: a model directory, an exported .onnx file or a loaded model.
            Pass exactly one of `model` and `vectors`.
        vectors: Precomputed embeddings, as an array or a .npy file with one row per row of `data`.
        out: A CSV file to write, with the columns `path` and `cluster`.
        recipe: The source of the clustering settings: "fast", "paper", a TOML file or a `Recipe`.
        settings: Overrides of individual settings, such as `["clustering.radius=0.6"]`.
        report: An HTML file to write, with thumbnails of sample clusters.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps", for the model and the k-NN search.

    Returns:
        The label of each train row, and summary statistics.

    Raises:
        InputError: An argument or input is invalid, there are fewer than 2 train rows, or an output cannot be written.
    """
    resolved_recipe = resolve_recipe(recipe, settings)
    crops = read_crops(data)
    source = EmbeddingSource(crops, model, vectors, device)
    if out is not None:
        check_output_file(Path(out), *source.input_paths)
    if report:
        from resight.report.thumbnails import check_report_file, render_groups_report

        check_report_file(Path(report), *source.input_paths)

    labels = label_training_split(crops, source.load_embeddings, resolved_recipe, device=source.device).labels
    if labels.max() < 0:
        logger.warning(
            "No clusters: every crop is an outlier. "
            "Increase the setting clustering.radius or decrease the setting clustering.min_samples."
        )
    train_crops = crops.take(crops.get_split_indices("train"))
    summary = summarize_labels(labels, train_crops.without_labels().cameras)
    if (train_crops.identities != UNKNOWN).any():
        summary["f_score"] = compute_pair_f_score(labels, train_crops.identities)
    result = ClusterResult(paths=train_crops.paths, labels=labels, summary=summary)

    if report:
        write_bytes(Path(report), render_groups_report(train_crops, labels).encode(errors="replace"))
    if out is not None:
        write_table(Path(out), result.to_dataframe())
    return result
