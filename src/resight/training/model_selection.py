"""Selection of the weights that a run keeps, the initial ones included, and the verdict that describes it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from resight.backends.distributed import DistributedContext
from resight.models.encoder import Encoder
from resight.models.state import export_state, import_state
from resight.training.validation import MIN_AVAILABLE_GROUPS, ValidationSet

_MIN_T_STATISTIC = 1.65  # a one-sided paired test at about 5%
_MIN_MARGIN_GAIN = 0.02  # a smaller gain, however consistent, does not predict better links


class Candidate(NamedTuple):
    """The encoder after an epoch.

    Attributes:
        state: Its tensors by stored name.
        epoch: The number of completed epochs.
        margin: Its mean validation margin.
        t_statistic: Of the paired differences between its margins and the initial encoder's.
    """

    state: dict[str, NDArray]
    epoch: int
    margin: float
    t_statistic: float


class ModelSelector:
    """Keeps the epoch with the highest validation margin, provided that it is significantly above the initial margin.

    Args:
        encoder: The encoder that will be trained, with its initial weights.
        validation_set: None selects the last epoch.
        initial_embeddings: (N, D) output of `encoder`.
        distributed: The main process computes the margins, so that all processes select the same epoch.

    Attributes:
        best: The candidate with the highest margin so far.
        has_too_little_data: Whether no epoch could be validated, so that none should be trained.
    """

    def __init__(
        self,
        encoder: Encoder,
        validation_set: ValidationSet | None,
        initial_embeddings: NDArray,
        distributed: DistributedContext,
    ) -> None:
        self.best: Candidate | None = None
        self.has_too_little_data = validation_set is not None and validation_set.is_too_small
        self._encoder = encoder
        self._validation_set = validation_set
        self._distributed = distributed
        self._initial_state = export_state(encoder) if validation_set else {}
        self._initial_margins = self._compute_margins(initial_embeddings)

    def _compute_margins(self, embeddings: NDArray) -> NDArray:
        validation_set = self._validation_set
        if validation_set is None or validation_set.is_too_small:
            return np.empty(0)
        return self._distributed.run_on_main_and_broadcast(lambda: validation_set.compute_margins(embeddings))

    def evaluate(self, embeddings: NDArray, history: list[dict[str, Any]], *, is_candidate: bool = True) -> None:
        """Score the encoder's current (N, D) `embeddings`, and add the margin to the last record of `history`."""
        if not history or not len(self._initial_margins):
            return
        margins = self._compute_margins(embeddings)
        margin = float(margins.mean())
        history[-1]["margin"] = margin
        if is_candidate and (self.best is None or margin > self.best.margin):
            gains = margins - self._initial_margins
            t_statistic = float(gains.mean() * np.sqrt(len(gains)) / max(gains.std(ddof=1), 1e-6))
            self.best = Candidate(export_state(self._encoder), len(history), margin, t_statistic)

    def _get_accepted_candidate(self) -> Candidate | None:
        if self.best is None or self._validation_set is None:
            return None
        gain = self.best.margin - self._initial_margins.mean()
        if self._validation_set.favors_start:
            return self.best if gain > 0 else None
        return self.best if gain >= _MIN_MARGIN_GAIN and self.best.t_statistic >= _MIN_T_STATISTIC else None

    def restore_selected_weights(self, last_epoch: int) -> int:
        """Load the selected weights into the encoder and return their epoch, which is 0 for the initial weights."""
        if self._validation_set is None:
            return last_epoch
        candidate = self._get_accepted_candidate()
        import_state(self._encoder, candidate.state if candidate else self._initial_state)
        return candidate.epoch if candidate else 0

    def summarize(self) -> dict[str, Any] | None:
        """Return the site's `validation` entry in the model card, or None if there is no validation set."""
        validation_set = self._validation_set
        if validation_set is None:
            return None
        if self.best is None:
            message = (
                f"Too little data: the starting weights were kept. Validation needs {MIN_AVAILABLE_GROUPS} "
                f"{validation_set.group_kind} of two or more crops, and there are {validation_set.available_count}. "
                "Collect tracks of more people in several cameras. Until then, use a model trained on people."
            )
            return {"verdict": "too little data", "before": None, "after": None, "epoch": 0, "message": message}
        before = float(self._initial_margins.mean())
        subject = f"The margin on {len(validation_set.pairs)} held-out {validation_set.group_kind}"
        if self._get_accepted_candidate():
            after = self.best.margin
            message = f"Improved: {subject.lower()} rose from {before:.2f} to {after:.2f}, at epoch {self.best.epoch}."
            return {
                "verdict": "improved",
                "before": before,
                "after": after,
                "epoch": self.best.epoch,
                "message": message,
            }
        message = (
            f"Unchanged: the starting weights were kept. {subject} was {before:.2f} before and at best "
            f"{self.best.margin:.2f} after, which is no significant gain. More people or more training may give one."
        )
        return {"verdict": "unchanged", "before": before, "after": before, "epoch": 0, "message": message}
