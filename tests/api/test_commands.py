"""Behavior that the commands share, through the command line and through Python."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from cli_runner import invoke_cli, invoke_cli_json
from numpy.testing import assert_allclose, assert_array_equal
from typer.main import get_command

import resight
from resight.cli.main import app

COMMANDS = get_command(app).commands


@pytest.fixture(scope="module")
def embeddings_path(first_site_table, model_directory, tmp_path_factory):
    path = tmp_path_factory.mktemp("embeddings") / "v.npy"
    invoke_cli_json("embed", first_site_table, "--model", model_directory, "--out", path)
    return path


@pytest.mark.parametrize("command", sorted(COMMANDS))
def test_help_has_example(command):
    assert f"Example: resight {command}" in invoke_cli(command, "--help").stdout
    function_name = command.replace("-", "_")
    assert getattr(resight, function_name).__name__ == function_name


@pytest.mark.parametrize(
    "command", sorted(set(COMMANDS) - {"check", "crop", "list-people", "merge", "split", "visits"})
)
def test_computing_command_has_device_flag(command):
    assert any("--device" in parameter.opts for parameter in COMMANDS[command].params)


@pytest.mark.parametrize("device", ["tpu", "cuda", "cuda:7", "mps"])
def test_unavailable_device_is_refused(first_site_table, embeddings_path, device):
    result = invoke_cli("evaluate", first_site_table, "--vectors", embeddings_path, "--device", device)
    assert result.exit_code == 2
    assert "--device must be" in result.stderr


def test_parameter_error_names_parameter_in_python_and_flag_in_cli(first_site_table, tmp_path):
    with pytest.raises(resight.ParameterError, match=r"^minutes must be .*, got -1") as error:
        resight.learn(first_site_table, tmp_path / "model", minutes=-1)
    assert (error.value.parameter, error.value.value) == ("minutes", -1)
    result = invoke_cli("learn", first_site_table, "--out", tmp_path / "model", "--minutes", -1)
    assert result.stderr.startswith("Error: --minutes must be")


def test_stored_embeddings_do_not_import_torch(first_site_table, embeddings_path):
    call = "resight.evaluate(sys.argv[1], vectors=sys.argv[2], time=True)"
    program = f"import resight, sys; {call}; print('torch' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", program, first_site_table, embeddings_path], text=True)
    assert output == "False\n"


def test_embed_returns_unit_rows_in_table_order(
    first_site_table, model_directory, embeddings_path, write_modified_table
):
    embeddings = np.load(embeddings_path)
    assert len(embeddings) == invoke_cli_json("check", first_site_table)["crops"]
    assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-5)
    assert_allclose(
        resight.embed(write_modified_table(lambda table: table[::-7]), model_directory), embeddings[::-7], atol=1e-4
    )


@pytest.mark.parametrize("options", [[], ["time"], ["rerank"], ["time", "rerank"], ["smooth"], ["camera_only"]])
def test_evaluate_agrees_in_cli_and_api(first_site_table, model_directory, options):
    flags = [f"--{option.replace('_', '-')}" for option in options]
    expected = resight.evaluate(first_site_table, model=model_directory, **dict.fromkeys(options, True))
    assert invoke_cli_json("evaluate", first_site_table, "--model", model_directory, *flags) == expected.to_dict()


def test_dataframe_gives_same_result_as_file(first_site_table, embeddings_path):
    expected = resight.cluster(first_site_table, vectors=embeddings_path)
    actual = resight.cluster(pd.read_csv(first_site_table), vectors=embeddings_path)
    assert_array_equal(actual.labels, expected.labels)
    assert list(actual.to_dataframe().columns) == ["path", "cluster"]
    assert len(repr(actual)) < 300


def test_evaluate_ignores_embedding_scale_and_dtype(first_site_table, model_directory, embeddings_path):
    embeddings = np.load(embeddings_path).astype(np.float64)
    scaled = embeddings * 10.0 ** np.random.default_rng(0).integers(-60, 60, (len(embeddings), 1))
    expected = resight.evaluate(first_site_table, model=model_directory).mAP
    assert resight.evaluate(first_site_table, vectors=scaled).mAP == pytest.approx(expected)


def test_time_model_uses_neither_identities_nor_test_rows(first_site_table, embeddings_path, write_modified_table):
    def clear_training_rows(column):
        return write_modified_table(
            lambda table: table.assign(**{column: table[column].where(table["split"] != "train", "")})
        )

    expected = resight.evaluate(first_site_table, vectors=embeddings_path, time=True)
    assert resight.evaluate(clear_training_rows("identity"), vectors=embeddings_path, time=True) == expected
    with pytest.raises(resight.InputError, match=r"no transition.time"):
        resight.evaluate(clear_training_rows("time"), vectors=embeddings_path, time=True)


def test_cluster_writes_training_rows(first_site_table, embeddings_path, tmp_path):
    summary = invoke_cli_json("cluster", first_site_table, "--vectors", embeddings_path, "--out", tmp_path / "c.csv")
    output_table = pd.read_csv(tmp_path / "c.csv")
    input_table = pd.read_csv(first_site_table)
    assert list(output_table.columns) == ["path", "cluster"]
    assert output_table["path"].tolist() == input_table["path"][input_table["split"] == "train"].tolist()
    assert summary["clusters"] == output_table["cluster"].max() + 1 > 1


def test_output_path_is_not_a_spreadsheet_formula(tmp_path):
    (tmp_path / "crops.csv").write_text('path\n=1+1.jpg\n"a,b.jpg"\n')
    resight.cluster(tmp_path, vectors=np.eye(2), out=tmp_path / "c.csv")
    assert pd.read_csv(tmp_path / "c.csv")["path"].tolist() == ["./=1+1.jpg", "a,b.jpg"]


def test_single_camera_error_suggests_same_camera_flag(write_modified_table, embeddings_path):
    table_path = write_modified_table(lambda table: table.assign(camera="door"))
    result = invoke_cli("evaluate", table_path, "--vectors", embeddings_path)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "no query has a match in another camera" in result.stderr
    assert "--same-camera" in result.stderr
    assert invoke_cli_json("evaluate", table_path, "--vectors", embeddings_path, "--same-camera")["skipped"] == 0


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda embeddings: embeddings[:-1], "for each row"),
        (lambda embeddings: embeddings[0], "of shape"),
        (lambda embeddings: np.where(np.arange(len(embeddings))[:, None] == 3, np.nan, embeddings), "row 3 "),
        (lambda embeddings: embeddings.astype(object), "cannot be read"),
    ],
)
def test_invalid_embeddings_exit_with_2_and_no_output(first_site_table, embeddings_path, tmp_path, corrupt, message):
    np.save(tmp_path / "v.npy", corrupt(np.load(embeddings_path)))
    result = invoke_cli("cluster", first_site_table, "--vectors", tmp_path / "v.npy", "--out", tmp_path / "c.csv")
    assert result.exit_code == 2
    assert message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["v.npy"]


def test_output_does_not_overwrite_input(first_site_table, embeddings_path):
    original_content = first_site_table.read_bytes()
    result = invoke_cli("cluster", first_site_table.parent, "--vectors", embeddings_path, "--out", first_site_table)
    assert result.exit_code == 2
    assert first_site_table.read_bytes() == original_content


def test_demo_improves_map(tmp_path, tiny_settings):
    settings = {**tiny_settings, "schedule.steps": 20, "batches.groups": 8}
    result = resight.demo(tmp_path, settings=settings, people=30)
    assert result.after.mAP > result.before.mAP + 10
    assert f"{result.after.mAP:.1f}" in result.report.read_text()
    assert (result.run.tracks, len(result.run.videos)) == (2 * 3, 3)
