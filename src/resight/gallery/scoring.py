"""The evidence that a query shows a person: camera centering, score normalization and the impostor distribution.

The evidence is -ln E, where E is the number of people that a query for an absent person is expected to score as high.
So a threshold of -ln(rate) gives that false match rate at any gallery size, and weights on E that average to 1, such as
those of transition times, preserve it.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from resight.errors import ParameterError

MIN_FALSE_MATCH_RATE = 0.001
MAX_FALSE_MATCH_RATE = 0.5
IMPOSTOR_SKEW = 0.3  # the shape parameter of the shifted log-normal distribution of impostor scores

_CAMERA_SHARPNESS = 15.0  # log odds per residual variance of squared distance to a camera's mean
_MAX_COHORT_SIZE = 15
_SKIPPED_NEIGHBOR_COUNT = 2  # the nearest profiles may be the query's own person
_HALF_SCORE_EVIDENCE = -math.log(0.05)
# A table, because a search does not import SciPy.
_Z_SCORES = np.linspace(-8, 30, 1901)
_LOG_TAIL_PROBABILITIES = np.log([math.erfc(z_score / math.sqrt(2)) / 2 for z_score in _Z_SCORES])


def check_false_match_rate(false_match_rate: float) -> None:
    """Raise ParameterError if `false_match_rate` is outside the supported range."""
    if not MIN_FALSE_MATCH_RATE <= false_match_rate <= MAX_FALSE_MATCH_RATE:
        expected = f"a fraction from {MIN_FALSE_MATCH_RATE} to {MAX_FALSE_MATCH_RATE}"
        raise ParameterError("false_match_rate", false_match_rate, expected=expected)


def convert_to_scores(evidence: NDArray) -> NDArray:
    """Map finite evidence to scores between -1 and 1, on which a false match rate of 5% is 0.5."""
    return (evidence / (np.abs(evidence) + _HALF_SCORE_EVIDENCE)).round(6)


def compute_match_threshold(false_match_rate: float) -> float:
    """Return the lowest score of a match."""
    return float(convert_to_scores(-np.log(np.float64(false_match_rate))))


def normalize_rows(vectors: NDArray) -> NDArray:
    """Return (N, D) `vectors` as float32 with unit length. Rows that are only rounding errors stay near zero."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(min=1e-4)
    return (vectors / norms[:, None]).astype(np.float32, copy=False)


def compute_softmax(logits: NDArray) -> NDArray:
    """Return the probabilities for each row of `logits`."""
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def compute_camera_logits(embeddings: NDArray, camera_means: NDArray, variance: float) -> NDArray:
    """Return the (Q, C) log odds that each embedding is from each camera, given the residual `variance`."""
    return (2 * embeddings @ camera_means.T - np.square(camera_means).sum(axis=1)) * (_CAMERA_SHARPNESS / variance)


def estimate_camera_bias(embeddings: NDArray, camera_means: NDArray, variance: float) -> NDArray:
    """Return the (Q, D) expected camera mean of embeddings whose camera is unknown."""
    return compute_softmax(compute_camera_logits(embeddings, camera_means, variance)) @ camera_means


def center_queries(embeddings: NDArray, camera_means: NDArray, variance: float) -> NDArray:
    """Return (Q, D) unit embeddings without their expected camera bias."""
    return normalize_rows(embeddings - estimate_camera_bias(embeddings, camera_means, variance))


def compute_fisher_scores(cosines: NDArray) -> NDArray:
    """Return the Fisher transform of `cosines`. The association model has the same, but importing it loads Numba."""
    return np.arctanh(cosines.clip(-0.99, 0.99))


def compute_cohort_levels(scores: NDArray) -> NDArray:
    """Return each query's (Q, 1) mean score with its nearest impostors, which is high for a common appearance.

    Subtracting it is adaptive S-norm. NaN in the (Q, P) `scores` marks a profile that is excluded.
    """
    cohort_size = min(_MAX_COHORT_SIZE, scores.shape[1] // 3)
    if not cohort_size:
        return np.zeros((len(scores), 1))
    neighbor_count = cohort_size + min(_SKIPPED_NEIGHBOR_COUNT, cohort_size)
    nearest_scores = -np.sort(np.partition(-scores, neighbor_count - 1)[:, :neighbor_count])  # NaN sorts last
    return nearest_scores[:, -cohort_size:].mean(axis=1, keepdims=True)


class SiteScorer(NamedTuple):
    """The calibrated score of one site with C cameras.

    Attributes:
        camera_names: The C names, of which "" is the unknown camera.
        camera_means: (C, D) the bias of each camera.
        variance: The mean squared distance of an embedding from its camera's mean.
        cohort_weight: The fraction of a query's cohort level that is subtracted from its scores.
        impostor_median: The median normalized score of a query against another person.
        impostor_scale: The standard deviation of those scores near their median.
    """

    camera_names: list[str]
    camera_means: NDArray
    variance: float
    cohort_weight: float
    impostor_median: float
    impostor_scale: float

    def compute_evidence(self, cosines: NDArray) -> NDArray:
        """Return the (Q, P) evidence, given the `cosines` of centered queries with all of the site's profiles."""
        scores = compute_fisher_scores(cosines)
        normalized_scores = scores - self.cohort_weight * compute_cohort_levels(scores)
        deviations = (normalized_scores - self.impostor_median) / self.impostor_scale
        z_scores = np.log(np.maximum(1 + IMPOSTOR_SKEW * deviations, 0.1)) / IMPOSTOR_SKEW
        return -np.interp(z_scores, _Z_SCORES, _LOG_TAIL_PROBABILITIES) - math.log(cosines.shape[1])
