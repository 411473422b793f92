"""`learn`: train a model on one site."""

import logging
import math
import time
from pathlib import Path

from resight.backends.device import DeviceLike, select_device
from resight.backends.distributed import DistributedContext
from resight.config.recipes import (
    FINE_TUNING_OVERRIDES,
    Overrides,
    flatten_overrides,
    resolve_recipe,
    select_resolution_overrides,
)
from resight.config.training import Recipe
from resight.data.crops import Crops
from resight.data.images import decode_images
from resight.data.loader import DataLike, read_crops
from resight.data.metadata import describe_missing_metadata
from resight.errors import InputError, Parameter, ParameterError
from resight.files import write_bytes
from resight.models.backbone import resolve_backbone
from resight.models.model import Model
from resight.models.serialization import load_model, write_model
from resight.report.model import REPORT_FILE_NAME, render_model_report
from resight.retrieval.protocol import describe_unmatched_queries
from resight.training.fingerprint import compute_run_fingerprint
from resight.training.methods.registry import select_method
from resight.training.run import TrainingRun, create_initial_encoder, train_site
from resight.training.run_directory import RunDirectory
from resight.training.seeding import preserve_rng_state

logger = logging.getLogger(__name__)


def learn(
    data: DataLike,
    out: str | Path,
    *,
    parent: str | Path | Model | None = None,
    supervised: bool = False,
    method: str | None = None,
    recipe: str | Path | Recipe | None = None,
    settings: Overrides = (),
    minutes: float | None = None,
    site: str | None = None,
    started: float | None = None,
    device: DeviceLike = "auto",
) -> Model:
    """Train a model on the train rows of `data`, without labels by default, and write it to `out`.

    Without labels, the weights are validated on held-out tracks, and the starting weights are kept unless an epoch
    improves on them. `model.sites[-1].record["validation"]` has the `verdict` ("improved", "unchanged" or
    "too little data"), the margins `before` and `after`, the selected `epoch` and a `message`.

    Repeating a call resumes an interrupted run after its last completed epoch, or returns the finished model.

    Args:
        data: A table, a DataFrame, a benchmark directory or a directory of images.
        out: The model directory to create. Until the run completes, its checkpoint is in `OUT.partial`.
        parent: A model, or its directory, to which the site is added. Its images are not needed. It may also be
            a Torchreid OSNet checkpoint or its `hf://` URL, which has no earlier site.
        supervised: Train on the identity column. Equivalent to `method="dkp"`.
        method: "mgh" (the default) trains on pseudo-labels and never reads identities. "dkp" trains on identities.
        recipe: "fast" (the default), "best", "paper" or a TOML file.
        settings: Overrides of the recipe, such as `{"schedule.epochs": 3}` or `["schedule.epochs=3"]`.
        minutes: A time budget to which the schedule is fitted. By default the recipe fixes the number of steps.
        site: The name of the site in the model; by default the name of the data's directory. Give the name of one
            of the parent's sites to add crops to that site.
        started: The `time.monotonic()` value from which `minutes` counts; by default the time of the call.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Returns:
        The trained model, with its encoder on the CPU.

    Raises:
        InputError: An argument, a setting or the data is invalid, or `out` contains something else.
    """
    start_time = time.monotonic() if started is None else started
    if minutes is not None and not (math.isfinite(minutes) and minutes > 0):
        raise ParameterError("minutes", minutes, expected="a finite number > 0")
    method_class = select_method(method, supervised=supervised)
    distributed = DistributedContext(select_device(device))
    overrides = flatten_overrides(settings)
    recipe = recipe or "fast"
    with preserve_rng_state(distributed.device):  # loading a model also consumes random numbers
        parent_model = None if parent is None else load_model(parent)
        resolved_recipe = resolve_recipe(recipe, overrides, supervised=method_class.uses_identities)
        all_crops = read_crops(data)
        crops = method_class.select_training_crops(all_crops, resolved_recipe)
        if isinstance(recipe, str) and recipe.lower() == "fast":
            if parent_model and not parent_model.sites:
                resolved_recipe = resolve_recipe(recipe, FINE_TUNING_OVERRIDES | overrides)
            elif minutes and not parent_model:
                seconds_per_crop = 60 * minutes / len(crops)
                resolved_recipe = resolve_recipe(recipe, select_resolution_overrides(overrides, seconds_per_crop))
        resolved_recipe = _resolve_network(resolved_recipe, parent_model, overrides)
        _check_batch_size(resolved_recipe, distributed.world_size)
        run = TrainingRun(
            site_name=site or _get_default_site_name(crops, parent_model),
            crops=crops,
            recipe=resolved_recipe,
            method_class=method_class,
            parent=parent_model,
            minutes=None if minutes is None else float(minutes),
            start_time=start_time,
            warnings=describe_missing_metadata(crops),
        )
        run_directory = RunDirectory(Path(out), compute_run_fingerprint(run))
        if distributed.run_on_main_and_broadcast(run_directory.is_complete):
            logger.info("%s is already finished", out)
            return distributed.run_on_main_and_broadcast(lambda: load_model(out))
        for warning in run.warnings + describe_unmatched_queries(all_crops):
            logger.warning(warning)
        return _train_and_publish(run, run_directory, distributed)


def _resolve_network(recipe: Recipe, parent: Model | None, overrides: Overrides) -> Recipe:
    """Return `recipe` with its final network settings, which are those of `parent` if there is one."""
    if parent is None:
        return recipe.model_copy(update={"network": resolve_backbone(recipe.network)})
    parent_values = parent.encoder.config.model_dump()
    overridden_keys = flatten_overrides(overrides)
    for name, value in recipe.network.model_dump().items():
        # A backbone file is stored under its architecture's name, so it cannot be compared.
        if f"network.{name}" in overridden_keys and value != parent_values[name] and not Path(str(value)).is_file():
            raise InputError(
                t"the setting network.{name} is {value}, but a site added with {Parameter('parent')} keeps that "
                t"model's network, where it is {parent_values[name]}; omit the setting"
            )
    return recipe.model_copy(update={"network": parent.encoder.config})


def _check_batch_size(recipe: Recipe, world_size: int) -> None:
    batch_size = recipe.batches.identities_per_batch * recipe.batches.instances_per_identity
    if batch_size % world_size:
        raise InputError(
            f"the batch size {batch_size} is not divisible by {world_size} processes; change the setting batches.groups"
        )


def _get_default_site_name(crops: Crops, parent: Model | None) -> str:
    if parent and parent.get_site(crops.site):
        raise InputError(
            t"the model already has a site named '{crops.site}'; set {Parameter('site')} to another name, "
            t"or to the same name if the cameras are the same"
        )
    return crops.site


def _train_and_publish(run: TrainingRun, run_directory: RunDirectory, distributed: DistributedContext) -> Model:
    def write_model_and_report(directory: Path) -> None:
        write_model(model, directory)
        write_bytes(directory / REPORT_FILE_NAME, render_model_report(model))

    network = run.recipe.network
    try:
        checkpoint = distributed.run_on_main_and_broadcast(run_directory.open)
        encoder = create_initial_encoder(run.recipe, run.parent, distributed.device, run.site_name)
        # The run directory exists only on the main process's machine.
        temporary_directory = run_directory.path if run_directory.path.exists() else None
        images = decode_images(run.crops, network.height, network.width, temporary_directory, resize=network.resize)
        model = train_site(
            run,
            encoder,
            images,
            distributed,
            fingerprint=run_directory.fingerprint,
            checkpoint=checkpoint,
            save_checkpoint=run_directory.save_checkpoint,
        )
        distributed.run_on_main_and_broadcast(lambda: run_directory.publish_model(write_model_and_report))
    finally:
        run_directory.close()
    return model
