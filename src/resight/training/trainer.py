"""The training loop, which is shared by all methods and by first and later sites."""

import logging
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from resight.backends.device import set_matmul_precision
from resight.errors import InputError
from resight.labeling.metrics import summarize_labels
from resight.progress import track_progress
from resight.training.methods.base import Batch, EpochPlan, LossFunction, TrainingMethod
from resight.training.optimizers import create_optimizers
from resight.training.runner import EncoderRunner
from resight.training.sampler import sample_batches
from resight.training.schedule import EpochScheduler, compute_lr_factor
from resight.training.seeding import seed_generators

logger = logging.getLogger(__name__)
_LOSS_CHECK_INTERVAL = 32  # in steps; reading a loss synchronizes with the device


def _check_losses(loss_totals: Mapping[str, Tensor]) -> None:
    if not all(total.isfinite() for total in loss_totals.values()):
        raise InputError("the loss is not finite; lower the settings optimizer.rate and optimizer.matrix_rate")


class Trainer:
    """Optimizes an encoder together with the parameters of a training method.

    Attributes:
        runner: The encoder and its images.
        method: Supplies the labels and losses of each epoch.
        continual_losses: Losses that are added to those of `method`, by their name in the model card.
        cameras: (N,) camera indices, for the sampler.
        scheduler: Determines the steps of each epoch.
        optimizers: The output of `create_optimizers`.
        history: One record for each completed epoch, as stored in the model card.
    """

    def __init__(
        self,
        runner: EncoderRunner,
        method: TrainingMethod,
        continual_losses: Mapping[str, LossFunction],
        cameras: NDArray,
        scheduler: EpochScheduler,
    ) -> None:
        self.runner = runner
        self.method = method
        self.continual_losses = continual_losses
        self.cameras = cameras
        self.scheduler = scheduler
        self._recipe = runner.recipe
        self._distributed = runner.distributed
        self._trained_modules = nn.ModuleList([runner.encoder, method])
        runner.encoder.backbone.freeze(self._recipe.optimizer.frozen_stages)
        self.optimizers = create_optimizers(runner.encoder, method, self._recipe.optimizer, bfloat16=runner.bfloat16)
        self.history: list[dict[str, Any]] = []

    def count_completed_steps(self) -> int:
        """Return the number of steps in the completed epochs."""
        return sum(record["steps"] for record in self.history)

    def train_step(self, plan: EpochPlan, batch: Batch, lr_factor: float) -> dict[str, Tensor]:
        """Update the weights and memory banks on one batch, and return each weighted loss as a scalar on the device.

        On CUDA this only queues kernels, and does not wait for them.
        """
        loss_functions = {**plan.loss_functions, **self.continual_losses}
        with set_matmul_precision(self.runner.bfloat16 and self._distributed.device.is_cpu):
            output = self.runner.forward_batch(batch)
            losses = torch.stack([compute_loss(batch, output) for compute_loss in loss_functions.values()])
            self._trained_modules.zero_grad()
            losses.sum().backward()
            self._distributed.average_gradients(self._trained_modules.parameters())
            for optimizer in self.optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = lr_factor * group["initial_lr"]
                optimizer.step()
        for memory_bank in plan.memory_banks:  # after the backward pass, which reads the previous entries
            memory_bank.update(batch.indices, output.embeddings.detach())
        return dict(zip(loss_functions, losses.detach(), strict=True))

    def train_epoch(self, embeddings: NDArray | None) -> None:
        """Train the next epoch and append its record to `history`. This seeds torch's generators.

        Args:
            embeddings: The current (N, D) embeddings, if the method relabels each epoch. They may be overwritten.
        """
        epoch = len(self.history)
        scheduler = self.scheduler
        run_on_main = self._distributed.run_on_main_and_broadcast  # all processes follow the main process's clock
        start_time = time.monotonic()
        plan = self.method.prepare_epoch(embeddings, scheduler.get_start_progress(epoch))
        # Finalization also embeds and labels all crops, so it takes about as long.
        finalize_seconds = run_on_main(lambda: self.runner.embedding_seconds + time.monotonic() - start_time)
        labeling_seconds = finalize_seconds if self.method.relabels_each_epoch else 0.0
        scheduler.epoch_count = run_on_main(lambda: scheduler.estimate_epoch_count(epoch, finalize_seconds))
        progress_values = scheduler.iterate_progress(epoch, labeling_seconds, finalize_seconds)
        step_count, mean_losses = self._run_steps(plan, epoch, progress_values)
        # Only the main process's state is saved. Nondeterministic kernels, and layers with other running statistics
        # than batch normalization's, can make the other processes differ from it.
        self._distributed.broadcast_state(self._trained_modules)
        record = {
            "epoch": epoch + 1,
            "steps": step_count,
            "seconds": scheduler.get_elapsed_seconds(),
            **summarize_labels(plan.labels, self.cameras),
            "losses": mean_losses,
        }
        self.history.append(record)
        self._log_epoch(record)

    def _run_steps(self, plan: EpochPlan, epoch: int, progress_values: Iterator[float]) -> tuple[int, dict[str, float]]:
        """Train one step for each of `progress_values`, and return the step count and the mean of each loss.

        Raises:
            InputError: A loss is not finite.
        """
        rng = np.random.default_rng([self._recipe.seed, epoch])
        seed_generators(int(rng.integers(2**62)), self._distributed.device)  # for backbones with dropout
        batches = sample_batches(plan.labels, self.cameras, self._recipe.batches, rng)
        completed_step_count = self.count_completed_steps()
        step_count = 0
        loss_totals: dict[str, Tensor] = {}
        previous_progress = self.scheduler.get_start_progress(epoch)
        end_progress = self.scheduler.get_start_progress(epoch + 1)
        description = f"Epoch {epoch + 1} of {self.scheduler.epoch_count}"

        def get_next_progress() -> float | None:
            return self._distributed.run_on_main_and_broadcast(lambda: next(progress_values, None))

        self._trained_modules.train()
        with track_progress(description, end_progress - previous_progress) as advance:
            while (progress := get_next_progress()) is not None:
                lr_factor = compute_lr_factor(self.scheduler.config, progress, completed_step_count + step_count)
                for name, loss in self.train_step(plan, Batch(next(batches), rng), lr_factor).items():
                    loss_totals[name] = loss + loss_totals.get(name, 0)
                advance(progress - previous_progress)
                previous_progress = progress
                step_count += 1
                if step_count % _LOSS_CHECK_INTERVAL == 0:
                    _check_losses(loss_totals)
        _check_losses(loss_totals)
        return step_count, {name: total.item() / step_count for name, total in loss_totals.items()}

    def _log_epoch(self, record: Mapping[str, Any]) -> None:
        logger.info(
            "Epoch %d of %d: %d %s, %.0f%% across cameras; %d steps, loss %.2f, %.0f s",
            record["epoch"],
            self.scheduler.epoch_count,
            record["clusters"],
            "identities" if self.method.uses_identities else "clusters",
            100 * record["cross_camera_share"],
            record["steps"],
            sum(record["losses"].values()),
            record["seconds"],
        )
