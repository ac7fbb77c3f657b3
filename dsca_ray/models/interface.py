"""What every model takes and returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class TokenShape:
    """What a set of tokens offers a model."""

    width: int
    ratio: int | None  # λ; None for tokens of one resolution
    positions: bool


@dataclass(frozen=True)
class Bag:
    """All m regions of one patient: slides in order of id, regions row by row."""

    low: Tensor  # [m, d]; tokens of one resolution are here, whatever their scale
    slide: Tensor  # [m] int64, the index of the region's slide within the patient
    high: Tensor | None = None  # [m, λ², d], row by row
    high_mask: Tensor | None = None  # [m, λ²] bool, False where an import lacks the patch; None if none is missing
    grid: Tensor | None = None  # [m, 2] int64 (u, v): ranks of x and y, with the slides in a row
    xy: Tensor | None = None  # [m, 2] float32, top-left corner on its own slide, in region widths
    prepared: dict[str, Tensor] = field(default_factory=dict)  # from `SurvivalModel.prepare`

    def __len__(self) -> int:
        return len(self.low)

    def to(self, device: torch.device, dtype: torch.dtype) -> "Bag":
        """The bag on `device`, with its tokens in `dtype`."""
        tensors = {f.name: value for f in fields(self) if isinstance(value := getattr(self, f.name), Tensor)}
        moved = {key: value.to(device, non_blocking=True) for key, value in tensors.items()}
        moved |= {key: moved[key].to(dtype) for key in ("low", "high") if key in moved}
        prepared = {key: value.to(device, non_blocking=True) for key, value in self.prepared.items()}
        return replace(self, **moved, prepared=prepared)


@dataclass(frozen=True)
class Attention:
    regions: Tensor  # [m], sums to 1
    patches: Tensor | None = None  # [m, λ²], each row sums to 1


class SurvivalModel(nn.Module):
    """A bag to one hazard logit per time bin. A model opens no file and picks no device."""

    def prepare(self, bag: Bag) -> dict[str, Tensor]:
        """Graphs or clusters: built once per patient on the CPU, without outcomes or weights."""
        return {}

    def forward(self, bag: Bag) -> Tensor:
        """Logits, [bins]."""
        raise NotImplementedError

    def forward_many(self, bags: Sequence[Bag]) -> Tensor:
        """Logits, [patients, bins]. A model may pack the bags into one pass."""
        return torch.stack([self(bag) for bag in bags])

    def training_logits(self, bags: Sequence[Bag]) -> Tensor:
        """Logits of every head that the loss is averaged over, [heads, patients, bins]."""
        return self.forward_many(bags)[None]

    def output_layer(self) -> nn.Linear:
        """The layer that gives the logits: the last linear one in `head`."""
        return [layer for layer in self.get_submodule("head").modules() if isinstance(layer, nn.Linear)][-1]

    def attention(self, bag: Bag) -> Attention | None:
        """Where the model looks; None for a model that has no attention over regions."""
        return None


class PackingModel(SurvivalModel):
    """Runs each layer once for several bags, and says how in `forward_many`."""

    rows_per_region = 1  # in most of its layers

    def forward(self, bag: Bag) -> Tensor:
        return self.forward_many([bag])[0]
