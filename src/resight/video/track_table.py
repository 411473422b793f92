"""Parsing a delimited track file into columns, before classes and box formats are interpreted."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from resight.data.table_columns import TEXT_DTYPE
from resight.data.table_reader import raise_cell_error, read_text
from resight.errors import DataError, summarize_error
from resight.video.box_formats import BoxFormat
from resight.video.boxes import BOX_COLUMNS, TRACK_COLUMNS

FORMAT_HINT = "Give rows of frame,id,left,top,width,height."
UNTRACKED_ID = -1

_BOX_PREFIX = r"(?:bb_?|b?box_?)?"
# For each column, patterns in order of preference.
_HEADER_PATTERNS = {
    "frame": [r"frame_?(?:id|idx|index|no|nr|num|number)?", r"(?!.*(?:width|height|rate|time))\w*frame\w*"],
    "track": [r"track(?:er|ing|let)?_?(?:id|idx|index|no|num|number)?", r"(?:object|obj|target|person)?_?id|identity"],
    "left": [_BOX_PREFIX + r"(?:left|x_?1|x_?min|min_?x|xtl)", _BOX_PREFIX + "x"],
    "top": [_BOX_PREFIX + r"(?:top|y_?1|y_?min|min_?y|ytl)", _BOX_PREFIX + "y"],
    "width": [_BOX_PREFIX + r"(?:width|w)"],
    "height": [_BOX_PREFIX + r"(?:height|h)"],
    "right": [_BOX_PREFIX + r"(?:right|x_?2|x_?max|max_?x|xbr)"],
    "bottom": [_BOX_PREFIX + r"(?:bottom|y_?2|y_?max|max_?y|ybr)"],
    "center_x": [_BOX_PREFIX + r"(?:c_?x|x_?c|x_?cent(?:er|re)|cent(?:er|re)_?x)"],
    "center_y": [_BOX_PREFIX + r"(?:c_?y|y_?c|y_?cent(?:er|re)|cent(?:er|re)_?y)"],
}
_FORMAT_COLUMNS: dict[BoxFormat, list[str]] = {
    "xyxy": ["left", "top", "right", "bottom"],
    "xywh": BOX_COLUMNS,
    "cxcywh": ["center_x", "center_y", "width", "height"],
}
_ZERO_BASED_CORNER_NAMES = {"x0": "left", "y0": "top", "x1": "right", "y1": "bottom"}
_MIN_HEADER_MATCHES = 3  # with fewer, the line is a title or is in another language
_MISSING_ID_CELLS = ("", "none", "nan", "null")
_NUMBER_PATTERN = re.compile(r"[+-]?[\d.,]*\d[\d.]*(?:[eE][+-]?\d+)?")
_MAX_PREAMBLE_LINES = 50


@dataclass(frozen=True, kw_only=True)
class TrackTable:
    """The content of a track file. The index of both tables locates a row in error messages.

    Attributes:
        path: The file or directory.
        boxes: `TRACK_COLUMNS`. The four box columns hold the file's values, in `box_format`.
        extra_cells: The other columns as text, labeled with their 1-based column numbers.
        column_names: The normalized header cells by column number; empty without a header.
        box_format: The format that the header states, if any.
        has_mot_layout: Whether the first six columns are in MOTChallenge's order.
    """

    path: Path
    boxes: pd.DataFrame
    extra_cells: pd.DataFrame
    column_names: dict[int, str]
    box_format: BoxFormat | None
    has_mot_layout: bool


def parse_numbers(cells: pd.Series) -> pd.Series:
    """Return text `cells` as floats, with NaN for a cell that is not a number. A comma is a decimal separator."""
    cells = cells.str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-")
    is_number = cells.str.fullmatch(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
    return cells.where(is_number, "nan").astype("float64[pyarrow]").astype(float)


def parse_box_cells(path: Path, cells: pd.DataFrame) -> pd.DataFrame:
    """Convert text `TRACK_COLUMNS` to numbers, and raise DataError for the first invalid cell."""
    boxes = cells.apply(parse_numbers)
    for name in TRACK_COLUMNS:
        is_invalid = ~(boxes[name].abs() < 2**53)
        expected = "a number"
        if name not in BOX_COLUMNS:
            is_invalid |= boxes[name] % 1 != 0
            expected = "an integer"
        if is_invalid.any():
            raise_cell_error(path, cells[name], is_invalid, f"is not {expected}. {FORMAT_HINT}")
    return boxes.astype({"frame": int, "track": int})


def _split_line(line: str, delimiter: str) -> list[str]:
    if delimiter == r"\s+":
        line = " ".join(line.split())
        delimiter = " "
    return [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))]


def _detect_preamble_and_delimiter(path: Path, text: str) -> tuple[list[str], str]:
    """Return the lines above the first mostly numeric line, and that line's delimiter."""
    lines = text[:1_000_000].split("\n")[:_MAX_PREAMBLE_LINES]
    for line_index, line in enumerate(lines):
        # A comma before a space is a delimiter; between two digits it may be a decimal comma.
        for delimiter in (";", "\t", ",", "|") if ", " in line else (";", "\t", "|", r"\s+", ","):
            cells = _split_line(line, delimiter)
            number_count = sum(bool(_NUMBER_PATTERN.fullmatch(cell)) for cell in cells)
            if len(cells) >= len(TRACK_COLUMNS) and number_count >= len(TRACK_COLUMNS) - 2:
                return lines[:line_index], delimiter
    raise DataError(f"{path}: the file contains no boxes. {FORMAT_HINT}")


def _read_cells(path: Path) -> tuple[pd.DataFrame, list[str]]:
    """Return the stripped cells by line number and 1-based column number, and the most probable header's cells."""
    text = read_text(path)
    preamble, delimiter = _detect_preamble_and_delimiter(path, text)
    try:
        cells = pd.read_csv(
            io.StringIO(text.split("\n", len(preamble))[-1]),
            sep=delimiter,
            header=None,
            dtype=TEXT_DTYPE,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise DataError(f"{path}: the rows differ in length ({summarize_error(error)}). {FORMAT_HINT}") from error
    cells.index += len(preamble) + 1
    cells.columns += 1
    cells = cells.apply(lambda column: column.str.strip())
    # A title may precede the header, and a row of units may follow it.
    candidates = [_split_line(line.lstrip("# "), delimiter)[: cells.shape[1]] for line in reversed(preamble)]
    header = max(candidates, key=lambda names: len(_match_header(_normalize_header(names))), default=[])
    is_data = (cells != "").any(axis=1)
    if len(header) >= len(TRACK_COLUMNS) and any(header):  # concatenated files repeat the header
        is_data &= (cells.iloc[:, 1 : len(header)] != header[1:]).any(axis=1)
    return cells[is_data], header


def _normalize_header(header: list[str]) -> dict[int, str]:
    names = [re.sub(r"\W+", "_", cell.lower()).strip("_") for cell in header]
    names = [re.sub(r"_(?:px|pixels?)$", "", name) for name in names]
    if set(_ZERO_BASED_CORNER_NAMES) <= set(names):
        names = [_ZERO_BASED_CORNER_NAMES.get(name, name) for name in names]
    return dict(enumerate(names, 1))


def _match_header(column_names: dict[int, str]) -> dict[str, int]:
    """Return the column number for each key of `_HEADER_PATTERNS` that the header has."""
    column_numbers: dict[str, int] = {}
    for key, patterns in _HEADER_PATTERNS.items():
        for pattern in patterns:
            for number, name in column_names.items():
                if re.fullmatch(pattern, name):
                    column_numbers.setdefault(key, number)
    return column_numbers


def _find_frame_column(cells: pd.DataFrame, column_names: dict[int, str], column_numbers: dict[str, int]) -> int | None:
    """In supervision's CSV the user names the frame column: it is the only other non-decreasing integer column."""
    candidates = []
    for number, name in column_names.items():
        if name and number not in column_numbers.values() and not re.search("class|conf|score|time|sec", name):
            values = parse_numbers(cells[number])
            if (values % 1 == 0).all() and values.is_monotonic_increasing and values.nunique() > 1:
                candidates.append(number)
    return candidates[0] if len(candidates) == 1 else None


def read_track_table(path: Path) -> TrackTable:
    """Parse a track file, whose columns are named by a header or are in MOTChallenge's order.

    Raises:
        DataError: The file is unreadable, a required column is missing, or one of its cells is invalid.
    """
    cells, header = _read_cells(path)
    column_names = _normalize_header(header)
    column_numbers = _match_header(column_names)
    mot_numbers = list(range(1, len(TRACK_COLUMNS) + 1))
    track_numbers = mot_numbers
    box_format = None
    if len(column_numbers) < _MIN_HEADER_MATCHES:
        column_names = {}
    else:
        if "frame" not in column_numbers and (number := _find_frame_column(cells, column_names, column_numbers)):
            column_numbers["frame"] = number
        box_format = min(_FORMAT_COLUMNS, key=lambda name: len(set(_FORMAT_COLUMNS[name]) - set(column_numbers)))
        keys = ["frame", "track", *_FORMAT_COLUMNS[box_format]]
        if missing_keys := [key for key in keys if key not in column_numbers]:
            raise DataError(
                f"{path}: the header has no {' or '.join(missing_keys)} column. Name the columns frame, id, left, top "
                "and either width and height, or right and bottom."
            )
        track_numbers = [column_numbers[key] for key in keys]
    box_cells = cells[track_numbers].set_axis(TRACK_COLUMNS, axis=1)
    if column_names:  # supervision writes no id for a detection without a track
        is_untracked = box_cells["track"].str.lower().isin(_MISSING_ID_CELLS)
        box_cells["track"] = box_cells["track"].mask(is_untracked, str(UNTRACKED_ID))
    extra_cells = cells.drop(columns=track_numbers)
    return TrackTable(
        path=path,
        boxes=parse_box_cells(path, box_cells),
        extra_cells=extra_cells.loc[:, (extra_cells != "").any().astype(bool)],
        column_names=column_names,
        box_format=box_format,
        has_mot_layout=track_numbers == mot_numbers,
    )
