from typing import Literal

from pydantic import Field

from dsca_ray.config.base import Settings


class ModelSettings(Settings):
    """All but `name` and `bins` shape the DSCA network. Where one is null, the named variant decides."""

    name: str = Field(default="dsca", description="The model")
    bins: int = Field(default=4, ge=2, le=64, description="Time bins")
    width: int = Field(default=384, ge=8, le=4096, multiple_of=8, description="Embedding width e of each stream")
    dropout: float = Field(default=0.6, ge=0, le=0.95, description="Dropout in the Transformer layers")
    streams: Literal["both", "low", "high"] | None = Field(default=None, description="Resolutions that get a stream")
    square_pooling: Literal["cross-attention", "mean", "gated-attention"] | None = Field(
        default=None, description="How a region's high patches become one token"
    )
    high_embedding: Literal["mlp", "conv2d"] | None = Field(
        default=None, description="Each high patch alone, or with its 3 × 3 neighbours in the region"
    )
    position: bool | None = Field(default=None, description="Add the sparse position code")
    fusion: Literal["concat", "add"] | None = Field(default=None, description="How the two streams are joined")
