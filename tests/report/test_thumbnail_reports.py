import re

import numpy as np
import pytest
from cli_runner import invoke_cli_json

import resight


def test_evaluation_report_has_no_thumbnails_by_default(first_site_table, model_directory, tmp_path):
    result = invoke_cli_json(
        "evaluate", first_site_table, "--model", model_directory, "--report", tmp_path / "report.html"
    )
    page = (tmp_path / "report.html").read_text()
    assert f">{result['mAP']:.1f}<" in page
    assert "image/jpeg" not in page
    assert "://" not in page


def test_ranked_lists_mark_true_matches_of_both_sources(write_modified_table, tmp_path):
    table_path = write_modified_table(lambda table: table.assign(camera='<b>"' + table["camera"]))
    identities = resight.read_crops(table_path).identities
    np.save(tmp_path / "noise.npy", np.random.default_rng(0).random((len(identities), 8)))
    options = {"report": tmp_path / "report.html", "pictures": True, "compare": tmp_path / "noise.npy"}
    result = resight.evaluate(table_path, vectors=np.eye(identities.max() + 1)[identities], **options)
    page = (tmp_path / "report.html").read_text()
    top_rank_classes = re.findall(r'<td><img class="([\w-]+)"', page)
    assert result.curve == (100,) * 20
    assert set(top_rank_classes[::2]) == {"match"}
    assert top_rank_classes[1::2].count("non-match") > 8
    assert "<b>" not in page


@pytest.mark.parametrize("command", ["cluster", "link"])
def test_groups_report_has_thumbnails_and_is_rejected_in_model_directory(
    first_site_table, model_directory, tmp_path, command
):
    with pytest.raises(resight.InputError, match="inside the model"):
        getattr(resight, command)(
            first_site_table, model=model_directory, report=model_directory / "pictures" / "report.html"
        )
    invoke_cli_json(
        command,
        first_site_table,
        "--model",
        model_directory,
        "--out",
        tmp_path / "labels.csv",
        "--report",
        tmp_path / "report.html",
    )
    assert (tmp_path / "report.html").read_text().count("image/jpeg") > 20
