import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from oracles import losses as dense
from oracles.losses import assert_same_loss
from oracles.scenes import l2_normalize, make_random_embeddings, make_scene
from torch import nn

from resight.backends.device import CPU
from resight.config.training import ContinualConfig
from resight.models.encoder import EncoderOutput
from resight.models.model import Prototypes
from resight.models.state import export_state
from resight.training.continual import PrototypeTransfer, interpolate_weights, project_out_camera_subspace
from resight.training.prototypes import compute_prototypes, fit_compatibility_map
from training.method_inputs import create_batch, sample_expected_noise


@pytest.mark.parametrize("alpha", [0, 0.25, 0.5])
def test_interpolation_averages_weights_and_running_statistics_but_not_counters(alpha):
    torch.manual_seed(0)
    parent, child = (nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)) for _ in range(2))
    for network in (parent, child, child, child):
        network(torch.randn(8, 3))
    parent_state = export_state(parent)
    trained_state = export_state(child)
    interpolate_weights(child, parent_state, alpha)
    actual = export_state(child)
    assert actual.pop("1.num_batches_tracked") == 3
    assert {"1.running_mean", "1.running_var"} < set(actual)
    for name, array in actual.items():
        assert_allclose(array, alpha * parent_state[name] + (1 - alpha) * trained_state[name], atol=1e-6)


@pytest.mark.parametrize(("sites", "start_index"), [("all", 0), ("latest", 5)])
def test_transfer_loss_samples_prototypes_of_configured_sites(sites, start_index):
    means = 0.8 * make_random_embeddings(9)
    stds = 0.3 * np.abs(make_random_embeddings(9, seed=1))
    parent_sites = [SimpleNamespace(prototypes=Prototypes(means[part], stds[part])) for part in (slice(5), slice(5, 9))]
    config = ContinualConfig(transfer=0.1, prototype_temperature=0.2, affinity_temperature=0.1, draws=1, sites=sites)
    loss_functions = PrototypeTransfer(SimpleNamespace(sites=parent_sites), config).create_loss_functions(CPU)
    features = torch.tensor(make_random_embeddings(5, seed=3), requires_grad=True)
    embeddings = dense.l2_normalize(features)
    noise = sample_expected_noise(9 - start_index, 16)
    samples = dense.l2_normalize(torch.tensor(means[start_index:]) + torch.tensor(stds[start_index:]) * noise)
    expected = 0.1 * dense.transfer_loss(embeddings.double(), samples, 0.2, 0.1)
    actual = loss_functions["transfer"](create_batch(range(5)), EncoderOutput(embeddings, None))
    assert_same_loss(actual, expected, [features], 2e-4)


def test_camera_projection_removes_camera_means(encoder):
    encoder = copy.deepcopy(encoder)
    crops, embeddings = make_scene(12, camera_count=2, visits_per_identity=2, bias=2)
    means = np.array([embeddings[crops.cameras == camera].mean(axis=0, dtype=float) for camera in range(2)])
    expected = l2_normalize(embeddings - embeddings @ np.linalg.pinv(means) @ means)
    assert_allclose(project_out_camera_subspace(encoder, embeddings, crops.cameras), expected, atol=1e-5)
    assert_allclose(encoder.eval()(torch.rand(3, 3, 64, 32)).embeddings.detach().numpy() @ means.T, 0, atol=1e-5)


def test_prototypes_match_hand_computed_value():
    actual = compute_prototypes(np.float32([[0], [2]]), np.array([0, 0]), np.ones((2, 1), np.float32))
    assert actual.means.item() == pytest.approx(1)
    assert actual.stds.item() ** 2 == pytest.approx(2)


def test_prototypes_are_mixture_moments_and_exclude_singletons():
    embeddings = make_random_embeddings(8)
    stds = np.abs(make_random_embeddings(8, seed=1))
    labels = np.array([0, 2, 0, -1, 1, 2, 2, -1])
    actual = compute_prototypes(embeddings, labels, stds)
    means = np.array([embeddings[labels == label].mean(axis=0) for label in (0, 2)])
    second_moments = np.array([(embeddings**2 + stds**2)[labels == label].mean(axis=0) for label in (0, 2)])
    assert_allclose(actual.means, means, atol=1e-6)
    assert_allclose(actual.stds**2, second_moments - means**2, atol=1e-6)
    assert compute_prototypes(embeddings, np.arange(8)).means.shape == (0, 16)


def test_compatibility_map_is_ridge_fit_that_preserves_unspanned_directions():
    source = make_random_embeddings(50, 6)
    target = make_random_embeddings(50, 6, seed=1)
    source[:, -1] = 0
    penalty_rows = np.sqrt(np.square(source).sum() / 6) * np.eye(6)
    expected = np.linalg.lstsq(np.vstack([source, penalty_rows]), np.vstack([target, penalty_rows]))[0]
    actual = fit_compatibility_map(source, target)
    assert_allclose(actual, expected, atol=1e-5)
    assert_allclose(actual[-1], np.eye(6)[-1], atol=1e-6)
    assert_allclose(fit_compatibility_map(source, source), np.eye(6), atol=1e-6)
