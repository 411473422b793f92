"""The model report: sites, training history, transition times and recipe. It contains no image of a crop."""

from typing import Any

from matplotlib.figure import Figure

from resight.models.model import Model
from resight.report.figures import encode_png
from resight.report.model_figures import plot_camera_graph, plot_training_history, plot_transition_curves
from resight.report.page import encode_data_url, render_template
from resight.report.transition_summary import TransitionCurve, extract_transition_curves, summarize_clock_errors

REPORT_FILE_NAME = "report.html"


def _encode_figure(figure: Figure) -> str:
    return encode_data_url(encode_png(figure))


def render_model_card(
    card: dict[str, Any],
    curves: list[TransitionCurve],
    scores: dict[str, dict[str, float]] | None = None,
    clock_errors: dict[str, list[float]] | None = None,
) -> str:
    """Return the HTML page for a model card.

    Args:
        card: The output of `Model.card`.
        curves: The transition curves to show.
        scores: Maps a row label to its `mAP` and `rank1`, in percent.
        clock_errors: The output of `summarize_clock_errors`.
    """
    history_urls = [_encode_figure(plot_training_history(site)) if site["epochs"] else None for site in card["sites"]]
    return render_template(
        "model.html",
        card=card,
        scores=scores,
        curves=curves,
        clock_errors=clock_errors or {},
        camera_graph_url=_encode_figure(plot_camera_graph(curves)) if curves else None,
        curves_url=_encode_figure(plot_transition_curves(curves)) if curves else None,
        history_urls=history_urls,
    )


def render_model_report(model: Model, scores: dict[str, dict[str, float]] | None = None) -> bytes:
    """Return the UTF-8 HTML page for a model, with the transition times of its most recent site.

    Args:
        model: A model with at least one site.
        scores: Maps a row label to its `mAP` and `rank1`, in percent.
    """
    site = model.sites[-1]
    curves = extract_transition_curves(site.name, site.travel) if site.travel else []
    clock_errors = summarize_clock_errors(site.travel) if site.travel else None
    return render_model_card(model.card(), curves, scores, clock_errors).encode()
