"""The appearance term: the log likelihood ratio of the cosine between two groups of tracklets.

Scores are Fisher transforms, `arctanh(cosine)`. Impostor scores are right-skewed, since some people dress alike, and
follow a shifted log-normal distribution. Genuine scores follow a Student's t distribution.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from resight.graph.pairs import compute_pair_cosines

# Genuine pairs inflate the skew of unlabeled scores, so it is limited to that of person models on known impostors.
_MAX_IMPOSTOR_SKEW = 0.24
# A model that was fine-tuned on the site exceeds that limit. Pairs of different groups show it, given enough groups.
_MAX_REFITTED_SKEW = 0.6
_REFIT_GROUP_COUNTS = (15, 35)  # over this range, the refitted skew replaces the limit
_MIN_IMPOSTOR_SKEW = 0.05
_SKEW_MARGIN = 1.3  # the far tail, which decides merges, is heavier than the quantiles suggest
_LOWER_QUANTILE = 0.1
_LOWER_QUANTILE_Z = -1.2816
_PRIOR_IMPOSTOR_STD = 0.144
_MAX_IMPOSTOR_STD = 0.24  # with very few identities, genuine pairs inflate the estimate
_MIN_IMPOSTOR_STD = 0.012
_IMPOSTOR_SAMPLE_SIZE = 50_000
_MIN_SKEW_SAMPLE_SIZE = 5000
_PRIOR_IMPOSTOR_PAIR_COUNT = 50
_GENUINE_DEGREES_OF_FREEDOM = 8
_GENUINE_STD = 0.3  # fixed, because pairs that were selected by their score understate it
_PRIOR_PAIR_COUNT = 5.0
_MAX_INITIAL_COSINE = 0.55
_MAX_EXPECTED_COSINE = 0.94  # one person's groups differ by viewpoint, however large they are
_UPPER_TAIL_SLOPE = 4.0
_DENSITY_EXPONENT = 0.75
_GROUP_SPREAD_EXPONENT = 0.3  # averaging also raises the cosine between similar impostors


class GroupStatistics(NamedTuple):
    """Arrays with one entry for each group of tracklets.

    Attributes:
        sizes: The number of tracklets.
        norms: The norm of the sum of their embeddings.
        densities: The mean of their `Cohort.compute_densities`.
    """

    sizes: NDArray
    norms: NDArray
    densities: NDArray

    def take(self, indices: NDArray) -> Self:
        """Return the entries at `indices`."""
        return type(self)(*(values[indices] for values in self))


def compute_spreads(source_densities: NDArray, target_densities: NDArray) -> NDArray:
    """Return the factor by which the impostor scores of each pair exceed those of a typical pair."""
    return (source_densities * target_densities) ** _DENSITY_EXPONENT


def compute_scores(cosines: NDArray) -> NDArray:
    """Return the Fisher transform of `cosines`, which makes their variance independent of their mean."""
    return np.arctanh(cosines.clip(-0.99, 0.99))


def _sample_impostor_scores(embeddings: NDArray, labels: NDArray) -> NDArray:
    if len(labels) ** 2 <= _IMPOSTOR_SAMPLE_SIZE:
        sources, targets = np.triu_indices(len(labels), 1)
    else:
        sources, targets = np.random.default_rng(0).integers(len(labels), size=(2, _IMPOSTOR_SAMPLE_SIZE))
    is_impostor = labels[sources] != labels[targets]
    return compute_scores(compute_pair_cosines(embeddings, sources[is_impostor], targets[is_impostor]))


def _estimate_skew(scores: NDArray) -> float:
    lower_score, median, upper_score = np.quantile(scores, [_LOWER_QUANTILE, 0.5, 1 - _LOWER_QUANTILE])
    return float(np.log((upper_score - median + 1e-9) / (median - lower_score + 1e-9)) / -_LOWER_QUANTILE_Z)


def count_effective_groups(labels: NDArray) -> float:
    """Return the number of equal groups that would hold as many pairs as the groups of the (M,) `labels`."""
    return len(labels) ** 2 / np.square(np.bincount(labels)).sum()


@dataclass(frozen=True, kw_only=True)
class AppearanceModel:
    """The score distributions of one site. The defaults are priors, for sites that have no impostor pairs.

    Attributes:
        impostor_median: The median impostor score.
        impostor_std: The standard deviation of impostor scores near that median.
        impostor_skew: The shape parameter of their log-normal distribution, which is normal in the limit of 0.
        cross_camera_cosine: The typical cosine between one person's tracklets in different cameras.
        same_camera_cosine: The same within one camera.
    """

    impostor_median: float = 0.0
    impostor_std: float = _PRIOR_IMPOSTOR_STD
    impostor_skew: float = _MAX_IMPOSTOR_SKEW
    cross_camera_cosine: float = _MAX_INITIAL_COSINE
    same_camera_cosine: float = _MAX_INITIAL_COSINE

    def compute_z_scores(self, scores: NDArray) -> NDArray:
        """Map scores to values that are standard normal for impostors."""
        deviations = (scores - self.impostor_median) / self.impostor_std
        return np.log(np.maximum(1 + self.impostor_skew * deviations, 0.1)) / self.impostor_skew

    def compute_log_ratios(
        self, cosines: NDArray, sources: GroupStatistics, targets: GroupStatistics, same_camera_fractions: NDArray
    ) -> NDArray:
        """Return log p(cosine | one person) - log p(cosine | two people) for P pairs of groups.

        Args:
            cosines: (P,) cosines between the groups' centroids.
            sources: The first group of each pair.
            targets: The second group of each pair.
            same_camera_fractions: (P,) fractions of the groups' tracklet pairs that share a camera.
        """
        pair_cosines = self.cross_camera_cosine + same_camera_fractions * (
            self.same_camera_cosine - self.cross_camera_cosine
        )
        gains = self._compute_gains(sources) * self._compute_gains(targets)
        spreads = compute_spreads(sources.densities, targets.densities) * gains**_GROUP_SPREAD_EXPONENT
        expected_cosines = pair_cosines * gains
        expected_scores = compute_scores(np.minimum(expected_cosines, np.maximum(pair_cosines, _MAX_EXPECTED_COSINE)))
        scores = compute_scores(cosines)
        # Neither tail is trusted at its extremes, so the ratio is continued monotonically: flat, and then linear.
        clipped_scores = np.minimum(np.maximum(scores, self.impostor_median), expected_scores + _GENUINE_STD)
        deviations = (clipped_scores - expected_scores) / _GENUINE_STD
        log_genuine = -(_GENUINE_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(deviations**2 / _GENUINE_DEGREES_OF_FREEDOM)
        log_genuine -= np.log(_GENUINE_STD)
        z_scores = self.compute_z_scores(clipped_scores / spreads)
        log_impostor = -(z_scores**2) / 2 - self.impostor_skew * z_scores
        log_impostor -= np.log(self.impostor_std * spreads)
        return log_genuine - log_impostor + _UPPER_TAIL_SLOPE * (scores - clipped_scores)

    def _compute_gains(self, groups: GroupStatistics) -> NDArray:
        """Return the factor by which averaging raises a group's expected cosine to its own person.

        Near-duplicate members average out no noise, which the first term detects from the norm of their mean.
        """
        independent_gains = np.sqrt(groups.sizes / (1 + (groups.sizes - 1) * self.cross_camera_cosine))
        return np.minimum(groups.sizes / groups.norms, independent_gains)

    def fit_skew(self, embeddings: NDArray) -> Self:
        """Fit the impostor skew to all pairs. A fit to pairs of different groups would confirm any wrong merges."""
        scores = _sample_impostor_scores(embeddings, np.arange(len(embeddings)))
        if len(scores) < _MIN_SKEW_SAMPLE_SIZE:
            return self
        skew = np.clip(_SKEW_MARGIN * _estimate_skew(scores), _MIN_IMPOSTOR_SKEW, _MAX_IMPOSTOR_SKEW)
        return replace(self, impostor_skew=float(skew))

    def refit_limited_skew(self, embeddings: NDArray, labels: NDArray) -> Self:
        """Raise a skew that `fit_skew` has limited to that of the pairs with different `labels`."""
        weight = np.interp(count_effective_groups(labels), _REFIT_GROUP_COUNTS, (0, 1))
        if self.impostor_skew < _MAX_IMPOSTOR_SKEW or not weight:
            return self
        skew = _estimate_skew(_sample_impostor_scores(embeddings, labels))
        excess = np.clip(skew, _MAX_IMPOSTOR_SKEW, _MAX_REFITTED_SKEW) - _MAX_IMPOSTOR_SKEW
        return replace(self, impostor_skew=float(_MAX_IMPOSTOR_SKEW + weight * excess))

    def fit_impostors(self, embeddings: NDArray, labels: NDArray) -> Self:
        """Fit the impostor median and width to the lower half of the scores of pairs with different `labels`."""
        scores = _sample_impostor_scores(embeddings, labels)
        if not len(scores):
            return self
        lower_score, median = np.quantile(scores, [_LOWER_QUANTILE, 0.5])
        std = self.impostor_skew * (median - lower_score) / -np.expm1(_LOWER_QUANTILE_Z * self.impostor_skew)
        weight = len(scores) / (len(scores) + _PRIOR_IMPOSTOR_PAIR_COUNT)
        std = weight * np.clip(std, _MIN_IMPOSTOR_STD, _MAX_IMPOSTOR_STD) + (1 - weight) * self.impostor_std
        return replace(self, impostor_median=float(weight * median), impostor_std=float(std))

    def fit_genuine(self, cosines: NDArray, weights: NDArray, is_same_camera: NDArray) -> Self:
        """Fit the genuine cosines to P pairs of tracklets, weighted by their probability of being one person."""
        scores = compute_scores(cosines)
        prior_mean = float(np.arctanh(_MAX_INITIAL_COSINE))
        mean = (weights @ scores + _PRIOR_PAIR_COUNT * prior_mean) / (weights.sum() + _PRIOR_PAIR_COUNT)
        kinds = is_same_camera.astype(int)
        totals = np.bincount(kinds, weights * scores, 2) + _PRIOR_PAIR_COUNT * mean
        means = totals / (np.bincount(kinds, weights, 2) + _PRIOR_PAIR_COUNT)
        cross_camera_cosine, same_camera_cosine = np.tanh(means).clip(min=0.05).tolist()
        return replace(
            self,
            cross_camera_cosine=cross_camera_cosine,
            same_camera_cosine=same_camera_cosine,
        )
