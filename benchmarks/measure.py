"""Process-level timing for the other benchmarks. Run nothing else at the same time."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def measure_command(*command: object) -> dict:
    """Run `command`, and return the JSON object on its last line with its wall time and peak memory."""
    start_time = time.perf_counter()
    process = subprocess.Popen([str(part) for part in command], stdout=subprocess.PIPE, text=True)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    wall_seconds = time.perf_counter() - start_time
    if status:
        sys.exit(f"failed: {command}")
    return {**json.loads(output.splitlines()[-1]), "wall_s": wall_seconds, "peak_gb": usage.ru_maxrss * 1024 / 1e9}


def measure_resight(*arguments: object) -> dict:
    """Measure a resight command."""
    return measure_command(sys.executable, "-m", "resight", *arguments, "--json")


def run_in_subprocess(function: Callable, *arguments: object) -> None:
    """Call `function` in a new process, because a child's peak memory starts from that of its parent."""
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()


@contextmanager
def serve_gallery(gallery_directory: object) -> Iterator[tuple[str, dict[str, str]]]:
    """Run `resight serve` on loopback, and yield its URL and the headers that authenticate a request."""
    command = [sys.executable, "-m", "resight", "serve", "--gallery", str(gallery_directory), "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            server_info = json.loads(server.stdout.readline())
            yield server_info["url"], {"Authorization": f"Bearer {server_info['token']}"}
        finally:
            server.send_signal(signal.SIGINT)  # lets the server delete its token file


def print_metrics(name: str, result: dict) -> None:
    """Print the numeric values of `result` on one line."""
    metrics = {key: round(value, 3) for key, value in result.items() if isinstance(value, int | float)}
    print(f"{name}: {json.dumps(metrics)}", flush=True)
