"""Confirming that all entries of a person show that person. It requires the `gallery` extra."""

from resight.api.merge import CorrectionResult
from resight.api.open_gallery import GalleryLike, open_gallery
from resight.gallery.arguments import check_person_id
from resight.gallery.corrections import merge_people


def confirm_person(person: int, *, gallery: GalleryLike) -> CorrectionResult:
    """Pin the entries of `person`, as a merge does, so that their links are no longer listed for review.

    Raises:
        InputError: The person does not exist.
    """
    person_id = check_person_id(person, "person")
    return CorrectionResult(person=person_id, moved=merge_people(open_gallery(gallery), [person_id]))
