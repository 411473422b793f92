"""The hashed form of a recipe. tests/release checks the fingerprints of stored runs."""

import json

from pydantic import Field, create_model

from resight.config.base import BaseConfig
from resight.config.recipes import flatten_overrides, resolve_recipe
from resight.config.training import Recipe, ScheduleConfig
from resight.training.fingerprint import serialize_recipe


class ExtendedScheduleConfig(ScheduleConfig):
    restart_count: int = 0


class AdapterConfig(BaseConfig):
    rank: int = 4


class ExtendedRecipe(Recipe):
    schedule: ExtendedScheduleConfig = Field(default_factory=ExtendedScheduleConfig)
    adapter: AdapterConfig = Field(default_factory=AdapterConfig)


def test_added_fields_are_hashed_only_when_they_differ_from_defaults():
    assert serialize_recipe(ExtendedRecipe()) == serialize_recipe(Recipe())
    recipes = [Recipe(), ExtendedRecipe(schedule={"restart_count": 1}), ExtendedRecipe(adapter={"rank": 8})]
    assert len(set(map(serialize_recipe, recipes))) == len(recipes)


def test_field_order_does_not_affect_serialization():
    fields = {name: (field.annotation, field) for name, field in reversed(Recipe.model_fields.items())}
    reordered_recipe = create_model("ReorderedRecipe", __base__=BaseConfig, **fields)()
    assert reordered_recipe.model_dump_json() != Recipe().model_dump_json()
    assert serialize_recipe(reordered_recipe) == serialize_recipe(Recipe())


def test_serialization_preserves_values_and_format_1_notation():
    recipe = resolve_recipe("paper", {"optimizer.rate": 1e-7, "network.weights": "é.pth"})
    text = serialize_recipe(recipe)
    assert '"rate":1e-7,' in text
    assert '"weights":"é.pth"' in text
    assert resolve_recipe("fast", flatten_overrides(json.loads(text))) == recipe
