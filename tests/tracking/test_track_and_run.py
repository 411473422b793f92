"""`track` and `run` on synthetic video."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import synthetic_video
from cli_runner import invoke_cli, invoke_cli_json
from numpy.testing import assert_allclose
from PIL import Image

import resight
from resight import InputError
from resight.api.inspect_people import read_people_table
from resight.video.mot_format import read_mot_file


@pytest.fixture(autouse=True)
def detector_calls(monkeypatch):
    calls = []

    def detect(image):
        calls.append(image.size)
        return synthetic_video.detect_rectangles(image)

    monkeypatch.setattr("resight.api.track.load_detector", lambda *_: detect)
    return calls


@pytest.fixture
def videos(tmp_path):
    timestamps = {"door": None, "hall": range(0, 3030, 101)}
    return [synthetic_video.write_video(tmp_path / f"{name}.mp4", values) for name, values in timestamps.items()]


def test_track_writes_what_crop_writes(videos, tmp_path, detector_calls):
    result = invoke_cli_json("track", *videos, "--out", tmp_path / "site", "--start", 0, "--start", 60)
    assert (result["tracks"], result["cameras"]) == (8, ["door", "hall"])
    assert len(detector_calls) == 2 * 10
    table = pd.read_csv(result["table"])
    assert table.groupby("camera")["time"].min().tolist() == [0, 60]
    assert {str(path.relative_to(tmp_path / "site")) for path in tmp_path.rglob("*.jpg")} == set(table["path"])
    door = table[table["camera"] == "door"]
    assert_allclose(door["time"], (door["frame"] - 1) / synthetic_video.FRAME_RATE)
    clip_directory = (tmp_path / "site" / door["path"].iloc[0]).parent
    boxes = read_mot_file(clip_directory / "tracks.txt")[["frame", "track", "left", "top", "width", "height"]]
    assert set(map(tuple, boxes.to_numpy())) <= set(synthetic_video.generate_boxes())
    assert len(boxes) > 0.8 * len(synthetic_video.generate_boxes())
    for path, track_id in zip(door["path"], door["track"], strict=True):
        color = np.asarray(Image.open(tmp_path / "site" / path)).mean(axis=(0, 1))
        assert_allclose(color, synthetic_video.TRACK_COLORS[track_id], atol=20)


def test_finished_video_is_skipped_unless_options_change(videos, tmp_path, detector_calls):
    resight.track(videos[0], out=tmp_path / "site")
    resight.track(videos, out=tmp_path / "site")
    assert len(detector_calls) == 2 * 10
    assert resight.track(videos[0], out=tmp_path / "site", detection_rate=5).cameras == ["door", "hall"]
    assert len(detector_calls) == 2 * 10 + 15


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"camera": "door"}, "start at the same time"),
        ({"camera": ["a", "b", "c"]}, "each of the 2 videos"),
        ({"camera": ["a", " "]}, "non-empty"),
        ({"detection_rate": 0}, "> 0"),
    ],
)
def test_invalid_arguments_are_refused_before_detection(videos, tmp_path, detector_calls, options, message):
    with pytest.raises(InputError, match=message):
        resight.track(videos, out=tmp_path / "site", **options)
    assert not detector_calls
    assert not (tmp_path / "site").exists()


def test_videos_without_people_are_reported(videos, tmp_path):
    with pytest.raises(InputError, match="no person was found"):
        resight.track(
            videos,
            out=tmp_path / "site",
            detector=lambda image: synthetic_video.detect_rectangles(image.point(lambda _: 0)),
        )


def test_run_writes_all_outputs_and_continues_with_another_video(videos, model_directory, tmp_path, detector_calls):
    output_directory = tmp_path / "shop"
    options = ("--out", output_directory, "--model", model_directory)
    first_result = invoke_cli_json("run", videos[0], *options)
    assert first_result["verdict"].startswith("Too little data")
    first_people = pd.read_csv(first_result["table"])
    result = invoke_cli_json("run", *videos, *options)
    assert len(detector_calls) == 2 * 10
    assert result["tracks"] == 8
    assert [Path(path).name for path in result["videos"]] == ["door.mp4", "hall.mp4"]
    assert 'href="video/hall.mp4"' in Path(result["report"]).read_text()
    people = pd.read_csv(result["table"])
    assert len(people.merge(first_people)) > len(first_people) / 2
    gallery_people = read_people_table(gallery=result["gallery"]).sort_values("path")["person"]
    assert gallery_people.tolist() == people.sort_values("path")["person"].tolist()
    assert len(pd.read_csv(output_directory / "visits.csv")) >= 6
    assert "another --model or --minutes" in invoke_cli("run", *videos, *options, "--minutes", 0).stderr


def test_run_refuses_directory_with_other_files(videos, model_directory, tmp_path):
    directory = shutil.copytree(model_directory, tmp_path / "occupied")
    with pytest.raises(InputError, match="not a run's"):
        resight.run(videos, out=directory)
    assert not (directory / "run.json").exists()
