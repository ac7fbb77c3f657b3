"""The paper's variants of DSCA, as presets of one network's settings."""

from dataclasses import dataclass, fields, replace

from dsca_ray.config.model import ModelSettings
from dsca_ray.models.interface import TokenShape


@dataclass(frozen=True)
class Design:
    streams: str = "both"
    square_pooling: str = "cross-attention"
    high_embedding: str = "mlp"
    position: bool = True
    fusion: str = "concat"


VARIANTS = {
    "dsca": Design(),
    "dsca-low": Design(streams="low"),
    "dsca-high": Design(streams="high", square_pooling="mean"),
    "dsca-mean": Design(square_pooling="mean"),
    "dsca-conv2d": Design(high_embedding="conv2d"),
    "dsca-add": Design(fusion="add"),
    "dsca-no-pe": Design(position=False),
}


def design_for(settings: ModelSettings, shape: TokenShape) -> Design:
    """The named variant with the user's changes. The low stream alone does without positions if there are none."""
    changes = {f.name: value for f in fields(Design) if (value := getattr(settings, f.name)) is not None}
    design = replace(VARIANTS[settings.name], **changes)
    if design.streams == "low" and settings.position is None and not shape.positions:
        return replace(design, position=False)
    return design
