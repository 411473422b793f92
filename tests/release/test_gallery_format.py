"""Galleries of format 1 open whole through their migration."""

import hashlib
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

import resight
from release import artifacts
from release.artifacts import FIRST_SITE, LABEL_FREE_MODEL, QUERY_IMAGES, SECOND_SITE, SUPERVISED_MODEL, read_json
from resight.gallery.manifest import FORMAT_VERSION

UPLOAD_COUNT = 2
SOURCE_COLUMNS = ("id", "path", "site", "camera", "recording", "time", "stamp", "thumbnail", "vector")


@pytest.fixture
def gallery(tmp_path):
    return artifacts.copy_fixture(artifacts.GALLERY, tmp_path)


def read_entries(gallery_directory):
    """Return the stored rows by id."""
    return {entry["id"]: entry for entry in artifacts.open_entry_table(gallery_directory).to_arrow().to_pylist()}


def compute_digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def compute_entry_id(path):
    """Restate the format-1 formula of the `id` column."""
    return compute_digest(f"({path!r},)")


def compute_fingerprint(entry, model_id, file_size, mtime_ns):
    """Restate the format-1 formula of the `stamp` column."""
    columns = ("id", "path", "site", "camera", "recording", "time")
    description = ", ".join(f"'{column}': {entry[column]!r}" for column in columns)
    return compute_digest(f"({{{description}}}, '{model_id}', {file_size}, {mtime_ns})")


def get_image_path(entry):
    """Return the path in this checkout of the image that `entry` was made from."""
    return FIRST_SITE / "images" / Path(entry["path"]).name


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_migration_keeps_every_entry_and_adds_people(gallery):
    previous_entries = read_entries(gallery)
    assert sum(not entry["settled"] for entry in previous_entries.values()) == UPLOAD_COUNT
    resight.open_gallery(gallery)
    entries = read_entries(gallery)
    assert read_json(gallery / "gallery.json")["format_version"] == FORMAT_VERSION
    assert entries.keys() == previous_entries.keys()
    for entry_id, entry in entries.items():
        assert all(entry[column] == previous_entries[entry_id][column] for column in SOURCE_COLUMNS)
        assert entry["person"] >= 1
        assert entry["added"] > 1e9
    assert len(list(gallery.glob("generation-*"))) == 1


def test_read_only_gallery_gives_results_of_migrated_one(gallery, monkeypatch):
    files = read_files(gallery)
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda path, mode: mode != os.W_OK)  # the superuser can write to any directory
        result = resight.search(QUERY_IMAGES, gallery=gallery)
    assert read_files(gallery) == files
    assert result == resight.search(QUERY_IMAGES, gallery=gallery)


@pytest.mark.parametrize("case", artifacts.SEARCH_OPTIONS)
def test_search_returns_entries_of_release(gallery, case):
    expected = artifacts.read_expected_values()["search"][case]
    actual = resight.search(QUERY_IMAGES, gallery=gallery, top=1000, **artifacts.SEARCH_OPTIONS[case])
    assert actual.with_time == expected["with_time"]
    for actual_hits, expected_hits in zip(actual.results, expected["results"], strict=True):
        actual_hits_by_id = {hit["id"]: hit for hit in actual_hits}
        for expected_hit in expected_hits:
            actual_hit = actual_hits_by_id[expected_hit["id"]]
            assert all(actual_hit[key] == expected_hit[key] for key in expected_hit.keys() - {"score", "match"})
            assert actual_hit["match"] == (actual_hit["score"] >= actual.threshold)
        if case == "appearance":
            assert actual_hits[0]["id"] == expected_hits[0]["id"]


def test_repeated_index_reports_entries_unchanged(gallery):
    # A checkout has other paths and modification times. Each entry is moved to them with the restated formulas,
    # which must first reproduce the stored values.
    model_id = read_json(gallery / "gallery.json")["model_id"]
    entries = list(read_entries(gallery).values())
    file_entries = [entry for entry in entries if entry["settled"]]
    for entry in file_entries:
        image_path = get_image_path(entry)
        stat_result = image_path.stat()
        assert entry["id"] == compute_entry_id(entry["path"])
        assert entry["stamp"] == compute_fingerprint(entry, model_id, stat_result.st_size, artifacts.IMAGE_MTIME_NS)
        entry["path"] = str(image_path)
        entry["id"] = compute_entry_id(entry["path"])
        entry["stamp"] = compute_fingerprint(entry, model_id, stat_result.st_size, stat_result.st_mtime_ns)
    table = artifacts.open_entry_table(gallery)
    table.add(pa.Table.from_pylist(entries, table.schema), mode="overwrite")

    result = resight.index(FIRST_SITE, gallery=gallery)
    assert result.unchanged == len(file_entries)
    assert result.added == 0
    assert result.updated == 0
    assert all(entry["settled"] for entry in read_entries(gallery).values())


def test_index_adds_entries_to_release_gallery(gallery):
    previous_entries = read_entries(gallery)
    result = resight.index(SECOND_SITE, gallery=gallery, model=LABEL_FREE_MODEL)
    entries = read_entries(gallery)
    assert result.added == len(resight.read_crops(SECOND_SITE))
    assert len(entries) == len(previous_entries) + result.added
    assert all(entries[entry_id]["vector"] == entry["vector"] for entry_id, entry in previous_entries.items())


def test_forget_deletes_entries_from_release_gallery(gallery):
    entries = read_entries(gallery)
    settled_entry = next(entry for entry in entries.values() if entry["settled"])
    unsettled_entry = next(entry for entry in entries.values() if not entry["settled"])
    result = resight.forget(gallery=gallery, paths=[settled_entry["path"], unsettled_entry["path"]])
    assert result.erased == 2
    assert read_entries(gallery).keys() == entries.keys() - {settled_entry["id"], unsettled_entry["id"]}


def test_upgrade_applies_stored_map_to_release_gallery(gallery):
    model_ids = artifacts.read_expected_values()["model_id"]
    previous_entries = read_entries(gallery)
    upgrade_map = load_file(SUPERVISED_MODEL / "upgrades.safetensors")[model_ids[LABEL_FREE_MODEL.name]]
    expected = np.array([entry["vector"] for entry in previous_entries.values()]) @ upgrade_map
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)

    resight.upgrade(gallery=gallery, model=SUPERVISED_MODEL)
    entries = read_entries(gallery)
    assert read_json(gallery / "gallery.json")["model_id"] == model_ids[SUPERVISED_MODEL.name]
    assert_allclose([entries[entry_id]["vector"] for entry_id in previous_entries], expected, atol=1e-5)
