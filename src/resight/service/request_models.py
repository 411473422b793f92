"""The request bodies and query parameters of the HTTP routes. Each field is named after its Python parameter."""

from typing import Any, override

from fastapi import UploadFile
from pydantic import BaseModel, ConfigDict, Field, StrictInt

from resight import limits
from resight.data.images import Upload
from resight.errors import InputError, Parameter
from resight.gallery import DEFAULT_FALSE_MATCH_RATE

_TIME_FORMAT_HELP = "Seconds, or a date and time, which is UTC unless it has an offset."
_MAX_TEXT_LENGTH = 200
_MAX_FILTER_CAMERAS = 200
_MAX_LIST_LENGTH = 10_000
_MAX_THUMBNAILS = 200


def _create_text_field(description: str) -> Any:
    return Field(default="", max_length=_MAX_TEXT_LENGTH, description=description)


class RequestModel(BaseModel):
    """The base of all request models."""

    model_config = ConfigDict(extra="forbid")  # a misspelled filter must not be ignored

    def get_options(self) -> dict[str, Any]:
        """Return the fields other than `images` as keyword arguments, without "", which a blank input sends."""
        return {name: value for name, value in self if name != "images" and value not in ("", None)}


class ImageForm(RequestModel):
    """A multipart form with image files."""

    images: list[UploadFile] = Field(default=[], description="Image files, each of one person.")

    def read_uploads(self, *, required: bool = True) -> list[Upload]:
        """Return the names and contents of `images`, of which there must be at least one if `required`."""
        if required and not self.images:
            raise InputError(t"send at least one file as {Parameter('images')}")
        limits.check_limit("the request", len(self.images), limits.MAX_UPLOAD_IMAGES, "images", "send them in batches")
        return [Upload((image.filename or "image")[-_MAX_TEXT_LENGTH:], image.file.read()) for image in self.images]


class FrameForm(ImageForm):
    """A multipart form with full frames."""

    images: list[UploadFile] = Field(default=[], description="Image files, each of a full frame.")


class ImageMetadataForm(ImageForm):
    """Image files and the metadata that they share."""

    camera: str = _create_text_field("The camera of the images.")
    time: str = _create_text_field(f"The time of the images, on that camera's clock. {_TIME_FORMAT_HELP}")
    recording: str = _create_text_field("The recording of the images, if the gallery has recordings.")
    site: str = _create_text_field("The site of the images, if the model has several.")


class EntryFilter(RequestModel):
    """Restrictions on the cameras and times of entries."""

    in_cameras: list[str] = Field(
        default=[], max_length=_MAX_FILTER_CAMERAS, description="Only entries of these cameras."
    )
    after: str = _create_text_field(f"Only entries at or after this time. {_TIME_FORMAT_HELP}")
    before: str = _create_text_field(f"Only entries before this time. {_TIME_FORMAT_HELP}")


class SearchForm(EntryFilter, ImageMetadataForm):
    """The queries and options of a search."""

    entries: list[str] = Field(
        default=[], max_length=limits.MAX_UPLOAD_IMAGES, description="Ids of gallery entries to use as queries."
    )
    top: int = Field(default=10, description="The maximum number of results per query.")
    group_by_person: bool = Field(default=False, description="Return one hit per person, so that `top` counts people.")
    corrected_clocks: bool = Field(
        default=False, description="Compare `after` and `before` with `corrected_time` instead of `time`."
    )
    false_match_rate: float = Field(
        default=DEFAULT_FALSE_MATCH_RATE,
        description="The fraction of queries for absent people that may return a match.",
    )


class PeopleQuery(EntryFilter):
    """The filters and the page of a list of people."""

    site: str | None = Field(default=None, description="Only entries of this site.")
    recording: str | None = Field(
        default=None, description='Only entries of this recording. "" selects those with none.'
    )
    offset: int = Field(default=0, description="The number of people to skip.")
    limit: int = Field(default=100, description="The maximum number of people, up to 1,000.")

    @override
    def get_options(self) -> dict[str, Any]:
        return super().get_options() | {"site": self.site, "recording": self.recording}


class ReviewQuery(RequestModel):
    """The size of a review."""

    limit: int = Field(default=20, description="The maximum length of each list.")


class ThumbnailRequest(RequestModel):
    """The entries whose thumbnails to return."""

    entries: list[str] = Field(max_length=_MAX_THUMBNAILS, description=f"Up to {_MAX_THUMBNAILS} entry ids.")


class MergeRequest(RequestModel):
    """The people to merge."""

    people: list[StrictInt] = Field(max_length=_MAX_LIST_LENGTH, description="Two or more person ids.")


class ConfirmRequest(RequestModel):
    """The person to confirm."""

    person: StrictInt = Field(description="A person's id.")


class SplitRequest(RequestModel):
    """The tracks that become a new person."""

    person: StrictInt = Field(description="The id of the person to split.")
    tracks: list[str] = Field(max_length=_MAX_LIST_LENGTH, description="Ids of some of that person's tracks.")


class DeleteRequest(RequestModel):
    """The entries to delete: exactly one of `paths`, `before` and `person`."""

    paths: list[str] = Field(
        default=[], max_length=_MAX_LIST_LENGTH, description="Entry paths, as a search returns them."
    )
    before: str | float | None = Field(default=None, description=f"All entries before this time. {_TIME_FORMAT_HELP}")
    person: StrictInt | None = Field(default=None, description="All entries of the person with this id.")
    dry_run: bool = Field(default=False, description="Return the selection without deleting it.")
    expected_count: int | None = Field(
        default=None, description="Delete only if this many entries are selected, such as the number in a dry run."
    )
