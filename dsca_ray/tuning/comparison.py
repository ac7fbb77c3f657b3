"""Ablations and model comparisons: every row is trained to the end, on the same folds."""

from collections import deque

import pandas as pd

from dsca_ray import storage
from dsca_ray.errors import DscaError
from dsca_ray.runs.folder import RunFolder
from dsca_ray.runs.study import Study
from dsca_ray.training.job import FoldFolder
from dsca_ray.tuning.trial import Trial

_SMALL_COHORT_TOKENS = 100_000


class Comparison:
    """A run per row and seed. Runs are named by what they depend on, so grids with a row in common share it."""

    def __init__(self, rows: dict[str, Study], out: str) -> None:
        self.rows = rows
        self.runs: dict[str, list[RunFolder]] = {name: [] for name in rows}
        self.errors: list[DscaError] = []
        self._trials: dict[str, Trial] = {}
        self._studies: dict[RunFolder, Study] = {}
        for name, row in rows.items():
            seeds = row.config.tune.seeds or (row.config.seed,)
            for seed in seeds:
                study = row.with_config(row.config.model_copy(update={"seed": seed}))
                run = RunFolder(storage.join(out, f"{study.config.model.name}-seed{seed}-{study.key()[:8]}"))
                self.runs[name].append(run)
                self._studies[run] = study
                jobs = tuple(job for job in study.jobs(run) if not FoldFolder(job.out).finished())
                self._trials.setdefault(run.path, Trial(f"{name} seed {seed}" if len(seeds) > 1 else name, jobs))
        self._waiting = deque(trial for trial in self._trials.values() if trial.jobs)
        self.folds = sum(len(trial.jobs) for trial in self._waiting)

    def describe_runs(self) -> None:
        for run, study in self._studies.items():
            study.describe(run, study.key())

    def spread(self, slots: int) -> None:
        """Starting a trainer takes seconds, so a small cohort's folds share one unless slots would stand idle."""
        runs, self._waiting = self._waiting, deque()
        for run in runs:
            bags = run.jobs[0].bags
            tokens = sum(map(bags.regions, bags.patients)) * (1 + (bags.recipe.ratio or 0) ** 2)
            parts = min(len(run.jobs), -(-2 * slots // len(runs))) if tokens < _SMALL_COHORT_TOKENS else len(run.jobs)
            for jobs in (run.jobs[first::parts] for first in range(parts)):
                folds = "+".join(str(job.fold.index) for job in jobs)
                self._waiting.append(Trial(run.name if parts == 1 else f"{run.name} fold {folds}", jobs))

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
