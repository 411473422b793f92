import os
import shutil
from dataclasses import replace

import pandas as pd
import pytest

import resight
from resight.backends import device
from resight.data.synthetic import generate_dataset
from resight.spatiotemporal.likelihood_ratio import fit_likelihood_ratio

os.environ["HF_HUB_OFFLINE"] = "1"

TINY_SETTINGS = {
    "network.backbone": "test_resnet",
    "network.weights": "random",
    "network.height": 64,
    "network.width": 32,
    "schedule.epochs": 2,
    "schedule.steps": 3,
    "augment.shift": 2,
    "batches.groups": 4,
    "validation.holdout": 0,  # so few steps would not pass validation
}


def pytest_collection_modifyitems(items):
    """Skip the `cuda` tests where there is no GPU, and hide the GPU from subprocesses."""
    if cuda_items := [item for item in items if item.get_closest_marker("cuda")]:
        import torch

        if torch.cuda.is_available():
            torch.cuda.init()  # this process keeps its devices once they are initialized
        else:
            for item in cuda_items:
                item.add_marker(pytest.mark.skip(reason="no CUDA device"))
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session", autouse=True)
def list_accelerators():
    """Resolve "auto" to the CPU, where results are exactly repeatable. Yields the function that was replaced."""
    original = device._list_accelerators
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device, "_list_accelerators", list)
        yield original


@pytest.fixture(autouse=True)
def expose_accelerators_to_cuda_tests(request, list_accelerators):
    with pytest.MonkeyPatch.context() as patch:
        if request.node.get_closest_marker("cuda"):
            patch.setattr(device, "_list_accelerators", list_accelerators)
        yield


@pytest.fixture(scope="session")
def tiny_settings():
    return TINY_SETTINGS


@pytest.fixture(scope="session")
def tiny_flags():
    return [part for key, value in TINY_SETTINGS.items() for part in ("--set", f"{key}={value}")]


@pytest.fixture(scope="session")
def first_site_table(tmp_path_factory):
    return generate_dataset(
        tmp_path_factory.mktemp("sites") / "north", train_identity_count=24, test_identity_count=10, camera_count=3
    )


@pytest.fixture(scope="session")
def second_site_table(tmp_path_factory):
    return generate_dataset(
        tmp_path_factory.mktemp("sites") / "south",
        train_identity_count=16,
        test_identity_count=8,
        camera_count=3,
        seed=1,
    )


@pytest.fixture(scope="session")
def model_directory(first_site_table, tmp_path_factory):
    directory = tmp_path_factory.mktemp("models") / "north"
    resight.learn(first_site_table, directory, recipe="fast", settings=TINY_SETTINGS)
    return directory


@pytest.fixture
def write_modified_table(first_site_table, tmp_path):
    """Return a function that writes a copy of the first site's table, transformed by a function of its DataFrame."""

    def write_table(transform):
        table = pd.read_csv(first_site_table, dtype=str)
        table["path"] = [str(first_site_table.parent / path) for path in table["path"]]
        table_path = tmp_path / "north" / "crops.csv"
        table_path.parent.mkdir(exist_ok=True)
        transform(table).to_csv(table_path, index=False)
        return table_path

    return write_table


@pytest.fixture(scope="session")
def child_model_directory(model_directory, second_site_table, tmp_path_factory):
    """A model of both sites with one network, which exports faster than one with per-site weights."""
    directory = tmp_path_factory.mktemp("models") / "south"
    settings = TINY_SETTINGS | {"retention.branches": False}
    resight.learn(second_site_table, directory, parent=model_directory, recipe="fast", settings=settings)
    return directory


@pytest.fixture(scope="session")
def model_with_times(first_site_table, model_directory):
    """The tiny network fits no transition times in its few steps, so they are fitted to the true identities."""
    loaded_model = resight.load_model(model_directory)
    crops = resight.read_crops(first_site_table)
    time_model = fit_likelihood_ratio(crops, crops.identities).scale_weight(0.05)
    return replace(loaded_model, sites=(replace(loaded_model.sites[0], travel=time_model),))


@pytest.fixture(scope="session")
def shared_gallery_directory(first_site_table, model_with_times, tmp_path_factory):
    """A gallery of the whole first site, which no test may modify."""
    directory = tmp_path_factory.mktemp("galleries") / "north"
    resight.index(first_site_table, model=model_with_times, gallery=directory)
    return directory


@pytest.fixture
def gallery_directory(shared_gallery_directory, tmp_path):
    return shutil.copytree(shared_gallery_directory, tmp_path / "gallery")


@pytest.fixture(scope="session")
def image_paths(first_site_table):
    return [first_site_table.parent / path for path in pd.read_csv(first_site_table)["path"]]
