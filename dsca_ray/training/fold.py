"""One fold, from bags to a stored model and its predictions."""

import math
import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from dsca_ray import storage
from dsca_ray.errors import Diverged
from dsca_ray.models.interface import Bag
from dsca_ray.models.registry import build_model
from dsca_ray.survival.bins import risk
from dsca_ray.survival.concordance import harrell_c
from dsca_ray.training import schedule
from dsca_ray.training.checkpoint import Checkpoint
from dsca_ray.training.curves import write_curves
from dsca_ray.training.feed import Feed
from dsca_ray.training.fitted import FittedModel, curves_of
from dsca_ray.training.job import Epoch, FoldFolder, FoldJob, FoldResult
from dsca_ray.training.learner import Learner
from dsca_ray.training.ranks import Ranks
from dsca_ray.training.scaling import Scaling

OnEpoch = Callable[[Epoch], bool]


def train_fold(job: FoldJob, device: torch.device, on_epoch: OnEpoch | None = None) -> FoldResult:
    """Train, or carry on from a checkpoint, or return a finished fold's result at once.

    `on_epoch` returning False ends training in good order. With torch.distributed set up, every rank makes this call.
    """
    folder, ranks = FoldFolder(job.out), Ranks()
    if finished := ranks.agree(folder.result() if ranks.first and folder.finished() else None):
        return finished
    with job.bags.open() as bags:
        training = _Training(job, bags, device)
        training.resume()
        return training.finish(stopped_by_caller=not training.run(on_epoch))


class _Training:
    def __init__(self, job: FoldJob, bags: Mapping[str, Bag], device: torch.device) -> None:
        self.job, self.folder, self.ranks = job, FoldFolder(job.out), Ranks()
        self.seed = (job.seed, job.fold.index)
        bins = job.time_bins()
        torch.manual_seed(int(np.random.SeedSequence(self.seed).generate_state(1)[0]))
        network = build_model(job.model, job.bags.shape).to(device)
        scaling = Scaling.fit(bags[patient] for patient in job.fold.train) if job.train.standardise else Scaling()
        self.fitted = FittedModel(network, job.model, job.bags.shape, bins, scaling)

        targets = {patient: (int(bins.index(time)), event) for patient, (time, event) in job.outcomes.items()}
        feed = Feed(network, bags, scaling, device, job.train.pack_regions)
        self.learner = Learner(network, feed, targets, job.train)
        self.weights = self.learner.optimiser.weights
        self.kept = self.weights.clone()
        self.state = self.learner.optimiser.state | {"kept": self.kept}
        self.history: list[Epoch] = []

    def resume(self) -> None:
        if found := self.ranks.agree(Checkpoint.load(self.folder.checkpoint_path) if self.ranks.first else None):
            self.history = found.history
            for name, values in self.state.items():
                values.copy_(found.tensors[name])
        if self.ranks.first:
            storage.remove_folder(self.folder.curves_path)  # it may hold epochs that will be trained again
            if self.history:
                write_curves(self.folder.curves_path, self.history)

    def run(self, on_epoch: OnEpoch | None) -> bool:
        """False if `on_epoch` cut it short."""
        settings, saved = self.job.train, time.monotonic()
        while not schedule.is_over(self.history, settings):
            self.history.append(self._epoch())
            if schedule.kept_epoch(self.history, settings) == len(self.history):
                self.kept.copy_(self.weights)
            over = schedule.is_over(self.history, settings)
            if self.ranks.first:
                write_curves(self.folder.curves_path, self.history[-1:])
            if on_epoch and self.ranks.agree(on_epoch(self.history[-1])) is False and not over:
                return False
            if self.ranks.first and time.monotonic() - saved >= settings.checkpoint_seconds:
                Checkpoint(self.history, self.state).save(self.folder.checkpoint_path)
                saved = time.monotonic()
        return True

    def _epoch(self) -> Epoch:
        job, started = self.job, time.monotonic()
        steps = schedule.epoch_steps(job.fold.train, job.train, self.history, self.seed)
        train_loss = self.learner.train(steps)
        val_loss, val_c_index = self._scores(self.learner.logits(job.fold.val, job.model.bins, self.learner.dtype))
        if not math.isfinite(train_loss + val_loss):
            raise Diverged(
                f"Fold {job.fold.index} of `{job.model.name}` diverged in epoch {len(self.history) + 1}: its loss is "
                f"not finite. Lower train.learning_rate from {job.train.learning_rate:g}."
            )
        rate = max(step.rate for step in steps)
        return Epoch(len(self.history) + 1, train_loss, val_loss, val_c_index, rate, time.monotonic() - started)

    def _scores(self, logits: Tensor) -> tuple[float, float | None]:
        """The loss and C of the validation patients."""
        times, events = zip(*(self.job.outcomes[patient] for patient in self.job.fold.val), strict=True)
        loss = float(self.learner.losses(logits, self.job.fold.val).mean())
        return loss, harrell_c(times, events, risk(curves_of(logits)))

    def finish(self, stopped_by_caller: bool) -> FoldResult:
        job, bins = self.job, self.fitted.bins
        self.weights.copy_(self.kept)
        splits: dict[str, Sequence[str]] = {"train": job.fold.train, "val": job.fold.val, "test": job.fold.test}
        logits = {name: self.learner.logits(ids, job.model.bins, torch.float32) for name, ids in splits.items()}
        kept_epoch, scores = schedule.kept_epoch(self.history, job.train), self._scores(logits["val"])
        result = FoldResult(bins.edges, bins.curve_times, kept_epoch, *scores, stopped_by_caller, self.history)
        if self.ranks.first:
            self.fitted.save(self.folder.model_path)
            self.folder.write_predictions(splits, curves_of(torch.cat(list(logits.values()))))
            self.folder.write_result(result)
            storage.remove(self.folder.checkpoint_path)
        return self.ranks.agree(result)
