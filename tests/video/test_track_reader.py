import pytest

from resight import InputError
from resight.video.boxes import TRACK_COLUMNS
from resight.video.track_classes import parse_classes
from resight.video.track_reader import TrackFile, read_tracks

CLEAN_TEXT = "1,7,10.5,20,30,60,1,-1,-1,-1\n2,7,-4,21,30,60,0.9,-1,-1,-1\n"
MOT_HEADER = "frame,id,left,top,width,height"
EXPECTED_BOXES = [[1, 7, 10.5, 20, 30, 60], [2, 7, -4, 21, 30, 60]]


def read_boxes(path, classes=None, **options):
    track_file = TrackFile(path, classes=parse_classes(classes), **options)
    return read_tracks(track_file, (320, 240), "door")[TRACK_COLUMNS].to_numpy().tolist()


def parse_tracks(tmp_path, text, **options):
    (tmp_path / "tracks.txt").write_bytes(text.encode())
    return read_boxes(tmp_path / "tracks.txt", **options)


def format_scene(person_cells, car_cells, header=""):
    """Return the person of EXPECTED_BOXES and a car, each followed by the given cells."""
    person_rows = f"1,7,10.5,20,30,60,{person_cells}\n2,7,-4,21,30,60,{person_cells}\n"
    return f"{header}\n{person_rows}1,8,99,99,70,30,{car_cells}\n2,8,95,99,70,30,{car_cells}\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_TEXT,
        "\ufeff" + CLEAN_TEXT.replace("\n", "\r\n"),
        CLEAN_TEXT.replace(",", "\t"),
        CLEAN_TEXT.replace(",", "  "),
        CLEAN_TEXT.replace(",", ", "),
        CLEAN_TEXT.replace(",", ";").replace(".", ","),
        CLEAN_TEXT.replace(",", " ").replace(".", ","),
        CLEAN_TEXT.replace("10.5", '"10,5"'),
        CLEAN_TEXT.replace(",7,", ",007,"),
        CLEAN_TEXT.replace("\n", ",\n,,,\n\n"),
        "Door camera, 15 March\n\nFrame,ID,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n" + CLEAN_TEXT,
        "2024 03 15 door\n" + CLEAN_TEXT,
        "Track ID;Frame;X;Y;W;H\n7;1;10,5;20;30;60\n7;2;-4;21;30;60\n",
        "row,frame,id,x,y,w,h\n0,1,7,10.5,20,30,60\n1,2,7,-4,21,30,60\n",
        "1.0e+00,7.0,10.5,20,30,60\n2,7,-4,21,30,60",
        CLEAN_TEXT + CLEAN_TEXT,
        CLEAN_TEXT + "3,7,1,1,9,9,0,-1,-1,-1\n3,-1,1,1,9,9,1,-1,-1,-1\n",
        "1,7,10.5,20,30,60,1,1,0.8\n2,7,-4,21,30,60,1,1,1\n1,8,1,1,9,9,1,3,1\n1,9,1,1,9,9,0,1,1\n",
        "1,7,10.5,20,30,60,0.7,2,0\n2,7,-4,21,30,60,0.8,2,5\n",
        "1,7,10.5,20,30,60,0.00,-1,-1,-1\n2,7,-4,21,30,60,0.00,-1,-1,-1\n",
        "1,7,10.5,20,30,60,0\n2,7,-4,21,30,60,0\n",
        "1,7,10.5,20,30,60,0,0,-1\n2,7,-4,21,30,60,0,0,-1\n",
        "frame,id,x1,y1,x2,y2\n1,7,9.5,19,39.5,79\n2,7,-5,20,25,80\n",
        "frame,id,x0,y0,x1,y1\n1,7,9.5,19,39.5,79\n2,7,-5,20,25,80\n",
        "xmin,xmax,ymin,ymax,Track ID,Frame,width,height\n9.5,39.5,19,79,7,1,320,240\n-5,25,20,80,7,2,320,240\n",
        "id,frame,x,y,w,h\n,,px,px,px,px\n7,1,10.5,20,30,60\n7,2,-4,21,30,60\n",
        "1,7,10.5,20,30,60,person\n2,7,-4,21,30,60,Person.\n",
        "frame,id,cx,cy,w,h\n1,7,24.5,49,30,60\n2,7,10,50,30,60\n",
        "frame,id,x,y,w,h\n1,7,10.5,20,30,60\nframe,id,x,y,w,h\n2,7,-4,21,30,60\n",
    ],
)
def test_read_tracks_ignores_formatting(tmp_path, text):
    assert parse_tracks(tmp_path, text) == EXPECTED_BOXES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no boxes"),
        ("1,7,10,20,30\n", "no boxes"),
        (CLEAN_TEXT.replace(",7,", ",-1,"), "a detection"),
        (CLEAN_TEXT + "\n3,7,x,1,9,9,1,-1,-1,-1\n", "row 4: left 'x'"),
        ("1,seven,1,1,9,9,1,-1,-1,-1\n" + CLEAN_TEXT, "row 1: track 'seven'"),
        (CLEAN_TEXT + "3,7,1,1", "row 3: the width"),
        (CLEAN_TEXT + "2.5,7,1,1,9,9,1,-1,-1,-1\n", "not an integer"),
        (CLEAN_TEXT + "2,7,1,1,9,9,1,-1,-1,-1\n", "row 3: track '7' has two boxes"),
        (CLEAN_TEXT + "0,7,1,1,9,9,1,-1,-1,-1\n", "row 3: .* first_frame 0"),
        ("frame,id,x1,y1,x2,score\n1,7,10,20,40,80\n", "no bottom column"),
        ("x1,y1,x2,y2,class_id,tracker_id\n10,20,40,80,0,7\n", "no frame column"),
        ("1,7,0.5,0.5,0.1,0.3\n", "fractions .* box_format"),
    ],
)
def test_read_tracks_names_malformed_cell(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        parse_tracks(tmp_path, text)


def test_read_tracks_shifts_zero_based_frames(tmp_path):
    assert parse_tracks(tmp_path, "0,7,10.5,20,30,60\n1,7,-4,21,30,60\n", first_frame=0) == EXPECTED_BOXES


@pytest.mark.parametrize(
    ("text", "column_number", "person_class"),
    [
        (format_scene("0", "2"), 7, 0),
        (format_scene("0,-1,-1,0", "2,-1,-1,0"), 7, 0),
        (format_scene("0,-1,-1,-1", "1,-1,-1,-1"), 7, 0),
        (format_scene("0,-1,-1", "1,-1,-1"), 7, 0),
        (format_scene("1,0.9", "3,0.8"), 7, 1),
        (format_scene("0.9,0,-1", "0.8,2,-1"), 8, 0),
        (format_scene("0.9,0.0", "0.8,2.0"), 8, "0"),
        (format_scene("1,0,-1", "1,1,-1"), 8, [0]),
        (format_scene("0,0,-1,-1", "0,2,-1,-1"), 8, "0,5"),
        (format_scene("1,2,1", "1,1,1"), 8, 2),
        (format_scene("0.9,-1,-1,-1,0", "0.8,-1,-1,-1,2"), 11, 0),
        (format_scene("0,0.9", "2,0.8", f"{MOT_HEADER},Class ID,score"), 7, 0),
        (format_scene("Worker", "forklift", f"{MOT_HEADER},label"), 7, "worker"),
    ],
)
def test_ambiguous_classes_require_selection(tmp_path, text, column_number, person_class):
    with pytest.raises(InputError, match=f"column {column_number} has .* Set classes"):
        parse_tracks(tmp_path, text)
    assert parse_tracks(tmp_path, text, classes=person_class) == EXPECTED_BOXES
    assert len(parse_tracks(tmp_path, text, classes="all")) == 4
    with pytest.raises(InputError, match="no box has the class 77"):
        parse_tracks(tmp_path, text, classes=77)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (format_scene("0.9,person", "0.8,car"), "car (2 boxes)"),
        (format_scene("3,Pedestrian", "0,Car", f"{MOT_HEADER},class_id,class_name"), "car (2 boxes)"),
        (format_scene("1,1,1", "1,3,1"), "3 (2 boxes)"),
        (format_scene("1,-1,-1,-1", "0,-1,-1,-1"), "2 boxes with 0 in column 7"),
    ],
)
def test_skipped_rows_are_counted_in_warning(tmp_path, caplog, text, warning):
    assert parse_tracks(tmp_path, text) == EXPECTED_BOXES
    assert warning in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        format_scene("90", "75"),
        format_scene("0.9,0,0", "0.8,0,1"),
        format_scene("1,4.5,2.25,0", "1,7.5,3.5,0"),
        format_scene("0", "1", f"{MOT_HEADER},occluded"),
    ],
)
def test_other_columns_are_not_read_as_classes(tmp_path, text):
    assert len(parse_tracks(tmp_path, text)) == 4


def test_class_column_overrides_detection(tmp_path):
    assert len(parse_tracks(tmp_path, format_scene("1,4", "1,5"), class_column=0)) == 4
    assert parse_tracks(tmp_path, format_scene("1,0,4", "1,0,5"), class_column=9, classes=4) == EXPECTED_BOXES
    with pytest.raises(InputError, match="class_column must be one of 0, 7, 8"):
        parse_tracks(tmp_path, format_scene("1,4", "1,5"), class_column=3)


def test_file_without_person_class_is_rejected(tmp_path):
    with pytest.raises(InputError, match="Set classes"):
        parse_tracks(tmp_path, format_scene("0.9,car", "0.9,car"))


@pytest.mark.parametrize("labels", ["car\nperson\n", "\ufeffCar\r\nPedestrian \r\n\r\n"])
def test_cvat_labels_name_the_classes(tmp_path, labels):
    (tmp_path / "labels.txt").write_bytes(labels.encode())
    text = format_scene("1,2,1.0", "1,1,1.0")
    assert parse_tracks(tmp_path, text) == parse_tracks(tmp_path, text, classes=2) == EXPECTED_BOXES
    assert [row[1] for row in parse_tracks(tmp_path, text, classes="car")] == [8, 8]


@pytest.mark.parametrize("frame_column", ["frame_index", "video_frame", "n"])
def test_supervision_csv_is_read_by_class_name(tmp_path, frame_column):
    text = (
        f"x_min,y_min,x_max,y_max,class_id,confidence,tracker_id,class_name,{frame_column}\n"
        "9.5,19,39.5,79,1,0.9,7,person,0\n1,1,70,30,0,0.9,8,car,0\n1,1,9,30,1,0.3,,person,1\n-5,20,25,80,1,0,7,person,1\n"
    )
    assert parse_tracks(tmp_path, text, first_frame=0) == EXPECTED_BOXES


@pytest.mark.parametrize(("left", "top", "step"), [(5, 5, 3), (200, 100, -4), (250, 100, 0), (100, 20, 0)])
def test_headerless_corners_require_box_format(tmp_path, left, top, step):
    expected = [[frame, 1, left + step * frame, top, 24, 60] for frame in range(1, 9)]
    text = "".join(f"{frame},1,{x},{y},{x + width},{y + height}\n" for frame, _, x, y, width, height in expected)
    with pytest.raises(InputError, match="box_format to xyxy"):
        parse_tracks(tmp_path, text)
    assert parse_tracks(tmp_path, text, box_format="xyxy") == expected


def test_sizes_that_exceed_the_position_are_not_read_as_corners(tmp_path, caplog):
    expected = [[frame, 1, 3 * frame, 10, 80, 200] for frame in range(1, 9)]
    assert parse_tracks(tmp_path, "".join(",".join(map(str, row)) + "\n" for row in expected)) == expected
    assert not caplog.text
    assert parse_tracks(tmp_path, "1,1,10,20,30,60\n") == [[1, 1, 10, 20, 30, 60]]
    assert "box_format" in caplog.text


@pytest.mark.parametrize("score", ["", " 0.9", " 1"])
def test_ultralytics_labels_are_scaled_to_frame(tmp_path, score):
    directory = tmp_path / "labels"
    directory.mkdir()
    (directory / "door_2.txt").write_text(f"0 0.5 0.5 0.1 0.25{score} 7\n0 0.2 0.2 0.1 0.25{score}\n")
    (directory / "door_10.txt").write_text(f"0 0.25 0.5 0.1 0.25{score} 7\r\n\r\n")
    (directory / "door_2_1.txt").write_text(f"0 0.1 0.1 0.1 0.25{score} 1\n")  # of the video door_2
    expected = [[2, 7, 145, 91, 32, 60], [10, 7, 65, 91, 32, 60]]
    assert read_boxes(directory) == read_boxes(tmp_path) == expected
    (directory / "door_3.txt").write_text(f"2 0.5 0.5 0.3 0.1{score} 8\n")
    with pytest.raises(InputError, match="Set classes"):
        read_boxes(directory)
    assert read_boxes(directory, classes=0) == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("notes.txt", "", "no VIDEO_FRAME.txt"),
        ("door_1.txt", "0 0.5 0.5 0.1 0.2\n", "a detection"),
        ("door_1.txt", "0 0.5 0.5 0.1 0.2 0.9\n", "a detection"),
        ("door_1.txt", "0 0.5 x 0.1 0.2 1\n", "row 1 of door_1.txt: top 'x'"),
    ],
)
def test_invalid_ultralytics_labels_are_rejected(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_boxes(tmp_path)
