"""The patients of a study and their folds."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Cohort:
    patients: pd.DataFrame  # index `patient_id` (text, sorted); `time` float, `event` bool, and `site` if known
    covariates: pd.DataFrame  # same index; float or text columns, missing as NaN; no columns if none were asked for
    slides: dict[str, tuple[str, ...]]  # each patient's slide ids, sorted
    exclusions: pd.DataFrame  # `patient_id`, `slide_id`, `reason`; "" where an id does not apply
    time_unit: str  # days, months, years, or "" where the table does not say
    endpoint: str  # such as "overall survival", or ""
    reading: str  # how the table was read, for people


@dataclass(frozen=True)
class Fold:
    index: int
    train: tuple[str, ...]
    val: tuple[str, ...]
    test: tuple[str, ...]
