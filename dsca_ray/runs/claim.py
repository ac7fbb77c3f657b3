"""Take a folder for a run without resuming, mixing with or overwriting what is there."""

from collections.abc import Iterator
from contextlib import contextmanager

from dsca_ray import storage
from dsca_ray.errors import InputError
from dsca_ray.lease import lease
from dsca_ray.progress import say
from dsca_ray.runs.folder import RunFolder
from dsca_ray.runs.study import Study

# run.json is last: until it has moved, an interrupted move is taken up again.
_FOLDERS = ("folds", "model", "cohort", "figures", "heatmaps")
_FILES = (
    "config.yaml",
    "splits.csv",
    "exclusions.csv",
    "predictions.csv",
    "metrics.json",
    "km.png",
    "report.html",
    "search.csv",
    "run.json",
)


def refuse_foreign_files(run: RunFolder) -> None:
    if storage.exists(run.file("run.json")):
        return
    for name in _FOLDERS + _FILES:
        if storage.exists(run.file(name)) and (name in _FILES or storage.list_files(run.file(name))):
            raise InputError(f"{run.path} is not a run, and a run would overwrite its {name}. Choose another `out`.")


@contextmanager
def claimed(run: RunFolder, study: Study, key: str) -> Iterator[None]:
    with lease(run.path):
        refuse_foreign_files(run)
        if storage.exists(run.file("run.json")) and (earlier := run.info()).key != key:
            archive = run.file("earlier", f"{earlier.started[:19].replace(':', '')}-{earlier.key[:8]}")
            paths = [file.path for name in _FOLDERS for file in storage.list_files(run.file(name))]
            for path in paths + [run.file(name) for name in _FILES if storage.exists(run.file(name))]:
                storage.move(path, archive + path.removeprefix(run.path))
            say(f"The settings or data have changed, so training starts afresh. The earlier run is now {archive}")
        study.describe(run, key)
        yield
