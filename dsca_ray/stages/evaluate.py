"""A finished run to its predictions, metrics, plots, report and portable model."""

import numpy as np
import pandas as pd

from dsca_ray import storage
from dsca_ray.config.load import ConfigSource, load_config
from dsca_ray.config.study import Config
from dsca_ray.errors import InputError
from dsca_ray.report.analysis import Evidence, analyse
from dsca_ray.report.comparisons import comparator_risks
from dsca_ray.report.description import describe_cohort, describe_fold
from dsca_ray.report.methods import study_methods
from dsca_ray.report.page import Evaluation, write_report
from dsca_ray.runs.export import export_model
from dsca_ray.runs.folder import RunFolder
from dsca_ray.runs.latest import latest
from dsca_ray.runs.mean_tokens import kept_mean_tokens
from dsca_ray.runs.predictions import curve_columns, stored_curves
from dsca_ray.spreadsheet import write_csv
from dsca_ray.training.job import FoldFolder


def evaluate(run: storage.Location | None = None, *, config: ConfigSource = None) -> Evaluation:
    """Evaluate `run`: by default the config's `out`, or else the latest run. Only `report` settings can be changed."""
    given = load_config(config, out=run)
    folder = RunFolder(given.out or latest())
    info, trained, cohort, folds = folder.info(), folder.config(), folder.cohort(), folder.folds()
    folds.sort(key=lambda fold: fold.index)
    tested = [stored_curves(folder, fold.index, "test") for fold in folds]
    notes = []
    try:
        means = kept_mean_tokens(folder)
    except InputError as error:
        means = None
        notes.append(f"{error} Until they are back, there is no ridge Cox model and no check for unusual tokens.")
    model = export_model(folder, tested, means)

    rows = pd.concat([pd.DataFrame({"fold": fold.index, "risk": fold.risk}) for fold in tested])
    ranked = rows.join(cohort.patients).reset_index()[["patient_id", "fold", "time", "event", "risk"]]
    curves = pd.concat([fold.at(model.info.times) for fold in tested], ignore_index=True)
    table = ranked.astype({"event": int}).join(curve_columns(curves, model.info.times, cohort.time_unit))
    write_csv(folder.file("predictions.csv"), table)

    patients = cohort.patients.loc[rows.index.sort_values()]
    if untested := len(cohort.patients) - len(patients):
        notes.append(f"{untested:,} patients are in no test fold; the figures rest on the other {len(patients):,}.")
    sites = patients[["site"]] if "site" in patients and patients["site"].nunique() > 1 else None
    risks = comparator_risks(model, tested, means, cohort.covariates, sites)
    evidence = Evidence(
        model=model.info,
        patients=patients,
        covariates=cohort.covariates,
        ranked=ranked,
        curves=tested,
        baselines=[
            (cohort.patients.loc[[*fold.train, *fold.val]], pd.Index(fold.test, name="patient_id")) for fold in folds
        ],
        comparators={name: own if isinstance(own, str) else np.concatenate(own) for name, own in risks.items()},
    )
    metrics = {
        "model": trained.model.name,
        "design": f"{len(folds)}-fold cross-validation" if len(folds) > 1 else "held-out test set",
        **analyse(evidence, _with_changes(trained, given).report, info.seed),
        "notes": notes,
        "cohort": describe_cohort(cohort),
        "training": [describe_fold(cohort, fold, FoldFolder(folder.fold_path(fold.index)).result()) for fold in folds],
        "versions": info.versions,
    }
    searched = storage.exists(folder.file("search.csv"))
    return write_report(folder.path, metrics | {"methods": study_methods(metrics, model.info, trained, searched)})


def _with_changes(trained: Config, given: Config) -> Config:
    return load_config(trained, {"report": given.report.model_dump(exclude_unset=True)})
