"""Recognition of an image's site from the image alone, by a quadratic discriminant with a rejection rule."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

_BLOCK_SIZE = 4
_STRIPE_COUNT = 4
_COLOR_AXES = ((1.0, 1.0, 1.0), (1.0, 0.0, -1.0), (1.0, -2.0, 1.0))  # luminance and two opponent colors
_COEFFICIENT_FLOOR = 2e-3  # half of a quantization step, below which a logarithm would amplify rounding
_ENERGY_FLOOR = 1e-5
_SHRINKAGE_PER_FEATURE = 0.1  # of the covariance towards its diagonal, if there are as many features as samples
_MIN_VARIANCE = 1e-8
_SAMPLES_PER_FEATURE = 2  # a component with fewer gets the pooled covariance of all
_DEGREES_OF_FREEDOM = 20  # of the Student t density, under which an image far from two sites prefers neither
# Squared Mahalanobis distances per feature. They average 1 on a site's own images, and about 98% are below the first.
_KNOWN_DISTANCE = 2.0
_UNSEEN_DISTANCE = 2.6
_MIN_RELATIVE_WEIGHT = 0.1  # an encoder with less than this fraction of the largest weight does not run


class SiteDistribution(NamedTuple):
    """A site's F routing features, as a mixture of C components.

    Attributes:
        means: (C, F) float32.
        covariances: (C, F, F) float32.
        sample_counts: (C,) the number of images that each component was estimated from.
    """

    means: NDArray
    covariances: NDArray
    sample_counts: NDArray


class ImageStatistics(nn.Module):
    """Routing features that depend on no weights: a crop's block DCT spectrum and its color layout.

    The spectrum reflects a camera's resolution, blur, noise and compression, and the colors its lighting.
    These features are part of the model format, so they must never change.

    Args:
        height: The height of the images in pixels.
    """

    filters: Tensor
    stripe_weights: Tensor

    def __init__(self, height: int) -> None:
        super().__init__()
        positions = torch.arange(_BLOCK_SIZE)
        dct = functional.normalize(torch.cos(positions[:, None] * (positions + 0.5) * math.pi / _BLOCK_SIZE))
        filters = torch.einsum("ac,iy,jx->ijacyx", functional.normalize(torch.tensor(_COLOR_AXES)), dct, dct)
        self.register_buffer("filters", filters.flatten(0, 2).contiguous())
        stripe_weights = functional.adaptive_avg_pool1d(torch.eye(height // _BLOCK_SIZE), _STRIPE_COUNT)
        self.register_buffer("stripe_weights", stripe_weights)

    def forward(self, pixels: Tensor) -> Tensor:
        """Map (B, 3, H, W) RGB values from 0 to 1 to (B, 111) features."""
        coefficients = functional.conv2d(pixels, self.filters, stride=_BLOCK_SIZE)
        block_colors = coefficients[:, : len(_COLOR_AXES)] / _BLOCK_SIZE
        color_variances = (block_colors - block_colors.mean((2, 3), keepdim=True)).square().mean((2, 3))
        features = [
            (coefficients.abs() + _COEFFICIENT_FLOOR).log().mean((2, 3)),
            (coefficients.square().mean((2, 3)) + _ENERGY_FLOOR).log(),
            (block_colors.mean(3) @ self.stripe_weights).flatten(1),
            (color_variances + _ENERGY_FLOOR).log(),
        ]
        return torch.cat(features, dim=1)


class Router(nn.Module):
    """Maps F routing features to the weights of E encoders, by the K components of all sites. The last is shared.

    The weights are continuous in the features, so that runtimes with different rounding agree.

    Args:
        means: (K, F) each component's mean.
        whitening: (K, F, F) maps the deviations from a mean to coordinates with the identity as covariance.
        log_determinants: (K,) of `whitening`.
        assignment: (K + 1, E) one-hot rows: the encoder of each component, and then that of an unseen site.
    """

    means: Tensor
    whitening: Tensor
    log_determinants: Tensor
    assignment: Tensor

    def __init__(self, means: NDArray, whitening: NDArray, log_determinants: NDArray, assignment: NDArray) -> None:
        super().__init__()
        self.register_buffer("means", torch.tensor(means, dtype=torch.float32))
        self.register_buffer("whitening", torch.tensor(whitening, dtype=torch.float32))
        self.register_buffer("log_determinants", torch.tensor(log_determinants, dtype=torch.float32))
        self.register_buffer("assignment", torch.tensor(assignment, dtype=torch.float32))

    def forward(self, features: Tensor) -> Tensor:
        """Map (B, F) `features` to (B, E) non-negative weights, most of which are exactly 0."""
        feature_count = self.means.shape[1]
        squared_distances = ((features - self.means[:, None]) @ self.whitening).square().sum(dim=2).T
        exponent = (feature_count + _DEGREES_OF_FREEDOM) / 2
        log_densities = self.log_determinants - exponent * (squared_distances + _DEGREES_OF_FREEDOM).log()
        probabilities = log_densities.softmax(dim=1)
        distances = (probabilities * squared_distances).sum(dim=1, keepdim=True) / feature_count
        unseen = ((distances - _KNOWN_DISTANCE) / (_UNSEEN_DISTANCE - _KNOWN_DISTANCE)).clamp(0, 1)
        weights = torch.cat([probabilities * (1 - unseen), unseen], dim=1) @ self.assignment
        return (weights - _MIN_RELATIVE_WEIGHT * weights.amax(dim=1, keepdim=True)).relu()


def fit_router(
    distributions: Sequence[SiteDistribution], encoder_indices: Sequence[int], encoder_count: int, *, linear: bool
) -> Router:
    """Return the router of the sites that have these `distributions` and the encoders at `encoder_indices`.

    With `linear`, all components get the pooled covariance.
    """
    means, covariances, sample_counts = (
        np.concatenate(arrays, dtype=float) for arrays in zip(*distributions, strict=True)
    )
    feature_count = means.shape[1]
    pooled_covariance = np.average(covariances, axis=0, weights=sample_counts)
    pooled_weights = np.minimum(_SAMPLES_PER_FEATURE * feature_count / sample_counts.clip(min=1), 1)
    covariances += np.where(linear, 1, pooled_weights)[:, None, None] * (pooled_covariance - covariances)
    shrinkage = _SHRINKAGE_PER_FEATURE * feature_count / sample_counts.sum()
    covariances += np.diag(shrinkage * pooled_covariance.diagonal() + _MIN_VARIANCE)
    whitening = np.linalg.inv(np.linalg.cholesky(covariances)).mT
    component_encoders = np.repeat(encoder_indices, [len(distribution.means) for distribution in distributions])
    return Router(
        means=means,
        whitening=whitening,
        log_determinants=np.log(whitening.diagonal(axis1=1, axis2=2)).sum(axis=1),
        assignment=np.eye(encoder_count)[[*component_encoders, -1]],
    )
