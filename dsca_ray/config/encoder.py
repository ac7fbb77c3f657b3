from typing import Literal

from pydantic import Field

from dsca_ray.config.base import Settings


class EncoderSettings(Settings):
    name: str = Field(default="resnet50-truncated", description="A preset, a timm or Hugging Face name, or a folder")
    precision: Literal["auto", "float32"] = Field(
        default="auto", description="auto: half precision where the hardware has it"
    )
