"""Two processes under torchrun train the model that one process trains, and report the scores of the saved model.

All runs share one launch, in which this file is the program of each process.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import resight
from resight.cli.main import app

# Plain SGD, because adaptive optimizers amplify rounding errors to the size of a step. No transition times, because
# with so few crops a rounding error can change their fitted weight.
OVERRIDES = {"optimizer.name": "sgd", "optimizer.rate": 0.02, "optimizer.precision": "float32", "travel.model": "none"}
# For each model directory: its method and its parent. `lifelong` trains the first two.
RUNS = {
    "1-south": ("mgh", None),
    "2-north": ("dkp", "1-south"),
    "supervised": ("dkp", None),
    "label-free-child": ("mgh", "supervised"),
}


def run_worker(directory, root_table, child_table, settings_json):
    """Train all of `RUNS`. Each child continues from a model in memory."""
    directory = Path(directory)
    settings = json.loads(settings_json)
    flags = [f"--set={key}={value}" for key, value in settings.items()]
    app(["lifelong", str(directory / "plan.toml"), "--out", str(directory), "--json", *flags], standalone_mode=False)
    parent = resight.learn(root_table, directory / "supervised", supervised=True, settings=settings)
    child = resight.learn(child_table, directory / "label-free-child", parent=parent, settings=settings)
    for name, model in (("supervised", parent), ("label-free-child", child)):
        assert not any("forward" in vars(layer) for layer in model.encoder.modules())
        np.save(directory / f"{name}-{os.environ['RANK']}.npy", resight.embed(root_table, model))


@pytest.fixture(scope="module")
def distributed_directory(first_site_table, second_site_table, tiny_settings, tmp_path_factory):
    """The output directory of `run_worker` in two processes, with their standard output in stdout.json."""
    directory = tmp_path_factory.mktemp("distributed")
    (directory / "plan.toml").write_text(
        f"[[sites]]\ndata = '{second_site_table}'\n[[sites]]\ndata = '{first_site_table}'\nsupervised = true\n"
    )
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        launcher.append(f"--master-port={probe.getsockname()[1]}")
    arguments = [directory, second_site_table, first_site_table, json.dumps(tiny_settings | OVERRIDES)]
    process = subprocess.run([*launcher, __file__, *arguments], capture_output=True, text=True, timeout=480)
    assert process.returncode == 0, process.stderr
    (directory / "stdout.json").write_text(process.stdout)
    return directory


@pytest.mark.parametrize("name", RUNS)
def test_saved_model_matches_single_process(
    distributed_directory, first_site_table, second_site_table, tiny_settings, tmp_path, name
):
    method, parent_name = RUNS[name]
    table = first_site_table if parent_name else second_site_table
    options = {"method": method, "parent": distributed_directory / parent_name if parent_name else None}
    settings = tiny_settings | OVERRIDES
    saved_model = resight.load_model(distributed_directory / name)
    expected_model = resight.learn(table, tmp_path / "trained", settings=settings, **options)
    untrained_model = resight.learn(
        table, tmp_path / "control", settings=settings | {"optimizer.rate": 1e-9}, **options
    )
    expected = resight.embed(table, expected_model)
    tolerance = 0.02 * np.abs(resight.embed(table, untrained_model) - expected).max()
    assert saved_model.sites[-1].record["steps"] == 6
    assert np.abs(resight.embed(table, saved_model) - expected).max() < tolerance


@pytest.mark.parametrize("name", ["supervised", "label-free-child"])
def test_every_process_returns_saved_model(distributed_directory, second_site_table, name):
    expected = resight.embed(second_site_table, distributed_directory / name)
    for rank in range(2):
        assert_allclose(np.load(distributed_directory / f"{name}-{rank}.npy"), expected, atol=1e-5)


def test_lifelong_reports_scores_of_saved_models(distributed_directory, first_site_table, second_site_table):
    result = json.loads((distributed_directory / "stdout.json").read_text())
    datasets = [resight.read_crops(table) for table in (second_site_table, first_site_table)]
    expected = [
        [resight.evaluate(crops, vectors=embedder.crops(crops)).mAP for crops in datasets]
        for embedder in map(resight.Embedder, result["models"])
    ]
    assert_allclose(result["matrix"]["mAP"], expected, atol=0.01)


if __name__ == "__main__":
    run_worker(*sys.argv[1:])
