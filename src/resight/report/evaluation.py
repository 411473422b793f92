"""The report of `evaluate`: metrics, the CMC curve and, optionally, ranked lists."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from resight.data.crops import UNKNOWN, Crops
from resight.files import write_bytes
from resight.report.figures import encode_png
from resight.report.metric_figures import plot_cmc_curves
from resight.report.page import encode_data_url, render_template
from resight.report.thumbnails import Thumbnail, load_thumbnail, sample_evenly
from resight.retrieval.metrics import EvaluationResult, RetrievalLabels
from resight.retrieval.ranking import Scorer

_MAX_QUERY_COUNT = 16
_THUMBNAILS_PER_ROW = 16  # divided among the rankings


class Ranking(NamedTuple):
    """The evaluation of one embedding source.

    Attributes:
        name: The source's name.
        result: Its metrics.
        scorer: The scorer that produced them.
    """

    name: str
    result: EvaluationResult
    scorer: Scorer


def write_evaluation_report(
    output_path: Path,
    test_crops: Crops,
    queries: RetrievalLabels,
    gallery: RetrievalLabels,
    method: str,
    rankings: Sequence[Ranking],
    *,
    with_thumbnails: bool,
) -> None:
    """Write the HTML page that compares `rankings`.

    Args:
        output_path: The file to write.
        test_crops: The query rows followed by the gallery rows.
        queries: The labels of the queries.
        gallery: The labels of the gallery.
        method: The components of the score, to complete the sentence "Ranked by ...".
        rankings: One entry for each embedding source.
        with_thumbnails: Whether to show the top-ranked gallery crops for a sample of the queries.
    """
    list_length = _THUMBNAILS_PER_ROW // len(rankings)
    is_in_gallery = np.isin(queries.identities, gallery.identities) & (queries.identities != UNKNOWN)
    query_indices = sample_evenly(np.flatnonzero(is_in_gallery), _MAX_QUERY_COUNT if with_thumbnails else 0)

    def load_ranked_list(scorer: Scorer, query_index: int) -> list[tuple[Thumbnail, bool]]:
        is_match = gallery.identities == queries.identities[query_index]
        is_ignored = is_match & (gallery.view_ids == queries.view_ids[query_index])
        scores = scorer(slice(query_index, query_index + 1))[0]
        order = np.lexsort([is_match, -scores])  # as in the metrics, a negative wins a tie
        top_indices = order[~is_ignored[order]][:list_length]
        query_count = len(queries.identities)
        return [(load_thumbnail(test_crops, query_count + index), bool(is_match[index])) for index in top_indices]

    query_rows = [
        (load_thumbnail(test_crops, index), [load_ranked_list(ranking.scorer, index) for ranking in rankings])
        for index in query_indices
    ]
    figure = plot_cmc_curves([ranking.name for ranking in rankings], [ranking.result.curve for ranking in rankings])
    page = render_template(
        "evaluation.html",
        site=test_crops.site,
        method=method,
        gallery_count=len(gallery.identities),
        rankings=rankings,
        query_rows=query_rows,
        plot_url=encode_data_url(encode_png(figure)),
    )
    write_bytes(output_path, page.encode(errors="replace"))
