"""Visits, sessions and occupancy from their definitions. A sighting is (person, camera, track, time)."""


def find_visits(sightings, timeout_seconds):
    """Return sorted (person, camera, start, end), for one recording in which no track has a gap of an hour."""
    times_by_track = {}
    for index, (person, camera, track, time) in enumerate(sightings):
        times_by_track.setdefault((person, camera, track or index), []).append(time)
    intervals = sorted(
        (person, camera, min(times), max(times)) for (person, camera, _), times in times_by_track.items()
    )
    visits = []
    for person, camera, start, end in intervals:
        if visits and visits[-1][:2] == (person, camera):
            previous_start, previous_end = visits[-1][2:]
            was_seen_elsewhere = any(
                other[0] == person and other[1] != camera and other[2] < start and other[3] > previous_end
                for other in intervals
            )
            gap = start - previous_end
            if gap <= timeout_seconds and not (was_seen_elsewhere and gap > 5):
                visits[-1] = (person, camera, previous_start, max(previous_end, end))
                continue
        visits.append((person, camera, start, end))
    return visits


def find_sessions(visits, timeout_seconds):
    """Return sorted (person, start, end)."""
    sessions = []
    for person, start, end in sorted((person, start, end) for person, _, start, end in visits):
        if sessions and sessions[-1][0] == person and start - sessions[-1][2] <= timeout_seconds:
            sessions[-1] = (person, sessions[-1][1], max(sessions[-1][2], end))
        else:
            sessions.append((person, start, end))
    return sessions


def compute_peak_occupancy(intervals, window_start, window_end):
    """Return the most distinct people at one time in [window_start, window_end), given (person, ..., start, end)."""
    times = [window_start, *(time for row in intervals for time in row[-2:] if window_start <= time < window_end)]
    return max(len({row[0] for row in intervals if row[-2] <= time <= row[-1]}) for time in times)
