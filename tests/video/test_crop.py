import numpy as np
import pandas as pd
import pytest
from cli_runner import invoke_cli, invoke_cli_json
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from synthetic_video import (
    FRAME_COUNT,
    FRAME_RATE,
    TRACK_COLORS,
    TRACK_FRAME_RANGES,
    generate_boxes,
    write_sequence,
    write_tracks,
    write_video,
)

import resight
from resight.video.clip_store import read_crop_boxes


def test_crop_writes_exact_boxes_and_times(run_crop, tmp_path):
    table = run_crop(start="2024-03-15 14:30:05+01:00")
    assert_allclose(table["time"], 1710509405 + (table["frame"] - 1) / FRAME_RATE, rtol=0, atol=1e-5)
    for track_id, rows in table.groupby("track"):
        assert (rows["frame"].min(), rows["frame"].max()) == TRACK_FRAME_RANGES[int(track_id)]
        for path in rows["path"]:
            expected = np.full((32, 16, 3), TRACK_COLORS[int(track_id)])
            assert_allclose(np.asarray(Image.open(tmp_path / "site" / path), int), expected, atol=3)
    assert (table["track"] == "2").sum() == 6 + 2
    assert len(run_crop(every=0)) == len(generate_boxes())
    assert run_crop(most=2).groupby("track").size().max() == 2 + 2


def test_crop_uses_variable_frame_timestamps(run_crop, tmp_path):
    timestamps_ms = 500 + 100 * np.arange(FRAME_COUNT)
    timestamps_ms[10:] += 3000
    table = run_crop(write_video(tmp_path / "walk.mp4", timestamps_ms.tolist()), every=0)
    assert_allclose(table["time"], (timestamps_ms[table["frame"] - 1] - 500) / 1000, atol=1e-6)
    image = np.asarray(Image.open(tmp_path / "site" / table["path"].iloc[-1]), int)
    assert_allclose(image.mean(axis=(0, 1)), TRACK_COLORS[4], atol=8)


def test_repeated_crop_replaces_rows_and_preserves_user_columns(run_crop, tmp_path):
    table_path = tmp_path / "site" / "crops.csv"
    run_crop(every=0).assign(identity="ann", Note="seen, twice").to_csv(table_path, sep=";", decimal=",", index=False)
    table = run_crop()
    expected_content = table_path.read_bytes()
    assert set(zip(table["identity"], table["Note"], strict=True)) == {("ann", "seen, twice")}
    assert len(list(table_path.parent.rglob("*.jpg"))) == len(table)
    run_crop()
    assert table_path.read_bytes() == expected_content


def test_second_clip_requires_start_and_gets_distinct_track_ids(run_crop, tmp_path):
    crop_count = len(run_crop())
    later_sequence = write_sequence(tmp_path / "later", background=90)
    with pytest.raises(resight.InputError, match="this clip's start"):
        run_crop(later_sequence)
    assert len(run_crop(later_sequence, start=100)) == 2 * crop_count
    run_crop(camera="hall", recording="tuesday")
    summary = resight.check(tmp_path / "site")
    assert (summary.crops, summary.tracks, summary.recordings, summary.notes) == (3 * crop_count, 12, 2, [])


def test_crop_clips_boxes_to_frame(run_crop, tmp_path):
    rows = [(1, 1, -9, 130, 20, 40), (2, 1, 500, 5, 16, 32), (1, 2, 5, 5, 0, 0)]
    (path,) = run_crop(tracks=write_tracks(tmp_path / "edge.txt", rows))["path"]
    assert Image.open(tmp_path / "site" / path).size == (10, 15)


def test_invalid_input_creates_no_output(run_crop, tmp_path):
    with pytest.raises(resight.InputError, match="row 2: frame '31' is not in"):
        run_crop(tracks=write_tracks(tmp_path / "long.txt", [(1, 1, 5, 5, 9, 9), (31, 1, 5, 5, 9, 9)]))
    (tmp_path / "empty.mp4").write_bytes(b"")
    with pytest.raises(resight.InputError, match="cannot be decoded"):
        run_crop(tmp_path / "empty.mp4")
    with pytest.raises(resight.InputError, match=r"start: .* ambiguous"):
        run_crop(start="01/02/2024 10:00")
    assert not (tmp_path / "site").exists()


@pytest.mark.parametrize("name", ['=HYPERLINK("x")', "'@a", "../../up", '<b>,"é"', "-1", "007"])
def test_camera_name_round_trips_as_text(run_crop, tmp_path, name):
    run_crop(camera=name)
    table = run_crop(camera=name)
    assert resight.read_crops(tmp_path / "site").camera_names == (name,)
    assert not table["camera"].astype(str).str.startswith(("=", "@")).any()
    assert len(list((tmp_path / "site").rglob("*.jpg"))) == len(table)


def test_crop_and_link_idf1_matches_motmetrics(tmp_path):
    import motmetrics

    true_boxes = [(frame, 1 if track_id == 4 else track_id, *box) for frame, track_id, *box in generate_boxes()]
    ground_truth_path = write_tracks(tmp_path / "truth.txt", true_boxes)
    tracks_path = write_tracks(tmp_path / "tracks.txt")
    site_directory = tmp_path / "site"
    flags = ("--tracks", tracks_path, "--camera", "c007", "--every", 0, "--truth", ground_truth_path)
    assert invoke_cli_json("crop", write_sequence(tmp_path / "walk"), *flags, "--out", site_directory)["tracks"] == 4
    track_ids = pd.read_csv(site_directory / "crops.csv")["track"]
    for appearance_ids, person_count in (([0, 1, 2, 0], 3), ([0, 1, 2, 3], 4)):
        np.save(tmp_path / "v.npy", np.eye(8)[np.array(appearance_ids)[track_ids - 1]] + 0.01)
        outputs = ("--out", tmp_path / "people.csv", "--mot", tmp_path / "mot", "--aicity", tmp_path / "city.txt")
        summary = invoke_cli_json("link", site_directory, "--vectors", tmp_path / "v.npy", *outputs, "--first-frame", 0)
        assert summary["people"] == person_count
        accumulator = motmetrics.MOTAccumulator(auto_id=True)
        for frame_number, actual in pd.read_csv(tmp_path / "mot" / "walk.txt", header=None).groupby(0):
            expected = np.array([row for row in true_boxes if row[0] == frame_number])
            is_same_box = (expected[:, None, 2:] == actual.to_numpy()[:, 2:6]).all(axis=2)
            accumulator.update(expected[:, 1], actual[1], np.where(is_same_box, 0, np.nan))
        reference_idf1 = motmetrics.metrics.create().compute(accumulator, metrics=["idf1"])["idf1"].item()
        assert summary["idf1"] == pytest.approx(reference_idf1) == pytest.approx(1 if person_count == 3 else 65 / 76)
    assert (tmp_path / "city.txt").read_text().splitlines()[0] == "7 1 0 2 4 16 32 -1 -1"


def test_link_does_not_overwrite_tracker_file(run_crop, tmp_path):
    embeddings = np.eye(len(run_crop()))
    tracks_path = write_tracks(tmp_path / "walk.txt")
    expected_content = tracks_path.read_bytes()
    with pytest.raises(resight.InputError, match=r"another (--)?mot"):
        resight.link(tmp_path / "site", vectors=embeddings, mot=tmp_path)
    assert tracks_path.read_bytes() == expected_content


def test_crop_reads_video_with_non_utf8_metadata(run_crop, tmp_path):
    video_path = write_video(tmp_path / "door.mp4")
    assert b"VideoHandler" in video_path.read_bytes()
    video_path.write_bytes(video_path.read_bytes().replace(b"VideoHandler", "Caméra du 1er".encode("latin-1")[:12]))
    assert run_crop(video_path)["track"].nunique() == 4


def test_read_crop_boxes_returns_stored_boxes_or_nan(run_crop, tmp_path):
    run_crop()
    table = run_crop(camera="hall")
    next((tmp_path / "site" / "hall").rglob("tracks.txt")).unlink()
    corners = {
        (frame, str(track_id)): (left - 1, top - 1, left - 1 + width, top - 1 + height)
        for frame, track_id, left, top, width, height in generate_boxes()
    }
    expected = np.array([corners[key] for key in zip(table["frame"], table["track"], strict=True)], float)
    expected[table["camera"] == "hall"] = np.nan
    crops = resight.read_crops(tmp_path / "site")
    crops.paths[0] = "other.jpg"
    crops.paths[1] = crops.paths[1].rsplit("/", 1)[0] + "/99_000001.jpg"
    expected[:2] = np.nan
    assert_array_equal(read_crop_boxes(crops), expected)
    assert np.isnan(read_crop_boxes(crops.take(np.array([0])))).all()


@pytest.mark.parametrize(
    ("first_frame", "truth_first_frame", "start_index"), [(0, 1, 0), (0, 1, 2), (0, 0, 0), (0, 0, 2), (1, 0, 0)]
)
def test_ground_truth_frames_are_aligned_independently(run_crop, tmp_path, first_frame, truth_first_frame, start_index):
    boxes = [(index, 1 + 20 * index, 5, 16, 32) for index in range(start_index, 4)]
    tracks_path = write_tracks(tmp_path / "t.txt", [(index + first_frame, 1, *box) for index, *box in boxes])
    truth_path = write_tracks(tmp_path / "gt.txt", [(index + truth_first_frame, 71, *box) for index, *box in boxes])
    table = run_crop(tracks=tracks_path, first_frame=first_frame, truth=truth_path, shared_ids=True, every=0)
    assert table["identity"].tolist() == [71] * len(boxes)


def test_cli_names_flags_that_resolve_ambiguous_file(tmp_path):
    rows = [
        (frame, track_id, left, top, left + width, top + height, 0.9, 2 if track_id == 3 else 0)
        for frame, track_id, left, top, width, height in generate_boxes()
    ]
    tracks_path = write_tracks(tmp_path / "tracks.txt", rows)
    command = ("crop", write_sequence(tmp_path / "walk"), "--tracks", tracks_path, "--camera", "a", "--out", tmp_path)
    assert "--box-format" in invoke_cli(*command).stderr
    assert "--classes" in invoke_cli(*command, "--box-format", "xyxy").stderr
    assert invoke_cli_json(*command, "--box-format", "xyxy", "--classes", "0")["tracks"] == 3


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("camera", " "),
        ("every", -1),
        ("most", 0),
        ("rate", 0),
        ("first_frame", 2),
        ("classes", ","),
        ("class_column", -1),
        ("box_format", "ltrb"),
        ("box_coordinates", "last"),
    ],
)
def test_invalid_argument_is_named(run_crop, name, value):
    with pytest.raises(resight.InputError, match=f"^{name} must be"):
        run_crop(**{name: value})
