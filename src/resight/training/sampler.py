"""Sampling of batches that consist of groups of crops with one label each."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from resight.config.training import BatchConfig
from resight.graph.labels import relabel_consecutive


def assign_camera_proxies(labels: NDArray, cameras: NDArray) -> NDArray:
    """Return the (N,) consecutive id of each crop's (label, camera) pair, ordered by label, and -1 for outliers."""
    return relabel_consecutive(np.where(labels < 0, -1, labels * (cameras.max() + 2) + cameras + 1))


def _split_indices_by_group(group_ids: NDArray) -> list[NDArray]:
    """Return the crop indices of each non-negative group id."""
    order = np.argsort(group_ids, kind="stable")
    return np.split(order, np.searchsorted(group_ids[order], np.arange(group_ids.max() + 1)))[1:]


def _iterate_group_ids(group_count: int, groups_per_batch: int, rng: np.random.Generator) -> Iterator[int]:
    # Each permutation drops its incomplete batch, so that no batch repeats a group unless there are too few groups.
    usable_count = group_count if group_count < groups_per_batch else group_count - group_count % groups_per_batch
    while True:
        yield from rng.permutation(group_count)[:usable_count]


def sample_batches(
    labels: NDArray, cameras: NDArray, config: BatchConfig, rng: np.random.Generator
) -> Iterator[NDArray]:
    """Yield batches indefinitely. `config.sampler` determines the crops of each group:

    - `proxies` (MGH): crops of one camera proxy.
    - `identities` (DKP): one anchor crop of a label, and the rest from that label's other cameras.
    - `balanced`: crops of one label, round-robin over its cameras.

    Args:
        labels: (N,) consecutive labels. Crops with -1 are never sampled.
        cameras: (N,) camera indices.
        config: The sampler and the batch shape.
        rng: The source of all randomness.

    Yields:
        (identities_per_batch * instances_per_identity,) crop indices, with each group contiguous.
    """
    proxy_ids = assign_camera_proxies(labels, cameras)
    indices_by_proxy = _split_indices_by_group(proxy_ids)
    indices_by_label = _split_indices_by_group(labels)
    group_size = config.instances_per_identity

    def sample_indices(candidates: NDArray, sample_count: int) -> NDArray:
        return rng.choice(candidates, sample_count, replace=len(candidates) < group_size)

    def sample_proxy_group(proxy_id: int) -> NDArray:
        return sample_indices(indices_by_proxy[proxy_id], group_size)

    def sample_identity_group(label: int) -> NDArray:
        indices = indices_by_label[label]
        anchor_index = rng.choice(indices)
        candidates = indices[cameras[indices] != cameras[anchor_index]]
        if not len(candidates):
            candidates = indices[indices != anchor_index] if len(indices) > 1 else indices
        return np.append(anchor_index, sample_indices(candidates, group_size - 1))

    def sample_balanced_group(proxy_id: int) -> NDArray:
        label = labels[indices_by_proxy[proxy_id][0]]
        indices = rng.permutation(indices_by_label[label])
        indices = indices[np.argsort(proxy_ids[indices], kind="stable")]
        occurrence_indices = np.arange(len(indices)) - np.searchsorted(proxy_ids[indices], proxy_ids[indices])
        return np.resize(indices[np.argsort(occurrence_indices + rng.random(len(indices)))], group_size)

    sample_group, group_count = {
        "proxies": (sample_proxy_group, len(indices_by_proxy)),
        "identities": (sample_identity_group, len(indices_by_label)),
        "balanced": (sample_balanced_group, len(indices_by_proxy)),
    }[config.sampler]
    group_ids = _iterate_group_ids(group_count, config.identities_per_batch, rng)
    while True:
        yield np.concatenate([sample_group(group_id) for group_id in islice(group_ids, config.identities_per_batch)])
