"""The named recipes contain the published settings, and `fast` adapts to the time budget."""

import pytest

from resight.config.recipes import flatten_overrides, resolve_recipe, select_resolution_overrides

COMMON_SETTINGS = {
    "network": {
        "backbone": "resnet50.tv_in1k",
        "weights": "pretrained",
        "height": 256,
        "width": 128,
        "stripes": 1,
    },
    "optimizer": {"frozen_stages": 0, "precision": "float32", "calibrate": False},
    "augment": {"flip": 0.5, "shift": 10, "erase": 0.5},
    "batches.images": 4,
    "vetting": {"passes": 0, "time_weight": 0},
    "validation.holdout": 0,
}
MGH_SETTINGS = {
    "network": {"last_stage": "stride1", "power": 1, "projection": 0, "neck": True},
    "schedule": {"epochs": 50, "steps": 400},
    "optimizer": {"name": "adam", "bias_factor": 2, "weight_decay": 0},
    "batches": {"groups": 8, "sampler": "proxies"},
    "augment.erase_area": 0.33,
    "clustering": {
        "neighbors": 20,
        "averaged": 6,
        "min_samples": 4,
        "radius": 0.5,
        "centre_cameras": False,
        "whiten": False,
        "tracks": False,
    },
    "travel.model": "paper",
    "hypergraph": {
        "enabled": True,
        "neighbor_edges": True,
        "cluster_edges": True,
        "camera_edges": True,
        "sizes": (10, 30, 50, 70, 90),
        "iterations": 50,
        "correction": 20,
        "smoothing": 0.9,
        "rescue": False,
        "merge": False,
        "split": False,
    },
    "losses": {
        "intra": 1,
        "inter": 1,
        "smooth_ap": 0.3125,
        "batch": 0,
        "bridge": False,
        "temperature": 0.07,
        "soft_targets": True,
        "target_temperature": 0.07,
        "negatives": 50,
        "reduction": "cameras",
        "proxy_memory": 0.2,
        "instance_memory": 1,
        "frozen_inter": True,
        "list_length": 1000,
        "plain_epochs": 5,
    },
}
DKP_SETTINGS = {
    "network": {"last_stage": "drop", "power": 3, "projection": 2048, "neck": False},
    "schedule": {"epochs": 80, "later_epochs": 60, "steps": 0},
    "optimizer": {"name": "sgd", "bias_factor": 1, "weight_decay": 1e-4},
    "batches": {"groups": 32, "sampler": "identities"},
    "augment.erase_area": 0.4,
    "supervised": {
        "classification": 1,
        "triplet": 1.5,
        "samples": 6,
        "spread": "convolution",
        "first_rows": "random",
        "temperature": 0,
    },
    "retention": {
        "transfer": 0.1,
        "prototype_temperature": 0.1,
        "affinity_temperature": 0.1,
        "draws": 1,
        "ignore_cameras": False,
        "sites": "latest",
        "fusion": 0.5,
    },
}


@pytest.mark.parametrize(
    ("supervised", "published_settings"), [(False, MGH_SETTINGS), (True, DKP_SETTINGS)], ids=["MGH", "DKP"]
)
def test_paper_recipe_matches_published_settings(supervised, published_settings):
    actual = flatten_overrides(resolve_recipe("paper", supervised=supervised).model_dump())
    expected = flatten_overrides(COMMON_SETTINGS) | flatten_overrides(published_settings)
    assert {key: actual[key] for key in expected} == expected


def test_large_time_budget_raises_resolution_unless_network_is_overridden():
    def resolve_values(seconds_per_crop, *overrides):
        recipe = resolve_recipe("fast", select_resolution_overrides(overrides, seconds_per_crop))
        return recipe.network.height, recipe.network.width, recipe.augment.erase

    assert resolve_values(0.09) == resolve_values(1, "network.height=128") == (128, 64, 0.3)
    assert resolve_values(0.1) == (192, 96, 0.5)
    assert resolve_values(0.1, "augment.erase=0") == (192, 96, 0)
