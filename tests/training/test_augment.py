from itertools import product

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from resight.config.training import AugmentationConfig
from resight.training.augment import augment_images

MEAN = np.array([0.485, 0.456, 0.406])
STD = np.array([0.229, 0.224, 0.225])


def augment_random_images(encoder, image_count, **overrides):
    """Return (B, H, W, 3) images and their augmented versions. Only the augmentations in `overrides` are enabled."""
    images = np.random.default_rng(0).integers(1, 256, (image_count, 32, 16, 3), np.uint8)
    config = AugmentationConfig(**{"flip": 0, "shift": 0, "erase": 0} | overrides)
    outputs = augment_images(torch.tensor(images), encoder, config, np.random.default_rng(1))
    assert outputs.is_contiguous(memory_format=torch.channels_last)
    return images, outputs.permute(0, 2, 3, 1).numpy()


def normalize_images(images):
    return (images / 255 - MEAN) / STD


@pytest.mark.parametrize(("flip", "stride"), [(0, 1), (1, -1)])
def test_augmentation_normalizes_and_flips(encoder, flip, stride):
    images, outputs = augment_random_images(encoder, 3, flip=flip)
    assert_allclose(outputs, normalize_images(images[:, :, ::stride]), atol=1e-5)


def test_shift_crops_each_image_independently_from_black_padding(encoder):
    images, outputs = augment_random_images(encoder, 300, flip=0.5, shift=1)
    padded_images = normalize_images(np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)]))
    windows = [
        padded_images[:, top : top + 32, left : left + 16][:, :, ::stride]
        for stride, top, left in product([1, -1], range(3), range(3))
    ]
    is_match = np.array([np.abs(window - outputs).max(axis=(1, 2, 3)) < 1e-5 for window in windows])
    assert (is_match.sum(axis=0) == 1).all()
    assert is_match.any(axis=1).all()
    assert is_match[:9].sum() == pytest.approx(150, abs=30)


def test_erasing_fills_one_box_of_configured_area(encoder):
    images, outputs = augment_random_images(encoder, 400, erase=0.5, erase_area=0.4)
    is_erased = np.abs(outputs - normalize_images(images)).max(axis=3) > 1e-5
    assert_allclose(outputs[is_erased] - MEAN, 0, atol=1e-6)
    assert_array_equal(is_erased, is_erased.any(axis=2)[:, :, None] & is_erased.any(axis=1)[:, None])
    area_fractions = is_erased.mean(axis=(1, 2))[is_erased.any(axis=(1, 2))]
    assert len(area_fractions) == pytest.approx(200, abs=30)
    assert 0.015 < area_fractions.min() < 0.04
    assert 0.35 < area_fractions.max() < 0.43
