"""Read-only views of a gallery's people, for the web app and for reports. They require the `gallery` extra."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from resight.api.open_gallery import GalleryLike, open_gallery
from resight.gallery import summaries
from resight.gallery.arguments import check_person_id, check_result_count
from resight.gallery.generation import Generation
from resight.gallery.schema import PUBLIC_COLUMNS, Column
from resight.results import Result


@dataclass(frozen=True, kw_only=True, repr=False)
class PersonResult(Result):
    """The result of `describe_person`.

    Attributes:
        summary: The person, as `list_people` returns them.
        tracks: Their tracks, sorted by site, recording and time. Each has the keys `track`, `person`, `site`, `camera`,
            `recording`, `start`, `end`, `entry_count`, `confidence`, `pinned`, `entry_id` and `entries`.
    """

    summary: dict[str, Any]
    tracks: list[dict[str, Any]]


@dataclass(frozen=True, kw_only=True, repr=False)
class ReviewResult(Result):
    """The result of `review_links`.

    Attributes:
        uncertain_tracks: The tracks that least certainly belong with their person's other tracks, without `entries`.
        missed_merges: The likeliest pairs of people that are one person: `person_a`, `person_b` and `probability`.
    """

    uncertain_tracks: list[dict[str, Any]]
    missed_merges: list[dict[str, Any]]


@dataclass(frozen=True, kw_only=True, repr=False)
class GallerySummary(Result):
    """The result of `summarize_gallery`.

    Attributes:
        entries: The number of entries.
        people: The number of people.
        model_id: The id of the gallery's model.
        cameras: The camera names.
        thumbnails: Whether new entries get a thumbnail.
        recordings: For each recording of each site: `site`, `recording`, `cameras`, `start`, `end` and `entry_count`.
    """

    entries: int
    people: int
    model_id: str
    cameras: list[str]
    thumbnails: bool
    recordings: list[dict[str, Any]]


def describe_person(person: int, *, gallery: GalleryLike) -> PersonResult:
    """Return a person's tracks and entries, or raise NotFoundError."""
    person_id = check_person_id(person, "person")
    snapshot = open_gallery(gallery).load_snapshot()
    tracks = summaries.describe_tracks(snapshot, person_id)
    return PersonResult(summary=summaries.summarize_people(snapshot, [person_id])[0], tracks=tracks)


def review_links(*, gallery: GalleryLike, limit: int = 20) -> ReviewResult:
    """Return up to `limit` of the least confident links, and as many of the likeliest missed merges."""
    check_result_count(limit, "limit")
    snapshot = open_gallery(gallery).load_snapshot()
    return ReviewResult(
        uncertain_tracks=summaries.find_uncertain_tracks(snapshot, limit),
        missed_merges=summaries.find_missed_merges(snapshot, limit),
    )


def _summarize_generation(generation: Generation) -> GallerySummary:
    snapshot = generation.load_snapshot()
    recordings = summaries.summarize_recordings(snapshot)
    return GallerySummary(
        entries=len(snapshot),
        people=int((snapshot.person_ids > 0).sum()),
        model_id=generation.manifest.model_id,
        cameras=sorted({camera for recording in recordings for camera in recording["cameras"]}),
        thumbnails=generation.manifest.stores_thumbnails,
        recordings=recordings,
    )


def summarize_gallery(*, gallery: GalleryLike) -> GallerySummary:
    """Return a gallery's size, model, cameras and recordings."""
    return open_gallery(gallery).read(_summarize_generation)


def read_people_table(*, gallery: GalleryLike) -> pd.DataFrame:
    """Return one row per entry that has a person.

    The columns are `id`, `path`, `site`, `camera`, `recording`, `time`, `corrected_time`, `track` and `person`. An
    unknown name is "", and an unknown time is NaN.
    """
    rows = open_gallery(gallery).load_snapshot().rows.select(PUBLIC_COLUMNS)
    return rows.filter(rows[Column.PERSON].to_numpy() > 0).to_pandas()
