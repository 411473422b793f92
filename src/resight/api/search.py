"""`search`: find the people of a gallery that query images show, and decide whether they match."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from resight.api.open_gallery import GalleryLike, open_gallery
from resight.backends.device import DeviceLike
from resight.data.images import ImageLike, to_image_list
from resight.errors import InputError, Parameter
from resight.extras import require_extra
from resight.gallery import DEFAULT_FALSE_MATCH_RATE
from resight.gallery.arguments import check_result_count
from resight.gallery.filters import TimeLike, parse_entry_filter, parse_optional_time
from resight.gallery.schema import PUBLIC_COLUMNS
from resight.gallery.scoring import check_false_match_rate
from resight.results import Result

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, repr=False)
class SearchResult(Result):
    """The result of `search`.

    Attributes:
        results: For each query, its hits in descending order of score. A hit has the keys `id`, `path`, `site`,
            `camera`, `recording`, `time`, `corrected_time`, `track`, `person`, `score`, `similarity` and `match`.
            `score` and `match` are those of the person, whose hits are ordered by `similarity`, the entry's cosine.
        people: For each query, the people of its hits as `list_people` returns them, with `score` and `match`.
        verdicts: For each query: "match", "no_match", or "uncalibrated" if only a copy of the image could match.
        calibrated: False if the gallery has too few people for `false_match_rate`, which `notes` then says.
        threshold: The minimum score of a match.
        false_match_rate: The rate that `threshold` was estimated for.
        with_time: Whether the scores include transition times.
        notes: Warnings, such as the reason that transition times were not used.
    """

    results: list[list[dict[str, Any]]]
    people: list[list[dict[str, Any]]] = field(repr=False)
    verdicts: list[str] = field(repr=False)
    calibrated: bool
    threshold: float
    false_match_rate: float
    with_time: bool
    notes: list[str]

    def to_dataframe(self) -> pd.DataFrame:
        """Return one row per hit: `query` (an index from 0), `rank` (from 1), and the keys of the hit."""
        records = [
            {"query": query_index, "rank": rank, **hit}
            for query_index, hits in enumerate(self.results)
            for rank, hit in enumerate(hits, 1)
        ]
        return pd.DataFrame(records, columns=["query", "rank", *PUBLIC_COLUMNS, "score", "similarity", "match"])


def search(
    images: ImageLike | Sequence[ImageLike] = (),
    *,
    gallery: GalleryLike,
    entries: Sequence[str] = (),
    top: int = 10,
    group_by_person: bool = False,
    camera: str | None = None,
    time: TimeLike = None,
    recording: str = "",
    site: str | None = None,
    in_cameras: str | Sequence[str] = (),
    after: TimeLike = None,
    before: TimeLike = None,
    corrected_clocks: bool = False,
    false_match_rate: float = DEFAULT_FALSE_MATCH_RATE,
    device: DeviceLike = "auto",
) -> SearchResult:
    """Search a gallery for each of `images`, and then for each of `entries`.

    Args:
        images: Crops of one person each: paths, Pillow images or (H, W, 3) uint8 RGB arrays.
        gallery: A gallery directory, or an open gallery.
        entries: Ids of gallery entries to use as queries. Such an entry is neither a hit nor evidence for its person.
        top: The maximum number of hits per query, from 1 to 1,000.
        group_by_person: Return only the most similar entry of each person, so that `top` counts people.
        camera: The camera of the queries. Together with `time`, it adds transition times to the score.
        time: The time of the queries, as seconds or as a date and time.
        recording: The recording of the queries, if the entries have recordings.
        site: The site of the queries, if several sites have a camera named `camera`.
        in_cameras: Return only entries of these cameras.
        after: Return only entries at or after this time.
        before: Return only entries before this time.
        corrected_clocks: Compare `after` and `before` with each entry's `corrected_time` instead of its `time`.
        false_match_rate: The fraction of queries for absent people that may return a match, from 0.001 to 0.5.
        device: The device that embeds `images`. "auto" and "cpu" run the gallery's ONNX encoder without importing
            torch. "cuda", "cuda:N" and "mps" run the torch model.

    Raises:
        InputError: An argument is invalid, an image is unreadable, or an entry id does not exist.
        StorageError: The gallery is damaged.
    """
    require_extra("gallery")
    from resight.gallery.matching import SearchRequest, find_matches

    query_images = to_image_list(images)
    if not query_images and not entries:
        raise InputError(t"there is nothing to search for; {Parameter('images')} must have at least one image")
    check_result_count(top, "top")
    check_false_match_rate(false_match_rate)
    request = SearchRequest(
        entry_ids=entries,
        top_k=top,
        group_by_person=group_by_person,
        site=site,
        camera=camera,
        time=parse_optional_time(time, "time"),
        recording=recording,
        entry_filter=parse_entry_filter(in_cameras, after, before),
        uses_corrected_clocks=corrected_clocks,
        false_match_rate=false_match_rate,
    )
    gallery = open_gallery(gallery, device=device)
    if query_images:
        matches = gallery.read_with_embeddings(
            query_images, lambda generation, embeddings: find_matches(generation, embeddings, request)
        )
    else:
        matches = gallery.read(lambda generation: find_matches(generation, None, request))
    for warning in matches.warnings:
        log.warning(warning)
    return SearchResult(
        results=matches.hits_by_query,
        people=matches.people_by_query,
        verdicts=matches.verdicts,
        calibrated=matches.is_calibrated,
        threshold=matches.threshold,
        false_match_rate=false_match_rate,
        with_time=matches.uses_time,
        notes=matches.warnings,
    )
