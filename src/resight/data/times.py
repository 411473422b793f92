"""Parsing of time columns and time arguments to float seconds."""

import logging
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from resight.data.dates import parse_datetimes
from resight.data.table_columns import TEXT_DTYPE
from resight.data.table_reader import CellSource, raise_cell_error
from resight.errors import Parameter, ParameterError

logger = logging.getLogger(__name__)

_EXPONENT_PATTERN = r"(?:[eE][+-]?\d+)?"
_FLOAT_PATTERN = rf"[+-]?(?:\d+\.?\d*|\.\d+){_EXPONENT_PATTERN}"
_DECIMAL_POINT_PATTERN = rf"{_FLOAT_PATTERN}|[+-]?[1-9]\d{{0,2}}(?:,\d{{3}})+(?:\.\d*)?"
_DECIMAL_COMMA_PATTERN = rf"[+-]?(?:\d+,?\d*|,\d+){_EXPONENT_PATTERN}|[+-]?[1-9]\d{{0,2}}(?:\.\d{{3}})+(?:,\d*)?"
_GROUP_SEPARATOR_PATTERN = "(\\d)[ '\u2019\u00a0\u202f](\\d{3})"
_MAX_SECONDS = 1e11  # As Unix time, the year 5138 in seconds but only 1973 in milliseconds.
_SERIAL_DATE_RANGE = (40_000, 55_000)  # 2009 to 2050 as spreadsheet serial dates, which count days from 1900.
_MAX_SERIAL_DATE_SPAN = 366
_NOT_FINITE_PROBLEM = "is not finite. Specify seconds, or omit the value."


def read_times(source: CellSource, cells: pd.Series) -> NDArray:
    """Parse a time column that contains either only numbers or only dates.

    Args:
        source: The input that messages name.
        cells: N floats, or N strings with "" for an empty cell, indexed by row label.

    Returns:
        (N,) float64 seconds, NaN for an empty cell.

    Raises:
        DataError: A cell is invalid, ambiguous, not finite or too large to be seconds.
    """
    if pd.api.types.is_float_dtype(cells):
        seconds = cells.to_numpy(np.float64)
    else:
        seconds = np.full(len(cells), np.nan)
        has_value = (cells != "").to_numpy(bool)
        if has_value.any():
            seconds[has_value] = _parse_strings(source, cells[has_value])
    if np.isinf(seconds).any():
        raise_cell_error(source, cells, np.isinf(seconds), _NOT_FINITE_PROBLEM)
    is_too_large = np.abs(seconds) >= _MAX_SECONDS
    if is_too_large.any():
        problem = "is too large to be seconds. If the unit is milliseconds, divide by 1000."
        raise_cell_error(source, cells, is_too_large, problem)
    _warn_if_serial_dates(source, seconds[~np.isnan(seconds)])
    return seconds


def has_times_of_day(cells: pd.Series) -> bool:
    """Return whether `cells`, a column that `read_times` accepts, contains times of day without dates."""
    if pd.api.types.is_float_dtype(cells):
        return False
    # Either every value has a date or none does, so one value determines the result.
    return bool(cells[cells != ""].iloc[:1].str.match(r"[Tt]?\d{1,2}:").any())


def parse_time(value: str | float | datetime, parameter: str) -> float:
    """Return `value`, in any format that a time column accepts, as seconds.

    Args:
        value: Seconds, or a date and time.
        parameter: The name of the Python parameter that received `value`, for messages.

    Raises:
        InputError: `value` is empty or invalid.
    """
    text = str(value).strip()
    if not text:
        raise ParameterError(parameter, value, expected="seconds, or a date and time")
    return float(read_times(Parameter(parameter), pd.Series([text], dtype=TEXT_DTYPE, name="time"))[0])


def _warn_if_serial_dates(source: CellSource, seconds: NDArray) -> None:
    """A spreadsheet saves an unformatted date as a count of days. Seconds can have the same values, so only warn."""
    min_serial_date, max_serial_date = _SERIAL_DATE_RANGE
    if not len(seconds) or seconds.min() < min_serial_date or seconds.max() > max_serial_date:
        return
    if np.ptp(seconds) <= _MAX_SERIAL_DATE_SPAN and (seconds != seconds.round(3)).any():
        logger.warning(
            "%s: times such as %s are read as seconds, but resemble spreadsheet serial dates (a count of days). "
            "If they are, format the column as date and time and save the table again.",
            source,
            seconds[0],
        )


def _parse_strings(source: CellSource, cells: pd.Series) -> NDArray:
    if cells.str.fullmatch(_FLOAT_PATTERN).all():
        return _cast_to_floats(cells)
    is_not_finite = cells.str.fullmatch(r"[+-]?(?:nan|inf|infinity)", case=False)
    if is_not_finite.any():
        raise_cell_error(source, cells, is_not_finite, _NOT_FINITE_PROBLEM)
    numbers = cells.str.replace("\u2212", "-", regex=False)
    for _ in range(2):  # Adjacent matches overlap by one digit, so one pass removes only alternate separators.
        numbers = numbers.str.replace(_GROUP_SEPARATOR_PATTERN, r"\1\2", regex=True)
    matches_point_format = numbers.str.fullmatch(f"(?:{_DECIMAL_POINT_PATTERN})")
    matches_comma_format = numbers.str.fullmatch(f"(?:{_DECIMAL_COMMA_PATTERN})")
    is_number = matches_point_format | matches_comma_format
    if not is_number.all():
        seconds = parse_datetimes(source, cells[~is_number])
        if is_number.any():
            is_minority = is_number if is_number.mean() < 0.5 else ~is_number
            problem = "mixes numbers and dates in one column. Use one type in every row."
            raise_cell_error(source, cells, is_minority, problem)
        return seconds

    has_point = numbers.str.contains(".", regex=False)
    has_comma = numbers.str.contains(",", regex=False)
    # 1,234 is parsed as 1234 only if a cell with two separators proves that digits are grouped.
    has_digit_groups = numbers.str.contains(r"[.,].*[.,]").any()
    if matches_point_format.all() and (has_digit_groups or not has_comma.any()):
        return _cast_to_floats(numbers.str.replace(",", "", regex=False))
    if matches_comma_format.all() and not matches_point_format.all() and (has_digit_groups or not has_point.any()):
        return _cast_to_floats(numbers.str.replace(".", "", regex=False).str.replace(",", ".", regex=False))
    hint = "Write every time with a decimal point and no thousands separator."
    raise_cell_error(source, cells, has_comma, f"is ambiguous: its comma may separate decimals or thousands. {hint}")


def _cast_to_floats(strings: pd.Series) -> NDArray:
    return np.asarray(pa.array(strings).cast(pa.float64()))
