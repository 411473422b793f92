"""The `link` command: one id for each person, across cameras and re-entries."""

import logging
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from resight.association.constraints import build_constraints, read_constraints
from resight.association.id_switches import find_id_switches
from resight.association.inference import associate_tracklets
from resight.association.person_ids import assign_person_ids, read_previous_ids
from resight.association.summary import tabulate_missed_merges, tabulate_tracks
from resight.association.tracklets import build_tracklets
from resight.backends.device import DeviceLike
from resight.config.recipes import Overrides, resolve_recipe
from resight.config.training import Recipe
from resight.data.crops import UNKNOWN, Crops
from resight.data.loader import DataLike, read_crops
from resight.data.metadata import describe_missing_metadata
from resight.data.table_writer import write_table
from resight.embedding.source import EmbeddingSource, ModelLike, VectorsLike
from resight.errors import InputError, Parameter, ParameterError, format_suggestion
from resight.files import check_output_file, write_bytes
from resight.labeling.metrics import compute_idf1, compute_pair_f_score
from resight.results import Result
from resight.spatiotemporal.model import TransitionTimeModel
from resight.video.clip_store import read_crop_boxes
from resight.video.rendering import VideoRenderer
from resight.video.track_export import TrackExporter

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, repr=False)
class LinkResult(Result):
    """The person of each of the N rows.

    Attributes:
        paths: (N,) image paths, in table order.
        people: (N,) person ids, from 1.
        confidences: (N,) for each row's track, the probability that it belongs with its person's other tracks; for a
            person with one track, that no other track is theirs.
        tracks: A DataFrame with one row for each track or untracked crop: `path` (its first crop), `camera`, `start`,
            `end`, `crops`, `person`, `confidence` and `id_switch` (the first crop after a suspected switch, or "").
        missed_merges: A DataFrame of the likeliest pairs of ids that are one person: `person_a`, `person_b` and
            `probability`.
        summary: The numbers of `tracks`, `people` and `id_switches`. If the table has identities, `f_score` and `idf1`
            are computed against them; they are used for nothing else. `videos` lists the MP4 files, if any.
    """

    paths: NDArray
    people: NDArray
    confidences: NDArray
    tracks: pd.DataFrame = field(repr=False)
    missed_merges: pd.DataFrame = field(repr=False)
    summary: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        """Return `summary` and the number of `crops`."""
        return {"crops": len(self.people), **self.summary}

    def to_dataframe(self) -> pd.DataFrame:
        """Return one row per crop, with the columns `path` and `person`."""
        return pd.DataFrame({"path": pd.Series(self.paths, dtype=object), "person": self.people})


def _get_site_time_model(source: EmbeddingSource, site: str | None) -> TransitionTimeModel | None:
    time_models = {entry.name: entry.travel for entry in source.model.sites} if source.model else {}
    if site and site not in time_models:
        hint = f"omit it{format_suggestion(site, time_models)}"
        raise ParameterError("site", site, expected=f"a site of {source.name}", hint=hint)
    return time_models.get(site or source.crops.site)


def _summarize_result(crops: Crops, person_ids: NDArray, switch_count: int) -> dict[str, Any]:
    summary: dict[str, Any] = {
        "tracks": len(np.setdiff1d(crops.tracks, [UNKNOWN])),
        "people": len(np.unique(person_ids)),
        "id_switches": switch_count,
    }
    if (crops.identities != UNKNOWN).any():
        labels = np.unique(person_ids, return_inverse=True)[1]
        summary["f_score"] = compute_pair_f_score(labels, crops.identities)
        summary["idf1"] = compute_idf1(labels, crops.identities)
    return summary


def link(
    data: DataLike,
    *,
    model: ModelLike | None = None,
    vectors: VectorsLike | None = None,
    out: str | Path | None = None,
    mot: str | Path | None = None,
    aicity: str | Path | None = None,
    first_frame: int = 1,
    report: str | Path | None = None,
    site: str | None = None,
    recipe: str | Path | Recipe = "fast",
    settings: Overrides = (),
    previous: str | Path | None = None,
    constraints: str | Path | None = None,
    people: int | None = None,
    track_table: str | Path | None = None,
    video: str | Path | None = None,
    device: DeviceLike = "auto",
) -> LinkResult:
    """Assign every row of `data` to a person, with a model that is fitted to `data` without labels.

    Args:
        data: A table, a DataFrame, a benchmark directory or a directory of images.
        model: Any model that `Embedder` accepts. Pass exactly one of `model` and `vectors`.
        vectors: Precomputed embeddings, as an array or a .npy file with one row per row of `data`.
        out: A CSV file to write, with the columns `path` and `person`.
        mot: A directory for one MOTChallenge result file per clip. `data` must come from `crop`.
        aicity: One AI City file to write for all clips. `data` must come from `crop`.
        first_frame: The number of the first frame in `aicity`: 0 or 1.
        report: An HTML file to write, with the least confident people and the likeliest missed merges.
        site: The site whose weights apply, and whose transition times do if `data` is too small to fit its own.
        recipe: The source of the settings: "fast", "paper", a TOML file or a `Recipe`.
        settings: Overrides of individual settings, such as `["clustering.link=1.1"]`.
        previous: An earlier `out`, whose ids are kept. It may be the same file as `out`.
        constraints: A table of `path_a,path_b,relation`, where the relation is "same" or "different".
        people: The number of people, if it is known.
        track_table: A CSV file to write, with the result's `tracks`.
        video: A directory for one MP4 file per clip, with each person's boxes and id. `data` must come from `crop` or
            `track`, and the source videos must still exist.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps", for the model and the k-NN search.

    Returns:
        The person and confidence of each row, and summary statistics.

    Raises:
        InputError: An argument or input is invalid, constraints contradict each other or `people`, or an output
            cannot be written.
    """
    resolved_recipe = resolve_recipe(recipe, settings)
    if people is not None and not (isinstance(people, Integral) and people >= 1):
        raise ParameterError("people", people, expected="a whole number >= 1")
    crops = read_crops(data)
    source = EmbeddingSource(crops, model, vectors, device, site)
    site_time_model = _get_site_time_model(source, site)
    previous_ids = None if previous is None else read_previous_ids(Path(previous), crops)
    corrections = None if constraints is None else read_constraints(Path(constraints), crops)
    exporter = TrackExporter(crops, mot, aicity, first_frame)
    renderer = VideoRenderer(crops, Path(video)) if video else None
    video_paths = renderer.output_paths if renderer else []

    input_paths = [*source.input_paths, *([Path(constraints)] if constraints else [])]
    other_outputs = [*exporter.output_paths, *video_paths, *(Path(path) for path in (track_table, report) if path)]
    if out:
        check_output_file(Path(out), *input_paths)
    input_paths += [Path(previous)] if previous else []
    for path in other_outputs:
        check_output_file(path, *input_paths)
    output_paths = [path.resolve() for path in [*other_outputs, *([Path(out)] if out else [])]]
    if len(set(output_paths)) < len(output_paths):
        raise InputError(t"two outputs have the same path; give {Parameter('out')} and each other output its own")
    if report:
        from resight.report.association import render_association_report
        from resight.report.thumbnails import check_report_file

        check_report_file(Path(report))
    for warning in describe_missing_metadata(crops):
        logger.warning(warning)

    unlabeled_crops = crops.without_labels()
    embeddings = source.load_embeddings(np.arange(len(crops)))
    tracklets = build_tracklets(unlabeled_crops, embeddings, read_crop_boxes(crops))
    association = associate_tracklets(
        tracklets,
        build_constraints(tracklets, corrections),
        resolved_recipe,
        identity_count=people,
        site_time_model=site_time_model,
        device=source.device,
    )
    person_ids = assign_person_ids(association.group_ids[tracklets.tracklet_indices], previous_ids)
    switch_indices = find_id_switches(unlabeled_crops, embeddings, association.genuine_cosine)
    if len(switch_indices):
        logger.warning(
            "Suspected id switches within tracks: %d, the first at '%s'. Tracks are not split.",
            len(switch_indices),
            crops.paths[switch_indices[0]],
        )
    summary = _summarize_result(crops, person_ids, len(switch_indices)) | exporter.summary
    if video_paths:
        summary["videos"] = [str(path) for path in video_paths]
    result = LinkResult(
        paths=crops.paths,
        people=person_ids,
        confidences=association.confidences[tracklets.tracklet_indices],
        tracks=tabulate_tracks(crops, tracklets, association, person_ids, switch_indices),
        missed_merges=tabulate_missed_merges(tracklets, association, person_ids),
        summary=summary,
    )

    files = exporter.format_files(person_ids)
    if report:
        page = render_association_report(crops, tracklets.tracklet_indices, result.tracks, result.missed_merges)
        files[Path(report)] = page.encode(errors="replace")
    for path, content in files.items():
        write_bytes(path, content)
    if track_table:
        write_table(Path(track_table), result.tracks)
    if out:
        write_table(Path(out), result.to_dataframe())
    if renderer:  # last, so that a failure in this slow step loses no other output
        renderer.render(person_ids)
    return result
