"""Training on one site: from its images and an optional parent model to a new model."""

import copy
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from resight.backends.device import Device
from resight.backends.distributed import DistributedContext
from resight.config.training import Recipe
from resight.data.crops import Crops
from resight.labeling.metrics import summarize_labels
from resight.models.encoder import Encoder
from resight.models.model import Model, Site
from resight.models.state import export_state
from resight.training.checkpoint import load_checkpoint, serialize_checkpoint
from resight.training.continual import create_continual_steps, select_origin
from resight.training.inheritance import extend_parent
from resight.training.methods.base import LossFunction, MethodInputs, TrainingMethod, TrainingResult
from resight.training.model_selection import ModelSelector
from resight.training.runner import EncoderRunner
from resight.training.schedule import EpochScheduler
from resight.training.seeding import seed_generators
from resight.training.site_distribution import fit_site_distribution
from resight.training.trainer import Trainer

logger = logging.getLogger(__name__)
_MIN_STEPS_PER_EPOCH = 20  # one pass over a small site has too few steps


@dataclass(frozen=True, kw_only=True)
class TrainingRun:
    """The resolved inputs of one call of `learn`.

    Attributes:
        site_name: The name of the site in the model.
        crops: The output of `method_class.select_training_crops`.
        recipe: All settings.
        method_class: The training method.
        parent: The model to continue from, or None for the first site.
        minutes: The time budget, or None for a fixed number of steps.
        start_time: The `time.monotonic()` value from which the budget counts.
        warnings: Messages about the data, which are stored in the model card.
    """

    site_name: str
    crops: Crops
    recipe: Recipe
    method_class: type[TrainingMethod]
    parent: Model | None
    minutes: float | None
    start_time: float
    warnings: list[str]


def create_initial_encoder(recipe: Recipe, parent: Model | None, device: Device, site_name: str = "") -> Encoder:
    """Seed torch's generators, and return a new encoder or a trainable copy of the parent's for `site_name`.

    Call it inside `preserve_rng_state(device)`.
    """
    seed_generators(recipe.seed, device)
    encoder = copy.deepcopy(select_origin(parent, site_name).encoder) if parent else Encoder(recipe.network)
    encoder.backbone.requires_grad_(True)
    return encoder


def _create_scheduler(run: TrainingRun) -> EpochScheduler:
    config = run.recipe.schedule
    if run.parent and config.later_epochs:
        config = config.model_copy(update={"epochs": config.later_epochs})
    batch_size = run.recipe.batches.identities_per_batch * run.recipe.batches.instances_per_identity
    min_steps = _MIN_STEPS_PER_EPOCH if config.shape == "linear" else 1
    return EpochScheduler(
        config=config,
        steps_per_epoch=config.steps or max(len(run.crops) // batch_size, min_steps),
        budget_seconds=60 * run.minutes if run.minutes else None,
        start_time=run.start_time,
        epoch_count=config.epochs,
    )


def _build_site(run: TrainingRun, trainer: Trainer, result: TrainingResult, validation: dict[str, Any] | None) -> Site:
    record: dict[str, Any] = {
        "crops": len(run.crops),
        "cameras": list(run.crops.camera_names),
        "supervised": run.method_class.uses_identities,
        **summarize_labels(result.labels, trainer.cameras),
        "steps": trainer.count_completed_steps(),
        "seconds": trainer.scheduler.get_elapsed_seconds(),
        "notes": run.warnings,
        "epochs": trainer.history,
        "validation": validation,
    }
    time_model = result.time_model
    if time_model is not None:
        time_model = time_model.clamp_min_weight(run.recipe.label_filter.min_time_weight)
    return Site(
        name=run.site_name,
        prototypes=result.prototypes,
        travel=time_model,
        record=record,
        distribution=fit_site_distribution(trainer.runner.images),
    )


def train_site(
    run: TrainingRun,
    encoder: Encoder,
    images: NDArray,
    distributed: DistributedContext,
    *,
    fingerprint: str,
    checkpoint: bytes | None,
    save_checkpoint: Callable[[bytes], object],
) -> Model:
    """Train `encoder` on one site. Call it inside `preserve_rng_state(distributed.device)`.

    Args:
        run: The data and settings.
        encoder: The output of `create_initial_encoder`, modified in place.
        images: (N, H, W, 3) uint8 images of `run.crops`.
        distributed: The device and the processes.
        fingerprint: Identifies `run` in the model card.
        checkpoint: The checkpoint to resume from, if any.
        save_checkpoint: Called in the main process after each epoch.

    Returns:
        The model, with its encoder on the CPU in evaluation mode.
    """
    recipe = run.recipe
    parent = run.parent
    runner = EncoderRunner(encoder, images, recipe, distributed)
    if not parent and recipe.optimizer.calibrate:
        runner.calibrate_batchnorm()
    initial_embeddings = runner.embed_all()
    method_inputs = MethodInputs(
        crops=run.crops,
        recipe=recipe,
        encoder=encoder,
        initial_embeddings=initial_embeddings,
        parent_head=parent.head if parent else {},
        distributed=distributed,
    )
    method = run.method_class(method_inputs)
    continual_steps = create_continual_steps(parent, recipe.continual, run.site_name)
    continual_losses: dict[str, LossFunction] = {}
    for step in continual_steps:
        continual_losses |= step.create_loss_functions(distributed.device)

    trainer = Trainer(runner, method, continual_losses, run.crops.without_labels().cameras, _create_scheduler(run))
    selector = ModelSelector(encoder, method.prepare_run(initial_embeddings), initial_embeddings, distributed)
    if checkpoint:
        selector.best = load_checkpoint(trainer, checkpoint)
        logger.info("Resuming after epoch %d", len(trainer.history))
    while len(trainer.history) < trainer.scheduler.epoch_count and not selector.has_too_little_data:
        embeddings = None
        if method.relabels_each_epoch:
            # A copy, because the instance memory bank updates its embeddings in place.
            embeddings = runner.embed_all() if trainer.history else initial_embeddings.copy()
            is_candidate = not any(step.changes_weights for step in continual_steps)
            selector.evaluate(embeddings, trainer.history, is_candidate=is_candidate)
        trainer.train_epoch(embeddings)
        distributed.run_on_main_and_broadcast(lambda: save_checkpoint(serialize_checkpoint(trainer, selector.best)))

    for step in continual_steps:
        step.update_weights(encoder, method)
    descriptors = runner.embed_all(method.compute_descriptors) if trainer.history else initial_embeddings
    selector.evaluate(descriptors, trainer.history)
    selected_epoch = selector.restore_selected_weights(len(trainer.history))
    if selected_epoch < len(trainer.history):
        descriptors = runner.embed_all() if selected_epoch else initial_embeddings
    embeddings = descriptors[:, : encoder.embedding_dim]
    for step in continual_steps if selected_epoch else ():
        embeddings[:] = step.update_embeddings(encoder, embeddings, trainer.cameras)
    result = method.finalize(descriptors)

    model = Model(
        sites=(_build_site(run, trainer, result, selector.summarize()),),
        encoder=runner.release_encoder(),
        recipe=recipe.model_dump(mode="json"),
        run=fingerprint,
        head=export_state(method),
    )
    if not parent:
        return model
    return extend_parent(
        parent,
        model,
        recipe.continual,
        images=images,
        embedding_pair=(initial_embeddings, result.embeddings) if selected_epoch else None,
        device=distributed.device,
    )
