"""Assigning a gallery's entries to people with the association model, one site at a time."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from resight.association.constraints import Constraints
from resight.association.inference import associate_tracklets
from resight.association.person_ids import PreviousIds, assign_person_ids
from resight.association.summary import tabulate_missed_merges
from resight.association.tracklets import Tracklets, build_tracklets, find_simultaneous_pairs
from resight.backends.device import CPU, Device
from resight.config.labeling import LabelingConfig
from resight.data.crops import UNKNOWN, Crops
from resight.gallery.clocks import correct_times
from resight.gallery.schema import Column, build_crops, encode_column, replace_columns, stack_column
from resight.graph.labels import relabel_consecutive
from resight.spatiotemporal.model import TransitionTimeModel

type TimeModels = Mapping[str, TransitionTimeModel | None]  # by site name

_LINKING_COLUMNS = (
    *(Column.ID, Column.CAMERA, Column.RECORDING, Column.TIME),
    *(Column.TRACK, Column.BOX, Column.PERSON, Column.IS_PINNED),
)


class _SiteLinks(NamedTuple):
    person_ids: NDArray
    confidences: NDArray
    corrected_times: NDArray
    missed_merges: NDArray


def _build_tracked_crops(rows: pa.Table) -> Crops:
    track_indices, _ = encode_column(rows[Column.TRACK])
    has_track = pc.not_equal(rows[Column.TRACK], rows[Column.ID]).to_numpy()
    return replace(build_crops(rows), tracks=np.where(has_track, track_indices, UNKNOWN))


def _build_constraints(tracklets: Tracklets, pinned_ids: NDArray) -> Constraints:
    """Keep the tracklets of each pinned person together, and apart from those of other pinned people.

    Args:
        tracklets: The M tracklets.
        pinned_ids: (M,) the pinned person of each, or 0.
    """
    count = len(tracklets)
    labels = relabel_consecutive(np.where(pinned_ids > 0, count + pinned_ids, np.arange(count)))
    simultaneous_pairs = find_simultaneous_pairs(tracklets)
    # A user may merge simultaneous tracks, such as a tracker's duplicates.
    simultaneous_pairs = simultaneous_pairs[labels[simultaneous_pairs[:, 0]] != labels[simultaneous_pairs[:, 1]]]
    distinct_ids, first_indices = np.unique(pinned_ids, return_index=True)
    representatives = first_indices[distinct_ids > 0]
    pinned_pairs = representatives[np.column_stack(np.triu_indices(len(representatives), 1))]
    return Constraints(labels, np.concatenate([simultaneous_pairs, pinned_pairs]), simultaneous_pairs)


def _assign_ids(labels: NDArray, previous_ids: NDArray, pinned_ids: NDArray, next_id: int) -> NDArray:
    """Return (N,) ids for the rows' group `labels`. A group with a pinned row gets that row's id."""
    group_ids = np.zeros(labels.max() + 1, np.int64)
    np.maximum.at(group_ids, labels, pinned_ids)
    person_ids = np.where(pinned_ids > 0, pinned_ids, group_ids[labels])
    is_free = person_ids == 0
    if is_free.any():
        available_ids = np.where(np.isin(previous_ids, pinned_ids), -1, previous_ids)
        person_ids[is_free] = assign_person_ids(labels[is_free], PreviousIds(available_ids[is_free], next_id))
    return person_ids


def _link_site(
    rows: pa.Table, embeddings: NDArray, time_model: TransitionTimeModel | None, next_id: int, device: Device
) -> _SiteLinks:
    crops = _build_tracked_crops(rows)
    previous_ids = rows[Column.PERSON].fill_null(-1).to_numpy()
    pinned_ids = np.where(rows[Column.IS_PINNED].to_numpy(), previous_ids, 0)
    boxes = stack_column(rows[Column.BOX])
    tracklets = build_tracklets(crops, embeddings, np.where(boxes.any(axis=1, keepdims=True), boxes, np.nan))
    tracklet_pinned_ids = np.zeros(len(tracklets), np.int64)
    np.maximum.at(tracklet_pinned_ids, tracklets.tracklet_indices, pinned_ids)
    constraints = _build_constraints(tracklets, tracklet_pinned_ids)
    association = associate_tracklets(
        tracklets, constraints, LabelingConfig(), site_time_model=time_model, device=device
    )
    labels = relabel_consecutive(association.group_ids[tracklets.tracklet_indices])
    person_ids = _assign_ids(labels, previous_ids, pinned_ids, next_id)
    return _SiteLinks(
        person_ids=person_ids,
        confidences=np.where(pinned_ids > 0, 1, association.confidences[tracklets.tracklet_indices].round(4)),
        corrected_times=correct_times(crops, tracklets, labels, time_model),
        missed_merges=tabulate_missed_merges(tracklets, association, person_ids).to_numpy(np.float64),
    )


def link_entries(
    rows: pa.Table, embeddings: NDArray, time_models: TimeModels, next_id: int, device: Device = CPU
) -> tuple[pa.Table, dict[str, NDArray]]:
    """Link each site that has an unlinked row, keeping as many person ids as possible.

    Args:
        rows: All N entries. The embedding column is not read.
        embeddings: (N, D) unit embeddings.
        time_models: The model's transition times, which apply to a site that is too small to fit its own.
        next_id: The lowest person id that was never used.
        device: The device for the k-NN search.

    Returns:
        `rows` with their people, confidences and corrected times. For each linked site, its likeliest missed merges
        as (K, 3) rows of two person ids and a probability.
    """
    site_indices, sites = encode_column(rows[Column.SITE])
    person_ids = rows[Column.PERSON].fill_null(0).to_numpy().copy()
    confidences = rows[Column.CONFIDENCE].to_numpy().copy()
    corrected_times = rows[Column.CORRECTED_TIME].to_numpy().copy()
    missed_merges_by_site = {}
    for site_index in np.unique(site_indices[~rows[Column.IS_LINKED].to_numpy()]):
        site = sites[site_index]
        indices = np.flatnonzero(site_indices == site_index)
        site_embeddings = embeddings if len(indices) == len(rows) else embeddings[indices]
        site_rows = rows.select(_LINKING_COLUMNS).take(indices)
        links = _link_site(site_rows, site_embeddings, time_models.get(site), next_id, device)
        next_id = max(next_id, int(links.person_ids.max()) + 1)
        person_ids[indices] = links.person_ids
        confidences[indices] = links.confidences
        corrected_times[indices] = links.corrected_times
        missed_merges_by_site[site] = links.missed_merges
    columns = {
        Column.PERSON: person_ids,
        Column.CONFIDENCE: confidences,
        Column.CORRECTED_TIME: corrected_times,
        Column.IS_LINKED: True,
    }
    return replace_columns(rows, columns), missed_merges_by_site
