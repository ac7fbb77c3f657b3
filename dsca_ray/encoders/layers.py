"""Faster layers with the same outputs, swapped into a model that another library built."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dsca_ray.encoders.kernels import has_onednn


class FusedLinear(nn.Module):
    """A linear layer, with the GELU after it if asked. On a CPU its weights are packed once instead of at each call."""

    def __init__(self, linear: nn.Linear, dtype: torch.dtype, gelu: bool = False) -> None:
        super().__init__()
        weight = linear.weight.detach().to(dtype)
        self.dtype, self.gelu = dtype, gelu
        self.bias = None if linear.bias is None else linear.bias.detach().to(dtype)
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight, 256) if has_onednn(weight.device) else weight

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        if self.packed.is_mkldnn:
            activation = ("gelu", [], "none") if self.gelu else ("none", [], "")
            return torch.ops.mkldnn._linear_pointwise.default(x, self.packed, self.bias, *activation)
        if self.gelu and x.is_cuda and self.bias is not None and self.dtype != torch.float32:
            # cuBLAS has only the tanh form of GELU, which is within half precision's rounding of the exact one.
            rows = torch._addmm_activation(self.bias, x.flatten(0, -2), self.packed.T, use_gelu=True)
            return rows.unflatten(0, x.shape[:-1])
        y = F.linear(x, self.packed, self.bias)
        return F.gelu(y) if self.gelu else y


class ClassTokenBlock(nn.Module):
    """A ViT's last block, when only its class token is used: the other tokens skip the feed-forward layers."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.parts = nn.ModuleDict(dict(block.named_children()))

    def forward(self, x: Tensor) -> Tensor:
        parts = self.parts
        x = x[:, :1] + parts["ls1"](parts["attn"](parts["norm1"](x))[:, :1])
        return x + parts["ls2"](parts["mlp"](parts["norm2"](x)))
