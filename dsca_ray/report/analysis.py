"""Predictions and outcomes to the numbers of a report, for a cross-validation and an external validation alike."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dsca_ray.config.report import ReportSettings
from dsca_ray.errors import InputError
from dsca_ray.runs.model import ModelInfo
from dsca_ray.runs.predictions import FoldCurves, per_patient
from dsca_ray.survival import accuracy, discrimination
from dsca_ray.survival.bins import TimeBins
from dsca_ray.survival.bootstrap import Bootstrap, Score, fold_std, not_estimable
from dsca_ray.survival.comparators import fit_terms
from dsca_ray.survival.curves import round_times
from dsca_ray.survival.fitted_comparators import CLINICAL, COMBINED, Term, design
from dsca_ray.survival.groups import compare_groups, hazard_ratios, kaplan_meier

_NO_PAIR = "no event is seen to precede another patient's"
_FOLLOWED_SHARE = 0.1  # of patients must still be followed at the last default time
_MOST_TIMES = 5
_MOST_TICKS = 8
_BRIER_STEPS = 50


@dataclass(frozen=True)
class Evidence:
    """Patients with outcomes, and what models that never saw them predict."""

    model: ModelInfo
    patients: pd.DataFrame  # `time` and `event` by `patient_id`
    covariates: pd.DataFrame
    ranked: pd.DataFrame  # `patient_id`, `fold`, `time`, `event`, `risk`: risks meet only within a fold
    curves: list[FoldCurves]
    baselines: list[tuple[pd.DataFrame, pd.Index]]  # whose Kaplan-Meier curve is the no-covariate model for whom
    comparators: dict[str, np.ndarray | str]  # a risk for each row of `ranked`, or why there is none
    clock_problem: str = ""  # why the curves' times cannot be trusted to be the table's


def analyse(evidence: Evidence, settings: ReportSettings, seed: int) -> dict[str, Any]:
    bootstrap = Bootstrap(evidence.patients.index, settings.bootstrap, seed)
    folds = discrimination.fold_harrell(evidence.ranked, bootstrap)
    times = _times(evidence, settings)
    groups = _risk_groups(evidence)
    return {
        "c_index": _over_folds(folds),
        "logrank_p": groups["logrank"]["value"],
        "kaplan_meier": groups,
        **_over_time(evidence, times, bootstrap),
        "binned_c_index": _binned(evidence, bootstrap),
        **_probabilities(evidence, times, bootstrap),
        **_comparisons(evidence, Score.mean(folds), bootstrap),
        "adjusted_hazard_ratios": _adjusted(evidence),
        "bootstrap": {"resamples": settings.bootstrap, "seed": seed},
    }


def _over_folds(folds: list[Score]) -> dict[str, Any]:
    mean, values = Score.mean(folds).described(_NO_PAIR), [score.estimate().value for score in folds]
    return {"mean": mean.pop("value"), "std": fold_std(values), "folds": values} | mean


def _times(evidence: Evidence, settings: ReportSettings) -> list[float]:
    time = evidence.patients["time"]
    horizon = np.inf if evidence.clock_problem else evidence.model.horizon
    if beyond := [at for at in settings.times if at >= time.max() or at > horizon]:
        raise InputError(
            f"report.times has {beyond[0]:g}, but follow-up and the model's curves end at "
            f"{min(time.max(), horizon):g} {evidence.model.time_unit or 'in the unit of the table'}. "
            "Choose earlier times, and run `dsca-ray evaluate` with --set report.times=[...]."
        )
    limit = min(time.quantile(1 - _FOLLOWED_SHARE), horizon, np.nextafter(time.max(), 0))
    return sorted(set(settings.times)) or round_times(limit, evidence.model.time_unit, _MOST_TIMES)


def _risk_groups(evidence: Evidence) -> dict[str, Any]:
    patients = evidence.patients
    above = per_patient([fold.risk for fold in evidence.curves]).loc[patients.index] > evidence.model.cutoff
    groups = {"low": patients[~above], "high": patients[above]}
    ticks = [0.0, *round_times(patients["time"].max(), evidence.model.time_unit, _MOST_TICKS)]
    logrank, hazard_ratio = compare_groups(**groups)
    return {
        "cutoff": evidence.model.cutoff,
        "logrank": logrank,
        "hazard_ratio": hazard_ratio,
        "at_risk_times": ticks,
        "groups": {name: kaplan_meier(group, ticks) for name, group in groups.items() if len(group)},
    }


def _over_time(evidence: Evidence, times: list[float], bootstrap: Bootstrap) -> dict[str, Any]:
    if not times:
        return {"uno_c_index": not_estimable("nearly all follow-up times are zero") | {"until": None}, "auc": []}
    everyone = discrimination.outcomes(evidence.patients["time"], evidence.patients["event"])
    uno = discrimination.uno_c(evidence.ranked, everyone, times[-1], bootstrap)
    reason = "it needs an event by this time, and a patient followed past it"
    return {
        "uno_c_index": uno.described(_NO_PAIR) | {"until": times[-1]},
        "auc": [
            {"time": at} | discrimination.auc(evidence.ranked, everyone, at, bootstrap).described(reason)
            for at in times
        ],
    }


def _binned(evidence: Evidence, bootstrap: Bootstrap) -> dict[str, Any] | None:
    """The paper's C, on bin numbers. None where a risk is the mean of folds with different bins."""
    if evidence.clock_problem or evidence.ranked["fold"].nunique() != len(evidence.curves):
        return None
    binned = evidence.ranked.copy()
    for fold in evidence.curves:
        rows = binned["fold"] == fold.index
        bins = TimeBins(list(fold.curve_times[:-1]), fold.curve_times[-1])
        binned.loc[rows, "time"] = bins.index(binned.loc[rows, "time"])
    return _over_folds(discrimination.fold_harrell(binned, bootstrap))


def _probabilities(evidence: Evidence, times: list[float], bootstrap: Bootstrap) -> dict[str, Any]:
    patients = evidence.patients
    reason = evidence.clock_problem
    if not (times and (patients["event"] & (patients["time"] < times[-1])).any()):
        reason = reason or "no event occurs within the time that enough patients are followed"
    if reason:
        return {"brier": {"reason": reason}, "calibration": {"reason": reason}}

    def predicted(at: np.ndarray) -> np.ndarray:
        return per_patient([fold.at(at) for fold in evidence.curves]).loc[patients.index].to_numpy()

    counts = bootstrap.counts(patients.index)
    span = np.linspace(patients["time"].min(), times[-1], _BRIER_STEPS)
    shared = [
        pd.DataFrame(np.tile(accuracy.kaplan_meier_at(source, span), (len(ids), 1)), ids)
        for source, ids in evidence.baselines
    ]
    curve, model = accuracy.brier(patients, predicted(span), span, counts)
    null_curve, null = accuracy.brier(patients, per_patient(shared).loc[patients.index].to_numpy(), span, counts)

    at = times[len(times) // 2]
    survival, too_short = predicted(np.array([at]))[:, 0], "no patient of the group is followed that long"
    return {
        "brier": {
            "model": model.described(""),
            "no_covariates": null.described(""),
            "difference": (model - null).described(""),
            "curve": {"time": span.tolist(), "model": curve.tolist(), "no_covariates": null_curve.tolist()},
        },
        "calibration": {
            "time": at,
            "observed_to_predicted": accuracy.calibration_group(patients, survival, at, counts).ratio.described(
                too_short
            ),
            "groups": [
                {
                    "patients": one.patients,
                    "predicted": one.predicted.value,
                    "observed": one.observed.described(too_short),
                }
                for one in accuracy.calibration(patients, survival, at, counts)
            ],
        },
    }


def _comparisons(evidence: Evidence, network: Score, bootstrap: Bootstrap) -> dict[str, Any]:
    rows: dict[str, Any] = {}
    means = {}
    for name, risk in evidence.comparators.items():
        if isinstance(risk, str):
            rows[name] = {"reason": risk}
            continue
        folds = discrimination.fold_harrell(evidence.ranked.assign(risk=risk), bootstrap)
        means[name] = Score.mean(folds)
        rows[name] = {"c_index": _over_folds(folds), "model_minus_this": (network - means[name]).described(_NO_PAIR)}
    added = None
    if COMBINED in means:
        added = (means[COMBINED] - means[CLINICAL]).described(_NO_PAIR)
    elif COMBINED in rows:
        added = not_estimable(rows[COMBINED]["reason"])
    return {"comparators": rows, "added_by_slides": added}


def _adjusted(evidence: Evidence) -> list[dict[str, Any]]:
    """One Cox model of the risk and the covariates, stratified by fold. It describes; it predicts nothing."""
    rows = evidence.ranked
    covariates = evidence.covariates.loc[rows["patient_id"]]
    if not (terms := fit_terms(covariates)) or not rows["event"].any():
        return []
    by_fold = rows.groupby("fold")["risk"]
    risk = ((rows["risk"] - by_fold.transform("mean")) / by_fold.transform("std")).fillna(0)
    names = [("Risk from the slides", "per standard deviation")]
    names += [(term.column, _contrast(term, terms, covariates[term.column])) for term in terms]
    ratios = hazard_ratios(rows, np.column_stack([risk, design(terms, covariates)]), rows["fold"].to_numpy())
    return [{"term": term, "contrast": contrast} | ratio for (term, contrast), ratio in zip(names, ratios, strict=True)]


def _contrast(term: Term, terms: list[Term], cells: pd.Series) -> str:
    if term.level is None:
        return f"per standard deviation ({term.scale:.3g})"
    others = cells[~cells.isin([one.level for one in terms if one.column == term.column])].value_counts().index
    return f"{term.level} against {others[0]}" + (" and rare levels" if len(others) > 1 else "")
