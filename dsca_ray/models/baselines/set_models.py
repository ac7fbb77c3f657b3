"""Baselines that see a bag as an unordered set."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dsca_ray.models.baselines import instances
from dsca_ray.models.baselines.neighbours import k_means
from dsca_ray.models.baselines.parts import GatedModel, Head, InstanceModel, dense
from dsca_ray.models.interface import Bag, TokenShape
from dsca_ray.models.layers import GatedAttentionPool, at_least_float32
from dsca_ray.models.packing import Packing, pack

PHENOTYPES = 10


class DeepSets(InstanceModel):
    """Zaheer et al., 2017. It pools by a sum, so its logits grow with the bag."""

    def __init__(self, shape: TokenShape, bins: int) -> None:
        super().__init__(shape)
        self.embedding = dense(shape.width, 512)
        self.head = Head(dense(512, 256), nn.Linear(256, bins))

    def forward_many(self, bags: Sequence[Bag]) -> Tensor:
        tokens, packing = instances.packed(bags)
        embedded = self.embedding(tokens)
        return self.head(packing.members.to(embedded.dtype) @ embedded)


class AttentionMIL(GatedModel):
    """Ilse et al., 2018."""

    def __init__(self, shape: TokenShape, bins: int) -> None:
        super().__init__(shape)
        self.embedding = dense(shape.width, 512)
        self.gate = GatedAttentionPool(512, 256)
        self.head = Head(dense(512, 256), nn.Linear(256, bins))

    def embed(self, tokens: Tensor, bags: Sequence[Bag]) -> Tensor:
        return self.embedding(tokens)


class DeepAttnMISL(InstanceModel):
    """Yao et al., 2020: attention over the mean tokens of a patient's k-means phenotypes."""

    def __init__(self, shape: TokenShape, bins: int) -> None:
        super().__init__(shape)
        self.embedding = nn.Linear(shape.width, 512)
        self.phenotype = dense(512, 512)
        self.gate = GatedAttentionPool(512, 256)
        self.head = Head(dense(512, 256), nn.Linear(256, bins))

    def prepare(self, bag: Bag) -> dict[str, Tensor]:
        return {"phenotype": k_means(instances.tokens(bag).float(), PHENOTYPES)[1].to(torch.uint8)}

    def forward_many(self, bags: Sequence[Bag]) -> Tensor:
        tokens, packing = instances.packed(bags)
        embedded = self.embedding(tokens).relu_()
        phenotype = pack([bag.prepared["phenotype"] for bag in bags])
        alike = phenotype == torch.arange(PHENOTYPES, device=tokens.device)[:, None]
        members = (packing.members[:, None] & alike).flatten(0, 1)
        means = at_least_float32(members.to(embedded.dtype) @ embedded) / members.sum(1, keepdim=True).clamp_min(1)
        return self.head(self.gate(self.phenotype(means), Packing([PHENOTYPES] * len(bags), tokens.device))[0])
