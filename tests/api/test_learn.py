import json
import logging
import shutil
import time

import numba
import numpy as np
import pytest
import timm
import torch
from cli_runner import invoke_cli, invoke_cli_json
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from safetensors.torch import save_file
from threadpoolctl import threadpool_info
from torch.overrides import TorchFunctionMode

import resight
from resight import InputError
from resight.backends.device import Device
from resight.data import images
from resight.training.run_directory import RunDirectory
from resight.training.trainer import Trainer


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "model"


def read_tensor_file(model_directory, name="weights"):
    return (model_directory / f"{name}.safetensors").read_bytes()


def test_model_directory_contains_card_and_no_pickle(model_directory):
    assert {path.suffix for path in model_directory.iterdir()} == {".json", ".safetensors", ".html"}
    assert [path.name for path in model_directory.parent.iterdir()] == ["north"]
    card = json.loads((model_directory / "card.json").read_text())
    assert (card["format_version"], card["parent"], card["seed"]) == (1, None, 0)
    assert card["preprocessing"]["height"] == 64
    (site,) = card["sites"]
    assert (site["name"], site["steps"]) == ("north", 6)
    assert {"intra", "inter", "smooth_ap"} <= set(site["epochs"][0]["losses"])
    assert site["epochs"][0]["losses"]["smooth_ap"] > 0


def test_label_free_weights_do_not_depend_on_identities(
    model_directory, write_modified_table, tiny_settings, output_directory
):
    table_path = write_modified_table(lambda table: table.drop(columns="identity"))
    resight.learn(table_path, output_directory, settings=tiny_settings)
    assert read_tensor_file(output_directory) == read_tensor_file(model_directory)


@pytest.mark.parametrize("method", ["mgh", "dkp"])
@pytest.mark.parametrize("has_parent", [False, True])
def test_resumed_run_equals_uninterrupted_run(
    second_site_table, model_directory, tiny_settings, tmp_path, output_directory, monkeypatch, method, has_parent
):
    options = {"data": second_site_table, "method": method, "parent": model_directory if has_parent else None}
    resight.learn(**options, out=tmp_path / "uninterrupted", settings=tiny_settings)
    original_train_step = Trainer.train_step
    call_count = 0

    def interrupt_fourth_step(*arguments):
        nonlocal call_count
        call_count += 1
        if call_count == 4:
            raise KeyboardInterrupt
        return original_train_step(*arguments)

    monkeypatch.setattr(Trainer, "train_step", interrupt_fourth_step)
    with pytest.raises(KeyboardInterrupt):
        resight.learn(**options, out=output_directory, settings=tiny_settings)
    assert not output_directory.exists()
    with pytest.raises(InputError, match="unfinished run with other"):
        resight.learn(**options, out=output_directory, settings=tiny_settings | {"seed": 1})
    resight.learn(**options, out=output_directory, settings=tiny_settings)
    assert call_count == 4 + 4  # the two steps of the first epoch are not repeated
    for name in ("weights", "prototypes", "head", "upgrades"):
        assert read_tensor_file(output_directory, name) == read_tensor_file(tmp_path / "uninterrupted", name)
    assert not output_directory.with_suffix(".partial").exists()


def test_existing_output_is_never_overwritten(first_site_table, model_directory, tiny_settings, tmp_path):
    card_content = (model_directory / "card.json").read_bytes()
    repeated_model = resight.learn(first_site_table, model_directory, settings=tiny_settings)
    assert repeated_model.model_id == json.loads(card_content)["model_id"]
    with pytest.raises(InputError, match="finished model from other"):
        resight.learn(first_site_table, model_directory, settings=tiny_settings | {"seed": 1})
    assert (model_directory / "card.json").read_bytes() == card_content
    for name, message in (("a", "is not a model"), ("b.partial", "is not a run directory")):
        directory = tmp_path / name
        directory.mkdir()
        (directory / "notes.txt").write_text("user data")
        with pytest.raises(InputError, match=message):
            resight.learn(first_site_table, directory.with_suffix(""), settings=tiny_settings)
        assert (directory / "notes.txt").read_text() == "user data"


def test_run_directory_is_locked_against_concurrent_run(output_directory):
    active_run = RunDirectory(output_directory, "fingerprint")
    concurrent_run = RunDirectory(output_directory, "fingerprint")
    active_run.open()
    with pytest.raises(InputError, match="another run"):
        concurrent_run.open()
    concurrent_run.close()
    assert active_run.path.exists()
    active_run.close()


def test_supervised_flag_is_equivalent_to_method_dkp(second_site_table, tiny_flags, output_directory):
    arguments = ("learn", second_site_table, "--out", output_directory, "--device", "cpu", *tiny_flags)
    assert invoke_cli_json(*arguments, "--method", "dkp") == invoke_cli_json(*arguments, "--supervised")
    result = invoke_cli(*arguments, "--supervised", "--method", "mgh")
    assert result.exit_code == 2
    assert "--method must be dkp when --supervised is set" in result.stderr


@pytest.mark.parametrize(
    ("modify_table", "warning"),
    [
        (lambda table: table.drop(columns=["time", "track"]), "No row has a time"),
        (lambda table: table.drop(columns="track").assign(camera="door"), "only one camera"),
        (lambda table: table[["path", "split"]], "No row has a camera"),
    ],
)
def test_missing_metadata_warns_once_and_trains(
    write_modified_table, tiny_settings, output_directory, caplog, modify_table, warning
):
    with caplog.at_level(logging.WARNING):
        (site,) = resight.learn(write_modified_table(modify_table), output_directory, settings=tiny_settings).sites
    assert site.record["clusters"] > 1
    assert caplog.text.count(warning) == 1


@pytest.mark.parametrize(
    ("modify_table", "overrides", "message"),
    [
        (lambda table: table.head(5), {}, "too few crops"),
        (lambda table: table.replace(table["path"][0], __file__), {}, "test_learn.py is unreadable"),
        (lambda table: table.drop(columns="track"), {"clustering.min_samples": 999}, "no clusters.*radius"),
        (lambda table: table, {"schedule.epoch": 1}, "did you mean schedule.epochs"),
        (lambda table: table, {"clustering.radius": 2}, "clustering.radius is 2"),
        (lambda table: table, {"network.backbone": "resnet19"}, "neither a timm name nor a file"),
        (lambda table: table, {"network.weights": "absent.pth"}, "no file absent.pth"),
    ],
)
def test_invalid_input_is_reported_and_leaves_no_files(
    write_modified_table, tiny_settings, tmp_path, modify_table, overrides, message
):
    with pytest.raises(InputError, match=message):
        resight.learn(write_modified_table(modify_table), tmp_path / "out" / "m", settings=tiny_settings | overrides)
    assert not list((tmp_path / "out").glob("*"))


def test_backbone_file_loads_only_if_complete(first_site_table, tiny_settings, tmp_path, output_directory):
    state = timm.create_model("test_resnet").state_dict()
    weights_path = tmp_path / "test_resnet.safetensors"
    save_file(state, weights_path)
    settings = tiny_settings | {"network.backbone": str(weights_path)}
    network = resight.learn(first_site_table, output_directory, settings=settings).encoder.backbone.network
    assert torch.equal(network.conv1[0].weight, state["conv1.0.weight"])  # the stem is frozen
    del state["layer1.0.conv1.weight"]
    save_file(state, weights_path)
    with pytest.raises(InputError, match=r"layer1\.0\.conv1\.weight"):
        resight.learn(first_site_table, tmp_path / "incomplete", settings=settings)
    weights_path.unlink()
    assert resight.load_model(output_directory).encoder.config.backbone == "test_resnet"


@pytest.mark.parametrize("backbone", ["test_vit", "test_efficientnet", "test_convnext"])
def test_other_backbone_families_train_and_reload(second_site_table, tiny_settings, output_directory, backbone):
    settings = tiny_settings | {"network.backbone": backbone, "schedule.epochs": 1}
    expected = resight.embed(second_site_table, resight.learn(second_site_table, output_directory, settings=settings))
    assert_allclose(resight.embed(second_site_table, output_directory), expected, atol=1e-6)


@pytest.mark.parametrize(("recipe", "supervised"), [("paper", False), ("paper", True), ("best", False)])
def test_gpu_recipes_run_on_cpu(second_site_table, tiny_settings, output_directory, recipe, supervised):
    options = {"recipe": recipe, "supervised": supervised, "settings": tiny_settings | {"losses.plain_epochs": 1}}
    (site,) = resight.learn(second_site_table, output_directory, **options).sites
    initial_losses, final_losses = (set(epoch["losses"]) for epoch in site.record["epochs"])
    assert initial_losses == ({"classification", "triplet"} if supervised else {"intra"})
    assert supervised or {"intra", "inter", "smooth_ap"} <= final_losses
    assert site.travel.log_bins == (recipe == "best")


def test_time_budget_determines_step_count(second_site_table, tiny_settings, output_directory, monkeypatch):
    original_train_step = Trainer.train_step
    fake_time = 0.0

    def advance_clock():
        nonlocal fake_time
        fake_time += 0.5
        return fake_time

    def train_slow_step(*arguments):
        advance_clock()
        return original_train_step(*arguments)

    monkeypatch.setattr(time, "monotonic", advance_clock)
    monkeypatch.setattr(Trainer, "train_step", train_slow_step)
    (site,) = resight.learn(second_site_table, output_directory, settings=tiny_settings, minutes=1).sites
    assert 55 < site.record["seconds"] < 65
    assert site.record["steps"] > 10


def test_large_dataset_is_memory_mapped(first_site_table, tmp_path, monkeypatch):
    crops = resight.read_crops(first_site_table).take(np.arange(9))
    expected = images.decode_images(crops, 32, 16)
    monkeypatch.setattr(images, "MAX_IN_MEMORY_BYTES", 0)
    actual = images.decode_images(crops, 32, 16, tmp_path)
    assert isinstance(actual, np.memmap)
    assert_array_equal(actual, expected)
    assert not list(tmp_path.iterdir())


def test_damaged_or_newer_model_is_rejected(model_directory, output_directory):
    shutil.copytree(model_directory, output_directory)
    (output_directory / "weights.safetensors").write_bytes(read_tensor_file(model_directory)[:-8] + b"\1" * 8)
    with pytest.raises(InputError, match="damaged"):
        resight.load_model(output_directory)
    (output_directory / "card.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="upgrade resight"):
        resight.load_model(output_directory)


@pytest.mark.parametrize("name", ["travel", "prototypes", "head", "upgrades"])
def test_flipped_bit_in_any_tensor_file_is_detected(child_model_directory, output_directory, name):
    path = shutil.copytree(child_model_directory, output_directory) / f"{name}.safetensors"
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(InputError, match=f"damaged.*{name}"):
        resight.load_model(output_directory)


def test_bfloat16_losses_approximate_float32(second_site_table, tiny_settings, tmp_path, monkeypatch):
    def compute_losses(precision):
        settings = tiny_settings | {"schedule.epochs": 1, "schedule.steps": 1, "optimizer.precision": precision}
        (site,) = resight.learn(second_site_table, tmp_path / precision, supervised=True, settings=settings).sites
        return site.record["epochs"][0]["losses"]

    monkeypatch.setattr(Device, "supports_bfloat16", True)
    actual = compute_losses("auto")
    expected = compute_losses("float32")
    assert actual != expected
    assert actual == pytest.approx(expected, rel=0.1)


def test_learn_preserves_rng_state_and_thread_counts(
    second_site_table, model_directory, tiny_settings, output_directory
):
    def get_process_state():
        return {
            "numba_threads": numba.get_num_threads(),
            "torch_threads": torch.get_num_threads(),
            "library_threads": {library["filepath"]: library["num_threads"] for library in threadpool_info()},
            "torch_rng": torch.get_rng_state().numpy(),
            "numpy_rng": np.random.get_state(),
        }

    expected = get_process_state()
    for _ in range(2):  # the second call only loads the finished model
        resight.learn(second_site_table, output_directory, parent=model_directory, settings=tiny_settings)
        assert_equal(get_process_state(), expected)


def test_returned_encoder_has_same_layer_types_as_loaded_encoder(second_site_table, tiny_settings, output_directory):
    encoder = resight.learn(second_site_table, output_directory, settings=tiny_settings).encoder
    loaded_encoder = resight.load_model(output_directory).encoder
    assert encoder.device.type == "cpu"
    assert list(map(type, encoder.modules())) == list(map(type, loaded_encoder.modules()))


@pytest.mark.parametrize("method", ["mgh", "dkp"])
def test_training_creates_no_float64_tensor(
    second_site_table, model_directory, tiny_settings, output_directory, method
):
    """MPS does not support float64."""
    dtypes = set()

    class DtypeRecorder(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            output = function(*args, **(kwargs or {}))
            if isinstance(output, torch.Tensor):
                dtypes.add(output.dtype)
            return output

    with DtypeRecorder():
        resight.learn(
            second_site_table, output_directory, parent=model_directory, method=method, settings=tiny_settings
        )
    assert torch.float32 in dtypes
    assert torch.float64 not in dtypes
