"""Fitting the association model by EM, without labels, and the partition that it gives."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from resight.association.agglomeration import merge_groups
from resight.association.appearance import AppearanceModel, compute_scores, compute_spreads
from resight.association.constraints import Constraints
from resight.association.estimation import initialize_model, update_model
from resight.association.matching import match_tracklets
from resight.association.model import AssociationModel
from resight.association.normalization import Cohort, is_single_identity
from resight.association.partition import Partition
from resight.association.seeding import find_seed_pairs
from resight.association.tracklets import Tracklets
from resight.association.transition_fitting import TransitionEstimator, select_camera_pairs
from resight.backends.device import CPU, Device
from resight.config.labeling import ClusteringConfig, LabelingConfig
from resight.errors import Parameter, ParameterError
from resight.graph.labels import relabel_consecutive
from resight.graph.neighbors import NeighborSearch
from resight.graph.pairs import compute_pair_cosines
from resight.graph.transforms import center_by_camera, l2_normalize_inplace
from resight.progress import track_progress
from resight.spatiotemporal.likelihood_ratio import fit_likelihood_ratio
from resight.spatiotemporal.model import TransitionTimeModel
from resight.spatiotemporal.visits import has_camera_and_time

logger = logging.getLogger(__name__)

_TRACKLET_CANDIDATES = 30
_GROUP_CANDIDATES = 10
_MAX_ITERATIONS = 8
_CONVERGED_FRACTION = 0.005  # of the tracklets whose group changes in an iteration
_MERGE_THRESHOLD = -1.0  # log odds; the pair F-score is highest if merges somewhat below even odds are accepted
_LOG_ODDS_PER_LINK_UNIT = 10.0  # converts the setting clustering.link
_MIN_TRACKLETS_TO_FIT_TIMES = 50
_DESCENDING_THRESHOLDS = (16, 8, 4, 2, 1, 0, -1, -2, -4, -8, -16, *[-np.inf] * 8)
_MAX_MISSED_MERGES = 100
_MIN_MISSED_MERGE_PROBABILITY = 0.01
# The leave-one-out posterior overrates being a person's only tracklet. These calibrate its log odds.
_LINK_CONFIDENCE_OFFSET = 1.0
_SINGLETON_CONFIDENCE_TEMPERATURE = 2.5
_MAX_EXACT_SEARCH_SIZE = 8000


class Association(NamedTuple):
    """The identities of M tracklets.

    Attributes:
        group_ids: (M,) ids that are equal for one person.
        confidences: (M,) the probability that a tracklet belongs with the rest of its group or, if it is alone, with
            no group.
        missed_merges: (K, 2) pairs of group ids, likeliest first. A group's id is the index of one of its tracklets.
        missed_merge_probabilities: (K,) the probability that each pair is one person.
        genuine_cosine: The typical cosine between two centered tracklets of one person in one camera.
    """

    group_ids: NDArray
    confidences: NDArray
    missed_merges: NDArray
    missed_merge_probabilities: NDArray
    genuine_cosine: float


class _Associator:
    """The state of one run of EM."""

    def __init__(self, tracklets: Tracklets, constraints: Constraints, config: LabelingConfig, device: Device) -> None:
        self.tracklets = tracklets
        self.constraints = constraints
        self.config = config
        self.device = device
        self.embeddings = tracklets.embeddings
        self.cohort: Cohort | None = None
        appearance = AppearanceModel()
        if len(constraints.cannot_link) or not is_single_identity(tracklets):
            cameras = tracklets.crops.cameras if config.clustering.center_by_camera else np.zeros(len(tracklets), int)
            self.embeddings = center_by_camera(tracklets.embeddings.copy(), cameras)
            self.cohort = Cohort(self.embeddings)
            appearance = appearance.fit_skew(self.embeddings)
        self.densities = np.ones(len(tracklets))
        self.appearance = self.fit_impostors(appearance, constraints.labels)
        neighbor_pairs = self.find_neighbor_pairs(self.embeddings, _TRACKLET_CANDIDATES)
        self.candidates = self.create_partition().find_mergeable_pairs(neighbor_pairs)

    def fit_impostors(self, appearance: AppearanceModel, labels: NDArray) -> AppearanceModel:
        """Update the densities and return the refitted `appearance`. One person's data has no impostors to fit."""
        if self.cohort is None:
            return appearance
        self.densities = self.cohort.compute_densities(labels)
        return appearance.fit_impostors(self.embeddings, labels)

    def create_partition(self) -> Partition:
        return Partition(self.embeddings, self.densities, self.constraints)

    def find_neighbor_pairs(self, embeddings: NDArray, k: int) -> NDArray:
        search = NeighborSearch(embeddings, max_exact_size=_MAX_EXACT_SEARCH_SIZE, device=self.device)
        indices = search.find_nearest(k + 1).indices.astype(np.int64)
        return np.column_stack([indices[:, 0].repeat(indices.shape[1] - 1), indices[:, 1:].ravel()])

    def add_group_candidates(self, partition: Partition, min_size: int) -> NDArray:
        """Add and return pairs of neighboring groups. A frequent visitor's tracklets fill each other's k-NN lists."""
        group_ids = np.flatnonzero(partition.statistics.sizes >= min_size)
        if len(group_ids) < 2:
            return self.candidates[:0]
        pairs = group_ids[self.find_neighbor_pairs(l2_normalize_inplace(partition.sums[group_ids]), _GROUP_CANDIDATES)]
        self.candidates = np.concatenate([self.candidates, pairs])
        return pairs

    def create_estimator(self, camera_pairs: NDArray, time_model: TransitionTimeModel | None) -> TransitionEstimator:
        """Return an estimator on the clocks that `time_model` corrects."""
        crops = self.tracklets.crops
        spans = self.tracklets.spans
        if self.config.transition_time.model == "none":
            spans = np.full_like(spans, np.nan)
        elif time_model:
            spans = spans + np.nan_to_num(time_model.build_time_table(crops).corrected_times - crops.times)[:, None]
        return TransitionEstimator(self.tracklets, spans, camera_pairs)

    def fit(
        self, site_time_model: TransitionTimeModel | None, seed_pairs: NDArray | None = None
    ) -> tuple[AssociationModel, Partition]:
        """Alternate between clustering from scratch and estimating the model, until the partition is stable.

        Each clustering first merges the (P, 2) `seed_pairs`, as far as the constraints allow.
        """
        crops = self.tracklets.crops
        sources, targets = np.ascontiguousarray(self.candidates.T)
        scores = compute_scores(compute_pair_cosines(self.embeddings, sources, targets))
        spreads = compute_spreads(self.densities[sources], self.densities[targets])
        z_scores = self.appearance.compute_z_scores(scores / spreads)
        camera_pairs = select_camera_pairs(self.tracklets, self.candidates, np.exp(2 * np.minimum(z_scores, 5)))
        estimator = self.create_estimator(camera_pairs, site_time_model)
        matching = match_tracklets(estimator, self.candidates, z_scores)
        model = initialize_model(self.appearance, matching, self.candidates, self.constraints)
        stored_transitions = estimator.resample(site_time_model, crops.camera_names) if site_time_model else None
        estimators = [estimator]
        should_correct_clocks = self.config.transition_time.correct_clocks and has_camera_and_time(crops).any()

        link_offset = self.config.clustering.link_threshold - ClusteringConfig().link_threshold
        threshold = _MERGE_THRESHOLD + _LOG_ODDS_PER_LINK_UNIT * link_offset
        previous_ids = np.full(len(crops), -1)
        with track_progress("Linking", _MAX_ITERATIONS) as advance:
            for iteration in range(1, _MAX_ITERATIONS + 1):
                model = replace(model, transitions=stored_transitions or model.transitions)
                partition = self.create_partition()
                if seed_pairs is not None:
                    merge_groups(partition, model, seed_pairs, -np.inf)
                merge_groups(partition, model, self.candidates, threshold)
                merge_groups(partition, model, self.add_group_candidates(partition, min_size=2), threshold)
                if iteration == _MAX_ITERATIONS or np.mean(partition.group_ids != previous_ids) < _CONVERGED_FRACTION:
                    break
                previous_ids = partition.group_ids
                if iteration == 1 and should_correct_clocks and not site_time_model:
                    time_model = fit_likelihood_ratio(crops, relabel_consecutive(partition.group_ids))
                    estimators.append(self.create_estimator(camera_pairs, time_model))
                memberships = partition.compute_memberships(model, self.candidates)
                model = update_model(model, self.embeddings, partition, memberships, estimators)
                appearance = model.appearance.refit_limited_skew(self.embeddings, partition.group_ids)
                model = replace(model, appearance=self.fit_impostors(appearance, partition.group_ids))
                advance(1)
        return model, partition

    def merge_to_count(self, model: AssociationModel, identity_count: int) -> Partition:
        """Cluster from scratch, likeliest merges first, until `identity_count` groups remain."""
        partition = self.create_partition()
        for threshold in _DESCENDING_THRESHOLDS:
            merge_groups(partition, model, self.candidates, threshold, identity_count)
            if len(partition) == identity_count:
                return partition
            if threshold <= 0:
                self.add_group_candidates(partition, min_size=1)
        logger.warning(
            "%d people were requested, but constraints and simultaneous tracks keep %d apart.",
            identity_count,
            len(partition),
        )
        return partition

    def summarize(self, model: AssociationModel, partition: Partition) -> Association:
        """Return `partition` with its confidences and its likeliest missed merges."""
        count = len(self.tracklets)
        indices, group_ids, probabilities = partition.compute_memberships(model, self.candidates)
        join_probabilities = np.bincount(indices, probabilities, count).clip(1e-6, 1.0)
        confidences = expit(-logit(join_probabilities) / _SINGLETON_CONFIDENCE_TEMPERATURE)
        is_member = partition.group_ids[indices] == group_ids
        confidences[indices[is_member]] = expit(logit(probabilities[is_member]) + _LINK_CONFIDENCE_OFFSET)
        confidences[np.bincount(self.constraints.labels)[self.constraints.labels] > 1] = 1
        pairs = partition.find_mergeable_pairs(self.candidates)
        merge_probabilities = expit(partition.score_merges(model, pairs))
        order = np.argsort(-merge_probabilities, kind="stable")[:_MAX_MISSED_MERGES]
        order = order[merge_probabilities[order] >= _MIN_MISSED_MERGE_PROBABILITY]
        return Association(
            partition.group_ids,
            confidences,
            pairs[order],
            merge_probabilities[order],
            model.appearance.same_camera_cosine,
        )


def _check_identity_count(identity_count: int, constraints: Constraints) -> None:
    max_count = len(np.unique(constraints.labels))
    if identity_count > max_count:
        hint = t"there are no more separate tracks in {Parameter('data')}"
        raise ParameterError("people", identity_count, expected=f"at most {max_count}", hint=hint)
    # The earlier tracks that overlap a track all contain its entry time.
    min_count = 1 + int(np.bincount(constraints.simultaneous_pairs[:, 1]).max(initial=0))
    min_count = max(min_count, 2 if len(constraints.cannot_link) else 1)
    if identity_count < min_count:
        reason = "that many are seen simultaneously or marked different"
        raise ParameterError("people", identity_count, expected=f"at least {min_count}", hint=reason)


def associate_tracklets(
    tracklets: Tracklets,
    constraints: Constraints,
    config: LabelingConfig,
    *,
    identity_count: int | None = None,
    site_time_model: TransitionTimeModel | None = None,
    device: Device = CPU,
) -> Association:
    """Group tracklets into identities, in time and memory that are about linear in the tracklets and cameras.

    Args:
        tracklets: The M tracklets.
        constraints: From `build_constraints`.
        config: Only `clustering.link`, `clustering.centre_cameras` and the `travel` settings are read.
        identity_count: The number of groups, if it is known.
        site_time_model: A trained model's transition times for these cameras. They apply if there are too few
            tracklets to fit any.
        device: For the k-NN search.

    Raises:
        ParameterError: `identity_count` contradicts the tracklets or the constraints.
    """
    if identity_count is not None:
        _check_identity_count(identity_count, constraints)
    if len(tracklets) == 1:
        return Association(
            np.zeros(1, int), np.ones(1), np.zeros((0, 2), int), np.zeros(0), AppearanceModel().same_camera_cosine
        )
    is_small = has_camera_and_time(tracklets.crops).sum() < _MIN_TRACKLETS_TO_FIT_TIMES
    if not (is_small and site_time_model and site_time_model.is_likelihood_ratio and site_time_model.weight):
        site_time_model = None
    associator = _Associator(tracklets, constraints, config, device)
    model, partition = associator.fit(site_time_model)
    if associator.cohort:
        seed_pairs = find_seed_pairs(tracklets, partition.group_ids, associator.candidates, device)
        if seed_pairs is not None:
            model, partition = associator.fit(site_time_model, seed_pairs)
    if identity_count is not None and identity_count != len(partition):
        partition = associator.merge_to_count(model, identity_count)
    return associator.summarize(model, partition)
