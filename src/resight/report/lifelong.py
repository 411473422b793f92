"""The report of `lifelong`: each site's metrics after each training step."""

from typing import Any

from resight.report.figures import encode_png
from resight.report.metric_figures import plot_lifelong_scores
from resight.report.page import encode_data_url, render_template


def render_lifelong_report(result: dict[str, Any]) -> str:
    """Return the HTML page for the output of `LifelongResult.to_dict`."""
    figure = plot_lifelong_scores(result["sites"], result["unseen"], result["matrix"]["mAP"])
    return render_template("lifelong.html", plot_url=encode_data_url(encode_png(figure)), **result)
