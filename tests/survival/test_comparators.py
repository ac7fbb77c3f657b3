import numpy as np
import pandas as pd
import pytest
import torch

from dsca_ray.survival.comparators import TOKEN_PENALTY, fit_cox, fit_table, fit_terms, fit_token_space
from dsca_ray.survival.concordance import harrell_c
from dsca_ray.survival.fitted_comparators import design


def test_ridge_cox_gets_the_reference_figure_on_a_real_cohort(data):
    folder = data / "cohorts" / "lihc"
    labels, splits = pd.read_csv(folder / "labels.csv"), pd.read_csv(folder / "splits.csv")
    means = {
        patient: torch.cat([torch.load(folder / "features" / f"{one}.pt", weights_only=True) for one in slides]).mean(0)
        for patient, slides in labels.groupby("patient_id")["slide_id"]
    }
    tokens = pd.DataFrame({patient: mean.numpy() for patient, mean in means.items()}, dtype=float).T
    patients = labels.groupby("patient_id").first().astype({"event": bool})
    folds = []
    for _, rows in splits.groupby("fold"):
        known, test = rows.patient_id[rows.split != "test"], rows.patient_id[rows.split == "test"]
        space = fit_token_space(tokens.loc[known].values)
        coefficients = fit_cox(space.scores(tokens.loc[known].values), patients.loc[known], TOKEN_PENALTY)
        risk = space.scores(tokens.loc[test].values) @ coefficients
        folds.append(harrell_c(patients.time[test], patients.event[test], risk))
    assert np.mean(folds) == pytest.approx(0.671, abs=0.001)


def test_gaps_and_scales_come_from_the_training_patients():
    training = pd.DataFrame({"age": [40, 50, 60, 90, np.nan] * 2, "stage": ["I", "I", "I", "II", "II"] * 2, "all": 1.0})
    new = pd.DataFrame({"age": [np.nan, 60], "stage": [None, "II"], "all": [5.0, 7]})
    assert design(fit_terms(training), new) == pytest.approx(np.array([[-5 / np.sqrt(350), 0.4], [0, 1]]))


def test_no_model_without_events_or_without_variation():
    patients = pd.DataFrame({"time": [1.0, 2, 3, 4], "event": True})
    assert fit_table(pd.DataFrame({"age": [5.0] * 4}), patients) is None
    assert fit_table(pd.DataFrame({"age": [1.0, 2, 3, 4]}), patients.assign(event=False)) is None
    assert fit_table(pd.DataFrame({"age": [1.0, 2, 3, 4]}), patients).coefficients[0] < 0


def test_distance_is_finite_with_dead_features_and_fewer_patients_than_features():
    tokens = np.random.default_rng(0).normal(size=(12, 100)) * (np.arange(100) % 2)
    space = fit_token_space(tokens[:10])
    near, far = space.distance(tokens[10:]), space.distance(tokens[10:] + 3)
    assert np.isfinite(far).all()
    assert near.max() < far.min()
