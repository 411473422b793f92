import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import labeling
from oracles.scenes import make_scene
from sklearn.metrics import silhouette_score

from resight.labeling.metrics import compute_pair_f_score, compute_silhouette, summarize_labels


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(-1, 3)), min_size=1, max_size=20))
def test_pair_f_score_matches_pair_enumeration(records):
    labels, identities = np.array(records).T
    assert compute_pair_f_score(labels, identities) == pytest.approx(labeling.compute_pair_f_score(labels, identities))


def test_summary_ignores_unknown_cameras():
    summary = summarize_labels(np.array([0, 0, 1, 1, -1]), np.array([0, 1, 1, -1, 0]))
    assert summary == {"clusters": 2, "outlier_share": 0.2, "cross_camera_share": 0.5}


def test_silhouette_matches_scikit_learn():
    crops, embeddings = make_scene(9, noise=1.5)
    expected = silhouette_score(embeddings, crops.identities, metric="cosine")
    assert compute_silhouette(embeddings, crops.identities) == pytest.approx(expected, abs=1e-5)
