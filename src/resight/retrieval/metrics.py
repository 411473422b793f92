"""mAP and CMC under the single-query protocol, without sorting the gallery or storing all scores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from resight.data.crops import UNKNOWN
from resight.jit import compile_kernel
from resight.parallel import get_thread_count
from resight.results import Result

if TYPE_CHECKING:
    import pandas as pd

_SCORE_CHUNK_SIZE = 2**22
_MIN_QUERIES_PER_CHUNK = 32
_MAX_THREAD_COUNT = 8
_MAX_CMC_RANK = 20


@dataclass(frozen=True, kw_only=True, repr=False)
class EvaluationResult(Result):
    """Retrieval metrics, as percentages over the queries that were scored.

    Attributes:
        mAP: The mean of the queries' average precisions, without interpolation.
        rank1: The percentage of queries whose top-ranked gallery crop is a true match.
        rank5: The percentage of queries with a true match in the top 5.
        rank10: The percentage of queries with a true match in the top 10.
        queries: The number of queries that were scored.
        skipped: The number of queries that were not scored, because the protocol left them no true match.
        curve: The cumulative matching characteristic (CMC) at ranks 1 to 20.
    """

    mAP: float
    rank1: float
    rank5: float
    rank10: float
    queries: int
    skipped: int
    curve: tuple[float, ...] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return every field except `curve`, which is the command's JSON output."""
        return {name: value for name, value in super().to_dict().items() if name != "curve"}

    def to_dataframe(self) -> pd.DataFrame:
        """Return one row with the keys of `to_dict()` as columns, so that several results can be concatenated."""
        import pandas as pd

        return pd.DataFrame([self.to_dict()])


class RetrievalLabels(NamedTuple):
    """The labels of the queries or of the gallery.

    Attributes:
        identities: (N,) identity ids, or `UNKNOWN`.
        view_ids: (N,) view ids, usually the cameras. A query ignores gallery crops with its identity and its view id.
    """

    identities: NDArray
    view_ids: NDArray


@compile_kernel(nogil=True)
def _compute_query_metrics(
    scores: NDArray,
    query_view_ids: NDArray,
    identity_ranges: NDArray,
    identity_order: NDArray,
    gallery_view_ids: NDArray,
) -> NDArray:
    """Return the (Q, 2) average precision and rank of the best true match, both 0 for a query with no true match.

    Args:
        scores: (Q, G) scores, which are overwritten.
        query_view_ids: (Q,) view ids.
        identity_ranges: (Q, 2) start and stop, in `identity_order`, of the gallery crops with each query's identity.
        identity_order: (G,) gallery indices, sorted by identity.
        gallery_view_ids: (G,) view ids.
    """
    query_metrics = np.zeros((len(scores), 2))
    for query_index in range(len(scores)):
        query_scores = scores[query_index]
        start, stop = identity_ranges[query_index]
        match_scores = np.empty(stop - start, scores.dtype)
        match_count = 0
        for gallery_index in identity_order[start:stop]:
            if gallery_view_ids[gallery_index] != query_view_ids[query_index]:
                # A query has few true matches, so insertion sort keeps them in descending order cheaply.
                insert_index = match_count
                while insert_index and match_scores[insert_index - 1] < query_scores[gallery_index]:
                    match_scores[insert_index] = match_scores[insert_index - 1]
                    insert_index -= 1
                match_scores[insert_index] = query_scores[gallery_index]
                match_count += 1
            query_scores[gallery_index] = -np.inf
        if not match_count:
            continue

        # negative_counts[i] is the number of negatives ranked between true matches i - 1 and i.
        negative_counts = np.zeros(match_count)
        min_match_score = match_scores[match_count - 1]
        for score in query_scores:
            if score >= min_match_score:
                higher_match_count = 0
                for match_index in range(match_count):
                    higher_match_count += int(match_scores[match_index] > score)
                negative_counts[higher_match_count] += 1
        rank = 0.0
        for match_index in range(match_count):
            rank += negative_counts[match_index] + 1
            query_metrics[query_index, 0] += (match_index + 1) / rank / match_count
        query_metrics[query_index, 1] = negative_counts[0] + 1
    return query_metrics


def score_ranking(
    scorer: Callable[[slice], NDArray], queries: RetrievalLabels, gallery: RetrievalLabels
) -> EvaluationResult:
    """Compute mAP and CMC, one chunk of queries at a time. A negative that ties with a true match ranks above it.

    Args:
        scorer: Maps a slice of the queries to their scores against the whole gallery; higher scores are better. It is
            called from several threads, and the array that it returns is overwritten.
        queries: The labels of the queries. At least one query must have a true match.
        gallery: The labels of the gallery.
    """
    identity_order = np.argsort(gallery.identities, kind="stable")
    sorted_identities = gallery.identities[identity_order]
    range_starts = np.searchsorted(sorted_identities, queries.identities, "left")
    range_stops = np.searchsorted(sorted_identities, queries.identities, "right")
    identity_ranges = np.stack([range_starts, range_stops], axis=1)
    identity_ranges[queries.identities == UNKNOWN] = 0
    chunk_size = max(_MIN_QUERIES_PER_CHUNK, _SCORE_CHUNK_SIZE // len(identity_order))

    def evaluate_chunk(start: int) -> NDArray:
        chunk = slice(start, start + chunk_size)
        return _compute_query_metrics(
            scorer(chunk), queries.view_ids[chunk], identity_ranges[chunk], identity_order, gallery.view_ids
        )

    thread_count = min(_MAX_THREAD_COUNT, get_thread_count())
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(thread_count) as pool:
        query_metrics = np.concatenate(list(pool.map(evaluate_chunk, range(0, len(identity_ranges), chunk_size))))
    has_match = query_metrics[:, 1] > 0
    average_precisions, best_ranks = query_metrics[has_match].T
    cmc = tuple(100 * float(np.mean(best_ranks <= rank)) for rank in range(1, _MAX_CMC_RANK + 1))
    return EvaluationResult(
        mAP=100 * float(average_precisions.mean()),
        rank1=cmc[0],
        rank5=cmc[4],
        rank10=cmc[9],
        queries=len(best_ranks),
        skipped=len(query_metrics) - len(best_ranks),
        curve=cmc,
    )
