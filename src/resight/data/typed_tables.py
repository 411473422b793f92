"""Conversion of typed tables, Parquet files and DataFrames, to the cells that a text table yields."""

import numbers
import os
from datetime import date, time, timedelta
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from resight.data.crops import DATAFRAME_SOURCE
from resight.data.table_columns import TEXT_DTYPE, find_column_indices
from resight.errors import DataError, summarize_error

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def read_parquet_cells(path: Path) -> pd.DataFrame:
    """Return the cells of a Parquet file as `read_cells` describes them, with rows numbered from 1.

    Raises:
        DataError: The file is not valid Parquet, its header is invalid, or a column has an unsupported type.
    """
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as parquet_file:
            header = parquet_file.schema_arrow.names
            column_indices = find_column_indices(header, str(path))
            table = parquet_file.read([header[index] for index in column_indices.values()])
    except pa.ArrowException as error:
        raise DataError(f"{path}: not a readable Parquet file ({error}). Write it again.") from error
    columns = {name: table[header[index]] for name, index in column_indices.items()}
    return _build_cells(path, columns, pd.RangeIndex(1, table.num_rows + 1))


def read_dataframe_cells(dataframe: pd.DataFrame) -> pd.DataFrame:
    """Return the cells of `dataframe` as `read_cells` describes them, without modifying it.

    Rows keep their index labels. If the labels are not unique, they are replaced by zero-based positions.

    Raises:
        DataError: The column names are invalid, or a column has an unsupported type.
    """
    column_indices = find_column_indices([str(name) for name in dataframe.columns], str(DATAFRAME_SOURCE))
    row_labels = dataframe.index.to_flat_index()
    if not row_labels.is_unique:
        row_labels = "at position " + pd.RangeIndex(len(dataframe)).astype("str")
    columns = {}
    for name, index in column_indices.items():
        try:
            columns[name] = _convert_series_to_arrow(dataframe.iloc[:, index].set_axis(row_labels).rename(name))
        except (pa.ArrowException, TypeError, UnicodeError) as error:
            raise DataError(
                f"{DATAFRAME_SOURCE}: the column {name!r} cannot be converted ({summarize_error(error)}). "
                "Store UTF-8 text or numbers in it."
            ) from error
    return _build_cells(DATAFRAME_SOURCE, columns, row_labels)


def _convert_series_to_arrow(series: pd.Series) -> pa.ChunkedArray:
    # Arrow's inference is not used on Python objects: it rejects paths and mixed types, and it would accept a mix of
    # naive and timezone-aware datetimes, which is an error in a file.
    if series.dtype.kind in "biufmM" or isinstance(series.dtype, pd.StringDtype | pd.ArrowDtype):
        return pa.chunked_array(pa.array(series, from_pandas=True))
    strings = []
    for row_label, value, is_missing in zip(series.index, series.astype(object), series.isna(), strict=True):
        text = "" if is_missing else _format_value(value)
        if text is None:
            raise DataError(
                f"{DATAFRAME_SOURCE}, row {row_label}: the {series.name} has the unsupported type "
                f"{type(value).__name__}. Store text or a number in it."
            )
        strings.append(text)
    return pa.chunked_array([strings], pa.large_string())


def _format_value(value: Any) -> str | None:
    """Return the text of `value` in a table cell, or None if its type is unsupported."""
    match value:
        case str():
            return value
        case os.PathLike() | bytes():
            return os.fsdecode(value)
        case timedelta() | np.timedelta64():
            return str(pd.Timedelta(value) / pd.Timedelta(seconds=1))
        case float() | np.floating() if value.is_integer():  # 7.0 and 7 are the same name, as in a typed column.
            return str(int(value))
        case numbers.Number() | date() | time() | np.datetime64() | pd.Period() | UUID():
            return str(value)
    return None


def _build_cells(source: Path, columns: dict[str, pa.ChunkedArray], row_labels: pd.Index) -> pd.DataFrame:
    cells = pd.DataFrame({name: _convert_arrow_column(source, name, column) for name, column in columns.items()})
    cells.index = row_labels
    has_value = cells.notna() & (cells != "")
    return cells[has_value.any(axis=1).to_numpy(bool)]


def _convert_arrow_column(source: Path, name: str, column: pa.ChunkedArray) -> pd.Series:
    """Return a numeric or temporal time column as float seconds, and any other column as stripped text."""
    data_type = column.type
    if name == "time" and (pa.types.is_timestamp(data_type) or pa.types.is_duration(data_type)):
        ticks_per_second = _TICKS_PER_SECOND[data_type.unit]
        seconds, remainder_ticks = np.divmod(column.cast(pa.int64()).fill_null(0).to_numpy(), ticks_per_second)
        return pd.Series(np.where(column.is_null().to_numpy(), np.nan, seconds + remainder_ticks / ticks_per_second))
    if name == "time" and (pa.types.is_floating(data_type) or pa.types.is_integer(data_type)):
        return pd.Series(column.cast(pa.float64(), safe=False).to_numpy())
    if pa.types.is_floating(data_type):  # pandas stores integers with missing values as floats with NaN.
        column = pc.if_else(pc.is_nan(column), None, column)
    try:
        return pd.Series(column.cast(pa.string()).fill_null(""), dtype=TEXT_DTYPE).str.strip()
    except pa.ArrowException as error:
        raise DataError(
            f"{source}: the column {name!r} has the unsupported type {data_type}. Store text or numbers in it."
        ) from error
