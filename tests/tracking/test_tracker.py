"""Tracking, motion gating and interpolation on known boxes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from resight.tracking import interpolation
from resight.tracking.clip_tracking import compute_visibilities
from resight.tracking.detections import Detections
from resight.tracking.motion import MotionGate
from resight.tracking.tracker import NO_TRACK, Tracker
from resight.video.boxes import BOX_COLUMNS


def create_detections(*lefts, score=0.9):
    return Detections(np.reshape([(left, 0, left + 40, 100) for left in lefts], (-1, 4)), np.full(len(lefts), score))


def track_lefts(*lefts_by_frame):
    tracker = Tracker(0.3)
    return [list(tracker.update(create_detections(*lefts), 0.3 * index)) for index, lefts in enumerate(lefts_by_frame)]


def test_ids_follow_motion_and_not_detection_order():
    assert track_lefts((0, 300), (275, 25), (50, 250), (), (200, 100)) == [[1, 2], [2, 1], [1, 2], [], [2, 1]]


def test_track_ends_after_timeout():
    assert track_lefts((0,), (), (), (), (0,))[-1] == [2]


def test_ambiguous_match_ends_both_tracks():
    assert track_lefts((0, 30, 300), (14, 16, 300))[-1] == [4, 5, 3]


def test_weak_detection_continues_a_track_but_starts_none():
    tracker = Tracker(0.3)
    tracker.update(create_detections(0), 0)
    assert_array_equal(tracker.update(create_detections(5, 200, score=0.4), 0.3), [1, NO_TRACK])


def test_duplicates_and_weak_boxes_are_removed():
    corners = np.array([(0, 0, 40, 100), (2, 0, 42, 100), (60, -5, 130, 100), (100, 0, 140, 100)])
    detections = Detections(corners, np.array([0.7, 0.9, 0.5, 0.1])).remove_duplicates((120, 100))
    assert_array_equal(detections.corners, [(2, 0, 42, 100), (60, 0, 120, 100)])


def test_only_the_farther_box_is_occluded():
    assert_allclose(compute_visibilities(np.array([(0, 0, 40, 100), (30, 0, 70, 110)])), [0.75, 1])


def test_detector_runs_only_after_motion_and_slow_change_accumulates():
    gate = MotionGate(lambda image: create_detections(image.getpixel((0, 0))[0]))
    lefts = [gate(Image.new("RGB", (64, 64), (level,) * 3)).corners[0, 0] for level in (100, 100, 105, 110, 115)]
    assert lefts == [100, 100, 100, 100, 115]
    assert gate.call_count == 2


@pytest.mark.parametrize("chunk_frame_count", [7, 4096])
def test_interpolation_matches_numpy(chunk_frame_count, monkeypatch):
    monkeypatch.setattr(interpolation, "_CHUNK_FRAME_COUNT", chunk_frame_count)
    rng = np.random.default_rng(0)
    boxes = pd.DataFrame(rng.uniform(1, 99, (20, 4)), columns=BOX_COLUMNS)
    boxes = boxes.assign(frame=rng.permutation(60)[:20] + 1, track=rng.integers(3, size=20))
    actual = pd.concat(interpolation.interpolate_boxes(boxes)).sort_values("frame")
    for track_id, keyframes in boxes.sort_values("frame").groupby("track"):
        rows = actual[actual["track"] == track_id]
        assert_array_equal(rows["frame"], range(keyframes["frame"].min(), keyframes["frame"].max() + 1))
        for column in BOX_COLUMNS:
            assert_allclose(rows[column], np.interp(rows["frame"], keyframes["frame"], keyframes[column]), atol=0.051)
