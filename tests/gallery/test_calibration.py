"""The measured false match rate and hit rate on synthetic embeddings."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from oracles.scenes import l2_normalize, make_scene
from scipy.stats import lognorm

from resight.gallery.calibration import fit_profile_index
from resight.gallery.ranking import score_images
from resight.gallery.scoring import IMPOSTOR_SKEW, SiteScorer, center_queries, compute_match_threshold
from resight.gallery.site_statistics import SiteStatistics
from resight.gallery.snapshot import LinkedEntries, Snapshot

CROPS_PER_PERSON = 12
ABSENT_COUNT = 150


def build_snapshot(crops, embeddings, person_ids, sites="north"):
    sites = np.broadcast_to(sites, len(crops))
    columns = {"site": sites, "camera": crops.cameras.astype(str), "track": crops.tracks, "person": person_ids}
    rows = pa.table(columns)
    return Snapshot(LinkedEntries(rows, embeddings, fit_profile_index(rows, embeddings, {})), None, None)


def compute_scores(snapshot, embeddings):
    return np.array([query.person_scores for query in score_images(snapshot, embeddings)])


def make_site(person_count, **options):
    """Return the indexed crops and their embeddings, one new embedding of each person, and those of absent people."""
    crops, embeddings = make_scene(person_count + ABSENT_COUNT, with_tracks=True, **options)
    is_present = crops.identities < person_count
    is_query = np.arange(len(crops)) % CROPS_PER_PERSON == 0
    indices = np.flatnonzero(is_present & ~is_query)
    return crops.take(indices), embeddings[indices], embeddings[is_present & is_query], embeddings[~is_present]


def test_evidence_is_negative_log_of_expected_false_matches():
    cosines = np.random.default_rng(0).uniform(0.2, 0.9, (3, 60))
    scores = np.arctanh(cosines)
    cohort_levels = np.sort(scores)[:, -17:-2].mean(axis=1, keepdims=True)
    scorer = SiteScorer([], np.zeros(0), 1, cohort_weight=0.5, impostor_median=0.1, impostor_scale=0.2)
    impostors = lognorm(IMPOSTOR_SKEW, loc=0.1 - 0.2 / IMPOSTOR_SKEW, scale=0.2 / IMPOSTOR_SKEW)
    assert_allclose(
        scorer.compute_evidence(cosines), -np.log(60 * impostors.sf(scores - 0.5 * cohort_levels)), atol=1e-3
    )


def test_genuine_cosines_match_definition():
    crops, embeddings = make_scene(6, visits_per_identity=2, with_tracks=True)
    crops, embeddings = crops.take(np.arange(33)), embeddings[:33]  # the last person is in one camera
    rows = pa.table({"camera": crops.cameras.astype(str), "track": crops.tracks, "person": crops.identities})
    statistics = SiteStatistics(rows, embeddings)
    camera_indices = [statistics.camera_names.index(str(camera)) for camera in crops.cameras]
    centered = embeddings - statistics.camera_means[camera_indices]
    queries = center_queries(embeddings, statistics.camera_means, statistics.variance)
    is_other_camera = (crops.identities[:30, None] == crops.identities) & (crops.cameras[:30, None] != crops.cameras)
    expected = np.sum(queries[:30] * l2_normalize(is_other_camera @ centered), axis=1)
    assert_allclose(np.sort(statistics.compute_genuine_cosines()), [*np.sort(expected), *[np.nan] * 3], atol=1e-5)


@pytest.mark.parametrize("person_count", [5, 30, 300])
@pytest.mark.parametrize("embedding_dim", [32, 256])
@pytest.mark.parametrize("split_fraction", [0, 0.2])
def test_rate_holds_despite_camera_bias_and_split_people(person_count, embedding_dim, split_fraction):
    crops, embeddings, present, absent = make_site(person_count, embedding_dim=embedding_dim, noise=0.4, bias=1.0)
    is_split = (crops.identities < split_fraction * person_count) & (crops.cameras == 0)
    snapshot = build_snapshot(crops, embeddings, 1 + crops.identities + person_count * is_split)
    threshold = compute_match_threshold(0.05)
    assert np.mean(compute_scores(snapshot, absent).max(axis=1) >= threshold) <= 0.1
    is_genuine = np.arange(person_count)[:, None] == (snapshot.person_ids - 1) % person_count
    assert np.mean(((compute_scores(snapshot, present) >= threshold) & is_genuine).any(axis=1)) >= 0.85


def test_other_site_changes_no_verdict():
    crops, embeddings, present, absent = make_site(30, embedding_dim=64, bias=1.0)
    queries = np.concatenate([present, absent])
    expected = compute_scores(build_snapshot(crops, embeddings, 1 + crops.identities), queries)

    other_embeddings = l2_normalize(make_site(30, embedding_dim=64, bias=1.0, seed=1)[1] + 0.1)
    both_crops = crops.take(np.tile(np.arange(len(crops)), 2))
    person_ids = np.append(1 + crops.identities, 31 + crops.identities)
    sites = np.repeat(["north", "south"], len(crops))
    snapshot = build_snapshot(both_crops, np.concatenate([embeddings, other_embeddings]), person_ids, sites)
    actual = compute_scores(snapshot, queries)
    threshold = compute_match_threshold(0.05)
    assert np.mean((actual.max(axis=1) >= threshold) != (expected.max(axis=1) >= threshold)) < 0.01
    assert_allclose(actual[:30, :30].diagonal(), expected[:30].diagonal(), atol=0.01)
