"""The query parameters and the response body of the visit statistics route."""

from pydantic import Field, Json

from resight.service.request_models import RequestModel
from resight.service.response_models import ResponseModel


class VisitsQuery(RequestModel):
    """The options of the visit statistics."""

    visit_timeout: float | None = Field(
        default=None, description="A longer absence from a camera, in seconds, ends a visit. By default, 60."
    )
    session_timeout: float | None = Field(
        default=None, description="A longer absence from all cameras, in seconds, ends a session. By default, 1,800."
    )
    clock_offsets: Json[dict[str, float]] | None = Field(
        default=None, description='The seconds by which cameras\' clocks are ahead, as JSON: `{"hall": 3600}`.'
    )


class Durations(ResponseModel):
    """Statistics of durations, in seconds."""

    count: int = Field(description="The number of durations. If it is 0, the other fields are null.")
    mean_s: float | None = Field(description="The mean.")
    median_s: float | None = Field(description="The median.")
    p90_s: float | None = Field(description="The 90th percentile.")
    max_s: float | None = Field(description="The maximum.")


class SiteVisitors(ResponseModel):
    """A count of people within one site."""

    site: str = Field(description="The site.")
    unique_visitors: int = Field(description="The number of people.")


class CameraVisits(SiteVisitors):
    """The visits to one camera."""

    camera: str = Field(description='The camera, or "" if it is unknown.')
    visits: int = Field(description="The number of visits.")
    entries: int = Field(description="The number of sessions that start at this camera.")
    exits: int = Field(description="The number of sessions that end at this camera.")
    peak_occupancy: int | None = Field(description="The largest number of people in view at one time.")
    duration: Durations = Field(description="The dwell times.")


class Route(SiteVisitors):
    """The transitions from one camera to another."""

    source: str = Field(description="The camera that people left.")
    target: str = Field(description="The camera that saw them next.")
    transitions: int = Field(description="The number of transitions.")
    overlapping: int = Field(description="The number in which both cameras saw the person at once.")
    transit: Durations = Field(description="The transit times.")


class Occupancy(SiteVisitors):
    """The number of people over time in one recording."""

    recording: str = Field(description='The recording, or "" if it is unknown.')
    has_dates: bool = Field(description="Whether the times are Unix timestamps.")
    start: float = Field(description="The earliest time.")
    end: float = Field(description="The latest time.")
    bin_start: float = Field(description="The start of the first bin.")
    bin_s: float = Field(description="The width of a bin, in seconds.")
    on_site: list[int] = Field(description="The peak count of each bin, including people between cameras.")
    in_view: list[int] = Field(description="The peak count of each bin, of people in view of a camera.")


class Day(ResponseModel):
    """The sessions that start on one UTC day."""

    date: str = Field(description="The date, as YYYY-MM-DD.")
    unique_visitors: int = Field(description="The number of people.")
    new_visitors: int = Field(description="The number of people who were not seen earlier.")
    sessions: int = Field(description="The number of sessions.")


class VisitsResponse(ResponseModel):
    unique_visitors: int = Field(description="The number of people.")
    returning_visitors: int = Field(description="The number of people with several sessions.")
    visits: int = Field(description="The number of visits: one person's continuous presence at one camera.")
    sessions: int = Field(description="The number of sessions: one person's continuous presence at the site.")
    peak_occupancy: int | None = Field(description="The largest number of people on site at one time.")
    visit_duration: Durations = Field(description="The durations of the visits.")
    session_duration: Durations = Field(description="The durations of the sessions.")
    cameras: list[CameraVisits] = Field(description="The statistics of each camera.")
    routes: list[Route] = Field(description="The routes, most used first.")
    occupancy: list[Occupancy] = Field(description="One time series per site and recording.")
    days: list[Day] = Field(description="The days, if the times have dates.")
    notes: list[str] = Field(description="Warnings.")
