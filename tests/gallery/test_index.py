"""Adding entries, and upgrading them to a descendant model."""

import shutil
from pathlib import Path

import pytest
from cli_runner import invoke_cli_json
from numpy.testing import assert_allclose

import resight
from resight.api.index import index_uploads
from resight.data.images import Upload
from resight.gallery.schema import column_to_array


def test_incremental_and_repeated_index_equals_single_index(
    shared_gallery_directory,
    first_site_table,
    model_directory,
    model_with_times,
    write_modified_table,
    image_paths,
    read_rows,
    search_hits,
    tmp_path,
):
    gallery = tmp_path / "gallery"
    half_table = write_modified_table(lambda table: table[::-2])
    initial_count = resight.index(half_table, model=model_with_times, gallery=gallery).added
    assert invoke_cli_json("index", first_site_table, "--gallery", gallery)["added"] == len(image_paths) - initial_count
    assert resight.index(first_site_table, gallery=gallery, model=model_directory).unchanged == len(image_paths)
    actual = column_to_array(read_rows(gallery, "vector")["vector"])
    expected = column_to_array(read_rows(shared_gallery_directory, "vector")["vector"])
    assert_allclose(actual, expected, atol=1e-3)

    result = resight.index(write_modified_table(lambda table: table[:3].assign(camera="roof")), gallery=gallery)
    assert result.added == 0
    assert result.updated == 3
    assert result.entries == len(image_paths)
    assert search_hits(image_paths[0], gallery=gallery)[0]["camera"] == "roof"


def test_invalid_input_leaves_gallery_unchanged(
    gallery_directory,
    second_site_table,
    child_model_directory,
    model_directory,
    write_modified_table,
    image_paths,
    read_rows,
    tmp_path,
):
    with pytest.raises(resight.InputError, match="resight upgrade"):
        resight.index(second_site_table, gallery=gallery_directory, model=child_model_directory)
    invalid_table = write_modified_table(
        lambda table: table.assign(path=table["path"].replace(table["path"][5], "missing.jpg"))
    )
    for directory in (gallery_directory, tmp_path / "new"):
        with pytest.raises(resight.InputError, match=r"missing\.jpg does not exist"):
            resight.index(invalid_table, gallery=directory, model=model_directory)
    with pytest.raises(resight.InputError, match="exists and is not a gallery"):
        resight.index(second_site_table, gallery=invalid_table.parent, model=model_directory)
    assert len(read_rows(gallery_directory)) == len(image_paths)
    assert not (tmp_path / "new").exists()


def test_single_entry_gallery_matches_only_that_image(model_directory, image_paths, search_hits, tmp_path):
    image_directory = tmp_path / "images"
    image_directory.mkdir()
    shutil.copy(image_paths[0], image_directory)
    gallery = tmp_path / "gallery"
    resight.index(image_directory, model=model_directory, gallery=gallery, thumbnails=False)
    result = resight.search([image_paths[0], image_paths[-1]], gallery=gallery)
    assert [hits[0]["match"] for hits in result.results] == [True, False]
    assert result.verdicts == ["match", "uncalibrated"]
    assert "too few people" in result.notes[0]
    assert resight.forget(gallery=gallery, paths=image_paths[0].name).entries == 0
    assert search_hits(image_paths[0], gallery=gallery) == []


def test_upgrade_spans_several_models_without_images(
    first_site_table,
    second_site_table,
    model_directory,
    child_model_directory,
    tiny_settings,
    read_rows,
    read_people,
    tmp_path,
):
    site_directory = shutil.copytree(first_site_table.parent, tmp_path / "north")
    gallery = tmp_path / "gallery"
    resight.index(site_directory, model=model_directory, gallery=gallery)
    grandchild_directory = tmp_path / "grandchild"
    grandchild_model = resight.learn(
        second_site_table,
        grandchild_directory,
        parent=child_model_directory,
        site="east",
        recipe="fast",
        settings=tiny_settings,
    )
    expected = resight.Embedder(grandchild_model)(read_rows(gallery)["path"].to_pylist())

    def read_pinned_paths():
        return read_rows(gallery, "pinned").to_pandas().query("pinned")["path"]

    def compute_mean_cosine():
        return (column_to_array(read_rows(gallery, "vector")["vector"]) * expected).sum(axis=1).mean()

    initial_cosine = compute_mean_cosine()
    first_path = read_rows(gallery)["path"][0].as_py()
    person_id = resight.split(read_people(gallery)[first_path], gallery=gallery, tracks=first_path).person
    pinned_people = read_people(gallery).filter(read_pinned_paths())
    shutil.rmtree(site_directory)
    for _ in range(2):
        output = invoke_cli_json("upgrade", "--gallery", gallery, "--model", grandchild_directory)
        assert output["model_id"] == grandchild_model.model_id
    assert compute_mean_cosine() > initial_cosine + 0.03
    assert pinned_people[first_path] == person_id
    assert read_people(gallery)[pinned_people.index].equals(pinned_people)
    with pytest.raises(resight.InputError, match="does not descend"):
        resight.upgrade(gallery=gallery, model=model_directory)


def test_thumbnail_setting_is_remembered(scene_table, pixel_model, read_rows, tmp_path):
    gallery = tmp_path / "gallery"
    resight.index(scene_table[:3], model=pixel_model, gallery=gallery, thumbnails=False)
    resight.index(scene_table[:6], gallery=gallery)
    index_uploads([Upload("new.png", Path(scene_table["path"][7]).read_bytes())], gallery=gallery)
    assert read_rows(gallery, "thumbnail")["thumbnail"].null_count == 7
    resight.index(scene_table[:7], gallery=gallery, thumbnails=True)
    resight.index(scene_table[:8], gallery=gallery)
    assert len(read_rows(gallery, "thumbnail")["thumbnail"].drop_null()) == 2


def test_tracks_follow_data_without_new_embeddings(scene_table, pixel_model, read_rows, tmp_path):
    gallery = tmp_path / "gallery"
    table = scene_table[:12]

    def read_tracks():
        return read_rows(gallery, "track")["track"].to_pylist()

    resight.index(table.drop(columns="track"), model=pixel_model, gallery=gallery)
    assert len(set(read_tracks())) == 12
    assert resight.index(table, gallery=gallery).unchanged == 12
    tracks = read_tracks()
    assert len(set(tracks)) == 4
    resight.index(table[1::2].assign(track=table["track"] * -1 + 50), gallery=gallery)  # a subset, with other names
    assert read_tracks() == tracks
