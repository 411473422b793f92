"""Soft one-to-one matching of tracklets between cameras, which initializes the model without any clustering."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from resight.association.transition_fitting import TransitionEstimator
from resight.association.transitions import Transitions, find_cells

_ITERATIONS = 20
_MESSAGE_PASSES = 3
_INITIAL_SEPARATION = 2.0  # of genuine from impostor z-scores
_MAX_Z_SCORE = 5.0


class Matching(NamedTuple):
    """The result of `match_tracklets`.

    Attributes:
        probabilities: (P,) the probability that each candidate pair is matched.
        transitions: The table that was fitted to them.
    """

    probabilities: NDArray
    transitions: Transitions


def compute_match_probabilities(odds: NDArray, slots: NDArray, messages: NDArray) -> NDArray:
    """Return the marginals of a matching by belief propagation (Williams and Lau, 2014), exact on a forest.

    Args:
        odds: (P,) odds of each pair in isolation.
        slots: (2, P) ids of the two slots that each pair occupies. A slot holds at most one pair.
        messages: (2, P) messages from each pair to its slots. They are updated in place, to warm-start the next call.
    """
    for _ in range(_MESSAGE_PASSES):
        competition = np.maximum(1 + np.bincount(slots.ravel(), messages.ravel())[slots] - messages, 1)
        messages[:] = odds / competition[::-1]
    posterior_odds = odds / competition.prod(axis=0)
    return posterior_odds / (1 + posterior_odds)


def match_tracklets(estimator: TransitionEstimator, pairs: NDArray, z_scores: NDArray) -> Matching:
    """Fit the transition table by EM, with at most one match for each tracklet in each camera.

    That constraint makes hard negatives compete, so that they cannot all count as matches.

    Args:
        estimator: For the M tracklets.
        pairs: (P, 2) candidate pairs, each with its earlier tracklet first.
        z_scores: (P,) their appearance scores, standard normal for impostors.
    """
    transitions = estimator.uniform
    tracklet_count = len(transitions.cameras)
    partner_cameras = transitions.cameras[pairs.T[::-1]]
    # In its own camera, a tracklet has one slot for a successor and another for a predecessor.
    partner_cameras[1, partner_cameras[0] == partner_cameras[1]] = len(transitions.row_indices)
    slot_keys = pairs.T * (len(transitions.row_indices) + 1) + partner_cameras
    slots = np.unique(slot_keys, return_inverse=True)[1].reshape(slot_keys.shape)
    cells = find_cells(transitions, pairs[:, 0], pairs[:, 1])
    z_scores = np.minimum(z_scores, _MAX_Z_SCORE)
    messages = np.zeros(slots.shape)
    separation = _INITIAL_SEPARATION
    prior_odds = 1 / tracklet_count
    for _ in range(_ITERATIONS):
        odds = prior_odds * transitions.ratios.ravel()[cells] * np.exp(separation * (z_scores - separation / 2))
        probabilities = compute_match_probabilities(odds, slots, messages)
        transitions = estimator.fit(cells, probabilities)
        match_count = probabilities.sum() + 1
        separation = max(_INITIAL_SEPARATION, probabilities @ z_scores / match_count)
        prior_odds = 2 * match_count / tracklet_count**2
    return Matching(probabilities, transitions)
