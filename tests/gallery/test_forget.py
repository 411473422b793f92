import shutil
import time

import numpy as np
import pandas as pd
import pytest
from cli_runner import invoke_cli, invoke_cli_json
from numpy.testing import assert_allclose

import resight


def read_all_bytes(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())


def test_forget_leaves_no_trace_in_any_file(gallery_directory, first_site_table, image_paths, read_rows):
    rows = read_rows(gallery_directory, "id", "thumbnail", "vector").to_pylist()
    (entry,) = (row for row in rows if row["path"] == str(image_paths[7]))
    traces = [entry["thumbnail"][-200:], np.array(entry["vector"], "f").tobytes()]
    assert all(trace in read_all_bytes(gallery_directory) for trace in traces)

    relative_path = pd.read_csv(first_site_table)["path"][7]
    assert invoke_cli_json("forget", "--gallery", gallery_directory, "--path", relative_path)["erased"] == 1
    traces += [image_paths[7].name.encode(), entry["id"].encode()]
    assert not any(trace in read_all_bytes(gallery_directory) for trace in traces)
    assert [path.name for path in gallery_directory.glob("generation-*")] == ["generation-2"]
    model_directory = gallery_directory / "generation-2" / "model"
    assert not resight.load_model(model_directory).sites[0].prototypes.means.size


def test_erased_person_leaves_no_trace_in_profiles(scene_gallery, scene_table, pixel_model, read_people, tmp_path):
    def read_profiles(gallery):
        return resight.open_gallery(gallery).load_snapshot().profile_index.sites["scene"]

    people = read_people(scene_gallery)
    person_id = people.iloc[0]
    result = invoke_cli_json("forget", "--gallery", scene_gallery, "--person", person_id)
    assert sorted(result["paths"]) == list(people.index[people == person_id])
    assert result["people"] == [person_id]
    assert read_people(scene_gallery).equals(people[people != person_id])

    reference_gallery = tmp_path / "reference"
    remaining_table = scene_table[scene_table["path"].isin(people.index[people != person_id])]
    resight.index(remaining_table, model=pixel_model, gallery=reference_gallery, site="scene")
    actual = read_profiles(scene_gallery)
    expected = read_profiles(reference_gallery)
    assert person_id not in actual.person_ids
    assert_allclose(actual.centroids, expected.centroids, atol=1e-5)
    assert_allclose(actual.scorer.camera_means, expected.scorer.camera_means, atol=1e-5)


def test_forget_like_erases_whole_person_from_new_image(scene_gallery, scene_table):
    query_path, *expected_paths = scene_table.query("identity == 3")["path"]
    assert resight.forget(gallery=scene_gallery, like=query_path, dry_run=True, confirm=bool).erased == 0
    assert sorted(resight.forget(gallery=scene_gallery, like=query_path, confirm=bool).paths) == expected_paths
    result = invoke_cli("forget", "--gallery", scene_gallery, "--like", query_path, "--yes")
    assert "Nothing was erased: nobody" in result.stderr


def test_index_skips_erased_entries_unless_restored(scene_gallery, scene_table, read_people):
    people = read_people(scene_gallery)
    table = scene_table[scene_table["path"].isin(people.index)]
    erased_count = resight.forget(gallery=scene_gallery, person=people.max()).erased
    result = resight.index(table, gallery=scene_gallery, site="scene")
    assert (result.added, result.skipped) == (0, erased_count)
    assert resight.index(table, gallery=scene_gallery, site="scene", restore_erased=True).added == erased_count
    assert people.max() not in set(read_people(scene_gallery))  # an id is never used again
    assert resight.index(table, gallery=scene_gallery, site="scene").skipped == 0


def test_date_selects_undated_entries_by_time_of_addition(scene_table, pixel_model, tmp_path, monkeypatch):
    gallery = tmp_path / "gallery"
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", pd.Timestamp("2024-01-10", tz="UTC").timestamp)
        resight.index(scene_table[:2], model=pixel_model, gallery=gallery)
        resight.index(scene_table[2:3].assign(time="2025-01-01 12:00:00"), gallery=gallery)
    resight.index(scene_table[3:4].assign(time="2023-01-01 12:00:00"), gallery=gallery)
    resight.index(scene_table[4:5], gallery=gallery)
    assert resight.index(scene_table[:1].assign(camera="roof"), gallery=gallery).updated == 1
    assert "no entry is that old" in resight.forget(gallery=gallery, before="2022-01-01").notes[-1]
    assert sorted(resight.forget(gallery=gallery, before="2024-03-01").paths) == list(scene_table["path"][[0, 1, 3]])


def test_forget_before_deletes_older_entries(gallery_directory, first_site_table, read_rows):
    older_count = (pd.read_csv(first_site_table)["time"] < 200).sum()
    assert (
        len(invoke_cli_json("forget", "--gallery", gallery_directory, "--before", 200, "--dry-run")["paths"])
        == older_count
    )
    assert invoke_cli_json("forget", "--gallery", gallery_directory, "--before", 200)["erased"] == older_count
    assert min(read_rows(gallery_directory, "time")["time"].to_pylist()) >= 200


def test_forget_like_requires_confirmation(gallery_directory, image_paths, read_rows, search_hits):
    command = ("forget", "--gallery", gallery_directory, "--like", image_paths[0])
    match_paths = [
        hit["path"] for hit in search_hits(image_paths[0], gallery=gallery_directory, top=1000) if hit["match"]
    ]
    declined_result = invoke_cli(*command, answer="n\n")
    assert all(path in declined_result.stderr for path in match_paths)
    assert invoke_cli(*command, answer="").exit_code == 2
    unconfirmed_result = resight.forget(gallery=gallery_directory, like=image_paths[0])
    assert unconfirmed_result.entries == len(image_paths)
    assert not unconfirmed_result.to_dataframe()["erased"].any()
    assert sorted(invoke_cli_json(*command, answer="y\n")["paths"]) == sorted(match_paths)
    assert len(read_rows(gallery_directory)) == len(image_paths) - len(match_paths)


def test_unknown_path_deletes_nothing(gallery_directory, image_paths, read_rows):
    result = invoke_cli("forget", "--gallery", gallery_directory, "--path", image_paths[0], "unknown.jpg")
    assert result.exit_code == 2
    assert "'unknown.jpg': no entry" in result.stderr
    assert len(read_rows(gallery_directory)) == len(image_paths)


def test_existing_file_does_not_select_entry_by_suffix(gallery_directory, image_paths, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(image_paths[0], tmp_path)
    with pytest.raises(resight.InputError, match="no entry has that path"):
        resight.forget(gallery=gallery_directory, paths=image_paths[0].name)
