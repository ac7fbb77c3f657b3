"""Time `evaluate` and the bootstrap on synthetic runs of growing size: python -m benchmarks.evaluation"""

import tempfile
import time

import numpy as np
import pandas as pd

from dsca_ray.cohort.cohort import Cohort
from dsca_ray.cohort.exclusions import exclusion_table
from dsca_ray.cohort.splits import make_folds
from dsca_ray.config.load import load_config
from dsca_ray.runs.folder import RunFolder, RunInfo
from dsca_ray.stages.evaluate import evaluate
from dsca_ray.survival.bins import fit_bins
from dsca_ray.survival.bootstrap import compare
from dsca_ray.tokens.folder import TokenFolder
from dsca_ray.tokens.recipe import Recipe
from dsca_ray.tokens.table import TableInfo, Tokens, write_table
from dsca_ray.training.job import Epoch, FoldFolder, FoldResult

SIZES = (500, 2500, 10_000)
RECIPE = Recipe(encoder="synthetic", width=192, ratio=None, positions=False)


def synthetic_run(path: str, size: int) -> RunFolder:
    """Five folds with two covariates and 20 sites. The predictions are made up: no network is trained."""
    random, run = np.random.default_rng(0), RunFolder(path)
    ids, risk = pd.Index([f"p{index:05}" for index in range(size)], name="patient_id"), random.normal(size=size)
    death, last_seen = random.exponential(1500 * np.exp(-risk)), random.uniform(0, 4000, size)
    sites = random.integers(20, size=size).astype(str)
    patients = pd.DataFrame(
        {"time": np.minimum(death, last_seen).round(), "event": death < last_seen, "site": sites}, ids
    )
    covariates = pd.DataFrame({"age": random.normal(60, 10, size), "stage": random.choice(list("ABC"), size)}, ids)
    for patient, own in zip(ids, risk, strict=True):
        tokens = Tokens((random.normal(size=(20, RECIPE.width)) + own / 10).astype(np.float16))
        info = TableInfo(slide_id=patient, regions=20, recipe=RECIPE)
        write_table(TokenFolder(run.file("tokens")).table_path(patient), info, [tokens])

    config = load_config(tokens=run.file("tokens"))
    cohort = Cohort(patients, covariates, {one: (one,) for one in ids}, exclusion_table([]), "days", "", "")
    cohort, folds = make_folds(cohort, config.splits, 0)
    info = RunInfo(key="", started="", seed=0, versions={}, recipe=RECIPE, folds=[fold.index for fold in folds])
    run.describe(info, config, cohort, folds)
    for fold in folds:
        bins = fit_bins(patients.loc[list(fold.train), ["time", "event"]].itertuples(index=False), 4)
        own = risk[ids.get_indexer([*fold.train, *fold.val, *fold.test])]
        folder, splits = (
            FoldFolder(run.fold_path(fold.index)),
            {"train": fold.train, "val": fold.val, "test": fold.test},
        )
        folder.write_predictions(splits, np.exp(-np.outer(np.exp(own), bins.curve_times) / 1500))
        folder.write_result(FoldResult(bins.edges, bins.curve_times, 1, 1, 0.7, False, [Epoch(1, 1, 1, 0.7, 0, 0)]))
    return run


def main() -> None:
    rows = []
    for size in SIZES:
        with tempfile.TemporaryDirectory() as path:
            run, started = synthetic_run(path, size), time.process_time()
            evaluate(run.path)
            whole = time.process_time() - started
            table, started = pd.read_csv(run.file("predictions.csv")), time.process_time()
            compare({"model": [table]}, "model")
            rows.append((size, whole, time.process_time() - started))
    columns = ["patients", "evaluate (CPU s)", "1,000 resamples of C (CPU s)"]
    print(pd.DataFrame(rows, columns=columns).to_string(index=False, float_format="%.2f"))


if __name__ == "__main__":
    main()
