import shutil

import numpy as np
import onnx
import pytest
from oracles.scenes import make_scene
from PIL import Image

import resight

IMAGE_SHAPE = (8, 4, 3)


@pytest.fixture(scope="session")
def read_rows():
    """A function that returns `path` and the given stored columns of a gallery, sorted by path."""

    def read_sorted_rows(gallery_directory, *columns):
        gallery = resight.open_gallery(gallery_directory)
        return gallery.read(lambda generation: generation.table.read_columns(["path", *columns])).sort_by("path")

    return read_sorted_rows


@pytest.fixture(scope="session")
def search_hits():
    """A function that returns the hits for one query image."""
    return lambda image, **options: resight.search(image, **options).results[0]


@pytest.fixture(scope="session")
def pixel_model(tmp_path_factory):
    """An ONNX model whose embedding is the image's pixels, so that a test controls the embeddings."""
    height, width, channel_count = IMAGE_SHAPE
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Flatten", ["images"], ["embeddings"])],
        "pixels",
        [onnx.helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, ["N", channel_count, height, width])],
        [onnx.helper.make_tensor_value_info("embeddings", onnx.TensorProto.FLOAT, ["N", int(np.prod(IMAGE_SHAPE))])],
    )
    path = tmp_path_factory.mktemp("models") / "pixels.onnx"
    onnx.save(onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 18)]), path)
    return str(path)


@pytest.fixture(scope="session")
def scene_table(tmp_path_factory):
    """A DataFrame of 30 people with 4 tracks of 3 crops each, as images for `pixel_model`."""
    crops, embeddings = make_scene(30, embedding_dim=np.prod(IMAGE_SHAPE), with_tracks=True)
    directory = tmp_path_factory.mktemp("scene")
    table = crops.to_dataframe().assign(path=[str(directory / f"{index:03}.png") for index in range(len(crops))])
    for path, embedding in zip(table["path"], embeddings, strict=True):
        Image.fromarray((115 + 250 * embedding).clip(0, 255).astype(np.uint8).reshape(IMAGE_SHAPE)).save(path)
    return table


@pytest.fixture(scope="session")
def shared_scene_gallery(scene_table, pixel_model, tmp_path_factory):
    """A gallery of the first 24 people of `scene_table`, without the first crop of each. No test may modify it."""
    directory = tmp_path_factory.mktemp("galleries") / "scene"
    is_indexed = (scene_table["identity"] < 24) & scene_table["identity"].duplicated()
    resight.index(scene_table[is_indexed], model=pixel_model, gallery=directory, site="scene")
    return directory


@pytest.fixture
def scene_gallery(shared_scene_gallery, tmp_path):
    return shutil.copytree(shared_scene_gallery, tmp_path / "scene")


@pytest.fixture(scope="session")
def read_people():
    """A function that returns the person of each entry of a gallery, as a Series by path."""
    from resight.api.inspect_people import read_people_table

    return lambda gallery: read_people_table(gallery=gallery).set_index("path")["person"].sort_index()
