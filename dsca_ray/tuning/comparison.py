"""Ablations and model comparisons: every row is trained to the end, on the same folds."""

from collections import deque

import pandas as pd

from dsca_ray import storage
from dsca_ray.errors import DscaError
from dsca_ray.runs.folder import RunFolder
from dsca_ray.runs.study import Study
from dsca_ray.training.job import FoldFolder
from dsca_ray.tuning.trial import Trial


class Comparison:
    """A run per row and seed. Runs are named by what they depend on, so grids with a row in common share it."""

    def __init__(self, rows: dict[str, Study], out: str) -> None:
        self.rows = rows
        self.runs: dict[str, list[RunFolder]] = {name: [] for name in rows}
        self.errors: list[DscaError] = []
        trials: dict[str, Trial] = {}
        self._studies: dict[RunFolder, Study] = {}
        for name, row in rows.items():
            seeds = row.config.tune.seeds or (row.config.seed,)
            for seed in seeds:
                study = row.with_config(row.config.model_copy(update={"seed": seed}))
                run = RunFolder(storage.join(out, f"{study.config.model.name}-seed{seed}-{study.key()[:8]}"))
                self.runs[name].append(run)
                self._studies[run] = study
                title = f"{name} seed {seed}" if len(seeds) > 1 else name
                for job in study.jobs(run):
                    trials.setdefault(job.out, Trial(f"{title} fold {job.fold.index}", (job,)))
        self._waiting = deque(trial for trial in trials.values() if not trial.finished())
        self.folds = len(self._waiting)

    def describe_runs(self) -> None:
        for run, study in self._studies.items():
            study.describe(run, study.key())

    @property
    def done(self) -> bool:
        return not self._waiting

    def next(self) -> Trial | None:
        return self._waiting.popleft() if self._waiting else None

    def ended(self, trial: Trial, error: DscaError | None) -> None:
        if error:
            self.errors.append(type(error)(f"{trial.name}: {error}"))

    def predictions(self, name: str) -> list[pd.DataFrame]:
        """Out-of-fold risks with outcomes, a table per seed."""
        study, tables = self.rows[name], []
        for run in self.runs[name]:
            folds = [FoldFolder(run.fold_path(f.index)).predictions().assign(fold=f.index) for f in study.folds]
            tested = pd.concat(folds).query("split == 'test'")
            tables.append(tested.join(study.cohort.patients[["time", "event"]], on="patient_id"))
        return tables
