"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

DataArgument = Annotated[str, Argument(help="A table, a benchmark directory or a directory of images.")]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
WEIGHT_TERMS_HELP = "Published weights carry their data set's terms: research only for Market-1501 and MSMT17."
MODEL_HELP = (
    "A model directory, a Torchreid OSNet checkpoint (.pth or .pt), an .onnx file or hf://OWNER/REPO/FILE. "
    "State a file's preprocessing as 'FILE?KEY=VALUE&...' with the keys height, width, channels, resize, scale, mean "
    f"and std; FastReID's is 'FILE?scale=1'. {WEIGHT_TERMS_HELP}"
)
# A string, because Path would collapse the slashes of a URL.
ModelOption = Annotated[str | None, Option("--model", metavar="MODEL", help=MODEL_HELP)]
VectorsOption = Annotated[Path | None, Option(help="A .npy file with one embedding for each row of DATA.")]
SiteOption = Annotated[str | None, Option(help="The site's name; by default that of DATA's directory.")]
SettingsOption = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override one setting; repeatable.")
]
LabelRecipeOption = Annotated[str, Option(metavar="NAME|FILE", help="For clustering: fast, paper or a TOML file.")]
GroupReportOption = Annotated[
    Path | None, Option(metavar="FILE.html", help="Also write a report with thumbnails of the groups.")
]
GalleryOption = Annotated[Path, Option(metavar="DIR", help="The gallery directory.")]
FalseMatchRateOption = Annotated[
    float, Option(help="The fraction of queries with no true match in the gallery that may still return a match.")
]
FirstFrameOption = Annotated[int, Option(help="The number of the first frame: 0 or 1.")]
RecordingOption = Annotated[str, Option(help="The recording's name. Times are comparable only within one recording.")]
DeviceOption = Annotated[
    str, Option(metavar="NAME", help="auto (CUDA if available, else the CPU), cpu, cuda, cuda:N or mps.")
]
DETECTOR_HELP = "A Hugging Face name, a transformers model directory or an .onnx file."
