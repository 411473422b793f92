import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from cli_runner import invoke_cli, invoke_cli_json
from numpy.testing import assert_allclose

import resight
from resight.backends.device import Device
from resight.gallery.evidence import QueryMetadata, compute_time_evidence
from resight.gallery.schema import column_to_array


def test_search_ranks_query_image_first_in_cli_and_api(shared_gallery_directory, first_site_table, image_paths):
    output = invoke_cli_json("search", *image_paths[3:5], "--gallery", shared_gallery_directory, "--top", 4)
    assert output == resight.search(image_paths[3:5], gallery=shared_gallery_directory, top=4).to_dict()
    assert [len(hits) for hits in output["results"]] == [4, 4]
    row = pd.read_csv(first_site_table).iloc[3]
    top_hit = output["results"][0][0]
    assert top_hit["path"] == str(image_paths[3])
    assert top_hit["camera"] == row["camera"]
    assert top_hit["match"] is True
    assert top_hit["time"] == pytest.approx(row["time"], abs=1e-4)
    assert top_hit["score"] == pytest.approx(1, abs=1e-4)
    assert "1.000  match" in invoke_cli("search", image_paths[3], "--gallery", shared_gallery_directory).stdout


def test_search_imports_no_heavy_library(shared_gallery_directory, image_paths):
    program = (
        "import resight, sys; resight.search(sys.argv[1], gallery=sys.argv[2]); "
        "print(sorted({'torch', 'numba', 'scipy'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, image_paths[0], shared_gallery_directory]) == b"[]\n"


def test_hits_are_ordered_by_person_score_and_then_similarity(
    shared_gallery_directory, model_with_times, image_paths, read_rows, search_hits
):
    embeddings = column_to_array(read_rows(shared_gallery_directory, "vector")["vector"])
    expected = embeddings @ resight.Embedder(model_with_times)(image_paths[0])[0]
    hits = pd.DataFrame(search_hits(image_paths[0], gallery=shared_gallery_directory, top=1000))
    assert_allclose(hits.sort_values("path")["similarity"], expected, atol=1e-4)
    assert hits["score"].is_monotonic_decreasing
    assert (hits.groupby("person")["score"].nunique() == 1).all()
    assert hits.groupby("person")["similarity"].is_monotonic_decreasing.all()


def test_time_evidence_matches_definition(shared_gallery_directory, model_with_times):
    snapshot = resight.open_gallery(shared_gallery_directory).load_snapshot()
    time_model = model_with_times.sites[0].travel
    bins_per_side = time_model.table.shape[1] // 2
    query_camera_index = 1
    query_time = 200.0
    corrected_query_time = query_time - time_model.clock_offsets[query_camera_index]
    time_scores = np.zeros(len(snapshot))
    for row_index, row in enumerate(snapshot.rows.to_pylist()):
        camera_index = time_model.camera_names.index(row["camera"])
        if camera_index == query_camera_index:
            continue
        corrected_time = row["time"] - time_model.clock_offsets[camera_index]
        time_delta = (corrected_time - corrected_query_time) * np.sign(camera_index - query_camera_index)
        bin_offset = min(bins_per_side - 1, int(9 * np.log1p(abs(time_delta) / time_model.bin_seconds)))
        bin_index = bins_per_side + bin_offset if time_delta >= 0 else bins_per_side - 1 - bin_offset
        time_scores[row_index] = time_model.table[time_model.pair_indices[query_camera_index, camera_index], bin_index]
    ratios = pd.Series(np.exp(time_scores / time_model.weight)).groupby(snapshot.person_indices).mean() ** 0.75
    query = QueryMetadata("north", time_model.camera_names[query_camera_index], query_time)
    assert_allclose(compute_time_evidence(snapshot, query, time_model), np.log(ratios / ratios.mean()), atol=1e-4)


def test_search_warns_if_time_is_unusable(shared_gallery_directory, image_paths):
    result = resight.search(image_paths[0], gallery=shared_gallery_directory, camera="roof", time=5)
    assert not result.with_time
    assert "no transition times for the camera 'roof'" in result.notes[0]
    result = resight.search(image_paths[0], gallery=shared_gallery_directory, camera="roof")
    assert "use the camera and time filters" in result.notes[0]


@pytest.mark.parametrize("max_cached_entries", [50_000, 100])
def test_filters_apply_to_camera_name_with_sql_syntax(
    write_modified_table, model_with_times, image_paths, search_hits, tmp_path, monkeypatch, max_cached_entries
):
    monkeypatch.setattr("resight.gallery.table.MAX_CACHED_ENTRIES", max_cached_entries)
    camera = "x\\' OR '1'='1\" --"
    table_path = write_modified_table(
        lambda table: table.assign(camera=table["camera"].replace(table["camera"][0], camera))
    )
    gallery = tmp_path / "gallery"
    resight.index(table_path, model=model_with_times, gallery=gallery)
    table = pd.read_csv(table_path)
    expected = table[(table["camera"] == camera) & (table["time"] >= 100) & (table["time"] < 400)]
    hits = search_hits(image_paths[0], gallery=gallery, top=1000, in_cameras=camera, after=100, before="400")
    assert sorted(hit["path"] for hit in hits) == sorted(expected["path"]) != []
    assert search_hits(image_paths[9], gallery=gallery)[0]["path"] == str(image_paths[9])
    result = resight.search(
        image_paths[9], gallery=gallery, camera=min(set(table["camera"]) - {camera}), time=300, top=7
    )
    assert result.with_time
    assert len({hit["id"] for hit in result.results[0]}) == 7


def test_search_result_converts_to_dataframe(shared_gallery_directory, image_paths):
    result = resight.search(image_paths[:2], gallery=shared_gallery_directory, top=3)
    frame = result.to_dataframe()
    assert frame["query"].tolist() == [0, 0, 0, 1, 1, 1]
    assert frame["rank"].tolist() == [1, 2, 3, 1, 2, 3]
    assert frame.drop(columns=["query", "rank"]).iloc[3].to_dict() == result.results[1][0]
    assert len(repr(result)) < 200
    empty_frame = resight.search(image_paths[0], gallery=shared_gallery_directory, after=10**6).to_dataframe()
    assert empty_frame.empty
    assert list(empty_frame) == list(frame)


def test_open_gallery_has_short_repr(shared_gallery_directory):
    gallery = resight.open_gallery(shared_gallery_directory, device="cpu")
    assert repr(gallery) == f"Gallery({str(shared_gallery_directory)!r}, device='cpu')"


def test_accelerator_selects_torch_model(shared_gallery_directory, image_paths, monkeypatch):
    requests = []

    def create_cpu_embedder(path, device):
        requests.append((path.name, device))
        return resight.Embedder(path, device="cpu")

    monkeypatch.setattr("resight.gallery.generation.Embedder", create_cpu_embedder)
    accelerator = Device("cuda:0")
    gallery = resight.open_gallery(shared_gallery_directory)
    for device in ("auto", accelerator, "auto", accelerator):
        assert resight.search(image_paths[0], gallery=gallery, device=device).results[0][0]["path"] == str(
            image_paths[0]
        )
    resight.search(image_paths[0], gallery=resight.open_gallery(shared_gallery_directory, device=accelerator))
    assert requests == [("encoder.onnx", "auto"), ("model", accelerator), ("model", accelerator)]


def test_commands_reject_unknown_device(shared_gallery_directory, first_site_table, model_directory, image_paths):
    commands = [
        ["index", first_site_table],
        ["search", image_paths[0]],
        ["upgrade", "--model", model_directory],
        ["forget", "--dry-run", "--path", image_paths[0]],
        ["serve", "--port", 0],
    ]
    for command in commands:
        result = invoke_cli(*command, "--gallery", shared_gallery_directory, "--device", "abacus")
        assert result.exit_code == 2
        assert "--device must be" in result.stderr
