import numpy as np
import pandas as pd
import pytest

from resight.data.benchmarks.counters import is_file_counter
from resight.data.loader import read_crops

INDICES = np.arange(48)
IDENTITIES = INDICES // 6 + 1
CAMERAS = INDICES % 2 + 1


@pytest.fixture(params=["{:04}_c{}s1_{:06}_00.jpg", "{:04}_c{}_f{:07}.jpg"], ids=["market", "duke"])
def read_times(request, create_tree):
    def read(frames):
        names = " ".join(map(request.param.format, IDENTITIES, CAMERAS, frames, strict=True))
        return read_crops(create_tree({"bounding_box_train": names})).times

    return read


@pytest.mark.parametrize(
    "frames",
    [
        pytest.param(INDICES % 6 + 1, id="per identity"),
        pytest.param(INDICES % 6 // 2, id="per identity and camera"),
        pytest.param(INDICES // 2, id="per camera"),
        pytest.param(np.random.default_rng(0).permutation(48), id="shuffled"),
        pytest.param(INDICES + 5000, id="offset"),
        pytest.param(INDICES % 6 * 10 + 10, id="per identity in steps of 10"),
        pytest.param(INDICES % 6 // 2 * 25 + 1, id="per identity and camera in steps of 25"),
        pytest.param(INDICES * 0, id="constant"),
    ],
)
def test_file_counter_yields_no_times(read_times, frames, caplog):
    assert np.isnan(read_times(frames)).all()
    assert "file counter" in caplog.text


@pytest.mark.parametrize("frames", [INDICES * 25 + 1, IDENTITIES * 500 + INDICES % 6], ids=["sampled", "tracks"])
def test_frame_numbers_yield_times(read_times, frames):
    assert np.isfinite(read_times(frames)).all()


def test_long_sequence_with_constant_step_is_counter_unless_it_has_gaps():
    indices = np.arange(120)
    table = pd.DataFrame({"identity": indices // 6, "camera": indices % 2, "split": 0})
    assert is_file_counter(table.assign(frame=5000 + 10 * indices))
    assert not is_file_counter(table.assign(frame=10 * indices + 50 * table["identity"]))


def test_sampled_video_of_people_who_enter_and_stay_is_not_counter():
    rows = [(identity, 0, 0, frame) for identity in range(8) for frame in range(100 * identity, 1000, 25)]
    assert not is_file_counter(pd.DataFrame(rows, columns=["identity", "camera", "split", "frame"]))
