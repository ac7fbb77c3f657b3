"""A TorchTrainer that starts only the processes that a fold needs. Each one left out saves a second of imports."""

import os
from dataclasses import dataclass
from typing import Any

from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.callback import WorkerGroupCallback
from ray.train.v2.torch.torch_trainer import TorchTrainer


class _Backend(Backend):
    share_cuda_visible_devices = True


@dataclass
class _OwnProcessGroup(BackendConfig):
    """In place of TorchConfig, whose rendezvous listens on every interface, even for one worker."""

    backend: str = "own"

    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


class _NoDatasets(WorkerGroupCallback):
    def before_init_train_context(self, workers: list[Any]) -> dict[str, list[Any]]:
        return {"dataset_shard_provider": [None] * len(workers)}


class FoldTrainer(TorchTrainer):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, torch_config=_OwnProcessGroup(), **options)  # type: ignore[arg-type]

    def _create_default_callbacks(self) -> list[Any]:
        unwanted: tuple[type, ...] = (DatasetsCallback,)
        if os.environ.get("RAY_TRAIN_ENABLE_STATE_TRACKING") == "0":  # the cleaner cannot work without a dashboard
            unwanted += (PlacementGroupCleanerCallback,)
        return [_NoDatasets(), *(one for one in super()._create_default_callbacks() if not isinstance(one, unwanted))]
