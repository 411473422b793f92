"""The public interface is a superset of the release's: additions are optional, and nothing is removed or changed."""

import pytest

from release import artifacts, interface


@pytest.fixture(scope="module")
def snapshot():
    return artifacts.read_json(artifacts.FIXTURE_DIRECTORY / "interface.json")


# None means the gallery's stored setting. For a new gallery that is True, the release's default.
CHANGED_DEFAULTS = {"index thumbnails": "None", "index --thumbnails": None, "index --no-thumbnails": None}


def assert_superset(actual, expected):
    """Assert that `actual` has each element of `expected` unchanged, and adds no required element to one of them."""
    expected = {
        name: description | {"default": CHANGED_DEFAULTS[name]} if name in CHANGED_DEFAULTS else description
        for name, description in expected.items()
    }
    assert {name: actual.get(name) for name in expected} == expected
    added_required_names = [name for name in actual.keys() - expected.keys() if actual[name].get("required")]
    assert not [name for name in added_required_names if any(name.startswith(f"{owner} ") for owner in expected)]


def test_commands_keep_flags_arguments_and_defaults(snapshot):
    assert_superset(interface.collect_commands(), snapshot["commands"])


def test_python_signatures_are_unchanged(snapshot):
    assert_superset(interface.collect_signatures(), snapshot["signatures"])


def test_settings_keep_defaults(snapshot, tmp_path):
    assert_superset(interface.collect_settings(tmp_path), snapshot["settings"])


def test_set_flag_accepts_every_release_key(snapshot):
    settings = {key: description.get("default", "pretrained") for key, description in snapshot["settings"].items()}
    flags = interface.format_set_flags(settings)
    interface.invoke_cli_json("evaluate", artifacts.FIRST_SITE, "--model", artifacts.LABEL_FREE_MODEL, *flags)


def test_results_keep_json_keys_and_fields(snapshot, tmp_path):
    assert_superset(interface.collect_results(tmp_path), snapshot["results"])


def test_routes_keep_request_fields_and_response_keys(snapshot, tmp_path):
    assert_superset(interface.collect_routes(tmp_path), snapshot["routes"])
