"""Both time models, computed one pair of crops at a time."""

import math
from collections import Counter, defaultdict
from itertools import combinations, permutations, product

import numpy as np


def _find_timed_indices(crops):
    return [index for index in range(len(crops)) if crops.cameras[index] >= 0 and not np.isnan(crops.times[index])]


def _group_crops(crops, labels):
    """Map each (label, recording, camera) to its crop indices, in time order."""
    groups = defaultdict(list)
    for index in sorted(_find_timed_indices(crops), key=lambda index: crops.times[index]):
        if labels[index] >= 0:
            groups[labels[index], crops.recordings[index], crops.cameras[index]].append(index)
    return dict(sorted(groups.items()))


def compute_histogram_probabilities(crops, labels, bin_count=3000):
    """Return S_st of MGH (Wu et al., 2021) for all pairs, in bins of 4 s. Equal times are ordered by camera."""
    groups = _group_crops(crops, labels)
    histograms = defaultdict(lambda: np.zeros(bin_count))
    for left_key, right_key in combinations(groups, 2):
        if left_key[:2] == right_key[:2]:
            endpoints = [(crops.times[groups[key]].mean(), key[2]) for key in (left_key, right_key)]
            (start_time, start_camera), (end_time, end_camera) = sorted(endpoints)
            histograms[end_camera, start_camera][int((end_time - start_time) / 4)] += 1
    for (_, _, camera), indices in groups.items():
        if len(indices) > 1:
            for index in indices:
                histograms[camera, camera][int((crops.times[index] - crops.times[indices[0]]) / 4)] += len(indices)
    kernel = np.exp(-0.5 * (np.arange(-150, 151) / 50) ** 2)
    for camera_pair, histogram in histograms.items():
        smoothed_histogram = np.convolve(histogram, kernel / kernel.sum(), "same")
        histograms[camera_pair] = smoothed_histogram / (smoothed_histogram.sum() + 1e-7)
    probabilities = np.zeros((len(crops), len(crops)))
    for i, j in product(_find_timed_indices(crops), repeat=2):
        endpoints = [(crops.times[index], crops.cameras[index]) for index in (i, j)]
        (start_time, start_camera), (end_time, end_camera) = sorted(endpoints)
        bin_index = int((end_time - start_time) / 4)
        if crops.recordings[i] == crops.recordings[j] and bin_index < bin_count:
            probabilities[i, j] = histograms[end_camera, start_camera][bin_index]
    return probabilities


def compute_joint_similarity(similarities, probabilities):
    """Return J of MGH (Wu et al., 2021, eq. 4)."""
    return 1 / (1 + np.exp(-5 * similarities)) / (1 + 2 * np.exp(-5 * probabilities))


def _split_visits(crops, labels):
    """Return the (label, recording, camera) and crop indices of each visit, with a timeout of 30 s."""
    visits = []
    for key, indices in _group_crops(crops, labels).items():
        previous_time = -math.inf
        for index in indices:
            if crops.times[index] - previous_time > 30:
                visits.append((key, []))
            visits[-1][1].append(index)
            previous_time = crops.times[index]
    return visits


def _smooth_histogram(histogram, camera_pair):
    if camera_pair[0] == camera_pair[1]:
        histogram = (histogram + histogram[::-1]) / 2
    smoothed_histogram = np.zeros(len(histogram))
    for center, count in enumerate(histogram):
        kernel = np.exp(-0.5 * (np.arange(len(histogram)) - center) ** 2)
        smoothed_histogram += count * kernel / kernel.sum()
    return smoothed_histogram


def _compute_bin_ratios(positive_counts, background_counts, bin_count):
    """Return the ratios by camera pair, and the pooled ratios by whether the two cameras are the same."""
    observed = {pair: _smooth_histogram(counts, pair) for pair, counts in positive_counts.items()}
    expected = {
        pair: _smooth_histogram(background_counts[pair] / background_counts[pair].sum() * counts.sum(), pair)
        for pair, counts in positive_counts.items()
    }
    pair_ratios = {}
    pooled_ratios = {}
    for is_same_camera in (False, True):
        camera_pairs = [pair for pair in observed if (pair[0] == pair[1]) == is_same_camera]
        numerator = 1 + sum(observed[pair] + observed[pair][::-1] for pair in camera_pairs)
        denominator = 1 + sum(expected[pair] + expected[pair][::-1] for pair in camera_pairs)
        prior_ratios = np.ones(bin_count) * numerator / denominator
        pooled_ratios[is_same_camera] = prior_ratios
        for pair in camera_pairs:
            prior_counts = 10 * expected[pair] / expected[pair].sum() + 0.3 / np.maximum(prior_ratios, 1)
            pair_ratios[pair] = (observed[pair] + prior_counts * prior_ratios) / (expected[pair] + prior_counts)
    return pair_ratios, pooled_ratios


def _compute_recording_ratios(recordings, visits):
    """Return the likelihood ratios of the same recording and of different recordings."""
    crop_counts = Counter(recordings)
    if len(crop_counts) == 1:
        return 1, 1
    background_probability = sum((count / len(recordings)) ** 2 for count in crop_counts.values())
    is_same_recording = [
        left[1] == right[1] for (left, _), (right, _) in combinations(visits, 2) if left[0] == right[0]
    ]
    probability = (sum(is_same_recording) + 10 * background_probability) / (len(is_same_recording) + 10)
    return probability / background_probability, (1 - probability) / (1 - background_probability)


def compute_log_ratios(crops, labels):
    """Return the log likelihood ratio for all pairs, without clock correction or sampling."""
    timed_indices = _find_timed_indices(crops)
    cameras = crops.cameras
    times = crops.times
    recordings = crops.recordings
    visits = _split_visits(crops, labels)
    max_duration = max(
        np.ptp([times[index] for index in timed_indices if recordings[index] == recording])
        for recording in set(recordings[timed_indices])
    )
    bins_per_side = int(9 * math.log1p(max_duration / 4)) + 1

    def compute_bin(time_delta):
        offset = min(bins_per_side - 1, int(9 * math.log1p(abs(time_delta) / 4)))
        return bins_per_side + offset if time_delta >= 0 else bins_per_side - 1 - offset

    positive_counts = defaultdict(lambda: np.zeros(2 * bins_per_side))
    for visit_index, (source_key, source_indices) in enumerate(visits):
        for target_key, target_indices in visits[visit_index:]:
            if source_key[:2] != target_key[:2]:
                continue
            if source_indices is target_indices:
                crop_pairs = list(combinations(source_indices, 2))
            else:
                crop_pairs = list(product(source_indices, target_indices))
            for i, j in crop_pairs:
                positive_counts[cameras[i], cameras[j]][compute_bin(times[j] - times[i])] += 1 / len(crop_pairs)
    background_counts = defaultdict(lambda: np.zeros(2 * bins_per_side))
    for i, j in permutations(timed_indices, 2):
        if recordings[i] == recordings[j]:
            # Counted 1 ms late, so that rounding moves no time delta across a bin edge.
            background_counts[cameras[i], cameras[j]][compute_bin(times[j] - times[i] + 1e-3)] += 1

    pair_ratios, pooled_ratios = _compute_bin_ratios(positive_counts, background_counts, 2 * bins_per_side)
    same_recording_ratio, cross_recording_ratio = _compute_recording_ratios(recordings[timed_indices], visits)
    scores = np.zeros((len(crops), len(crops)))
    for crop_pair in product(timed_indices, repeat=2):
        i, j = sorted(crop_pair, key=lambda index: cameras[index])
        if recordings[i] == recordings[j]:
            bin_ratios = pair_ratios.get((cameras[i], cameras[j]), pooled_ratios[cameras[i] == cameras[j]])
            ratio = same_recording_ratio * bin_ratios[compute_bin(times[j] - times[i])]
        else:
            ratio = cross_recording_ratio
        scores[crop_pair] = math.log((ratio + 0.02) / 1.02)
    return scores


def solve_offsets_dense(camera_pairs, differences, weights, camera_count):
    """Return the minimum-norm weighted least-squares offsets, from the dense camera-by-camera normal equations."""
    laplacian = np.zeros((camera_count, camera_count))
    right_hand_side = np.zeros(camera_count)
    for cameras, difference, weight in zip(camera_pairs, differences, weights, strict=True):
        laplacian[np.ix_(cameras, cameras)] += weight * np.array([[1, -1], [-1, 1]])
        right_hand_side[cameras] += weight * difference * np.array([-1, 1])
    return np.linalg.lstsq(laplacian, right_hand_side, rcond=1e-13)[0]
