"""The commands that read video."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

import resight
from resight.cli.console import command_context, print_result
from resight.cli.options import DETECTOR_HELP, DeviceOption, FirstFrameOption, JsonOption, ModelOption, RecordingOption
from resight.tracking import DEFAULT_DETECTOR

app = Typer()

VideosArgument = Annotated[
    list[Path], Argument(metavar="VIDEO...", help="Video files, or MOTChallenge sequence directories.")
]
CamerasOption = Annotated[
    list[str] | None, Option(help="The camera's name, once for all videos or once for each. By default the video's.")
]
StartsOption = Annotated[
    list[str] | None,
    Option(help="The first frame's time, once for all videos or once for each: seconds, or a date and time."),
]
DetectorOption = Annotated[str, Option(metavar="NAME|PATH", help=DETECTOR_HELP)]
RateOption = Annotated[float | None, Option(help="Frames per second; replaces the video's timestamps.")]


@app.command(epilog="Example: resight run door.mp4 hall.mp4 --model osnet_x0_25_msmt17.pth --out shop")
def run(
    videos: VideosArgument,
    out: Annotated[Path, Option(help="The output directory.")],
    model: ModelOption = None,
    minutes: Annotated[float, Option(help="The time budget for learning the site; 0 uses --model as it is.")] = 3.0,
    camera: CamerasOption = None,
    start: StartsOption = None,
    detector: DetectorOption = DEFAULT_DETECTOR,
    rate: RateOption = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """From videos to people: track, learn, link, index and report. Repeat the command to resume."""
    with command_context():
        result = resight.run(
            videos,
            out=out,
            model=model,
            minutes=minutes,
            camera=camera,
            start=start,
            detector=detector,
            rate=rate,
            device=device,
        )
    print_result(result.to_dict(), as_json)


@app.command(epilog="Example: resight track door.mp4 hall.mp4 --out site")
def track(
    videos: VideosArgument,
    out: Annotated[Path, Option(help="The directory of crops.csv and the images.")],
    camera: CamerasOption = None,
    start: StartsOption = None,
    recording: RecordingOption = "",
    detector: DetectorOption = DEFAULT_DETECTOR,
    detection_rate: Annotated[float, Option(help="Frames per second on which people are detected.")] = 3.0,
    rate: RateOption = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Detect, track and crop the people in videos. Finished videos are skipped."""
    with command_context():
        result = resight.track(
            videos,
            out=out,
            camera=camera,
            start=start,
            recording=recording,
            detector=detector,
            detection_rate=detection_rate,
            rate=rate,
            device=device,
        )
    print_result(result.to_dict(), as_json)


@app.command(
    epilog='Example: resight crop door.mp4 --tracks door.txt --camera door --start "2024-03-15 14:30" --out site'
)
def crop(
    footage: Annotated[
        Path, Argument(metavar="VIDEO|SEQUENCE", help="A video file, or a MOTChallenge sequence directory.")
    ],
    tracks: Annotated[Path, Option(help="A MOT file, a table with a header, or Ultralytics' labels directory.")],
    camera: Annotated[str, Option(help="The camera's name.")],
    out: Annotated[Path, Option(help="The directory of crops.csv and the images.")],
    start: Annotated[
        str | None, Option(help="The first frame's time: seconds, or a date and time. By default 0.")
    ] = None,
    recording: RecordingOption = "",
    every: Annotated[float, Option(help="Seconds between a track's crops; 0 crops every box.")] = 0.5,
    most: Annotated[int, Option(help="Maximum crops per track, in addition to its first and last box.")] = 64,
    rate: RateOption = None,
    first_frame: FirstFrameOption = 1,
    truth: Annotated[Path | None, Option(help="A ground-truth file that fills the identity column.")] = None,
    shared_ids: Annotated[bool, Option("--shared-ids", help="The ids of --truth are valid across clips.")] = False,
    classes: Annotated[
        str | None, Option(metavar="LIST", help="The class ids or names to crop, separated by commas, or 'all'.")
    ] = None,
    class_column: Annotated[
        int | None, Option(help="The 1-based number of the class column, or 0 if there is none. By default detected.")
    ] = None,
    box_format: Annotated[
        Literal["xywh", "xyxy", "cxcywh"] | None,
        Option(help="Corner and size, two corners, or center and size. By default the header's, or else xywh."),
    ] = None,
    box_coordinates: Annotated[
        Literal["first-frame", "each-frame"] | None,
        Option(help="If the frame size changes: the frame whose pixels the boxes are in."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Crop a tracker's boxes from a video. Cropping the same video again replaces its rows."""
    with command_context():
        result = resight.crop(
            footage,
            tracks=tracks,
            camera=camera,
            out=out,
            start=start,
            recording=recording,
            every=every,
            most=most,
            rate=rate,
            first_frame=first_frame,
            truth=truth,
            shared_ids=shared_ids,
            classes=classes,
            class_column=class_column,
            box_format=box_format,
            box_coordinates=box_coordinates,
        )
    print_result(result.to_dict(), as_json)
