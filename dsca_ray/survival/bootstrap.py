"""Intervals from resampling patients. Every score meets the same resamples, so differences are paired."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from dsca_ray.survival.concordance import harrell_c, weighted_c

_PERCENTILES = (2.5, 97.5)


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval; None for what cannot be estimated."""

    value: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Score:
    """A value on the real patients, and on each resample; NaN where it cannot be estimated."""

    value: float
    draws: np.ndarray

    def __sub__(self, other: "Score") -> "Score":
        return Score(self.value - other.value, self.draws - other.draws)

    @staticmethod
    def mean(scores: "Sequence[Score]") -> "Score":
        """The mean of those that can be estimated."""
        table = np.array([np.append(score.draws, score.value) for score in scores])
        table[np.isnan(table[:, -1])] = np.nan
        with np.errstate(invalid="ignore"):
            means = np.nansum(table, axis=0) / (~np.isnan(table)).sum(axis=0)
        return Score(float(means[-1]), means[:-1])

    def estimate(self) -> Estimate:
        if np.isnan(self.value):
            return Estimate(None, None, None)
        defined = self.draws[~np.isnan(self.draws)]
        if 2 * len(defined) < len(self.draws):
            return Estimate(float(self.value), None, None)
        return Estimate(float(self.value), *np.percentile(defined, _PERCENTILES).tolist())

    def described(self, reason: str) -> dict[str, Any]:
        """The estimate for a JSON file, with `reason` if there is no value."""
        if (found := self.estimate()).value is None:
            return not_estimable(reason)
        # Resamples that all agree show too few patients, not certainty.
        return asdict(found if found.low != found.high else Estimate(found.value, None, None))


def not_estimable(reason: str) -> dict[str, Any]:
    return asdict(Estimate(None, None, None)) | {"reason": reason}


class Bootstrap:
    """Resamples of patients. A patient who is tested in several folds or seeds is drawn for all of them at once."""

    def __init__(self, patient_ids: Iterable[str], resamples: int = 1000, seed: int = 0) -> None:
        self.resamples = resamples
        self._patients = pd.Index(sorted(set(patient_ids)))
        size, random = len(self._patients), np.random.default_rng(seed)
        drawn = np.empty((resamples, size), np.uint8)
        for row in drawn:
            row[:] = np.bincount(random.integers(size, size=size), minlength=size)
        self._counts = np.ascontiguousarray(drawn.T)

    def counts(self, patient_ids: Iterable[str]) -> np.ndarray:
        """How often each of these patients is drawn, [patients, resamples]."""
        return self._counts[[self._patients.get_loc(patient) for patient in patient_ids]]

    def missing(self) -> Score:
        return Score(np.nan, np.full(self.resamples, np.nan))

    def fold_c(self, predictions: pd.DataFrame) -> list[Score]:
        """Harrell's C of each fold, in order. Columns: `patient_id`, `fold`, `time`, `event`, `risk`."""
        scores = []
        for _, fold in predictions.groupby("fold"):
            value = harrell_c(fold["time"], fold["event"], fold["risk"])
            draws = weighted_c(fold["time"], fold["event"], fold["risk"], self.counts(fold["patient_id"]))
            scores.append(Score(np.nan if value is None else value, draws))
        return scores


@dataclass(frozen=True)
class Comparison:
    c_index: Estimate  # the mean over folds, and over seeds
    std: float | None  # over folds, each averaged over its seeds
    folds: list[float | None]
    difference: Estimate | None  # this C less the reference's; None for the reference itself


def fold_std(values: Iterable[float | None]) -> float | None:
    """The standard deviation (NumPy's, over n) of the folds that have a value; None for fewer than two."""
    known = [value for value in values if value is not None]
    return float(np.std(known)) if len(known) > 1 else None


def compare(
    variants: Mapping[str, Sequence[pd.DataFrame]], reference: str, resamples: int = 1000, seed: int = 0
) -> dict[str, Comparison]:
    """Each variant's C and its paired difference from `reference`'s.

    A variant has one table of out-of-fold predictions per seed, with the columns that `Bootstrap.fold_c` takes.
    """
    patients = (patient for tables in variants.values() for table in tables for patient in table["patient_id"])
    bootstrap = Bootstrap(patients, resamples, seed)
    folds = {
        name: [Score.mean(seeds) for seeds in zip(*map(bootstrap.fold_c, tables), strict=True)]
        for name, tables in variants.items()
    }
    means = {name: Score.mean(scores) for name, scores in folds.items()}
    comparisons = {}
    for name, mean in means.items():
        values = [score.estimate().value for score in folds[name]]
        difference = None if name == reference else (mean - means[reference]).estimate()
        comparisons[name] = Comparison(mean.estimate(), fold_std(values), values, difference)
    return comparisons
