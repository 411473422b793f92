import numpy as np
import pytest
from numpy.testing import assert_allclose

from resight.config.recipes import resolve_recipe
from resight.config.training import ScheduleConfig
from resight.training.schedule import EpochScheduler, compute_lr_factor

DKP_INITIAL_LEARNING_RATES = [0.008 * (0.01 + 0.099 * epoch) for epoch in range(10)] + [0.008] * 20


def collect_progress_by_epoch(config, steps_per_epoch):
    scheduler = EpochScheduler(
        config=config, steps_per_epoch=steps_per_epoch, budget_seconds=None, start_time=0, epoch_count=config.epochs
    )
    return [list(scheduler.iterate_progress(epoch, 0, 0)) for epoch in range(config.epochs)]


@pytest.mark.parametrize(
    ("supervised", "overrides", "expected"),
    [
        (False, {}, [3.5e-4] * 20 + [3.5e-5] * 20 + [3.5e-6] * 10),
        (True, {}, DKP_INITIAL_LEARNING_RATES + [0.0008] * 50),
        (True, {"schedule.epochs": 60}, DKP_INITIAL_LEARNING_RATES + [0.0008] * 30),
    ],
)
@pytest.mark.parametrize("steps_per_epoch", [71, 400])
def test_paper_schedule_matches_published_learning_rates(supervised, overrides, expected, steps_per_epoch):
    recipe = resolve_recipe("paper", overrides, supervised=supervised)
    factors = [
        [compute_lr_factor(recipe.schedule, progress, step) for step, progress in enumerate(progress_values)]
        for progress_values in collect_progress_by_epoch(recipe.schedule, steps_per_epoch)
    ]
    assert_allclose(recipe.optimizer.learning_rate * np.array(factors), np.outer(expected, np.ones(steps_per_epoch)))


def test_linear_schedule_has_warmup_plateau_and_decay():
    config = ScheduleConfig(shape="linear", warmup_steps=3, decay_share=0.4)
    factors = [compute_lr_factor(config, step / 10, step) for step in range(10)]
    assert factors == pytest.approx([0.25, 0.5, 0.75, 1, 1, 1, 1, 0.75, 0.5, 0.25])


def test_linear_schedule_decays_with_inverse_sqrt_of_step():
    config = ScheduleConfig(warmup_steps=0, decay_share=0, settling_steps=100)
    assert [compute_lr_factor(config, 0.5, step) for step in (0, 99, 399, 9999)] == pytest.approx([1, 1, 0.5, 0.1])


def test_epoch_lengths_grow_with_exponent_and_cover_every_step_once():
    progress_by_epoch = collect_progress_by_epoch(ScheduleConfig(epochs=4, stretch=2), 8)
    assert [len(progress_values) for progress_values in progress_by_epoch] == [2, 6, 10, 14]
    assert_allclose(np.concatenate(progress_by_epoch), np.arange(32) / 32)
