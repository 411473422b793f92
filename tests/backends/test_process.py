"""Behavior as part of a host process: thread counts, fork, read-only installations and exit."""

import os
import runpy
import subprocess
import sys

import numba
import pytest
from release.artifacts import FIRST_SITE, FIXTURE_DIRECTORY, LABEL_FREE_MODEL

from resight.parallel import get_thread_count

ONNX_PATH = FIXTURE_DIRECTORY / "gallery/generation-1/encoder.onnx"
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and CPU affinity")

FORK_PROGRAM = """
import gc, multiprocessing, sys
import numpy as np, torch
import resight

data, model, onnx_path = sys.argv[1:]
torch.set_num_threads(2)
crops = resight.read_crops(data)
embedders = [resight.Embedder(model), resight.Embedder(onnx_path)]

def compute_results():
    embeddings = [embedder.crops(crops) for embedder in embedders]
    return [*embeddings, resight.embed(data, model), resight.embed(data, onnx_path)]

def run_worker():
    np.testing.assert_allclose(np.hstack(compute_results()), expected, atol=1e-5)
    embedders.clear()
    gc.collect()

expected = np.hstack(compute_results())
worker = multiprocessing.get_context("fork").Process(target=run_worker, daemon=True)
worker.start()
worker.join(timeout=120)
assert worker.exitcode == 0, worker.exitcode
run_worker()
"""

AFFINITY_PROGRAM = """
import os, sys
import torch
torch.set_num_threads(2)
cpu_mask = {min(os.sched_getaffinity(0))}
for thread_id in os.listdir("/proc/self/task"):
    os.sched_setaffinity(int(thread_id), cpu_mask)

import resight
data, model, onnx_path = sys.argv[1:]
thread_counts = set()
loaded_model = resight.load_model(model)
loaded_model.encoder.register_forward_hook(lambda *_: thread_counts.add(torch.get_num_threads()))
resight.embed(data, loaded_model)
assert thread_counts == {1}, thread_counts
assert torch.get_num_threads() == 2

embedder = resight.Embedder(onnx_path)
assert embedder._runtime._session.get_session_options().intra_op_num_threads == 1
assert all(os.sched_getaffinity(int(thread_id)) == cpu_mask for thread_id in os.listdir("/proc/self/task"))
"""

THREAD_LIMIT_PROGRAM = """
import numba, torch
from resight.backends.cpu.winograd import WinogradConv2d

WinogradConv2d(32, 32, 3, padding=1, bias=False)(torch.zeros(1, 32, 4, 4))
assert torch.get_num_threads() == 1
assert numba.get_num_threads() == 2
"""

KERNEL_MODULE = """
from resight.jit import compile_kernel

@compile_kernel()
def increment(value):
    return value + 1
"""


def run_python(*arguments, **environment):
    process = subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True, timeout=300
    )
    assert process.returncode == 0, process.stderr
    return process


@pytest.mark.parametrize(("limit", "expected"), [("", 4), ("2", 2), ("3,1", 3), ("8", 4), ("0", 4), ("all", 4)])
def test_thread_count_is_minimum_of_affinity_and_omp_num_threads(limit, expected, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 4)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert get_thread_count() == expected


def test_winograd_preserves_torch_and_numba_thread_counts():
    run_python("-c", THREAD_LIMIT_PROGRAM, OMP_NUM_THREADS="1", NUMBA_NUM_THREADS="2")


@requires_linux
def test_runtimes_follow_cpu_affinity():
    run_python("-c", AFFINITY_PROGRAM, FIRST_SITE, LABEL_FREE_MODEL, ONNX_PATH, OMP_NUM_THREADS="2")


@requires_linux
def test_forked_worker_embeds_after_parent_used_every_runtime():
    run_python("-c", FORK_PROGRAM, FIRST_SITE, LABEL_FREE_MODEL, ONNX_PATH, OMP_NUM_THREADS="2")


def test_kernel_runs_without_writable_cache_directory(tmp_path, monkeypatch):
    # A regular file blocks a directory even for root, who ignores permissions.
    blocking_file = tmp_path / "__pycache__"
    blocking_file.touch()
    monkeypatch.setenv("HOME", str(blocking_file))
    monkeypatch.setenv("XDG_CACHE_HOME", str(blocking_file))
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    module_path = tmp_path / "kernel.py"
    module_path.write_text(KERNEL_MODULE)
    kernel = runpy.run_path(str(module_path))["increment"]
    assert kernel(1) == 2
    assert kernel.stats.cache_path is None


def test_torch_command_prints_nothing_at_exit(tmp_path):
    process = run_python("-m", "resight", "embed", FIRST_SITE, "--model", LABEL_FREE_MODEL, "--out", tmp_path / "e.npy")
    assert process.stderr == ""
