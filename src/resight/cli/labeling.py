"""The `cluster` command."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

import resight
from resight.cli.console import command_context, print_result
from resight.cli.options import (
    DataArgument,
    DeviceOption,
    GroupReportOption,
    JsonOption,
    LabelRecipeOption,
    ModelOption,
    SettingsOption,
    VectorsOption,
)

app = Typer()


@app.command(epilog="Example: resight cluster site/crops.csv --vectors vectors.npy --out clusters.csv")
def cluster(
    data: DataArgument,
    out: Annotated[Path, Option(help="The output CSV file, with the columns path and cluster (-1 for an outlier).")],
    model: ModelOption = None,
    vectors: VectorsOption = None,
    report: GroupReportOption = None,
    recipe: LabelRecipeOption = "fast",
    settings: SettingsOption = None,
    as_json: JsonOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Cluster the train rows of DATA into identities, without training."""
    with command_context():
        result = resight.cluster(
            data,
            model=model,
            vectors=vectors,
            out=out,
            report=report,
            recipe=recipe,
            settings=settings or (),
            device=device,
        )
    print_result({"out": str(out), **result.to_dict()}, as_json)
