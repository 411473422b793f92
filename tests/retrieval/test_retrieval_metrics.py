import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles.retrieval import evaluate_by_sorting

from resight.retrieval import metrics
from resight.retrieval.metrics import RetrievalLabels, score_ranking


def evaluate_scores(scores, queries, gallery):
    """`queries` and `gallery` are pairs of identities and view ids."""
    scores = np.array(scores, np.float32)
    query_labels = RetrievalLabels(*map(np.array, queries))
    gallery_labels = RetrievalLabels(*map(np.array, gallery))
    return score_ranking(lambda query_slice: scores[query_slice].copy(), query_labels, gallery_labels)


def test_metrics_match_worked_example():
    result = evaluate_scores([[9, 8, 7, 6, 5]] * 2, ([1, 2], [0, 0]), ([1, 2, 1, -1, 1], [0, 0, 1, 1, 2]))
    assert result.to_dict() == {"mAP": 50, "rank1": 0, "rank5": 100, "rank10": 100, "queries": 1, "skipped": 1}


def test_true_match_ranks_last_among_ties():
    result = evaluate_scores([[0] * 8], ([1], [0]), ([1] + [2] * 7, [1] * 8))
    assert (result.mAP, result.rank5, result.rank10) == (12.5, 0, 100)


def test_result_has_short_repr_and_one_row_dataframe():
    result = evaluate_scores([[3, 2, 1]], ([1], [0]), ([2, 2, 1], [1, 1, 1]))
    assert repr(result) == "EvaluationResult(mAP=33.33, rank1=0, rank5=100, rank10=100, queries=1, skipped=0)"
    assert result.to_dataframe().to_dict("records") == [result.to_dict()]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(1, 80), st.integers(1, 50), st.sampled_from([1, 3, 10_000]), st.integers(0, 1000))
def test_metrics_match_sorting_oracle(query_count, gallery_count, distinct_score_count, seed):
    rng = np.random.default_rng(seed)
    queries = (rng.integers(-1, 9, query_count), rng.integers(3, size=query_count))
    gallery = (rng.integers(-1, 9, gallery_count), rng.integers(3, size=gallery_count))
    # At least one query must have a true match in another view.
    for view_id, (identities, view_ids) in enumerate([queries, gallery]):
        identities[0] = 0
        view_ids[0] = view_id
    scores = rng.integers(distinct_score_count, size=(query_count, gallery_count)) - distinct_score_count // 2
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(metrics, "_SCORE_CHUNK_SIZE", 1)
        actual = evaluate_scores(scores, queries, gallery).to_dict()
    assert actual == pytest.approx(evaluate_by_sorting(scores, *queries, *gallery))
