from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from PIL import Image

import resight
from resight.data.loader import read_crops
from resight.errors import DataError
from resight.files import check_output_file

TABLE_TEXT = """path,camera,time,recording,track,identity,split
a/1.jpg,10,1710513005.25,mon,1,7,train
a/2.jpg,2,1710513065,mon,-1,12,
b/3.jpg,2,,tue,1,,query
b/4.jpg,,1710513125,tue,3,7,gallery
b/5.jpg,2,1710513185,,,12,gallery
"""
PATHS = ["a/1.jpg", "a/2.jpg", "b/3.jpg", "b/4.jpg", "b/5.jpg"]
SECONDS = [1710513005.25, 1710513065, None, 1710513125, 1710513185]
DATETIMES = pd.Series([None if value is None else datetime.fromtimestamp(value, UTC) for value in SECONDS])


@pytest.fixture
def dataframe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "crops.csv").write_text(TABLE_TEXT)
    return pd.read_csv(tmp_path / "crops.csv")


def assert_crops_equal(actual, expected):
    for name in ("cameras", "times", "recordings", "tracks", "identities", "splits"):
        assert_array_equal(getattr(actual, name), getattr(expected, name), err_msg=name, strict=True)
    for name in ("camera_names", "recording_names", "has_synthetic_camera_ids"):
        assert getattr(actual, name) == getattr(expected, name)
    assert [actual.root / path for path in actual.paths] == [expected.root / path for path in expected.paths]


TRANSFORMS = {
    "unchanged": lambda table: table,
    "uppercase names": lambda table: table.rename(columns=str.upper),
    "extra columns": lambda table: table.assign(box=[[1, 2]] * 5).rename(columns={"box": 0}),
    "nullable": lambda table: table.convert_dtypes(),
    "arrow": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda table: table.astype(object),
    "categorical": lambda table: table.astype("category"),
    "float32": lambda table: table.astype({"camera": "float32", "track": "float32"}),
    "mixed objects": lambda table: table.assign(camera=[10, "2", 2.0, pd.NA, np.int64(2)]),
    "path objects": lambda table: table.assign(path=[Path(path) for path in PATHS]),
    "aware datetimes": lambda table: table.assign(time=DATETIMES.dt.tz_convert("Asia/Tokyo")),
    "naive datetimes": lambda table: table.assign(time=DATETIMES.dt.tz_localize(None)),
    "datetime objects": lambda table: table.assign(time=DATETIMES.dt.tz_convert("Asia/Tokyo").astype(object)),
    "categorical datetimes": lambda table: table.assign(time=DATETIMES.astype("category")),
    "timedeltas": lambda table: table.assign(time=DATETIMES - DATETIMES[0] + timedelta(seconds=SECONDS[0])),
    "reversed index": lambda table: table.set_axis([9, 7, 5, 3, 0]),
    "string index": lambda table: table.set_axis(list("vwxyz")),
    "duplicate index": lambda table: table.set_axis([0, 1, 0, 1, 0]),
    "multi-index": lambda table: table.set_index(["camera", "path"], drop=False),
    "empty row": lambda table: table.reindex([0, 1, 99, 2, 3, 4]),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_dataframe_matches_table_file_and_is_not_modified(dataframe, transform):
    transformed = transform(dataframe)
    original = transformed.copy(deep=True)
    crops = read_crops(transformed)
    assert_crops_equal(crops, read_crops("crops.csv"))
    assert crops.paths.tolist() == PATHS
    assert_frame_equal(transformed, original)


def test_crops_do_not_alias_dataframe(dataframe):
    crops = read_crops(dataframe)
    dataframe.loc[0, ["path", "time"]] = ["other.jpg", 0]
    exported = crops.to_dataframe()
    exported.loc[0, "time"] = 0
    assert (crops.paths[0], crops.times[0]) == (PATHS[0], SECONDS[0])


def test_dataframe_site_is_name_of_current_directory(dataframe, tmp_path, monkeypatch):
    assert read_crops(dataframe).site == tmp_path.name
    monkeypatch.chdir(tmp_path.anchor)
    assert read_crops(dataframe).site == "site"


def test_dataframe_source_does_not_block_existing_output_file(dataframe, tmp_path):
    source = read_crops(dataframe).source
    check_output_file(tmp_path / "crops.csv", source)
    assert str(source) == "the DataFrame"


@pytest.mark.parametrize(
    ("columns", "index", "message"),
    [
        ({"path": [None, "b"], "camera": 1}, None, ", row 0: the path is empty"),
        ({"path": ["a", "b"], "split": ["train", "test"]}, [40, 17], ", row 17: split 'test' is invalid"),
        ({"path": ["a", "a"]}, ["x", "y"], ", row y: path 'a' is already in row x"),
        ({"path": ["a", "b"], "time": [1, np.inf]}, [5, 5], ", row at position 1: time 'inf' is not finite"),
        ({"path": ["a.jpg", "b.jpg", "Total"]}, [2, 1, 0], ", row 0: path 'Total' has no file suffix"),
        ({"path": ["a", "b"], "time": [DATETIMES[0], datetime(2024, 3, 15)]}, None, ", row 1: .* has no time zone"),
        ({"path": ["a", "b"], "camera": [1, [2]]}, None, ", row 1: the camera has the unsupported type list"),
        ({"path": [Path("caf\udce9.jpg")]}, None, ": the column 'path' cannot be converted"),
        ({"path": ["a"], "Path": ["b"]}, None, ": the column 'path' appears twice"),
        ({"path": ["a"], "camra": [1]}, None, ": .* did you mean 'camera'"),
        ({"path": []}, None, ": there are no rows"),
        ({}, None, ": there is no 'path' column"),
    ],
)
def test_dataframe_errors_name_source_and_row(columns, index, message):
    with pytest.raises(DataError, match=f"^the DataFrame{message}"):
        read_crops(pd.DataFrame(columns, index=index))


def test_dataframe_warning_names_row_label(caplog):
    read_crops(pd.DataFrame({"path": ["a", "b"], "camera": ["door", "Door"]}, index=["x", "y"]))
    assert "the DataFrame, row y: camera 'Door' differs from 'door'" in caplog.text


def test_check_resolves_dataframe_paths_against_current_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (8, 16)).save("a.png")
    with pytest.raises(DataError, match=r"^the DataFrame: the image \S*b\.png does not exist\. "):
        resight.check(pd.DataFrame({"path": ["a.png", "b.png"]}))


@pytest.mark.parametrize("text", [TABLE_TEXT, "path\na.jpg\n", "path,camera,identity\na,007,NA\nb,7,-1\n"])
@pytest.mark.parametrize("has_synthetic_camera_ids", [False, True])
def test_to_dataframe_round_trips_from_another_directory(parse_table, text, has_synthetic_camera_ids):
    crops = replace(parse_table(text), has_synthetic_camera_ids=has_synthetic_camera_ids)
    assert crops.root != Path.cwd()
    assert_crops_equal(read_crops(crops.to_dataframe()), crops)


def test_to_dataframe_decodes_names_and_marks_unknown_cells(parse_table, tmp_path):
    table = parse_table(TABLE_TEXT).take([2, 3]).to_dataframe()
    assert table.astype(object).where(table.notna(), None).to_dict("list") == {
        "path": [str(tmp_path / "b/3.jpg"), str(tmp_path / "b/4.jpg")],
        "camera": ["2", None],
        "time": [None, 1710513125],
        "recording": ["tue", "tue"],
        "track": [0, None],
        "identity": [None, 0],
        "split": ["query", "gallery"],
    }


def test_crops_repr_has_only_source_and_counts(dataframe):
    expected = "Crops(source='the DataFrame', train=2, query=1, gallery=2, cameras=2, identities=2)"
    assert repr(read_crops(dataframe)) == expected
