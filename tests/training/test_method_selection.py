import pytest
from oracles.scenes import make_scene

from resight.config.recipes import resolve_recipe
from resight.errors import InputError, ParameterError
from resight.training.methods.dkp import DKPMethod
from resight.training.methods.mgh import MGHMethod
from resight.training.methods.registry import TRAINING_METHODS, select_method
from training.method_inputs import create_method_inputs


@pytest.mark.parametrize(
    ("method", "supervised", "expected"),
    [
        (None, False, MGHMethod),
        (None, True, DKPMethod),
        ("mgh", False, MGHMethod),
        ("DKP", False, DKPMethod),
        ("dkp", True, DKPMethod),
    ],
)
def test_method_is_selected_by_name_or_supervised(method, supervised, expected):
    assert select_method(method, supervised=supervised) is expected


@pytest.mark.parametrize(
    ("method", "supervised", "message"),
    [("moco", False, "one of mgh, dkp, got 'moco'"), ("mgh", True, "dkp when supervised is set, got 'mgh'")],
)
def test_unknown_or_contradictory_method_is_rejected(method, supervised, message):
    with pytest.raises(ParameterError, match=message):
        select_method(method, supervised=supervised)


@pytest.mark.parametrize("method_class", TRAINING_METHODS.values())
def test_method_sees_identities_only_if_it_declares_so(encoder, method_class):
    crops, embeddings = make_scene(4)
    recipe = resolve_recipe("fast")
    method = method_class(create_method_inputs(crops, recipe, encoder=encoder, embeddings=embeddings))
    for visible_crops in (method.crops, method_class.select_training_crops(crops, recipe)):
        assert (visible_crops.identities.max() >= 0) == method_class.uses_identities


def test_zero_label_free_loss_weights_are_rejected_only_by_mgh():
    crops, _ = make_scene(4)
    recipe = resolve_recipe("fast", {"losses": {"intra": 0, "inter": 0, "smooth_ap": 0, "batch": 0}})
    assert len(DKPMethod.select_training_crops(crops, recipe)) == len(crops)
    with pytest.raises(InputError, match="every loss weight is 0"):
        MGHMethod.select_training_crops(crops, recipe)
