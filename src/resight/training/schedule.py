"""The division of a run into epochs, by step count or by time, and the learning rate schedule.

`progress` is the completed fraction of the run, from 0 to 1.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from resight.config.training import ScheduleConfig

_MAX_TIMED_EPOCHS = 50
_SAVE_SECONDS = 3.0  # reserved for writing the model


def compute_lr_factor(config: ScheduleConfig, progress: float, step: int) -> float:
    """Return the multiplier of the initial learning rates at `progress`, after `step` completed steps."""
    if config.shape == "linear":
        warmup_factor = (step + 1) / (config.warmup_steps + 1)
        decay_factor = (1 - progress) / config.decay_fraction if config.decay_fraction else 1.0
        factor = min(1.0, warmup_factor, decay_factor)
        if config.inverse_sqrt_start_step:
            # Updates accumulate like a random walk, so at a constant rate a long run would lose the initial weights.
            factor *= min(1.0, config.inverse_sqrt_start_step / (step + 1)) ** 0.5
        return factor
    epoch = int(progress * config.epochs + 1e-9)
    warmup_factor = 0.01 + 0.99 * epoch / config.warmup_epochs if epoch < config.warmup_epochs else 1.0
    return warmup_factor * 0.1 ** sum(epoch >= milestone for milestone in config.milestones)


@dataclass(kw_only=True)
class EpochScheduler:
    """The lengths of the epochs: durations if there is a time budget, otherwise step counts.

    Attributes:
        config: The schedule settings.
        steps_per_epoch: The mean over the epochs. Unused with a time budget.
        budget_seconds: The time budget of the whole run, or None.
        start_time: A `time.monotonic()` value. On resumption it is moved back by the time already spent.
        epoch_count: The planned number of epochs. With a time budget, the trainer revises it before each epoch.
    """

    config: ScheduleConfig
    steps_per_epoch: int
    budget_seconds: float | None
    start_time: float
    epoch_count: int

    def get_elapsed_seconds(self) -> float:
        """Return the duration of the run so far, including the time before any interruption."""
        return time.monotonic() - self.start_time

    def get_start_progress(self, epoch: int) -> float:
        """Return the progress at the start of the zero-based `epoch`."""
        return (epoch / self.epoch_count) ** self.config.epoch_length_exponent

    def estimate_epoch_count(self, epoch: int, labeling_seconds: float) -> int:
        """Return the total number of epochs that suits the time budget, at the start of `epoch`.

        More epochs refresh the pseudo-labels more often, and each takes `labeling_seconds` from training.
        """
        if not self.budget_seconds:
            return self.epoch_count
        target_count = self.epoch_count if epoch else round(1.2 * (self.budget_seconds / labeling_seconds) ** 0.5)
        max_remaining_count = int((self.budget_seconds - self.get_elapsed_seconds()) / (2 * labeling_seconds))
        return max(epoch + 1, min(target_count, epoch + max_remaining_count, _MAX_TIMED_EPOCHS))

    def iterate_progress(self, epoch: int, labeling_seconds: float, finalize_seconds: float) -> Iterator[float]:
        """Yield the progress at each step of `epoch`. There is at least one step.

        Args:
            epoch: The zero-based epoch.
            labeling_seconds: The time to reserve for the preparation of each later epoch.
            finalize_seconds: The time to reserve for the work after the last epoch.
        """
        start_progress = self.get_start_progress(epoch)
        end_progress = self.get_start_progress(epoch + 1)
        if not self.budget_seconds:
            step_count = self.epoch_count * self.steps_per_epoch
            start_step = round(start_progress * step_count)
            end_step = max(start_step + 1, round(end_progress * step_count))
            yield from (min(step, step_count - 1) / step_count for step in range(start_step, end_step))
            return
        reserved_seconds = (self.epoch_count - epoch - 1) * labeling_seconds + finalize_seconds + _SAVE_SECONDS
        start_seconds = self.get_elapsed_seconds()
        training_seconds = self.budget_seconds - start_seconds - reserved_seconds
        epoch_seconds = training_seconds * (end_progress - start_progress) / (1 - start_progress)
        yield start_progress
        while (elapsed_seconds := self.get_elapsed_seconds() - start_seconds) < epoch_seconds:
            yield start_progress + (end_progress - start_progress) * elapsed_seconds / epoch_seconds
