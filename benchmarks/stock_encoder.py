"""An encoder as it is usually run: the model from timm, unchanged. It imports nothing of ours, so peers can use it."""

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torchvision import transforms

TO_TENSOR = transforms.Compose(
    [transforms.ToTensor(), transforms.Normalize(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)]
)


class StockResNet(nn.Module):
    """Normalised [n, 3, px, px] to the mean of the third stage's map. `folder` is in place of the download."""

    def __init__(self, folder: str | None = None) -> None:
        super().__init__()
        name = f"local-dir:{folder}" if folder else "resnet50.tv_in1k"
        self.stages = timm.create_model(name, pretrained=True, features_only=True, out_indices=[3])
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        return self.stages(x)[0].mean((2, 3), dtype=torch.float32)
