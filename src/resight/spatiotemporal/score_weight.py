"""Estimating the weight of the time term against the appearance term, without labels.

Among pairs selected by appearance alone, the probability of a true match is modeled as a logistic function of the
cosine similarity. Time is independent evidence of that probability: true matches have likely time deltas, and false
matches have arbitrary ones. The slope that best explains the time deltas converts cosine similarities into log
likelihood ratios, which are the unit of the time term.
"""

import numpy as np
from numpy.typing import NDArray

from resight.data.crops import Crops
from resight.spatiotemporal.likelihood_ratio import fit_likelihood_ratio
from resight.spatiotemporal.model import TransitionTimeModel, compute_time_scores
from resight.spatiotemporal.visits import has_camera_and_time

_SLOPE_GRID = np.geomspace(6, 100, 48)
_INTERCEPT_GRID = np.linspace(-6, 6, 49)
_MIN_PAIR_COUNT = 30
_MIN_GAIN = 0.02  # nats per pair; below it, times are uninformative


def fit_slope(similarities: NDArray, log_ratios: NDArray) -> tuple[float, float]:
    """Fit the match probability p, a logistic function of the similarity, by grid search over binned pairs.

    Args:
        similarities: (M,) cosine similarities of the pairs.
        log_ratios: (M,) log likelihood ratios of their time deltas.

    Returns:
        The slope that maximizes the gain, which is the mean of `log(p * ratio + 1 - p)`, and that gain in nats.
    """
    centered_similarities = similarities - similarities.mean()
    counts, similarity_edges, log_ratio_edges = np.histogram2d(centered_similarities, log_ratios, bins=(24, 32))
    bin_similarities = (similarity_edges[1:] + similarity_edges[:-1]) / 2
    bin_ratios = np.exp((log_ratio_edges[1:] + log_ratio_edges[:-1]) / 2)
    similarity_bins, ratio_bins = np.nonzero(counts)
    match_probabilities = 1 / (1 + np.exp(-_SLOPE_GRID[:, None, None] * bin_similarities - _INTERCEPT_GRID[:, None]))
    bin_gains = np.log1p(match_probabilities[..., similarity_bins] * (bin_ratios[ratio_bins] - 1))
    gains = bin_gains @ counts[similarity_bins, ratio_bins] / len(similarities)
    return float(_SLOPE_GRID[gains.max(axis=1).argmax()]), float(gains.max())


def fit_weighted_ratio(
    crops: Crops,
    labels: NDArray,
    source_indices: NDArray,
    target_indices: NDArray,
    similarities: NDArray,
    *,
    correct_clocks: bool,
) -> TransitionTimeModel:
    """Fit the likelihood ratio and scale it to units of cosine similarity.

    The weight is estimated on clusters that are held out from a first fit, so that uninformative times get weight 0.

    Args:
        crops: The N crops, with cameras and times.
        labels: (N,) cluster labels, negative for outliers.
        source_indices: (M,) crop indices of one side of pairs that were selected by appearance alone.
        target_indices: (M,) crop indices of the other side.
        similarities: (M,) cosine similarities of those pairs.
        correct_clocks: Whether to estimate clock offsets and clock steps.
    """
    is_training_crop = (labels >= 0) & (labels % 2 == 0)
    training_labels = np.where(is_training_crop, labels, -1)
    partial_model = fit_likelihood_ratio(crops, training_labels, correct_clocks=correct_clocks)
    is_held_out = has_camera_and_time(crops) & ~is_training_crop
    pair_mask = is_held_out[source_indices] & is_held_out[target_indices]
    cross_camera_mask = pair_mask & (crops.cameras[source_indices] != crops.cameras[target_indices])
    # Within one camera, simultaneous crops of different identities are also similar in appearance.
    if cross_camera_mask.sum() >= _MIN_PAIR_COUNT:
        pair_mask = cross_camera_mask
    weight = 0.0
    if pair_mask.sum() >= _MIN_PAIR_COUNT:
        time_table = partial_model.build_time_table(crops)
        log_ratios = compute_time_scores(time_table, source_indices[pair_mask], target_indices[pair_mask, None])[:, 0]
        slope, gain = fit_slope(similarities[pair_mask].astype(float), log_ratios.astype(float))
        if gain >= _MIN_GAIN and np.ptp(log_ratios) > 0:
            weight = 1 / slope
    return fit_likelihood_ratio(crops, labels, correct_clocks=correct_clocks).scale_weight(weight)
