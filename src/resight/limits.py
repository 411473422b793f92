"""Input sizes that are refused before any work starts. docs/limits.md lists them."""

from pathlib import Path

from resight.errors import DataError

MAX_TABLE_BYTES = 2 * 10**9
MAX_SETTINGS_BYTES = 10**6
MAX_CROPS = 5_000_000
MAX_CAMERAS = 5_000
MAX_EMBEDDING_DIM = 16_384
MAX_IMAGE_PIXELS = 64_000_000
MAX_GALLERY_ENTRIES = 2_000_000
MAX_RESULTS = 1_000  # for one query
MAX_UPLOAD_BYTES = 32 * 10**6
MAX_UPLOAD_PIXELS = 16_000_000
MAX_UPLOAD_IMAGES = 64
MAX_CONCURRENT_REQUESTS = 256


def check_limit(subject: str | Path, count: int, limit: int, unit: str, hint: str) -> None:
    """Raise DataError if `count` exceeds `limit`. The message names `subject` and ends with `hint`."""
    if count > limit:
        raise DataError(f"{subject}: {count:,} {unit}, and the limit is {limit:,}; {hint}")
