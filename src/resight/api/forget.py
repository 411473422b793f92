"""`forget`: permanently delete gallery entries."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from resight.api.open_gallery import GalleryLike, open_gallery
from resight.backends.device import DeviceLike
from resight.data.images import ImageLike
from resight.data.times import parse_time
from resight.errors import InputError, Parameter
from resight.extras import require_extra
from resight.gallery import DEFAULT_FALSE_MATCH_RATE
from resight.gallery.arguments import check_person_id
from resight.gallery.schema import Column
from resight.gallery.scoring import check_false_match_rate
from resight.results import Result

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, repr=False)
class ForgetResult(Result):
    """The result of `forget`.

    Attributes:
        erased: The number of deleted entries. It is 0 if the deletion was not confirmed.
        entries: The number of entries that remain.
        paths: The paths of the selected entries, whether or not they were deleted.
        ids: The ids of those entries.
        people: The ids of the people that they belong to.
        notes: Warnings, such as the reason that nothing was erased.
    """

    erased: int
    entries: int
    paths: list[str]
    ids: list[str] = field(repr=False)
    people: list[int]
    notes: list[str]

    def to_dataframe(self) -> pd.DataFrame:
        """Return one row per selected entry, with its `path` and whether it was `erased`."""
        return pd.DataFrame({"path": pd.Series(self.paths, dtype=str), "erased": self.erased > 0})


def forget(
    *,
    gallery: GalleryLike,
    paths: str | Path | Sequence[str | Path] = (),
    before: str | float | None = None,
    like: ImageLike | None = None,
    person: int | None = None,
    dry_run: bool = False,
    false_match_rate: float = DEFAULT_FALSE_MATCH_RATE,
    confirm: Callable[[list[dict[str, Any]]], bool] | None = None,
    device: DeviceLike = "auto",
) -> ForgetResult:
    """Permanently delete the entries that exactly one of `paths`, `before`, `like` and `person` selects.

    The original image files are not modified. A later `index` skips them, unless it has `restore_erased`.

    Args:
        gallery: A gallery directory, or an open gallery.
        paths: Entry paths: as a search returns them, relative to the working directory, or as a unique suffix.
        before: Select the entries before this time, given as seconds or as a date and time. A date selects
            an entry that has no date by when it was added.
        like: Select all entries of the people who match this image. Matches can be wrong, so they are deleted only if
            `confirm` is given and returns true.
        person: Select all entries of the person with this id.
        dry_run: Return the selection without deleting it.
        false_match_rate: Sets the match threshold for `like`, as in `search`.
        confirm: Called with the selected entries, if there are any. It returns whether to delete them.
        device: The device that embeds `like`, as in `search`.

    Raises:
        InputError: The selection is invalid, the person does not exist, or a path matches no entry or several.
            Nothing has been deleted.
        StorageError: The disk is full or the gallery is damaged.
    """
    require_extra("gallery")
    from resight.gallery import selection
    from resight.gallery.rebuild import complete_interrupted_index, delete_entries

    entry_paths = [paths] if isinstance(paths, str | Path) else list(paths)
    if [bool(entry_paths), before is not None, like is not None, person is not None].count(True) != 1:
        raise InputError(
            t"give exactly one of {Parameter('paths')}, {Parameter('before')}, {Parameter('like')} "
            t"and {Parameter('person')}"
        )
    check_false_match_rate(false_match_rate)
    gallery = open_gallery(gallery, device=device)

    if not dry_run:  # a killed deletion can leave the previous generation on disk, even if nothing is selected now
        complete_interrupted_index(gallery)
    if like is not None:
        entries, notes = gallery.read_with_embeddings(
            [like],
            lambda generation, embeddings: selection.select_by_similarity(
                generation.load_snapshot(), embeddings, false_match_rate
            ),
        )
    elif person is not None:
        entries, notes = selection.select_by_person(gallery.load_snapshot(), check_person_id(person, "person"))
    elif before is not None:
        entries, notes = selection.select_by_time(gallery.load_snapshot(), parse_time(before, "before"))
    else:
        entries, notes = selection.select_by_path(gallery.load_snapshot(), entry_paths)
    if not entries:
        reason = "no entry is that old" if like is None else "nobody in the gallery matches the image"
        notes = [*notes, f"Nothing was erased: {reason}."]
    for note in notes:
        log.warning(note)

    entry_ids = [entry[Column.ID] for entry in entries]
    is_confirmed = bool(entries) and not dry_run and (confirm(entries) if confirm else like is None)
    if is_confirmed:
        delete_entries(gallery, entry_ids)
    return ForgetResult(
        erased=len(entries) if is_confirmed else 0,
        entries=gallery.count_entries(),
        paths=[entry[Column.PATH] for entry in entries],
        ids=entry_ids,
        people=sorted({entry[Column.PERSON] for entry in entries} - {None}),
        notes=list(notes),
    )
