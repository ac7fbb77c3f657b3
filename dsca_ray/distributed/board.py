"""Training progress, from workers anywhere to the driver's terminal."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dsca_ray.progress import Progress


@ray.remote(num_cpus=0)
class _Board:
    def __init__(self) -> None:
        self.folds: dict[str, float] = {}
        self.latest = ""
        self.shelf: dict[str, Any] = {}

    def post(self, fold: str, fraction: float, line: str) -> None:
        self.folds[fold] = fraction
        self.latest = line or self.latest

    def shelve(self, key: str, value: Any) -> None:
        """Keep what must not pass through Tune, which writes a trial's config and result to files."""
        self.shelf[key] = value

    def look(self, key: str) -> Any:
        return self.shelf[key]

    def unshelve(self, key: str) -> Any:
        return self.shelf.pop(key)

    def read(self) -> tuple[float, str]:
        return sum(self.folds.values()), self.latest


@contextmanager
def progress_board(label: str, folds: int) -> Iterator[Any]:
    """An actor whose `post` says how far one fold is."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    board = _Board.options(scheduling_strategy=here).remote()  # type: ignore[attr-defined]
    progress, ended = Progress(label, "folds", folds), threading.Event()

    def refresh() -> None:
        with suppress(ray.exceptions.RayError):
            done, line = ray.get(board.read.remote(), timeout=10)
            progress.advance(done - progress.done, line)

    def watch() -> None:
        while not ended.wait(0.5):
            refresh()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield board
        refresh()
        progress.finish()
    finally:
        ended.set()
        watcher.join()
        ray.kill(board)
