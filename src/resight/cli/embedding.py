"""The `embed` and `export` commands."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import resight
from resight.cli.console import command_context, print_result
from resight.cli.options import MODEL_HELP, DataArgument, DeviceOption, JsonOption

app = Typer()


@app.command(epilog="Example: resight embed site/crops.csv --model model --out vectors.npy")
def embed(
    data: DataArgument,
    model: Annotated[str, Option("--model", metavar="MODEL", help=MODEL_HELP)],
    out: Annotated[Path, Option(help="The .npy file to write.")],
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Write one unit-length embedding for each row of DATA, in its order."""
    with command_context():
        crop_count, embedding_dim = resight.embed(data, model, out, device=device).shape
    print_result({"out": str(out), "crops": crop_count, "dimensions": embedding_dim}, as_json)


@app.command(epilog="Example: resight export model --out resight.onnx --for boxmot")
def export(
    model: Annotated[str, Argument(help=MODEL_HELP)],
    out: Annotated[Path, Option(help="The .onnx file to write.")],
    target: Annotated[
        str | None,
        Option(
            "--for",
            metavar="TRACKER",
            help="Match the input of boxmot, deepstream or ultralytics, and write its configuration file, if any.",
        ),
    ] = None,
    int8: Annotated[bool, Option("--int8", help="Quantize, for speed on a CPU. Requires --data.")] = False,
    data: Annotated[str | None, Option(help="Crops for the parity check and for --int8 calibration.")] = None,
    device: Annotated[
        str,
        Option(
            metavar="NAME",
            help="For the model in the parity check: auto (the CPU), cpu, cuda, cuda:N or mps. "
            "The ONNX file runs on the CPU.",
        ),
    ] = "auto",
    as_json: JsonOption = False,
) -> None:
    """Write an ONNX file, if its embeddings match the model's."""
    with command_context():
        result = resight.export(model, out, target=target, int8=int8, data=data, device=device)
    print_result(result.to_dict(), as_json)
