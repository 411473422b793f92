"""Profiles, which are the camera-centered mean embedding of each person at each site, and their file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from resight.files import write_bytes
from resight.gallery.schema import Column, encode_column
from resight.gallery.scoring import SiteScorer, estimate_camera_bias, normalize_rows
from resight.gallery.storage import PROFILE_FILE_NAME

_SITES_KEY = "sites"  # JSON, as a tensor of bytes
_ARRAY_FIELDS = ("person_ids", "centroids", "missed_merges")


@dataclass(frozen=True, kw_only=True)
class SiteProfiles:
    """P profiles of one site.

    Attributes:
        site: The site's name.
        scorer: The site's calibrated score, or None if it has too few people.
        person_ids: (P,) the person of each profile, or 0 if the profile is outdated.
        centroids: (P, D) unit embeddings, which are centered only if there is a `scorer`.
        missed_merges: (K, 3) rows of two person ids and the probability that they are one person.
    """

    site: str
    scorer: SiteScorer | None
    person_ids: NDArray
    centroids: NDArray
    missed_merges: NDArray = field(default_factory=lambda: np.zeros((0, 3)))

    def select_people(self, person_ids: NDArray) -> Self:
        """Return a view in which the profiles of all other people are outdated."""
        return replace(self, person_ids=np.where(np.isin(self.person_ids, person_ids), self.person_ids, 0))


def compute_entry_weights(rows: pa.Table) -> NDArray:
    """Return (N,) weights under which a track of n similar crops counts as the square root of n."""
    track_indices, _ = encode_column(rows[Column.TRACK])
    return (np.bincount(track_indices) ** -0.5).astype(np.float32)[track_indices]


def sum_by_label(values: NDArray, labels: NDArray, weights: NDArray, label_count: int) -> NDArray:
    """Return the (`label_count`, D) weighted sums of the (N, D) `values`."""
    from scipy.sparse import csr_array  # a search needs it only if people were added since the last linking

    return csr_array((weights, (labels, np.arange(len(labels)))), shape=(label_count, len(labels))) @ values


def _subtract_camera_means(scorer: SiteScorer, cameras: Sequence[str], embeddings: NDArray) -> NDArray:
    """Center (N, D) `embeddings`. For a camera that `scorer` does not list, the mean is estimated from the others."""
    indices_by_name = {name: index for index, name in enumerate(scorer.camera_names)}
    camera_indices = np.array([indices_by_name.get(camera, -1) for camera in cameras])
    means = scorer.camera_means[camera_indices]
    is_new = camera_indices < 0
    means[is_new] = estimate_camera_bias(embeddings[is_new], scorer.camera_means, scorer.variance)
    return embeddings - means


class ProfileIndex(NamedTuple):
    """The profiles that a generation was written with, by site name."""

    sites: dict[str, SiteProfiles]

    def enroll_people(self, rows: pa.Table, embeddings: NDArray) -> list[SiteProfiles]:
        """Return the profiles of the people in `rows` under the stored scorers, given their (N, D) `embeddings`."""
        site_indices, sites = encode_column(rows[Column.SITE])
        profile_sets = []
        for site_index, site in enumerate(sites):
            site_rows = rows.filter(site_indices == site_index)
            site_embeddings = embeddings[site_indices == site_index]
            scorer = self.sites[site].scorer if site in self.sites else None
            if scorer:
                site_embeddings = _subtract_camera_means(scorer, site_rows[Column.CAMERA].to_pylist(), site_embeddings)
            person_ids, labels = np.unique(site_rows[Column.PERSON].to_numpy(), return_inverse=True)
            sums = sum_by_label(site_embeddings, labels, compute_entry_weights(site_rows), len(person_ids))
            centroids = normalize_rows(sums)
            profile_sets.append(SiteProfiles(site=site, scorer=scorer, person_ids=person_ids, centroids=centroids))
        return profile_sets


def write_profile_index(generation_directory: Path, profile_index: ProfileIndex) -> None:
    """Store `profile_index` in a generation."""
    tensors: dict[str, NDArray] = {}
    scorers = {}
    for site_index, (site, profiles) in enumerate(profile_index.sites.items()):
        tensors |= {f"{site_index}.{name}": np.ascontiguousarray(getattr(profiles, name)) for name in _ARRAY_FIELDS}
        scorers[site] = profiles.scorer._asdict() if profiles.scorer else {}
        if profiles.scorer:
            tensors[f"{site_index}.camera_means"] = scorers[site].pop("camera_means")
    tensors[_SITES_KEY] = np.frombuffer(json.dumps(scorers).encode(), np.uint8)
    write_bytes(generation_directory / PROFILE_FILE_NAME, save(tensors))


def read_profile_index(generation_directory: Path) -> ProfileIndex:
    """Read the profiles of a generation.

    Raises:
        ValueError: The file is damaged.
    """
    try:
        tensors = load((generation_directory / PROFILE_FILE_NAME).read_bytes())
    except SafetensorError as error:
        raise ValueError(f"{PROFILE_FILE_NAME}: {error}") from error
    sites = {}
    for site_index, (site, values) in enumerate(json.loads(tensors[_SITES_KEY].tobytes()).items()):
        scorer = SiteScorer(camera_means=tensors[f"{site_index}.camera_means"], **values) if values else None
        arrays = {name: tensors[f"{site_index}.{name}"] for name in _ARRAY_FIELDS}
        sites[site] = SiteProfiles(site=site, scorer=scorer, **arrays)
    return ProfileIndex(sites)
