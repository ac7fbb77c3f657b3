"""Any timm model as an encoder, with the preprocessing that it was published with."""

import math
from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.layers import Mlp, SwiGLUPacked
from timm.models.vision_transformer import Attention, Block, LayerScale, VisionTransformer
from torch import Tensor, nn

from dsca_ray.encoders.checkpoint import Checkpoint
from dsca_ray.encoders.layers import ClassTokenBlock, FusedLinear
from dsca_ray.encoders.presets import Preprocessing, Preset


class TimmNetwork:
    """uint8 [n, px, px, 3] to the model's pooled features, [n, d]."""

    def __init__(self, checkpoint: Checkpoint, preset: Preset | None, device: torch.device, dtype: torch.dtype) -> None:
        arguments = dict(preset.arguments) if preset else {}
        if preset and preset.swiglu:
            arguments |= {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
        model: Any = timm.create_model(f"local-dir:{checkpoint.folder}", pretrained=True, num_classes=0, **arguments)
        self._steps = preset.preprocessing if preset else _published_preprocessing(model)
        self._with_patch_mean = bool(preset and preset.with_patch_mean)
        self._mean, self._std = (
            255 * torch.tensor(colour, device=device)[:, None, None] for colour in (self._steps.mean, self._steps.std)
        )
        self._dtype = dtype
        self._model = model.eval().requires_grad_(False).to(device)
        if type(model) is VisionTransformer and all(map(_is_plain, model.blocks)):
            self._fuse(model)
        else:
            self._model.to(memory_format=torch.channels_last)

    def __call__(self, pixels: Tensor) -> Tensor:
        x = (_resized(pixels.permute(0, 3, 1, 2), self._steps) - self._mean) / self._std
        with torch.autocast(x.device.type, self._dtype, enabled=self._dtype != torch.float32):
            if not self._with_patch_mean:
                return self._model(x)
            tokens = self._model.forward_features(x).float()
        return torch.cat([tokens[:, 0], tokens[:, self._model.num_prefix_tokens :].mean(1)], dim=1)

    def _fuse(self, model: Any) -> None:
        for block in model.blocks:
            attention, mlp = block.attn, block.mlp
            for scale, linear in (("ls1", attention.proj), ("ls2", mlp.fc2)):
                if isinstance(layer := getattr(block, scale), LayerScale):
                    linear.weight *= layer.gamma[:, None]
                    if linear.bias is not None:
                        linear.bias *= layer.gamma
                    setattr(block, scale, nn.Identity())
            gelu = (
                type(mlp) is Mlp
                and type(mlp.act).__name__ == "GELU"
                and getattr(mlp.act, "approximate", "none") == "none"
            )
            if gelu:
                mlp.act = nn.Identity()
            mlp.fc1, mlp.fc2 = FusedLinear(mlp.fc1, self._dtype, gelu), FusedLinear(mlp.fc2, self._dtype)
            attention.qkv, attention.proj = (FusedLinear(one, self._dtype) for one in (attention.qkv, attention.proj))
        if model.global_pool == "token" and model.attn_pool is None and not self._with_patch_mean:
            model.blocks[-1] = ClassTokenBlock(model.blocks[-1])


def _is_plain(block: Any) -> bool:
    return type(block) is Block and type(block.attn) is Attention and hasattr(block.mlp, "fc1")


def _published_preprocessing(model: nn.Module) -> Preprocessing:
    config = timm.data.resolve_model_data_config(model)
    channels, side, other_side = config["input_size"]
    if channels != 3 or side != other_side:
        raise ValueError(f"its input is {config['input_size']}, not a square RGB image")
    interpolation = "bilinear" if config["interpolation"] == "bilinear" else "bicubic"
    return Preprocessing(math.floor(side / config["crop_pct"]), side, interpolation, config["mean"], config["std"])


def _resized(x: Tensor, steps: Preprocessing) -> Tensor:
    """As Pillow would resize and torchvision crop, but for a whole batch on its device."""
    if steps.resize and steps.resize != x.shape[-1]:
        if x.is_cpu:
            x = F.interpolate(x, steps.resize, mode=steps.interpolation, antialias=True)
        else:
            x = F.interpolate(x.float(), steps.resize, mode=steps.interpolation, antialias=True).clamp_(0, 255).round_()
    if steps.crop:
        start = round((x.shape[-1] - steps.crop) / 2)
        x = x[..., start : start + steps.crop, start : start + steps.crop]
    return x
