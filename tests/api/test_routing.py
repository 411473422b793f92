"""Models with per-site weights: what each site keeps, and that every runtime routes alike."""

import shutil
from dataclasses import replace

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageFilter

import resight
from resight import InputError
from resight.embedding.onnx_export import export_graph, measure_graph_parity
from resight.embedding.parity import FLOAT32_TOLERANCE, generate_synthetic_images
from resight.training.model_selection import ModelSelector


@pytest.fixture(scope="module")
def blurred_site_table(second_site_table, tmp_path_factory):
    """A site whose cameras differ clearly from the first site's."""
    directory = shutil.copytree(second_site_table.parent, tmp_path_factory.mktemp("sites") / "blurred")
    for path in resight.read_crops(directory).paths:
        Image.open(directory / path).filter(ImageFilter.GaussianBlur(2)).save(directory / path)
    return directory / second_site_table.name


@pytest.fixture(scope="module")
def routed_directory(model_directory, blurred_site_table, tiny_settings, tmp_path_factory):
    directory = tmp_path_factory.mktemp("models") / "routed"
    resight.learn(blurred_site_table, directory, parent=model_directory, settings=tiny_settings)
    return directory


def embed_with_routing(table, model):
    return resight.Embedder(model).crops(resight.read_crops(table))


def decode_mixed_images(model, *tables):
    embedder = resight.Embedder(model)
    site_images = [embedder.decode_crops(resight.read_crops(table))[::40] for table in tables]
    images = np.concatenate([*site_images, generate_synthetic_images(3, *embedder.size)])
    return np.random.default_rng(0).permutation(images)


def test_earlier_site_keeps_its_embeddings(first_site_table, blurred_site_table, model_directory, routed_directory):
    expected = resight.embed(first_site_table, model_directory)
    assert_array_equal(resight.embed(first_site_table, routed_directory), expected)
    assert resight.load_model(f"{routed_directory}?site=north").model_id == resight.load_model(model_directory).model_id
    for table in (first_site_table, blurred_site_table):
        errors = np.abs(embed_with_routing(table, routed_directory) - resight.embed(table, routed_directory))
        assert np.mean(errors.max(axis=1) < 1e-5) > 0.9
    parent_embeddings = resight.embed(blurred_site_table, model_directory)
    assert np.abs(resight.embed(blurred_site_table, routed_directory) - parent_embeddings).max() > 0.01


def test_directory_with_name_of_other_site_is_routed(blurred_site_table, routed_directory, tmp_path):
    directory = shutil.copytree(blurred_site_table.parent, tmp_path / "north")
    assert_array_equal(resight.embed(directory, routed_directory), embed_with_routing(directory, routed_directory))
    expected = resight.evaluate(directory, model=f"{routed_directory}?site=north")
    assert resight.evaluate(directory, model=routed_directory, site="north").mAP == expected.mAP


def test_data_that_fits_no_site_gets_shared_weights(first_site_table, blurred_site_table, routed_directory):
    frames = [resight.read_crops(table).to_dataframe() for table in (first_site_table, blurred_site_table)]
    for frame, table in zip(frames, (first_site_table, blurred_site_table), strict=True):
        frame["path"] = [str(table.parent / path) for path in frame["path"]]
    model = resight.load_model(routed_directory)
    mixed_cameras = pd.concat(frames)[["path", "camera"]]
    assert_array_equal(resight.embed(mixed_cameras, model), resight.embed(mixed_cameras, replace(model, routing=None)))
    separate_cameras = pd.concat([frames[0], frames[1].assign(camera="other")])[["path", "camera"]]
    assert_array_equal(resight.embed(separate_cameras, model), embed_with_routing(separate_cameras, model))


def test_unseen_images_get_shared_weights(routed_directory):
    model = resight.load_model(routed_directory)
    images = np.random.default_rng(0).integers(256, size=(4, 64, 32, 3), dtype=np.uint8)
    assert_allclose(resight.Embedder(model)(images), resight.Embedder(replace(model, routing=None))(images), atol=1e-6)


def test_unknown_site_is_refused(routed_directory):
    with pytest.raises(InputError, match="no site named 'east'; its sites are north, blurred"):
        resight.Embedder(f"{routed_directory}?site=east")


def test_further_crops_change_only_their_site(first_site_table, routed_directory, tiny_settings, tmp_path):
    parent = resight.load_model(routed_directory)
    child = resight.learn(first_site_table, tmp_path / "model", parent=parent, site="north", settings=tiny_settings)
    assert len(child.routing.branches) == 2
    assert child.select_site("blurred").model_id == parent.select_site("blurred").model_id
    assert child.select_site("north").model_id != parent.select_site("north").model_id
    assert replace(child, routing=None).model_id == replace(parent, routing=None).model_id


def test_site_that_did_not_improve_uses_shared_weights(
    second_site_table, routed_directory, tiny_settings, tmp_path, monkeypatch
):
    monkeypatch.setattr(ModelSelector, "_get_accepted_candidate", lambda self: None)
    parent = resight.load_model(routed_directory)
    settings = tiny_settings | {"validation.holdout": 0.1}
    child = resight.learn(second_site_table, tmp_path / "model", parent=parent, settings=settings)
    assert [site.branch for site in child.sites] == [0, 1, None]
    assert child.select_site("south").model_id == replace(parent, routing=None).model_id


def test_paper_setting_keeps_one_network(second_site_table, model_directory, tiny_settings, tmp_path):
    settings = tiny_settings | {"retention.branches": False}
    model = resight.learn(second_site_table, tmp_path / "model", parent=model_directory, settings=settings)
    assert (model.routing, model.format_version) == (None, 1)


def test_exported_graph_routes_mixed_batches(first_site_table, blurred_site_table, routed_directory):
    model = resight.load_model(routed_directory)
    images = decode_mixed_images(model, first_site_table, blurred_site_table)
    for static in (False, True):
        graph = export_graph(model, static=static)
        onnx.checker.check_model(graph)
        assert any(node.op_type == "If" for node in onnx.load_from_string(graph).graph.node) != static
        assert measure_graph_parity(graph, model, images).is_within(FLOAT32_TOLERANCE)
    assert measure_graph_parity(export_graph(model, None, images), model, images).vector_error < 0.05


def test_upgraded_gallery_serves_both_sites(gallery_directory, blurred_site_table, routed_directory, image_paths):
    resight.upgrade(gallery=gallery_directory, model=routed_directory)
    resight.index(blurred_site_table, gallery=gallery_directory)
    for path in (image_paths[0], resight.read_crops(blurred_site_table).get_image_path(0)):
        best_hit = resight.search(path, gallery=gallery_directory).results[0][0]
        assert (best_hit["path"], best_hit["similarity"]) == (str(path), pytest.approx(1, abs=0.02))


def test_site_without_distribution_is_routed_by_its_prototypes(
    first_site_table, blurred_site_table, model_directory, tiny_settings, tmp_path
):
    parent = resight.load_model(model_directory)
    parent = replace(parent, sites=(replace(parent.sites[0], distribution=None),))
    resight.learn(blurred_site_table, tmp_path / "child", parent=parent, settings=tiny_settings)
    child = resight.load_model(tmp_path / "child")
    errors = np.abs(embed_with_routing(first_site_table, child) - resight.embed(first_site_table, parent))
    assert np.mean(errors.max(axis=1) < 1e-5) > 0.8
    images = decode_mixed_images(child, first_site_table, blurred_site_table)
    assert measure_graph_parity(export_graph(child), child, images).is_within(FLOAT32_TOLERANCE)

    # The probe outlives the weights of its site.
    grandchild = resight.learn(first_site_table, tmp_path / "next", parent=child, site="north", settings=tiny_settings)
    probe = grandchild.encoders[grandchild.routing.probe_index]
    assert replace(parent, encoder=probe).model_id == parent.model_id != grandchild.select_site("north").model_id


@pytest.mark.parametrize("name", ["branch-1", "router"])
def test_damaged_routing_file_is_detected(routed_directory, tmp_path, name):
    directory = shutil.copytree(routed_directory, tmp_path / "model")
    shutil.copy(directory / "branch-0.safetensors", directory / f"{name}.safetensors")
    with pytest.raises(InputError, match=f"{name}.safetensors does not match its checksum"):
        resight.load_model(directory)
