"""`evaluate`: retrieval metrics of the query rows against the gallery rows."""

import logging
from pathlib import Path

import numpy as np

from resight.backends.device import DeviceLike
from resight.config.recipes import Overrides, resolve_recipe
from resight.config.training import Recipe
from resight.data.crops import Crops
from resight.data.loader import DataLike, read_crops
from resight.embedding.source import EmbeddingSource, ModelLike, VectorsLike
from resight.errors import DataError, InputError, Parameter
from resight.labeling.training_split import label_training_split
from resight.retrieval.metrics import EvaluationResult, score_ranking
from resight.retrieval.protocol import build_evaluation_protocol
from resight.retrieval.ranking import Scorer, augment_database, create_joint_scorer, create_reranking_scorer
from resight.spatiotemporal.model import TransitionTimeModel
from resight.spatiotemporal.visits import has_camera_and_time

logger = logging.getLogger(__name__)


def _resolve_time_model(
    source: EmbeddingSource, test_crops: Crops, site: str | None, recipe: Recipe, parameter: Parameter
) -> TransitionTimeModel:
    """Return the model's time model for the site, or fit one to the train rows. It never sees identities or test rows.

    Error messages name `parameter`, which is the argument that requested the time model.
    """
    if not has_camera_and_time(test_crops.without_labels()).any():
        raise DataError(t"{test_crops.source}: {parameter} needs a camera and a time on the query and gallery rows")
    if source.model:
        site_name = site or test_crops.site
        time_models = {model_site.name: model_site.travel for model_site in source.model.sites}
        if site_name not in time_models:
            raise DataError(
                t"the model has no transition times for a site named '{site_name}'; if these are the cameras of one "
                t"of its sites ({', '.join(time_models)}), name it with {Parameter('site')}, or else omit {parameter}"
            )
        time_model = time_models[site_name]
        origin = f"the model's site '{site_name}'"
    else:
        time_model = label_training_split(
            source.crops, source.load_embeddings, recipe, fit_time_model=True, device=source.device
        ).time_model
        origin = f"the train rows of {test_crops.source}"
    if time_model is None:
        raise DataError(t"{origin} gave no transition times; train on rows with cameras and times, or omit {parameter}")

    untimed_count = int(np.isnan(time_model.build_time_table(test_crops).corrected_times).sum())
    if untimed_count == len(test_crops):
        raise DataError(
            t"{test_crops.source}: none of its cameras is in {origin}; use the same camera names, or omit {parameter}"
        )
    if untimed_count:
        logger.warning(
            "%d test rows have no time or no camera of %s, and are ranked by appearance alone.", untimed_count, origin
        )
    if not time_model.weight:
        logger.warning("Times are uninformative about identity in %s, so their weight is 0.", origin)
    return time_model


def _open_comparison_source(crops: Crops, path: str | Path, device: DeviceLike) -> EmbeddingSource:
    if Path(path).suffix == ".npy":
        return EmbeddingSource(crops, None, path, device)
    return EmbeddingSource(crops, path, None, device)


def evaluate(
    data: DataLike,
    *,
    model: ModelLike | None = None,
    vectors: VectorsLike | None = None,
    time: bool = False,
    rerank: bool = False,
    smooth: bool = False,
    camera_only: bool = False,
    same_camera: bool = False,
    site: str | None = None,
    recipe: str | Path | Recipe = "fast",
    settings: Overrides = (),
    report: str | Path | None = None,
    pictures: bool = False,
    compare: str | Path | None = None,
    device: DeviceLike = "auto",
) -> EvaluationResult:
    """Rank the gallery rows of `data` for each query row, and compute mAP and CMC under the single-query protocol.

    Args:
        data: The crops, with identities and with query and gallery splits.
        model: The model that embeds the crops. Give exactly one of `model` and `vectors`.
        vectors: Precomputed embeddings, as an array or a .npy file with one row for each row of `data`.
        time: Rank by the joint appearance and time score (MGH+). The transition times come from the model or, if it
            is an exported file or `vectors` is given, from clustering the train rows.
        rerank: Apply k-reciprocal re-ranking over all queries and the gallery.
        smooth: Average each gallery embedding with its nearest neighbors (database-side augmentation).
        camera_only: The control for `time`, which it overrides: ignore time deltas, and only demote pairs within one
            camera.
        same_camera: Also count true matches in the query's camera.
        site: The site whose weights and transition times are used. By default, the name of the directory of `data`.
        recipe: The recipe for clustering the train rows: a name, a TOML file or a `Recipe`.
        settings: Overrides of the recipe's settings.
        report: An HTML file to write, with the metrics and the CMC curve.
        pictures: Include ranked lists of thumbnails in the report.
        compare: A second model or .npy file, which is evaluated with the same options for the report.
        device: The device for the model and the k-NN searches: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Returns:
        The metrics of `model` or `vectors`. Those of `compare` are only in the report.

    Raises:
        DataError: No query can be scored, or transition times are requested but unavailable.
        InputError: An argument is invalid, such as `pictures` or `compare` without `report`.
    """
    resolved_recipe = resolve_recipe(recipe, settings)
    crops = read_crops(data)
    test_indices, queries, gallery = build_evaluation_protocol(crops, same_camera)
    test_crops = crops.take(test_indices)
    query_count = len(queries.identities)
    sources = [EmbeddingSource(crops, model, vectors, device, site)]
    if compare:
        sources.append(_open_comparison_source(crops, compare, device))
    if report:
        # Imported late because Matplotlib is slow to load.
        from resight.report.evaluation import Ranking, write_evaluation_report
        from resight.report.thumbnails import check_report_file

        check_report_file(Path(report), *(path for source in sources for path in source.input_paths))
    elif pictures or compare:
        raise InputError(
            t"{Parameter('pictures')} and {Parameter('compare')} apply only to a report; "
            t"name its file with {Parameter('report')}"
        )

    def create_scorer(source: EmbeddingSource) -> Scorer:
        time_model = None
        if time or camera_only:
            parameter = Parameter("time" if time else "camera_only")
            time_model = _resolve_time_model(source, test_crops, site, resolved_recipe, parameter)
            if camera_only:
                time_model = time_model.build_camera_control()
        embeddings = source.load_embeddings(test_indices)
        if smooth:
            gallery_crops = crops.take(test_indices[query_count:])
            embeddings[query_count:] = augment_database(
                gallery_crops, embeddings[query_count:], time_model, device=source.device
            )
        if rerank:
            return create_reranking_scorer(test_crops, embeddings, query_count, time_model, device=source.device)
        return create_joint_scorer(test_crops, embeddings, query_count, time_model)

    scorers = [create_scorer(source) for source in sources]
    results = [score_ranking(scorer, queries, gallery) for scorer in scorers]
    if report:
        components = {
            "appearance": True,
            "cameras": camera_only,
            "transition times": time and not camera_only,
            "database-side augmentation": smooth,
            "re-ranking": rerank,
        }
        method = ", ".join(name for name, is_used in components.items() if is_used)
        rankings = list(map(Ranking, (source.name for source in sources), results, scorers, strict=True))
        write_evaluation_report(Path(report), test_crops, queries, gallery, method, rankings, with_thumbnails=pictures)
    return results[0]
