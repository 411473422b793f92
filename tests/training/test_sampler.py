from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from resight.config.training import BatchConfig
from resight.training.sampler import assign_camera_proxies, sample_batches

SAMPLERS = ["proxies", "identities", "balanced"]
CROP_COUNTS = [9, 4, 1, 5, 5, 4, 6, 1]
LABELS = np.repeat([0, 0, 0, 1, 1, -1, 2, 3], CROP_COUNTS)
CAMERAS = np.repeat([0, 1, 2, 0, -1, 1, 2, 0], CROP_COUNTS)


def collect_batches(sampler, batch_count, group_count=2, labels=LABELS, cameras=CAMERAS, group_size=4):
    config = BatchConfig(sampler=sampler, groups=group_count, images=group_size)
    batches = sample_batches(labels, cameras, config, np.random.default_rng(0))
    return np.array(list(islice(batches, batch_count))).reshape(batch_count, group_count, group_size)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.sampled_from(SAMPLERS),
    st.lists(st.tuples(st.integers(-1, 2), st.integers(-1, 2)), max_size=12),
    st.integers(2, 9),
    st.integers(1, 5),
)
def test_batches_are_full_and_reproducible_with_one_label_per_group(sampler, pairs, group_count, group_size):
    labels, cameras = np.array([(0, 0), (1, 0), (2, 1), *pairs]).T
    batches = collect_batches(sampler, 3, group_count, labels, cameras, group_size)
    assert labels[batches].min() >= 0
    assert not np.ptp(labels[batches], axis=2).any()
    assert_array_equal(batches, collect_batches(sampler, 3, group_count, labels, cameras, group_size))


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_sampler_covers_every_labeled_crop(sampler):
    assert_array_equal(np.unique(collect_batches(sampler, 100)), np.flatnonzero(LABELS >= 0))


def test_proxy_sampler_uses_each_proxy_once_per_pass_and_repeats_crops_only_in_small_proxies():
    proxy_ids = assign_camera_proxies(LABELS, CAMERAS)
    assert_array_equal(proxy_ids, np.repeat([0, 1, 2, 4, 3, -1, 5, 6], CROP_COUNTS))
    for pass_groups in collect_batches("proxies", 30).reshape(10, 6, 4):
        assert len(set(proxy_ids[pass_groups[:, 0]])) == 6
        for group in pass_groups:
            assert len(set(proxy_ids[group])) == 1
            assert len(set(group)) == min(4, np.sum(proxy_ids == proxy_ids[group[0]]))


def test_identity_sampler_takes_one_anchor_and_three_crops_from_other_cameras():
    for pass_groups in collect_batches("identities", 40).reshape(20, 4, 4):
        groups_by_label = {LABELS[group[0]]: group for group in pass_groups}
        assert sorted(groups_by_label) == [0, 1, 2, 3]
        for label in (0, 1):
            assert CAMERAS[groups_by_label[label][0]] not in CAMERAS[groups_by_label[label][1:]]
        assert [len(set(groups_by_label[label])) for label in range(4)] == [4, 4, 4, 1]


def test_balanced_sampler_alternates_cameras():
    expected_camera_counts = {0: [1, 1, 2], 1: [2, 2], 2: [4], 3: [4]}
    for group in collect_batches("balanced", 40).reshape(-1, 4):
        label = LABELS[group[0]]
        assert sorted(Counter(CAMERAS[group]).values()) == expected_camera_counts[label]
        assert len(set(group)) == min(4, np.count_nonzero(np.equal(LABELS, label)))
