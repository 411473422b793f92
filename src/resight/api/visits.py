"""The `visits` command: unique visitors, dwell times, occupancy and routes of linked people."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from resight.analytics.people_table import read_sightings
from resight.analytics.statistics import VisitAnalysis, analyze_visits
from resight.data.loader import DataLike, read_crops
from resight.data.table_writer import write_table
from resight.errors import InputError, Parameter
from resight.files import check_output_file, write_bytes
from resight.results import Result

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, repr=False)
class VisitsResult(Result):
    """The visits of linked people.

    Attributes:
        analysis: `visits` and `sessions` as DataFrames, and `statistics`.
    """

    analysis: VisitAnalysis

    def to_dict(self) -> dict[str, Any]:
        """Return the statistics: counts, durations, `cameras`, `routes`, `occupancy`, `days` and `notes`."""
        return self.analysis.statistics

    def to_dataframe(self) -> pd.DataFrame:
        """Return one row per visit: `person`, `camera`, `start`, `end`, `duration_s`, and `recording` if several."""
        return self.analysis.visits

    def __repr__(self) -> str:
        counts = (f"{name}={self.analysis.statistics[name]}" for name in ("unique_visitors", "visits", "sessions"))
        return f"VisitsResult({', '.join(counts)})"


def visits(
    data: DataLike,
    *,
    people: str | Path | pd.DataFrame,
    out: str | Path | None = None,
    report: str | Path | None = None,
    visit_timeout: float = 60.0,
    session_timeout: float = 1800.0,
    clock_offsets: Mapping[str, float] | None = None,
) -> VisitsResult:
    """Count unique visitors, and measure their dwell times, the occupancy and the routes between cameras.

    A visit is one person's continuous presence at one camera, and a session is their presence at the site.

    Args:
        data: A table, a DataFrame, a benchmark directory or a directory of images. No image is read.
        people: The `path,person` table that `link` wrote for `data`, as a file or a DataFrame.
        out: A CSV file to write, with one row per visit.
        report: An HTML file to write. It has no images of people.
        visit_timeout: A longer absence from a camera, in seconds, ends a visit.
        session_timeout: A longer absence from all cameras, in seconds, ends a session.
        clock_offsets: The seconds by which each named camera's clock is ahead, such as `{"hall": 3600}`.

    Returns:
        The visits, the sessions and their statistics.

    Raises:
        InputError: An argument or input is invalid, or an output cannot be written.
    """
    crops = read_crops(data)
    input_paths = [crops.source, *([] if isinstance(people, pd.DataFrame) else [Path(people)])]
    if out:
        check_output_file(Path(out), *input_paths)
    if report:
        from resight.report.thumbnails import check_report_file

        check_report_file(Path(report), *input_paths)
    if out and report and Path(out).resolve() == Path(report).resolve():
        raise InputError(t"{Parameter('out')} and {Parameter('report')} are the same file; give each its own path")

    analysis = analyze_visits(
        read_sightings(crops, people),
        visit_timeout=visit_timeout,
        session_timeout=session_timeout,
        clock_offsets=clock_offsets,
    )
    for note in analysis.statistics["notes"]:
        logger.warning(note)
    if report:
        from resight.report.visits import render_visits_report

        write_bytes(Path(report), render_visits_report(analysis, f"Visits to {crops.site}").encode(errors="replace"))
    if out:
        write_table(Path(out), analysis.visits)
    return VisitsResult(analysis=analysis)
