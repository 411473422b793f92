"""Paths of the fixtures, the calls that produced them, and readers for the stored files."""

import json
import shutil
from pathlib import Path

import lancedb

import resight

FIXTURE_DIRECTORY = Path(__file__).resolve().parent / "fixtures"
FIRST_SITE = FIXTURE_DIRECTORY / "north"
SECOND_SITE = FIXTURE_DIRECTORY / "south"
LABEL_FREE_MODEL = FIXTURE_DIRECTORY / "label-free"
SUPERVISED_MODEL = FIXTURE_DIRECTORY / "supervised"
INTERRUPTED_RUN = FIXTURE_DIRECTORY / "interrupted.partial"
GALLERY = FIXTURE_DIRECTORY / "gallery"
QUERY_IMAGES = [FIRST_SITE / "images" / f"{image_index:03d}.jpg" for image_index in (0, 30, 60)]

# The modification time of every image when the gallery was written.
IMAGE_MTIME_NS = 1_700_000_000 * 10**9

NETWORK_SETTINGS = {
    "network.backbone": "test_resnet",
    "network.weights": "random",
    "network.height": 32,
    "network.width": 16,
    "network.stripes": 2,
    "network.projection": 16,
}
TRAINING_SETTINGS = {
    "schedule.epochs": 2,
    "schedule.steps": 3,
    "augment.shift": 1,
    "batches.groups": 4,
    "optimizer.precision": "float32",
}
# The convolutional head has every tensor name of format 1.
HEAD_SETTINGS = {"supervised.spread": "convolution"}

EVALUATE_OPTIONS = {
    "appearance": {},
    "time": {"time": True},
    "time_and_rerank": {"time": True, "rerank": True},
    "camera_only": {"camera_only": True},
}
SEARCH_OPTIONS = {
    "appearance": {},
    # At the default rate the threshold is clipped to 0.99, which is also that of an uncalibrated gallery.
    "high_false_match_rate": {"false_match_rate": 0.3},
    "time_before_clock_step": {"camera": "camera-2", "time": 60},
    "time_after_clock_step": {"camera": "camera-2", "time": 250},
    "filters": {"in_cameras": ["camera-1"], "after": 50, "before": 300},
}


def learn_label_free_model(output_directory):
    """Repeat the call that wrote `LABEL_FREE_MODEL`."""
    return resight.learn(FIRST_SITE, output_directory, recipe="fast", settings=NETWORK_SETTINGS | TRAINING_SETTINGS)


def learn_supervised_model(output_directory):
    """Repeat the call that wrote `SUPERVISED_MODEL`."""
    settings = TRAINING_SETTINGS | HEAD_SETTINGS
    return resight.learn(
        SECOND_SITE, output_directory, parent=LABEL_FREE_MODEL, supervised=True, recipe="fast", settings=settings
    )


def learn_interrupted_model(output_directory):
    """Repeat the call that left `INTERRUPTED_RUN` after its first epoch."""
    settings = NETWORK_SETTINGS | TRAINING_SETTINGS | {"optimizer.frozen_stages": 3}
    return resight.learn(SECOND_SITE, output_directory, supervised=True, recipe="fast", settings=settings)


def copy_fixture(fixture, parent_directory):
    """Copy the directory `fixture` into `parent_directory` and return the path of the copy."""
    return shutil.copytree(fixture, parent_directory / fixture.name)


def read_json(path):
    return json.loads(path.read_bytes())


def read_expected_values():
    return read_json(FIXTURE_DIRECTORY / "expected.json")


def get_generation_directory(gallery_directory):
    generation = read_json(gallery_directory / "gallery.json")["generation"]
    return gallery_directory / f"generation-{generation}"


def open_entry_table(gallery_directory):
    """Return the LanceDB table of the current generation."""
    return lancedb.connect(get_generation_directory(gallery_directory)).open_table("entries")


def collect_key_paths(value, prefix=""):
    """Return the set of dotted key paths in the JSON `value`. The items of a list share the suffix `[]`."""
    key_paths = set()
    if isinstance(value, dict):
        for key, item in value.items():
            key_path = f"{prefix}.{key}" if prefix else key
            key_paths |= {key_path} | collect_key_paths(item, key_path)
    elif isinstance(value, list):
        for item in value:
            key_paths |= collect_key_paths(item, f"{prefix}[]")
    return key_paths
