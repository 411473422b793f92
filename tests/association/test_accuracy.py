"""`link` on synthetic sites of many kinds."""

from dataclasses import replace
from itertools import combinations, permutations

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles.scenes import drop_metadata, l2_normalize, make_crops, make_random_embeddings, make_scene

import resight
from resight.association.constraints import build_constraints
from resight.association.inference import associate_tracklets
from resight.association.tracklets import build_tracklets
from resight.config.labeling import LabelingConfig
from resight.labeling.metrics import compute_idf1, compute_pair_f_score
from resight.spatiotemporal.likelihood_ratio import fit_likelihood_ratio


def associate(crops, embeddings, boxes=None, **options):
    tracklets = build_tracklets(crops, embeddings, boxes)
    association = associate_tracklets(tracklets, build_constraints(tracklets), LabelingConfig(), **options)
    return association.group_ids[tracklets.tracklet_indices]


def list_groups(labels):
    return sorted(np.flatnonzero(labels == label).tolist() for label in set(labels))


@pytest.mark.parametrize("with_tracks", [True, False])
@pytest.mark.parametrize(("time_fraction", "camera_fraction"), [(0, 0), (1, 0), (0.3, 0.3), (1, 1)])
def test_identities_are_recovered_with_any_metadata(with_tracks, time_fraction, camera_fraction):
    crops, embeddings = make_scene(with_tracks=with_tracks)
    crops = drop_metadata(crops, time_fraction=time_fraction, camera_fraction=camera_fraction)
    assert resight.link(crops, vectors=embeddings).summary["f_score"] > 0.95


@pytest.mark.parametrize("time_fraction", [0, 1])
def test_near_duplicates_without_tracks_are_linked_across_cameras(time_fraction):
    crops, _ = make_scene(40, camera_count=2, visits_per_identity=2)
    identity_embeddings = make_random_embeddings(40, 32)[crops.identities]
    visit_embeddings = make_random_embeddings(80, 32, seed=1).repeat(3, axis=0)
    noise = make_random_embeddings(240, 32, seed=2)
    embeddings = l2_normalize(identity_embeddings + 0.8 * visit_embeddings + 0.05 * noise)
    crops = drop_metadata(crops, time_fraction=time_fraction)
    assert resight.link(crops, vectors=embeddings).summary["f_score"] > 0.9


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("camera_count", [0, 2])
def test_tracks_stay_whole_and_simultaneous_tracks_apart(seed, camera_count):
    rng = np.random.default_rng(seed)
    start_times = rng.integers(30, size=40)
    cameras = rng.integers(camera_count, size=40) if camera_count else np.full(40, -1)
    times = (start_times[:, None] + np.arange(4)).ravel()
    crops = make_crops(cameras.repeat(4), times, tracks=np.arange(40).repeat(4))
    appearances = rng.integers(3, size=40).repeat(4)
    appearances[:2] = (appearances[:2] + 1) % 3  # an id switch
    labels = associate(crops, make_random_embeddings(3)[appearances]).reshape(40, 4)
    assert (labels == labels[:, :1]).all()
    assert len(np.unique(labels)) <= 35
    for source, target in combinations(range(40), 2):
        if cameras[source] == cameras[target] and abs(start_times[source] - start_times[target]) <= 3:
            assert labels[source, 0] != labels[target, 0]


@pytest.mark.parametrize("identity_count", [1, 2, 3, 10, 100])
def test_identities_seen_once_stay_apart(identity_count):
    crops, embeddings = make_scene(identity_count, visits_per_identity=1, with_tracks=True, embedding_dim=64)
    assert list_groups(associate(crops, embeddings)) == list_groups(crops.identities)


@pytest.mark.parametrize("crop_count", [2, 10, 300])
@pytest.mark.parametrize("noise", [0, 0.5])
def test_one_person_and_duplicate_embeddings_give_one_id(crop_count, noise):
    embeddings = make_random_embeddings(1, 64, seed=1) + noise * make_random_embeddings(crop_count, 64)
    crops = make_crops(np.arange(crop_count) % 3, 10 * np.arange(crop_count))
    assert resight.link(crops, vectors=embeddings).summary["people"] == 1


@pytest.mark.parametrize("identity_count", [2, 3, 5])
def test_few_people_stay_apart_although_the_model_gives_everybody_a_high_cosine(identity_count):
    crops, embeddings = make_scene(identity_count, with_tracks=True, embedding_dim=256)
    embeddings = l2_normalize(embeddings + 0.8 * make_random_embeddings(1, 256, seed=9))  # impostors score about 0.44
    assert list_groups(associate(crops, embeddings)) == list_groups(crops.identities)


@pytest.mark.parametrize("camera_count", [1, 4])
@pytest.mark.parametrize("day_count", [1, 3, 40])
def test_regulars_keep_one_id_across_days(camera_count, day_count):
    rng = np.random.default_rng(0)
    days, identities, cameras = np.indices((day_count, 15, camera_count)).reshape(3, -1)
    times = 86_400 * days + rng.uniform(0, 3600, (day_count, 15))[days, identities] + 40 * cameras
    views = make_random_embeddings(15 * 4, 64, seed=1)[4 * identities + cameras]
    embeddings = (
        make_random_embeddings(15, 64)[identities] + 0.7 * views + 0.3 * make_random_embeddings(len(days), 64, seed=2)
    )
    crops = make_crops(cameras, times, identities, tracks=np.arange(len(days)))
    assert list_groups(associate(crops, l2_normalize(embeddings))) == list_groups(identities)


def test_transition_times_resolve_ambiguous_appearance():
    crops, embeddings = make_scene(150, visits_per_identity=2, crops_per_visit=1, noise=0.8, embedding_dim=24)
    with_times = resight.link(crops, vectors=embeddings).summary["f_score"]
    without_times = resight.link(crops, vectors=embeddings, settings={"travel.model": "none"}).summary["f_score"]
    assert with_times > without_times + 0.2


def test_model_transition_times_serve_small_data():
    training_crops = make_scene(200, one_way=True)[0]
    time_model = fit_likelihood_ratio(training_crops, training_crops.identities).scale_weight(0.05)
    crops, embeddings = make_scene(8, crops_per_visit=1, noise=1.8, one_way=True, seed=1)
    baseline = compute_pair_f_score(associate(crops, embeddings), crops.identities)
    labels = associate(crops, embeddings, site_time_model=time_model)
    assert compute_pair_f_score(labels, crops.identities) > baseline + 0.2


def test_boxes_join_fragments_of_identical_appearance():
    # Twins walk side by side among other people, and both tracks break every 5 seconds.
    fragments, identities, offsets = np.indices((6, 6, 2)).reshape(3, -1)
    times = 5 * fragments + 4.8 * offsets
    crops = make_crops(np.zeros(72, int), times, identities, tracks=6 * fragments + identities)
    appearances = make_random_embeddings(5, 64)[np.maximum(identities - 1, 0)]
    embeddings = l2_normalize(appearances + 0.4 * make_random_embeddings(72, 64, seed=1))
    boxes = np.column_stack([10 * times, 150 * identities, 10 * times + 40, 150 * identities + 100]).astype(float)
    assert list_groups(associate(crops, embeddings, boxes)) == list_groups(identities)
    assert list_groups(associate(crops, embeddings)) != list_groups(identities)


def test_result_ignores_identities_row_order_and_camera_names():
    crops, embeddings = make_scene(noise=1.5, with_tracks=True)
    order = np.random.default_rng(0).permutation(len(crops))
    renamed_crops = replace(crops, identities=crops.identities[::-1] % 3, cameras=3 - crops.cameras).take(order)
    assert_array_equal(associate(renamed_crops, embeddings[order]), associate(crops, embeddings)[order])


def test_link_setting_controls_merging():
    crops, embeddings = make_scene(noise=1.5)
    results = [
        resight.link(crops, vectors=embeddings, settings={"clustering.link": value}) for value in (0.1, 0.9, 2.5)
    ]
    counts = [result.summary["people"] for result in results]
    assert counts[0] < counts[1] < counts[2]


@pytest.mark.parametrize("seed", range(10))
def test_idf1_is_best_of_all_matchings(seed):
    labels, identities = np.random.default_rng(seed).integers([[0], [-1]], [[2 + seed % 4], [4]], size=(2, 30))
    scores = [np.mean((np.array(order)[labels] == identities)[identities >= 0]) for order in permutations(range(5))]
    assert compute_idf1(labels, identities) == pytest.approx(max(scores))
