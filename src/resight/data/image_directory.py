"""Listing of image files, and reading of an image directory as `Crops`."""

import os
from pathlib import Path

from resight.data.assemble import assemble_crops
from resight.data.crops import Crops
from resight.errors import DataError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
_SYSTEM_DIRECTORIES = ("__MACOSX", "@eaDir")  # Archivers and file servers store sidecar files with image names here.


def list_image_names(directory: Path) -> list[str]:
    """Return the sorted names of the non-hidden image files directly in `directory`, or [] if it does not exist."""
    entries = _list_visible_entries(directory)
    return sorted(entry.name for entry in entries if entry.name.lower().endswith(IMAGE_SUFFIXES) and not entry.is_dir())


def list_subdirectories(directory: Path) -> list[Path]:
    """Return the sorted non-hidden subdirectories of `directory`."""
    return sorted(directory / entry.name for entry in _list_visible_entries(directory) if entry.is_dir())


def list_image_paths(directory: Path) -> list[str]:
    """Return the paths, relative to its parent, of the images at any depth below `directory`."""
    return _list_images_recursively(directory, (directory.parent,))


def read_image_directory(root: Path) -> Crops:
    """Read the images below `root`, with each of its subdirectories, searched recursively, as one camera.

    If no subdirectory contains an image, `root` is the only camera. Otherwise images directly in `root` have no camera.

    Raises:
        DataError: There are no images.
    """
    nested_paths = []
    nested_cameras = []
    for subdirectory in list_subdirectories(root):
        camera_paths = list_image_paths(subdirectory)
        nested_paths += camera_paths
        nested_cameras += [subdirectory.name] * len(camera_paths)
    top_level_paths = list_image_names(root)
    if not top_level_paths and not nested_paths:
        raise DataError(
            f"{root}: contains no crops.csv, no supported benchmark layout and no images. "
            "Specify a table, or a directory with one subdirectory of images per camera."
        )
    top_level_camera = "" if nested_paths else root.name
    cameras = [top_level_camera] * len(top_level_paths) + nested_cameras
    return assemble_crops(root, paths=top_level_paths + nested_paths, cameras=cameras)


def _list_images_recursively(directory: Path, ancestors: tuple[Path, ...]) -> list[str]:
    """Return image paths relative to the parent of `directory`, without following symlink cycles."""
    if directory.is_symlink() and any(directory.samefile(ancestor) for ancestor in ancestors):
        return []
    paths = list_image_names(directory)
    for subdirectory in list_subdirectories(directory):
        paths += _list_images_recursively(subdirectory, (*ancestors, directory))
    return [f"{directory.name}/{path}" for path in paths]


def _list_visible_entries(directory: Path) -> list[os.DirEntry[str]]:
    if not directory.is_dir():
        return []
    with os.scandir(directory) as entries:
        return [entry for entry in entries if not entry.name.startswith(".") and entry.name not in _SYSTEM_DIRECTORIES]
