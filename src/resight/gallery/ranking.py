"""Ranking a gallery's entries for a query: by their person's score, and then by their own similarity."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from resight.gallery.evidence import compute_person_evidence
from resight.gallery.scoring import convert_to_scores
from resight.gallery.snapshot import Snapshot

COPY_SCORE = 1.0
_MIN_COPY_SIMILARITY = 0.999  # allows for the rounding errors of another runtime or device
_MIN_CANDIDATE_COUNT = 256  # entries whose embeddings are read from a large gallery, in which a copy can be found
_MAX_CHUNK_SCORE_COUNT = 2**22


class QueryScores(NamedTuple):
    """One query's scores in a snapshot of N entries and P people.

    Attributes:
        embedding: (D,) the query.
        person_scores: (P,) from -1 to 1.
        similarities: (N,) cosines of the entries, or None if the gallery is too large to compute them all.
        excluded_index: The row that is the query, or None for an image.
    """

    embedding: NDArray
    person_scores: NDArray
    similarities: NDArray | None
    excluded_index: int | None = None


class Ranking(NamedTuple):
    """K entries in descending order of score, and then of similarity. All arrays are (K,)."""

    row_indices: NDArray
    scores: NDArray
    similarities: NDArray


def _convert_evidence(evidence: NDArray) -> NDArray:
    return convert_to_scores(evidence.clip(min=-1e6))


def score_images(snapshot: Snapshot, embeddings: NDArray, time_evidence: NDArray | float = 0) -> Iterator[QueryScores]:
    """Yield the scores of each of the (Q, D) `embeddings`, with the (P,) `time_evidence` added."""
    chunk_size = 1 + _MAX_CHUNK_SCORE_COUNT // max(1, len(snapshot))
    for start in range(0, len(embeddings), chunk_size):
        chunk = embeddings[start : start + chunk_size]
        scores = _convert_evidence(compute_person_evidence(snapshot, chunk, snapshot.profile_sets) + time_evidence)
        similarities = snapshot.compute_all_similarities(chunk) if snapshot.has_all_embeddings else [None] * len(chunk)
        yield from map(QueryScores, chunk, scores, similarities, strict=True)


def score_entry(snapshot: Snapshot, entry_id: str, time_evidence: NDArray | float = 0) -> QueryScores:
    """Return the scores of a stored entry, for which its person's profile is computed without it."""
    row_index = snapshot.find_entry_index(entry_id)
    embeddings = snapshot.read_embeddings(np.array([row_index]))
    person_index = snapshot.person_indices[row_index]
    other_person_ids = np.delete(snapshot.person_ids, person_index)
    profile_sets = [profiles.select_people(other_person_ids) for profiles in snapshot.profile_sets]
    profile_sets += snapshot.enroll_rows(
        np.setdiff1d(np.flatnonzero(snapshot.person_indices == person_index), row_index)
    )
    (scores,) = _convert_evidence(compute_person_evidence(snapshot, embeddings, profile_sets) + time_evidence)
    similarities = snapshot.compute_all_similarities(embeddings)[0] if snapshot.has_all_embeddings else None
    return QueryScores(embeddings[0], scores, similarities, row_index)


def _select_candidates(
    snapshot: Snapshot, person_scores: NDArray, row_indices: NDArray, entry_count: int, person_count: int
) -> NDArray:
    """Return those `row_indices` that belong to the best people, who have at least the given counts between them."""
    sizes = np.bincount(snapshot.person_indices[row_indices], minlength=len(person_scores))
    person_indices = np.flatnonzero(sizes)
    person_indices = person_indices[np.argsort(-person_scores[person_indices], kind="stable")]
    person_count = max(person_count, 1 + int(np.searchsorted(np.cumsum(sizes[person_indices]), entry_count)))
    return row_indices[np.isin(snapshot.person_indices[row_indices], person_indices[:person_count])]


def rank_entries(
    snapshot: Snapshot, query: QueryScores, is_allowed: NDArray, top_k: int, *, group_by_person: bool = False
) -> Ranking:
    """Return the `top_k` best entries in the (N,) mask `is_allowed`. A copy of the query gives its person a score of 1.

    With `group_by_person`, only the most similar entry of each person is returned.
    """
    allowed_indices = np.flatnonzero(is_allowed)
    allowed_indices = allowed_indices[allowed_indices != query.excluded_index]
    if not len(allowed_indices):
        return Ranking(allowed_indices, np.zeros(0), np.zeros(0))
    person_count = top_k if group_by_person else 1
    person_scores = query.person_scores.copy()
    row_indices = allowed_indices
    if query.similarities is None:
        entry_count = max(top_k, _MIN_CANDIDATE_COUNT)
        row_indices = _select_candidates(snapshot, person_scores, row_indices, entry_count, person_count)
        similarities = np.zeros(len(snapshot), np.float32)
        similarities[row_indices] = snapshot.read_embeddings(row_indices) @ query.embedding
    else:
        similarities = query.similarities
    # Only the most similar entries count as copies, because a weak model gives all images a cosine near 1.
    copy_threshold = max(_MIN_COPY_SIMILARITY, similarities[row_indices].max() - 1e-6)
    person_scores[snapshot.person_indices[row_indices[similarities[row_indices] >= copy_threshold]]] = COPY_SCORE

    row_indices = _select_candidates(snapshot, person_scores, row_indices, top_k, person_count)
    person_indices = snapshot.person_indices[row_indices]
    row_indices = row_indices[np.lexsort([-similarities[row_indices], person_indices, -person_scores[person_indices]])]
    if group_by_person:
        row_indices = row_indices[np.diff(snapshot.person_indices[row_indices], prepend=-1) != 0]
    row_indices = row_indices[:top_k]
    return Ranking(row_indices, person_scores[snapshot.person_indices[row_indices]], similarities[row_indices])
