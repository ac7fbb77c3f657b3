"""What a plan hands to Ray Tune."""

import re
from dataclasses import dataclass
from typing import Protocol

from dsca_ray.errors import DscaError
from dsca_ray.training.job import Epoch, FoldFolder, FoldJob


def score(val_loss: float, val_c_index: float | None, by_c_index: bool) -> float:
    """Lower is better."""
    return -(0.5 if val_c_index is None else val_c_index) if by_c_index else val_loss


@dataclass(frozen=True)
class Pruner:
    """Lets a candidate go on while it does as well as the median earlier candidate of its fold did at that epoch.

    The bar is fixed before the trial starts, so the result does not depend on timing, and a trial ends by itself.
    """

    bars: tuple[float, ...]  # by epoch, from the first
    grace: int
    by_c_index: bool

    def __call__(self, epoch: Epoch) -> bool:
        if not self.grace <= epoch.epoch <= len(self.bars):
            return True
        return score(epoch.val_loss, epoch.val_c_index, self.by_c_index) <= self.bars[epoch.epoch - 1]


@dataclass(frozen=True)
class Trial:
    """One fold under one set of settings: a job for each seed, which one trainer takes in turn."""

    name: str
    jobs: tuple[FoldJob, ...]
    pruner: Pruner | None = None

    @property
    def slug(self) -> str:
        return re.sub(r"[^\w=.]+", "-", self.name, flags=re.ASCII).strip("-.")[:100]

    def finished(self) -> bool:
        return all(FoldFolder(job.out).finished() for job in self.jobs)


class Plan(Protocol):
    """A source of trials. It is deterministic, so after an interruption it is replayed, skipping finished ones."""

    @property
    def folds(self) -> int:
        """How many folds it trains in all."""

    @property
    def done(self) -> bool:
        """Whether every trial has been handed out."""

    def next(self) -> Trial | None:
        """None while the next trial depends on one that has not ended."""

    def ended(self, trial: Trial, error: DscaError | None) -> None: ...
