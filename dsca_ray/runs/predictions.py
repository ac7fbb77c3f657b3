"""What the folds' models say about some patients."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dsca_ray.errors import InputError
from dsca_ray.runs.folder import RunFolder
from dsca_ray.survival import bins
from dsca_ray.survival.curves import curves_at
from dsca_ray.training.job import FoldFolder


@dataclass(frozen=True)
class FoldCurves:
    """One fold's model on some patients."""

    index: int
    curve_times: Sequence[float]
    survival: pd.DataFrame  # [patients, bins], indexed by `patient_id`

    @property
    def risk(self) -> pd.Series:
        return pd.Series(bins.risk(self.survival.to_numpy()), self.survival.index, name="risk")

    def at(self, times: Sequence[float] | np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(curves_at(self.survival.to_numpy(), self.curve_times, times), self.survival.index)


def per_patient(parts: list) -> pd.DataFrame | pd.Series:
    """Series or tables from several folds as one, with the mean for a patient whom several of them hold."""
    return pd.concat(parts).groupby(level="patient_id").mean()


def curve_columns(curves: pd.DataFrame, times: Sequence[float], unit: str) -> pd.DataFrame:
    """`curves` under names such as `survival_at_365_days`."""
    return curves.set_axis([f"survival_at_{time:.10g}_{unit}".rstrip("_") for time in times], axis=1)


def stored_curves(run: RunFolder, index: int, split: str) -> FoldCurves:
    folder = FoldFolder(run.fold_path(index))
    if not folder.finished():
        raise InputError(f"{run.path}: fold {index} has not finished training. Run the same `dsca-ray train` again.")
    rows = folder.predictions().set_index("patient_id")
    survival = rows[rows["split"] == split].filter(like="survival_").astype(float).sort_index()
    return FoldCurves(index, folder.result().curve_times, survival)
