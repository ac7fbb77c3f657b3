"""Baselines that see a bag as an unordered set."""

import torch
from torch import Tensor, nn

from dsca_ray.models.baselines import instances
from dsca_ray.models.baselines.neighbours import k_means
from dsca_ray.models.baselines.parts import GatedModel, Head, dense
from dsca_ray.models.interface import Bag, SurvivalModel, TokenShape
from dsca_ray.models.layers import GatedAttentionPool, at_least_float32

PHENOTYPES = 10


class DeepSets(SurvivalModel):
    """Zaheer et al., 2017. It pools by a sum, so its logits grow with the bag."""

    def __init__(self, shape: TokenShape, bins: int) -> None:
        super().__init__()
        self.embedding = dense(shape.width, 512)
        self.head = Head(dense(512, 256), nn.Linear(256, bins))

    def forward(self, bag: Bag) -> Tensor:
        return self.head(self.embedding(instances.tokens(bag)).sum(0))


class AttentionMIL(GatedModel):
    """Ilse et al., 2018."""

    def __init__(self, shape: TokenShape, bins: int) -> None:
        super().__init__()
        self.embedding = dense(shape.width, 512)
        self.gate = GatedAttentionPool(512, 256)
        self.head = Head(dense(512, 256), nn.Linear(256, bins))

    def embed(self, bag: Bag) -> Tensor:
        return self.embedding(instances.tokens(bag))


class DeepAttnMISL(SurvivalModel):
    """Yao et al., 2020: attention over the mean tokens of a patient's k-means phenotypes."""

    def __init__(self, shape: TokenShape, bins: int) -> None:
        super().__init__()
        self.embedding = nn.Linear(shape.width, 512)
        self.phenotype = dense(512, 512)
        self.gate = GatedAttentionPool(512, 256)
        self.head = Head(dense(512, 256), nn.Linear(256, bins))

    def prepare(self, bag: Bag) -> dict[str, Tensor]:
        return {"phenotype": k_means(instances.tokens(bag).float(), PHENOTYPES)[1].to(torch.uint8)}

    def forward(self, bag: Bag) -> Tensor:
        embedded = self.embedding(instances.tokens(bag)).relu_()
        members = bag.prepared["phenotype"] == torch.arange(PHENOTYPES, device=embedded.device)[:, None]
        means = at_least_float32(members.to(embedded.dtype) @ embedded) / members.sum(1, keepdim=True).clamp_min(1)
        return self.head(self.gate(self.phenotype(means))[0])
