"""The MODEL argument: a path or an hf:// URL, with a site or preprocessing in a query string. Does not import torch."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import parse_qsl

from pydantic import BeforeValidator, Field, PositiveFloat, ValidationError

from resight.config.base import BaseConfig
from resight.errors import InputError, StorageError, summarize_error
from resight.models.format import IMAGENET_MEAN, IMAGENET_STD

# One slash is accepted, because pathlib collapses the two.
_HUB_PREFIX_PATTERN = re.compile(r"hf:[/\\]+")
_HUB_PATH_PATTERN = re.compile(r"(?P<repo_id>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?/(?P<filename>.+)")
_SITE_PREFIX = "site="  # the rest of the query string is the name, without any escapes
_CHECKPOINT_SUFFIXES = (".pt", ".pth")
TORCHREID_PREPROCESSING = {
    "height": 256,
    "width": 128,
    "channels": "RGB",
    "resize": "bilinear",
    "scale": 255,
    "mean": list(IMAGENET_MEAN),
    "std": list(IMAGENET_STD),
}


def _split_channel_values(text: str) -> list[str]:
    values = text.split(",")
    if len(values) not in (1, 3):
        raise ValueError("expected one number, or three separated by commas")
    return values * 3 if len(values) == 1 else values


class _PreprocessingQuery(BaseConfig):
    height: int | None = Field(default=None, ge=16, le=1024)
    width: int | None = Field(default=None, ge=16, le=1024)
    channels: Annotated[Literal["RGB", "BGR"], BeforeValidator(str.upper)] | None = None
    resize: Literal["bilinear", "bicubic"] | None = None
    scale: PositiveFloat | None = None
    mean: Annotated[list[float], BeforeValidator(_split_channel_values)] | None = None
    std: Annotated[list[PositiveFloat], BeforeValidator(_split_channel_values)] | None = None


class ModelReference(NamedTuple):
    """A resolved MODEL argument.

    Attributes:
        path: The local file or directory.
        preprocessing: The values that the query string overrides, with the keys of `TORCHREID_PREPROCESSING`.
        site: The site that the query string selects in a model directory.
    """

    path: Path
    preprocessing: dict[str, Any]
    site: str | None = None

    @property
    def is_onnx(self) -> bool:
        """Whether `path` names an ONNX file."""
        return self.path.suffix.lower() == ".onnx" and not self.path.is_dir()

    @property
    def is_checkpoint(self) -> bool:
        """Whether `path` names a torch checkpoint. Torchreid checkpoints have names such as model.pth.tar-60."""
        has_suffix = any(suffix.lower() in _CHECKPOINT_SUFFIXES for suffix in self.path.suffixes)
        return has_suffix and not self.is_onnx and not self.path.is_dir()


def _split_query(model: str | Path) -> tuple[str, str]:
    location, separator, query = str(model).rpartition("?")
    if not separator or Path(model).exists():
        return str(model), ""
    return location, query


def _parse_preprocessing(model: str | Path, query: str) -> dict[str, Any]:
    try:
        options = _PreprocessingQuery.model_validate(dict(parse_qsl(query, keep_blank_values=True)))
    except ValidationError as error:
        details = error.errors()[0]
        reason = "unknown key" if details["type"] == "extra_forbidden" else details["msg"]
        raise InputError(
            f"{model}: the preprocessing option '{details['loc'][0]}' is invalid ({reason}); "
            f"write FILE?KEY=VALUE&KEY=VALUE with the keys {', '.join(TORCHREID_PREPROCESSING)}"
        ) from error
    preprocessing = options.model_dump(exclude_none=True)
    if options.scale not in (None, 255):  # ImageNet's statistics apply only to values from 0 to 1
        return {"mean": [0.0] * 3, "std": [1.0] * 3} | preprocessing
    return preprocessing


def _download_hub_file(url: str) -> Path:
    match = _HUB_PATH_PATTERN.fullmatch(_HUB_PREFIX_PATTERN.sub("", url, count=1).replace("\\", "/"))
    if match is None:
        raise InputError(f"{url} does not name a file; write hf://OWNER/REPO/FILE")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repo_id=match["repo_id"], filename=match["filename"], revision=match["revision"]))
    except Exception as error:  # the hub client and its HTTP library share no exception class
        raise StorageError(
            f"{url} cannot be downloaded and is not cached ({summarize_error(error)}); "
            "check the name and the connection, or give a local file"
        ) from error


def get_local_path(model: str | Path) -> Path:
    """Return `model` without its query string. Nothing is downloaded, so the path of a URL does not exist."""
    return Path(_split_query(model)[0])


def resolve_model_reference(model: str | Path | ModelReference) -> ModelReference:
    """Parse `model` and, for an hf:// URL, download the file unless it is cached.

    Raises:
        InputError: The URL or the query string is invalid.
        StorageError: The download failed, or the checkpoint or ONNX file does not exist.
    """
    if isinstance(model, ModelReference):
        return model
    location, query = _split_query(model)
    if query.startswith(_SITE_PREFIX) and Path(location).is_dir():
        return ModelReference(Path(location), {}, site=query.removeprefix(_SITE_PREFIX))
    preprocessing = _parse_preprocessing(model, query)
    path = _download_hub_file(location) if _HUB_PREFIX_PATTERN.match(location) else Path(location)
    reference = ModelReference(path, preprocessing)
    if reference.is_onnx or reference.is_checkpoint:
        if not path.exists():
            raise StorageError(f"{path} cannot be loaded, because it does not exist; correct the path")
    elif preprocessing:
        raise InputError(f"{model}: only a .onnx, .pth or .pt file takes preprocessing options; omit '?{query}'")
    return reference
