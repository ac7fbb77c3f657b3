"""Three ways to make one token of a region's λ × λ embedded high patches.

Each takes patches [regions, λ², e], the regions' low tokens [regions, d] and which patches are present, and returns
the tokens [regions, e] and the weights [regions, heads, λ²]. A missing patch has no weight; a region without any
pools to zero before the output projections.
"""

import torch
from torch import Tensor, nn

from dsca_ray.models.layers import GatedAttentionPool, at_least_float32


def _weighted_sums(scores: Tensor, patches: Tensor, present: Tensor | None) -> tuple[Tensor, Tensor]:
    scores = at_least_float32(scores)
    if present is None:
        weights = scores.softmax(-1)
    else:
        weights = torch.where(present[:, None], scores, torch.finfo(scores.dtype).min).softmax(-1) * present[:, None]
    return torch.bmm(weights.to(patches.dtype), patches), weights


class CrossAttentionPool(nn.Module):
    """Multi-head attention with the region's low token as its only query.

    With one query, the key projection can be applied to the query and the value projection after the weighted sum,
    so neither touches the λ² patches.
    """

    def __init__(self, token_width: int, width: int, heads: int = 4) -> None:
        super().__init__()
        self.heads = heads
        self.guide = nn.Linear(token_width, width)
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)

    def forward(self, patches: Tensor, low: Tensor, present: Tensor | None) -> tuple[Tensor, Tensor]:
        by_head = (self.heads, -1)
        query = self.query(self.guide(low)).unflatten(1, by_head).transpose(0, 1)
        query = query * query.shape[-1] ** -0.5
        probes = torch.bmm(query, self.key.weight.unflatten(0, by_head)).transpose(0, 1)
        offsets = (query * self.key.bias.view(self.heads, 1, -1)).sum(-1).T
        sums, weights = _weighted_sums(torch.bmm(probes, patches.mT) + offsets[..., None], patches, present)
        values = torch.bmm(sums.transpose(0, 1), self.value.weight.unflatten(0, by_head).mT)
        return self.out(values.transpose(0, 1).flatten(1) + self.value.bias), weights


class GatedPool(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = GatedAttentionPool(width, width)

    def forward(self, patches: Tensor, low: Tensor, present: Tensor | None) -> tuple[Tensor, Tensor]:
        sums, weights = _weighted_sums(self.gate.scores(patches)[:, None], patches, present)
        return sums.squeeze(1), weights


class MeanPool(nn.Module):
    def forward(self, patches: Tensor, low: Tensor, present: Tensor | None) -> tuple[Tensor, Tensor]:
        sums, weights = _weighted_sums(patches.new_zeros(len(patches), 1, patches.shape[1]), patches, present)
        return sums.squeeze(1), weights
