"""`merge`: declare that several people of a gallery are one."""

from collections.abc import Sequence
from dataclasses import dataclass

from resight.api.open_gallery import GalleryLike, open_gallery
from resight.errors import ParameterError
from resight.gallery.arguments import check_person_id
from resight.results import Result


@dataclass(frozen=True, kw_only=True, repr=False)
class CorrectionResult(Result):
    """The result of `merge` or `split`.

    Attributes:
        person: The id of the merged person, or of the person that was split off.
        moved: The number of entries whose person changed.
    """

    person: int
    moved: int


def merge(people: Sequence[int], *, gallery: GalleryLike) -> CorrectionResult:
    """Merge people into the one with the lowest id. Later calls of `index` and `upgrade` keep their entries together.

    Args:
        people: At least two person ids.
        gallery: A gallery directory, or an open gallery.

    Raises:
        InputError: There are fewer than two distinct ids, or one does not exist. Nothing has been changed.
        StorageError: The disk is full or the gallery is damaged.
    """
    person_ids = sorted({check_person_id(person_id, "people") for person_id in people})
    if len(person_ids) < 2:
        raise ParameterError("people", person_ids, expected="at least two different person ids")
    gallery = open_gallery(gallery)
    from resight.gallery.corrections import merge_people

    return CorrectionResult(person=person_ids[0], moved=merge_people(gallery, person_ids))
