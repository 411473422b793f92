from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import graph, spatiotemporal
from oracles.scenes import TRANSITION_SECONDS, drop_metadata, make_crops, make_scene

from resight.spatiotemporal.histogram import fit_histogram
from resight.spatiotemporal.likelihood_ratio import fit_likelihood_ratio
from resight.spatiotemporal.model import compute_time_scores, create_time_score_bound
from resight.spatiotemporal.score_weight import fit_slope, fit_weighted_ratio
from resight.spatiotemporal.visits import find_visits

CASES = ["default", "recordings", "repeat visits", "missing", "one camera", "equal times"]


def score_all_pairs(time_model, crops):
    indices = np.arange(len(crops))
    return compute_time_scores(time_model.build_time_table(crops), indices, np.tile(indices, (len(indices), 1)))


def score_time_deltas(time_model, source_camera, target_camera, time_deltas):
    crops = make_crops([source_camera] + [target_camera] * len(time_deltas), [0, *time_deltas])
    return compute_time_scores(time_model.build_time_table(crops), np.array([0]), np.arange(1, len(crops))[None])[0]


def generate_labeled_scene(case):
    crops, embeddings = make_scene(
        9,
        camera_count=5,
        visits_per_identity=3,
        recording_count=3 if case == "recordings" else 1,
        duration_seconds=1500,
    )
    labels = np.where(np.arange(len(crops)) % 10 == 0, -1, crops.identities)
    match case:
        case "recordings" | "repeat visits":
            labels = np.where(labels < 0, -1, labels % 5)
        case "missing":
            crops = drop_metadata(crops, time_fraction=0.2, camera_fraction=0.2)
        case "one camera":
            crops = make_crops([0] * len(crops), crops.times)
        case "equal times":
            crops = replace(crops, times=crops.times // 150 * 150)
    return crops, embeddings, labels


@pytest.mark.parametrize("case", CASES)
def test_histogram_joint_similarity_matches_loop_oracle(case):
    crops, embeddings, labels = generate_labeled_scene(case)
    time_model = fit_histogram(crops, labels)
    similarities = graph.compute_cosines(embeddings)
    time_scores = score_all_pairs(time_model, crops)
    probabilities = spatiotemporal.compute_histogram_probabilities(crops, labels)
    assert probabilities.max() > 0.005
    actual = np.exp(time_model.compute_appearance_term(similarities) + time_scores)
    assert_allclose(actual, spatiotemporal.compute_joint_similarity(similarities, probabilities), rtol=1e-6)
    assert_array_equal(time_scores, time_scores.T)


def test_histogram_is_directed_and_zero_beyond_smoothing_radius():
    time_model = fit_histogram(make_crops([0, 1], [0, 1000]), np.zeros(2, int))
    time_scores = score_time_deltas(time_model, 0, 1, [1001, -1001, 1610, 1e9])
    peak = 1 / np.exp(-0.5 * (np.arange(-150, 151) / 50) ** 2).sum()
    assert_allclose(np.exp(time_scores), [1 / (1 + 2 * np.exp(-5 * peak)), 1 / 3, 1 / 3, 1 / 3], rtol=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_likelihood_ratio_matches_loop_oracle(case):
    crops, _, labels = generate_labeled_scene(case)
    time_scores = score_all_pairs(fit_likelihood_ratio(crops, labels, correct_clocks=False), crops)
    assert_allclose(time_scores, spatiotemporal.compute_log_ratios(crops, labels), atol=1e-5)
    assert_allclose(time_scores, time_scores.T, atol=1e-6)


@pytest.mark.parametrize("correct_clocks", [False, True])
@pytest.mark.parametrize("hop_count", [1, 2, 3])
def test_likelihood_ratio_peaks_at_true_transition_time(hop_count, correct_clocks):
    crops, _ = make_scene(80, one_way=True)
    time_model = fit_likelihood_ratio(crops, crops.identities, correct_clocks=correct_clocks)
    time_deltas = np.arange(-600.0, 600)
    time_scores = score_time_deltas(time_model, 0, hop_count, time_deltas)
    max_score = time_scores.max()
    assert time_deltas[time_scores == max_score].mean() == pytest.approx(hop_count * TRANSITION_SECONDS, rel=0.1)
    assert max_score > 3
    assert time_scores[time_deltas < 0].max() < max_score - 1.5  # the pooled prior raises the reverse direction


def test_clock_offsets_are_recovered_with_zero_transition_time():
    rng = np.random.default_rng(0)
    expected_offsets = np.array([0, 300, -500, 45])
    identities, cameras = np.divmod(np.arange(240), 4)
    times = rng.uniform(0, 3600, 60)[identities] + expected_offsets[cameras] + rng.normal(0, 1, 240)
    labels = np.where(rng.random(240) < 0.15, rng.integers(60, size=240), identities)
    offsets = fit_likelihood_ratio(make_crops(cameras, times), labels).clock_offsets
    assert_allclose(offsets - offsets[0], expected_offsets, atol=2)


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.lists(st.integers(-90_000, 90_000), min_size=4, max_size=4))
def test_clock_shifts_change_offsets_but_no_score(shifts):
    crops, _ = make_scene(16)
    shifted_crops = replace(crops, times=crops.times + np.array(shifts)[crops.cameras])
    original_model = fit_likelihood_ratio(crops, crops.identities)
    shifted_model = fit_likelihood_ratio(shifted_crops, crops.identities)
    assert np.ptp(shifted_model.clock_offsets - original_model.clock_offsets - shifts) < 1e-4
    assert_allclose(score_all_pairs(shifted_model, shifted_crops), score_all_pairs(original_model, crops), atol=1e-4)


@pytest.mark.parametrize("expected_slope", [10, 20, 40])
def test_fit_slope_recovers_true_slope(expected_slope):
    rng = np.random.default_rng(0)
    similarities = rng.uniform(0.3, 0.8, 40_000)
    is_match = rng.random(len(similarities)) < 1 / (1 + np.exp(-expected_slope * (similarities - 0.58)))
    # For N(2, 4) against N(-2, 4), a sample equals its log likelihood ratio.
    slope, gain = fit_slope(similarities, rng.normal(np.where(is_match, 2, -2), 2))
    assert slope == pytest.approx(expected_slope, rel=0.15)
    assert gain > 0.3


@pytest.mark.parametrize("seed", range(3))
def test_weight_is_positive_for_true_times_and_zero_for_shuffled_times(seed):
    crops, embeddings = make_scene(100, noise=1.2, seed=seed)
    similarities = graph.compute_cosines(embeddings)
    pair_indices = (np.repeat(np.arange(len(crops)), 19), graph.compute_knn_indices(similarities, 20)[:, 1:].ravel())
    shuffled_crops = replace(crops, times=np.random.default_rng(seed).permutation(crops.times))
    time_model, shuffled_model = (
        fit_weighted_ratio(table, crops.identities, *pair_indices, similarities[pair_indices], correct_clocks=True)
        for table in (crops, shuffled_crops)
    )
    unweighted_model = fit_likelihood_ratio(crops, crops.identities)
    assert 0.01 < time_model.weight < 0.17
    assert_allclose(time_model.table, time_model.weight * unweighted_model.table, atol=1e-6)
    assert shuffled_model.weight == 0
    assert not shuffled_model.table.any()


def test_times_of_different_recordings_are_never_compared():
    crops, _ = make_scene(20, recording_count=2)
    time_model = fit_likelihood_ratio(crops, crops.identities)
    time_scores = score_all_pairs(time_model, crops)
    is_cross_recording = crops.recordings[:, None] != crops.recordings
    assert time_model.cross_recording_score < -2
    assert_allclose(time_scores[is_cross_recording], time_model.cross_recording_score, rtol=1e-6)
    shifted_crops = replace(crops, times=crops.times + 86_400 * crops.recordings)
    shifted_model = fit_likelihood_ratio(shifted_crops, crops.identities)
    assert_allclose(score_all_pairs(shifted_model, shifted_crops), time_scores, atol=1e-4)


def test_return_after_timeout_starts_new_visit():
    crops = make_crops([0, 0, 0, 0, 1, 0, 0], [0, 10, 500, 502, 250, np.nan, 5])
    labels = np.array([0, 0, 0, 0, 0, 0, -1])
    assert find_visits(crops, labels, 30).times.tolist() == [5, 501, 250]
    assert find_visits(crops, labels).times.tolist() == [253, 250]


def test_likelihood_ratio_fits_regular_return_to_same_camera():
    start_times = np.random.default_rng(0).uniform(0, 20_000, 60)
    crops = make_crops([0] * 120, [*start_times, *(start_times + 400)])
    time_model = fit_likelihood_ratio(crops, np.tile(np.arange(60), 2))
    backward_score, forward_score, unobserved_score = score_time_deltas(time_model, 0, 0, [-400, 400, 2000])
    assert backward_score == forward_score > 2
    assert unobserved_score < -1


@pytest.mark.parametrize("correct_clocks", [False, True])
def test_likelihood_ratio_separates_held_out_identities_with_many_sparse_cameras(correct_clocks):
    crops, _ = make_scene(400, camera_count=200, visits_per_identity=3, crops_per_visit=1)
    labels = np.where(crops.identities < 300, crops.identities, -1)
    time_model = fit_likelihood_ratio(crops, labels, correct_clocks=correct_clocks)
    held_out_crops = crops.take(np.flatnonzero(crops.identities >= 300))
    time_scores = score_all_pairs(time_model, held_out_crops)
    is_adjacent = np.abs(held_out_crops.cameras[:, None] - held_out_crops.cameras) == 1
    is_match = held_out_crops.identities[:, None] == held_out_crops.identities
    assert len(time_model.table) < 400
    assert np.mean(time_scores[is_adjacent & is_match][:, None] > time_scores[is_adjacent & ~is_match]) > 0.9


def test_cameras_are_matched_by_name_and_unlisted_cameras_score_zero():
    crops, _ = make_scene(10)
    time_model = fit_likelihood_ratio(crops, crops.identities)
    renamed_crops = replace(crops, cameras=3 - crops.cameras, camera_names=("new", *crops.camera_names[2::-1]))
    is_in_model = crops.cameras != 3
    expected = np.where(np.outer(is_in_model, is_in_model), score_all_pairs(time_model, crops), 0)
    assert_array_equal(score_all_pairs(time_model, renamed_crops), expected)


@pytest.mark.parametrize("fit_model", [fit_likelihood_ratio, fit_histogram])
def test_time_score_bound_holds_between_all_time_blocks(fit_model):
    crops, _ = make_scene(16, recording_count=2)
    time_model = fit_model(crops, crops.identities)
    time_table = time_model.build_time_table(crops)
    time_scores = score_all_pairs(time_model, crops)
    compute_bound = create_time_score_bound(time_table)
    blocks = np.array_split(np.lexsort([time_table.corrected_times, time_table.recordings]), 20)
    for source_indices, target_indices in product(blocks, repeat=2):
        max_score = time_scores[np.ix_(source_indices, target_indices)].max()
        assert max_score <= compute_bound(source_indices, target_indices) + 1e-6
    assert compute_bound(blocks[0], blocks[8]) < time_scores.max()
