"""`run`: from videos to people, with every other command's defaults."""

import json
import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from resight.api.index import index
from resight.api.inspect_people import read_people_table
from resight.api.learn import learn
from resight.api.link import link
from resight.api.track import PerVideo, VideoPaths, track
from resight.api.visits import visits
from resight.backends.device import DeviceLike, select_device
from resight.data.crops import Crops
from resight.data.loader import read_crops
from resight.data.table_writer import write_table
from resight.embedding.embedder import Embedder, ModelLike
from resight.errors import DataError, InputError, Parameter, ParameterError
from resight.extras import require_extra
from resight.files import check_output_file, write_bytes
from resight.models.serialization import load_model
from resight.report.visits import render_visits_report
from resight.results import Result
from resight.tracking import DEFAULT_DETECTOR
from resight.tracking.detections import Detector

logger = logging.getLogger(__name__)
_RECORD_FILE_NAME = "run.json"


@dataclass(frozen=True, kw_only=True, repr=False)
class RunResult(Result):
    """The result of `run`.

    Attributes:
        tracks: The number of tracks.
        people: The number of people.
        verdict: The message of `learn`'s validation, or None if nothing was trained.
        report: The path of the page with the visit statistics, which links to the other outputs.
        table: The path of people.csv.
        gallery: The gallery directory.
        videos: The paths of the rendered videos.
    """

    tracks: int
    people: int
    verdict: str | None
    report: str
    table: str
    gallery: str
    videos: list[str]


def _check_output_directory(directory: Path, record: dict[str, Any]) -> None:
    """Raise InputError unless `directory` is empty or holds a run whose model does not depend on other arguments."""
    record_path = directory / _RECORD_FILE_NAME
    check_output_file(record_path)
    if not record_path.exists():
        if directory.exists() and any(directory.iterdir()):
            raise InputError(t"{directory} contains files that are not a run's; choose another {Parameter('out')}")
        return
    has_model = (directory / "gallery").exists() or (directory / "model").exists()
    if has_model and record_path.read_text() != json.dumps(record):
        raise InputError(
            t"{directory} contains a run with another {Parameter('model')} or {Parameter('minutes')}; "
            t"repeat that run's values, or choose another {Parameter('out')}"
        )


def _learn_site(
    crops: Crops, directory: Path, parent: ModelLike | None, minutes: float, site: str, device: DeviceLike
) -> ModelLike:
    """Return the model to link with. It stays the same when videos are added, as the gallery depends on it."""
    model_directory = directory / "model"
    if model_directory.exists():
        return model_directory
    if parent is not None and (directory / "gallery").exists():
        return parent
    try:
        learn(crops, model_directory, parent=parent, minutes=minutes, site=site, device=device)
    except DataError as error:
        if parent is None:
            raise
        logger.warning("Nothing was learned, so the given model is used: %s", error)
        return parent
    return model_directory


def run(
    videos: VideoPaths,
    *,
    out: str | Path,
    model: ModelLike | None = None,
    minutes: float = 3.0,
    camera: PerVideo[str] = None,
    start: PerVideo[str | float] = None,
    detector: str | Path | Detector = DEFAULT_DETECTOR,
    rate: float | None = None,
    device: DeviceLike = "auto",
) -> RunResult:
    """Track the people in `videos`, learn the site, link and index them, and write reports and annotated videos.

    Repeating a call resumes it. With further videos, it keeps the model and the people's ids.

    Args:
        videos: Video files, or MOTChallenge sequence directories.
        out: The output directory, whose name becomes the site's.
        model: The starting model: any that `Embedder` accepts. An ONNX file is used as it is. By default ImageNet
            weights, which need several dozen tracks to learn from.
        minutes: The time budget of `learn`. 0 uses `model` as it is.
        camera: The camera's name, for all videos or for each. By default each video's name.
        start: The time of the first frame, for all videos or for each. By default 0.
        detector: As in `track`.
        rate: The videos' frames per second. If given, it replaces their timestamps.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Returns:
        The counts and the output paths.

    Raises:
        InputError: An argument, a video or a model is invalid, or `out` contains something else.
    """
    if not 0 <= minutes < math.inf:
        raise ParameterError("minutes", minutes, expected="a finite number >= 0")
    if model is None and not minutes:
        raise ParameterError("minutes", minutes, expected=t"above 0 without {Parameter('model')}")
    require_extra("video")
    require_extra("gallery")
    device = select_device(device)
    directory = Path(out)
    site = directory.resolve().name
    embedder = None if model is None else Embedder(model, device=device)  # an invalid model fails before tracking
    should_learn = bool(minutes) and (embedder is None or embedder.model is not None)
    record = {"model": embedder.model_id if embedder else None, "minutes": float(minutes) if should_learn else 0.0}
    _check_output_directory(directory, record)
    write_bytes(directory / _RECORD_FILE_NAME, json.dumps(record).encode())

    logger.info("Step 1 of 4: tracking")
    options: dict[str, Any] = {"camera": camera, "start": start, "detector": detector, "rate": rate, "device": device}
    crops = read_crops(track(videos, out=directory / "crops", **options).table)
    logger.info("Step 2 of 4: %s", "learning" if should_learn else "learning is skipped")
    site_model = _learn_site(crops, directory, model, minutes, site, device) if should_learn else model
    assert site_model is not None
    is_learned = site_model is not model
    verdict = load_model(site_model).sites[-1].record["validation"]["message"] if is_learned else None

    logger.info("Step 3 of 4: indexing")
    index(crops, gallery=directory / "gallery", model=site_model, site=site, device=device)

    logger.info("Step 4 of 4: linking, rendering and reporting")
    people_path = directory / "people.csv"
    # `link` keeps these ids, so that a person has the same one in the videos as in the web app.
    write_table(people_path, read_people_table(gallery=directory / "gallery")[["path", "person"]])
    linked = link(
        crops,
        model=site_model,
        out=people_path,
        previous=people_path,
        report=directory / "people.html",
        video=directory / "video",
        mot=directory / "mot",
        device=device,
    )
    analysis = visits(crops, people=people_path, out=directory / "visits.csv").analysis
    links = {"People": "people.html"} | ({"Model": "model/report.html"} if is_learned else {})
    links |= {f"Video: {path.stem}": f"video/{quote(path.name)}" for path in map(Path, linked.summary["videos"])}
    report_path = directory / "report.html"
    write_bytes(report_path, render_visits_report(analysis, f"Visits to {site}", links).encode(errors="replace"))
    return RunResult(
        tracks=linked.summary["tracks"],
        people=linked.summary["people"],
        verdict=verdict,
        report=str(report_path),
        table=str(people_path),
        gallery=str(directory / "gallery"),
        videos=linked.summary["videos"],
    )
