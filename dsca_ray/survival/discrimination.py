"""How well risks order patients. Risks meet only within their fold, and a score is the mean over folds.

Values come from scikit-survival. Its functions are too slow to call for every resample, so the draws come from
`weighted_c`, with the censoring weights held at their estimate. Tables have `patient_id`, `fold`, `time`, `event`
and `risk`.
"""

import numpy as np
import pandas as pd
from sksurv.metrics import concordance_index_censored, concordance_index_ipcw, cumulative_dynamic_auc
from sksurv.nonparametric import CensoringDistributionEstimator

from dsca_ray.survival.bootstrap import Bootstrap, Score
from dsca_ray.survival.concordance import harrell_c, weighted_c


def outcomes(time: pd.Series, event: pd.Series) -> np.ndarray:
    """Times and events as scikit-survival takes them."""
    return np.rec.fromarrays([event, time], dtype=[("event", bool), ("time", float)]).view(np.ndarray)


def fold_harrell(table: pd.DataFrame, bootstrap: Bootstrap) -> list[Score]:
    scores = bootstrap.fold_c(table)
    for index, (_, fold) in enumerate(table.groupby("fold")):
        if not np.isnan(scores[index].value):
            value = concordance_index_censored(fold["event"], fold["time"], fold["risk"])[0]
            scores[index] = Score(float(value), scores[index].draws)
    return scores


def uno_c(table: pd.DataFrame, everyone: np.ndarray, horizon: float, bootstrap: Bootstrap) -> Score:
    """Uno's C for events before `horizon`, which must lie within the follow-up of `everyone` (see `outcomes`)."""
    scores = []
    for _, fold in table.groupby("fold"):
        time, risk, early = fold["time"], fold["risk"], fold["event"] & (fold["time"] < horizon)
        if harrell_c(time, early, risk) is None:
            scores.append(bootstrap.missing())
            continue
        value = concordance_index_ipcw(everyone, outcomes(time, early), risk, tau=horizon)[0]
        weights = CensoringDistributionEstimator().fit(everyone).predict_ipcw(outcomes(time, early))
        scores.append(Score(value, weighted_c(time, early, risk, bootstrap.counts(fold["patient_id"]), weights**2)))
    return Score.mean(scores)


def auc(table: pd.DataFrame, everyone: np.ndarray, at: float, bootstrap: Bootstrap) -> Score:
    """The cumulative/dynamic AUC: patients with an event by `at` against those still free of it."""
    scores = []
    for _, fold in table.groupby("fold"):
        time, risk = fold["time"], fold["risk"]
        cases, controls = fold["event"] & (time <= at), time > at
        if not (cases.any() and controls.any()):
            scores.append(bootstrap.missing())
            continue
        # Later events play no part, and the censoring curve may be zero at theirs.
        value = cumulative_dynamic_auc(everyone, outcomes(time, cases), risk, [at])[1]
        weights = CensoringDistributionEstimator().fit(everyone).predict_ipcw(outcomes(time, cases))
        known = (cases | controls).to_numpy()
        counts = bootstrap.counts(fold["patient_id"][known])
        scores.append(Score(value, weighted_c(controls[known], cases[known], risk[known], counts, weights[known])))
    return Score.mean(scores)
