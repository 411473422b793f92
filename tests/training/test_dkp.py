from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from oracles import losses as dense
from oracles.losses import assert_same_loss
from oracles.scenes import l2_normalize, make_crops, make_random_embeddings, make_scene
from torch import nn

from resight.config.recipes import resolve_recipe
from resight.errors import DataError
from resight.models.encoder import EncoderOutput, pool_stripes
from resight.models.state import export_state
from resight.training.continual import interpolate_weights
from resight.training.methods.dkp import DKPMethod
from training.method_inputs import create_batch, create_method_inputs, sample_expected_noise


def create_method(encoder, identity_count, parent_head=None, **settings):
    """Return a DKP method for a site with four crops per identity, and the site's embeddings."""
    crops, embeddings = make_scene(identity_count, crops_per_visit=1, seed=identity_count)
    recipe = resolve_recipe("paper", {"supervised": settings}, supervised=True)
    torch.manual_seed(identity_count)
    inputs = create_method_inputs(crops, recipe, encoder=encoder, embeddings=embeddings, parent_head=parent_head)
    return DKPMethod(inputs), embeddings


@pytest.mark.parametrize(("std_head_kind", "temperature"), [("linear", 0.12), ("convolution", 0)])
def test_dkp_losses_match_oracle(encoder, std_head_kind, temperature):
    parent_head = export_state(create_method(encoder, 3, spread=std_head_kind)[0])
    method, embeddings = create_method(encoder, 4, parent_head, spread=std_head_kind, temperature=temperature)
    nn.init.uniform_(method.neck.weight, 0.5, 1.5)
    indices = [0, 1, 2, 4, 5, 12, 13, 8]
    labels = torch.tensor(indices) // 4 + 3
    means = torch.tensor(embeddings[indices], requires_grad=True)
    feature_maps = torch.rand(8, encoder.backbone.channels, 2, 2, requires_grad=True)

    features = feature_maps.double()
    if std_head_kind == "convolution":
        features = nn.functional.conv2d(features, method.std_head.convolution.weight.double())
    pooled_features = features.clamp(min=1e-6).pow(3).mean(dim=(2, 3)) ** (1 / 3) + 1e-4
    linear = method.std_head.linear
    stds = dense.l2_normalize(pooled_features @ linear.weight.double().T + linear.bias, 1e-4).clamp(min=0) + 1e-4
    samples = dense.draw_samples(means.double(), stds, sample_expected_noise(8, 6, 32))

    loss_functions = method.prepare_epoch(None, 0).loss_functions
    batch = create_batch(indices)
    output = EncoderOutput(means, feature_maps)
    inputs = [means, feature_maps, linear.weight]
    expected = dense.classification_loss(
        means.double(), samples, labels, method.neck.weight, method.classifier.double(), temperature
    )
    actual = loss_functions["classification"](batch, output)
    assert_same_loss(actual, expected, [*inputs, method.classifier, method.neck.weight], 2e-4)
    expected = 1.5 * dense.triplet_loss(samples, means.double(), labels, temperature)
    assert_same_loss(loss_functions["triplet"](batch, output), expected, inputs, 2e-4)
    assert not method.neck.bias.requires_grad


def test_triplet_loss_without_samples_uses_embeddings(encoder):
    method, embeddings = create_method(encoder, 3, samples=0)
    means = torch.tensor(embeddings, requires_grad=True)
    actual = method.triplet_loss(create_batch(range(12)), EncoderOutput(means, None))
    expected = 1.5 * dense.triplet_loss(means.double()[:, None], means.double(), torch.arange(12) // 4)
    assert_same_loss(actual, expected, [means], 2e-4)


def test_classifier_appends_unit_centroids_that_interpolation_skips(encoder):
    parent_head = export_state(create_method(encoder, 30, spread="linear")[0])
    assert parent_head["classifier"].std() == pytest.approx(0.001, rel=0.1)
    method, embeddings = create_method(encoder, 4, parent_head, spread="linear")
    expected = np.concatenate([parent_head["classifier"], l2_normalize(embeddings.reshape(4, 4, 32).mean(axis=1))])
    assert_allclose(method.classifier.detach(), expected, atol=1e-6)
    assert_array_equal(method.std_head.linear.weight.detach(), parent_head["spread.linear.weight"])
    assert_array_equal(method.targets, 30 + np.arange(16) // 4)
    method.classifier.data += 1
    interpolate_weights(method, parent_head, 0.5)
    assert_allclose(method.classifier.detach(), expected + np.repeat([0.5, 1], [30, 4])[:, None], atol=1e-6)


def test_unlabeled_rows_and_singleton_identities_are_excluded(encoder):
    crops = make_crops([0] * 6, identities=[7, -1, 3, 7, 5, 3])
    recipe = resolve_recipe("fast")
    method = DKPMethod(create_method_inputs(crops, recipe, encoder=encoder, embeddings=make_random_embeddings(6, 32)))
    assert method.labels.tolist() == [1, -1, 0, 1, -1, 0]
    with pytest.raises(DataError, match="at least two identities"):
        DKPMethod.validate_inputs(replace(crops, identities=np.arange(6)), recipe)


@pytest.mark.parametrize("gem_p", [1, 3])
def test_pooling_is_generalized_mean_of_each_stripe(gem_p):
    feature_maps = np.random.default_rng(0).normal(size=(2, 3, 8, 4))
    stripes = (feature_maps if gem_p == 1 else feature_maps.clip(1e-6)).reshape(2, 6, 16)
    expected = np.mean(stripes**gem_p, axis=2) ** (1 / gem_p)
    assert_allclose(pool_stripes(torch.tensor(feature_maps), 2, gem_p), expected, atol=1e-6)
