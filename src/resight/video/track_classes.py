"""Selecting the rows of a track file that are people, from its class column and its ignore flag."""

import logging
import re
from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import pandas as pd

from resight.data.table_reader import read_text
from resight.errors import DataError, Parameter, ParameterError
from resight.video.track_table import TrackTable, parse_numbers

log = logging.getLogger(__name__)

ALL_CLASSES = ("all",)
_FLAG_COLUMN = 7
_CLASS_COLUMN = 8
_VISIBILITY_COLUMN = 9
_PEDESTRIAN_CLASS = "1"  # in MOTChallenge's ground truth
_PERSON_NAMES = r"persons?|people|pedestrians?|ped|humans?|m[ae]n|wom[ae]n|adult|child|boy|girl"
_OBJECT_NAMES = r"car|truck|bus|van|vehicle|bicycle|bike|motor(?:cycle|bike)|dog|cat|bird|ball|chair|\w*bag|backpack"
_CLASS_HEADER = r"(?!.*(?:conf|score|prob))(?:\w*(?:class|cls|categor|label)\w*|(?:obj(?:ect)?_?)?(?:type|kind))"
_FLAG_HEADER = r"\w*(?:conf|score|flag|mark|active|valid|consider|not_?ignored)\w*|"
_MAX_CLASS_ID = 999
_MIN_PERCENT_SCORE = 20  # below the usual detection thresholds, and above the usual ids of the person class
_MIN_TRACK_CONSISTENCY = 0.7  # a detector's class may alternate within a track
_MIN_ASPECT_RATIO_FACTOR = 1.4
_MAX_LISTED_CLASSES = 10


def _normalize_classes(cells: pd.Series) -> pd.Series:
    """Return lowercase names and plain integers, with NA for an unknown class (empty or -1)."""
    classes = cells.str.normalize("NFKC").str.strip(" .").str.lower()
    numbers = parse_numbers(cells)
    is_integer = (numbers % 1 == 0) & (numbers.abs() <= _MAX_CLASS_ID)
    classes = classes.mask(is_integer, numbers.where(is_integer, 0).astype(int).astype(str))
    return classes.mask(classes.isin(["", "-1"]))


def parse_classes(classes: str | int | Sequence[str | int] | None) -> tuple[str, ...] | None:
    """Return the `classes` argument of `crop` as normalized names and ids."""
    if classes is None:
        return None
    items = re.split("[,;]", str(classes)) if isinstance(classes, str | int | np.integer) else map(str, classes)
    names = tuple(_normalize_classes(pd.Series([item.strip() for item in items], dtype=str)).dropna())
    if not names:
        raise ParameterError("classes", classes, expected="class ids or names separated by commas, or 'all'")
    return names


def _get_numbers(table: TrackTable, column_number: int) -> pd.Series:
    if column_number not in table.extra_cells:
        return pd.Series(np.nan, table.boxes.index)
    return parse_numbers(table.extra_cells[column_number])


def _has_flag_column(table: TrackTable) -> bool:
    return table.has_mot_layout and bool(re.fullmatch(_FLAG_HEADER, table.column_names.get(_FLAG_COLUMN, "")))


def _is_ground_truth(table: TrackTable) -> bool:
    """Only ground truth has a flag, a 1-based class and a visibility; trackers write other values in those columns."""
    return (
        _has_flag_column(table)
        and list(table.extra_cells) == [_FLAG_COLUMN, _CLASS_COLUMN, _VISIBILITY_COLUMN]
        and _get_numbers(table, _FLAG_COLUMN).isin((0, 1)).all()
        and (_get_numbers(table, _VISIBILITY_COLUMN).abs() <= 1).all()
    )


def read_visibility(table: TrackTable) -> pd.Series | float:
    """Return the visible fraction of each box, which only ground truth states."""
    return _get_numbers(table, _VISIBILITY_COLUMN).abs() if _is_ground_truth(table) else 1.0


def _holds_class_ids(table: TrackTable, values: pd.Series) -> bool:
    """Return whether `values` are small integers that mostly depend on the track alone."""
    values = values[values.notna() & (values != -1)]
    if values.empty or not ((values % 1 == 0) & values.between(0, _MAX_CLASS_ID)).all():
        return False
    pair_counts = values.groupby([table.boxes["track"][values.index], values]).size()
    return pair_counts.groupby(level=0).max().sum() >= _MIN_TRACK_CONSISTENCY * len(values)


def _drops_taller_boxes(table: TrackTable, is_selected: pd.Series, is_dropped: pd.Series) -> bool:
    """Return whether the dropped boxes are shaped more like people than the selected boxes are."""
    aspects = table.boxes["height"] / table.boxes["width"].clip(lower=1)
    return aspects[is_dropped].median() > _MIN_ASPECT_RATIO_FACTOR * aspects[is_selected].median()


def _has_class_in_flag_column(table: TrackTable) -> bool:
    values = _get_numbers(table, _FLAG_COLUMN)
    if values[values != -1].nunique() < 2 or not _holds_class_ids(table, values):
        return False
    if values.max() > 1:
        return values[values != -1].min() < _MIN_PERCENT_SCORE
    # Values of 0 and 1 are MOTChallenge's ignore flag, unless 0 is more plausible as COCO's person class.
    return (values == 0).mean() > 0.5 or _drops_taller_boxes(table, values == 1, values == 0)


def _find_class_columns(table: TrackTable) -> list[int]:
    """Return the numbers of the columns that hold classes, with names before ids."""
    name_columns = []
    id_columns = []
    for number, cells in table.extra_cells.items():
        values = pd.Series(cells.unique()).str.lower()
        if values.str.fullmatch(f"(?:{_PERSON_NAMES}|{_OBJECT_NAMES})").any():
            name_columns.append(number)
        elif re.fullmatch(_CLASS_HEADER, table.column_names.get(number, "")):
            id_columns.append(number)
    if name_columns or id_columns:
        return name_columns + id_columns
    if _is_ground_truth(table) and _holds_class_ids(table, _get_numbers(table, _CLASS_COLUMN)):
        return [_CLASS_COLUMN]
    if _has_flag_column(table) and _has_class_in_flag_column(table):
        return [_FLAG_COLUMN]
    if table.column_names:
        return []
    numbers = [number for number in table.extra_cells if number > _FLAG_COLUMN]
    return [number for number in numbers if _holds_class_ids(table, _get_numbers(table, number))][:1]


def _read_class_columns(table: TrackTable, column_numbers: list[int]) -> list[pd.Series]:
    """Return the normalized columns, preceded by the names in CVAT's labels.txt if there is one."""
    columns = [_normalize_classes(table.extra_cells[number]) for number in column_numbers]
    labels_path = table.path.with_name("labels.txt")
    if column_numbers == [_CLASS_COLUMN] and _is_ground_truth(table) and labels_path.is_file():
        lines = [line.strip().lower() for line in read_text(labels_path).splitlines() if line.strip()]
        names = {str(number): name for number, name in enumerate(lines, 1)}
        if columns[0].dropna().isin(names).all():
            columns.insert(0, columns[0].map(names).astype(columns[0].dtype))
    # An interpolated box may have no class.
    track_ids = table.boxes["track"]
    columns = [column.fillna(column.groupby(track_ids).transform("first")) for column in columns]
    return [column for column in columns if column.notna().any()]


def _format_class_counts(classes: pd.Series) -> str:
    counts = classes.value_counts()
    items = [f"{name[:40]} ({count:,} boxes)" for name, count in counts.head(_MAX_LISTED_CLASSES).items()]
    return ", ".join(items) + (", ..." if len(counts) > _MAX_LISTED_CLASSES else "")


def _raise_class_error(table: TrackTable, classes: pd.Series, problem: str) -> NoReturn:
    raise DataError(
        t"{table.path}: {problem}: column {classes.name} has {_format_class_counts(classes)}. Set "
        t"{Parameter('classes')} to the people's classes, or to all. If that column is not the class, set "
        t"{Parameter('class_column')} to the class column's number, or to 0 if there is none."
    )


def _infer_person_rows(table: TrackTable, classes: pd.Series, is_active: pd.Series) -> pd.Series | None:
    """Return the mask of the person classes, or None if the file does not determine them."""
    is_person = classes.str.fullmatch(f"(?:{_PERSON_NAMES})").fillna(False).astype(bool)
    if is_person.any():
        return is_person
    names = set(classes.dropna())
    has_mot_class_ids = classes.name == _CLASS_COLUMN and all(name.isdecimal() and name != "0" for name in names)
    if _is_ground_truth(table) and has_mot_class_ids:
        is_person = classes.isin([_PEDESTRIAN_CLASS])
        # Annotation tools number the classes in any order.
        if not is_person.any() or _drops_taller_boxes(table, is_person & is_active, ~is_person & is_active):
            return None
        return is_person
    name = names.pop()
    if names or re.fullmatch(_OBJECT_NAMES, name):
        return None
    if name not in ("0", "1"):  # the person class of COCO detectors
        log.warning("%s: all boxes have the class %s, which is assumed to be people", table.path, name)
    return classes.notna()


def select_person_rows(
    table: TrackTable, classes: tuple[str, ...] | None, class_column: int | None, *, is_strict: bool = True
) -> pd.Series:
    """Return the mask of the rows to crop, and log a warning that counts the others.

    Args:
        table: The tracked rows, with boxes as left, top, width and height.
        classes: The result of `parse_classes`. None selects the person classes.
        class_column: The 1-based number of the class column, 0 for none, or None to detect it.
        is_strict: If false, select every class where the person classes are unknown, and log nothing.

    Raises:
        DataError: The person classes are unknown, or no row has one of `classes`.
        ParameterError: `class_column` is not one of the file's extra columns.
    """
    is_active = pd.Series(True, table.boxes.index)
    if classes == ALL_CLASSES:
        return is_active
    if class_column is None:
        column_numbers = _find_class_columns(table)
    elif class_column == 0:
        column_numbers = []
    elif class_column in table.extra_cells:
        column_numbers = [class_column]
    else:
        choices = ", ".join(map(str, [0, *table.extra_cells]))
        raise ParameterError("class_column", class_column, expected=f"one of {choices} for {table.path}")
    if _has_flag_column(table) and _FLAG_COLUMN not in column_numbers:
        is_flagged = _get_numbers(table, _FLAG_COLUMN) == 0
        if not is_flagged.all():  # a tracker without scores writes 0 in every row
            is_active = ~is_flagged

    is_selected = is_active
    columns = _read_class_columns(table, column_numbers)
    if columns:
        if classes is None:
            is_person = _infer_person_rows(table, columns[0], is_active)
        else:
            is_person = pd.concat(columns, axis=1).isin(classes).any(axis=1)
        if is_person is not None and (is_person & is_active).any():
            is_selected = is_active & (is_person | columns[0].isna())
        elif classes is not None:
            _raise_class_error(table, columns[0][is_active], f"no box has the class {' or '.join(classes)}")
        elif is_strict:
            _raise_class_error(table, columns[0], "the class of people is unknown")
    elif classes is not None:
        raise DataError(
            t"{table.path}: no class column was detected; set {Parameter('class_column')}, or omit "
            t"{Parameter('classes')}"
        )
    if is_strict and (is_active & ~is_selected).any():
        counts = _format_class_counts(columns[0][is_active & ~is_selected])
        log.warning("%s: skipped the classes %s; `classes` selects others", table.path, counts)
    if is_strict and not is_active.all():
        message = "%s: skipped %d boxes with 0 in column 7, the ignore flag; set `classes` to all to crop them"
        log.warning(message, table.path, (~is_active).sum())
    return is_selected
