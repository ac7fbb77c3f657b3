"""Folds side by side, each as a TorchTrainer."""

import queue
import threading

from dsca_ray.config.resources import ResourceSettings
from dsca_ray.distributed.board import progress_board
from dsca_ray.distributed.fit import Placement, run_fit
from dsca_ray.distributed.paths import require_shared
from dsca_ray.distributed.runtime import ray_session
from dsca_ray.progress import say
from dsca_ray.training.job import FoldFolder, FoldJob
from dsca_ray.tuning.trial import Trial


def train_on_ray(jobs: list[FoldJob], out: str, resources: ResourceSettings) -> None:
    """Finish every fold that can be finished, then raise the first error."""
    folds, jobs = len(jobs), [job for job in jobs if not FoldFolder(job.out).finished()]
    if not jobs:
        return
    with ray_session(resources):
        # Sized for all the folds: a resumed one must get the same threads to round its sums the same way.
        placement = Placement.for_fits(folds, resources)
        require_shared(inputs=[jobs[0].bags.first_table], outputs=[out])
        say(f"Training {len(jobs)} fold(s), {min(placement.slots, len(jobs))} at a time, on {placement.device}")
        outcomes: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
        slots = threading.Semaphore(placement.slots)
        with progress_board("Training", len(jobs)) as board:

            def train(job: FoldJob) -> None:
                try:
                    with slots:
                        outcomes.put(
                            run_fit(Trial(f"{job.model.name} fold {job.fold.index}", (job,)), placement, board)
                        )
                except BaseException as error:
                    outcomes.put(error)

            # Daemon threads rather than a pool, which Ctrl-C would have to wait for.
            for job in jobs:
                threading.Thread(target=train, args=(job,), daemon=True).start()
            if errors := list(filter(None, [outcomes.get() for _ in jobs])):
                raise errors[0]
