"""Pseudo labels for the train split of a table of crops."""

import logging
from collections.abc import Callable

from numpy.typing import NDArray

from resight.backends.device import CPU, Device
from resight.config.labeling import LabelingConfig
from resight.data.crops import Crops
from resight.data.metadata import describe_missing_metadata
from resight.errors import DataError
from resight.labeling.pipeline import PseudoLabels, generate_pseudo_labels

logger = logging.getLogger(__name__)


def label_training_split(
    crops: Crops,
    load_embeddings: Callable[[NDArray], NDArray],
    config: LabelingConfig,
    *,
    fit_time_model: bool = False,
    device: Device = CPU,
) -> PseudoLabels:
    """Cluster the train rows of `crops`, without their identities, and log a warning for missing metadata.

    Args:
        crops: The whole table, with any splits.
        load_embeddings: Maps (N,) row indices of `crops` to (N, D) float32 unit embeddings.
        config: The labeling settings.
        fit_time_model: Also fit a transition time model to the final labels.
        device: The device for the matrix products of the k-NN search.

    Returns:
        One pseudo label per train row, in table order.

    Raises:
        DataError: There are fewer than 2 train rows.
    """
    train_indices = crops.get_split_indices("train")
    if len(train_indices) < 2:
        raise DataError(
            f"{crops.source}: too few crops to cluster: {len(train_indices)} train rows; "
            "mark rows as train, or remove the split column"
        )
    train_crops = crops.take(train_indices).without_labels()
    for warning in describe_missing_metadata(train_crops):
        logger.warning(warning)
    return generate_pseudo_labels(
        train_crops, load_embeddings(train_indices), config, fit_time_model=fit_time_model, device=device
    )
