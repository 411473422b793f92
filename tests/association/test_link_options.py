"""Previous ids, constraints, a known count, confidences and id switches."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from cli_runner import invoke_cli, invoke_cli_json
from numpy.testing import assert_array_equal
from oracles.scenes import make_scene

import resight

# Identity i has the 12 crops from 12 * i, in four tracks of three.
CROPS, EMBEDDINGS = make_scene(with_tracks=True)
HEADER = "path_a,path_b,relation\n"


def link_with_constraints(tmp_path, text, crops=CROPS):
    path = tmp_path / "constraints.csv"
    path.write_text(re.sub(r"#(\d+)", lambda match: CROPS.paths[int(match[1])], text))
    return resight.link(crops, vectors=EMBEDDINGS, constraints=path)


def test_previous_ids_are_kept_and_never_reused(tmp_path):
    output_path = tmp_path / "people.csv"
    old_indices = np.flatnonzero(CROPS.identities < 18)[::-1]
    old_ids = resight.link(CROPS.take(old_indices), vectors=EMBEDDINGS[old_indices], out=output_path).people[::-1]
    # The first six identities, which have the highest ids, are gone.
    new_indices = np.flatnonzero(CROPS.identities >= 6)
    result = resight.link(
        CROPS.take(new_indices), vectors=EMBEDDINGS[new_indices], previous=output_path, out=output_path
    )
    assert_array_equal(result.people[:144], old_ids[72:])
    assert_array_equal(result.people[144:], np.arange(19, 25).repeat(12))
    assert result.summary["people"] == 18
    assert list(pd.read_csv(output_path).columns) == ["path", "person"]


def test_previous_id_of_split_person_goes_to_larger_part(tmp_path):
    previous = pd.DataFrame({"Person": 7, "Path": CROPS.paths[8:24]})
    previous.to_csv(tmp_path / "people.csv", sep=";", index=False)
    people = resight.link(CROPS, vectors=EMBEDDINGS, previous=tmp_path / "people.csv").people
    assert (people[0], people[12]) == (8, 7)


@pytest.mark.parametrize(
    ("text", "message"),
    [("path,person\na.jpg,1\nb.jpg,x\n", "row 3: person 'x'"), ("path,cluster\n", "'person' is missing")],
)
def test_invalid_previous_table_is_refused(tmp_path, text, message):
    (tmp_path / "people.csv").write_text(text)
    with pytest.raises(resight.DataError, match=message):
        resight.link(CROPS, vectors=EMBEDDINGS, previous=tmp_path / "people.csv")


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "#0,#12,same\n#24,#27,different\n",
        "#0,#12,same\n#24,#27,different\n",
        "\ufeffCorrections\n\nRelation;PATH_A;Path_B;note\n Same ;./#0;#12;\n;;;\nDIFFERENT;#24;#27;hat\n",
    ],
)
def test_constraints_override_appearance(tmp_path, text):
    result = link_with_constraints(tmp_path, text)
    assert result.people[0] == result.people[12]
    assert result.people[24] != result.people[27]
    assert result.confidences[0] == 1


def test_constraints_file_may_have_no_rows(tmp_path):
    assert link_with_constraints(tmp_path, HEADER).summary["people"] == 24


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("#0,#12,same\n#50,#60,same\n#13,#24,same\n#1,#25,different\n", "row 5: .* according to rows 2, 4"),
        ("#0,#1,different\n", "row 2: .* in one track"),
        ("#0,#12,same\n#0,#24,maybe\n", "row 3: relation 'maybe'"),
        ("#0,absent.jpg,same\n", "row 2: path_b 'absent.jpg' is not in"),
    ],
)
def test_invalid_constraints_are_refused_by_row(tmp_path, rows, message):
    with pytest.raises(resight.DataError, match=message):
        link_with_constraints(tmp_path, HEADER + rows)


def test_constraint_cannot_join_simultaneous_tracks(tmp_path):
    crops = replace(CROPS, cameras=np.zeros_like(CROPS.cameras), times=np.tile(CROPS.times[:12], 24))
    with pytest.raises(resight.DataError, match=r"rows 2, 3: .* at the same time"):
        link_with_constraints(tmp_path, HEADER + "#0,#15,same\n#15,#24,same\n", crops)
    with pytest.raises(resight.ParameterError, match="people must be at least 24"):
        resight.link(crops, vectors=EMBEDDINGS, people=23)


@pytest.mark.parametrize("count", [8, 23, 24, 30, 96])
def test_known_count_is_met_by_splitting_or_by_merging(count):
    people = resight.link(CROPS, vectors=EMBEDDINGS, people=count).people
    assert len(np.unique(people)) == count
    assert len(set(zip(people, CROPS.identities, strict=True))) == max(count, 24)


@pytest.mark.parametrize("count", [0, 2.5, 97])
def test_impossible_count_is_refused(count):
    with pytest.raises(resight.ParameterError, match="people must be"):
        resight.link(CROPS, vectors=EMBEDDINGS, people=count)


def test_wrong_links_have_lower_confidence():
    crops, embeddings = make_scene(100, crops_per_visit=1, noise=1.2, duration_seconds=600)
    result = resight.link(crops, vectors=embeddings)
    table = pd.DataFrame({"person": result.people, "identity": crops.identities})
    is_linked = table.groupby("person").transform("size") > 1
    is_correct = table.groupby(["person", "identity"]).transform("size") > 1
    assert result.confidences[is_linked & is_correct].mean() > result.confidences[is_linked & ~is_correct].mean() + 0.1
    assert result.missed_merges["probability"].is_monotonic_decreasing
    assert result.missed_merges["person_a"].isin(result.people).all()


def test_id_switch_is_reported_and_occlusion_is_not(caplog):
    crops, embeddings = make_scene(with_tracks=True, crops_per_visit=10, embedding_dim=64)
    embeddings[5:10] = embeddings[40:45]
    embeddings[84:86] = embeddings[120:122]
    result = resight.link(crops, vectors=embeddings)
    assert result.summary["id_switches"] == 1
    assert set(result.tracks["id_switch"]) == {"", crops.paths[5]}
    assert crops.paths[5] in caplog.text


def test_report_and_track_table_show_every_track(first_site_table, model_directory, tmp_path):
    outputs = ["--out", tmp_path / "p.csv", "--report", tmp_path / "r.html", "--track-table", tmp_path / "t.csv"]
    summary = invoke_cli_json("link", first_site_table, "--model", model_directory, *outputs)
    tracks = pd.read_csv(tmp_path / "t.csv")
    page = (tmp_path / "r.html").read_text()
    assert len(tracks) == summary["tracks"]
    assert tracks["confidence"].between(0, 1).all()
    assert all(f'title="{path},' in page for path in tracks["path"])
    first_person = int(re.search(r"<h3>Person (\d+)", page)[1])
    assert tracks["confidence"][tracks["person"] == first_person].min() == tracks["confidence"].min()


def test_outputs_cannot_share_a_path(first_site_table, model_directory, tmp_path):
    outputs = ["--out", tmp_path / "p.csv", "--track-table", tmp_path / "p.csv"]
    result = invoke_cli("link", first_site_table, "--model", model_directory, *outputs)
    assert result.exit_code == 2
    assert "--out" in result.stderr
