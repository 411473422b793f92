"""The counter that keeps the id of a merged or erased person from being used again."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from resight.files import write_bytes
from resight.gallery.schema import Column
from resight.gallery.storage import NEXT_PERSON_ID_FILE_NAME


def read_next_person_id(generation_directory: Path, rows: pa.Table) -> int:
    """Return the lowest id above those of `rows`, which are all entries, and above every id that is no longer used."""
    path = generation_directory / NEXT_PERSON_ID_FILE_NAME
    stored_id = int(path.read_bytes()) if path.exists() else 1
    return max(stored_id, (pc.max(rows[Column.PERSON]).as_py() or 0) + 1)


def write_next_person_id(generation_directory: Path, next_id: int) -> None:
    """Store the counter. It must be called before an id is removed from the table."""
    write_bytes(generation_directory / NEXT_PERSON_ID_FILE_NAME, str(next_id).encode())
