import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from resight.data.loader import read_crops
from resight.errors import InputError

TABLE_TEXT = """path,camera,time,recording,track,identity,split
a/1.jpg,cam10,12.5,mon,1,007,train
a/2.jpg,cam2,1300.25,mon,1,7,
b/3.jpg,cam2,,tue,1,NA,query
b/4.jpg,,4,tue,1,NA,gallery
b/5.jpg,cam2,5,,1,,gallery
"""


@pytest.mark.parametrize(
    "text",
    [
        TABLE_TEXT,
        TABLE_TEXT.rstrip(),
        "\ufeff" + TABLE_TEXT.replace("\n", "\r\n"),
        TABLE_TEXT.replace("\n", "\r"),
        TABLE_TEXT.replace(",", "\t"),
        TABLE_TEXT.replace(",", ";").replace("12.5", "12,5").replace("1300.25", "1.300,25"),
        TABLE_TEXT.replace("12.5", '"12,5"').replace("1300.25", '"1300,25"'),
        TABLE_TEXT.replace(",", " , ").replace("path", " PATH").replace("camera", "Camera"),
        TABLE_TEXT.replace("\n", "\n\n,,,,,,\n  \n"),
        'Crops; the 5" lens, with camera, time\n\n' + TABLE_TEXT,
        TABLE_TEXT.replace("\n", ",note\n"),
        TABLE_TEXT.replace(".jpg,", ".jpg, ").replace("gallery\n", "gallery,\n").replace("7,\n", "7\n"),
        TABLE_TEXT.replace("/", "\\"),
        TABLE_TEXT.replace("query", "Query").replace("gallery", "GALLERY"),
        TABLE_TEXT.replace("b/3", TABLE_TEXT.splitlines()[0] + "\nb/3"),
    ],
)
def test_table_format_variants_yield_same_crops(parse_table, list_records, tmp_path, text):
    crops = parse_table(text)
    assert list_records(crops) == [
        ("a/1.jpg", "cam10", 0, "train"),
        ("a/2.jpg", "cam2", 1, "train"),
        ("b/3.jpg", "cam2", 2, "query"),
        ("b/4.jpg", None, 2, "gallery"),
        ("b/5.jpg", "cam2", -1, "gallery"),
    ]
    assert crops.camera_names == ("cam2", "cam10")
    assert_array_equal(crops.times, [12.5, 1300.25, np.nan, 4, np.nan])
    assert crops.recordings.tolist() == [0, 0, 1, 1, -1]
    assert crops.tracks.tolist() == [2, 0, 1, -1, -1]
    assert crops.root == tmp_path


def test_table_requires_only_path_column(parse_table, list_records):
    crops = parse_table("path,recording,track\na.jpg,,4\n/data/b\\c.jpg,,4\n")
    assert list_records(crops) == [("a.jpg", None, -1, "train"), ("/data/b\\c.jpg", None, -1, "train")]
    assert crops.recordings.tolist() == crops.tracks.tolist() == [0, 0]
    assert np.isnan(crops.times).all()
    assert read_crops(crops) is crops


def test_similar_names_are_normalized_or_reported(parse_table, caplog):
    assert parse_table("path,camera\na,caf\u00e9\nb,cafe\u0301\n").camera_names == ("caf\u00e9",)
    assert not caplog.text
    assert parse_table("path,camera\na,door\nb,Door\n").camera_names == ("Door", "door")
    assert "row 3: camera 'Door' differs from 'door'" in caplog.text


def test_image_may_be_both_query_and_gallery(parse_table):
    assert parse_table("path,split\na.jpg,query\na.jpg,gallery\n").splits.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\npath,camera\n\na.jpg,1\n,2\n", "row 6: the path is empty"),
        ('path,note\na.jpg,"two\nlines"\n,x\n', "row 4: the path is empty"),
        ("path,split\na.jpg,test\n", "row 2: split 'test' is invalid. Use train, query or gallery"),
        ("path,Camera,camera \na.jpg,1,2\n", "row 1: the column 'camera' appears twice"),
        ("path\na.jpg\nb.jpg\na.jpg\n", "row 4: path 'a.jpg' is already in row 2"),
        ("file;camera\na.jpg;1\n", "row 1: there is no 'path' column among 'file', 'camera'"),
        ("path,time\na.jpg,1\nb.jpg,12,5\n", "row 3: more cells than the header"),
        ("Title\npath,time\na.jpg,1\nb.jpg,1,2,3,4\n", "row 4: more cells than the header"),
        ('path,camera\na.jpg,1\nb.jpg,"door\n', "row 3: a quote is never closed"),
        ("path,time\na.jpg,1\nb.jpg,2\nTotal,3\n", "row 4: path 'Total' has no file suffix"),
        ("path,camera\n,\n", "no rows"),
        ("\n", "the file is empty"),
        ("path\ncaf\xe9.jpg\n".encode("cp1252"), "row 2: not UTF-8"),
    ],
)
def test_table_errors_name_file_and_row(parse_table, text, message):
    with pytest.raises(InputError, match=rf"crops\.csv.*{message}"):
        parse_table(text)


def test_missing_and_unsupported_files_are_rejected(parse_table, tmp_path):
    with pytest.raises(InputError, match=r"missing\.csv: there is no such file"):
        read_crops(tmp_path / "missing.csv")
    with pytest.raises(InputError, match="not a readable Parquet file"):
        parse_table(TABLE_TEXT, "crops.parquet")
    with pytest.raises(InputError, match=r"a \.xlsx file cannot be DATA"):
        parse_table(TABLE_TEXT, "crops.xlsx")


def test_parquet_numbers_are_read_as_names(tmp_path, list_records):
    columns = {
        "Path": ["a.jpg", "b.jpg", "c.jpg"],
        "camera": pa.array([10, None, 2]),
        "identity": pa.array([10.0, 9.0, np.nan]),
        "time": pa.array([1_700_000_000_250, None, 0], pa.timestamp("ms", "Asia/Tokyo")),
        "split": pa.array(["query", None, "query"]).dictionary_encode(),
        "box": [[1, 2], [3], []],
    }
    pq.write_table(pa.table(columns), tmp_path / "crops.parquet")
    crops = read_crops(tmp_path / "crops.parquet")
    assert list_records(crops) == [
        ("a.jpg", "10", 1, "query"),
        ("b.jpg", None, 0, "train"),
        ("c.jpg", "2", -1, "query"),
    ]
    assert_array_equal(crops.times, [1_700_000_000.25, np.nan, 0])


def test_parquet_errors_number_rows_from_one(tmp_path):
    pd.DataFrame({"path": ["a.jpg", "b.jpg"], "time": [1.0, np.inf]}).to_parquet(tmp_path / "crops.parquet")
    with pytest.raises(InputError, match="row 2: time 'inf' is not finite"):
        read_crops(tmp_path / "crops.parquet")


@pytest.mark.parametrize(
    ("column_name", "suggestion"), [("camra", "camera"), ("Idenity", "identity"), ("splt", "split")]
)
def test_misspelled_column_is_rejected_with_suggestion(tmp_path, column_name, suggestion):
    (tmp_path / "crops.csv").write_text(f"path,{column_name}\na.jpg,train\n")
    with pytest.raises(InputError, match=f"did you mean '{suggestion}'"):
        read_crops(tmp_path)


def test_synonym_of_missing_column_logs_warning(tmp_path, caplog):
    (tmp_path / "crops.csv").write_text("path,Timestamp,camera,camera_id\na.jpg,1,door,4\n")
    read_crops(tmp_path)
    assert [message.partition(": ")[2] for message in caplog.messages] == [
        "the column 'Timestamp' is ignored; did you mean 'time'?"
    ]


@pytest.mark.parametrize("track", ["-1", "-1.0", "NA", "na", "NaN", "nan", "N/A", "null", "NULL", "none", "None", ""])
def test_missing_track_markers_yield_no_track(parse_table, caplog, track):
    crops = parse_table(f"path,camera,track\na,door,{track}\nb,door,{track}\nc,door,4\nd,door,NA\n")
    assert crops.tracks.tolist() == [-1, -1, 0, -1]
    assert not caplog.text


def test_missing_track_markers_match_only_whole_track_cells(parse_table):
    crops = parse_table("path,camera,identity,track\na,-1,-1,-10\nb,-1,NA,-1.5\nc,-1,none,nancy\nd,-1,-1,2-1\n")
    assert sorted(crops.tracks) == [0, 1, 2, 3]
    assert crops.camera_names == ("-1",)
    assert crops.identities.tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize("tracks", [[-1, 3, -1], [-1.0, 3.0, np.nan]])
def test_parquet_track_of_minus_one_yields_no_track(tmp_path, tracks):
    pd.DataFrame({"path": ["a", "b", "c"], "track": tracks}).to_parquet(tmp_path / "crops.parquet")
    assert read_crops(tmp_path / "crops.parquet").tracks.tolist() == [-1, 0, -1]
