"""The files that an add writes and syncs, and recovery from a power loss."""

import pytest

import resight
from resight.api.index import index_uploads
from resight.data.images import Upload
from resight.gallery import durability


class PowerLossError(Exception):
    pass


def add_upload(gallery, image_path, name):
    (entry,) = index_uploads([Upload(name, image_path.read_bytes())], gallery=gallery)
    return entry


def list_files(directory):
    return {path for path in directory.rglob("*") if path.is_file()}


def simulate_power_loss(monkeypatch, write):
    """Run `write` until it first syncs a file, and return the files that were never synced."""
    unsynced_paths = []

    def raise_power_loss(file_paths, root_directory):
        unsynced_paths.extend(file_paths)
        raise PowerLossError

    with monkeypatch.context() as patch:
        patch.setattr(durability, "sync_files", raise_power_loss)
        with pytest.raises(PowerLossError):
            write()
    return unsynced_paths


@pytest.fixture
def synced_paths(monkeypatch):
    paths = []
    monkeypatch.setattr(durability, "sync_path", paths.append)
    return paths


def test_add_syncs_data_and_directories_before_manifest(gallery_directory, image_paths, synced_paths):
    (table_directory,) = gallery_directory.glob("*/entries.lance")
    existing_paths = list_files(table_directory)
    add_upload(gallery_directory, image_paths[0], "new.jpg")
    new_paths = list_files(table_directory) - existing_paths
    assert new_paths | {path.parent for path in new_paths} <= set(synced_paths)
    (manifest_path,) = (path for path in new_paths if path.suffix == ".manifest")
    (data_path,) = (path for path in new_paths if path.suffix == ".lance")
    sync_order = [
        synced_paths.index(path) for path in (data_path, data_path.parent, manifest_path, manifest_path.parent)
    ]
    assert sync_order == sorted(sync_order)
    assert not durability.has_journal(table_directory)


def test_new_generation_is_synced_with_its_directories(gallery_directory, image_paths, synced_paths):
    resight.forget(gallery=gallery_directory, paths=image_paths[0])
    file_paths = list_files(gallery_directory / "generation-2")
    assert file_paths | {path.parent for path in file_paths} <= set(synced_paths)
    assert synced_paths[-1] == gallery_directory


@pytest.mark.parametrize("is_manifest_lost", [False, True])
def test_power_loss_during_add_keeps_acknowledged_entries(
    gallery_directory, image_paths, search_hits, monkeypatch, is_manifest_lost
):
    acknowledged_entry = add_upload(gallery_directory, image_paths[0], "acknowledged.jpg")
    unsynced_paths = simulate_power_loss(
        monkeypatch, lambda: add_upload(gallery_directory, image_paths[1], "interrupted.jpg")
    )
    if is_manifest_lost:
        unsynced_paths.append(
            min(gallery_directory.glob("*/entries.lance/_versions/*.manifest"))
        )  # the newest sorts first
    for path in unsynced_paths:
        path.write_bytes(b"")

    expected_paths = {*map(str, image_paths), acknowledged_entry["path"]}
    assert {hit["path"] for hit in search_hits(image_paths[0], gallery=gallery_directory, top=1000)} == expected_paths
    add_upload(gallery_directory, image_paths[1], "retried.jpg")
    assert resight.open_gallery(gallery_directory).count_entries() == len(image_paths) + 2


def test_index_repeats_rolled_back_entries(gallery_directory, second_site_table, image_paths, monkeypatch):
    simulate_power_loss(monkeypatch, lambda: resight.index(second_site_table, gallery=gallery_directory))
    result = resight.index(second_site_table, gallery=gallery_directory)
    assert result.unchanged == 0
    assert result.entries == len(image_paths) + len(resight.read_crops(second_site_table))


def test_compaction_merges_small_fragments_without_copying_table(gallery_directory, image_paths, monkeypatch):
    monkeypatch.setattr("resight.gallery.table._COMPACTION_INTERVAL", 4)
    (data_directory,) = gallery_directory.glob("*/entries.lance/data")
    initial_paths = list_files(data_directory)
    initial_size = sum(path.stat().st_size for path in initial_paths)
    handle = resight.open_gallery(gallery_directory)
    upload_count = 6
    for upload_index in range(upload_count):
        add_upload(handle, image_paths[upload_index], f"{upload_index}.jpg")
    new_paths = list_files(data_directory) - initial_paths
    assert len(new_paths) > upload_count  # the additional files are the merged fragments
    assert sum(path.stat().st_size for path in new_paths) < initial_size / 4
    assert handle.count_entries() == len(image_paths) + upload_count
