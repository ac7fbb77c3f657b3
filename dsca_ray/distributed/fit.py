"""One TorchTrainer: its workers, their process group and what they do."""

import socket
import tempfile
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
import ray.train

from dsca_ray.config.resources import ResourceSettings
from dsca_ray.distributed.capacity import Capacity
from dsca_ray.distributed.trainer import FoldTrainer
from dsca_ray.errors import DscaError, hopeless
from dsca_ray.training.job import Epoch, FoldJob
from dsca_ray.tuning.trial import Trial

_RESTARTS = 3
_MOST_THREADS = 8


@dataclass(frozen=True)
class Placement:
    """What one trainer asks for, and how many fit at once."""

    workers: int
    cpus: float
    gpus: float
    slots: int

    @property
    def device(self) -> str:
        return "GPUs" if self.gpus else "CPUs"

    @staticmethod
    def for_fits(fits: int, settings: ResourceSettings) -> "Placement":
        capacity, workers = Capacity.of_cluster(settings), settings.workers_per_fold
        work = f"A fold with resources.workers_per_fold={workers}"
        if capacity.use_gpu:
            capacity.require(work, gpus=workers)
            # NCCL refuses two ranks on one device, so only one-worker folds share.
            sharing = min(settings.folds_per_gpu, -(-fits // capacity.most_gpus)) if workers == 1 else 1
            return Placement(workers, 0, int(1e4 / sharing) / 1e4, capacity.most_gpus * sharing // workers)
        capacity.require(work, cpus=workers)
        if capacity.fixed and workers == 1 and 1 <= (rounds := fits // capacity.cpus) <= 2:
            # Five folds on two cores go three and two, rather than leaving a core idle beside the last.
            at_once = -(-fits // rounds)
            return Placement(1, int(1e4 * capacity.cpus / at_once) / 1e4, 0, at_once)
        cpus = max(1, min(capacity.most_cpus // (fits * workers), capacity.smallest_node_cpus, _MOST_THREADS))
        return Placement(workers, cpus, 0, capacity.most_cpus // (cpus * workers))


def _join_process_group(cuda: bool) -> None:
    import torch.distributed as dist
    from ray.train.collective import broadcast_from_rank_zero

    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    listener = socket.create_server((ray.util.get_node_ip_address(), 0)) if rank == 0 else None
    host, port = broadcast_from_rank_zero(listener.getsockname() if listener else None)
    descriptor = listener.detach() if listener else None
    store = dist.TCPStore(host, port, size, is_master=rank == 0, master_listen_fd=descriptor)
    dist.init_process_group("nccl" if cuda else "gloo", store=store, rank=rank, world_size=size)


def _train_loop(config: dict[str, Any]) -> DscaError | None:
    import ray.train.torch
    import torch

    from dsca_ray.training.fold import train_fold

    trial, board, placement = ray.get(config["work"][0])
    cuda = placement.gpus > 0 and torch.cuda.is_available()
    device = ray.train.torch.get_device() if cuda else torch.device("cpu")
    if cuda:
        torch.cuda.set_device(device)
    torch.set_num_threads(max(int(placement.cpus), 1))
    if placement.workers > 1:
        _join_process_group(cuda)

    def on_epoch(job: FoldJob, epoch: Epoch) -> bool:
        line = f"({trial.name}: epoch {epoch.epoch}, validation loss {epoch.val_loss:.3f})"
        board.post.remote(job.out, min(epoch.epoch / job.train.epochs, 1), line)
        return trial.pruner is None or trial.pruner(epoch)

    for job in trial.jobs:
        try:
            train_fold(job, device, partial(on_epoch, job))
            ray.get(board.post.remote(job.out, 1, ""))
        except Exception as error:
            # Returned, so that Ray Train does not restart it. With several ranks the others would wait for ever.
            if (final := hopeless(error)) and placement.workers == 1:
                return final
            raise
    return None


def run_fit(trial: Trial, placement: Placement, board: Any) -> DscaError | None:
    """Train to the end, restarting from the fold's checkpoint when a worker dies. Returns what stopped it."""
    resources = {"CPU": placement.cpus} | ({"GPU": placement.gpus} if placement.gpus else {})
    # Ray Train's own folder stays empty: folds keep their checkpoints with their results.
    with tempfile.TemporaryDirectory(prefix="dsca-ray-train-") as scratch:
        trainer = FoldTrainer(
            _train_loop,
            # By reference, so that the controller and the dashboard never load the patients.
            train_loop_config={"name": trial.name, "work": [ray.put((trial, board, placement))]},
            scaling_config=ray.train.ScalingConfig(
                num_workers=placement.workers, use_gpu=placement.gpus > 0, resources_per_worker=resources
            ),
            run_config=ray.train.RunConfig(
                name=trial.slug,
                storage_path=scratch,
                failure_config=ray.train.FailureConfig(max_failures=_RESTARTS),
            ),
        )
        try:
            return trainer.fit().return_value  # type: ignore[attr-defined]
        except ray.train.TrainingFailedError as error:
            causes = map(hopeless, getattr(error, "worker_failures", {}).values())
            return next(filter(None, causes), None) or DscaError(f"Training {trial.name} failed repeatedly: {error}")
