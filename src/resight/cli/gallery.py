"""The gallery commands: index, search, upgrade, forget and serve."""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

import resight
from resight.cli.console import command_context, print_result
from resight.cli.options import (
    DETECTOR_HELP,
    MODEL_HELP,
    DataArgument,
    DeviceOption,
    FalseMatchRateOption,
    GalleryOption,
    JsonOption,
    RecordingOption,
    SiteOption,
)
from resight.errors import InputError
from resight.gallery import DEFAULT_FALSE_MATCH_RATE, UNIX_TIME_THRESHOLD
from resight.report.text import format_table

if TYPE_CHECKING:
    from resight.service.serve import ServerUrl

app = Typer()


@app.command(epilog="Example: resight index site --model model --gallery gallery")
def index(
    data: DataArgument,
    gallery: GalleryOption,
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help=f"Required to create a gallery. {MODEL_HELP}")
    ] = None,
    site: SiteOption = None,
    thumbnails: Annotated[
        bool | None, Option(help="Store a thumbnail of each crop for the web page. The gallery remembers the choice.")
    ] = None,
    restore_erased: Annotated[bool, Option("--restore-erased", help="Also add the crops that forget erased.")] = False,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Add the crops of DATA that are new or have changed to a gallery, and link them to its people."""
    with command_context():
        result = resight.index(
            data,
            gallery=gallery,
            model=model,
            site=site,
            thumbnails=thumbnails,
            restore_erased=restore_erased,
            device=device,
        )
    print_result(result.to_dict(), as_json)


def format_time(seconds: float | None) -> str | float:
    """Return a table cell for a time: a date in UTC, seconds from an arbitrary origin, or "" if it is unknown."""
    if seconds is None:
        return ""
    if seconds < UNIX_TIME_THRESHOLD:
        return seconds
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}Z"


def _format_hits(hits: list[dict[str, Any]]) -> str:
    rows: list[list[object]] = [["path", "person", "camera", "time", "score", ""]]
    for hit in hits:
        decision = "match" if hit.get("match") else ""
        metadata = [hit["path"], hit["person"] or "", hit["camera"] or "", format_time(hit["time"])]
        rows.append([*metadata, f"{hit['score']:.3f}", decision])
    return format_table(rows)


@app.command(epilog="Example: resight search query.jpg --gallery gallery --camera door --time 1520")
def search(
    images: Annotated[list[Path], Argument(metavar="IMAGE...", help="Query crops, each of one person.")],
    gallery: GalleryOption,
    top: Annotated[int, Option(help="The maximum number of results per image.")] = 10,
    group_by_person: Annotated[
        bool, Option("--group-by-person", help="Return only the most similar entry of each person.")
    ] = False,
    camera: Annotated[
        str | None, Option(help="The camera of the images. With --time, it adds transition times to the score.")
    ] = None,
    time: Annotated[str | None, Option(help="The time of the images: seconds, or a date and time.")] = None,
    recording: RecordingOption = "",
    site: Annotated[str | None, Option(help="The camera's site, if several sites have a camera of that name.")] = None,
    in_cameras: Annotated[
        list[str] | None, Option("--in-camera", help="Return only entries of this camera; repeatable.")
    ] = None,
    after: Annotated[str | None, Option(help="Return only entries at or after this time.")] = None,
    before: Annotated[str | None, Option(help="Return only entries before this time.")] = None,
    false_match_rate: FalseMatchRateOption = DEFAULT_FALSE_MATCH_RATE,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Search a gallery for the person in each image, and report which entries match."""
    with command_context():
        result = resight.search(
            images,
            gallery=gallery,
            top=top,
            group_by_person=group_by_person,
            camera=camera,
            time=time,
            recording=recording,
            site=site,
            in_cameras=in_cameras or (),
            after=after,
            before=before,
            false_match_rate=false_match_rate,
            device=device,
        )
    sections = []
    for image, hits in zip(images, result.results, strict=True):
        heading = str(image) if any(hit["match"] for hit in hits) else f"{image}: no match"
        sections.append(f"{heading}\n{_format_hits(hits)}")
    print_result(result.to_dict(), as_json, "\n\n".join(sections))


@app.command(epilog="Example: resight upgrade --gallery gallery --model model-2")
def upgrade(
    gallery: GalleryOption,
    model: Annotated[Path, Option(help="A model that descends from the gallery's model through learn --from.")],
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Map a gallery's embeddings to a descendant model, without the images."""
    with command_context():
        result = resight.upgrade(gallery=gallery, model=model, device=device)
    print_result(result.to_dict(), as_json)


def _prompt_for_deletion(hits: list[dict[str, Any]]) -> bool:
    prompt = f"{_format_hits(hits)}\nPermanently erase these {len(hits):,} entries? [y/N] "
    print(prompt, end="", file=sys.stderr, flush=True)
    response = sys.stdin.readline()
    if not response:
        raise InputError("standard input is closed, so nothing was erased; give --yes to skip the confirmation")
    return response.strip().lower() in ("y", "yes")


@app.command(epilog='Example: resight forget --gallery gallery --before "2024-03-01"')
def forget(
    gallery: GalleryOption,
    extra_paths: Annotated[
        list[str] | None, Argument(metavar="[PATH]...", help="Additional entry paths, after --path.")
    ] = None,
    paths: Annotated[list[str] | None, Option("--path", help="Erase the entry with this path; repeatable.")] = None,
    before: Annotated[
        str | None, Option(help="Erase all entries before this time. Undated entries count by when they were added.")
    ] = None,
    like: Annotated[
        Path | None, Option(metavar="IMAGE", help="Erase the people who match this crop, after a confirmation.")
    ] = None,
    person: Annotated[int | None, Option(metavar="ID", help="Erase all entries of this person.")] = None,
    false_match_rate: FalseMatchRateOption = DEFAULT_FALSE_MATCH_RATE,
    yes: Annotated[bool, Option("--yes", help="Skip the confirmation.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List the selected entries without erasing them.")] = False,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Permanently erase gallery entries. The original images are not modified."""

    def confirm_deletion(entries: list[dict[str, Any]]) -> bool:
        return yes or like is None or _prompt_for_deletion(entries)

    with command_context():
        result = resight.forget(
            gallery=gallery,
            paths=[*(paths or ()), *(extra_paths or ())],
            before=before,
            like=like,
            person=person,
            dry_run=dry_run,
            false_match_rate=false_match_rate,
            confirm=confirm_deletion,
            device=device,
        )
    listed_paths = result.paths if dry_run else []
    text = "\n".join([*listed_paths, f"erased: {result.erased}", f"entries: {result.entries}"])
    print_result(result.to_dict(), as_json, text)


@app.command(epilog="Example: resight serve --gallery gallery --port 8000")
def serve(
    gallery: GalleryOption,
    port: Annotated[int, Option(help="The TCP port. 0 selects a free one.")] = 8000,
    host: Annotated[str, Option(help="The bind address. Any but loopback requires you to set a token.")] = "127.0.0.1",
    token: Annotated[
        str | None,
        Option(
            envvar="RESIGHT_TOKEN",
            help="The bearer token; generated by default. Prefer RESIGHT_TOKEN: other users can read a command line.",
        ),
    ] = None,
    detector: Annotated[
        str | None,
        Option(metavar="NAME|PATH", help=f"{DETECTOR_HELP} By default track's, if it has been downloaded."),
    ] = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Serve a gallery as a web page and an HTTP API, until interrupted."""
    stdout = sys.stdout  # command_context redirects it

    def print_url(url: ServerUrl) -> None:
        if as_json:
            print(json.dumps({"url": url, "token": url.token}), file=stdout, flush=True)

    with command_context():
        resight.serve(
            gallery=gallery, port=port, host=host, token=token, ready=print_url, detector=detector, device=device
        )
