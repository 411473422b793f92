"""Every computing command on a CUDA device, compared with the CPU."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from oracles.scenes import make_scene

import resight
from resight.backends.device import CPU, select_device
from resight.config.labeling import PAPER_LABELING_CONFIG, LabelingConfig
from resight.labeling.pipeline import generate_pseudo_labels
from resight.training.trainer import Trainer

pytestmark = pytest.mark.cuda

FLOAT32_SETTINGS = {"optimizer.precision": "float32"}
SMALL_SITE_SETTINGS = {"losses.plain_epochs": 0, "clustering.neighbors": 6, "clustering.averaged": 2}


@pytest.fixture
def deterministic_float32():
    """Disable TF32 and nondeterministic convolutions, so that results differ from the CPU's only by rounding."""
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


def get_epoch_losses(model):
    return [record["losses"] for record in model.sites[-1].record["epochs"]]


def compute_min_cosine(table, model, other_model):
    embeddings = resight.embed(table, model, device="cpu")
    return (embeddings * resight.embed(table, other_model, device="cpu")).sum(axis=1).min()


def test_auto_device_selects_cuda():
    assert select_device("auto").name == "cuda:0"


@pytest.mark.usefixtures("deterministic_float32")
@pytest.mark.parametrize("has_parent", [False, True])
@pytest.mark.parametrize("recipe", ["fast", "paper"])
@pytest.mark.parametrize("method", ["mgh", "dkp"])
def test_training_matches_cpu(method, recipe, has_parent, model_directory, second_site_table, tiny_settings, tmp_path):
    # One epoch, because a rounding error can change a pseudo-label, and with it all later batches.
    settings = tiny_settings | FLOAT32_SETTINGS | {"schedule.epochs": 1, "schedule.later_epochs": 1}
    settings |= SMALL_SITE_SETTINGS
    options = {
        "method": method,
        "recipe": recipe,
        "settings": settings,
        "parent": model_directory if has_parent else None,
    }
    expected = resight.learn(second_site_table, tmp_path / "cpu", device="cpu", **options)
    actual = resight.learn(second_site_table, tmp_path / "cuda", device="cuda", **options)
    assert actual.encoder.device.type == "cpu"
    assert get_epoch_losses(actual)[0] == pytest.approx(get_epoch_losses(expected)[0], rel=0.02, abs=1e-3)
    assert compute_min_cosine(second_site_table, tmp_path / "cuda", expected) > 0.99


@pytest.mark.usefixtures("deterministic_float32")
@pytest.mark.parametrize("method", ["mgh", "dkp"])
def test_resumed_run_matches_uninterrupted_run(method, first_site_table, tiny_settings, tmp_path, monkeypatch):
    original_train_epoch = Trainer.train_epoch

    def interrupt_second_epoch(trainer, embeddings):
        if trainer.history:
            raise KeyboardInterrupt
        original_train_epoch(trainer, embeddings)

    options = {"method": method, "recipe": "fast", "settings": tiny_settings | FLOAT32_SETTINGS, "device": "cuda"}
    expected = resight.learn(first_site_table, tmp_path / "uninterrupted", **options)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "train_epoch", interrupt_second_epoch)
        resight.learn(first_site_table, tmp_path / "resumed", **options)
    assert (tmp_path / "resumed.partial" / "state.safetensors").exists()
    actual = resight.learn(first_site_table, tmp_path / "resumed", **options)
    assert compute_min_cosine(first_site_table, actual, expected) > 0.9999


@pytest.mark.parametrize("method", ["mgh", "dkp"])
@pytest.mark.parametrize(("capability", "expected_dtype"), [((7, 5), torch.float32), ((8, 0), torch.bfloat16)])
def test_training_uses_bfloat16_only_where_supported(
    capability, expected_dtype, method, first_site_table, tiny_settings, tmp_path, monkeypatch
):
    if torch.cuda.get_device_capability() < capability:
        pytest.skip(f"the compute capability is below {capability}")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: capability)
    output_dtypes = set()

    def record_output_dtype(module, inputs, output):
        if isinstance(module, torch.nn.Conv2d) and output.is_cuda:
            output_dtypes.add(output.dtype)

    with torch.nn.modules.module.register_module_forward_hook(record_output_dtype):
        model = resight.learn(first_site_table, tmp_path / "model", method=method, settings=tiny_settings)
    assert output_dtypes == {expected_dtype}
    assert np.isfinite(resight.embed(first_site_table, model)).all()


@pytest.mark.parametrize("recipe", ["best", "paper"])
@pytest.mark.parametrize("method", ["mgh", "dkp"])
def test_training_step_does_not_synchronize(
    method, recipe, model_directory, second_site_table, tiny_settings, tmp_path, monkeypatch
):
    original_train_step = Trainer.train_step

    def train_step_without_synchronization(trainer, *arguments):
        torch.cuda.set_sync_debug_mode("error" if trainer.history else "default")  # the first steps allocate state
        try:
            return original_train_step(trainer, *arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Trainer, "train_step", train_step_without_synchronization)
    settings = tiny_settings | SMALL_SITE_SETTINGS | {"schedule.later_epochs": 2}
    options = {"method": method, "recipe": recipe, "settings": settings, "parent": model_directory, "device": "cuda"}
    assert len(get_epoch_losses(resight.learn(second_site_table, tmp_path / "model", **options))) == 2


def test_training_restores_cuda_rng_state(first_site_table, tiny_settings, tmp_path):
    expected = torch.cuda.get_rng_state()
    resight.learn(first_site_table, tmp_path / "model", settings=tiny_settings, device="cuda")
    assert torch.equal(torch.cuda.get_rng_state(), expected)


def test_embeddings_match_cpu(first_site_table, model_directory):
    expected = resight.embed(first_site_table, model_directory, device="cpu")
    assert_allclose(
        resight.embed(first_site_table, model_directory, device="cuda"), expected, atol=5e-3
    )  # TF32 convolutions


@pytest.mark.parametrize("config", [LabelingConfig(), PAPER_LABELING_CONFIG], ids=["default", "paper"])
def test_pseudo_labels_match_cpu(config):
    crops, embeddings = make_scene(40, crops_per_visit=5, noise=0.8)
    expected = generate_pseudo_labels(crops, embeddings, config, device=CPU).labels
    assert expected.max() > 10
    assert_array_equal(generate_pseudo_labels(crops, embeddings, config, device=select_device("cuda")).labels, expected)


def test_pseudo_labels_of_wide_embeddings_match_cpu():
    crops, embeddings = make_scene(40, crops_per_visit=5, noise=0.8)
    random_matrix = np.random.default_rng(0).standard_normal((1024, embeddings.shape[1]))
    embeddings = (embeddings @ np.linalg.qr(random_matrix).Q.T).astype(np.float32)
    expected = generate_pseudo_labels(crops, embeddings, LabelingConfig(), device=CPU).labels
    actual = generate_pseudo_labels(crops, embeddings, LabelingConfig(), device=select_device("cuda")).labels
    assert_array_equal(actual, expected)


@pytest.mark.usefixtures("deterministic_float32")
def test_cluster_matches_cpu(first_site_table, model_directory):
    expected = resight.cluster(first_site_table, model=model_directory, device="cpu")
    assert_array_equal(resight.cluster(first_site_table, model=model_directory, device="cuda").labels, expected.labels)


@pytest.mark.usefixtures("deterministic_float32")
@pytest.mark.parametrize("flags", [(), ("camera_only",), ("time",), ("time", "rerank"), ("smooth",)], ids=str)
def test_evaluate_matches_cpu(flags, first_site_table, model_with_times):
    options = {"model": model_with_times, **dict.fromkeys(flags, True)}
    expected = resight.evaluate(first_site_table, device="cpu", **options).to_dict()
    actual = resight.evaluate(first_site_table, device="cuda", **options).to_dict()
    assert actual == pytest.approx(expected, rel=1e-3)
