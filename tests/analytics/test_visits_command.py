from pathlib import Path

import pandas as pd
import pytest
from cli_runner import invoke_cli, invoke_cli_json

import resight

CROPS = """path,camera,time,track
a.jpg,=door<b>,2024-03-15 14:30:00,1
b.jpg,=door<b>,2024-03-15 14:32:00,1
c.jpg,hall,2024-03-15 14:32:30,1
d.jpg,hall,2024-03-15 14:32:30,2
"""
PEOPLE = "path,person\na.jpg,1\nb.jpg,1\nc.jpg,1\nd.jpg,2\n"
COMMAND = ("visits", "crops.csv", "--people", "people.csv", "--out", "visits.csv")


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("crops.csv").write_text(CROPS)
    Path("people.csv").write_text(PEOPLE)


def test_command_writes_table_and_report_with_escaped_names():
    statistics = invoke_cli_json(*COMMAND, "--report", "visits.html", "--clock-offset", "hall=10")
    assert Path("visits.csv").read_text().splitlines() == [
        "person,camera,start,end,duration_s",
        "1,'=door<b>,1710513000.0,1710513120.0,120.0",
        "1,hall,1710513140.0,1710513140.0,0.0",
        "2,hall,1710513140.0,1710513140.0,0.0",
    ]
    assert statistics["routes"][0]["transit"]["median_s"] == 20
    page = Path("visits.html").read_text()
    assert "=door&lt;b&gt;" in page
    assert "2024-03-15 14:32:20" in page
    assert "<b>" not in page


def test_data_without_times_gives_counts():
    Path("crops.csv").write_text("path\na.jpg\nb.jpg\nc.jpg\nd.jpg\n")
    result = invoke_cli(*COMMAND, "--report", "visits.html")
    assert "unique_visitors: 2" in result.stdout
    assert Path("visits.csv").read_text().splitlines()[1:] == ["1,,,,", "2,,,,"]
    assert "No row has a time" in Path("visits.html").read_text()


def test_spreadsheet_file_and_dataframe_give_same_result():
    expected = resight.visits("crops.csv", people="people.csv").to_dataframe()
    dataframe = pd.read_csv("people.csv")
    Path("people.csv").write_text("\ufeffPerson;Path\r\n2,0;d.jpg\r\n1;./c.jpg\r\n1;b.jpg\r\n1;a.jpg\r\n;\r\n")
    for people in ("people.csv", dataframe):
        pd.testing.assert_frame_equal(resight.visits("crops.csv", people=people).to_dataframe(), expected)


def test_crops_without_person_are_skipped_with_warning():
    Path("people.csv").write_text("path,person\na.jpg,guard\nb.jpg,-1\nc.jpg,\n")
    result = invoke_cli(*COMMAND)
    assert "are not counted: 3" in result.stderr
    assert pd.read_csv("visits.csv")["person"].tolist() == ["guard"]


@pytest.mark.parametrize(
    ("people", "arguments", "message"),
    [
        ("path,person\nother.jpg,1\n", (), "gives no path"),
        (PEOPLE + "a.jpg,2\n", (), "row 6"),
        ("path,cluster\na.jpg,1\n", (), "'person' is missing"),
        (PEOPLE, ("--out", "people.csv"), "also an input"),
        (PEOPLE, ("--report", "visits.csv"), "same file"),
        (PEOPLE, ("--clock-offset", "hall"), "--clock-offset must be CAMERA=SECONDS"),
        (PEOPLE, ("--clock-offset", "hal=5"), "did you mean 'hall'"),
    ],
)
def test_invalid_input_is_refused(people, arguments, message):
    Path("people.csv").write_text(people)
    result = invoke_cli(*COMMAND, *arguments)
    assert result.exit_code == 2
    assert message in result.stderr
    assert not Path("visits.csv").exists()
