"""`link` with `video`: annotated MP4 files."""

import shutil
from itertools import islice

import av
import numpy as np
import pandas as pd
import pytest
from cli_runner import invoke_cli, invoke_cli_json
from numpy.testing import assert_allclose
from PIL import Image
from synthetic_video import FRAME_COUNT, generate_boxes, write_sequence, write_tracks, write_video

import resight
from resight.video.annotation import compute_person_color, read_frame_boxes
from resight.video.encoding import write_mp4
from resight.video.rendering import VideoRenderer

PERSON_BY_TRACK = {1: 1, 2: 2, 3: 3, 4: 1}


def decode_frames(path):
    with av.open(path) as container:
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


def crop_clip(source, camera="door", rows=None, **options):
    tracks_path = write_tracks(source.with_name("tracks.txt"), rows)
    resight.crop(source, tracks=tracks_path, camera=camera, out=source.with_name("site"), every=10, **options)


def render_site(directory):
    crops = resight.read_crops(directory / "site")
    person_ids = pd.read_csv(crops.source)["track"].map(PERSON_BY_TRACK).to_numpy()
    renderer = VideoRenderer(crops, directory / "videos")
    renderer.render(person_ids)
    return decode_frames(renderer.output_paths[0])


def assert_boxes_are_drawn(frames, person_by_track):
    for frame_number, track_id, left, top, width, height in generate_boxes():
        pixel = frames[frame_number - 1][1][top + height - 2, left + width // 2]
        person_ids = sorted(set(person_by_track.values()))
        errors = [np.abs(pixel - np.array(compute_person_color(person_id))).sum() for person_id in person_ids]
        assert person_ids[np.argmin(errors)] == person_by_track[track_id]
        assert min(errors) < 150, (frame_number, track_id, pixel)


def write_link_arguments(directory):
    table = pd.read_csv(directory / "site" / "crops.csv")
    np.save(directory / "v.npy", np.eye(8)[table["track"].map(PERSON_BY_TRACK)] + 0.01)
    return ("link", directory / "site", "--vectors", directory / "v.npy", "--out", directory / "people.csv")


def test_link_draws_every_box_in_one_color_per_person_across_cameras(tmp_path):
    crop_clip(write_video(tmp_path / "door.mp4"))
    crop_clip(write_sequence(tmp_path / "hall"), camera="hall", start=20)
    summary = invoke_cli_json(*write_link_arguments(tmp_path), "--video", tmp_path / "videos")
    assert summary["videos"] == [str(tmp_path / "videos" / name) for name in ("door.mp4", "hall.mp4")]
    table = pd.read_csv(tmp_path / "site" / "crops.csv").merge(pd.read_csv(tmp_path / "people.csv"))
    assert table["person"].nunique() == 3
    for path in summary["videos"]:
        frames = decode_frames(path)
        assert_allclose([time for time, _ in frames], np.arange(FRAME_COUNT) / 10)
        assert_boxes_are_drawn(frames, dict(zip(table["track"], table["person"], strict=True)))


@pytest.mark.parametrize("rate", [None, 5])
def test_timestamps_follow_source_or_rate(tmp_path, rate):
    timestamps_ms = [100 * index + 700 * (index > 10) for index in range(FRAME_COUNT)]
    crop_clip(write_video(tmp_path / "door.mp4", timestamps_ms), rate=rate)
    expected = np.arange(FRAME_COUNT) / rate if rate else np.array(timestamps_ms) / 1000
    assert_allclose([time for time, _ in render_site(tmp_path)], expected)


@pytest.mark.parametrize("box_coordinates", ["first-frame", "each-frame"])
def test_boxes_follow_change_of_frame_size(tmp_path, box_coordinates):
    directory = write_sequence(tmp_path / "walk")
    for path in sorted((directory / "img1").iterdir())[10:]:
        Image.open(path).resize((192, 288)).save(path)
    rows = [
        (frame, track, 2 * left - 1, 2 * top - 1, 2 * width, 2 * height)
        if frame > 10 and box_coordinates == "each-frame"
        else (frame, track, left, top, width, height)
        for frame, track, left, top, width, height in generate_boxes()
    ]
    crop_clip(directory, rows=rows, box_coordinates=box_coordinates, box_format="xywh")
    assert_boxes_are_drawn(render_site(tmp_path), PERSON_BY_TRACK)


def test_short_gaps_are_interpolated_and_unlinked_tracks_are_skipped(tmp_path):
    rows = [(2, 1, 1, 1, 10, 20), (2, 9, 1, 1, 5, 5), (5, 1, 7, 1, 10, 20), (9, 1, 1, 1, 10, 20)]
    frames = islice(read_frame_boxes(write_tracks(tmp_path / "tracks.txt", rows), {1: 7}, max_gap_frames=3), 10)
    actual = [[(box.person_id, box.corners[0]) for box in boxes] for boxes in frames]
    assert actual == [[], [(7, 0)], [(7, 2)], [(7, 4)], [(7, 6)], [], [], [], [(7, 0)], []]


def test_odd_size_is_encoded_for_browsers_and_stale_file_is_removed(tmp_path):
    (tmp_path / ".a[1].mp4.123.partial").touch()
    path = tmp_path / "a[1].mp4"
    write_mp4(path, [(index / 10, Image.new("RGB", (65, 33), (200, 30, 30))) for index in range(3)], 10)
    with av.open(path) as container:
        decoder = container.streams.video[0].cctx
        assert (decoder.name, decoder.pix_fmt, decoder.width, decoder.height) == ("h264", "yuv420p", 66, 34)
    assert_allclose(decode_frames(path)[2][1][10, 10], (200, 30, 30), atol=4)
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    assert list(tmp_path.iterdir()) == [path]


def test_video_is_found_after_moving_it_with_the_crops(tmp_path):
    (tmp_path / "old").mkdir()
    crop_clip(write_video(tmp_path / "old" / "door.mp4"))
    assert len(render_site(shutil.move(tmp_path / "old", tmp_path / "new"))) == FRAME_COUNT


@pytest.mark.parametrize(
    ("break_input", "directory_name", "message"),
    [
        (lambda directory: (directory / "door.mp4").unlink(), "videos", "door.mp4 has been moved or deleted"),
        (lambda directory: write_video(directory / "door.mp4", range(0, 500, 100)), "videos", "door.mp4 has changed"),
        (lambda directory: next(directory.rglob("source.json")).unlink(), "videos", "crop the video again"),
        (lambda directory: None, ".", "choose another --video"),
        (lambda directory: (directory / ".resight-video").touch(), ".", "also an input"),
    ],
)
def test_unusable_source_or_output_is_refused_before_linking(tmp_path, break_input, directory_name, message):
    crop_clip(write_video(tmp_path / "door.mp4"))
    break_input(tmp_path)
    result = invoke_cli(*write_link_arguments(tmp_path), "--video", tmp_path / directory_name)
    assert result.exit_code == 2
    assert message in result.stderr
    assert not (tmp_path / "people.csv").exists()
