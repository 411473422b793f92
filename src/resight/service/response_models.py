"""The response bodies of the entry and people routes, for the OpenAPI schema and /docs.

The routes return the dictionaries of `Result.to_dict` unchanged. Tests validate those against these models.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class ResponseModel(BaseModel):
    """The base of all response models."""

    model_config = ConfigDict(extra="forbid", protected_namespaces=())


class Location(ResponseModel):
    """The source of an entry or a track."""

    site: str = Field(description="The site.")
    camera: str | None = Field(description="The camera.")
    recording: str | None = Field(description="The recording. Times are comparable only within one.")
    track: str = Field(description="The track's id.")
    person: int | None = Field(description="The person's id. It is null until `index` has linked the entry.")


class Entry(Location):
    """One indexed image."""

    id: str = Field(description="The entry's id.")
    path: str = Field(description="The path of the original image, or the name of an upload.")
    time: float | None = Field(description="The time on the camera's clock.")
    corrected_time: float | None = Field(description="`time`, corrected for the camera's clock offset.")


class Score(ResponseModel):
    """A person's score for one query."""

    score: float = Field(description="The person's score for the query, from -1 to 1.")
    match: bool = Field(description="Whether `score` reaches the threshold.")


class Hit(Score, Entry):
    """An entry that a search found."""

    similarity: float = Field(description="The cosine similarity of the entry and the query.")


class TimeRange(ResponseModel):
    """A set of entries and its extent in time."""

    start: float | None = Field(description="The earliest `corrected_time`.")
    end: float | None = Field(description="The latest `corrected_time`.")
    entry_count: int = Field(description="The number of entries.")


class LinkedEntries(TimeRange):
    """A set of entries of one person."""

    confidence: float | None = Field(
        description="A track's link confidence from 0 to 1, or null until it is linked. A person's is their lowest."
    )
    pinned: bool = Field(description="Whether a user has corrected or confirmed the person.")
    entry_id: str = Field(description="The id of an entry to show as the thumbnail.")


class Person(LinkedEntries):
    """The tracks that are linked as one person."""

    person: int | None = Field(description="The person's id, which is never reused.")
    track_count: int = Field(description="The number of tracks.")
    sites: list[str] = Field(description="The sites of the entries.")
    cameras: list[str] = Field(description="The cameras of the entries.")
    recordings: list[str] = Field(description="The recordings of the entries.")


class ScoredPerson(Score, Person):
    """A person that a search found. `entry_id` is their entry that is most similar to the query."""


class Track(LinkedEntries, Location):
    """Consecutive entries of one person in one camera. The page calls it a sighting."""


class TrackWithEntries(Track):
    """A track and its entries."""

    entries: list[Entry] = Field(description="The entries, in time order.")


class Recording(TimeRange):
    """The entries of one site and recording."""

    site: str = Field(description="The site.")
    recording: str | None = Field(description="The recording.")
    cameras: list[str] = Field(description="The cameras of the entries.")


class MissedMerge(ResponseModel):
    """Two people who may be the same person."""

    person_a: Person = Field(description="One person.")
    person_b: Person = Field(description="The other person.")
    probability: float = Field(description="The estimated probability that they are the same person.")


class Detection(ResponseModel):
    """A person in a frame."""

    box: list[float] = Field(description="The left, top, right and bottom edges, in pixels.")
    score: float = Field(description="The detector's confidence, from 0 to 1.")


class GalleryResponse(ResponseModel):
    entries: int = Field(description="The number of entries.")
    people: int = Field(description="The number of people.")
    model_id: str = Field(description="The id of the gallery's model.")
    cameras: list[str] = Field(description="The camera names.")
    recordings: list[Recording] = Field(description="Each combination of site and recording.")
    thumbnails: bool = Field(description="Whether new entries get a thumbnail.")
    detector: bool = Field(description="Whether the server has a detector, which `POST /api/detect` requires.")


class EmbedResponse(ResponseModel):
    vectors: list[list[float]] = Field(description="One unit embedding per image.")
    model_id: str = Field(description="The id of the model that computed them.")


class DetectResponse(ResponseModel):
    detections: list[list[Detection]] = Field(description="For each image, the people in it.")


class SearchResponse(ResponseModel):
    verdicts: list[Literal["match", "no_match", "uncalibrated"]] = Field(
        description="For each query, the decision. `uncalibrated` means that the gallery is too small for one."
    )
    results: list[list[Hit]] = Field(description="For each query, its hits in descending order of score.")
    people: list[list[ScoredPerson]] = Field(description="For each query, the people of its hits.")
    threshold: float = Field(description="The minimum score of a match.")
    false_match_rate: float = Field(description="The rate that `threshold` was estimated for.")
    calibrated: bool = Field(description="Whether the gallery is large enough to estimate that rate.")
    with_time: bool = Field(description="Whether the scores include transition times.")
    notes: list[str] = Field(description="Warnings.")


class AddResponse(ResponseModel):
    entries: list[Entry] = Field(description="Each distinct entry.")


class DeleteResponse(ResponseModel):
    erased: int = Field(description="The number of deleted entries. It is 0 if nothing was deleted.")
    entries: int = Field(description="The number of entries that remain.")
    ids: list[str] = Field(description="The ids of the selected entries.")
    paths: list[str] = Field(description="Their paths.")
    people: list[int] = Field(description="The ids of their people.")
    notes: list[str] = Field(description="Warnings.")


class ThumbnailResponse(ResponseModel):
    pictures: dict[str, str] = Field(description="Base64 JPEG by entry id. An id with no thumbnail is omitted.")


class PeopleResponse(ResponseModel):
    people: list[Person] = Field(description="The page of people.")
    total: int = Field(description="The number of people on all pages.")
    offset: int = Field(description="The number of people before this page.")


class PersonResponse(ResponseModel):
    summary: Person = Field(description="The person.")
    tracks: list[TrackWithEntries] = Field(description="All tracks, sorted by site, recording and start.")


class ReviewResponse(ResponseModel):
    uncertain_tracks: list[Track] = Field(description="Tracks that may show someone else, least confident first.")
    missed_merges: list[MissedMerge] = Field(description="Pairs of people, most probable first.")


class CorrectionResponse(ResponseModel):
    person: int = Field(description="The id of the resulting person.")
    moved: int = Field(description="The number of entries whose person changed.")
