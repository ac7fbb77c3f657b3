from pydantic import Field

from dsca_ray.config.base import Settings


class TrainSettings(Settings):
    epochs: int = Field(default=150, ge=1, le=10_000, description="Most epochs")
    learning_rate: float = Field(default=8e-5, gt=0, description="Adam's learning rate")
