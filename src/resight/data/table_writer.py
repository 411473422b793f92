"""CSV output that is escaped against formula injection in spreadsheets."""

from pathlib import Path

import pandas as pd

from resight.files import write_bytes

_FORMULA_START_PATTERN = r"^(?![+-]?\d+(?:\.\d+)?$)(?='*[=+\-@\t\r])"
ESCAPED_FORMULA_PATTERN = r"^'('*[=+\-@])"  # Group 1 is the unescaped prefix.


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write `table` to `path` atomically as CSV, without its index.

    Text that a spreadsheet would evaluate as a formula is prefixed: with "./" in the `path` column, which names the
    same file, and otherwise with an apostrophe, which `read_cells` removes.

    Raises:
        StorageError: The write failed.
    """
    escaped_table = pd.DataFrame({name: _escape_formulas(cells) for name, cells in table.items()})
    text = escaped_table.to_csv(index=False, lineterminator="\n")
    write_bytes(path, text.encode(errors="surrogateescape"))


def _escape_formulas(cells: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(cells):
        return cells
    prefix = "./" if cells.name == "path" else "'"
    return cells.astype(object).str.replace(_FORMULA_START_PATTERN, prefix, regex=True)
