from datetime import time

import pandas as pd
import pytest

from resight.data.loader import read_crops


def read_hours(hours, **columns):
    times = [time(hour) for hour in hours]
    paths = [f"{index}.jpg" for index in range(len(hours))]
    return (read_crops(pd.DataFrame({"path": paths, "time": times, **columns})).times / 3600).tolist()


@pytest.mark.parametrize(
    ("hours", "cameras", "expected_hours"),
    [
        ([23, 0, 1], "aaa", [23, 24, 25]),
        ([1, 23, 0], "aaa", [25, 23, 24]),
        ([23, 1, 22, 0], "aabb", [23, 25, 22, 24]),
        ([0, 23], "ab", [24, 23]),
        ([20, 6], "aa", [20, 30]),
        ([12, 22, 2, 12, 22, 1], "aaaaaa", [12, 22, 26, 36, 46, 49]),
        ([18, 23, 3, 9, 1, 8], "aaaabb", [18, 23, 27, 33, 25, 32]),
    ],
)
def test_times_of_day_increase_past_midnight(hours, cameras, expected_hours, caplog):
    assert read_hours(hours, camera=list(cameras)) == expected_hours
    assert "midnight" in caplog.text


def test_midnight_correction_skips_empty_cells(parse_table):
    times = parse_table("path,time\na.jpg,\nb.jpg,11:59:50 PM\nc.jpg,12:00:10 AM\n").times
    assert times[1:].tolist() == [86_390, 86_410]


@pytest.mark.parametrize("hours", [[6, 20], [8, 15, 22, 8, 15]])
def test_ambiguous_times_of_day_log_warning(hours, caplog):
    assert read_hours(hours) == hours
    assert "may pass midnight" in caplog.text


def test_other_cameras_and_recordings_do_not_start_next_day(caplog):
    hours = [0, 8, 16, 23] * 2
    assert read_hours(hours, camera=list("aaaabbbb")) == hours
    assert read_hours([23, 0], recording=["a", "b"]) == [23, 0]
    assert not caplog.text
