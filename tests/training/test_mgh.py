from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from oracles import losses as dense
from oracles.losses import assert_same_loss
from oracles.scenes import l2_normalize, make_random_embeddings, make_scene

from resight.backends.device import CPU
from resight.backends.distributed import DistributedContext
from resight.config.recipes import resolve_recipe
from resight.errors import DataError
from resight.labeling.metrics import compute_pair_f_score
from resight.labeling.pipeline import generate_pseudo_labels
from resight.models.encoder import EncoderOutput
from resight.spatiotemporal.likelihood_ratio import fit_likelihood_ratio
from resight.training.methods import mgh_labels
from resight.training.methods.mgh import MGHMethod
from resight.training.sampler import sample_batches
from training.method_inputs import create_batch, create_method_inputs

LOSS_SETTINGS = {
    "intra": 0.5,
    "inter": 2,
    "smooth_ap": 3,
    "batch": 0.7,
    "temperature": 0.1,
    "target_temperature": 0.2,
    "negatives": 5,
    "list_length": 20,
    "list_positives": 6,
    "plain_epochs": 0,
    "proxy_memory": 0.2,
    "instance_memory": 0.5,
}


def prepare_epoch(crops, embeddings, recipe, progress):
    return MGHMethod(create_method_inputs(crops, recipe)).prepare_epoch(embeddings.copy(), progress)


def sample_perturbed_batch(labels, crops, embeddings, recipe):
    """Return the indices of a training batch, and its embeddings with noise that simulates augmentation."""
    indices = next(sample_batches(labels, crops.cameras, recipe.batches, np.random.default_rng(0)))
    perturbed_embeddings = l2_normalize(
        embeddings[indices] + 0.6 * make_random_embeddings(len(indices), embeddings.shape[1])
    )
    return indices, torch.tensor(perturbed_embeddings, requires_grad=True)


@pytest.mark.parametrize(
    ("soft_targets", "reduction", "frozen_inter", "tracks"),
    [(True, "cameras", True, False), (False, "mean", False, False), (True, "mean", False, True)],
)
def test_mgh_losses_match_oracle_after_memory_update(soft_targets, reduction, frozen_inter, tracks):
    crops, embeddings = make_scene(12, noise=1.2, with_tracks=tracks)
    loss_settings = LOSS_SETTINGS | {"soft_targets": soft_targets, "reduction": reduction, "frozen_inter": frozen_inter}
    recipe = resolve_recipe(
        "fast", {"losses": loss_settings, "hypergraph.rescue": False, "vetting": {"passes": 0, "time_weight": 0}}
    )
    plan = prepare_epoch(crops, embeddings, recipe, 0.5)
    pseudo_labels = generate_pseudo_labels(crops, embeddings, recipe)
    labels = pseudo_labels.labels
    cameras = crops.cameras
    assert_array_equal(plan.labels, labels)
    assert tracks or labels.min() < 0
    node_pairs = np.ix_(pseudo_labels.node_indices, pseudo_labels.node_indices)
    distances = pseudo_labels.distances.default_distance - pseudo_labels.distances.affinity.toarray()[node_pairs]
    proxies = sorted({pair for pair in zip(labels, cameras, strict=True) if pair[0] >= 0})
    proxy_masks = [(labels == label) & (cameras == camera) for label, camera in proxies]
    proxy_labels, proxy_cameras = np.array(proxies).T

    indices, batch_embeddings = sample_perturbed_batch(labels, crops, embeddings, recipe)
    proxy_ids = [proxies.index((labels[index], cameras[index])) for index in indices]
    previous_embeddings = torch.tensor(
        l2_normalize(embeddings[indices] + make_random_embeddings(len(indices), 32, seed=5))
    )
    for memory_bank in plan.memory_banks:
        memory_bank.update(indices, previous_embeddings)
    centroids = np.array([embeddings[mask].mean(axis=0) for mask in proxy_masks])
    initial_proxies = dense.l2_normalize(torch.tensor(centroids).double())
    updated_proxies = dense.update_memory_bank(initial_proxies, proxy_ids, previous_embeddings, 0.2)
    instances = dense.update_memory_bank(torch.tensor(embeddings), indices, previous_embeddings, 0.5)

    def reduce_losses(losses):
        return dense.sum_over_cameras(losses, cameras[indices]) if reduction == "cameras" else losses.mean()

    features = batch_embeddings.double()
    proxy_logits = features @ updated_proxies.T / 0.1
    inter_logits = features @ initial_proxies.T / 0.1 if frozen_inter else proxy_logits
    affinity = np.array([1 - distances[mask].mean(axis=0) for mask in proxy_masks], float).T[indices]
    target_logits = torch.tensor(affinity / 0.2 if soft_targets else 100 * np.eye(len(proxies))[proxy_ids])
    is_positive = labels[indices, None] == labels
    nearest_proxy_ids = np.argsort(-proxy_logits.detach().numpy())[:, : 20 // 4]
    is_candidate = np.any([proxy_masks[proxy_id] for proxy_id in nearest_proxy_ids.ravel()], axis=0)
    is_candidate |= is_positive.any(axis=0)
    expected = {
        "intra": reduce_losses(
            dense.intra_camera_loss(proxy_logits, cameras[indices, None] == proxy_cameras, target_logits)
        ),
        "inter": reduce_losses(dense.inter_camera_loss(inter_logits, labels[indices, None] == proxy_labels, 5)),
        "batch": reduce_losses(dense.batch_loss(features @ features.T / 0.1, is_positive[:, indices])),
        "smooth_ap": dense.smooth_ap_loss(features @ instances.T, is_positive, ~is_positive & is_candidate, 6, 20),
    }
    assert set(plan.loss_functions) == set(expected)
    for name, compute_loss in plan.loss_functions.items():
        actual = compute_loss(create_batch(indices), EncoderOutput(batch_embeddings, None))
        assert_same_loss(actual, LOSS_SETTINGS[name] * expected[name], [batch_embeddings], 2e-4)


@pytest.mark.parametrize("recipe_name", ["fast", "paper"])
def test_smooth_ap_gradient_lowers_loss_on_realistic_batches(recipe_name):
    crops, embeddings = make_scene(16, crops_per_visit=5, noise=1.1)
    recipe = resolve_recipe(recipe_name, {"losses.smooth_ap": 1})
    plan = prepare_epoch(crops, embeddings, recipe, 0.5)
    compute_loss = plan.loss_functions["smooth_ap"]
    indices, batch_embeddings = sample_perturbed_batch(plan.labels, crops, embeddings, recipe)
    loss = compute_loss(create_batch(indices), EncoderOutput(batch_embeddings, None))
    (gradient,) = torch.autograd.grad(loss, batch_embeddings)
    assert loss > 0.01
    assert (gradient.norm(dim=1) > 1e-4).float().mean() > 0.5
    assert compute_loss(create_batch(indices), EncoderOutput(batch_embeddings - 0.1 * gradient, None)) < loss


@pytest.mark.parametrize("recipe_name", ["fast", "paper"])
def test_smooth_ap_with_static_accelerator_shapes_equals_cpu_loss(recipe_name, monkeypatch):
    crops, embeddings = make_scene(16, crops_per_visit=5, noise=1.1)
    recipe = resolve_recipe(recipe_name, {"losses.smooth_ap": 1})
    plan = prepare_epoch(crops, embeddings, recipe, 0.5)
    indices, batch_embeddings = sample_perturbed_batch(plan.labels, crops, embeddings, recipe)
    arguments = (create_batch(indices), EncoderOutput(batch_embeddings, None))
    expected = plan.loss_functions["smooth_ap"](*arguments)
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "is_cpu", False)
        actual = plan.loss_functions["smooth_ap"](*arguments)
    assert_same_loss(actual, expected, [batch_embeddings], 1e-5)


def test_paper_recipe_enables_all_losses_from_sixth_epoch():
    crops, embeddings = make_scene(8, crops_per_visit=5)
    recipe = resolve_recipe("paper")
    assert list(prepare_epoch(crops, embeddings, recipe, 4 / 50).loss_functions) == ["intra"]
    assert list(prepare_epoch(crops, embeddings, recipe, 5 / 50).loss_functions) == ["intra", "inter", "smooth_ap"]


@pytest.mark.parametrize(
    ("recipe_name", "overrides", "expected"),
    [
        ("fast", {}, True),
        ("best", {"clustering.link": 1.1, "travel.model": "none"}, True),
        ("fast", {"clustering.neighbors": 4}, False),
        ("fast", {"hypergraph.enabled": False}, False),
        ("fast", {"clustering.method": "graph"}, False),
        ("paper", {}, False),
    ],
)
def test_any_graph_setting_selects_graph_clustering(recipe_name, overrides, expected):
    assert resolve_recipe(recipe_name, overrides).allows_association == expected


@pytest.mark.parametrize("identity_count", [8, 70])
def test_default_labels_keep_people_with_few_tracks_apart(identity_count):
    crops, embeddings = make_scene(identity_count, camera_count=3, visits_per_identity=3, with_tracks=True)
    labels = prepare_epoch(crops, embeddings, resolve_recipe("fast", {"travel.model": "none"}), 0).labels
    assert compute_pair_f_score(labels, crops.identities) > 0.95


@pytest.mark.parametrize(
    ("scene_options", "expected"),
    [
        ({}, False),
        ({"with_tracks": True}, True),
        ({"identity_count": 4}, True),
        ({"identity_count": 300, "visits_per_identity": 1, "crops_per_visit": 1}, True),
    ],
)
def test_only_many_untracked_crops_of_recurring_people_select_graph_clustering(scene_options, expected, monkeypatch):
    monkeypatch.setattr(mgh_labels, "_MIN_UNTRACKED_CROPS_FOR_GRAPH", 200)
    crops, embeddings = make_scene(**scene_options)
    labeler = mgh_labels.TrainingLabeler(crops, resolve_recipe("fast"), DistributedContext(CPU))
    labeler.select_source(embeddings)
    assert labeler.uses_association == expected


@pytest.mark.parametrize(("crops_per_visit", "expected"), [(1, True), (3, False)])
def test_bursts_without_tracks_or_times_select_graph_clustering(crops_per_visit, expected):
    crops, _ = make_scene(40, visits_per_identity=2, crops_per_visit=crops_per_visit)
    crops = replace(crops, times=np.full(len(crops), np.nan))
    visit_embeddings = make_random_embeddings(80, 32).repeat(crops_per_visit, axis=0)
    embeddings = l2_normalize(visit_embeddings + 0.3 * make_random_embeddings(len(crops), 32, seed=1))
    labeler = mgh_labels.TrainingLabeler(crops, resolve_recipe("fast"), DistributedContext(CPU))
    labeler.select_source(embeddings)
    assert labeler.uses_association == expected


def test_epoch_without_clusters_raises():
    crops, embeddings = make_scene(3)
    with pytest.raises(DataError, match="no clusters among 36 crops"):
        prepare_epoch(crops, embeddings, resolve_recipe("fast", {"clustering.min_samples": 99}), 0)


def test_cross_camera_merging_joins_both_views_of_each_identity():
    crops, _ = make_scene(30, camera_count=2, visits_per_identity=2, crops_per_visit=8)
    identity_offsets = make_random_embeddings(30, 64)[crops.identities]
    view_offsets = make_random_embeddings(60, 64, seed=1)[2 * crops.identities + crops.cameras]
    embeddings = l2_normalize(identity_offsets + view_offsets + 0.3 * make_random_embeddings(len(crops), 64, seed=2))

    def compute_f_score(merge):
        recipe = resolve_recipe("fast", {"losses.bridge": merge, "travel.model": "none", "clustering.neighbors": 8})
        return compute_pair_f_score(prepare_epoch(crops, embeddings, recipe, 0).labels, crops.identities)

    assert compute_f_score(merge=False) < 0.7 < 0.85 < compute_f_score(merge=True)


@pytest.mark.parametrize(("fitted_weight", "expected_weight"), [(0, 0), (0.02, 0.04), (0.06, 0.06)])
def test_nonzero_time_weight_is_clamped_to_minimum(fitted_weight, expected_weight):
    crops, _ = make_scene()
    time_model = fit_likelihood_ratio(crops, crops.identities)
    actual = time_model.scale_weight(fitted_weight).clamp_min_weight(0.04)
    assert_allclose(actual.table, expected_weight * time_model.table, rtol=1e-5)
