from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.scenes import make_scene

from resight.spatiotemporal.histogram import fit_histogram
from resight.spatiotemporal.likelihood_ratio import fit_likelihood_ratio
from resight.spatiotemporal.scoring import JointScorer


@pytest.fixture(scope="module")
def crops():
    return replace(make_scene(10, recording_count=2)[0], recording_names=("monday", "tuesday"))


@pytest.fixture(scope="module", params=[fit_likelihood_ratio, fit_histogram])
def time_model(request, crops):
    time_model = request.param(crops, crops.identities)
    assert time_model.is_likelihood_ratio == (request.param is fit_likelihood_ratio)
    return time_model


@pytest.fixture(scope="module")
def similarities(crops):
    return np.random.default_rng(0).random((len(crops), len(crops)), np.float32)


def score_all_pairs(scorer, similarities):
    indices = np.arange(len(similarities))
    return scorer.score_pairs(similarities, indices, indices)


def test_same_camera_and_other_site_pairs_are_scored_by_appearance(crops, time_model, similarities):
    site_mask = np.arange(len(crops)) % 5 > 0
    scorer = JointScorer(time_model, crops, site_mask=site_mask)
    is_same_stream = (crops.cameras[:, None] == crops.cameras) & (crops.recordings[:, None] == crops.recordings)
    has_time_term = np.outer(site_mask, site_mask) & ~is_same_stream
    unmasked_scores = score_all_pairs(JointScorer(time_model, crops), similarities)
    appearance_scores = time_model.compute_appearance_term(similarities) + np.float32(time_model.missing_time_score)
    assert_array_equal(scorer.has_time, site_mask)
    assert_allclose(score_all_pairs(scorer, similarities), np.where(has_time_term, unmasked_scores, appearance_scores))
    assert not np.allclose(unmasked_scores, appearance_scores)


def test_gallery_indices_may_differ_per_query(crops, time_model, similarities):
    scorer = JointScorer(time_model, crops)
    query_indices = np.array([3, 50])
    gallery_indices = np.array([[7, 0, 90], [1, 55, 2]])
    pair_indices = (query_indices[:, None], gallery_indices)
    actual = scorer.score_pairs(similarities[pair_indices], query_indices, gallery_indices)
    assert_allclose(actual, score_all_pairs(scorer, similarities)[pair_indices], rtol=1e-6)


@pytest.mark.parametrize("query_index", [0, 17])
def test_external_query_scores_equal_those_of_identical_row(crops, time_model, similarities, query_index):
    scorer = JointScorer(time_model, crops)
    camera = crops.camera_names[crops.cameras[query_index]]
    recording = crops.recording_names[crops.recordings[query_index]]
    actual = scorer.score_external_query(similarities[query_index], camera, crops.times[query_index], recording)
    assert_allclose(actual, score_all_pairs(scorer, similarities)[query_index], rtol=1e-6)


def test_external_query_of_new_recording_gets_cross_recording_score(crops, time_model, similarities):
    actual = JointScorer(time_model, crops).score_external_query(similarities[0], crops.camera_names[0], 0.0, "friday")
    expected = time_model.compute_appearance_term(similarities[0]) + time_model.cross_recording_score
    assert_allclose(actual, expected, atol=1e-6)
