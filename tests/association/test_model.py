"""Each part of the association model against a slow version."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import association as dense
from oracles.scenes import drop_metadata, make_crops, make_random_embeddings, make_scene
from scipy import stats

from resight.association.agglomeration import merge_groups
from resight.association.appearance import AppearanceModel, GroupStatistics
from resight.association.constraints import build_constraints
from resight.association.matching import compute_match_probabilities
from resight.association.model import AssociationModel, GroupPairs
from resight.association.partition import Partition
from resight.association.tracklets import build_tracklets, find_simultaneous_pairs
from resight.association.transition_fitting import TransitionEstimator
from resight.association.transitions import find_cells

CAMERA_PAIRS = np.array([(source, target) for source in range(1, 5) for target in range(source, 5)])


def list_all_pairs(count):
    return np.array(list(combinations(range(count), 2)))


@pytest.fixture(params=range(2))
def scene(request):
    """Return tracklets, a model that is fitted to their true identities, and their densities."""
    crops, embeddings = make_scene(5, with_tracks=True, noise=1.2, duration_seconds=60, seed=request.param)
    tracklets = build_tracklets(crops, embeddings)
    pairs = np.argwhere((crops.identities[:, None] == crops.identities) & (crops.tracks[:, None] < crops.tracks))
    estimator = TransitionEstimator(tracklets, tracklets.spans, CAMERA_PAIRS)
    cells = find_cells(estimator.uniform, *tracklets.tracklet_indices[pairs.T].copy())
    model = AssociationModel(
        appearance=AppearanceModel(),
        transitions=estimator.fit(cells, np.full(len(cells), 0.1)),
        match_rate=0.2,
        new_identity_weight=3.0,
        third_match_factor=0.8,
        overlap_rate=0.1,
    )
    return tracklets, model, np.random.default_rng(0).uniform(0.8, 1.2, len(tracklets))


def describe_groups(tracklets, densities, source, target):
    """Return `GroupPairs` for one pair of tracklet lists, computed from their members."""
    sums = [tracklets.embeddings[list(group)].sum(axis=0) for group in (source, target)]
    statistics = [
        GroupStatistics(
            np.array([len(group)]), np.linalg.norm([total], axis=1), densities[list(group)].mean(keepdims=True)
        )
        for group, total in zip((source, target), sums, strict=True)
    ]
    cosines = sums[0] @ sums[1] / (statistics[0].norms * statistics[1].norms)
    ranges = np.array([[[0, len(source)]], [[len(source), len(source) + len(target)]]])
    return GroupPairs(cosines, *statistics, np.array([*source, *target]), *ranges)


def test_belief_propagation_is_exact_on_forest():
    slots = np.array([[0, 0, 1, 2, 2, 7], [3, 4, 4, 4, 5, 8]])
    odds = np.random.default_rng(0).lognormal(0, 2, 6)
    messages = np.zeros(slots.shape)
    compute_match_probabilities(odds, slots, messages)
    assert_allclose(compute_match_probabilities(odds, slots, messages), dense.compute_matching_marginals(odds, slots))


@pytest.mark.parametrize("seed", range(3))
def test_simultaneous_pairs_match_dense_oracle(seed):
    rng = np.random.default_rng(seed)
    times = (rng.integers(30, size=(40, 1)) + rng.integers(4, size=(40, 2))).ravel()
    crops = make_crops(rng.integers(2, size=40).repeat(2), times, tracks=np.arange(40).repeat(2))
    tracklets = build_tracklets(crops, make_random_embeddings(80))
    expected = dense.list_simultaneous_pairs(tracklets.stream_ids, tracklets.spans)
    assert sorted(map(tuple, find_simultaneous_pairs(tracklets))) == expected


@pytest.mark.parametrize("with_tracks", [False, True])
def test_cells_and_background_match_dense_oracle(with_tracks):
    crops, embeddings = make_scene(6, with_tracks=with_tracks, recording_count=2, duration_seconds=100)
    tracklets = build_tracklets(drop_metadata(crops, time_fraction=0.1), embeddings)
    estimator = TransitionEstimator(tracklets, tracklets.spans, CAMERA_PAIRS)
    table = estimator.uniform
    bins_per_side = table.ratios.shape[1] // 2 - 1
    pairs = list_all_pairs(len(tracklets))
    expected_counts = np.zeros(table.ratios.shape)
    for pair, cell in zip(pairs, find_cells(table, *pairs.T.copy()), strict=True):
        source, target = sorted(pair, key=table.cameras.__getitem__)
        row = table.row_indices[table.cameras[source], table.cameras[target]]
        is_same_recording = table.recordings[source] == table.recordings[target]
        column = dense.find_gap_column(table.spans[source], table.spans[target], is_same_recording, bins_per_side)
        assert divmod(cell, table.ratios.shape[1]) == (row, column)
        if table.cameras[source] != table.cameras[target] or column > 2 * bins_per_side:
            expected_counts[row, column] += 1
        elif column != bins_per_side:
            expected_counts[row, [column, 2 * bins_per_side - column]] += 0.5
    assert_allclose(estimator._background, expected_counts, atol=1e-9)


def test_appearance_ratio_is_student_t_over_shifted_lognormal():
    model = AppearanceModel(impostor_median=-0.02, impostor_std=0.24 * 0.7, cross_camera_cosine=0.6)
    cosines = np.linspace(0, 0.7, 8)
    singles = GroupStatistics(*np.ones((3, 8)))
    genuine = stats.t(8, np.arctanh(0.6), 0.3).logpdf(np.arctanh(cosines))
    impostor = stats.lognorm(0.24, -0.72, 0.7).logpdf(np.arctanh(cosines))
    # The normalizing constants of the two densities differ by 0.03.
    assert_allclose(model.compute_log_ratios(cosines, singles, singles, np.zeros(8)), genuine - impostor, atol=0.035)


@pytest.mark.parametrize("size", [1, 4, 50])
def test_appearance_ratio_does_not_fall_with_cosine(size):
    groups = GroupStatistics(np.full(50, size), np.full(50, size * 0.8), np.ones(50))
    log_ratios = AppearanceModel().compute_log_ratios(np.linspace(-1, 1, 50), groups, groups, np.zeros(50))
    assert (np.diff(log_ratios) > 0).all()


@pytest.mark.parametrize("threshold", [-3, 0, 3])
def test_incremental_merging_matches_dense_oracle(scene, threshold):
    tracklets, model, densities = scene
    conflicts = dense.list_simultaneous_pairs(tracklets.stream_ids, tracklets.spans)

    def score_groups(source, target):
        if any(set(pair) <= {*source, *target} for pair in conflicts):
            return -np.inf
        return model.compute_merge_log_odds(describe_groups(tracklets, densities, source, target))[0]

    partition = Partition(tracklets.embeddings, densities, build_constraints(tracklets))
    merge_groups(partition, model, list_all_pairs(len(tracklets)), threshold)
    actual = [np.flatnonzero(partition.group_ids == group_id).tolist() for group_id in np.unique(partition.group_ids)]
    assert 1 < len(actual) < len(tracklets)
    assert actual == dense.merge_mutual_best(len(tracklets), score_groups, threshold)


def test_memberships_leave_one_out(scene):
    tracklets, model, densities = scene
    model = replace(model, third_match_factor=1.0)
    labels = np.arange(len(tracklets)) % 7
    constraints = build_constraints(tracklets)._replace(labels=labels, cannot_link=np.zeros((0, 2), int))
    memberships = Partition(tracklets.embeddings, densities, constraints).compute_memberships(
        model, list_all_pairs(len(tracklets))
    )
    for index in range(len(tracklets)):
        groups = [np.setdiff1d(np.flatnonzero(labels == label), index) for label in range(7)]
        pairs = [describe_groups(tracklets, densities, [index], group) for group in groups]
        odds = np.exp([model.compute_membership_log_odds(pair)[0] for pair in pairs])
        is_selected = memberships.tracklet_indices == index
        assert_array_equal(memberships.group_ids[is_selected], np.arange(7))
        assert_allclose(memberships.probabilities[is_selected], odds / (1 + odds.sum()), atol=1e-5)


@pytest.mark.parametrize(("group_count", "expected_skew"), [(5, 0.24), (200, 0.45)])
def test_limited_skew_is_refitted_only_among_many_groups(group_count, expected_skew, monkeypatch):
    scores = 0.1 * np.expm1(0.45 * np.random.default_rng(0).standard_normal(50_000))
    monkeypatch.setattr("resight.association.appearance._sample_impostor_scores", lambda *_: scores)
    embeddings = make_random_embeddings(1000)
    model = AppearanceModel().fit_skew(embeddings).refit_limited_skew(embeddings, np.arange(1000) % group_count)
    assert model.impostor_skew == pytest.approx(expected_skew, abs=0.01)
