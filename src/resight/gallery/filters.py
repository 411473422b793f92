"""Restrictions of a gallery's entries by camera, time, site and recording."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from resight.data.times import parse_time
from resight.errors import Parameter, ParameterError
from resight.gallery.schema import Column, match_values

type TimeLike = str | float | None


@dataclass(frozen=True, kw_only=True)
class EntryFilter:
    """A condition on entries. Either time bound excludes entries that have no time, and None allows any value.

    Attributes:
        cameras: The allowed camera names. Empty allows all.
        after: Inclusive lower bound on the time, in seconds.
        before: Exclusive upper bound on the time, in seconds.
        site: The allowed site.
        recording: The allowed recording.
    """

    cameras: Sequence[str] = ()
    after: float | None = None
    before: float | None = None
    site: str | None = None
    recording: str | None = None

    def compute_mask(self, rows: pa.Table, time_column: str) -> NDArray:
        """Return an (N,) mask of the `rows` that satisfy the condition, with the times of `time_column`."""
        is_allowed = np.ones(len(rows), bool)
        if self.cameras:
            is_allowed &= match_values(rows[Column.CAMERA], self.cameras)
        if self.after is not None:
            is_allowed &= rows[time_column].to_numpy() >= self.after
        if self.before is not None:
            is_allowed &= rows[time_column].to_numpy() < self.before
        if self.site is not None:
            is_allowed &= match_values(rows[Column.SITE], [self.site])
        if self.recording is not None:
            is_allowed &= match_values(rows[Column.RECORDING], [self.recording])
        return is_allowed


def parse_optional_time(value: TimeLike, parameter: str) -> float | None:
    """Return `value` in seconds, or None if it is None. `parameter` names it in messages."""
    return None if value is None else parse_time(value, parameter)


def parse_entry_filter(
    in_cameras: str | Sequence[str],
    after: TimeLike,
    before: TimeLike,
    site: str | None = None,
    recording: str | None = None,
) -> EntryFilter:
    """Return the filter for the public arguments of those names.

    Raises:
        InputError: A time is invalid, or the range is reversed.
    """
    start = parse_optional_time(after, "after")
    end = parse_optional_time(before, "before")
    if start is not None and end is not None and start > end:
        raise ParameterError("before", before, expected=t"no earlier than {Parameter('after')}", hint="swap the two")
    cameras = (in_cameras,) if isinstance(in_cameras, str) else tuple(in_cameras)
    return EntryFilter(cameras=cameras, after=start, before=end, site=site, recording=recording)
