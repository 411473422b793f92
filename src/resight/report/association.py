"""The report of `link`, ordered so that a reviewer meets the likeliest errors first."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from resight.data.crops import Crops
from resight.report.page import render_template
from resight.report.thumbnails import load_thumbnail, sample_evenly

_REVIEW_COUNT = 10  # of the least confident people, and of missed merges
_MAX_TRACKS = 1500  # no further person is added once this many tracks are shown
_THUMBNAILS_PER_TRACK = 2  # the first and last crop, between which an id switch shows
_THUMBNAILS_PER_SWITCH = 8


def render_association_report(
    crops: Crops, tracklet_indices: NDArray, tracks: pd.DataFrame, missed_merges: pd.DataFrame
) -> str:
    """Return the HTML page. Every person who is shown is shown with every track.

    Args:
        crops: The N crops.
        tracklet_indices: (N,) the index in `tracks` of each crop.
        tracks: From `tabulate_tracks`.
        missed_merges: From `tabulate_missed_merges`.
    """
    order = np.lexsort([crops.times, tracklet_indices])
    track_crops = np.split(order, np.cumsum(np.bincount(tracklet_indices))[:-1])
    tracks_by_person = tracks.groupby("person")

    def describe_track(track: Any, thumbnail_count: int) -> dict[str, Any]:
        thumbnails = [
            load_thumbnail(crops, index) for index in sample_evenly(track_crops[track.Index], thumbnail_count)
        ]
        return {**track._asdict(), "thumbnails": thumbnails}

    @cache
    def describe_person(person_id: int) -> dict[str, Any]:
        rows = tracks_by_person.get_group(person_id)
        person_tracks = [describe_track(track, _THUMBNAILS_PER_TRACK) for track in rows.itertuples()]
        return {"id": person_id, "confidence": rows["confidence"].min(), "tracks": person_tracks}

    people = tracks_by_person["confidence"].agg(["min", "size"]).sort_values("min", kind="stable")
    shown_people = [
        describe_person(person_id) for person_id in people.index[people["size"].cumsum() - people["size"] < _MAX_TRACKS]
    ]
    switched_tracks = tracks[tracks["id_switch"] != ""]
    return render_template(
        "association.html",
        site=crops.site,
        person_count=len(people),
        track_count=len(tracks),
        uncertain_people=shown_people[:_REVIEW_COUNT],
        other_people=shown_people[_REVIEW_COUNT:],
        missed_merges=[
            {"probability": row.probability, "people": [describe_person(row.person_a), describe_person(row.person_b)]}
            for row in missed_merges.head(_REVIEW_COUNT).itertuples()
        ],
        switch_count=len(switched_tracks),
        switches=[
            describe_track(track, _THUMBNAILS_PER_SWITCH)
            for track in switched_tracks.head(5 * _REVIEW_COUNT).itertuples()
        ],
    )
