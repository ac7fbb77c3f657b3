"""Two priors that keep a few hundred patients from overfitting millions of weights. Neither changes the network."""

from collections.abc import Iterable

import torch
from torch import nn

from dsca_ray.models.interface import SurvivalModel
from dsca_ray.models.layers import EncoderLayer


@torch.no_grad()
def start_neutral(model: SurvivalModel, targets: Iterable[tuple[int, bool]]) -> None:
    """Give everyone the life table of `targets` (time bin, event), and let Transformer layers pass tokens through."""
    output = model.output_layer()
    bins, events = torch.tensor(list(targets)).T[..., None]
    steps = torch.arange(output.out_features)
    deaths, at_risk = ((bins == steps) * events).sum(0), (bins >= steps).sum(0)
    output.bias.copy_(((deaths + 0.5) / (at_risk + 1)).logit())
    output.weight.zero_()
    for layer in model.modules():
        if isinstance(layer, EncoderLayer):
            nn.init.zeros_(layer.out.weight)
            nn.init.zeros_(layer.linear2.weight)


def make_proportional(model: SurvivalModel) -> None:
    """Proportional odds: the output layer's rows start equal and get one gradient, so only its biases differ."""
    weight = model.output_layer().weight
    weight.data[1:] = weight.data[0]
    weight.register_hook(lambda gradient: gradient.mean(0).expand_as(gradient).contiguous())
