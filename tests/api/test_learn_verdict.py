"""`learn` keeps only weights that validation supports, and says which it kept."""

import pytest
from cli_runner import invoke_cli, invoke_cli_json

import resight
from resight.training.trainer import Trainer
from resight.training.validation import ValidationSet


@pytest.fixture
def validated_settings(tiny_settings):
    return tiny_settings | {"validation.holdout": 0.12}


def test_training_from_random_weights_is_an_improvement(first_site_table, validated_settings, tmp_path):
    model = resight.learn(first_site_table, tmp_path / "model", settings=validated_settings | {"schedule.steps": 30})
    record = model.sites[0].record
    validation = record["validation"]
    assert validation["verdict"] == "improved"
    assert validation["before"] < validation["after"] == max(epoch["margin"] for epoch in record["epochs"])
    assert validation["message"] in (tmp_path / "model" / "report.html").read_text()


def test_harmful_training_keeps_parent_weights(
    second_site_table, model_directory, validated_settings, gallery_directory, tmp_path, monkeypatch
):
    def erase_features(trainer, *arguments, train_step=Trainer.train_step):
        losses = train_step(trainer, *arguments)
        trainer.runner.encoder.neck.weight.data[2:] = -1  # interpolation with the parent leaves two dimensions
        return losses

    monkeypatch.setattr(Trainer, "train_step", erase_features)
    model = resight.learn(second_site_table, tmp_path / "model", parent=model_directory, settings=validated_settings)
    assert model.sites[-1].record["validation"]["verdict"] == "unchanged"
    assert [site.name for site in model.sites] == ["north", "south"]
    assert resight.load_model(tmp_path / "model").model_id == resight.load_model(model_directory).model_id
    assert resight.upgrade(gallery=gallery_directory, model=model).model_id == model.model_id


def test_small_site_is_not_trained_and_command_ends_with_verdict(write_modified_table, model_directory, tmp_path):
    table_path = write_modified_table(lambda table: table[table["identity"].str.fullmatch("person-[1-6]")])
    arguments = ("learn", table_path, "--out", tmp_path / "model", "--from", model_directory, "--site", "small")
    last_line = invoke_cli(*arguments).stdout.splitlines()[-1]
    assert last_line.startswith("verdict: Too little data")
    assert "Collect" in last_line
    result = invoke_cli_json(*arguments)
    assert (result["validation"]["verdict"], result["steps"]) == ("too little data", 0)
    assert result["model_id"] == resight.load_model(model_directory).model_id


def test_resumed_run_keeps_best_epoch_from_before_interruption(
    first_site_table, validated_settings, tmp_path, monkeypatch
):
    settings = validated_settings | {"schedule.epochs": 3}
    compute_margins = ValidationSet.compute_margins

    def learn_with_margins(name, margins):
        """Raise KeyboardInterrupt once `margins`, which replace those of successive evaluations, are used up."""

        def return_next_margins(validation_set, embeddings):
            if not margins:
                raise KeyboardInterrupt
            return 0 * compute_margins(validation_set, embeddings) + margins.pop(0)

        monkeypatch.setattr(ValidationSet, "compute_margins", return_next_margins)
        return resight.learn(first_site_table, tmp_path / name, settings=settings)

    expected = learn_with_margins("uninterrupted", [0.1, 0.5, 0.3, 0.2])
    with pytest.raises(KeyboardInterrupt):
        learn_with_margins("resumed", [0.1, 0.5])
    actual = learn_with_margins("resumed", [0.1, 0.3, 0.2])
    assert actual.sites[0].record["validation"]["epoch"] == 1
    assert actual.model_id == expected.model_id != learn_with_margins("last", [0.1, 0.2, 0.3, 0.5]).model_id
