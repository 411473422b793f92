"""The web app on a large synthetic gallery: the time until each view appears, and errors under load during `index`.

GALLERY is created with MODEL if it does not exist, as in large_gallery.py. The measurements use a copy of it.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa
from large_gallery import generate_site
from measure import print_metrics, serve_gallery
from memory_gallery import build_rows
from playwright.sync_api import Page, sync_playwright

import resight
from resight.data.images import encode_thumbnail, open_image
from resight.data.synthetic import generate_dataset
from resight.gallery.rebuild import create_gallery, relink_generation
from resight.gallery.schema import Column, replace_columns

REPEAT_COUNT = 9
# Resolves to the milliseconds until the view's content is painted, and until its visible thumbnails are too.
MEASURE_VIEW_SCRIPT = """async ([trigger, selector]) => {
  const waitForFrame = () => new Promise(requestAnimationFrame);
  const isPending = (thumbnail) => !thumbnail.firstChild && thumbnail.getBoundingClientRect().top < innerHeight;
  const startTime = performance.now();
  if (typeof trigger === "string") {
    location.hash = trigger;
  } else {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(trigger)], "query.jpg"));
    document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
  }
  while (!document.querySelector(selector)) await waitForFrame();
  await waitForFrame();
  const contentTime = performance.now() - startTime;
  while ([...document.querySelectorAll(".thumbnail")].some(isPending)) await waitForFrame();
  return [contentTime, performance.now() - startTime];
}"""


def write_gallery(directory: Path, model: str, entry_count: int, image_path: Path) -> None:
    """Create a linked gallery of synthetic embeddings, with the thumbnail of `image_path` for every entry."""
    embedder = resight.Embedder(model)
    rows = build_rows(*generate_site(entry_count, embedder.dimensions))
    thumbnail = pa.scalar(encode_thumbnail(open_image(image_path)), pa.large_binary())
    rows = replace_columns(rows, {Column.THUMBNAIL: pa.repeat(thumbnail, len(rows))})
    gallery = create_gallery(directory, embedder)
    with gallery.acquire_write_lock() as generation:
        relink_generation(gallery, generation, rows)


def measure_views(page: Page, image: bytes) -> None:
    """Print the first and the median time of each view."""
    views = {
        "search by image": (list(image), "#verdict"),
        "search by entry": ("#/search?entry=1000", "#verdict"),
        "people": ("#/people", ".person-card"),
        "people, filtered": ("#/people?in_cameras=1&after=5000&before=9000", ".person-card"),
        "person": ("#/people/100", ".session"),
        "review": ("#/review", ".review-columns section"),
        "visits": ("#/visits", ".totals"),
    }
    for name, view in views.items():
        samples = []
        for _ in range(1 + REPEAT_COUNT):
            page.evaluate(MEASURE_VIEW_SCRIPT, ["#/unknown", "#view > h1"])
            page.wait_for_timeout(300)  # lets the previous view's requests finish
            samples.append(page.evaluate(MEASURE_VIEW_SCRIPT, view))
        median_ms, thumbnails_ms = np.median(samples[1:], axis=0)
        metrics = {"first_ms": samples[0][0], "median_ms": median_ms, "with_thumbnails_ms": thumbnails_ms}
        print_metrics(name, {**metrics, "load_average": os.getloadavg()[0]})


def measure_load(url: str, headers: dict[str, str], image: bytes, writer: subprocess.Popen, client_count: int) -> None:
    """Request the routes of all views from `client_count` clients until `writer` exits, and print the errors."""
    requests = [
        ("POST", "search", {"files": {"images": image}, "data": {"group_by_person": True}}),
        ("POST", "pictures", {"json": {"entries": [str(index) for index in range(48)]}}),
        *(("GET", path, {}) for path in ("gallery", "people", "people/100", "review", "visits")),
    ]

    def run_client(client_index: int) -> list[tuple[float, bool]]:
        samples = []
        offset = client_index % len(requests)
        with httpx.Client(base_url=f"{url}/api/", headers=headers, timeout=120, trust_env=False) as client:
            for method, path, options in cycle(requests[offset:] + requests[:offset]):
                start_time = time.perf_counter()
                response = client.request(method, path, **options)
                samples.append((1000 * (time.perf_counter() - start_time), response.is_error))
                if writer.poll() is not None:
                    break
        return samples

    with ThreadPoolExecutor(client_count) as pool:
        latencies, errors = np.concatenate(list(pool.map(run_client, range(client_count)))).T
    median_ms, p99_ms = np.percentile(latencies, [50, 99])
    metrics = {"calls": len(errors), "errors": int(errors.sum()), "median_ms": median_ms, "p99_ms": p99_ms}
    print_metrics(f"{client_count} clients during index", {**metrics, "index_exit_code": writer.returncode})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("gallery", type=Path)
    parser.add_argument("--entries", type=int, default=100_000)
    parser.add_argument("--clients", type=int, default=16, help="0 skips the load test")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        table_path = generate_dataset(Path(temporary_directory, "site"), train_identity_count=40, test_identity_count=0)
        image_path = next(table_path.parent.rglob("*.jpg"))
        if not options.gallery.exists():
            write_gallery(options.gallery, options.model, options.entries, image_path)
        gallery_copy = shutil.copytree(options.gallery, Path(temporary_directory, "gallery"))
        with serve_gallery(gallery_copy) as (url, headers):
            with sync_playwright() as playwright:
                page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
                page.goto(f"{url}/#token={headers['Authorization'].removeprefix('Bearer ')}")
                page.wait_for_selector(".search")
                measure_views(page, image_path.read_bytes())
            if options.clients:
                command = [sys.executable, "-m", "resight", "index", table_path, "--gallery", gallery_copy]
                with subprocess.Popen(command) as writer:
                    measure_load(url, headers, image_path.read_bytes(), writer, options.clients)


if __name__ == "__main__":
    main()
