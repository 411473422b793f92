"""Models and checkpoints of format 1 keep their meaning, and new models keep the stored names."""

import hashlib
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

import resight
from release import artifacts, interface
from release.artifacts import FIRST_SITE, INTERRUPTED_RUN, LABEL_FREE_MODEL, SUPERVISED_MODEL, read_json

parametrize_models = pytest.mark.parametrize("model", [LABEL_FREE_MODEL, SUPERVISED_MODEL], ids=lambda path: path.name)
LEARN_FUNCTIONS = {
    LABEL_FREE_MODEL: artifacts.learn_label_free_model,
    SUPERVISED_MODEL: artifacts.learn_supervised_model,
}


def collect_stored_names(model_directory):
    """Return the file names, tensor names and card keys of a model as one set."""
    names = {path.name for path in model_directory.iterdir()}
    for path in model_directory.glob("*.safetensors"):
        names |= {f"{path.name}: {name}" for name in load_file(path)}
    return names | artifacts.collect_key_paths(read_json(model_directory / "card.json"), "card")


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@parametrize_models
def test_model_id_is_unchanged(model):
    assert resight.load_model(model).model_id == artifacts.read_expected_values()["model_id"][model.name]


@parametrize_models
def test_embeddings_match_release(model):
    expected = np.load(artifacts.FIXTURE_DIRECTORY / f"{model.name}-embeddings.npy")
    assert_allclose(resight.embed(FIRST_SITE, model), expected, atol=2e-4)


@parametrize_models
@pytest.mark.parametrize("case", artifacts.EVALUATE_OPTIONS)
def test_evaluation_scores_match_release(model, case):
    expected = artifacts.read_expected_values()["evaluate"][model.name][case]
    actual = resight.evaluate(FIRST_SITE, model=model, **artifacts.EVALUATE_OPTIONS[case]).to_dict()
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=0.01)


@parametrize_models
def test_repeated_learn_recognizes_finished_model(model, tmp_path):
    output_directory = artifacts.copy_fixture(model, tmp_path)
    result = LEARN_FUNCTIONS[model](output_directory)
    assert result.model_id == read_json(model / "card.json")["model_id"]
    assert read_files(output_directory) == read_files(model)


@parametrize_models
def test_new_model_keeps_stored_names(model, tmp_path):
    LEARN_FUNCTIONS[model](tmp_path / "model")
    missing_names = collect_stored_names(model) - collect_stored_names(tmp_path / "model")
    assert all(name.endswith(".separation") for name in missing_names)  # the changelog lists its removal


def test_child_model_inherits_head_transition_times_and_upgrades(tmp_path):
    # The offset separates each stored head tensor from any initial value, which some of them still have.
    parent = artifacts.copy_fixture(SUPERVISED_MODEL, tmp_path)
    head_path = parent / "head.safetensors"
    parent_head = {name: np.asarray(tensor + 10) for name, tensor in load_file(head_path).items()}
    save_file(parent_head, head_path)
    parent_card = read_json(parent / "card.json")
    parent_card["checksums"]["head"] = hashlib.sha256(head_path.read_bytes()).hexdigest()
    (parent / "card.json").write_text(json.dumps(parent_card))

    # One step of negligible length and no weight averaging: the child's head is what was loaded.
    settings = {"optimizer.rate": 1e-12, "optimizer.matrix_rate": 1e-12, "retention.fusion": 0}
    settings |= interface.SINGLE_STEP_SETTINGS | artifacts.HEAD_SETTINGS
    child = tmp_path / "child"
    resight.learn(FIRST_SITE, child, parent=parent, supervised=True, site="east", recipe="fast", settings=settings)

    child_head = load_file(child / "head.safetensors")
    child_head["classifier"] = child_head["classifier"][: len(parent_head["classifier"])]
    for name, expected in parent_head.items():
        is_batch_statistic = name.startswith(("neck.running_", "neck.num_batches_"))
        assert_allclose(child_head[name], expected, rtol=0.15 if is_batch_statistic else 1e-6, err_msg=name)

    child_transition_times = load_file(child / "travel.safetensors")
    for name, expected in load_file(parent / "travel.safetensors").items():
        assert_array_equal(child_transition_times[name], expected, err_msg=name)
    child_card = read_json(child / "card.json")
    for parent_site, child_site in zip(parent_card["sites"], child_card["sites"][:-1], strict=True):
        assert not artifacts.collect_key_paths(parent_site) - artifacts.collect_key_paths(child_site)
    assert parent_card["sites"][0]["travel"].items() <= child_card["sites"][0]["travel"].items()
    assert load_file(child / "upgrades.safetensors").keys() == {parent_card["parent"], parent_card["model_id"]}


@pytest.fixture(scope="module")
def resumed_model(tmp_path_factory):
    run_directory = artifacts.copy_fixture(INTERRUPTED_RUN, tmp_path_factory.mktemp("resumed"))
    output_directory = run_directory.with_suffix("")
    artifacts.learn_interrupted_model(output_directory)
    return output_directory


def test_interrupted_run_resumes(resumed_model):
    checkpoint = load_file(INTERRUPTED_RUN / "state.safetensors")
    (first_epoch,) = json.loads(checkpoint["notes"].tobytes())["history"]
    epochs = read_json(resumed_model / "card.json")["sites"][0]["epochs"]
    assert len(epochs) == 2
    # The record includes the elapsed time, which a restarted run would not reproduce.
    assert first_epoch.items() <= epochs[0].items()
    assert not resumed_model.with_suffix(".partial").exists()


@pytest.mark.parametrize("name_part", ["modules/encoder.projection.", "modules/head.spread.", "/whitener", "/momentum"])
def test_resumed_run_depends_on_checkpoint_tensors(name_part, resumed_model, tmp_path):
    run_directory = artifacts.copy_fixture(INTERRUPTED_RUN, tmp_path)
    checkpoint = load_file(run_directory / "state.safetensors")
    negated_tensors = {name: -tensor for name, tensor in checkpoint.items() if name_part in name}
    assert negated_tensors
    save_file(checkpoint | negated_tensors, run_directory / "state.safetensors")
    model = artifacts.learn_interrupted_model(run_directory.with_suffix(""))
    assert model.model_id != read_json(resumed_model / "card.json")["model_id"]
