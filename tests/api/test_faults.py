"""Training and file output with a full disk, without a network connection, and with a diverging loss."""

import pytest
import timm
import torch
from cli_runner import invoke_cli, invoke_cli_on_full_disk
from huggingface_hub import constants
from safetensors.torch import save_file
from synthetic_video import write_sequence, write_tracks

import resight
from resight import InputError
from resight.config.network import NetworkConfig
from resight.models.encoder import Encoder
from resight.training.trainer import Trainer


def test_full_disk_preserves_checkpoint_and_resumed_run_is_exact(
    first_site_table, model_directory, tiny_settings, tiny_flags, tmp_path, monkeypatch
):
    original_train_epoch = Trainer.train_epoch

    def interrupt_second_epoch(trainer, embeddings):
        if trainer.history:
            raise KeyboardInterrupt
        original_train_epoch(trainer, embeddings)

    output_directory = tmp_path / "model"
    checkpoint_path = tmp_path / "model.partial" / "state.safetensors"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "train_epoch", interrupt_second_epoch)
        resight.learn(first_site_table, output_directory, settings=tiny_settings)
    checkpoint = checkpoint_path.read_bytes()
    arguments = ("learn", first_site_table, "--out", output_directory, *tiny_flags)
    process = invoke_cli_on_full_disk(len(checkpoint) // 2, *arguments)
    assert process.returncode == 2
    assert "disk is full" in process.stderr
    assert checkpoint_path.read_bytes() == checkpoint
    resumed_model = resight.learn(first_site_table, output_directory, settings=tiny_settings)
    assert resumed_model.model_id == resight.load_model(model_directory).model_id


def test_full_disk_preserves_existing_outputs(first_site_table, model_directory, tmp_path):
    embeddings_path = tmp_path / "vectors.npy"
    identities_path = tmp_path / "people.csv"
    crop_directory = tmp_path / "cropped"
    sequence = write_sequence(tmp_path / "clip")
    tracks_path = write_tracks(tmp_path / "tracks.txt")
    crop_options = ("--tracks", tracks_path, "--camera", "door", "--out", crop_directory)
    commands = {
        embeddings_path: ("embed", first_site_table, "--model", model_directory, "--out", embeddings_path),
        identities_path: ("link", first_site_table, "--vectors", embeddings_path, "--out", identities_path),
        crop_directory / "crops.csv": ("crop", sequence, *crop_options),
    }
    for output_path, command in commands.items():
        assert invoke_cli(*command).exit_code == 0
        expected_content = output_path.read_bytes()
        expected_paths = set(tmp_path.rglob("*"))
        process = invoke_cli_on_full_disk(500, *command)
        assert process.returncode == 2
        assert "Traceback" not in process.stderr
        assert output_path.read_bytes() == expected_content
        assert set(tmp_path.rglob("*")) == expected_paths


def test_non_finite_loss_error_names_learning_rate(second_site_table, tiny_settings, tmp_path):
    settings = tiny_settings | {"optimizer.rate": 1e38, "optimizer.name": "sgd"}
    with pytest.raises(InputError, match=r"not finite; lower the settings optimizer\.rate"):
        resight.learn(second_site_table, tmp_path / "model", settings=settings)
    assert not (tmp_path / "model").exists()


def test_offline_encoder_loads_only_cached_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    config = NetworkConfig(backbone="test_resnet.r160_in1k")
    with pytest.raises(InputError, match=r"connection.*network\.weights"):
        Encoder(config)
    state = timm.create_model("test_resnet").state_dict()
    cache_directory = tmp_path / "models--timm--test_resnet.r160_in1k"
    for subdirectory in ("refs", "snapshots/0"):
        (cache_directory / subdirectory).mkdir(parents=True)
    (cache_directory / "refs/main").write_text("0")
    save_file(state, cache_directory / "snapshots/0/model.safetensors")
    monkeypatch.delattr(timm.models._hub, "hf_hub_download")
    assert torch.equal(Encoder(config).backbone.network.conv1[0].weight, state["conv1.0.weight"])
