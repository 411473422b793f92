import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

import resight
from resight import InputError
from resight.api.lifelong import LifelongResult
from resight.config.lifelong import read_plan
from resight.training.trainer import Trainer


@pytest.mark.parametrize("parent_supervised", [False, True])
@pytest.mark.parametrize("child_supervised", [False, True])
def test_site_is_added_without_parent_images(
    first_site_table, second_site_table, tiny_settings, tmp_path, parent_supervised, child_supervised
):
    parent_directory = tmp_path / "parent"
    child_directory = tmp_path / "child"
    site_directory = shutil.copytree(first_site_table.parent, tmp_path / "north")
    parent = resight.learn(site_directory, parent_directory, supervised=parent_supervised, settings=tiny_settings)
    shutil.rmtree(site_directory)
    resight.learn(
        second_site_table, child_directory, parent=parent_directory, supervised=child_supervised, settings=tiny_settings
    )
    shutil.rmtree(parent_directory)
    child = resight.load_model(child_directory)

    assert [site.name for site in child.sites] == ["north", "south"]
    assert child.parent == parent.model_id
    assert_array_equal(child.sites[0].travel.table, parent.sites[0].travel.table)
    assert child.sites[0].prototypes.means.shape == parent.sites[0].prototypes.means.shape
    assert "transfer" in child.sites[1].record["epochs"][0]["losses"]
    expected_class_count = (24 if parent_supervised else 0) + (16 if child_supervised else 0)
    assert len(child.head.get("classifier", ())) == expected_class_count
    assert resight.evaluate(first_site_table, model=child, time=True).queries > 0

    parent_embeddings = resight.embed(second_site_table, parent)
    child_embeddings = resight.embed(second_site_table, child)
    mapped_embeddings = parent_embeddings @ child.upgrades[parent.model_id]
    assert np.linalg.norm(mapped_embeddings - child_embeddings) < np.linalg.norm(parent_embeddings - child_embeddings)

    # No stored tensor contains an image or the embedding of one.
    first_site_embeddings = [resight.embed(first_site_table, model) for model in (parent, child)]
    embeddings = np.concatenate([parent_embeddings, child_embeddings, *first_site_embeddings])
    crop_counts = {site.record["crops"] for site in child.sites}
    for path in child_directory.glob("*.safetensors"):
        for array in load_file(path).values():
            assert array.dtype != np.uint8
            assert not crop_counts & set(array.shape)
            if array.ndim == 2 and array.shape[1] == embeddings.shape[1]:
                assert (array @ embeddings.T / (1e-9 + np.linalg.norm(array, axis=1))[:, None]).max() < 0.9999


def test_fusion_setting_is_weight_of_parent(second_site_table, model_directory, tiny_settings, tmp_path):
    def get_layer_weight(trained_model):
        return trained_model.encoder.backbone.network.layer2[0].conv1.weight.detach().numpy()

    def train_child(alpha):
        settings = tiny_settings | {"retention.fusion": alpha}
        return resight.learn(second_site_table, tmp_path / str(alpha), parent=model_directory, settings=settings)

    expected = 0.75 * get_layer_weight(train_child(0)) + 0.25 * get_layer_weight(resight.load_model(model_directory))
    assert_allclose(get_layer_weight(train_child(0.25)), expected, atol=1e-6)


def test_transition_times_do_not_apply_to_other_site_with_same_camera_names(second_site_table, model_directory):
    time_model = resight.load_model(model_directory).sites[0].travel
    assert set(resight.read_crops(second_site_table).camera_names) == set(time_model.camera_names)
    with pytest.raises(InputError, match=r"no (travel|transition).time.* site named 'south'.*site"):
        resight.evaluate(second_site_table, model=model_directory, time=True)


def test_existing_site_is_extended_only_when_named_explicitly(
    first_site_table, model_directory, tiny_settings, tmp_path
):
    options = {"out": tmp_path / "model", "parent": model_directory, "settings": tiny_settings}
    with pytest.raises(InputError, match="already has a site named 'north'"):
        resight.learn(first_site_table, **options)
    (site,) = resight.learn(first_site_table, **options, site="north").sites
    assert len(site.prototypes.means) > len(resight.load_model(model_directory).sites[0].prototypes.means)


def test_later_site_cannot_change_network(second_site_table, model_directory, tmp_path):
    with pytest.raises(InputError, match="keeps that model's network"):
        resight.learn(second_site_table, tmp_path / "model", parent=model_directory, settings=["network.stripes=7"])


def test_plan_runs_and_resumes(first_site_table, second_site_table, tiny_settings, tmp_path, monkeypatch):
    plan_path = tmp_path / "plan.toml"
    plan_path.write_text(
        f"[[sites]]\ndata = '{first_site_table}'\nsupervised = true\nidentities = 10\n"
        f"[[sites]]\ndata = ['elsewhere', '{second_site_table}']\nname = 'a/b'\nset = {{ schedule.stretch = 1 }}\n"
        f"[[unseen]]\ndata = '{second_site_table}'\n"
    )
    output_directory = tmp_path / "run"
    result = resight.lifelong(plan_path, output_directory, settings=tiny_settings, device="cpu")
    assert result.sites == ["north", "a/b"]
    assert result.unseen == ["south"]
    final_model = resight.load_model(output_directory / "2-a_b")
    assert [site.record["supervised"] for site in final_model.sites] == [True, False]
    assert final_model.sites[0].record["clusters"] == 10
    assert final_model.recipe["schedule"]["stretch"] == 1
    routed_embeddings = resight.Embedder(final_model).crops(resight.read_crops(first_site_table))
    expected_map = resight.evaluate(first_site_table, vectors=routed_embeddings).mAP
    assert result.matrix["mAP"][1][0] == pytest.approx(expected_map)
    stored_scores = json.loads((output_directory / "scores.json").read_text())
    matrix = stored_scores["matrix"]["mAP"]
    assert stored_scores["forgetting"]["mAP"] == pytest.approx(matrix[0][0] - matrix[1][0])
    assert "Seen average" in (output_directory / "report.html").read_text()
    monkeypatch.delattr(Trainer, "train_step")
    assert resight.lifelong(plan_path, output_directory, settings=tiny_settings) == result


def test_all_missing_datasets_are_reported_before_training(first_site_table, tmp_path):
    plan_path = tmp_path / "plan.toml"
    plan_path.write_text(
        f"[[sites]]\ndata = '{first_site_table}'\n[[sites]]\ndata = 'east'\n[[unseen]]\ndata = 'west'\n"
    )
    with pytest.raises(InputError, match=r"missing data: .*east; .*west"):
        resight.lifelong(plan_path, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_result_computes_averages_forgetting_and_dataframe():
    scores = [[60, 10, 99, 20], [70, 40, 5, 22], [50, 35, 80, 30]]
    result = LifelongResult(sites=["a", "b", "c"], unseen=["d"], matrix={"mAP": scores}, models=[])
    assert result.compute_summary("mAP") == {"seen_average": 55, "unseen_average": 30, "forgetting": 12.5}
    dataframe = result.to_dataframe()
    assert dataframe.pivot(index="after", columns="dataset", values="mAP").to_numpy().tolist() == scores
    assert set(dataframe["dataset"][dataframe["unseen"]]) == {"d"}


@pytest.mark.parametrize(
    ("plan_name", "site_order"),
    [
        ("order-1", "Market-1501 CUHK-SYSU DukeMTMC-reID MSMT17 CUHK03"),
        ("order-2", "DukeMTMC-reID MSMT17 Market-1501 CUHK-SYSU CUHK03"),
    ],
)
def test_benchmark_plans_match_published_orders(plan_name, site_order):
    plan = read_plan(Path(__file__).parents[2] / "plans" / f"{plan_name}.toml")
    assert [(site.name, site.identities) for site in plan.sites] == [(name, 500) for name in site_order.split()]
    assert len(plan.unseen) == 7
    assert plan.recipe == "paper"
    assert plan.supervised
