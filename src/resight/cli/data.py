"""The `check` command."""

from typing import Annotated

from typer import Option, Typer

import resight
from resight.cli.console import command_context, print_result
from resight.cli.options import DataArgument, JsonOption

app = Typer()


@app.command(epilog="Example: resight check site/crops.csv")
def check(
    data: DataArgument,
    images: Annotated[bool, Option(help="Also verify that every image exists and can be decoded.")] = True,
    as_json: JsonOption = False,
) -> None:
    """Validate DATA and summarize it."""
    with command_context():
        result = resight.check(data, images=images)
    print_result(result.to_dict(), as_json)
