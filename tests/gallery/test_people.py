"""Person ids, the views of people, and corrections."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cli_runner import invoke_cli, invoke_cli_json

import resight
from resight.api.index import index_uploads
from resight.api.inspect_people import describe_person, read_people_table, review_links, summarize_gallery
from resight.data.images import Upload
from resight.gallery.errors import NotFoundError


def read_upload(path):
    return Upload(Path(path).name, Path(path).read_bytes())


def test_people_are_identities_and_keep_their_ids(scene_gallery, scene_table, read_people):
    previous_people = read_people(scene_gallery)
    assert resight.index(scene_table, gallery=scene_gallery, site="scene").people == 30
    people = read_people(scene_gallery)
    assert people[previous_people.index].equals(previous_people)
    assert (people.groupby(scene_table.set_index("path")["identity"]).nunique() == 1).all()


@pytest.mark.parametrize("max_cached_entries", [50_000, 100])
def test_small_adds_get_people_without_relinking(
    scene_gallery, scene_table, read_people, monkeypatch, max_cached_entries
):
    monkeypatch.setattr("resight.gallery.table.MAX_CACHED_ENTRIES", max_cached_entries)
    people = read_people(scene_gallery)
    known_paths = scene_table.query("identity == 5")["path"].tolist()
    new_paths = scene_table.query("identity == 27")["path"].tolist()
    entries = [
        index_uploads([read_upload(path)], gallery=scene_gallery)[0] for path in [known_paths[0], *new_paths[:2]]
    ]
    assert [entry["person"] for entry in entries] == [people[known_paths[1]], people.max() + 1, people.max() + 1]
    assert {entry["site"] for entry in entries} == {"scene"}
    (best_person,) = resight.search(new_paths[2], gallery=scene_gallery, top=1).people[0]
    assert (best_person["person"], best_person["match"]) == (people.max() + 1, True)
    assert (scene_gallery / "generation-1").exists()

    resight.index(scene_table.query("identity == 28")[:3], gallery=scene_gallery, site="scene")
    assert (scene_gallery / "generation-1").exists() == (max_cached_entries == 100)
    assert read_people(scene_gallery).nunique() == 26


def test_search_groups_by_person(shared_scene_gallery, scene_table, read_people):
    present_path, indexed_path = scene_table["path"][:2]
    arguments = ("search", present_path, scene_table["path"].iloc[-1], "--gallery", shared_scene_gallery)
    result = invoke_cli_json(*arguments, "--group-by-person", "--top", 3)
    assert result["verdicts"] == ["match", "no_match"]
    assert result["calibrated"]
    hits = result["results"][0]
    assert hits[0]["person"] == read_people(shared_scene_gallery)[indexed_path]
    assert [hit["match"] for hit in hits] == [True, False, False]
    assert [person["entry_id"] for person in result["people"][0]] == [hit["id"] for hit in hits]
    assert result["people"][0][0]["entry_count"] == 11
    strict_result = resight.search(present_path, gallery=shared_scene_gallery, false_match_rate=0.01)
    assert not strict_result.calibrated
    assert "too small for a false match rate of 0.01" in strict_result.notes[0]


def test_entry_is_not_its_own_match(scene_gallery, scene_table):
    (lone_entry,) = index_uploads([read_upload(scene_table["path"].iloc[-1])], gallery=scene_gallery)
    linked_entry = read_people_table(gallery=scene_gallery).iloc[0]
    result = resight.search(gallery=scene_gallery, entries=[lone_entry["id"], linked_entry["id"]], top=1000)
    assert result.verdicts == ["no_match", "match"]
    assert lone_entry["id"] not in [hit["id"] for hit in result.results[0]]
    assert result.results[1][0]["person"] == linked_entry["person"]
    assert result.results[1][0]["score"] < 1


def test_list_people_filters_and_pages(shared_scene_gallery):
    table = read_people_table(gallery=shared_scene_gallery)
    selected = table.query("camera == 'camera001' and 500 <= corrected_time < 3000")
    expected_ids = selected.groupby("person")["corrected_time"].max().sort_values(ascending=False).index.tolist()
    options = ("--gallery", shared_scene_gallery, "--in-camera", "camera001", "--after", 500, "--before", 3000)
    result = invoke_cli_json("list-people", *options, "--offset", 2, "--limit", 3)
    assert result["total"] == len(expected_ids)
    assert [person["person"] for person in result["people"]] == expected_ids[2:5]
    assert f"{len(expected_ids)} of {len(expected_ids)} people" in invoke_cli("list-people", *options).stdout
    assert resight.list_people(gallery=shared_scene_gallery, site="other").people == []
    with pytest.raises(resight.ParameterError, match="no earlier than after"):
        resight.list_people(gallery=shared_scene_gallery, after=2, before=1)


def test_views_describe_tracks_and_are_json(shared_scene_gallery):
    entries = read_people_table(gallery=shared_scene_gallery).query("person == 1").sort_values("corrected_time")
    person = describe_person(1, gallery=shared_scene_gallery)
    assert [entry["id"] for track in person.tracks for entry in track["entries"]] == entries["id"].tolist()
    assert person.summary["track_count"] == len(person.tracks) == 4
    assert person.summary["start"] == person.tracks[0]["start"] == entries["corrected_time"].min()
    review = review_links(gallery=shared_scene_gallery, limit=5)
    assert len(review.uncertain_tracks) == 5
    assert pd.Series([track["confidence"] for track in review.uncertain_tracks]).is_monotonic_increasing
    summary = summarize_gallery(gallery=shared_scene_gallery)
    assert (summary.entries, summary.people, len(summary.cameras)) == (24 * 11, 24, 4)
    for result in (person, review, summary):
        assert json.loads(json.dumps(result.to_dict(), allow_nan=False)) == result.to_dict()


def test_clock_error_is_corrected_for_linked_and_new_entries(scene_table, pixel_model, tmp_path):
    gallery = tmp_path / "gallery"
    clock_errors = 3600 * (scene_table["camera"] == "camera003")
    resight.index(scene_table.assign(time=scene_table["time"] + clock_errors), model=pixel_model, gallery=gallery)
    table = read_people_table(gallery=gallery).sort_values("path", ignore_index=True)
    assert (table["corrected_time"] - scene_table["time"]).abs().max() < 200
    assert table.query("camera != 'camera003'").eval("corrected_time == time").all()
    row = table.query("camera == 'camera003'").iloc[0]
    filters = {"in_cameras": "camera003", "after": row["corrected_time"] - 0.01, "before": row["corrected_time"] + 0.01}
    for corrected_clocks in (True, False):
        (hits,) = resight.search(row["path"], gallery=gallery, corrected_clocks=corrected_clocks, **filters).results
        assert (row["id"] in [hit["id"] for hit in hits]) == corrected_clocks
    (entry,) = index_uploads([read_upload(table["path"][0])], gallery=gallery, camera="camera003", time=9600)
    assert entry["corrected_time"] == pytest.approx(6000, abs=200)


def test_unrelated_visits_cause_no_clock_correction(scene_table, pixel_model, tmp_path):
    arrival_times = np.random.default_rng(0).uniform(0, 10**6, len(scene_table))[scene_table["track"]]
    resight.index(scene_table.assign(time=arrival_times), model=pixel_model, gallery=tmp_path / "gallery")
    assert read_people_table(gallery=tmp_path / "gallery").eval("corrected_time == time").all()


def test_corrections_survive_index(scene_gallery, scene_table, read_people):
    people = read_people(scene_gallery)
    assert invoke_cli_json("merge", 24, 2, "--gallery", scene_gallery) == {"person": 2, "moved": 11}
    first_track, second_track, *_ = describe_person(3, gallery=scene_gallery).tracks
    track_options = ("--track", first_track["track"], "--track", second_track["entries"][0]["path"])
    assert invoke_cli_json("split", 3, "--gallery", scene_gallery, *track_options)["person"] == 25
    expected = people.replace(24, 2)
    expected[[entry["path"] for entry in first_track["entries"] + second_track["entries"]]] = 25
    assert read_people(scene_gallery).equals(expected)
    assert resight.search(people.index[people == 24][0], gallery=scene_gallery).results[0][0]["person"] == 2

    # A changed time replaces every entry.
    result = resight.index(scene_table.assign(time=scene_table["time"] + 1), gallery=scene_gallery, site="scene")
    assert result.updated == len(people)
    assert read_people(scene_gallery)[people.index].equals(expected)
    assert describe_person(25, gallery=scene_gallery).summary["pinned"]


def test_invalid_corrections_change_nothing(shared_scene_gallery, read_people):
    gallery = shared_scene_gallery
    people = read_people(gallery)
    with pytest.raises(NotFoundError, match="no person 99"):
        resight.merge([1, 99], gallery=gallery)
    with pytest.raises(resight.ParameterError, match="two different"):
        resight.merge([1, 1], gallery=gallery)
    with pytest.raises(resight.ParameterError, match="a person id"):
        resight.forget(person=-1, gallery=gallery)
    with pytest.raises(NotFoundError, match="no single track of person 1"):
        resight.split(1, gallery=gallery, tracks=people.index[people == 2][0])
    with pytest.raises(resight.InputError, match="every track"):
        resight.split(1, gallery=gallery, tracks=people.index[people == 1])
    assert read_people(gallery).equals(people)


def test_entries_of_interrupted_index_are_searchable_and_then_linked(scene_gallery, scene_table, monkeypatch):
    table = scene_table.query("identity >= 24")
    with monkeypatch.context() as patch:
        patch.setattr("resight.gallery.ingestion.relink_if_stale", lambda gallery, eager: False)
        resight.index(table, gallery=scene_gallery, site="scene")
    path = table["path"].iloc[0]
    hit = resight.search(path, gallery=scene_gallery).results[0][0]
    assert (hit["path"], hit["person"]) == (path, None)
    assert resight.list_people(gallery=scene_gallery).total == 24
    assert resight.forget(gallery=scene_gallery, like=path, confirm=bool).erased == 12


def test_empty_gallery_has_empty_views(scene_gallery, scene_table):
    assert resight.forget(gallery=scene_gallery, before=10**6).entries == 0
    assert resight.list_people(gallery=scene_gallery).total == 0
    assert review_links(gallery=scene_gallery).to_dict() == {"uncertain_tracks": [], "missed_merges": []}
    assert summarize_gallery(gallery=scene_gallery).recordings == []
    assert resight.forget(gallery=scene_gallery, like=scene_table["path"][0]).paths == []
    assert index_uploads([read_upload(scene_table["path"][0])], gallery=scene_gallery)[0]["person"] == 25
