"""The joint appearance and time score of query-gallery pairs (MGH+; Wu et al., 2021)."""

import numpy as np
from numpy.typing import NDArray

from resight.data.crops import Crops
from resight.spatiotemporal.model import TransitionTimeModel, compute_time_scores


class JointScorer:
    """Combines cosine similarities with the time term of a transition time model. Higher scores are better.

    A pair within one camera and recording gets the model's `missing_time_score`, so appearance alone ranks it. So does
    a pair in which a crop has no time or has a camera that the model does not list. Any other pair across recordings
    gets `cross_recording_score`. Instances are safe to share across threads.

    Args:
        time_model: The transition time model of one site. Cameras are matched by name.
        crops: The N rows that indices refer to.
        site_mask: (N,) booleans, true for the rows of the model's site. Other rows are treated as having no time,
            because sites may reuse camera names. By default, all rows belong to the site.

    Attributes:
        has_time: (N,) booleans, true for the rows that have a time and a camera of the model, within `site_mask`.
    """

    def __init__(self, time_model: TransitionTimeModel, crops: Crops, *, site_mask: NDArray | None = None) -> None:
        time_table = time_model.scale_same_camera_scores(0).build_time_table(crops)
        if site_mask is not None:
            time_table = time_table._replace(corrected_times=np.where(site_mask, time_table.corrected_times, np.nan))
        self.has_time = ~np.isnan(time_table.corrected_times)
        self._time_model = time_model
        self._time_table = time_table
        self._recording_names = crops.recording_names

    def score_pairs(self, similarities: NDArray, query_indices: NDArray, gallery_indices: NDArray) -> NDArray:
        """Return the (Q, G) joint scores of pairs of rows, as a new array.

        Args:
            similarities: (Q, G) cosine similarities.
            query_indices: (Q,) row index of each query.
            gallery_indices: (G,) row indices that all queries share, or (Q, G) row indices for each query.
        """
        gallery_indices = np.broadcast_to(gallery_indices, similarities.shape)
        time_scores = compute_time_scores(self._time_table, query_indices, gallery_indices)
        return self._time_model.compute_appearance_term(similarities) + time_scores

    def score_external_query(self, similarities: NDArray, camera: str, time: float, recording: str = "") -> NDArray:
        """Return the (N,) joint scores of all rows for one query that is not itself a row.

        Args:
            similarities: (N,) cosine similarity of the query to each row.
            camera: The query's camera. It must be in the model's `camera_names`.
            time: The query's time in seconds, on that camera's clock.
            recording: The name of the query's recording, which need not occur in the rows.
        """
        time_model = self._time_model
        camera_index = time_model.camera_names.index(camera)
        # A name that no row has gets the first unused index.
        recording_index = (*self._recording_names, recording).index(recording)
        corrected_time = time_model.correct_times(
            np.array([camera_index]), np.array([time]), recording == time_model.recording
        )
        extended_table = self._time_table._replace(
            cameras=np.append(self._time_table.cameras, camera_index),
            corrected_times=np.append(self._time_table.corrected_times, corrected_time),
            recordings=np.append(self._time_table.recordings, recording_index),
        )
        row_count = len(self.has_time)
        time_scores = compute_time_scores(extended_table, np.array([row_count]), np.arange(row_count)[None])[0]
        return time_model.compute_appearance_term(similarities) + time_scores
