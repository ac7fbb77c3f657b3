"""What a trainer hands to Ray Train's controller. Apart from the trainer, so that the controller loads no torch."""

from dataclasses import dataclass
from typing import Any

from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal.execution.callback import WorkerGroupCallback


class _Backend(Backend):
    share_cuda_visible_devices = True


@dataclass
class OwnProcessGroup(BackendConfig):
    """In place of TorchConfig, whose rendezvous listens on every interface, even for one worker."""

    backend: str = "own"

    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


class NoDatasets(WorkerGroupCallback):
    def before_init_train_context(self, workers: list[Any]) -> dict[str, list[Any]]:
        return {"dataset_shard_provider": [None] * len(workers)}
