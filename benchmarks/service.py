"""Load test on loopback: several clients search a served copy of GALLERY while one more client adds entries."""

import argparse
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import httpx
import numpy as np
from measure import measure_resight, print_metrics, serve_gallery

MAX_IMAGE_COUNT = 500


def fetch_entry_count(url: str, headers: dict[str, str]) -> int:
    """Return the number of entries in the gallery at `url`."""
    return httpx.get(f"{url}/api/gallery", headers=headers, trust_env=False).json()["entries"]


def run_load_test(
    url: str, headers: dict[str, str], image_paths: list[Path], client_count: int, duration_seconds: float
) -> None:
    """Print the latencies and error counts of each route, and the number of added entries that are missing."""
    images = [path.read_bytes() for path in image_paths]
    end_time = time.monotonic() + duration_seconds

    def run_client(client_index: int) -> list[tuple[float, bool]]:
        """Return the latency in milliseconds and the success of each request. Client 0 adds; the others search."""
        route = "search" if client_index else "add"
        samples = []
        with httpx.Client(base_url=url, timeout=120, headers=headers, trust_env=False, verify=False) as client:
            for request_index in count():
                start_time = time.monotonic()
                if start_time > end_time:
                    break
                image = images[(request_index + 7 * client_index) % len(images)]
                response = client.post(f"/api/{route}", files={"images": (f"{start_time}.jpg", image)})
                samples.append((1000 * (time.monotonic() - start_time), response.is_success))
        return samples

    initial_count = fetch_entry_count(url, headers)
    with ThreadPoolExecutor(client_count + 1) as pool:
        add_samples, *search_samples = pool.map(run_client, range(client_count + 1))
    for route, samples in {"search": np.concatenate(search_samples), "add": np.array(add_samples)}.items():
        median_ms, p99_ms = np.percentile(samples[:, 0], [50, 99])
        error_count = int(np.sum(samples[:, 1] == 0))
        metrics = {"calls": len(samples), "errors": error_count, "median_ms": median_ms, "p99_ms": p99_ms}
        print_metrics(f"{route}, {client_count} clients", metrics)
    print_metrics(
        "entries", {"before": initial_count, "lost": initial_count + len(add_samples) - fetch_entry_count(url, headers)}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gallery")
    parser.add_argument("images", type=Path, help="a directory of JPEG queries")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    image_paths = sorted(options.images.glob("*.jpg"))[:MAX_IMAGE_COUNT]
    durations = [measure_resight("search", image_paths[0], "--gallery", options.gallery)["wall_s"] for _ in range(3)]
    print_metrics("the search command, median of 3", {"seconds": np.median(durations)})
    with tempfile.TemporaryDirectory() as temporary_directory:
        gallery_copy = shutil.copytree(options.gallery, Path(temporary_directory, "gallery"))
        with serve_gallery(gallery_copy) as (url, headers):
            run_load_test(url, headers, image_paths, options.clients, options.seconds)


if __name__ == "__main__":
    main()
