"""Write `fixtures/` with release 0.1.0 (commit f5b4fc2).

This script imports internal modules of that release and runs with no other version. It records how the fixtures were
made: if a test of this directory fails, correct the code, not the fixtures. With f5b4fc2 installed, run in `tests/`:

    CUDA_VISIBLE_DEVICES= python -m release.write_fixtures
"""

import json
import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from PIL import Image
from resight.travel.ratio import fit_ratio
from resight.workflows.index import index_uploads
from resight.workflows.learn import _write as write_model_and_report
from resight.workflows.synthetic import draw_network
from resight.workflows.workspace import Workspace

import resight
from release import artifacts, interface
from release.artifacts import FIRST_SITE, FIXTURE_DIRECTORY, GALLERY, LABEL_FREE_MODEL, SECOND_SITE, SUPERVISED_MODEL
from resight.data.images import Upload

# Gallery entries store absolute paths, so the images are indexed from a fixed directory.
STAGING_DIRECTORY = Path("/tmp/resight-format-1")


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1, sort_keys=True) + "\n")


def write_site(site_directory, **options):
    """Write a synthetic site with at most two 32 x 16 crops per track and split.

    Args:
        site_directory: Receives `crops.csv` and `images/`.
        options: Keyword arguments of the generator.
    """
    (site_directory / "images").mkdir(parents=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        table_path = draw_network(Path(temporary_directory), cameras=3, **options)
        table = pd.read_csv(table_path, dtype=str).groupby(["camera", "track", "split"]).head(2)
        source_paths = [table_path.parent / path for path in table["path"]]
        table["path"] = [f"images/{image_index:03d}.jpg" for image_index in range(len(table))]
        for source_path, path in zip(source_paths, table["path"], strict=True):
            with Image.open(source_path) as image:
                image.resize((16, 32)).save(site_directory / path, quality=85, optimize=True)
    table.to_csv(site_directory / "crops.csv", index=False)


def write_label_free_model():
    """Write a model whose transition times are fitted to the true identities, since a few steps learn none."""
    model = artifacts.learn_label_free_model(STAGING_DIRECTORY / "model")
    crops = resight.read_crops(FIRST_SITE)
    time_model = replace(
        fit_ratio(crops, crops.identities).weighted(0.1),
        offsets=np.array([0.0, 4.0, -7.0]),
        jumps=np.array([[1.0, 150.0, 20.0]]),
    )
    site = replace(model.sites[0], travel=time_model)
    write_model_and_report(replace(model, sites=(site,)), LABEL_FREE_MODEL)


def write_interrupted_run():
    """Interrupt a run right after its first checkpoint."""
    save_checkpoint = Workspace.keep

    def save_and_interrupt(workspace, state):
        save_checkpoint(workspace, state)
        raise KeyboardInterrupt

    with mock.patch.object(Workspace, "keep", save_and_interrupt), suppress(KeyboardInterrupt):
        artifacts.learn_interrupted_model(artifacts.INTERRUPTED_RUN.with_suffix(""))


def write_gallery():
    """Index the first site, then upload two images, which are too few to be settled."""
    site_directory = artifacts.copy_fixture(FIRST_SITE, STAGING_DIRECTORY)
    for path in site_directory.rglob("*.jpg"):
        os.utime(path, ns=(artifacts.IMAGE_MTIME_NS, artifacts.IMAGE_MTIME_NS))
    gallery_directory = STAGING_DIRECTORY / "gallery"
    resight.index(site_directory, model=LABEL_FREE_MODEL, gallery=gallery_directory)
    uploads = [Upload(path.name, path.read_bytes()) for path in sorted(SECOND_SITE.rglob("*.jpg"))[:2]]
    index_uploads(uploads, gallery=gallery_directory, camera="camera-1", time=100)
    shutil.copytree(gallery_directory, GALLERY)


def write_expected_values():
    expected = {"model_id": {}, "evaluate": {}, "search": {}}
    for model in (LABEL_FREE_MODEL, SUPERVISED_MODEL):
        expected["model_id"][model.name] = resight.load_model(model).model_id
        resight.embed(FIRST_SITE, model, FIXTURE_DIRECTORY / f"{model.name}-embeddings.npy")
        expected["evaluate"][model.name] = {
            name: resight.evaluate(FIRST_SITE, model=model, **options).to_dict()
            for name, options in artifacts.EVALUATE_OPTIONS.items()
        }
    for name, options in artifacts.SEARCH_OPTIONS.items():
        expected["search"][name] = resight.search(artifacts.QUERY_IMAGES, gallery=GALLERY, top=4, **options).to_dict()
    write_json(FIXTURE_DIRECTORY / "expected.json", expected)


def write_interface_snapshot():
    snapshot = {
        "commands": interface.collect_commands(),
        "signatures": interface.collect_signatures(),
        "settings": interface.collect_settings(STAGING_DIRECTORY / "settings"),
        "results": interface.collect_results(STAGING_DIRECTORY / "results"),
        "routes": interface.collect_routes(STAGING_DIRECTORY / "routes"),
    }
    write_json(FIXTURE_DIRECTORY / "interface.json", snapshot)


def main():
    STAGING_DIRECTORY.mkdir()
    try:
        shutil.rmtree(FIXTURE_DIRECTORY, ignore_errors=True)
        write_site(FIRST_SITE, people=9, test_people=7)
        write_site(SECOND_SITE, people=5, test_people=0, seed=1)
        write_label_free_model()
        artifacts.learn_supervised_model(SUPERVISED_MODEL)
        write_interrupted_run()
        write_gallery()
        write_expected_values()
        write_interface_snapshot()
    finally:
        shutil.rmtree(STAGING_DIRECTORY)
    for lock_path in list(FIXTURE_DIRECTORY.rglob("*.lock")):
        lock_path.unlink()


if __name__ == "__main__":
    main()
