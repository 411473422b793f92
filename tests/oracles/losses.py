"""The losses of MGH (Wu et al., 2021) and DKP (Xu et al., 2024), image by image, in float64."""

import numpy as np
import torch


def assert_same_loss(actual, expected, inputs, tolerance=1e-8):
    """Assert that values and gradients agree, relative to their scale, and that the gradients are not zero."""
    np.testing.assert_allclose(actual.detach(), expected.detach(), rtol=tolerance, atol=tolerance)
    weights = torch.linspace(1, 2, actual.numel()).reshape(actual.shape)
    actual_gradients = torch.autograd.grad((actual * weights).sum(), inputs, retain_graph=True)
    expected_gradients = torch.autograd.grad((expected * weights).sum(), inputs, retain_graph=True)
    for actual_gradient, expected_gradient in zip(actual_gradients, expected_gradients, strict=True):
        scale = float(expected_gradient.abs().max())
        assert scale > 1e-6
        np.testing.assert_allclose(actual_gradient, expected_gradient, atol=tolerance * scale, rtol=0)


def l2_normalize(features, epsilon=0.0):
    return features / (features.square().sum(dim=-1, keepdim=True).sqrt() + epsilon)


def softmax(values):
    return values.exp() / values.exp().sum(dim=-1, keepdim=True)


def intra_camera_loss(logits, same_camera_mask, target_logits):
    rows = zip(logits, same_camera_mask, target_logits, strict=True)
    return torch.stack([-(softmax(target[mask]) * softmax(row[mask]).log()).sum() for row, mask, target in rows])


def inter_camera_loss(logits, positive_mask, negative_count):
    losses = []
    for row, mask in zip(logits, positive_mask, strict=True):
        negatives = row[~mask].sort(descending=True).values[:negative_count]
        losses.append(-(row[mask] - (row[mask].exp().sum() + negatives.exp().sum()).log()).mean())
    return torch.stack(losses)


def batch_loss(logits, positive_mask):
    """Return log(1 + the sum over every positive and negative of exp(negative - positive))."""
    rows = zip(logits, positive_mask, strict=True)
    return torch.stack([(row[~mask][:, None] - row[mask]).exp().sum().log1p() for row, mask in rows])


def sum_over_cameras(losses, cameras):
    return sum(losses[cameras == camera].mean() for camera in set(cameras.tolist()))


def smooth_ap_loss(similarities, positive_mask, negative_mask, max_positives, list_length):
    average_precisions = []
    for row, is_positive, is_negative in zip(similarities, positive_mask, negative_mask, strict=True):
        positives = row[is_positive].sort().values[:max_positives]
        negatives = row[is_negative].sort(descending=True).values[: list_length - len(positives)]
        scores = torch.cat([positives, negatives])
        precisions = []
        for anchor_index in range(len(positives)):
            is_higher = torch.sigmoid(((scores - scores[anchor_index]) / 0.01).clamp(-50, 50))
            is_higher = is_higher * (torch.arange(len(scores)) != anchor_index)
            precisions.append((1 + is_higher[: len(positives)].sum()) / (1 + is_higher.sum()))
        if precisions:
            average_precisions.append(torch.stack(precisions).mean())
    return 1 - torch.stack(average_precisions).mean()


def update_memory_bank(entries, entry_indices, embeddings, momentum):
    entries = entries.double().clone()
    for entry_index, embedding in zip(entry_indices, embeddings.detach(), strict=True):
        entries[entry_index] = l2_normalize(momentum * entries[entry_index] + (1 - momentum) * embedding)
    return entries


def draw_samples(means, stds, noise):
    rows = zip(means, stds, noise, strict=True)
    return torch.stack([l2_normalize(mean + std * image_noise, 1e-4) for mean, std, image_noise in rows])


def classification_loss(means, sampled_embeddings, labels, scale, classifier, temperature=0):
    """Means and samples pass through the BNNeck, a batch norm without a bias, as one batch."""
    embeddings = torch.cat([means, *sampled_embeddings])
    targets = [*labels, *(label for label in labels for _ in range(sampled_embeddings.shape[1]))]
    centered = embeddings - embeddings.mean(dim=0)
    normalized = scale * centered / (centered.square().mean(dim=0) + 1e-5).sqrt()
    logits = (
        l2_normalize(normalized) @ l2_normalize(classifier).T / temperature
        if temperature
        else normalized @ classifier.T
    )
    return -torch.stack([row[target].log() for row, target in zip(softmax(logits), targets, strict=True)]).mean()


def triplet_loss(sampled_embeddings, means, labels, temperature=0):
    losses = []
    for anchors, label in zip(sampled_embeddings, labels, strict=True):
        for anchor in anchors:
            distances = (anchor - means).square().sum(dim=1).clamp(min=1e-12).sqrt() / (temperature or 1)
            losses.append((distances[labels == label].max() - distances[labels != label].min()).exp().log1p())
    return torch.stack(losses).mean()


def transfer_loss(embeddings, prototype_samples, prototype_temperature, affinity_temperature):
    coordinates = softmax(embeddings @ prototype_samples.T / prototype_temperature)
    targets = softmax(l2_normalize(coordinates) @ l2_normalize(coordinates).T / affinity_temperature)
    affinities = softmax(l2_normalize(embeddings) @ l2_normalize(embeddings).T / affinity_temperature)
    return (targets * (targets.log() - affinities.log())).sum() / len(targets)
