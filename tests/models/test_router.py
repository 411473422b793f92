"""The routing features, the sites' distributions and the router, against slow and obvious versions."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.fft import dctn
from scipy.stats import multivariate_t

from resight.models.inference import compute_image_statistics
from resight.models.model import Prototypes
from resight.models.router import fit_router
from resight.training.site_distribution import convert_prototypes, fit_components, fit_site_distribution

FEATURE_COUNT = 60


def fit_distribution(features):
    return fit_components([features])


def sample_features(offset, count=2000, seed=0):
    mixing = np.random.default_rng(9).normal(size=(FEATURE_COUNT, FEATURE_COUNT)) + 30 * np.eye(FEATURE_COUNT)
    return (np.random.default_rng(seed).normal(size=(count, FEATURE_COUNT)) + offset) @ mixing


def compute_weights(router, features):
    weights = router(torch.tensor(features, dtype=torch.float32)).numpy()
    return weights / weights.sum(axis=1, keepdims=True)


def test_image_statistics_match_block_dct():
    image = np.random.default_rng(0).integers(256, size=(34, 19, 3), dtype=np.uint8)
    color_axes = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
    blocks = (image[:32, :16] / 255 @ color_axes.T).reshape(8, 4, 4, 4, 3).transpose(0, 2, 1, 3, 4)
    coefficients = dctn(blocks, axes=(2, 3), norm="ortho").reshape(32, 48)
    block_colors = blocks.mean(axis=(2, 3))
    expected = [
        np.log(np.abs(coefficients) + 2e-3).mean(axis=0),
        np.log(np.square(coefficients).mean(axis=0) + 1e-5),
        block_colors.reshape(4, 8, 3).mean(axis=1).T.ravel(),
        np.log(block_colors.var(axis=(0, 1)) + 1e-5),
    ]
    assert_allclose(compute_image_statistics(image[None])[0], np.concatenate(expected), atol=1e-4)


def test_weights_of_similar_sites_are_student_t_posteriors():
    site_features = [sample_features(0), 1.1 * sample_features(0.2, seed=1)]
    router = fit_router([*map(fit_distribution, site_features)], [1, 0], 3, linear=False)
    queries = sample_features(0.1, 50, seed=2)
    pooled_covariance = np.mean([np.cov(features.T, bias=True) for features in site_features], axis=0)
    densities = np.empty((len(queries), 2))
    for encoder_index, features in enumerate(site_features[::-1]):
        covariance = 0.94 * np.cov(features.T, bias=True) + 0.06 * pooled_covariance
        covariance += 0.0015 * np.diag(pooled_covariance.diagonal())
        densities[:, encoder_index] = multivariate_t(features.mean(axis=0), covariance, df=20).pdf(queries)
    expected = (densities - 0.1 * densities.max(axis=1, keepdims=True)).clip(min=0)
    assert_allclose(compute_weights(router, queries)[:, :2], expected / expected.sum(axis=1, keepdims=True), atol=5e-3)


@pytest.mark.parametrize(("offset", "encoder_index"), [(0, 0), (3, 1), (6, 1), (-3, 2)])
def test_distinct_site_gets_one_encoder_and_unseen_site_gets_shared_one(offset, encoder_index):
    router = fit_router(
        [fit_distribution(sample_features(mean, seed=mean)) for mean in (0, 3, 6)], [0, 1, 1], 3, linear=False
    )
    assert np.mean(compute_weights(router, sample_features(offset, seed=7))[:, encoder_index] == 1) > 0.98


def test_router_of_degenerate_sites_gives_finite_weights():
    distributions = [fit_distribution(np.ones((16, FEATURE_COUNT))), fit_distribution(np.ones((2, FEATURE_COUNT)))]
    weights = compute_weights(
        fit_router(distributions, [0, 1], 3, linear=False), np.array([[1] * FEATURE_COUNT, [9] * FEATURE_COUNT])
    )
    assert_allclose(weights, [[0.5, 0.5, 0], [0, 0, 1]])


def test_site_with_unlike_cameras_gets_component_for_each():
    rng = np.random.default_rng(0)
    brightness = np.repeat([40, 200], [300, 600])[:, None, None, None]
    noise = np.where(brightness < 100, 3, 20) * rng.uniform(-1, 1, (900, 16, 16, 3))
    distribution = fit_site_distribution((brightness + noise).astype(np.uint8))
    assert sorted(distribution.sample_counts) == pytest.approx([300, 600], abs=10)


def test_prototypes_give_distribution_of_their_samples():
    rng = np.random.default_rng(0)
    prototypes = Prototypes(rng.normal(size=(5, 3)), rng.uniform(size=(5, 3)))
    expected = fit_distribution((prototypes.means + prototypes.stds * rng.normal(size=(40_000, 5, 3))).reshape(-1, 3))
    actual = convert_prototypes(prototypes)
    assert_allclose(actual.means, expected.means, atol=0.01)
    assert_allclose(actual.covariances, expected.covariances, atol=0.01)
