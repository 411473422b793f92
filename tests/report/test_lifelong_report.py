import pytest

from resight.api.lifelong import LifelongResult
from resight.report.lifelong import render_lifelong_report
from resight.report.metric_figures import plot_lifelong_scores


def test_lifelong_plot_has_one_line_per_site_and_dashes_unseen_sites():
    figure = plot_lifelong_scores(["mall", "_yard"], ["park"], [[68, 10, 25], [63, 33, 29]])
    lines = figure.axes[0].lines
    assert [list(line.get_ydata()) for line in lines] == [[68, 63], [10, 33], [25, 29]]
    assert [line.get_linestyle() for line in lines] == ["-", "-", "--"]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["mall", "_yard", "park (unseen)"]


@pytest.mark.filterwarnings("error")
def test_lifelong_report_shows_forgetting_and_escapes_site_names():
    site_names = [r"<b>$\nothing{$", "北门", "long " * 100]
    scores = [[68, 10, 25], [63.5, 33, 29]]
    matrix = {"mAP": scores, "rank1": scores}
    result = LifelongResult(sites=site_names[:2], unseen=site_names[2:], matrix=matrix, models=[])
    page = render_lifelong_report(result.to_dict())
    assert "63.5 (-4.5)" in page
    assert "forgetting 4.5" in page
    assert "&lt;b&gt;$" in page
    assert "<b>$" not in page
