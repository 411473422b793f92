"""The commands for a gallery's people: list-people, merge and split."""

from typing import Annotated

from typer import Argument, Option, Typer

import resight
from resight.cli.console import command_context, print_result
from resight.cli.gallery import format_time
from resight.cli.options import GalleryOption, JsonOption
from resight.report.text import format_table

app = Typer()


@app.command(epilog="Example: resight list-people --gallery gallery --in-camera door")
def list_people(
    gallery: GalleryOption,
    in_cameras: Annotated[
        list[str] | None, Option("--in-camera", help="List only people seen by this camera; repeatable.")
    ] = None,
    after: Annotated[str | None, Option(help="List only people seen at or after this time.")] = None,
    before: Annotated[str | None, Option(help="List only people seen before this time.")] = None,
    site: Annotated[str | None, Option(help="List only people seen at this site.")] = None,
    recording: Annotated[str | None, Option(help="List only people seen in this recording.")] = None,
    offset: Annotated[int, Option(help="The number of people to skip.")] = 0,
    limit: Annotated[int, Option(help="The maximum number of people to list.")] = 100,
    as_json: JsonOption = False,
) -> None:
    """List the people of a gallery, with the most recently seen first."""
    with command_context():
        result = resight.list_people(
            gallery=gallery,
            in_cameras=in_cameras or (),
            after=after,
            before=before,
            site=site,
            recording=recording,
            offset=offset,
            limit=limit,
        )
    rows: list[list[object]] = [["person", "entries", "tracks", "start", "end", "cameras"]]
    for person in result.people:
        counts = [person["entry_count"], person["track_count"]]
        span = [format_time(person["start"]), format_time(person["end"])]
        rows.append([str(person["person"]), *counts, *span, ", ".join(person["cameras"])])
    print_result(result.to_dict(), as_json, f"{format_table(rows)}\n{len(result.people):,} of {result.total:,} people")


@app.command(epilog="Example: resight merge 12 40 --gallery gallery")
def merge(
    people: Annotated[list[int], Argument(metavar="PERSON...", help="Two or more person ids.")],
    gallery: GalleryOption,
    as_json: JsonOption = False,
) -> None:
    """Merge people of a gallery into the one with the lowest id."""
    with command_context():
        result = resight.merge(people, gallery=gallery)
    print_result(result.to_dict(), as_json)


@app.command(epilog="Example: resight split 12 --track site/door/17.jpg --gallery gallery")
def split(
    person: Annotated[int, Argument(help="The person's id.")],
    gallery: GalleryOption,
    tracks: Annotated[
        list[str], Option("--track", help="A track to move: its id, or the id or path of an entry in it; repeatable.")
    ],
    as_json: JsonOption = False,
) -> None:
    """Move tracks of a person in a gallery to a new person."""
    with command_context():
        result = resight.split(person, gallery=gallery, tracks=tracks)
    print_result(result.to_dict(), as_json)
