"""Fitting each site's profiles and impostor distribution, without labels and with nothing from the model."""

from collections.abc import Mapping
from statistics import NormalDist

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from resight.gallery.profiles import ProfileIndex, SiteProfiles
from resight.gallery.schema import Column, encode_column
from resight.gallery.scoring import (
    IMPOSTOR_SKEW,
    SiteScorer,
    compute_cohort_levels,
    compute_fisher_scores,
    normalize_rows,
)
from resight.gallery.site_statistics import SiteStatistics

_MIN_PERSON_COUNT = 3
_COHORT_PRIOR_PERSON_COUNT = 30  # among fewer people, the nearest ones say little about how common an appearance is
_BULK_IMPOSTOR_COUNT = 1.5  # per probe above the upper quantile of the bulk, which a missed merge hardly moves
_MIN_BULK_QUANTILE = 0.8
_SCALE_PER_RESIDUAL_STD = 1.55
_MIN_RESIDUAL_SCALE_RATIO = 0.4  # to the bulk's scale, for tracks whose crops differ only by noise
_BULK_PRIOR_PERSON_COUNT = 15  # the number of people at which the bulk and the residuals have equal weight
_REFERENCE_RATE = 0.05  # the false match rate at which the probes' maxima and the genuine scores are used
_TAIL_WEIGHT = 0.4
_MAX_TAIL_RATIO = 1.5  # to the bulk's scale; higher maxima are those of people who are split in two
_GENUINE_QUANTILE = 0.3
_MAX_GENUINE_GAIN = 1.5
_GENUINE_PRIOR_PERSON_COUNT = 250  # the gain has half its effect at this size; more people show the tail
_SMALL_GALLERY_DISCOUNT = 0.75  # in people; among very few, the estimates overstate the scale
_MIN_SCALE = 0.01


def _compute_standard_quantile(probability: float) -> float:
    """Return a quantile of the impostor distribution with median 0 and scale 1."""
    return float(np.expm1(IMPOSTOR_SKEW * NormalDist().inv_cdf(probability)) / IMPOSTOR_SKEW)


def _estimate_bulk_scale(statistics: SiteStatistics, deviations: NDArray) -> float:
    """Return the impostor scale from two estimates that a person who is split in two hardly affects.

    One is the bulk of the (Q, P) `deviations` from the median, since few of each probe's pairs can be genuine. The
    other is the residuals, which contain nobody's identity, and which are many even if the people are few.
    """
    quantile = max(1 - _BULK_IMPOSTOR_COUNT / deviations.shape[1], _MIN_BULK_QUANTILE)
    scale = float(np.nanquantile(deviations, quantile)) / _compute_standard_quantile(quantile)
    residual_std = statistics.compute_residual_std()
    if residual_std is None:
        return scale
    residual_scale = max(_SCALE_PER_RESIDUAL_STD * residual_std, _MIN_RESIDUAL_SCALE_RATIO * scale)
    weight = statistics.effective_person_count / (statistics.effective_person_count + _BULK_PRIOR_PERSON_COUNT)
    return weight * scale + (1 - weight) * residual_scale


def _fit_scorer(statistics: SiteStatistics) -> SiteScorer:
    person_count = statistics.effective_person_count
    cohort_weight = person_count / (person_count + _COHORT_PRIOR_PERSON_COUNT)
    scores = compute_fisher_scores(statistics.compute_impostor_cosines())
    offsets = cohort_weight * compute_cohort_levels(scores)
    median = float(np.nanmedian(scores - offsets))
    deviations = scores - offsets - median

    # The probes' maxima follow the actual tail, but a missed merge raises them and a wrong one lowers them.
    standard_threshold = _compute_standard_quantile((1 - _REFERENCE_RATE) ** (1 / scores.shape[1]))
    tail_scale = float(np.quantile(np.nanmax(deviations, axis=1), 1 - _REFERENCE_RATE)) / standard_threshold
    bulk_scale = _estimate_bulk_scale(statistics, deviations)
    scale = _TAIL_WEIGHT * min(tail_scale, _MAX_TAIL_RATIO * bulk_scale) + (1 - _TAIL_WEIGHT) * bulk_scale

    # A model separates the people that it was trained on better than new ones, which understates the impostor scores.
    # Its genuine scores are then far above the threshold, so raising the threshold towards them costs few hits.
    genuine_deviations = compute_fisher_scores(statistics.compute_genuine_cosines()) - offsets[:, 0] - median
    if not np.isnan(genuine_deviations).all():
        genuine_scale = float(np.nanquantile(genuine_deviations, _GENUINE_QUANTILE)) / standard_threshold
        gain = min(max(genuine_scale / max(scale, _MIN_SCALE), 1), _MAX_GENUINE_GAIN)
        scale *= gain ** (_GENUINE_PRIOR_PERSON_COUNT / (_GENUINE_PRIOR_PERSON_COUNT + person_count))
    scale *= person_count / (person_count + _SMALL_GALLERY_DISCOUNT)
    return SiteScorer(
        camera_names=statistics.camera_names,
        camera_means=statistics.camera_means,
        variance=statistics.variance,
        cohort_weight=cohort_weight,
        impostor_median=median,
        impostor_scale=max(scale, _MIN_SCALE),
    )


def fit_profile_index(
    rows: pa.Table, embeddings: NDArray, missed_merges_by_site: Mapping[str, NDArray]
) -> ProfileIndex:
    """Compute the profiles and the scorer of each site from that site's entries alone.

    Args:
        rows: The site, camera, track and person of all N entries. Those that have no person yet are ignored.
        embeddings: (N, D) unit embeddings.
        missed_merges_by_site: (K, 3) rows for `SiteProfiles`. Those of people who are not in `rows` are dropped.
    """
    rows = rows.select([Column.SITE, Column.CAMERA, Column.TRACK, Column.PERSON])
    has_person = rows[Column.PERSON].is_valid().to_numpy()
    site_indices, sites = encode_column(rows[Column.SITE])
    profiles_by_site = {}
    for site_index in np.unique(site_indices[has_person]):
        site = sites[site_index]
        is_member = has_person & (site_indices == site_index)
        statistics = SiteStatistics(rows.filter(is_member), embeddings if is_member.all() else embeddings[is_member])
        scorer = _fit_scorer(statistics) if len(statistics.person_ids) >= _MIN_PERSON_COUNT else None
        merges = missed_merges_by_site.get(site, np.zeros((0, 3)))
        profiles_by_site[site] = SiteProfiles(
            site=site,
            scorer=scorer,
            person_ids=statistics.person_ids,
            centroids=statistics.centroids if scorer else normalize_rows(statistics.person_sums),
            missed_merges=merges[np.isin(merges[:, :2], statistics.person_ids).all(axis=1)],
        )
    return ProfileIndex(profiles_by_site)
