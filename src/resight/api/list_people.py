"""`list_people`: the people of a gallery, by camera and time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from resight.api.open_gallery import GalleryLike, open_gallery
from resight.errors import ParameterError
from resight.gallery.arguments import check_result_count
from resight.gallery.filters import TimeLike, parse_entry_filter
from resight.gallery.schema import Column
from resight.results import Result


@dataclass(frozen=True, kw_only=True, repr=False)
class PeopleResult(Result):
    """The result of `list_people`.

    Attributes:
        people: One page of people. Each has the keys `person`, `entry_count`, `track_count`, `sites`, `cameras`,
            `recordings`, `start`, `end`, `confidence` (the lowest of their tracks), `pinned` (whether a user merged
            or split them) and `entry_id` (one of their entries). They cover all of the person's entries.
        total: The number of people on all pages.
        offset: The number of people before this page.
    """

    people: list[dict[str, Any]]
    total: int
    offset: int

    def to_dataframe(self) -> pd.DataFrame:
        """Return one row per person of the page."""
        return pd.DataFrame(self.people)


def list_people(
    *,
    gallery: GalleryLike,
    in_cameras: str | Sequence[str] = (),
    after: TimeLike = None,
    before: TimeLike = None,
    site: str | None = None,
    recording: str | None = None,
    offset: int = 0,
    limit: int = 100,
) -> PeopleResult:
    """List the people who have an entry that passes all filters, with the most recently seen first.

    Args:
        gallery: A gallery directory, or an open gallery.
        in_cameras: Only entries of these cameras count.
        after: Only entries at or after this time count. Times are on corrected clocks.
        before: Only entries before this time count.
        site: Only entries of this site count.
        recording: Only entries of this recording count.
        offset: The number of people to skip.
        limit: The maximum number of people to return, from 1 to 1,000.

    Raises:
        InputError: An argument is invalid.
        StorageError: The gallery is damaged.
    """
    entry_filter = parse_entry_filter(in_cameras, after, before, site, recording)
    check_result_count(limit, "limit")
    if offset < 0:
        raise ParameterError("offset", offset, expected="at least 0")
    snapshot = open_gallery(gallery).load_snapshot()
    from resight.gallery.summaries import sort_people_by_recency, summarize_people

    person_ids = sort_people_by_recency(snapshot, entry_filter.compute_mask(snapshot.rows, Column.CORRECTED_TIME))
    people = summarize_people(snapshot, person_ids[offset : offset + limit].tolist())
    return PeopleResult(people=people, total=len(person_ids), offset=offset)
