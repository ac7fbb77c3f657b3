"""Which encoder the settings mean. For a preset this needs neither torch nor the model in memory."""

import hashlib
import json
from dataclasses import asdict, dataclass

from dsca_ray.config.encoder import EncoderSettings
from dsca_ray.encoders.locate import located
from dsca_ray.encoders.presets import find_preset


@dataclass(frozen=True)
class EncoderIdentity:
    name: str
    weights: str  # a digest of the weights and preprocessing: equal digests mean tokens that can be mixed
    width: int


def identify(settings: EncoderSettings) -> EncoderIdentity:
    """Downloads the weights if this machine lacks them."""
    preset = find_preset(settings.name)
    with located(settings) as checkpoint:
        described = json.dumps([checkpoint.digest(), preset and asdict(preset)], sort_keys=True)
    if preset:
        width = preset.width
    else:
        from dsca_ray.encoders.encoder import measure_width

        width = measure_width(settings)
    return EncoderIdentity(settings.name, hashlib.sha256(described.encode()).hexdigest()[:16], width)
