import json
from dataclasses import replace

import pytest
from PIL import Image

from resight.api.check import check
from resight.data.metadata import describe_missing_metadata
from resight.errors import InputError
from resight.results import Result
from resight.retrieval.protocol import describe_unmatched_queries

TABLE_TEXT = """path,camera,time,recording,track,identity,split
a.png,door,10,mon,1,ann,train
b.png,hall,25,mon,1,bob,query
c.png,door,100,tue,1,bob,gallery
d.png,hall,102.5,tue,1,ann,query
e.png,hall,,tue,,ann,gallery
"""


def test_check_reports_counts_and_warnings(parse_table):
    crops = parse_table(TABLE_TEXT)
    assert json.loads(json.dumps(check(crops, images=False).to_dict())) == {
        "crops": 5,
        "cameras": 2,
        "identities": 2,
        "time_span_s": 17.5,
        "splits": {"train": 1, "query": 2, "gallery": 2},
        "tracks": 4,
        "recordings": 2,
        "notes": [
            "1 of 5 rows has no time, so transition times are disabled for that row.",
            "1 of 5 rows has no track, so grouping by track is disabled for that row.",
            *describe_unmatched_queries(crops),
            "1 identity is in both the train rows and the query or gallery rows, "
            "so scores may be higher than on unseen identities.",
        ],
    }
    (unmatched_warning,) = describe_unmatched_queries(crops)
    assert unmatched_warning.startswith("1 of 2 queries has no match in another camera")


def test_check_warns_about_table_with_only_paths(parse_table):
    result = check(parse_table("path\na\nb\n"), images=False)
    assert (result.cameras, result.identities, result.time_span_s) == (0, 0, None)
    assert result.notes == [
        "No row has a camera, so cross-camera training and transition times are disabled for all 2 rows.",
        "No row has a time, so transition times are disabled for all 2 rows.",
    ]


def test_missing_metadata_includes_single_and_synthetic_cameras(parse_table):
    crops = parse_table("path,camera,time\na,1,1\nb,2,2\n")
    assert describe_missing_metadata(crops) == []
    assert describe_missing_metadata(crops.take([0, 0]))[0].startswith("There is only one camera")
    synthetic_crops = replace(crops, has_synthetic_camera_ids=True)
    assert describe_missing_metadata(synthetic_crops)[0].startswith("No row has a camera")


def test_check_requires_all_images_unless_none_exists(parse_table, tmp_path):
    crops = parse_table(TABLE_TEXT)
    assert "only with precomputed vectors" in check(crops).notes[-1]
    for name in "abcd":
        Image.new("RGB", (8, 16)).save(tmp_path / f"{name}.png")
    with pytest.raises(InputError, match=r"e\.png"):
        check(crops)
    Image.new("RGB", (8, 16)).save(tmp_path / "e.png")
    assert check(tmp_path) == check(crops, images=False)


def test_check_returns_result_with_short_repr(parse_table):
    result = check(parse_table(TABLE_TEXT), images=False)
    assert isinstance(result, Result)
    assert repr(result).startswith("CheckResult(crops=5, cameras=2,")
    assert result.notes[-1] not in repr(result)
