"""A TorchTrainer for each slot. It takes seconds to start one, so it stays up from one trial to the next."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.constants import get_env_vars_to_propagate
from ray.train.v2._internal.execution.controller import TrainController
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.torch.torch_trainer import TorchTrainer
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dsca_ray.distributed.board import open_board
from dsca_ray.distributed.controller import NoDatasets, OwnProcessGroup
from dsca_ray.distributed.placement import Placement
from dsca_ray.distributed.worker import train_loop
from dsca_ray.errors import DscaError, hopeless

_RESTARTS = 3
_ABORT_SECONDS = 5


class _LeanTrainer(TorchTrainer):
    """Starts only the processes that a fold needs. Each one left out saves a second of imports."""

    interrupted: threading.Event

    def _initialize_and_run_controller(self, **arguments: Any) -> Any:
        """Ray's own can be aborted only from the main thread."""
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        options = {"num_cpus": 0, "scheduling_strategy": here, "runtime_env": {"env_vars": get_env_vars_to_propagate()}}
        controller: Any = ray.remote(TrainController).options(**options).remote(**arguments)
        running = controller.run.remote()
        while not ray.wait([running], timeout=0.2)[0]:
            if self.interrupted.is_set():
                ray.wait([controller.abort.remote()], timeout=_ABORT_SECONDS)
                ray.kill(controller)
        ray.get(running)
        return ray.get(controller.get_result.remote())

    def _create_default_callbacks(self) -> list[Any]:
        unwanted: tuple[type, ...] = (DatasetsCallback,)
        if os.environ.get("RAY_TRAIN_ENABLE_STATE_TRACKING") == "0":  # the cleaner cannot work without a dashboard
            unwanted += (PlacementGroupCleanerCallback,)
        return [NoDatasets(), *(one for one in super()._create_default_callbacks() if not isinstance(one, unwanted))]


@contextmanager
def trainers(placement: Placement, slots: int, label: str, folds: int) -> Iterator[Any]:
    """A board whose trials are trained, `slots` at a time."""
    with open_board(label, folds) as board:
        interrupted = threading.Event()
        duties = [(board, slot, placement, interrupted) for slot in range(slots)]
        threads = [threading.Thread(target=_serve, args=duty, daemon=True) for duty in duties]
        for thread in threads:
            thread.start()
        try:
            yield board
        except BaseException:
            interrupted.set()
            raise
        finally:
            board.close.remote()
            for thread in threads:  # one that still waited on Ray as it shut down would end the whole process
                thread.join()


def _serve(board: Any, slot: int, placement: Placement, interrupted: threading.Event) -> None:
    with suppress(ray.exceptions.RayError):  # the board is gone, which the driver learns too
        while first := ray.get(board.take.remote(slot)):
            try:
                _fit(board, slot, placement, interrupted)
            except Exception as error:
                # Earlier trials may have used up the restarts, so a later one gets a trainer of its own first.
                if ray.get(board.take.remote(slot, 0)) == first:
                    causes = map(hopeless, getattr(error, "worker_failures", {}).values())
                    repeated = DscaError(f"Training {ray.get(first[0]).name} failed repeatedly: {error}")
                    ray.get(board.end.remote(slot, next(filter(None, causes), repeated)))


def _fit(board: Any, slot: int, placement: Placement, interrupted: threading.Event) -> None:
    """Until no trial is left. When a worker dies, its fold restarts from the checkpoint."""
    resources = {"CPU": placement.cpus} | ({"GPU": placement.gpus} if placement.gpus else {})
    # Ray Train's own folder stays empty: folds keep their checkpoints with their results.
    with tempfile.TemporaryDirectory(prefix="dsca-ray-train-") as scratch:
        trainer = _LeanTrainer(
            train_loop,
            train_loop_config={"duty": [ray.put((board, slot, placement))]},
            torch_config=OwnProcessGroup(),  # type: ignore[arg-type]
            scaling_config=ScalingConfig(
                num_workers=placement.workers, use_gpu=placement.gpus > 0, resources_per_worker=resources
            ),
            run_config=RunConfig(
                name=f"dsca-ray-trainer-{slot}",
                storage_path=scratch,
                failure_config=FailureConfig(max_failures=_RESTARTS),
            ),
        )
        trainer.interrupted = interrupted
        trainer.fit()
