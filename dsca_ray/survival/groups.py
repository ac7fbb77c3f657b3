"""Patients on either side of a risk cut-off: Kaplan-Meier curves, the log-rank test and the hazard ratio."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.exceptions import ConvergenceError
from lifelines.statistics import logrank_test

from dsca_ray.survival.bootstrap import not_estimable

_UNBOUNDED_ERROR = 20  # a standard error of log hazard per deviation that only a diverging fit reaches


def kaplan_meier(patients: pd.DataFrame, ticks: list[float]) -> dict[str, Any]:
    """One group's curve with its 95% band, and its numbers at risk at `ticks`."""
    time, event = patients["time"], patients["event"]
    fit = KaplanMeierFitter().fit(time, event)
    low, high = fit.confidence_interval_.to_numpy().T
    return {
        "patients": len(patients),
        "events": int(event.sum()),
        "median_survival": float(median) if np.isfinite(median := fit.median_survival_time_) else None,
        "at_risk": [int((time >= tick).sum()) for tick in ticks],
        "curve": {
            "time": fit.timeline.tolist(),
            "survival": fit.survival_function_.iloc[:, 0].tolist(),
            "low": low.tolist(),
            "high": high.tolist(),
            "censored": np.isin(fit.timeline, time[~event]).tolist(),
        },
    }


def _loses_one_while_the_other_is_followed(group: pd.DataFrame, other: pd.DataFrame) -> bool:
    # An event that nobody outlasts tells nothing about either group.
    everyone = pd.concat([group, other])
    outlasted = (group["time"] < everyone["time"].max()) | (group["time"] <= everyone["time"][~everyone["event"]].max())
    return bool((group["event"] & outlasted & (group["time"] <= other["time"].max())).any())


def compare_groups(low: pd.DataFrame, high: pd.DataFrame) -> tuple[dict[str, Any], dict[str, Any]]:
    """The log-rank p, and the hazard ratio of `high` to `low` with its Wald interval."""
    losses = [_loses_one_while_the_other_is_followed(*pair) for pair in ((low, high), (high, low))]
    if not any(losses):
        both = len(low) and len(high)
        reason = "no event occurs while both groups are followed" if both else "all patients fall in one risk group"
        return {"value": None, "reason": reason}, not_estimable(reason)

    p = {"value": float(logrank_test(low["time"], high["time"], low["event"], high["event"]).p_value)}
    if not all(losses):
        return p, not_estimable("one group has no event while the other is followed")
    patients = pd.concat([low, high])
    return p, hazard_ratios(patients, np.repeat([0.0, 1.0], [len(low), len(high)])[:, None])[0]


def hazard_ratios(patients: pd.DataFrame, terms: np.ndarray, strata: np.ndarray | None = None) -> list[dict[str, Any]]:
    """The hazard ratio per unit of each column of `terms` in one Cox model, with its Wald interval and p."""
    table = pd.DataFrame(terms).add_prefix("term")
    table = table.assign(time=patients["time"].to_numpy(), event=patients["event"].to_numpy())
    options = {} if strata is None else {"strata": "stratum"}
    # lifelines warns at length about separation; here a term that diverges is reported as such.
    with warnings.catch_warnings(action="ignore"):
        try:
            fit = CoxPHFitter().fit(
                table if strata is None else table.assign(stratum=strata), "time", "event", **options
            )
        except (ConvergenceError, ZeroDivisionError):
            return [
                not_estimable("the Cox model does not converge: terms repeat each other, or events are too few")
            ] * (terms.shape[1])
        rows = fit.summary[["exp(coef)", "exp(coef) lower 95%", "exp(coef) upper 95%", "p"]].to_numpy()
    bounded = (fit.standard_errors_.to_numpy() * terms.std(axis=0) < _UNBOUNDED_ERROR) & np.isfinite(rows).all(axis=1)
    return [
        dict(zip(("value", "low", "high", "p"), row.tolist(), strict=True))
        if known
        else not_estimable("the term separates patients with and without events")
        for row, known in zip(rows, bounded, strict=True)
    ]
