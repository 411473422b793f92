from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.scenes import make_crops, make_scene

from resight.config.labeling import LabelingConfig
from resight.gallery.schema import build_crops
from resight.labeling.pipeline import generate_pseudo_labels
from resight.spatiotemporal.clock_steps import compute_step_corrections
from resight.spatiotemporal.likelihood_ratio import fit_likelihood_ratio
from resight.spatiotemporal.model import compute_time_scores
from resight.spatiotemporal.scoring import JointScorer

DURATION_SECONDS = 9000
CLOCK_ERRORS = {
    "restart": lambda times: np.where(times > 6000, -2000.0, 0),
    "two steps": lambda times: np.where(times > 3000, 40.0, 0) + np.where(times > 6500, 500, 0),
    "drift": lambda times: times / 100,
}


def generate_crops(seed=0):
    return make_scene(300, crops_per_visit=1, duration_seconds=DURATION_SECONDS, seed=seed)[0]


def inject_clock_error(crops, error_name, camera=1):
    """Return the crops with a clock error in one camera, and their true times.

    Crops whose timestamps would repeat earlier ones are dropped, as if the recorder had been off.
    """
    times = crops.times + np.where(crops.cameras == camera, CLOCK_ERRORS[error_name](crops.times), 0)
    recorded_indices = np.flatnonzero((times >= crops.times) | (times > 6000))
    return replace(crops, times=times).take(recorded_indices), crops.times[recorded_indices]


def generate_noisy_labels(crops):
    rng = np.random.default_rng(1)
    return np.where(rng.random(len(crops)) < 0.15, rng.integers(300, size=len(crops)), crops.identities)


def count_clock_steps(crops, labels):
    return len(fit_likelihood_ratio(crops, labels).clock_steps)


def test_step_corrections_match_loop_oracle():
    rng = np.random.default_rng(0)
    clock_steps = np.array([[2, 10, 5], [2, 50, -7], [0, 30, 100.0]])
    cameras = rng.integers(-1, 4, 500)
    times = rng.integers(70, size=500).astype(float)
    expected = np.zeros(500)
    for index, (camera, time) in enumerate(zip(cameras, times, strict=True)):
        for step_camera, step_time, correction in clock_steps:
            if step_camera == camera and time >= step_time:
                expected[index] = correction
    assert_array_equal(compute_step_corrections(clock_steps, cameras, times), expected)


@pytest.mark.parametrize("camera", range(4))
@pytest.mark.parametrize("error_name", CLOCK_ERRORS)
def test_clock_error_is_corrected(error_name, camera):
    crops, true_times = inject_clock_error(generate_crops(camera), error_name, camera)
    time_model = fit_likelihood_ratio(crops, generate_noisy_labels(crops))
    residuals = time_model.build_time_table(crops).corrected_times - true_times
    is_same_identity = crops.identities[:, None] == crops.identities
    source_indices, target_indices = np.nonzero(is_same_identity & (crops.cameras[:, None] == camera))
    pair_residuals = residuals[source_indices] - residuals[target_indices]
    for target_camera in set(range(4)) - {camera}:
        differences = pair_residuals[crops.cameras[target_indices] == target_camera]
        assert np.mean(np.abs(differences - np.median(differences)) < 20) > 0.8  # below 0.5 without correction


@pytest.mark.parametrize("seed", range(5))
def test_accurate_clocks_get_no_step(seed):
    crops = generate_crops(seed)
    assert count_clock_steps(crops, generate_noisy_labels(crops)) == 0


@pytest.mark.parametrize("seed", range(5))
def test_reversal_of_traffic_direction_gets_no_step(seed):
    rng = np.random.default_rng(seed)
    entry_times = rng.uniform(0, DURATION_SECONDS, 400)
    is_inbound = rng.random(400) < np.where(entry_times < DURATION_SECONDS / 2, 0.8, 0.2)
    times = np.append(entry_times, entry_times + np.where(is_inbound, 60, -60) + rng.normal(0, 5, 400))
    assert count_clock_steps(make_crops(np.repeat([0, 1], 400), times), np.tile(np.arange(400), 2)) == 0


def test_steps_apply_to_later_times_only_in_their_recording():
    crops, _ = inject_clock_error(generate_crops(), "two steps")
    crops = replace(crops, recording_names=("monday",))
    time_model = fit_likelihood_ratio(crops, crops.identities)
    later_crops = make_crops([0, 1, 0, 1], [10**6] * 4, recordings=[0, 0, 1, 1])
    times = time_model.build_time_table(replace(later_crops, recording_names=("monday", "tuesday"))).corrected_times
    assert (times[0] - times[1]) - (times[2] - times[3]) == pytest.approx(540, abs=5)
    assert_allclose(times[2:], 10**6 - time_model.clock_offsets[:2])


def test_pseudo_labeling_detects_step_and_stores_its_recording():
    crops, embeddings = make_scene(150, crops_per_visit=2, duration_seconds=DURATION_SECONDS)
    true_times = crops.times
    times = true_times + np.where((crops.cameras == 3) & (true_times > 5000), 700, 0)
    crops = replace(crops, times=times, recordings=crops.recordings + 1, recording_names=("unused", "monday"))
    time_model = generate_pseudo_labels(crops, embeddings, LabelingConfig(), fit_time_model=True).time_model
    residuals = time_model.build_time_table(crops).corrected_times - true_times
    differences = residuals[crops.cameras == 3] - residuals[crops.cameras == 2]
    assert time_model.recording == "monday"
    assert np.mean(np.abs(differences - np.median(differences)) < 10) > 0.9


def test_corrected_time_deltas_are_invariant_to_clock_shifts():
    crops, _ = inject_clock_error(generate_crops(), "two steps")
    shifted_crops = replace(crops, times=crops.times + np.array([0, 90_000, -500, 17])[crops.cameras])
    original_times, shifted_times = (
        fit_likelihood_ratio(table, crops.identities).build_time_table(table).corrected_times
        for table in (crops, shifted_crops)
    )
    assert np.ptp(shifted_times - original_times) < 1e-4


def test_multiple_recordings_get_no_step():
    crops, _ = inject_clock_error(generate_crops(), "two steps")
    assert count_clock_steps(replace(crops, recordings=crops.identities % 2), crops.identities) == 0


@pytest.mark.parametrize("recording", ["", "monday"])
def test_external_query_and_gallery_entries_get_same_steps_as_table(recording):
    crops, _ = inject_clock_error(generate_crops(), "two steps")
    crops = replace(crops, recording_names=(recording,) if recording else ())
    time_model = fit_likelihood_ratio(crops, crops.identities)
    camera_names = np.array(crops.camera_names)[crops.cameras]
    columns = {"id": crops.paths, "camera": camera_names, "time": crops.times}
    table = pa.table(columns | {"site": ["mall"] * len(crops), "recording": [recording] * len(crops)})
    query_index = np.argmax(np.where(crops.cameras == 1, crops.times, 0))
    scorer = JointScorer(time_model, build_crops(table))
    actual = scorer.score_external_query(
        np.zeros(len(crops)), camera_names[query_index], crops.times[query_index], recording
    )
    time_table = time_model.scale_same_camera_scores(0).build_time_table(crops)
    expected = compute_time_scores(time_table, np.array([query_index]), np.arange(len(crops))[None])[0]
    assert_allclose(actual, expected)
    assert actual[(crops.identities == crops.identities[query_index]) & (crops.cameras != 1)].min() > 1


def test_equal_times_get_no_step():
    crops = generate_crops()
    crops = replace(crops, times=np.where(crops.cameras == 0, crops.times, 0))
    assert count_clock_steps(crops, crops.identities) == 0
