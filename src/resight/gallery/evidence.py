"""The evidence for each person of a gallery, over all of its sites and with transition times."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from resight.gallery.profiles import SiteProfiles
from resight.gallery.schema import Column, match_values
from resight.gallery.scoring import center_queries, compute_camera_logits, compute_softmax
from resight.gallery.snapshot import Snapshot

if TYPE_CHECKING:
    from resight.spatiotemporal.model import TransitionTimeModel

# A site's share of the false match rate is its probability times the gain, plus its part of the shared fraction, and at
# most 1. A likely site so keeps the whole rate, and the shares of all sites sum to at most 1.35.
_SITE_SHARE_GAIN = 1.3
_SHARED_RATE_FRACTION = 0.05
_SITE_TEMPERATURE = 2.5  # the camera means of a small site reflect its few people too
# At a site with no scorer, the evidence is this slope times (cosine - 1). It ranks, but is never a match.
_UNCALIBRATED_SLOPE = 10.0
_TIME_EXPONENT = 0.75  # at 1, the measured rate is up to twice the stated one


class QueryMetadata(NamedTuple):
    """The site, camera, time in seconds and recording of a query image."""

    site: str
    camera: str
    time: float
    recording: str = ""


def _compute_site_shares(embeddings: NDArray, profile_sets: Sequence[SiteProfiles]) -> dict[str, NDArray]:
    """Return each calibrated site's (Q, 1) share of the false match rate, by how the queries resemble its cameras."""
    scorers = {profiles.site: profiles.scorer for profiles in profile_sets if profiles.scorer}
    if not scorers:
        return {}
    variance = float(np.mean([scorer.variance for scorer in scorers.values()]))
    logits = [
        np.logaddexp.reduce(compute_camera_logits(embeddings, scorer.camera_means, variance), axis=1)
        for scorer in scorers.values()
    ]
    probabilities = compute_softmax(np.column_stack(logits) / _SITE_TEMPERATURE)
    shares = np.minimum(_SITE_SHARE_GAIN * probabilities + _SHARED_RATE_FRACTION / len(scorers), 1)
    return {site: shares[:, [site_index]] for site_index, site in enumerate(scorers)}


def compute_person_evidence(snapshot: Snapshot, embeddings: NDArray, profile_sets: Sequence[SiteProfiles]) -> NDArray:
    """Return the (Q, P) evidence by appearance for the people of `snapshot`, or -inf for one with no profile.

    Args:
        snapshot: The gallery.
        embeddings: (Q, D) unit embeddings of the queries.
        profile_sets: The profiles to score, which are usually all those of `snapshot`.
    """
    shares_by_site = _compute_site_shares(embeddings, profile_sets)
    sets_by_site: dict[str, list[SiteProfiles]] = {}
    for profiles in profile_sets:
        if profiles.person_ids.any():
            sets_by_site.setdefault(profiles.site, []).append(profiles)
    evidence = np.full((len(embeddings), len(snapshot.person_ids)), -np.inf)
    for site, site_sets in sets_by_site.items():
        scorer = site_sets[0].scorer
        queries = center_queries(embeddings, scorer.camera_means, scorer.variance) if scorer else embeddings
        person_ids = np.concatenate([profiles.person_ids for profiles in site_sets])
        cosines = np.hstack([queries @ profiles.centroids.T for profiles in site_sets])[:, person_ids != 0]
        if scorer:
            site_evidence = scorer.compute_evidence(cosines) + np.log(shares_by_site[site])
        else:
            site_evidence = _UNCALIBRATED_SLOPE * (cosines - 1)
        columns = np.searchsorted(snapshot.person_ids, person_ids[person_ids != 0])
        evidence[:, columns] = np.maximum(evidence[:, columns], site_evidence)
    return evidence


def compute_time_evidence(snapshot: Snapshot, query: QueryMetadata, time_model: TransitionTimeModel) -> NDArray:
    """Return the (P,) evidence that the query's time adds for each person, which is 0 outside its site.

    A person's weight is a power of the mean likelihood ratio of the transitions from their entries. The weights have a
    mean of 1, so they move the false match rate to the people who could be at the query's camera at that time.
    """
    from resight.spatiotemporal.scoring import JointScorer  # imports Numba, which a search without a time avoids

    is_in_site = match_values(snapshot.rows[Column.SITE], [query.site])
    scorer = JointScorer(time_model, snapshot.crops, site_mask=is_in_site)
    time_scores = scorer.score_external_query(np.zeros(len(snapshot)), query.camera, query.time, query.recording)
    log_ratios = time_scores[is_in_site] / time_model.weight
    person_indices, labels, entry_counts = np.unique(
        snapshot.person_indices[is_in_site], return_inverse=True, return_counts=True
    )
    weights = (np.bincount(labels, np.exp(log_ratios - log_ratios.max())) / entry_counts) ** _TIME_EXPONENT
    evidence = np.zeros(len(snapshot.person_ids))
    evidence[person_indices] = np.log(weights / weights.mean())
    return evidence
