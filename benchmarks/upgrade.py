"""Index DATA's gallery split with OLD, upgrade it to NEW, and compare with embedding it again. Queries use NEW."""

import argparse
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measure import print_metrics

import resight
from resight.data.crops import Crops
from resight.gallery.schema import Column, column_to_array
from resight.results import Result
from resight.retrieval.protocol import build_evaluation_protocol


def time_call(name: str, function: Callable[..., Result], *arguments: object, **options: object) -> None:
    """Call `function`, and print its result and duration under `name`."""
    start_time = time.perf_counter()
    result = function(*arguments, **options)
    print_metrics(name, {**result.to_dict(), "seconds": time.perf_counter() - start_time})


def read_embeddings(gallery_directory: Path, crops: Crops) -> np.ndarray:
    """Return the stored embeddings in the order of `crops`."""
    gallery = resight.open_gallery(gallery_directory)
    rows = gallery.read(lambda generation: generation.table.read_columns([Column.PATH, Column.EMBEDDING]))
    indices_by_path = {path: row_index for row_index, path in enumerate(rows[Column.PATH].to_pylist())}
    root_directory = crops.root.resolve()
    indices = [indices_by_path[str(root_directory / path)] for path in crops.paths]
    return column_to_array(rows[Column.EMBEDDING])[indices]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "old", "new", "out"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    crops = resight.read_crops(options.data)
    test_crops = crops.take(build_evaluation_protocol(crops)[0])
    gallery_indices = test_crops.get_split_indices("gallery")
    gallery_crops = test_crops.take(gallery_indices)
    original_directory = options.out / "old"
    upgraded_directory = options.out / "new"

    time_call("index", resight.index, gallery_crops, model=options.old, gallery=original_directory)
    time_call("index again", resight.index, gallery_crops, gallery=original_directory)
    shutil.copytree(original_directory, upgraded_directory)
    time_call("upgrade", resight.upgrade, gallery=upgraded_directory, model=options.new)
    embeddings = resight.embed(test_crops, options.new)
    print_metrics("embedded again", resight.evaluate(test_crops, vectors=embeddings).to_dict())
    for name, directory in {"not upgraded": original_directory, "upgraded": upgraded_directory}.items():
        embeddings[gallery_indices] = read_embeddings(directory, gallery_crops)
        print_metrics(name, resight.evaluate(test_crops, vectors=embeddings).to_dict())
    time_call("forget one", resight.forget, gallery=upgraded_directory, paths=gallery_crops.get_image_path(0))


if __name__ == "__main__":
    main()
