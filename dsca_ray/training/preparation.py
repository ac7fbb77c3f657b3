"""A bag's graphs or clusters. They can cost ten epochs and depend on its tokens alone, so they are built once."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch

from dsca_ray import storage
from dsca_ray.models.interface import Bag, SurvivalModel
from dsca_ray.models.products import fast_float32


def prepared(model: SurvivalModel, bag: Bag, file: Path | None = None) -> Bag:
    """`file` keeps the result for other folds and trials."""
    if bag.prepared:
        return bag
    if file:
        with suppress(FileNotFoundError, safetensors.SafetensorError):
            return replace(bag, prepared=safetensors.torch.load(file.read_bytes()))
    with torch.no_grad(), fast_float32():
        tensors = model.prepare(bag)
    if file and tensors:
        storage.write_bytes(str(file), safetensors.torch.save(tensors))
    return replace(bag, prepared=tensors)
