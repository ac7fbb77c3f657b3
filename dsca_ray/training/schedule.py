"""Which patients each step takes and at what rate, and when to stop. All of it follows from the seed and the history."""

import math
from collections.abc import Sequence

import numpy as np

from dsca_ray.config.train import TrainSettings
from dsca_ray.training.job import Epoch
from dsca_ray.training.learner import Step

_WARM_UP = 0.1  # of all steps


def epoch_steps(
    patients: Sequence[str], settings: TrainSettings, history: Sequence[Epoch], seed: Sequence[int]
) -> list[Step]:
    """The steps of the epoch after `history`. Every patient is in one of them."""
    random = np.random.default_rng([*seed, len(history) + 1])
    groups = np.array_split(random.permutation(len(patients)), math.ceil(len(patients) / settings.patients_per_step))
    steps = []
    for index, group in enumerate(groups):
        if settings.schedule == "plateau":
            share = 0.5 ** _halvings(history, settings.halve_after)
        else:
            share = _cosine((len(history) + (index + 0.5) / len(groups)) / settings.epochs)
        steps.append(Step([patients[i] for i in group], settings.learning_rate * share, int(random.integers(1 << 62))))
    return steps


def _cosine(progress: float) -> float:
    if progress < _WARM_UP:
        return progress / _WARM_UP
    return (1 + math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2


def _halvings(history: Sequence[Epoch], patience: int) -> int:
    lowest, stalled, halvings = math.inf, 0, 0
    for epoch in history:
        stalled = 0 if epoch.val_loss < lowest else stalled + 1
        lowest = min(lowest, epoch.val_loss)
        halvings += stalled > 0 and stalled % patience == 0
    return halvings


def best_epoch(history: Sequence[Epoch]) -> int:
    return min(history, key=lambda epoch: epoch.val_loss).epoch


def kept_epoch(history: Sequence[Epoch], settings: TrainSettings) -> int:
    return best_epoch(history) if settings.keep == "best" else len(history)


def is_over(history: Sequence[Epoch], settings: TrainSettings) -> bool:
    stalled = len(history) - best_epoch(history) if history else 0
    return len(history) >= settings.epochs or stalled >= (settings.stop_after or math.inf)
