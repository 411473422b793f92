"""The `link` and `visits` commands."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

import resight
from resight.cli.console import command_context, print_result
from resight.cli.options import (
    DataArgument,
    DeviceOption,
    FirstFrameOption,
    GroupReportOption,
    JsonOption,
    LabelRecipeOption,
    ModelOption,
    SettingsOption,
    SiteOption,
    VectorsOption,
)
from resight.errors import ParameterError
from resight.report.text import format_table

app = Typer()

_MAX_PRINTED_ROUTES = 10


@app.command(epilog="Example: resight link site --model model --out people.csv --report people.html")
def link(
    data: DataArgument,
    out: Annotated[Path, Option(help="The CSV to write: path,person.")],
    model: ModelOption = None,
    vectors: VectorsOption = None,
    previous: Annotated[
        Path | None, Option(metavar="FILE", help="An earlier path,person table, whose ids are kept.")
    ] = None,
    constraints: Annotated[
        Path | None, Option(metavar="FILE", help="Corrections: rows of path_a,path_b,relation (same or different).")
    ] = None,
    people: Annotated[int | None, Option(metavar="N", help="The number of people, if it is known.")] = None,
    track_table: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Also write each track's person, confidence and id switch.")
    ] = None,
    mot: Annotated[Path | None, Option(metavar="DIR", help="Also write a MOT result file for each clip.")] = None,
    aicity: Annotated[Path | None, Option(metavar="FILE", help="Also write one AI City file.")] = None,
    video: Annotated[
        Path | None, Option(metavar="DIR", help="Also write an MP4 of each clip, with each person's boxes and id.")
    ] = None,
    first_frame: FirstFrameOption = 1,
    report: GroupReportOption = None,
    site: SiteOption = None,
    recipe: LabelRecipeOption = "fast",
    settings: SettingsOption = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Give each person one id, across cameras and re-entries."""
    with command_context():
        result = resight.link(
            data,
            model=model,
            vectors=vectors,
            out=out,
            mot=mot,
            aicity=aicity,
            first_frame=first_frame,
            report=report,
            site=site,
            recipe=recipe,
            settings=settings or (),
            previous=previous,
            constraints=constraints,
            people=people,
            track_table=track_table,
            video=video,
            device=device,
        )
    print_result({"out": str(out), **result.to_dict()}, as_json)


def _parse_clock_offsets(items: list[str]) -> dict[str, float]:
    offsets = {}
    for item in items:
        camera, _, seconds = item.rpartition("=")
        try:
            offsets[camera.strip()] = float(seconds)
        except ValueError:
            raise ParameterError("clock_offsets", item, expected="CAMERA=SECONDS, such as hall=-3600") from None
    return offsets


def _format_visit_statistics(statistics: dict[str, Any], out: Path) -> str:
    names = ["unique_visitors", "visits"]
    camera_rows = [[row["camera"], row["unique_visitors"], row["visits"]] for row in statistics["cameras"]]
    camera_rows.insert(0, ["camera", "visitors", "visits"])
    if statistics["sessions"]:
        names += ["sessions", "returning_visitors", "peak_occupancy"]
        medians = [row["duration"]["median_s"] for row in statistics["cameras"]]
        for row, median in zip(camera_rows, ["median dwell (s)", *medians], strict=True):
            row.append("" if median is None else median)
    sections = [
        "\n".join([f"out: {out}", *(f"{name}: {statistics[name]}" for name in names)]),
        format_table(camera_rows),
    ]
    if routes := statistics["routes"][:_MAX_PRINTED_ROUTES]:
        rows = [
            [f"{row['source']} -> {row['target']}", row["transitions"], row["transit"]["median_s"]] for row in routes
        ]
        sections.append(format_table([["route", "transitions", "median transit (s)"], *rows]))
    return "\n\n".join(sections)


@app.command(epilog="Example: resight visits site --people people.csv --out visits.csv --report visits.html")
def visits(
    data: DataArgument,
    people: Annotated[Path, Option(metavar="FILE", help="The path,person table that link wrote for DATA.")],
    out: Annotated[Path, Option(metavar="FILE.csv", help="The CSV to write: person,camera,start,end,duration_s.")],
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a report with plots.")] = None,
    visit_timeout: Annotated[
        float, Option(metavar="SECONDS", help="A longer absence from a camera ends a visit.")
    ] = 60.0,
    session_timeout: Annotated[
        float, Option(metavar="SECONDS", help="A longer absence from all cameras ends a session.")
    ] = 1800.0,
    clock_offsets: Annotated[
        list[str] | None,
        Option("--clock-offset", metavar="CAMERA=SECONDS", help="How far a camera's clock is ahead; repeatable."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Count visitors, and measure dwell times, occupancy and routes."""
    with command_context():
        result = resight.visits(
            data,
            people=people,
            out=out,
            report=report,
            visit_timeout=visit_timeout,
            session_timeout=session_timeout,
            clock_offsets=_parse_clock_offsets(clock_offsets or []),
        )
    print_result({"out": str(out), **result.to_dict()}, as_json, _format_visit_statistics(result.to_dict(), out))
