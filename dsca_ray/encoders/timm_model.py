"""Any timm model as an encoder, with the preprocessing that it was published with."""

import math
from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.layers import SwiGLUPacked
from torch import Tensor, nn

from dsca_ray.encoders import vit
from dsca_ray.encoders.checkpoint import Checkpoint
from dsca_ray.encoders.kernels import keep_pixels_exact
from dsca_ray.encoders.presets import Preprocessing, Preset


class TimmNetwork:
    """uint8 [n, px, px, 3] to the model's pooled features, [n, d]."""

    def __init__(self, checkpoint: Checkpoint, preset: Preset | None, device: torch.device, dtype: torch.dtype) -> None:
        arguments = dict(preset.arguments) if preset else {}
        if preset and preset.swiglu:
            arguments |= {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
        model: Any = timm.create_model(f"local-dir:{checkpoint.folder}", pretrained=True, num_classes=0, **arguments)
        model.eval().requires_grad_(False)
        self._steps = preset.preprocessing if preset else _published_preprocessing(model)
        self._with_patch_mean = bool(preset and preset.with_patch_mean)
        self._mean, self._std = (
            255 * torch.tensor(colour, device=device)[:, None, None] for colour in (self._steps.mean, self._steps.std)
        )
        plain = vit.is_plain(model)
        # bfloat16 is too coarse for the sum that runs through a deep ViT, but float16 holds it.
        self._stored = dtype if plain and dtype == torch.float16 else torch.float32
        if plain:
            vit.fuse(model, device, dtype, all_tokens=self._with_patch_mean)
        else:
            keep_pixels_exact(model)
        self._model, self._dtype = model.to(device, self._stored, memory_format=torch.channels_last), dtype

    def __call__(self, pixels: Tensor) -> Tensor:
        x = ((self._resized(pixels.permute(0, 3, 1, 2)) - self._mean) / self._std).to(self._stored)
        with torch.autocast(x.device.type, self._dtype, enabled=self._dtype != self._stored):
            if not self._with_patch_mean:
                return self._model(x)
            tokens = self._model.forward_features(x).float()
        return torch.cat([tokens[:, 0], tokens[:, self._model.num_prefix_tokens :].mean(1)], dim=1)

    def _resized(self, x: Tensor) -> Tensor:
        """As Pillow would resize and torchvision crop, but for a whole batch on its device."""
        px, mode = x.shape[-1], self._steps.interpolation
        side = self._steps.resize or px
        start = round((side - (self._steps.crop or side)) / 2)
        kept = slice(start, start + (self._steps.crop or side))
        if side == px:
            return x[..., kept, kept]
        if x.is_cpu:
            return F.interpolate(x, side, mode=mode, antialias=True)[..., kept, kept]
        # Resizing is linear, and a GPU multiplies by its matrix far faster than it interpolates.
        identity = torch.eye(px, device=x.device)[None, None]
        matrix = F.interpolate(identity, (px, side), mode=mode, antialias=True)[0, 0, :, kept].to(self._dtype)
        across = (x.to(self._dtype, memory_format=torch.contiguous_format) @ matrix).clamp_(0, 255).round_()
        return (matrix.T @ across).clamp_(0, 255).round_()


def _published_preprocessing(model: nn.Module) -> Preprocessing:
    config = timm.data.resolve_model_data_config(model)
    channels, side, other_side = config["input_size"]
    if channels != 3 or side != other_side:
        raise ValueError(f"its input is {config['input_size']}, not a square RGB image")
    interpolation = "bilinear" if config["interpolation"] == "bilinear" else "bicubic"
    return Preprocessing(math.floor(side / config["crop_pct"]), side, interpolation, config["mean"], config["std"])
