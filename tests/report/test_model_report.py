import base64
import html
import re

import numpy as np
from numpy.testing import assert_array_equal

from resight.report.model import render_model_card
from resight.report.model_figures import plot_camera_graph, plot_training_history, plot_transition_curves
from resight.report.transition_summary import TransitionCurve


def make_site(**overrides):
    epochs = [
        {
            "epoch": epoch,
            "steps": 300,
            "seconds": 90.0,
            "clusters": 400 + 50 * epoch,
            "outlier_share": 0.5 / epoch,
            "cross_camera_share": 0.25 * epoch,
            "margin": 0.1 * epoch,
            "losses": losses,
        }
        for epoch, losses in [(1, {"intra": 3.0}), (2, {"intra": 2.0, "inter": 4.0})]
    ]
    site = {"name": "mall", "crops": 12936, "cameras": ["door", "lift"], "supervised": False, "clusters": 500}
    return site | {"steps": 600, "seconds": 180.0, "notes": ["No tracks."], "epochs": epochs} | overrides


def make_card(*sites, **overrides):
    card = {"format_version": 1, "model_id": "abc123", "parent": None, "seed": 7, "sites": list(sites)}
    recipe = {"clustering": {"radius": 0.5, "hypergraph": False}, "backbone": "resnet18"}
    return card | {"recipe": recipe, "preprocessing": {"size": [128, 64]}} | overrides


def make_curve(source_camera="door", log_ratios=(-3, -2, -1, 2.5, -3)):
    return TransitionCurve("mall", source_camera, "lift", np.array([-7200, -45, 0, 45, 7200]), np.array(log_ratios))


def parse_table_rows(page):
    return [re.findall(r">([^<>]+)(?:</code>)?</td>", row) for row in page.split("<tr>")]


def test_model_report_shows_card_and_embeds_plots():
    scores = {"before": {"mAP": 3.04, "rank1": 10.1}, "after": {"mAP": 57.84, "rank1": 78.89}}
    page = render_model_card(make_card(make_site(), parent="def456"), [make_curve()], scores, {"lift": [-12, 40, -180]})
    rows = parse_table_rows(page)
    assert ["after", "57.8", "78.9"] in rows
    assert ["mall", "without labels", "12,936", "2", "500", "600", "3.0 min"] in rows
    assert ["door", "lift", "45 s"] in rows
    assert ["lift", "-12 s", "40 s, -3.0 min"] in rows
    assert ["clustering.radius", "0.5"] in rows
    assert ["clustering.hypergraph", "false"] in rows
    assert ["size", "[128, 64]"] in rows
    assert "<li>No tracks.</li>" in page
    assert "continued from <code>def456</code>" in page
    urls = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert [base64.b64decode(url.removeprefix("data:image/png;base64,"))[1:4] for url in urls] == [b"PNG"] * 3
    assert "://" not in page


def test_model_report_of_untrained_model_has_no_plots():
    page = render_model_card(make_card(make_site(epochs=[], notes=[], cameras=[])), [])
    assert "No epochs were recorded" in page
    assert "No transition times were fitted" in page
    assert not re.search("<img|Scores|None|continued from", page)
    assert "has not been trained on a site yet" in render_model_card(make_card(), [])


def test_model_report_escapes_user_text():
    text = r"$\bad{$ <b>"
    site = make_site(name=text, cameras=[text], notes=[text], supervised=True)
    site["epochs"][0]["losses"] = {text: 1.0}
    page = render_model_card(make_card(site, recipe={text: text}), [make_curve(text)], {text: {"mAP": 1, "rank1": 2}})
    assert "<b>" not in page
    assert f"<li>{html.escape(text)}</li>" in page


def test_training_history_plots_epoch_values_and_nan_for_absent_loss():
    figure = plot_training_history(make_site(validation={"before": 0.15}))
    losses, cluster_counts, margins = ([line.get_ydata() for line in axes.lines] for axes in figure.axes)
    assert_array_equal(losses, [[3, 2], [np.nan, 4]])
    assert_array_equal(cluster_counts, [[450, 500]])
    assert_array_equal(margins, [[0.1, 0.2], [0.15, 0.15]])


def test_transition_subplots_share_scales_that_fit_all_curves():
    curves = [make_curve(), make_curve("roof", log_ratios=(-4, 6, 0, 0, -4))]
    left_axes, right_axes = plot_transition_curves(curves).axes
    assert right_axes.get_title() == "roof → lift"
    assert_array_equal(right_axes.lines[-1].get_data(), [curves[1].time_deltas, curves[1].log_ratios])
    assert (left_axes.get_xscale(), left_axes.get_xlim()) == ("symlog", (-7200, 7200))
    assert left_axes.get_ylim() == right_axes.get_ylim() == (-4.5, 6.5)


def test_peak_time_delta_is_none_without_positive_log_ratio():
    assert make_curve(log_ratios=(-1, 3, 0, 1, -1)).peak_time_delta == -45
    assert make_curve(log_ratios=(-1, -1, 0, -1, -1)).peak_time_delta is None


def test_camera_graph_arrow_follows_sign_of_peak_time_delta():
    texts = plot_camera_graph([make_curve(log_ratios=(-1, 3, 0, 1, -1))]).axes[0].texts
    door_node, _, arrow, label = texts
    assert_array_equal(arrow.xy, door_node.get_position())
    assert label.get_text() == "45 s"
