"""A search with match decisions: choosing the score, applying its threshold and collecting warnings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from numpy.typing import NDArray

from resight.errors import InputError, Parameter, format_suggestion
from resight.gallery.evidence import QueryMetadata, compute_time_evidence
from resight.gallery.filters import EntryFilter
from resight.gallery.generation import Generation
from resight.gallery.ranking import Ranking, rank_entries, score_entry, score_images
from resight.gallery.schema import Column, Entry, format_entries
from resight.gallery.scoring import compute_match_threshold
from resight.gallery.snapshot import Snapshot
from resight.gallery.summaries import Record, summarize_people


@dataclass(frozen=True, kw_only=True)
class SearchRequest:
    """The validated arguments of `resight.search` other than the images. Times are in seconds."""

    entry_ids: Sequence[str]
    top_k: int
    group_by_person: bool
    site: str | None
    camera: str | None
    time: float | None
    recording: str
    entry_filter: EntryFilter
    uses_corrected_clocks: bool = False
    false_match_rate: float


class Matches(NamedTuple):
    """The outcome of a search.

    Attributes:
        hits_by_query: For each query, its best entries with `score`, `similarity` and `match`.
        people_by_query: For each query, the people of those entries.
        verdicts: For each query, "match", "no_match" or "uncalibrated".
        is_calibrated: Whether the sites of the best entries have enough people for the false match rate.
        threshold: The minimum score of a match.
        uses_time: Whether the scores include transition times.
        warnings: Messages for the user.
    """

    hits_by_query: list[list[Entry]]
    people_by_query: list[list[Record]]
    verdicts: list[str]
    is_calibrated: bool
    threshold: float
    uses_time: bool
    warnings: list[str]


def _find_camera_site(generation: Generation, snapshot: Snapshot, camera: str, site: str | None) -> str | None:
    """Return the site whose time model has `camera`. If several do, prefer those that have entries."""
    sites = [
        name
        for name, time_model in generation.time_models.items()
        if camera in time_model.camera_names and site in (None, name)
    ]
    populated_sites = [name for name in sites if name in snapshot.recordings_by_site]
    if len(populated_sites) > 1:
        raise InputError(
            t"the sites {', '.join(populated_sites)} each have a camera '{camera}'; specify {Parameter('site')}"
        )
    return next(iter(populated_sites + sites), None)


def _resolve_query_metadata(generation: Generation, snapshot: Snapshot, request: SearchRequest) -> QueryMetadata | str:
    """Return the query's metadata if the score can use it, or otherwise the reason that it cannot."""
    if not request.camera or request.time is None:
        return (
            "transition times need both the query's camera and its time. "
            "To restrict the results, use the camera and time filters."
        )
    site = _find_camera_site(generation, snapshot, request.camera, request.site)
    if site is None:
        camera_names = (name for time_model in generation.time_models.values() for name in time_model.camera_names)
        suggestion = format_suggestion(request.camera, camera_names)
        return f"the model has no transition times for the camera '{request.camera}'{suggestion or '.'}"
    recordings = snapshot.recordings_by_site.get(site)
    if recordings is None:
        return f"the gallery has no entries of the site '{site}'."
    if not snapshot.count_calibration_people(site):
        return f"the site '{site}' has too few people to calibrate on."
    if not request.recording and "" not in recordings:
        return f"give the query's recording, such as '{recordings[0]}'."
    return QueryMetadata(site, request.camera, request.time, request.recording)


def _describe_unknown_cameras(generation: Generation, cameras: Sequence[str]) -> list[str]:
    camera_names = generation.table.read_camera_names()
    return [
        f"The gallery has no camera '{camera}'{format_suggestion(camera, camera_names) or '.'}"
        for camera in cameras
        if camera not in camera_names
    ]


def describe_calibration(snapshot: Snapshot, sites: Sequence[str], false_match_rate: float) -> list[str]:
    """Return a warning for each of `sites` that has too few people to measure `false_match_rate` on."""
    required_count = math.ceil(round(1 / false_match_rate, 6))
    warnings = []
    for site in sorted(set(sites)):
        subject = f"The site '{site}'" if len(snapshot.recordings_by_site) > 1 else "The gallery"
        person_count = snapshot.count_calibration_people(site)
        if not person_count:
            warnings.append(f"{subject} has too few people to calibrate on, so only a copy of an image is a match.")
        elif person_count < required_count:
            warnings.append(
                f"{subject} is too small for a false match rate of {false_match_rate:g}: it has {person_count:,} "
                f"people, and that rate needs {required_count:,}. The threshold is extrapolated."
            )
    return warnings


def _format_hits(snapshot: Snapshot, ranking: Ranking, threshold: float) -> list[Entry]:
    entries = format_entries(snapshot.rows.take(ranking.row_indices))
    return [
        entry | {"score": score, "similarity": round(similarity, 6), "match": score >= threshold}
        for entry, score, similarity in zip(
            entries, ranking.scores.tolist(), ranking.similarities.tolist(), strict=True
        )
    ]


def _group_hits(snapshot: Snapshot, hits_by_query: list[list[Entry]]) -> list[list[Record]]:
    person_ids = list({hit[Column.PERSON] for hit in chain(*hits_by_query)} - {None})
    people_by_id = dict(zip(person_ids, summarize_people(snapshot, person_ids), strict=True))
    people_by_query = []
    for hits in hits_by_query:
        best_hits: dict[int, Entry] = {}
        for hit in hits:
            best_hits.setdefault(hit[Column.PERSON], hit)
        people_by_query.append(
            [
                people_by_id[person_id] | {"entry_id": hit[Column.ID], "score": hit["score"], "match": hit["match"]}
                for person_id, hit in best_hits.items()
                if person_id is not None
            ]
        )
    return people_by_query


def _decide_verdict(snapshot: Snapshot, hits: list[Entry]) -> str:
    if hits and hits[0]["match"]:
        return "match"
    return "uncalibrated" if hits and not snapshot.count_calibration_people(hits[0][Column.SITE]) else "no_match"


def find_matches(generation: Generation, image_embeddings: NDArray | None, request: SearchRequest) -> Matches:
    """Search for each of the (Q, D) `image_embeddings`, if any, and then for each entry that `request` names."""
    snapshot = generation.load_snapshot()
    warnings = []
    uses_time = False
    time_evidence: NDArray | float = 0
    if request.camera or request.time is not None:
        match _resolve_query_metadata(generation, snapshot, request):
            case str(reason):
                warnings.append(f"Ranked by appearance only: {reason}")
            case query_metadata:
                uses_time = True
                time_model = generation.time_models[query_metadata.site]
                time_evidence = compute_time_evidence(snapshot, query_metadata, time_model)

    queries = chain(
        () if image_embeddings is None else score_images(snapshot, image_embeddings, time_evidence),
        (score_entry(snapshot, entry_id, time_evidence) for entry_id in request.entry_ids),
    )
    time_column = Column.CORRECTED_TIME if request.uses_corrected_clocks else Column.TIME
    is_allowed = request.entry_filter.compute_mask(snapshot.rows, time_column)
    threshold = compute_match_threshold(request.false_match_rate)
    hits_by_query = []
    for query in queries:
        ranking = rank_entries(snapshot, query, is_allowed, request.top_k, group_by_person=request.group_by_person)
        hits_by_query.append(_format_hits(snapshot, ranking, threshold))

    best_sites = [hits[0][Column.SITE] for hits in hits_by_query if hits]
    calibration_warnings = describe_calibration(snapshot, best_sites, request.false_match_rate)
    if request.entry_filter.cameras and not is_allowed.any():
        warnings += _describe_unknown_cameras(generation, request.entry_filter.cameras)
    return Matches(
        hits_by_query=hits_by_query,
        people_by_query=_group_hits(snapshot, hits_by_query),
        verdicts=[_decide_verdict(snapshot, hits) for hits in hits_by_query],
        is_calibrated=not calibration_warnings,
        threshold=threshold,
        uses_time=uses_time,
        warnings=warnings + calibration_warnings,
    )
