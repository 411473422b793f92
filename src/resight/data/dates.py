"""Parsing of dates and times of day, in common formats, to seconds since the Unix epoch."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from resight.data.table_reader import CellSource, raise_cell_error

# A column has many distinct times of day but few distinct dates and zones. The time of day is therefore parsed by
# vectorized operations, and only the distinct dates and zones are parsed in Python.
_DATETIME_PATTERN = (
    r"(?i)^(?P<date>[^:]*?)(?:(?:^|T|[\s,_]+(?:at )?)"
    r"(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"[\s\p{Zs}]*(?:(?P<meridiem>[ap])\.?m\.?)?\s*(?P<zone>[^\s\d].*)?)?$"
)
_COMPACT_DATETIME_PATTERN = r"^(\d{4})(\d\d)(\d\d)[T_ -](\d\d)(\d\d)(\d\d)"
_ZONE_PATTERN = re.compile(r"(?:Z|UTC|GMT)?\s*(?:([+-])([01]?\d)(?::?([0-5]\d))?)?(?: UTC)?", re.IGNORECASE)
_WEEKDAY_OR_ORDINAL_PATTERN = re.compile(
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th)\b", re.IGNORECASE
)
_UNAMBIGUOUS_DATE_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%Y %b %d")
_EXAMPLE_DATETIME = "2024-03-15 14:30:05"


def parse_datetimes(source: CellSource, cells: pd.Series) -> NDArray:
    """Parse a column of dates and times. A value with no zone is UTC, and one with no date counts from midnight.

    Args:
        source: The input that messages name.
        cells: N non-empty strings, indexed by row label.

    Returns:
        (N,) float64 seconds since the Unix epoch.

    Raises:
        DataError: A cell is invalid or ambiguous, or only some cells have a date or a zone.
    """
    strings = pc.replace_substring_regex(pa.array(cells), _COMPACT_DATETIME_PATTERN, r"\1-\2-\3 \4:\5:\6")
    matches = pc.extract_regex(strings, _DATETIME_PATTERN)
    fields = {field.name: pc.struct_field(matches, field.name).fill_null("") for field in matches.type}
    has_field = {name: np.asarray(pc.not_equal(values, "")) for name, values in fields.items()}

    date_codes, dates = pd.factorize(fields["date"].to_pandas())
    day_first_seconds = np.array([_parse_date(date, day_first=True) for date in dates])[date_codes]
    month_first_seconds = np.array([_parse_date(date, day_first=False) for date in dates])[date_codes]
    time_of_day_seconds = _parse_times_of_day(fields)
    has_invalid_date = np.isnan(day_first_seconds) & np.isnan(month_first_seconds)
    is_invalid = np.asarray(matches.is_null()) | np.isnan(time_of_day_seconds) | has_invalid_date
    if is_invalid.any():
        hint = f"Use a format such as 12.5 or {_EXAMPLE_DATETIME}, or omit the value."
        raise_cell_error(source, cells, is_invalid, f"is neither seconds nor a date and time. {hint}")
    _validate_fields(source, cells, has_field)

    zone_codes, zones = pd.factorize(fields["zone"].to_pandas())
    utc_offsets = np.array([_parse_utc_offset(zone) for zone in zones])[zone_codes]
    if np.isnan(utc_offsets).any():
        raise_cell_error(
            source, cells, np.isnan(utc_offsets), "has an unknown time zone. Use an offset such as +01:00."
        )
    date_seconds = _select_date_order(source, cells, day_first_seconds, month_first_seconds)
    return date_seconds - utc_offsets + time_of_day_seconds


def _validate_fields(source: CellSource, cells: pd.Series, has_field: dict[str, NDArray]) -> None:
    is_ambiguous = ~has_field["date"] & ~has_field["second"] & ~has_field["meridiem"]
    if is_ambiguous.any():
        problem = "may start with hours or minutes. Use a format such as 14:30:05, or seconds."
        raise_cell_error(source, cells, is_ambiguous, problem)
    for field_name, description in (("date", "date"), ("zone", "time zone")):
        is_present = has_field[field_name]
        if is_present.any() and not is_present.all():
            problem = f"has no {description}, but other rows do. Specify it in every row."
            raise_cell_error(source, cells, ~is_present, problem)


def _select_date_order(
    source: CellSource, cells: pd.Series, day_first_seconds: NDArray, month_first_seconds: NDArray
) -> NDArray:
    """Return the interpretation that is valid in every row. One date such as 15/03/2024 determines the order."""
    candidates = [seconds for seconds in (day_first_seconds, month_first_seconds) if not np.isnan(seconds).any()]
    hint = f"Write the year first, as in {_EXAMPLE_DATETIME}."
    if not candidates:
        problem = f"has the month first, but other rows have the day first. {hint}"
        raise_cell_error(source, cells, np.isnan(day_first_seconds), problem)
    is_ambiguous = candidates[0] != candidates[-1]
    if is_ambiguous.any():
        raise_cell_error(source, cells, is_ambiguous, f"is ambiguous: the day or the month may be first. {hint}")
    return candidates[0]


def _parse_date(date: str, *, day_first: bool) -> float:
    """Return the Unix time of midnight UTC on `date`: 0 if `date` is empty, and NaN if it is invalid."""
    if not date:
        return 0.0
    date_formats = list(_UNAMBIGUOUS_DATE_FORMATS)
    # By convention, dot-separated dates have the day first.
    day_month_format = "%d %m" if day_first or "." in date else "%m %d"
    date_formats.append(f"{day_month_format} %Y")
    if "-" not in date:  # 24-03-15 could also start with the year.
        date_formats.append(f"{day_month_format} %y")
    normalized_date = " ".join(re.findall(r"[^\s,./-]+", _WEEKDAY_OR_ORDINAL_PATTERN.sub("", date)))
    for date_format in date_formats:
        with suppress(ValueError):
            return datetime.strptime(normalized_date, date_format).replace(tzinfo=UTC).timestamp()
    return np.nan


def _parse_times_of_day(fields: dict[str, pa.Array]) -> NDArray:
    """Return seconds since midnight, with NaN where the hour, minute or second is out of range."""

    def parse_field(name: str) -> NDArray:
        digits = pc.replace_substring(pc.utf8_lpad(fields[name], 1, "0"), ",", ".")
        return np.asarray(digits.cast(pa.float64()))

    hours = parse_field("hour")
    minutes = parse_field("minute")
    seconds = parse_field("second")
    meridiem = pc.utf8_lower(fields["meridiem"])
    is_twelve_hour = np.asarray(pc.not_equal(meridiem, ""))
    meridiem_hours = np.where(np.asarray(pc.equal(meridiem, "p")), 12, 0)
    is_valid = (hours <= np.where(is_twelve_hour, 12, 24)) & (minutes < 60) & (seconds < 61)
    hours = np.where(is_twelve_hour, hours % 12 + meridiem_hours, hours)
    return np.where(is_valid, hours * 3600 + minutes * 60 + seconds, np.nan)


def _parse_utc_offset(zone: str) -> float:
    """Return the offset of `zone` in seconds, or NaN if it is unsupported."""
    # Abbreviations are rejected because they are not unique: CST and IST each name three zones.
    match = _ZONE_PATTERN.fullmatch(zone)
    if not match:
        return np.nan
    sign, hours, minutes = match.groups("0")
    offset_seconds = int(hours) * 3600 + int(minutes) * 60
    return -offset_seconds if sign == "-" else offset_seconds
