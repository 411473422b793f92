import json

import numpy as np
import pandas as pd
import pytest
from oracles import visits as oracle

from resight import ParameterError
from resight.analytics.statistics import analyze_visits

MARCH_15 = 1_710_460_800  # 2024-03-15 00:00 UTC
DAY = 86_400


def build_table(*tracks):
    """Return two sightings for each (person, camera, start, end)."""
    rows = [(person, camera, index, time) for index, (person, camera, *times) in enumerate(tracks) for time in times]
    return pd.DataFrame(rows, columns=["person", "camera", "track", "time"])


def list_rows(table):
    return list(table.itertuples(index=False, name=None))


def get_routes(statistics):
    return {
        (route["source"], route["target"]): (route["transitions"], route["overlapping"], route["transit"]["median_s"])
        for route in statistics["routes"]
    }


@pytest.mark.parametrize("seed", range(4))
def test_visits_sessions_and_occupancy_match_oracle(seed):
    generator = np.random.default_rng(seed)
    sightings = []
    for index in range(120):
        track = (int(generator.integers(5)), str(generator.choice(["a", "b", "c"])), f"t{index}" if index % 3 else "")
        times = generator.uniform(0, 900) + generator.uniform(0, 25, size=3)
        sightings += [(*track, time) for time in times]
    table = pd.DataFrame(sightings, columns=["person", "camera", "track", "time"]).sample(frac=1, random_state=seed)

    analysis = analyze_visits(table, visit_timeout=20, session_timeout=50)

    expected_visits = oracle.find_visits(sightings, 20)
    expected_sessions = oracle.find_sessions(expected_visits, 50)
    assert sorted(list_rows(analysis.visits[["person", "camera", "start", "end"]])) == expected_visits
    assert list_rows(analysis.sessions[["person", "start", "end"]]) == expected_sessions
    (timeline,) = analysis.statistics["occupancy"]
    bin_starts = timeline["bin_start"] + timeline["bin_s"] * np.arange(len(timeline["on_site"]))
    for name, intervals in (("on_site", expected_sessions), ("in_view", expected_visits)):
        expected = [oracle.compute_peak_occupancy(intervals, start, start + timeline["bin_s"]) for start in bin_starts]
        assert timeline[name] == expected
    for camera in analysis.statistics["cameras"]:
        camera_visits = [visit for visit in expected_visits if visit[1] == camera["camera"]]
        assert camera["peak_occupancy"] == oracle.compute_peak_occupancy(camera_visits, 0, 1000)
        assert camera["duration"]["mean_s"] == pytest.approx(np.mean([v[3] - v[2] for v in camera_visits]), abs=1e-3)
    json.dumps(analysis.statistics, allow_nan=False)


def test_broken_track_is_one_visit_and_round_trip_is_two():
    table = build_table((1, "door", 0, 10), (1, "door", 25, 30), (1, "hall", 34, 40), (1, "door", 47, 50))
    analysis = analyze_visits(table)
    assert list_rows(analysis.visits) == [(1, "door", 0, 30, 30), (1, "hall", 34, 40, 6), (1, "door", 47, 50, 3)]
    assert get_routes(analysis.statistics) == {("door", "hall"): (1, 0, 4), ("hall", "door"): (1, 0, 7)}
    assert [(camera["entries"], camera["exits"]) for camera in analysis.statistics["cameras"]] == [(1, 1), (0, 0)]


def test_return_on_later_day_is_new_session_even_with_reused_track_id():
    table = build_table((1, "a", 0, 10, DAY, DAY + 20), (1, "b", 2 * DAY, 2 * DAY + 5), (2, "a", DAY, DAY + 1))
    statistics = analyze_visits(table.assign(time=table["time"] + MARCH_15)).statistics
    assert (statistics["unique_visitors"], statistics["returning_visitors"], statistics["sessions"]) == (2, 1, 4)
    assert statistics["session_duration"]["max_s"] == 20
    assert statistics["routes"] == []
    assert [tuple(day.values()) for day in statistics["days"]] == [
        ("2024-03-15", 1, 1, 1),
        ("2024-03-16", 2, 1, 2),
        ("2024-03-17", 1, 0, 1),
    ]


def test_overlapping_cameras_count_person_once():
    statistics = analyze_visits(build_table((1, "a", 0, 100), (1, "b", 10, 20), (1, "c", 110, 120))).statistics
    assert max(statistics["occupancy"][0]["in_view"]) == 1
    assert statistics["session_duration"]["max_s"] == 120
    assert get_routes(statistics) == {("a", "b"): (1, 1, 0), ("a", "c"): (1, 0, 10)}


def test_alternating_untracked_sightings_are_one_visit_per_camera():
    table = pd.DataFrame({"person": 1, "camera": ["a", "b"] * 20, "time": np.arange(40.0)})
    assert list_rows(analyze_visits(table).visits) == [(1, "a", 0, 38, 38), (1, "b", 1, 39, 38)]


@pytest.mark.parametrize("column", ["recording", "site"])
def test_times_of_separate_scopes_are_not_compared(column):
    table = build_table((1, "a", 0, 10), (1, "b", 15, 20), (2, "a", 0, 10)).assign(**{column: list("xxyyyy")})
    analysis = analyze_visits(table)
    assert analysis.visits[column].tolist() == ["x", "y", "y"]
    assert [timeline[column] for timeline in analysis.statistics["occupancy"]] == ["x", "y"]
    assert (analysis.statistics["peak_occupancy"], analysis.statistics["routes"]) == (1, [])
    assert analysis.statistics["days"] == []


def test_clip_without_date_is_not_compared_with_dated_clip():
    statistics = analyze_visits(build_table((1, "a", 0, 10), (2, "b", MARCH_15, MARCH_15 + 10))).statistics
    assert [(timeline["has_dates"], timeline["bin_s"]) for timeline in statistics["occupancy"]] == [
        (False, 1),
        (True, 1),
    ]
    assert "have a date and others do not" in statistics["notes"][0]


def test_rows_without_times_count_only_for_visitors():
    table = build_table((1, "a", 0, 10, np.nan), (2, "a", np.nan, np.nan), (None, "a", 3, 4))
    statistics = analyze_visits(table).statistics
    assert (statistics["unique_visitors"], statistics["visits"], statistics["sessions"]) == (2, 2, 1)
    assert statistics["visit_duration"] == {"count": 1, "mean_s": 10, "median_s": 10, "p90_s": 10, "max_s": 10}
    assert statistics["notes"][0].startswith("3 of 5 rows have no time")


@pytest.mark.parametrize("people", [[], [1, 1, 2]])
def test_person_column_suffices(people):
    statistics = analyze_visits(pd.DataFrame({"person": people})).statistics
    assert (statistics["unique_visitors"], statistics["peak_occupancy"]) == (len(set(people)), None)
    json.dumps(statistics, allow_nan=False)


def test_clock_offset_is_reported_and_can_be_corrected():
    tracks = []
    for person in range(20):
        source, target = ("a", "b") if person % 2 else ("b", "a")
        tracks += [(person, source, 70 * person, 70 * person + 5), (person, target, 70 * person + 15, 70 * person + 20)]
    table = build_table(*tracks)
    expected = analyze_visits(table).statistics
    table.loc[table["camera"] == "b", "time"] += 3600

    assert expected["notes"] == []
    (note,) = analyze_visits(table).statistics["notes"]
    assert int(note.rpartition("b=")[2].rstrip(".")) == pytest.approx(3600, abs=20)
    assert analyze_visits(table, clock_offsets={"b": 3600}).statistics == expected


@pytest.mark.parametrize(
    "options",
    [{"visit_timeout": -1}, {"session_timeout": np.nan}, {"clock_offsets": {"x": 1}}, {"clock_offsets": {"a": np.inf}}],
)
def test_invalid_option_is_refused(options):
    with pytest.raises(ParameterError, match=next(iter(options))):
        analyze_visits(build_table((1, "a", 0, 10)), **options)
