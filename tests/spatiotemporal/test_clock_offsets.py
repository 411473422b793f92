import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.spatiotemporal import solve_offsets_dense

from resight.spatiotemporal.clock_offsets import estimate_clock_offsets, solve_offsets


# With few pairs, the graph has several components and isolated cameras; with many, it has cycles and repeated pairs.
@pytest.mark.parametrize(("camera_count", "pair_count"), [(2, 1), (6, 30), (60, 25), (60, 70), (200, 900)])
def test_sparse_solve_matches_dense_oracle(camera_count, pair_count):
    rng = np.random.default_rng(0)
    camera_pairs = np.array([rng.choice(camera_count, 2, replace=False) for _ in range(pair_count)])
    arguments = (camera_pairs, rng.normal(0, 300, pair_count), 10 ** rng.uniform(-3, 2, pair_count), camera_count)
    assert_allclose(solve_offsets(*arguments), solve_offsets_dense(*arguments), rtol=0, atol=1e-6)


def test_sparse_solve_ignores_weight_below_rounding_error_like_dense_oracle():
    arguments = (np.array([[0, 1], [1, 2], [2, 3]]), np.array([10.0, 5000, -40]), np.array([1e6, 1e-12, 1e6]), 4)
    assert_allclose(solve_offsets(*arguments), solve_offsets_dense(*arguments), rtol=0, atol=1e-6)


def test_sparse_solve_recovers_offsets_of_50000_cameras():
    camera_count = 50_000  # a dense matrix would take 20 GB
    cameras = np.arange(camera_count)
    camera_pairs = np.concatenate([np.column_stack([cameras[:-hop], cameras[hop:]]) for hop in (1, 2)])
    expected = np.random.default_rng(0).normal(0, 300, camera_count)
    differences = expected[camera_pairs[:, 1]] - expected[camera_pairs[:, 0]]
    actual = solve_offsets(camera_pairs, differences, np.ones(len(camera_pairs)), camera_count)
    assert_allclose(actual, expected - expected.mean(), rtol=0, atol=1e-4)


def test_offsets_are_relative_to_median_and_zero_for_unconstrained_cameras():
    sample_counts = [4, 4, 3, 9]  # the pair (2, 3) has too few samples, and (4, 4) is a single camera
    source_cameras = np.repeat([0, 1, 2, 4], sample_counts)
    target_cameras = np.repeat([1, 2, 3, 4], sample_counts)
    time_deltas = np.repeat([10.0, 500, 70, 80], sample_counts)
    offsets = estimate_clock_offsets(source_cameras, target_cameras, time_deltas, 5)
    assert_allclose(offsets, [-10, 0, 500, 0, 0], atol=1e-9)


def test_offsets_are_zero_without_pairs():
    cameras = np.zeros(0, int)
    assert_array_equal(estimate_clock_offsets(cameras, cameras, np.zeros(0), 3), np.zeros(3))
