"""Reading of the cells of a CSV, TSV or Parquet file as text, and errors that locate a cell."""

import csv
import io
import re
from itertools import islice
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from resight import limits
from resight.data.table_columns import COLUMNS, TEXT_DTYPE, find_column_indices
from resight.data.table_writer import ESCAPED_FORMULA_PATTERN
from resight.data.typed_tables import read_parquet_cells
from resight.errors import DataError, Message, Parameter

_DELIMITERS = ",;\t"
_HEADER_SEARCH_LINES = 50
_HEADER_SEARCH_CHARACTERS = 1_000_000
_MAX_HEADER_LENGTH = 100_000

# The table that contains a cell, or the parameter whose argument is parsed as a single cell.
type CellSource = Path | Parameter


class _Header(NamedTuple):
    line_number: int  # from 1
    delimiter: str
    names: list[str]


def read_cells(path: Path, *, keep_all_columns: bool = False) -> pd.DataFrame:
    """Read the recognized columns of a table file, without its empty rows.

    Args:
        path: A CSV, TSV or Parquet file.
        keep_all_columns: Whether to return the unrecognized columns of a CSV or TSV file too.

    Returns:
        Stripped strings, with "" for an empty cell, indexed by the row numbers that messages report. A typed time
        column that is not text is returned as float seconds.

    Raises:
        DataError: The file is unreadable, too large or malformed, or its header is invalid.
    """
    try:
        limits.check_limit(path, path.stat().st_size, limits.MAX_TABLE_BYTES, "bytes", "split the table")
        if path.suffix.lower() in (".parquet", ".pq"):
            return read_parquet_cells(path)
    except OSError as error:
        raise _create_read_error(path, error) from error
    return _read_delimited_cells(path, keep_all_columns)


def read_named_columns(path: Path, columns: tuple[str, ...]) -> pd.DataFrame:
    """Read `columns` of a CSV or TSV file as `read_cells` does. Without a header, the file has them in that order.

    Raises:
        DataError: The file is unreadable or malformed, or its header lacks one of `columns`.
    """
    text = read_text(path)
    header = _find_header(path, text, columns)
    names = [name.strip().lower() for name in header.names]
    if not set(names) & set(columns) and len(names) == len(columns):
        names = list(columns)
    for column in columns:
        if names.count(column) != 1:
            raise DataError(
                f"{path}, row {header.line_number}: the column {column!r} is missing or appears twice. "
                f"Write the header {','.join(columns)}."
            )
    table = _parse_rows(path, text.split("\n", header.line_number - 1)[-1], header)
    cells = pd.DataFrame({column: table[names.index(column)] for column in columns})
    return cells[(table != "").any(axis=1) & (cells[columns[0]].str.lower() != columns[0])]


def read_text(path: Path) -> str:
    """Return the content of a UTF-8 file, without a byte order mark.

    Raises:
        DataError: The file is unreadable, too large or not UTF-8.
    """
    try:
        limits.check_limit(path, path.stat().st_size, limits.MAX_TABLE_BYTES, "bytes", "split the file")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise _create_read_error(path, error) from error
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(f"{path}, row {line_number}: not UTF-8 text. Save the file as 'CSV UTF-8'.") from error


def raise_cell_error(
    source: CellSource, cells: pd.Series, is_invalid: pd.Series | NDArray, problem: Message
) -> NoReturn:
    """Raise a DataError that names the first invalid cell of a column and counts the invalid cells.

    Args:
        source: The table that contains `cells`, or the parameter that received the only cell.
        cells: The column, named and indexed by row label.
        is_invalid: A boolean mask over `cells`, with at least one true value.
        problem: The predicate of a sentence whose subject is the cell, followed by the remedy.
    """
    invalid_cells = cells[np.asarray(is_invalid, bool)]
    location = t"{source}" if isinstance(source, Parameter) else t"{source}, row {invalid_cells.index[0]}"
    value = str(invalid_cells.iloc[0])
    subject = f"{cells.name} {value!r}" if value else f"the {cells.name}"
    count_suffix = f" ({len(invalid_cells):,} rows have this error.)" if len(invalid_cells) > 1 else ""
    raise DataError(t"{location}: {subject} {problem}{count_suffix}")


def _create_read_error(path: Path, error: OSError) -> DataError:
    return DataError(f"{path}: cannot be read ({error.strerror or error}). Check the file and its permissions.")


def _create_extra_cells_error(path: Path, line_number: int, delimiter: str) -> DataError:
    return DataError(
        f"{path}, row {line_number}: more cells than the header has. Quote each cell that contains {delimiter!r}."
    )


def _translate_parser_error(path: Path, message: str, header: _Header) -> DataError:
    if match := re.search(r"fields in line (\d+)", message):
        return _create_extra_cells_error(path, header.line_number + int(match[1]) - 1, header.delimiter)
    if match := re.search(r"inside string starting at row (\d+)", message):
        line_number = header.line_number + int(match[1])
        return DataError(f"{path}, row {line_number}: a quote is never closed. Close it or remove it.")
    return DataError(f"{path}: not a readable table ({message.strip()}). Save the file as 'CSV UTF-8'.")


def _find_header(path: Path, text: str, columns: tuple[str, ...] = COLUMNS) -> _Header:
    """Return the line and delimiter that yield the most of `columns`, the first of which is required."""
    lines = islice(io.StringIO(text[:_HEADER_SEARCH_CHARACTERS]), _HEADER_SEARCH_LINES)
    candidates = []
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        for delimiter in _DELIMITERS:
            names = next(csv.reader([line[:_MAX_HEADER_LENGTH]], delimiter=delimiter, skipinitialspace=True))
            candidates.append(_Header(line_number, delimiter, names))
    if not candidates:
        raise DataError(f"{path}: the file is empty. Write a header row with {columns[0]!r}, then the data rows.")
    return max(candidates, key=lambda header: _score_header(header, columns))


def _score_header(header: _Header, columns: tuple[str, ...]) -> tuple[bool, int, int, int]:
    names = {name.strip().lower() for name in header.names}
    return columns[0] in names, len(names.intersection(columns)), -header.line_number, len(header.names)


def _add_extra_columns(column_indices: dict[str, int], header: _Header) -> dict[str, int]:
    """Return the indices of all columns in file order. An empty or duplicate name is replaced by "column N"."""
    all_indices = dict(column_indices)
    for index, raw_name in enumerate(header.names):
        if index in column_indices.values():
            continue
        name = raw_name.strip()
        if not name or name in all_indices:
            name = f"column {index + 1}"
        all_indices[name] = index
    return dict(sorted(all_indices.items(), key=lambda item: item[1]))


def _parse_rows(path: Path, body: str, header: _Header) -> pd.DataFrame:
    """Return the stripped cells of `body`, which starts with the header, indexed by line number."""
    # One column more than the header is parsed. It is empty after a trailing delimiter, and otherwise an error.
    overflow_column = len(header.names)
    try:
        table = pd.read_csv(
            io.BytesIO(body.encode()),
            sep=header.delimiter,
            header=None,
            names=range(overflow_column + 1),
            dtype=TEXT_DTYPE,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        raise _translate_parser_error(path, str(error), header) from error
    line_numbers = header.line_number + np.arange(len(table))
    line_count = body.removesuffix("\n").count("\n") + 1
    if line_count > len(table):  # A quoted cell spans several lines.
        newline_counts = sum(table[column].str.count("\n").to_numpy(np.int64) for column in table)
        line_numbers += np.cumsum(newline_counts) - newline_counts
    table = table.set_axis(line_numbers).apply(lambda column: column.str.strip())
    has_overflow = (table[overflow_column] != "").to_numpy(bool)
    if has_overflow.any():
        raise _create_extra_cells_error(path, line_numbers[has_overflow][0], header.delimiter)
    return table


def _read_delimited_cells(path: Path, keep_all_columns: bool) -> pd.DataFrame:
    text = read_text(path)
    header = _find_header(path, text)
    column_indices = find_column_indices(header.names, f"{path}, row {header.line_number}")
    if keep_all_columns:
        column_indices = _add_extra_columns(column_indices, header)
    body = text.split("\n", header.line_number - 1)[-1]
    table = _parse_rows(path, body, header)
    cells = pd.DataFrame({name: table[index] for name, index in column_indices.items()})
    if "'" in body:
        for name in cells.columns.drop("path"):
            cells[name] = cells[name].str.replace(ESCAPED_FORMULA_PATTERN, r"\1", regex=True)
    has_value = (table != "").to_numpy(bool).any(axis=1)
    # Concatenated tables repeat their header.
    is_header = (cells["path"] == cells["path"].iloc[0]).to_numpy(bool)
    return cells[has_value & ~is_header]
