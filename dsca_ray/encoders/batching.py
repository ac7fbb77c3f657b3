"""Any number of patches through a network, in batches of one fixed size.

Kernels, and so their rounding, are chosen by the batch's size. Filling the last batch up keeps a patch's token the same
whatever it is sent with.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from dsca_ray.errors import DscaError

Network = Callable[[Tensor], Tensor]  # uint8 [n, px, px, 3] to [n, d]

# 544 patches, a chunk of 32 regions, divide by all of these.
_GPU_BATCHES = (136, 68, 34, 17, 8, 4, 2, 1)


class Batches:
    """One batch after another."""

    def __init__(self, network: Network, device: torch.device, patch_px: int, size: int) -> None:
        self.size = size
        self._network, self._device = network, device
        self._batch = torch.zeros((size, patch_px, patch_px, 3), dtype=torch.uint8)

    def __call__(self, patches: np.ndarray) -> Tensor:
        tokens = []
        for start in range(0, len(patches), self.size):
            part = patches[start : start + self.size]
            self._batch.numpy()[: len(part)] = part
            tokens.append(self._network(self._batch.to(self._device)).half())
        return torch.cat(tokens)[: len(patches)].cpu()


class CudaBatches:
    """While one batch is encoded, the next ones are copied to pinned memory and on to the GPU."""

    _SLOTS = 3
    _COPIERS = 4  # one thread copies pixels more slowly than a large GPU encodes them

    def __init__(self, network: Network, device: torch.device, patch_px: int, size: int) -> None:
        self.size = size
        self._network, self._device = network, device
        shape = (self._SLOTS, size, patch_px, patch_px, 3)
        self._on_gpu = torch.zeros(shape, dtype=torch.uint8, device=device)
        network(self._on_gpu[0])  # finds out whether the size fits
        self._pinned = torch.zeros(shape, dtype=torch.uint8, pin_memory=True)
        self._copiers = ThreadPoolExecutor(self._COPIERS)
        self._transfers = torch.cuda.Stream(device)
        self._encoded = [torch.cuda.current_stream(device).record_event() for _ in range(self._SLOTS)]

    @classmethod
    def largest(cls, network: Network, device: torch.device, patch_px: int) -> "CudaBatches":
        for size in _GPU_BATCHES:
            try:
                return cls(network, device, patch_px, size)
            except torch.OutOfMemoryError:
                pass
            torch.cuda.empty_cache()
        raise DscaError("The encoder does not fit in the GPU's free memory. Free it, or choose a smaller encoder.")

    def __call__(self, patches: np.ndarray) -> Tensor:
        compute, tokens = torch.cuda.current_stream(self._device), []
        for index, start in enumerate(range(0, len(patches), self.size)):
            slot, part = index % self._SLOTS, patches[start : start + self.size]
            self._encoded[slot].synchronize()
            pieces = (np.array_split(rows, self._COPIERS) for rows in (self._pinned[slot].numpy()[: len(part)], part))
            list(self._copiers.map(np.copyto, *pieces))
            with torch.cuda.stream(self._transfers):
                self._on_gpu[slot].copy_(self._pinned[slot], non_blocking=True)
            compute.wait_stream(self._transfers)
            tokens.append(self._network(self._on_gpu[slot]).half())
            self._encoded[slot].record(compute)
        return torch.cat(tokens)[: len(patches)].cpu()
