"""The distribution of a site's routing features, which is all that routing keeps of its images."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from resight.models.inference import compute_image_statistics
from resight.models.model import Prototypes
from resight.models.router import SiteDistribution
from resight.training.prototypes import compute_prototype_moments

_MAX_SAMPLE_COUNT = 2048
_RESAMPLED_INTERVAL = 4  # every fourth sample is cut and resized again, as another detector and library would
_MIN_SAMPLES_PER_FEATURE_TO_SPLIT = 7
_MAX_COMPONENTS = 32
_MAX_MARGIN = 2.0  # pixels


def _resample_image(image: NDArray, rng: np.random.Generator) -> NDArray:
    height, width = image.shape[:2]
    left, top, right, bottom = rng.uniform(0, _MAX_MARGIN, 4)
    interpolation = Image.Resampling.BILINEAR if rng.random() < 0.5 else Image.Resampling.BICUBIC
    box = (left, top, width - right, height - bottom)
    return np.asarray(Image.fromarray(image).resize((width, height), interpolation, box))


def _split_features(features: NDArray) -> list[NDArray]:
    """Split (N, F) `features` at their mean along the first principal axis, recursively while the parts are large."""
    if len(features) < _MIN_SAMPLES_PER_FEATURE_TO_SPLIT * features.shape[1]:
        return [features]
    standardized = (features - features.mean(axis=0)) / features.std(axis=0).clip(min=1e-4)
    is_above = standardized @ np.linalg.eigh(standardized.T @ standardized).eigenvectors[:, -1] > 0
    if is_above.all() or not is_above.any():
        return [features]
    return _split_features(features[is_above]) + _split_features(features[~is_above])


def fit_components(parts: Sequence[NDArray]) -> SiteDistribution:
    """Return the mixture with one component for each of the (N, F) arrays in `parts`."""
    return SiteDistribution(
        means=np.stack([part.mean(axis=0) for part in parts]),
        covariances=np.stack([np.cov(part.T, bias=True) for part in parts], dtype=np.float32),
        sample_counts=np.array([len(part) for part in parts]),
    )


def fit_site_distribution(images: NDArray, probe: Callable[[NDArray], NDArray] | None = None) -> SiteDistribution:
    """Return the distribution of the routing features of a sample of the (N, H, W, 3) uint8 `images`.

    Image statistics get several components, because a site's cameras differ. The embeddings of a `probe` get one.
    """
    rng = np.random.default_rng(0)
    samples = np.array(images[np.sort(rng.permutation(len(images))[:_MAX_SAMPLE_COUNT])])
    for sample in samples[::_RESAMPLED_INTERVAL]:
        sample[:] = _resample_image(sample, rng)
    return fit_components([probe(samples)] if probe else _split_features(compute_image_statistics(samples)))


def convert_prototypes(prototypes: Prototypes) -> SiteDistribution:
    """Return the Gaussian of a site's embeddings, from its `prototypes`. Without any, it is centered like a BNNeck."""
    mean = prototypes.means.sum(axis=0) / max(len(prototypes.means), 1)
    covariance = compute_prototype_moments(prototypes) - np.outer(mean, mean)
    return SiteDistribution(mean[None], covariance[None], np.array([len(prototypes.means)]))


def merge_distributions(earlier: SiteDistribution, later: SiteDistribution) -> SiteDistribution:
    """Return the components of both, without the earliest ones if there are too many."""
    return SiteDistribution(*(np.concatenate(arrays)[-_MAX_COMPONENTS:] for arrays in zip(earlier, later, strict=True)))
