"""One fold's training: what goes in and what comes out. Free of torch, so that schedulers load it quickly."""

import io
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from dsca_ray import storage
from dsca_ray.cohort.cohort import Fold
from dsca_ray.config.model import ModelSettings
from dsca_ray.config.train import TrainSettings

if TYPE_CHECKING:
    from dsca_ray.tokens.bags import BagSource


@dataclass(frozen=True)
class FoldJob:
    fold: Fold
    outcomes: dict[str, tuple[float, bool]]  # (time, event) of training and validation patients: never of test ones
    bags: "BagSource"
    model: ModelSettings
    train: TrainSettings
    seed: int
    out: str  # a folder that no job with other settings or data uses


@dataclass(frozen=True)
class Epoch:
    epoch: int  # from 1
    train_loss: float
    val_loss: float
    val_c_index: float | None  # None where no pair of validation patients is comparable
    learning_rate: float
    seconds: float


@dataclass(frozen=True)
class FoldResult:
    """`result.json`, which is written last and marks the fold as finished."""

    bin_edges: list[float]  # the bins − 1 inner edges
    curve_times: list[float]  # the time at which each survival_k is read: the inner edges, then a horizon
    best_epoch: int
    val_loss: float  # of the model that was kept
    val_c_index: float | None
    stopped_by_caller: bool  # pruned
    history: list[Epoch]


@dataclass(frozen=True)
class FoldFolder:
    path: str

    @property
    def model_path(self) -> str:
        return storage.join(self.path, "model.safetensors")

    @property
    def predictions_path(self) -> str:
        return storage.join(self.path, "predictions.parquet")

    @property
    def result_path(self) -> str:
        return storage.join(self.path, "result.json")

    def finished(self) -> bool:
        return storage.exists(self.result_path)

    def result(self) -> FoldResult:
        values = storage.read_json(self.result_path)
        return FoldResult(**values | {"history": [Epoch(**epoch) for epoch in values["history"]]})

    def predictions(self) -> pd.DataFrame:
        """`patient_id`, `split` (train, val, test), `risk`, `survival_1` … `survival_<bins>`."""
        return pd.read_parquet(io.BytesIO(storage.read_bytes(self.predictions_path)))
