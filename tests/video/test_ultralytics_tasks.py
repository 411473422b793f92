"""Ultralytics' labels from pose, segmentation and oriented-box models."""

import pytest
from numpy.testing import assert_allclose

from resight import DataError
from resight.video.ultralytics_labels import read_ultralytics_labels

BOX = "0.5 0.75 0.2 0.5"
CORNERS = "0.4 0.5 0.6 0.5 0.6 1 0.4 1"  # the last coordinate resembles an id


def read_rows(directory, rows):
    for frame_number, row in enumerate(rows, 1):
        (directory / f"door_{frame_number}.txt").write_text(f"0 {row}\n")
    return read_ultralytics_labels(directory, "door").boxes


@pytest.mark.parametrize("score", ["", " 0.87"])
@pytest.mark.parametrize(
    "shapes",
    [
        pytest.param([BOX + " 0.5 0.6 0.9" * 17] * 3, id="pose"),
        pytest.param([BOX + " 0 0" * 17] * 3, id="pose without visibility"),
        pytest.param(["0.5 0.6 " * count + CORNERS for count in (30, 2, 11)], id="segmentation"),
        pytest.param([CORNERS] * 3, id="oriented box"),
    ],
)
def test_task_rows_give_box_and_id(tmp_path, shapes, score):
    boxes = read_rows(
        tmp_path, [shape + score + suffix for shape, suffix in zip(shapes, [" 1", " 12", ""], strict=True)]
    )
    assert boxes["track"].tolist() == [1, 12, -1]
    assert_allclose(boxes[["left", "top", "width", "height"]], [[0.5, 0.75, 0.2, 0.5]] * 3)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([BOX + " 0.5 0.6 0.9" * 5 + " 1"] * 2, "other keypoints"),
        ([f"{CORNERS} 1", f"{CORNERS} 1", f"{BOX} 1"], "door_3.txt, row 1"),
        ([f"{BOX} 1", f"{BOX} 1", f"{CORNERS} 1"], "door_3.txt, row 1"),
        ([f"x 0.5 {CORNERS} 1", f"{CORNERS} 1"], "not a number"),
    ],
)
def test_ambiguous_or_mixed_rows_are_refused(tmp_path, rows, message):
    with pytest.raises(DataError, match=message):
        read_rows(tmp_path, rows)
