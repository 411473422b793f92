"""The camera means and profiles of one site, and the scores of its entries as simulated queries."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array

from resight.gallery.profiles import compute_entry_weights, sum_by_label
from resight.gallery.schema import Column, encode_column
from resight.gallery.scoring import center_queries, compute_fisher_scores, normalize_rows

_FOLD_COUNT = 10
_MAX_PROBE_COUNT = 1500
_MIN_PROBE_COUNT = 100
_MAX_SCORE_COUNT = 2**22  # probes times people
_PRIOR_TRACK_COUNT = 5  # shrinks a camera's mean towards the site's
_MIN_VARIANCE = 1e-8


class SiteStatistics:
    """Sums of one site's N embeddings, from which its profiles follow with or without any fold of its P people.

    Args:
        rows: The camera, track and person of each entry.
        embeddings: (N, D) unit embeddings.

    Attributes:
        person_ids: (P,) in ascending order.
        person_sums: (P, D) weighted sums of their embeddings.
        effective_person_count: The number of people with equally many tracks that the site amounts to.
        camera_names: The C camera names.
        camera_means: (C, D) the bias of each camera.
        variance: The mean squared distance of an embedding from its camera's mean.
        centroids: (P, D) centered unit profiles.
    """

    def __init__(self, rows: pa.Table, embeddings: NDArray) -> None:
        self._embeddings = embeddings
        self._weights = compute_entry_weights(rows)
        self.person_ids, self._labels = np.unique(rows[Column.PERSON].to_numpy(), return_inverse=True)
        self._cameras, self.camera_names = encode_column(rows[Column.CAMERA])
        self.person_sums = sum_by_label(embeddings, self._labels, self._weights, len(self.person_ids))
        self._person_camera_weights = csr_array((self._weights, (self._labels, self._cameras)))
        track_fractions = np.square(self._weights)
        track_counts = np.bincount(self._labels, track_fractions)
        self.effective_person_count = float(track_counts.sum() ** 2 / np.square(track_counts).sum())

        shape = (_FOLD_COUNT, len(self.camera_names), -1)
        cells = self._labels % _FOLD_COUNT * len(self.camera_names) + self._cameras
        cell_count = _FOLD_COUNT * len(self.camera_names)
        self._cell_sums = sum_by_label(embeddings, cells, self._weights, cell_count).reshape(shape)
        self._cell_weights = np.bincount(cells, self._weights, cell_count).reshape(shape)
        self._cell_track_counts = np.bincount(cells, track_fractions, cell_count).reshape(shape)
        self.camera_means = self._compute_camera_means()
        self.centroids = self._compute_centroids(self.camera_means)

        probe_count = np.clip(_MAX_SCORE_COUNT // len(self.person_ids), _MIN_PROBE_COUNT, _MAX_PROBE_COUNT)
        self._probe_indices = np.random.default_rng(0).choice(len(rows), min(len(rows), probe_count), replace=False)
        self._probes = embeddings[self._probe_indices]
        self._probe_labels = self._labels[self._probe_indices]
        residuals = self._probes - self.camera_means[self._cameras[self._probe_indices]]
        self.variance = max(float(np.square(residuals).sum(axis=1).mean()), _MIN_VARIANCE)
        self._centered_probes = center_queries(self._probes, self.camera_means, self.variance)

    def _compute_camera_means(self, excluded_fold: int = -1) -> NDArray:
        is_included = np.arange(_FOLD_COUNT) != excluded_fold
        sums = self._cell_sums[is_included].sum(axis=0)
        weights = self._cell_weights[is_included].sum(axis=0)
        track_counts = self._cell_track_counts[is_included].sum(axis=0)
        site_mean = sums.sum(axis=0) / weights.sum()
        shrinkage = track_counts / (track_counts + _PRIOR_TRACK_COUNT)
        return (site_mean + shrinkage * (sums / weights.clip(min=1e-9) - site_mean)).astype(np.float32)

    def _compute_centroids(self, camera_means: NDArray) -> NDArray:
        return normalize_rows(self.person_sums - self._person_camera_weights @ camera_means)

    def compute_impostor_cosines(self) -> NDArray:
        """Return the probes' (Q, P) cosines as absent people: NaN for their own profile, and with no part in a mean."""
        cosines = np.empty((len(self._probes), len(self.person_ids)), np.float32)
        folds = self._probe_labels % _FOLD_COUNT
        for fold in np.unique(folds):
            camera_means = self._compute_camera_means(fold)
            probes = center_queries(self._probes[folds == fold], camera_means, self.variance)
            cosines[folds == fold] = probes @ self._compute_centroids(camera_means).T
        cosines[np.arange(len(cosines)), self._probe_labels] = np.nan
        return cosines

    def compute_genuine_cosines(self) -> NDArray:
        """Return each probe's cosine with its person's entries in other cameras, or NaN if there are none."""
        cells = self._labels * len(self.camera_names) + self._cameras
        probe_cells, cell_indices = np.unique(cells[self._probe_indices], return_inverse=True)
        is_member = np.isin(cells, probe_cells)
        labels = np.searchsorted(probe_cells, cells) * is_member
        weights = self._weights * is_member
        cell_sums = sum_by_label(self._embeddings, labels, weights, len(probe_cells))
        cell_sums -= np.bincount(labels, weights)[:, None] * self.camera_means[probe_cells % len(self.camera_names)]
        camera_weights = self._person_camera_weights[self._probe_labels]
        other_sums = self.person_sums[self._probe_labels] - camera_weights @ self.camera_means - cell_sums[cell_indices]
        cosines = np.sum(self._centered_probes * normalize_rows(other_sums), axis=1)
        return np.where(camera_weights.count_nonzero(axis=1) > 1, cosines, np.nan)

    def compute_residual_std(self) -> float | None:
        """Return the standard deviation of the probes' scores with other people, once their profile is projected out.

        It is None if every probe is its person's only entry.
        """
        has_residual = np.bincount(self._labels)[self._probe_labels] > 1
        if not has_residual.any():
            return None
        labels = self._probe_labels[has_residual]
        probes = self._centered_probes[has_residual]
        residuals = probes - np.sum(probes * self.centroids[labels], axis=1, keepdims=True) * self.centroids[labels]
        scores = compute_fisher_scores(normalize_rows(residuals) @ self.centroids.T)
        return float(scores.std(where=labels[:, None] != np.arange(len(self.centroids))))
