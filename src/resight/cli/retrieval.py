"""The `evaluate` command."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

import resight
from resight.cli.console import command_context, print_result
from resight.cli.options import (
    DataArgument,
    DeviceOption,
    JsonOption,
    LabelRecipeOption,
    ModelOption,
    SettingsOption,
    SiteOption,
    VectorsOption,
)

app = Typer()


@app.command(epilog="Example: resight evaluate Market-1501-v15.09.15 --model model --time")
def evaluate(
    data: DataArgument,
    model: ModelOption = None,
    vectors: VectorsOption = None,
    time: Annotated[
        bool, Option("--time", help="Rank by appearance and the transition time between cameras (MGH+).")
    ] = False,
    rerank: Annotated[bool, Option("--rerank", help="Apply k-reciprocal re-ranking.")] = False,
    smooth: Annotated[
        bool, Option("--smooth", help="Average each gallery embedding with its nearest neighbors.")
    ] = False,
    camera_only: Annotated[
        bool, Option("--camera-only", help="The control for --time: only demote pairs within one camera.")
    ] = False,
    same_camera: Annotated[
        bool, Option("--same-camera", help="Also count true matches in the query's camera.")
    ] = False,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Also write a report with the metrics and the CMC curve.")
    ] = None,
    pictures: Annotated[bool, Option("--pictures", help="Include ranked lists of thumbnails in the report.")] = False,
    compare: Annotated[Path | None, Option(help="A second model or .npy file to evaluate in the report.")] = None,
    site: SiteOption = None,
    recipe: LabelRecipeOption = "fast",
    settings: SettingsOption = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Rank the gallery rows of DATA for each query row, and print mAP and CMC."""
    with command_context():
        result = resight.evaluate(
            data,
            model=model,
            vectors=vectors,
            time=time,
            rerank=rerank,
            smooth=smooth,
            camera_only=camera_only,
            same_camera=same_camera,
            site=site,
            recipe=recipe,
            settings=settings or (),
            report=report,
            pictures=pictures,
            compare=compare,
            device=device,
        )
    print_result(result.to_dict(), as_json)
