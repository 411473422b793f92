"""Random flip, shift and erasing, applied on the device of the batch."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from resight.backends.transfer import copy_to_device
from resight.config.training import AugmentationConfig
from resight.models.encoder import Encoder

_ERASE_FILL_VALUES = (0.485, 0.456, 0.406)  # written after normalization, as in both MGH and DKP
_MAX_ERASE_ATTEMPTS = 10
_MIN_ERASE_AREA = 0.02
_MIN_ERASE_ASPECT_RATIO = 0.3
_MAX_ERASE_ASPECT_RATIO = 3.3


def _sample_erase_boxes(
    image_count: int, height: int, width: int, config: AugmentationConfig, rng: np.random.Generator
) -> NDArray:
    """Return (K, 5) rows of image index, top, left, box height and box width.

    Each selected image gets the first of `_MAX_ERASE_ATTEMPTS` random boxes that fits inside it.
    """
    shape = (image_count, _MAX_ERASE_ATTEMPTS)
    areas = rng.uniform(_MIN_ERASE_AREA, config.erase_area, shape) * height * width
    aspect_ratios = np.exp(rng.uniform(np.log(_MIN_ERASE_ASPECT_RATIO), np.log(_MAX_ERASE_ASPECT_RATIO), shape))
    candidate_sizes = np.sqrt([areas * aspect_ratios, areas / aspect_ratios]).round().astype(int)
    is_valid = (candidate_sizes[0] < height) & (candidate_sizes[1] < width)
    image_indices = np.flatnonzero(is_valid.any(axis=1) & (rng.random(image_count) < config.erase))
    box_sizes = candidate_sizes[:, image_indices, is_valid[image_indices].argmax(axis=1)].T
    box_origins = rng.integers((height, width) - box_sizes + 1)
    return np.column_stack([image_indices, box_origins, box_sizes])


def _shift_and_flip(images: Tensor, config: AugmentationConfig, rng: np.random.Generator) -> Tensor:
    """Pad (B, H, W, 3) `images` by `config.shift` pixels, and return a random window of each, possibly mirrored."""
    image_count, height, width, _ = images.shape
    shift = config.shift
    tops, lefts = rng.integers(2 * shift + 1, size=(image_count, 2)).T[:, :, None]
    is_flipped = rng.random((image_count, 1)) < config.flip
    row_indices = (height + 2 * shift) * np.arange(image_count)[:, None] + tops + np.arange(height)
    column_indices = lefts + np.where(is_flipped, np.arange(width)[::-1], np.arange(width))
    value_indices = (3 * column_indices[:, :, None] + np.arange(3)).reshape(image_count, 1, 3 * width)
    padded_rows = functional.pad(images.flatten(2), (3 * shift, 3 * shift, shift, shift)).flatten(0, 1)
    rows = padded_rows.index_select(0, copy_to_device(row_indices.ravel(), images.device)).view(image_count, height, -1)
    return rows.gather(2, copy_to_device(value_indices, images.device).expand(-1, height, -1)).view(images.shape)


def _erase_boxes(inputs: Tensor, boxes: NDArray) -> None:
    """Fill the `boxes` from `_sample_erase_boxes` in the (B, 3, H, W) channels-last `inputs`, in place."""
    _, _, height, width = inputs.shape
    device = inputs.device
    image_indices, tops, lefts, box_heights, box_widths = boxes.T[:, :, None]
    is_erased_row = (np.arange(height) >= tops) & (np.arange(height) < tops + box_heights)
    is_erased_column = (np.arange(width) >= lefts) & (np.arange(width) < lefts + box_widths)
    # Only the image rows that intersect a box are read and written.
    box_indices, row_indices = is_erased_row.nonzero()
    flat_indices = copy_to_device(image_indices[box_indices, 0] * height + row_indices, device)
    mask = copy_to_device(is_erased_column.repeat(3, axis=1)[box_indices], device)
    fill_row = copy_to_device(np.tile(np.array(_ERASE_FILL_VALUES, np.float32), width), device)
    image_rows = inputs.permute(0, 2, 3, 1).view(-1, 3 * width)
    image_rows.index_copy_(0, flat_indices, torch.where(mask, fill_row, image_rows.index_select(0, flat_indices)))


def augment_images(images: Tensor, encoder: Encoder, config: AugmentationConfig, rng: np.random.Generator) -> Tensor:
    """Shift, flip, normalize and erase each image independently.

    Args:
        images: (B, H, W, 3) uint8. A shift pads with black.
        encoder: Supplies the input normalization.
        config: The probabilities and magnitudes.
        rng: The source of all randomness.

    Returns:
        The encoder's (B, 3, H, W) channels-last input.
    """
    image_count, height, width, _ = images.shape
    inputs = encoder.normalize(_shift_and_flip(images, config, rng))
    _erase_boxes(inputs, _sample_erase_boxes(image_count, height, width, config, rng))
    return inputs
