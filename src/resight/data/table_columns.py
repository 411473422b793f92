"""The columns of a crop table, and validation of its header."""

import difflib
import logging
import re

from resight.errors import DataError

logger = logging.getLogger(__name__)

COLUMNS = ("path", "camera", "time", "recording", "track", "identity", "split")
TEXT_DTYPE = "string[pyarrow]"
_SYNONYM_PATTERNS = {
    "path": r"file.*|im(age|g).*|.*path",
    "camera": r"cam.*",
    "time": r"time.*|date.*|seconds",
    "recording": r"session|sequence|video",
    "track": r"track.*",
    "identity": r"id|pid|person.*|label",
    "split": r"(sub)?set",
}
_ERROR_SIMILARITY_THRESHOLD = 0.8
_WARNING_SIMILARITY_THRESHOLD = 0.7
_MAX_NAME_LENGTH = 40
_MAX_REPORTED_COLUMNS = 12


def find_column_indices(header: list[str], location: str) -> dict[str, int]:
    """Return the index in `header` of each of COLUMNS that is present, ignoring case and surrounding whitespace.

    Logs a warning for an ignored column whose name resembles, or is a synonym of, a missing column.

    Args:
        header: The table's column names.
        location: The prefix of messages, such as "crops.csv, row 1".

    Raises:
        DataError: `path` is missing, a column is duplicated, or a name is a likely misspelling of a missing column.
    """
    names = [raw_name.strip().lower() for raw_name in header]
    for name in COLUMNS:
        if names.count(name) > 1:
            raise DataError(f"{location}: the column {name!r} appears twice. Remove or rename one of them.")
    missing_columns = [name for name in COLUMNS if name not in names]
    for raw_name, name in zip(header, names, strict=True):
        if name not in COLUMNS:
            _check_extra_column(raw_name.strip(), missing_columns, location)
    if "path" not in names:
        actual_names = ", ".join(repr(name[:_MAX_NAME_LENGTH]) for name in header[:_MAX_REPORTED_COLUMNS])
        raise DataError(
            f"{location}: there is no 'path' column among {actual_names or 'its 0 columns'}. "
            f"Name the columns in the header; 'path' is required and {', '.join(COLUMNS[1:])} are optional."
        )
    return {name: names.index(name) for name in COLUMNS if name in names}


def _check_extra_column(name: str, missing_columns: list[str], location: str) -> None:
    def find_similar_columns(threshold: float) -> list[str]:
        return difflib.get_close_matches(name.lower()[:_MAX_NAME_LENGTH], missing_columns, n=1, cutoff=threshold)

    if suggestions := find_similar_columns(_ERROR_SIMILARITY_THRESHOLD):
        raise DataError(
            f"{location}: the column {name!r} is not recognized; did you mean {suggestions[0]!r}? "
            "Correct the name, or choose a dissimilar name to have the column ignored."
        )
    suggestions = find_similar_columns(_WARNING_SIMILARITY_THRESHOLD)
    if not suggestions:
        suggestions = [column for column in missing_columns if re.fullmatch(_SYNONYM_PATTERNS[column], name.lower())]
    for suggestion in suggestions:
        logger.warning("%s: the column %r is ignored; did you mean %r?", location, name, suggestion)
