"""`split`: declare that some tracks of a gallery's person are someone else."""

from collections.abc import Sequence
from pathlib import Path

from resight.api.merge import CorrectionResult
from resight.api.open_gallery import GalleryLike, open_gallery
from resight.errors import ParameterError
from resight.gallery.arguments import check_person_id


def split(person: int, *, gallery: GalleryLike, tracks: str | Path | Sequence[str | Path]) -> CorrectionResult:
    """Move tracks of a person to one new person. Later calls of `index` and `upgrade` keep the two apart.

    Args:
        person: The id of the person, which the remaining tracks keep.
        gallery: A gallery directory, or an open gallery.
        tracks: The tracks to move. Each is a track id, or the id or path of one of the track's entries.

    Raises:
        InputError: The person does not exist, a track is not theirs, or none would remain. Nothing has been changed.
        StorageError: The disk is full or the gallery is damaged.
    """
    person_id = check_person_id(person, "person")
    track_names = [str(tracks)] if isinstance(tracks, str | Path) else list(map(str, tracks))
    if not track_names:
        raise ParameterError("tracks", track_names, expected="at least one track")
    gallery = open_gallery(gallery)
    from resight.gallery.corrections import split_person

    new_id, moved_count = split_person(gallery, person_id, track_names)
    return CorrectionResult(person=new_id, moved=moved_count)
