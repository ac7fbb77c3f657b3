"""The default encoder: ResNet-50 to its third stage, run straight from the checkpoint with everything folded."""

from collections.abc import Callable, Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from dsca_ray.encoders.kernels import Convolution, Pair, convolution_for, max_pool
from dsca_ray.encoders.presets import IMAGENET_MEAN, IMAGENET_STD
from dsca_ray.encoders.winograd import Winograd, pays_off

_BLOCKS = {"layer1": 3, "layer2": 4, "layer3": 6}
_NORM_EPSILON = 1e-5
_MARGIN = 3  # the first convolution's padding

# Pixels enter as their difference from this grey: whole numbers, exact in half precision, and small on pale tissue.
_PALE = 230

_Layer = Callable[[Tensor], Tensor]


class TruncatedResNet:
    """uint8 [n, px, px, 3] to float32 [n, 1024]."""

    def __init__(self, state: Mapping[str, Tensor], device: torch.device, dtype: torch.dtype) -> None:
        self._state, self._device, self._dtype = state, device, dtype
        # cuDNN's fast kernels want channels in eights, so on a GPU each pixel gets a fourth, unused one.
        self._channels = 4 if device.type == "cuda" else 3
        self._stem = self._first_convolution()
        self._blocks = [
            self._block(f"{layer}.{index}", stride=2 if index == 0 and layer != "layer1" else 1)
            for layer, count in _BLOCKS.items()
            for index in range(count)
        ]
        self._canvas = torch.empty(0, 0)
        del self._state

    def __call__(self, pixels: Tensor) -> Tensor:
        x = max_pool(self._stem(self._pixel_pairs(pixels)))
        for narrow, spatial, widen, projection in self._blocks:
            x = widen(spatial(narrow(x)), projection.product(x) if projection else x)
        return x.permute(0, 2, 3, 1).flatten(1, 2).mean(1, dtype=torch.float32)

    def _pixel_pairs(self, pixels: Tensor) -> Tensor:
        """The padded patches, with each two neighbours in a row taken as one pixel of twice the channels."""
        count, px = pixels.shape[:2]
        rows = px + 2 * _MARGIN
        if self._canvas.shape[:2] != (count, rows):
            self._canvas = pixels.new_zeros((count, rows, rows + px % 2, self._channels), dtype=self._dtype)
            self._canvas[..., :3] = 255 * torch.tensor(IMAGENET_MEAN) - _PALE  # zero, once normalised
        inside = self._canvas[:, _MARGIN : _MARGIN + px, _MARGIN : _MARGIN + px, :3]
        inside.copy_(pixels).sub_(_PALE)
        return self._canvas.view(count, rows, -1, 2 * self._channels).permute(0, 3, 1, 2)

    def _first_convolution(self) -> Convolution:
        weight, bias = self._folded("conv1", "bn1")
        mean, std = (255 * torch.tensor(colour)[:, None, None] for colour in (IMAGENET_MEAN, IMAGENET_STD))
        weight = weight / std
        bias = bias + (weight * (_PALE - mean)).sum((1, 2, 3))
        # 7 × 7 pixels at stride 2 are 7 × 4 pairs at stride (2, 1), and half precision multiplies channels in twos.
        by_pixel = F.pad(weight.permute(0, 2, 3, 1), (0, self._channels - 3, 0, 1))
        # The eighth column is spare. It takes back the weights' rounding, which would add up over a flat colour.
        by_pixel[:, 3, 7] = (by_pixel - by_pixel.to(self._dtype)).sum((1, 2))
        by_pair = by_pixel.reshape(len(weight), 7, 4, 2 * self._channels).permute(0, 3, 1, 2)
        return self._convolution(by_pair, bias, (2, 1), (0, 0))

    def _block(self, name: str, stride: int) -> tuple[_Layer, _Layer, Convolution, Convolution | None]:
        narrow, spatial, (weight, bias) = (self._folded(f"{name}.conv{i}", f"{name}.bn{i}") for i in (1, 2, 3))
        projection = None
        if name.endswith(".0"):
            shortcut = self._folded(f"{name}.downsample.0", f"{name}.downsample.1")
            projection, bias = self._convolution(*shortcut, (stride, stride)), bias + shortcut[1]
        return self._convolution(*narrow), self._spatial(*spatial, stride), self._convolution(weight, bias), projection

    def _spatial(self, weight: Tensor, bias: Tensor, stride: int) -> _Layer:
        if stride == 1 and pays_off(self._device, len(weight)):
            return Winograd([self._convolution(row, bias, padding=(0, 1)) for row in Winograd.weights(weight)])
        return self._convolution(weight, bias, (stride, stride), (1, 1))

    def _folded(self, convolution: str, norm: str) -> tuple[Tensor, Tensor]:
        gain, shift, mean, variance = (
            self._state[f"{norm}.{part}"].float() for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain * (variance + _NORM_EPSILON).rsqrt()
        return self._state[f"{convolution}.weight"].float() * scale[:, None, None, None], shift - mean * scale

    def _convolution(self, weight: Tensor, bias: Tensor, stride: Pair = (1, 1), padding: Pair = (0, 0)) -> Convolution:
        weight, bias = (values.to(self._device, self._dtype) for values in (weight, bias))
        return convolution_for(self._device)(weight, bias, stride, padding)
