"""A model's passes over patients: steps that change its weights, and predictions that do not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from dsca_ray.config.train import TrainSettings
from dsca_ray.cpu import multiplies_bfloat16
from dsca_ray.models.interface import Bag, SurvivalModel
from dsca_ray.models.packing import send
from dsca_ray.models.products import fast_float32
from dsca_ray.survival.loss import survival_loss
from dsca_ray.training.feed import Feed
from dsca_ray.training.optimiser import FlatAdam
from dsca_ray.training.ranks import Ranks


@dataclass(frozen=True)
class Step:
    patients: Sequence[str]
    rate: float
    seed: int


def training_dtype(settings: TrainSettings, device: torch.device) -> torch.dtype:
    """bfloat16 only where the hardware multiplies it; emulated, it is slower than float32."""
    native = torch.cuda.get_device_capability(device)[0] >= 8 if device.type == "cuda" else multiplies_bfloat16()
    return torch.bfloat16 if native and settings.precision == "auto" else torch.float32


class Learner:
    """`targets` gives each patient's time bin and event."""

    def __init__(
        self, model: SurvivalModel, feed: Feed, targets: Mapping[str, tuple[int, bool]], settings: TrainSettings
    ) -> None:
        self.model, self.optimiser = model, FlatAdam(model, settings)
        self._feed, self._targets, self._alpha, self._ranks = feed, targets, settings.alpha, Ranks()
        self._device = self.optimiser.weights.device
        self.dtype = training_dtype(settings, self._device)

    def train(self, steps: Sequence[Step]) -> float:
        """Take the steps and return the patients' mean loss. A GPU is waited for once, at the end.

        Packs and their seeds do not depend on the number of workers, so neither does the gradient, dropout included.
        """
        self.model.train()
        plan = [self._own_packs(step.patients) for step in steps]
        loaded = self._feed.load([pack for packs in plan for pack in packs.values()], self.dtype)
        total = torch.zeros((), device=self._device)
        for step, packs in zip(steps, plan, strict=True):
            for (index, pack), bags in zip(packs.items(), islice(loaded, len(packs)), strict=True):
                self._seed(step.seed + index)
                total += self.add_gradient(pack, bags, 1 / len(step.patients))
            self._ranks.total(self.optimiser.gradient)
            self.optimiser.step(step.rate)
        return float(self._ranks.total(total)) / sum(len(step.patients) for step in steps)

    @fast_float32()
    def add_gradient(self, patients: Sequence[str], bags: Sequence[Bag], weight: float) -> Tensor:
        """Forward and backward for one pack; returns its summed loss."""
        with self._autocast(self.dtype):
            logits = self.model.training_logits(bags)
        loss = self.losses(logits.float(), patients, self._alpha).mean(0).sum()
        self.optimiser.accumulate(loss * weight)
        return loss.detach()

    def losses(self, logits: Tensor, patients: Sequence[str], alpha: float = 0.0) -> Tensor:
        bins, events = send(torch.tensor([self._targets[patient] for patient in patients]), logits.device).T
        return survival_loss(logits, bins, events.bool(), alpha)

    @torch.no_grad()
    @fast_float32()
    def logits(self, patients: Sequence[str], dtype: torch.dtype) -> Tensor:
        """[patients, bins] on the CPU of every worker, without dropout."""
        self.model.eval()
        packs = list(self._own_packs(patients).values())
        rows = {patient: row for row, patient in enumerate(patients)}
        logits = torch.zeros(len(patients), self.model.output_layer().out_features, device=self._device)
        for pack, bags in zip(packs, self._feed.load(packs, dtype), strict=True):
            with self._autocast(dtype):
                own = self.model.forward_many(bags)
            logits[send(torch.tensor([rows[patient] for patient in pack]), self._device)] = own.float()
        return self._ranks.total(logits).cpu()

    def _own_packs(self, patients: Sequence[str]) -> dict[int, list[str]]:
        packs = self._feed.packs(patients)
        return {index: packs[index] for index in self._ranks.share([self._feed.regions(pack) for pack in packs])}

    def _autocast(self, dtype: torch.dtype) -> torch.autocast:
        return torch.autocast(self._device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)

    def _seed(self, seed: int) -> None:
        seed = int(np.random.SeedSequence(seed).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self._device.type == "cuda":
            torch.cuda.default_generators[self._device.index].manual_seed(seed)
