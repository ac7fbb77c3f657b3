"""Tokens the plain way, and small models to make them with."""

import json

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save_file


def noise(count, px=256):
    return np.random.default_rng(0).integers(0, 256, (count, px, px, 3), np.uint8)


def plain_tokens(model, transform, patches):
    with torch.no_grad():
        return model(torch.stack([transform(Image.fromarray(patch)) for patch in patches])).numpy()


def own_transform(model):
    return timm.data.create_transform(**timm.data.resolve_model_data_config(model))


def least_cosine(tokens, reference):
    return torch.cosine_similarity(torch.tensor(tokens).float(), torch.tensor(reference)).min().item()


def saved_model(folder, architecture, *, unsaved=None, seed=0, safetensors=True, **arguments):
    """A timm model with random weights in `folder`. The config leaves out the `unsaved` arguments."""
    torch.manual_seed(seed)
    model = timm.create_model(architecture, num_classes=0, **arguments, **(unsaved or {})).eval()
    for name, values in model.named_parameters():
        if name.endswith(("gamma", "bias", "_token")):
            values.data.uniform_(-0.5, 0.5)
    folder.mkdir(exist_ok=True)
    config = {"architecture": architecture, "num_classes": 0, "model_args": arguments}
    (folder / "config.json").write_text(json.dumps(config | {"pretrained_cfg": model.pretrained_cfg}))
    if safetensors:
        save_file(model.state_dict(), folder / "model.safetensors")
    else:
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
    return model


def saved_vit(folder, **arguments):
    small = {"depth": 2, "embed_dim": 48, "num_heads": 2}
    return saved_model(folder, "vit_tiny_patch16_224", **small | arguments)
