import av
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from synthetic_video import FRAME_COUNT, TRACK_COLORS, generate_boxes, render_frame, write_tracks

from resight import InputError
from resight.video.decoding import open_video_source

H264_B_FRAMES = {"x264-params": "bframes=3:b-adapt=0:keyint=12:scenecut=0"}
H264_NO_B_FRAMES = {"x264-params": "bframes=0:keyint=12:scenecut=0"}
H265_OPTIONS = {"x265-params": "log-level=none:pools=none:keyint=12:scenecut=0"}
FRAME_NUMBERS = range(1, FRAME_COUNT + 1)
EXPECTED_IMAGES = np.stack([render_frame(number) for number in FRAME_NUMBERS])


def encode_video(
    path, codec, options, *, frame_rate=10, container_format=None, frame_numbers=FRAME_NUMBERS, first_pts=0, scale=1
):
    size = (int(96 * scale), int(144 * scale))
    with av.open(path, "w", format=container_format) as container:
        stream = container.add_stream(codec, frame_rate, options, width=size[0], height=size[1])
        stream.cctx.thread_count = 1
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for pts, frame_number in enumerate(frame_numbers, first_pts):
            frame = av.VideoFrame.from_image(render_frame(frame_number).resize(size))
            frame = frame.reformat(format=stream.cctx.pix_fmt, threads=1)
            frame.pts = pts
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_concatenated_video(path, options, first_pts=0, second_pts=0, second_scale=1):
    """Write MPEG-TS segments of frames 1 to 15 and 16 to 30."""
    content = encode_video(path, "libx264", options, frame_numbers=range(1, 16), first_pts=first_pts).read_bytes()
    encode_video(path, "libx264", options, frame_numbers=range(16, 31), first_pts=second_pts, scale=second_scale)
    path.write_bytes(content + path.read_bytes())
    return path


def overwrite_packet(path, frame_number):
    """Overwrite the packet that is presented as `frame_number`."""
    with av.open(path) as container:
        packets = sorted((packet for packet in container.demux() if packet.size), key=lambda packet: packet.pts)
        packet_content = bytes(packets[frame_number - 1])
    assert path.read_bytes().count(packet_content) == 1
    path.write_bytes(path.read_bytes().replace(packet_content, b"\xff" * len(packet_content)))


def assert_constant_rate(frames, frame_rate=10):
    assert [frame.number for frame in frames] == list(FRAME_NUMBERS)
    assert_allclose([frame.timestamp for frame in frames], np.arange(FRAME_COUNT) / frame_rate, atol=1e-6)


def identify_frame(frame):
    """Return the number of the most similar synthetic frame."""
    image = np.asarray(frame.load_image(), np.int16)
    return np.abs(EXPECTED_IMAGES - image).sum(axis=(1, 2, 3)).argmin() + 1


@pytest.mark.parametrize(
    ("name", "codec", "options", "frame_rate"),
    [
        *[(f"a.{suffix}", "libx264", H264_B_FRAMES, 10) for suffix in ("avi", "asf", "mpg", "mkv", "ts", "h264")],
        ("a.avi", "mpeg4", {"bf": "2"}, 10),
        ("a.mpg", "mpeg2video", {"bf": "2"}, 30),
        ("a.m2v", "mpeg2video", {"bf": "2"}, 30),
        ("a.hevc", "libx265", H265_OPTIONS, 15),
    ],
)
def test_reordered_and_raw_streams_have_true_timestamps(tmp_path, caplog, name, codec, options, frame_rate):
    frames = list(open_video_source(encode_video(tmp_path / name, codec, options, frame_rate=frame_rate)).frames)
    assert_constant_rate(frames, frame_rate)
    assert [identify_frame(frame) for frame in frames[:6]] == [1, 2, 3, 4, 5, 6]
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "container_format", "codec", "options"),
    [
        ("a.mjpeg", "mjpeg", "mjpeg", {}),
        ("a.mjpg", "mpjpeg", "mjpeg", {}),
        ("a.jpg", "mjpeg", "mjpeg", {}),
        ("a.hevc", "hevc", "libx265", {"x265-params": "log-level=none:pools=none:vui-timing-info=0"}),
    ],
)
def test_stream_without_frame_rate_requires_rate(tmp_path, name, container_format, codec, options):
    path = encode_video(tmp_path / name, codec, options, container_format=container_format)
    with pytest.raises(InputError, match=r"states no frame rate; .* with rate"):
        open_video_source(path)
    if path.suffix != ".jpg":  # FFmpeg reads that as one image
        assert_constant_rate(list(open_video_source(path, 5).frames), 5)


@pytest.mark.parametrize("options", [H264_B_FRAMES, H264_NO_B_FRAMES])
@pytest.mark.parametrize(("first_pts", "second_pts"), [(0, 0), (10, 24), (50_000, 10)])
def test_timestamps_continue_after_reset(tmp_path, caplog, options, first_pts, second_pts):
    path = write_concatenated_video(tmp_path / "a.ts", options, first_pts, second_pts)
    assert_constant_rate(list(open_video_source(path).frames))
    assert "frame 16 resets the timestamps" in caplog.text


@pytest.mark.parametrize(("codec", "options"), [("libx264", H264_B_FRAMES), ("mpeg2video", {"bf": "2"})])
def test_sparse_program_stream_timestamps_have_constant_rate(tmp_path, caplog, codec, options):
    path = encode_video(tmp_path / "a.mpg", codec, options, frame_rate=25, frame_numbers=[*FRAME_NUMBERS] * 10)
    assert_allclose([frame.timestamp for frame in open_video_source(path).frames], np.arange(300) / 25, atol=1e-6)
    assert not caplog.text


def test_forward_discontinuity_is_preserved_with_warning(tmp_path, caplog):
    path = write_concatenated_video(tmp_path / "a.ts", H264_NO_B_FRAMES, second_pts=600)
    assert list(open_video_source(path).frames)[15].timestamp == pytest.approx(60)
    assert "frame 16 follows a timestamp discontinuity" in caplog.text


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", H264_NO_B_FRAMES),
        ("a.mp4", "libx264", H264_B_FRAMES),
        ("a.mkv", "libx264", H264_B_FRAMES),
        ("a.mp4", "libx265", H265_OPTIONS),
        ("a.avi", "mjpeg", {}),
    ],
)
@pytest.mark.parametrize("damaged_number", [1, 9, 10, 30])
def test_damaged_packet_does_not_shift_later_frames(tmp_path, caplog, name, codec, options, damaged_number):
    path = encode_video(tmp_path / name, codec, options)
    overwrite_packet(path, damaged_number)
    frames = list(open_video_source(path).frames)
    assert_constant_rate(frames)
    assert frames[damaged_number - 1].load_image is None
    assert identify_frame(frames[24]) == 25
    assert "cannot be decoded" in caplog.text


def test_stream_cut_between_keyframes_starts_at_first_decoded_frame(tmp_path, caplog):
    path = encode_video(tmp_path / "a.ts", "libx264", H264_B_FRAMES)
    with av.open(path) as container:
        offset = [packet.pos for packet in container.demux()][3]
    path.write_bytes(path.read_bytes()[offset:])
    frames = list(open_video_source(path).frames)
    assert (len(frames), frames[0].timestamp, identify_frame(frames[0])) == (18, 0, 13)
    assert not caplog.text


def test_crop_skips_only_damaged_frame(run_crop, tmp_path, caplog):
    path = encode_video(tmp_path / "a.mp4", "libx264", H264_NO_B_FRAMES)
    overwrite_packet(path, 10)
    table = run_crop(path, every=0)
    assert table["frame"].tolist() == [row[0] for row in generate_boxes() if row[0] != 10]
    assert_allclose(table["time"], (table["frame"] - 1) / 10)
    assert "skipped 3 of 76 crops" in caplog.text


@pytest.mark.parametrize("scale", [0.5, 2])
@pytest.mark.parametrize("box_coordinates", ["first-frame", "each-frame"])
def test_size_change_requires_box_coordinates(run_crop, tmp_path, scale, box_coordinates):
    path = write_concatenated_video(tmp_path / "a.ts", H264_B_FRAMES, second_pts=20, second_scale=scale)
    rows = generate_boxes()
    for index, (frame, track_id, left, top, width, height) in enumerate(rows):
        if frame > 15 and box_coordinates == "each-frame":
            rows[index] = (
                frame,
                track_id,
                (left - 1) * scale + 1,
                (top - 1) * scale + 1,
                width * scale,
                height * scale,
            )
    options = {"tracks": write_tracks(tmp_path / "scaled.txt", rows), "every": 0}
    with pytest.raises(InputError, match=rf"96 x 144 to {96 * scale:.0f} x \d+ at frame 16. Set box_coordinates"):
        run_crop(path, **options)
    table = run_crop(path, box_coordinates=box_coordinates, **options)
    assert len(table) == len(rows)
    for crop_path, track_id in zip(table["path"], table["track"], strict=True):
        mean_color = np.asarray(Image.open(tmp_path / "site" / crop_path)).mean(axis=(0, 1))
        assert_allclose(mean_color, TRACK_COLORS[int(track_id)], atol=35)


def test_size_change_in_image_sequence_is_rejected(run_crop, tmp_path):
    render_frame(8).resize((48, 72)).save(tmp_path / "walk" / "img1" / "000008.png")
    with pytest.raises(InputError, match="48 x 72 at frame 8"):
        run_crop()
