"""Dropout whose masks are cheap on a CPU, where torch draws a double for every element."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_LEVELS = 1 << 16


class Masks:
    """Dropout masks on the CPU, from 16 random bits an element. The same seed gives the same masks again."""

    def __init__(self, rate: float, seed: int | None = None) -> None:
        self.seed = int(torch.randint(1 << 62, ())) if seed is None else seed
        self._bits = np.random.SFC64(self.seed)
        dropped = min(round(rate * _LEVELS), _LEVELS - 1)
        self._threshold = dropped - _LEVELS // 2
        self._scale = _LEVELS / (_LEVELS - dropped)

    def like(self, values: Tensor) -> Tensor:
        """0 for a dropped element and 1 / (1 − rate) for a kept one."""
        count = values.numel()
        draws = self._bits.random_raw(math.ceil(count / 4)).view(np.int16)[:count]
        kept = torch.from_numpy(draws).view(values.shape).ge_(self._threshold)
        if values.element_size() == 2:  # multiplying by the scale's bit pattern saves a conversion
            return kept.mul_(torch.tensor(self._scale, dtype=values.dtype).view(torch.int16)).view(values.dtype)
        return kept.to(values.dtype).mul_(self._scale)


class Dropout(nn.Module):
    """In place of `nn.Dropout`; `torch.manual_seed` governs it in the same way."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return values
        if values.device.type != "cpu":
            return functional.dropout(values, self.rate)
        return values * Masks(self.rate).like(values)
