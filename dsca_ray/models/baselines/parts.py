"""What several baselines have in common."""

import torch
from torch import Tensor, nn

from dsca_ray.models.baselines import instances
from dsca_ray.models.dropout import Dropout
from dsca_ray.models.interface import Attention, Bag, SurvivalModel
from dsca_ray.models.layers import GatedAttentionPool


def dense(width: int, out: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, out), nn.ReLU(inplace=True), Dropout(0.25))


def full_precision(like: Tensor) -> torch.autocast:
    return torch.autocast(like.device.type, enabled=False)


class Head(nn.Sequential):
    """The last layers, in the weights' precision: logits rounded to bfloat16 would tie patients' risks."""

    def forward(self, pooled: Tensor) -> Tensor:
        with full_precision(pooled):
            return super().forward(pooled.to(next(self.parameters()).dtype))


class GatedModel(SurvivalModel):
    """Embeds every instance, pools them by gated attention, and applies a head."""

    gate: GatedAttentionPool
    head: Head

    def embed(self, bag: Bag) -> Tensor:
        raise NotImplementedError

    def forward(self, bag: Bag) -> Tensor:
        return self.head(self.gate(self.embed(bag))[0])

    def attention(self, bag: Bag) -> Attention:
        return instances.attention_over(bag, self.gate.scores(self.embed(bag)).softmax(0))
