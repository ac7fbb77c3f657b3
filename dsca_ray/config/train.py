from typing import Literal

from pydantic import Field

from dsca_ray.config.base import Settings


class TrainSettings(Settings):
    epochs: int = Field(default=10, ge=1, le=10_000, description="Most epochs")
    patients_per_step: int = Field(default=16, ge=1, le=4096, description="Patients whose gradients make one step")
    learning_rate: float = Field(default=8e-5, gt=0, description="Adam's highest learning rate")
    schedule: Literal["cosine", "plateau"] = Field(
        default="cosine", description="A warm-up and a fall to zero over `epochs`, or halving when validation stalls"
    )
    halve_after: int = Field(default=10, ge=1, description="Epochs without a lower validation loss that halve the rate")
    stop_after: int | None = Field(
        default=30, ge=1, description="Epochs without a lower validation loss that end training; null never stops early"
    )
    keep: Literal["best", "last"] = Field(default="best", description="The epoch whose weights are kept")
    weight_decay: float = Field(default=5e-4, ge=0, description="L2 penalty, not on biases or norms")
    l1: float = Field(default=1e-5, ge=0, description="L1 penalty on all parameters")
    alpha: float = Field(default=0.1, ge=0, lt=1, description="Censored patients weigh 1 − α in the training loss")
    standardise: bool = Field(default=True, description="Scale tokens by the training patients' mean and deviation")
    precision: Literal["auto", "float32"] = Field(
        default="auto", description="auto: bfloat16 products where the hardware has them"
    )
    pack_regions: int | None = Field(
        default=None, ge=1, description="Most regions of several bags in one pass; null suits the device"
    )
    checkpoint_seconds: float = Field(default=30, ge=0, description="Least time between checkpoints")
