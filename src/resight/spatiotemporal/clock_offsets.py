"""Estimating the constant offset of each camera's clock."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

_MIN_SAMPLE_COUNT = 4
_WIDTH_SMOOTHING_SECONDS = 10
_MIN_RELATIVE_WEIGHT = 1e-13  # of the largest weighted degree; a smaller weight is lost to rounding in the Laplacian


def _estimate_mode(sorted_deltas: NDArray) -> tuple[float, float]:
    """Return the median of the densest third of one camera pair's time deltas, and its least-squares weight."""
    window_size = max(2, len(sorted_deltas) // 3)
    # Rounded, so that floating-point error breaks no tie.
    widths = (sorted_deltas[window_size:] - sorted_deltas[:-window_size]).round(3)
    start = widths.argmin()
    weight = (window_size - 1) ** 2 / (widths[start] + _WIDTH_SMOOTHING_SECONDS) ** 2
    return np.median(sorted_deltas[start : start + window_size + 1]), weight


def solve_offsets(camera_pairs: NDArray, differences: NDArray, weights: NDArray, camera_count: int) -> NDArray:
    """Return the minimum-norm (C,) offsets that minimize `sum(weight * (target - source - difference) ** 2)`.

    The normal equations are a graph Laplacian, which is factorized as a sparse matrix. Time and memory are close to
    linear in C if cameras are paired with nearby cameras; many pairs between distant cameras make the factors denser.

    Args:
        camera_pairs: (E, 2) source and target camera indices, which differ within each row.
        differences: (E,) measurements of the target's offset minus the source's.
        weights: (E,) positive weights.
        camera_count: The number of cameras, C.
    """
    degrees = np.bincount(camera_pairs.ravel(), np.repeat(weights, 2), minlength=camera_count)
    pair_mask = weights > _MIN_RELATIVE_WEIGHT * degrees.max()
    pair_count = np.count_nonzero(pair_mask)
    signs = np.tile([-1.0, 1.0], pair_count)
    row_indices = np.repeat(np.arange(pair_count), 2)
    incidence = csr_array((signs, (row_indices, camera_pairs[pair_mask].ravel())), shape=(pair_count, camera_count))
    weighted_transpose = incidence.T @ diags_array(weights[pair_mask])
    laplacian = (weighted_transpose @ incidence).tocsc()
    right_hand_side = weighted_transpose @ differences[pair_mask]

    # Each connected component is determined only up to a constant, so one of its cameras is fixed at 0.
    _, component_ids = connected_components(laplacian, directed=False)
    _, fixed_cameras = np.unique(component_ids, return_index=True)
    free_cameras = np.delete(np.arange(camera_count), fixed_cameras)
    offsets = np.zeros(camera_count)
    # The reduced matrix is symmetric positive definite, so it needs no pivoting, which would add fill-in.
    factors = splu(
        laplacian[free_cameras][:, free_cameras],
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )
    offsets[free_cameras] = factors.solve(right_hand_side[free_cameras])
    component_means = np.bincount(component_ids, offsets) / np.bincount(component_ids)
    return offsets - component_means[component_ids]


def estimate_clock_offsets(
    source_cameras: NDArray, target_cameras: NDArray, time_deltas: NDArray, camera_count: int
) -> NDArray:
    """Return the (C,) seconds by which each camera's clock is ahead, from pairs of visits of one cluster.

    The mode of each camera pair's time deltas measures the difference of its offsets, and weighted least squares
    combines the measurements. Shifting a camera's clock shifts its estimate equally, so corrected time deltas do not
    change. One-way traffic is also estimated as an offset, which is harmless: it moves the peak to the narrowest bins.

    Args:
        source_cameras: (M,) camera index of one visit of each pair.
        target_cameras: (M,) camera index of the other visit.
        time_deltas: (M,) the target's time minus the source's, in seconds.
        camera_count: The number of cameras, C.
    """
    pair_keys = source_cameras * camera_count + target_cameras
    order = np.lexsort([time_deltas, pair_keys])
    sorted_deltas = time_deltas[order]
    unique_pair_keys, starts, sample_counts = np.unique(pair_keys[order], return_index=True, return_counts=True)
    camera_pairs = np.stack(np.divmod(unique_pair_keys, camera_count), axis=1)
    pair_mask = (sample_counts >= _MIN_SAMPLE_COUNT) & (camera_pairs[:, 0] != camera_pairs[:, 1])
    offsets = np.zeros(camera_count)
    if not pair_mask.any():
        return offsets
    estimates = [
        _estimate_mode(sorted_deltas[start : start + sample_count])
        for start, sample_count in zip(starts[pair_mask], sample_counts[pair_mask], strict=True)
    ]
    modes, weights = np.transpose(estimates)
    constrained_cameras = np.unique(camera_pairs[pair_mask])
    solution = solve_offsets(camera_pairs[pair_mask], modes, weights, camera_count)[constrained_cameras]
    # An unconstrained camera keeps offset 0, so 0 should be the typical clock rather than the mean of all clocks.
    offsets[constrained_cameras] = solution - np.median(solution)
    return offsets
