"""The visit statistics of a gallery's people. They require the `gallery` extra."""

import copy
import threading
from typing import Any
from weakref import WeakKeyDictionary

from resight.analytics.statistics import analyze_visits
from resight.api.inspect_people import read_people_table
from resight.api.open_gallery import GalleryLike, open_gallery
from resight.gallery.snapshot import Snapshot

# Each commit replaces a gallery's snapshot, which also removes its item here.
_latest_by_snapshot: WeakKeyDictionary[Snapshot, tuple[dict[str, Any], dict[str, Any]]] = WeakKeyDictionary()
_lock = threading.Lock()


def summarize_visits(*, gallery: GalleryLike, **options: Any) -> dict[str, Any]:
    """Return the statistics of `resight.visits` on corrected clocks. An open gallery caches them until it changes.

    Args:
        gallery: A gallery directory, or an open gallery.
        **options: `visit_timeout`, `session_timeout` and `clock_offsets`, as in `resight.visits`.
    """
    gallery = open_gallery(gallery)
    with _lock:
        snapshot = gallery.load_snapshot()
        cached_options, statistics = _latest_by_snapshot.get(snapshot, (None, {}))
        if cached_options != options:
            table = read_people_table(gallery=gallery)
            statistics = analyze_visits(table.assign(time=table["corrected_time"]), **options).statistics
            _latest_by_snapshot[snapshot] = (copy.deepcopy(options), statistics)
    return copy.deepcopy(statistics)
