import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import losses as dense
from oracles.losses import assert_same_loss

from resight.losses.contrastive import batch_loss, inter_camera_loss, intra_camera_loss, sum_over_cameras
from resight.losses.memory_bank import MemoryBank
from resight.losses.prototype_transfer import transfer_loss
from resight.losses.smooth_ap import smooth_ap_loss
from resight.losses.triplet import draw_samples, sampled_triplet_loss


def sample_normal(*shape, seed=0, scale=1.0):
    return torch.tensor(np.random.default_rng(seed).normal(0, scale, shape), requires_grad=True)


def build_equality_mask(row_labels, column_labels):
    return torch.tensor(np.array(row_labels)[:, None] == np.array(column_labels))


@pytest.mark.parametrize("cameras", [[0] * 9, [0, 0, 0, 0, 1, 1, 1, 1, 2]])
def test_intra_camera_loss_matches_dense_oracle(cameras):
    logits = sample_normal(6, 9, scale=5)
    arguments = (logits, build_equality_mask(cameras[3:], cameras), sample_normal(6, 9, seed=1, scale=3))
    assert_same_loss(intra_camera_loss(*arguments), dense.intra_camera_loss(*arguments), [logits])


@pytest.mark.parametrize("negative_count", [1, 4, 50])
@pytest.mark.parametrize("labels", [[0] * 9, [0, 0, 0, 1, 2, 2, 3, 3, 3]])
def test_inter_camera_loss_matches_dense_oracle(labels, negative_count):
    logits = sample_normal(6, 9, scale=5)
    arguments = (logits, build_equality_mask(labels[:6], labels), negative_count)
    assert_same_loss(inter_camera_loss(*arguments), dense.inter_camera_loss(*arguments), [logits])


def test_batch_loss_matches_dense_oracle():
    logits = sample_normal(7, 7, scale=3)
    labels = [0, 0, 0, 1, 1, 2, 0]
    positive_mask = build_equality_mask(labels, labels)
    assert_same_loss(batch_loss(logits, positive_mask), dense.batch_loss(logits, positive_mask), [logits])


def test_single_identity_batch_has_zero_loss_and_gradient():
    logits = sample_normal(4, 4)
    means = sample_normal(4, 5)
    total = batch_loss(logits, torch.ones(4, 4, dtype=torch.bool)).sum()
    total = total + sampled_triplet_loss(means[:, None], means, torch.zeros(4))
    assert total == 0
    assert not any(gradient.any() for gradient in torch.autograd.grad(total, [logits, means]))


@pytest.mark.parametrize("cameras", [[0] * 6, [2, 0, 2, -1, 2, 0]])
def test_camera_reduction_matches_dense_oracle(cameras):
    losses = sample_normal(6)
    cameras = torch.tensor(cameras)
    assert_same_loss(sum_over_cameras(losses, cameras), dense.sum_over_cameras(losses, cameras), [losses])


@pytest.mark.parametrize(("max_positives", "list_length"), [(1, 2), (3, 8), (20, 25), (256, 1000)])
def test_smooth_ap_matches_dense_oracle(max_positives, list_length):
    similarities = sample_normal(5, 40, scale=0.03)
    labels = np.repeat([0, 1, 2, -1, 3], [12, 5, 1, 6, 16])
    positive_mask = build_equality_mask([0, 1, 2, 9, 0], labels)
    negative_mask = ~positive_mask & torch.tensor(labels >= 0)
    actual = smooth_ap_loss(
        similarities, positive_mask, negative_mask, max_positives=max_positives, list_length=list_length
    )
    expected = dense.smooth_ap_loss(similarities, positive_mask, negative_mask, max_positives, list_length)
    assert_same_loss(actual, expected, [similarities], 1e-6)


@pytest.mark.parametrize(
    ("is_positive", "average_precision"),
    [([1, 1, 0, 0], 1), ([1, 0, 1, 0], 5 / 6), ([0, 0, 0, 1], 1 / 4), ([0, 0, 0, 0], 1), ([1, 1, 1, 1], 1)],
)
def test_smooth_ap_equals_average_precision_for_separated_scores(is_positive, average_precision):
    positive_mask = torch.tensor([is_positive]).bool()
    similarities = torch.tensor([[0.9, 0.5, 0.0, -0.9]])
    loss = smooth_ap_loss(similarities, positive_mask, ~positive_mask, max_positives=4, list_length=9)
    assert float(loss) == pytest.approx(1 - average_precision, abs=1e-6)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.integers(0, 7), min_size=1, max_size=12), st.sampled_from([0.0, 0.2, 1.0]))
def test_memory_bank_update_matches_sequential_updates(crop_indices, momentum):
    entry_indices = np.array([0, 0, 0, 1, 1, 2, 3, 3])
    crop_indices = np.array(crop_indices)
    entries = dense.l2_normalize(sample_normal(5, 6)).detach()
    embeddings = dense.l2_normalize(sample_normal(len(crop_indices), 6, seed=1))
    expected = dense.update_memory_bank(entries, entry_indices[crop_indices], embeddings, momentum)
    MemoryBank(entries, entry_indices, momentum).update(crop_indices, embeddings)
    assert not entries.requires_grad
    assert_allclose(entries, expected, atol=1e-12)


@pytest.mark.parametrize("labels", [[0, 0, 1, 1, 2, 2], [0, 0, 0, 1, 2, 2]])
def test_sampling_and_triplet_loss_match_dense_oracle(labels):
    features = sample_normal(6, 8)
    stds = sample_normal(6, 8, seed=1, scale=0.2)
    noise = sample_normal(6, 3, 8, seed=2)
    labels = torch.tensor(labels)
    means = dense.l2_normalize(features)
    actual = draw_samples(means, stds.abs(), noise)
    expected = dense.draw_samples(means, stds.abs(), noise)
    assert_same_loss(actual, expected, [features, stds])
    assert_same_loss(
        sampled_triplet_loss(actual, means, labels), dense.triplet_loss(expected, means, labels), [features, stds]
    )


def test_transfer_loss_matches_reference_value():
    embeddings = torch.tensor([[1, 0], [0.8, 0.6], [0, 1]], dtype=torch.float64)
    for loss_function in (transfer_loss, dense.transfer_loss):
        assert float(loss_function(embeddings, torch.eye(2).double(), 0.1, 0.1)) == pytest.approx(0.270650, abs=1e-6)


@pytest.mark.parametrize("temperatures", [(0.1, 0.1), (0.3, 0.07)])
def test_transfer_loss_gradient_passes_through_both_affinities(temperatures):
    features = sample_normal(7, 5)
    arguments = (dense.l2_normalize(features), dense.l2_normalize(sample_normal(11, 5, seed=1)), *temperatures)
    assert_same_loss(transfer_loss(*arguments), dense.transfer_loss(*arguments), [features])
