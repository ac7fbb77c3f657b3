from pydantic import Field

from dsca_ray.config.base import Settings


class ModelSettings(Settings):
    name: str = Field(default="dsca", description="The model")
    bins: int = Field(default=4, ge=2, le=64, description="Time bins")
