import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from oracles.graph import to_partition
from oracles.scenes import l2_normalize, make_crops, make_random_embeddings, make_scene

from resight.config.labeling import ClusteringConfig, LabelingConfig
from resight.labeling.pipeline import generate_pseudo_labels
from resight.labeling.tracks import segment_tracks, separate_simultaneous_segments, subsample_tracks


def test_track_crops_receive_one_label():
    crops, embeddings = make_scene(20, crops_per_visit=6, noise=0.8, with_tracks=True, embedding_dim=64)
    embeddings[2] = l2_normalize(embeddings[2] + 2 * embeddings[-1])  # an occlusion by another identity
    labels = generate_pseudo_labels(crops, embeddings, LabelingConfig()).labels
    config_without_tracks = LabelingConfig(clustering=ClusteringConfig(tracks=False))
    labels_without_tracks = generate_pseudo_labels(crops, embeddings, config_without_tracks).labels
    assert np.ptp(labels_without_tracks.reshape(-1, 6), axis=1).any()
    assert not np.ptp(labels.reshape(-1, 6), axis=1).any()
    assert labels.min() == 0


def test_track_is_split_at_identity_switch():
    crops, embeddings = make_scene(10, crops_per_visit=8, with_tracks=True, embedding_dim=64)
    embeddings[4:8] = embeddings[crops.identities == 5][:4]
    crops.identities[4:8] = 5
    expected_segment_ids = crops.tracks.copy()
    expected_segment_ids[4:8] = 1000
    assert to_partition(segment_tracks(crops, embeddings)) == to_partition(expected_segment_ids)
    labels = generate_pseudo_labels(crops, embeddings, LabelingConfig()).labels
    assert len(set(labels[:4])) == len(set(labels[4:8])) == 1
    assert labels[0] != labels[4]


@pytest.mark.parametrize(("delay_seconds", "expect_same_label"), [(0, False), (10, True)])
def test_similar_tracks_receive_different_labels_only_if_simultaneous(delay_seconds, expect_same_label):
    crops, embeddings = make_scene(10, crops_per_visit=4, with_tracks=True)
    crops = crops.take(np.r_[: len(crops), :4])
    crops.tracks[-4:] = 1000
    crops.times[-4:] += delay_seconds
    embeddings = np.concatenate([embeddings, l2_normalize(embeddings[:4] + 0.1 * make_random_embeddings(4, 32))])
    labels = generate_pseudo_labels(crops, embeddings, LabelingConfig()).labels
    assert (labels[0] == labels[-1]) == expect_same_label


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(*[st.integers(0, max_value) for max_value in (1, 1, 8, 4)]), min_size=1, max_size=12))
def test_separation_splits_only_clusters_with_simultaneous_segments(records):
    labels, stream_ids, start_times, durations = np.array(records).T
    end_times = start_times + durations
    spans = np.stack([start_times, end_times], 1).astype(float)
    actual = separate_simultaneous_segments(labels, make_random_embeddings(len(records)), stream_ids, spans)
    overlaps = (start_times[:, None] < end_times) & (start_times < end_times[:, None])
    is_simultaneous = overlaps | (start_times[:, None] == start_times)
    had_same_label = labels[:, None] == labels
    conflicts = is_simultaneous & (stream_ids[:, None] == stream_ids) & had_same_label
    np.fill_diagonal(conflicts, False)
    has_same_label = actual[:, None] == actual
    assert not (has_same_label & (conflicts | ~had_same_label)).any()
    is_conflict_free = ~np.isin(labels, labels[conflicts.any(axis=1)])
    assert_array_equal(actual[is_conflict_free], labels[is_conflict_free])


@pytest.mark.parametrize(("track_length", "max_crops"), [(3, 5), (5, 5), (12, 4), (13, 5), (100, 1)])
def test_subsampling_retains_evenly_spaced_and_untracked_crops(track_length, max_crops):
    times = np.random.default_rng(0).permutation(track_length)
    crops = make_crops([0] * (track_length + 7), [*times, *range(7)], tracks=[3] * track_length + [-1] * 7)
    indices = subsample_tracks(crops, max_crops)
    intervals = np.diff([*np.sort(times[indices[:-7]]), track_length])
    assert indices[-7:].tolist() == list(range(track_length, track_length + 7))
    assert len(intervals) == min(track_length, max_crops)
    assert np.ptp(intervals) <= 1
