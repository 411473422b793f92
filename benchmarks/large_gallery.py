"""The time of each gallery operation on a large gallery of synthetic embeddings, excluding the encoder.

MODEL only sets the length of the embeddings. Each person passes 5 of 8 cameras, with a track of 5 crops in each.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from measure import print_metrics
from memory_gallery import build_rows
from PIL import Image

import resight
from resight.api.index import index_uploads
from resight.api.inspect_people import describe_person, review_links, summarize_gallery
from resight.data.images import Upload, encode_thumbnail
from resight.gallery.rebuild import create_gallery, relink_generation
from resight.gallery.schema import Column, replace_columns
from resight.graph.transforms import l2_normalize_inplace

CAMERA_COUNT = 8
TRACKS_PER_PERSON = 5
CROPS_PER_TRACK = 5
LATENT_DIM = 48
THUMBNAIL_BYTES = 2500
REPEAT_COUNT = 9


def generate_site(entry_count: int, embedding_dim: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the crops and their embeddings, which span a low-dimensional subspace as real ones do."""
    rng = np.random.default_rng(0)
    tracks = np.arange(entry_count) // CROPS_PER_TRACK
    identities, steps = np.divmod(tracks, TRACKS_PER_PERSON)
    table = pd.DataFrame({"site": "site", "recording": "", "track": tracks})
    table["camera"] = ((identities + steps) % CAMERA_COUNT).astype(str)
    table["time"] = 10.0 * identities + 60 * steps + rng.uniform(0, 5, entry_count)
    basis_scales = np.arange(1, LATENT_DIM + 1, dtype=np.float32) ** -0.4
    basis = rng.standard_normal((LATENT_DIM, embedding_dim), np.float32) * basis_scales[:, None]
    centroids = rng.standard_normal((identities[-1] + 1, LATENT_DIM), np.float32)
    pose_noise = 0.73 * rng.standard_normal((entry_count, LATENT_DIM), np.float32)
    return table, l2_normalize_inplace((centroids[identities] + pose_noise) @ basis)


def time_calls(name: str, function: Callable[[int], object], repeat_count: int = REPEAT_COUNT) -> None:
    """Print the median duration of `function`, which is called with 1, 2 and so on."""
    durations = []
    for call_number in range(1, repeat_count + 1):
        start_time = time.perf_counter()
        function(call_number)
        durations.append(time.perf_counter() - start_time)
    print_metrics(name, {"median_ms": 1000 * np.median(durations)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--entries", type=int, default=130_000)
    options = parser.parse_args()
    embedder = resight.Embedder(options.model)
    rows = build_rows(*generate_site(options.entries, embedder.dimensions))
    random_bytes = np.random.default_rng(0).bytes
    thumbnails = pa.array((random_bytes(THUMBNAIL_BYTES) for _ in range(len(rows))), pa.large_binary())
    rows = replace_columns(rows, {Column.THUMBNAIL: thumbnails})
    image = encode_thumbnail(Image.effect_noise((64, 128), 50).convert("RGB"))
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory) / "gallery"
        gallery = create_gallery(directory, embedder)
        with gallery.acquire_write_lock() as generation:
            time_calls("link, calibrate and write", lambda _: relink_generation(gallery, generation, rows), 1)
        time_calls("open and search", lambda number: resight.search(gallery=directory, entries=[str(number)]), 3)
        operations: dict[str, Callable[[int], object]] = {
            "search": lambda number: resight.search(gallery=gallery, entries=[str(100 * number)]),
            "list people": lambda number: resight.list_people(gallery=gallery, in_cameras="1", after=1000 * number),
            "describe a person": lambda number: describe_person(number, gallery=gallery),
            "review links": lambda _: review_links(gallery=gallery),
            "summarize": lambda _: summarize_gallery(gallery=gallery),
            "add one image": lambda number: index_uploads([Upload(f"{number}.jpg", image)], gallery=gallery),
            "merge": lambda number: resight.merge([number, 100 + number], gallery=gallery),
        }
        for name, operation in operations.items():
            time_calls(name, operation)
        time_calls("forget a person", lambda number: resight.forget(gallery=gallery, person=200 + number), 3)


if __name__ == "__main__":
    main()
