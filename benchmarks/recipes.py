"""Test-fold C of the default recipe, the paper's and a ridge Cox model, on cohorts with given splits.

    python -m benchmarks.recipes COHORTS [--device cuda] [--workers 16]

COHORTS holds a folder for each cohort, with features/<slide_id>.pt, labels.csv and splits.csv. `plain` is the default
recipe without its fast paths: in float32, one bag a pass.
"""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from dsca_ray.cohort.cohort import Fold
from dsca_ray.config.load import load_config
from dsca_ray.progress import say
from dsca_ray.runs.mean_tokens import mean_tokens
from dsca_ray.runs.study import Study, cohort_with_tokens
from dsca_ray.stages.features import import_features
from dsca_ray.survival.concordance import harrell_c
from dsca_ray.tokens.folder import TokenFolder
from dsca_ray.training.fold import train_fold
from dsca_ray.training.job import FoldFolder

CONFIGS = {
    "default": None,
    "plain": {"train.precision": "float32", "train.pack_regions": 1},
    "paper": Path(__file__).parent.parent / "configs" / "paper.yaml",
}


def load_study(cohort: Path, work: Path) -> Study:
    tokens = TokenFolder(str(work / cohort.name))
    import_features(cohort / "features", tokens.path)
    settings = {"splits.file": cohort / "splits.csv", "resources.cache_dir": str(work), "model.name": "dsca-low"}
    config = load_config(settings, labels=cohort / "labels.csv", tokens=tokens.path)
    return Study.of(config, *cohort_with_tokens(config, [tokens]))


def ridge_risks(study: Study, fold: Fold) -> np.ndarray:
    """The report's comparator, fitted on training and validation patients."""
    from dsca_ray.survival.comparators import TOKEN_PENALTY, fit_cox, fit_token_space

    means, known = mean_tokens(TokenFolder(study.config.path("tokens")), study.cohort.slides), [*fold.train, *fold.val]
    space = fit_token_space(means.loc[known].to_numpy(float))
    coefficients = fit_cox(
        space.scores(means.loc[known].to_numpy(float)), study.cohort.patients.loc[known], TOKEN_PENALTY
    )
    return space.scores(means.loc[list(fold.test)].to_numpy(float)) @ np.array(coefficients)


def score_fold(study: Study, fold: Fold, recipe: str, model: str, seed: int, device: str) -> dict[str, float | None]:
    torch.set_num_threads(1)
    started, epochs = time.process_time(), None
    if recipe == "ridge":
        risks = ridge_risks(study, fold)
    else:
        config = load_config(CONFIGS[recipe], {"model.name": model, "seed": seed})
        with tempfile.TemporaryDirectory() as out:
            epochs = train_fold(study.with_config(config).job(fold, out), torch.device(device)).best_epoch
            risks = FoldFolder(out).predictions().query("split == 'test'")["risk"].to_numpy()
    test = study.cohort.patients.loc[list(fold.test)]
    return {"c": harrell_c(test["time"], test["event"], risks), "best": epochs, "s": time.process_time() - started}


def summary(folds: pd.DataFrame) -> pd.DataFrame:
    by_seed = folds.pivot_table("c", ["recipe", "seed"], "cohort", sort=False).assign(mean=lambda t: t.mean(axis=1))
    table = by_seed.groupby("recipe", sort=False).mean()
    table["sd over seeds"] = by_seed["mean"].groupby("recipe").std()
    table["median best epoch"] = folds.astype({"best": float}).groupby("recipe")["best"].median()
    table["core-seconds a study"] = folds.groupby(["recipe", "cohort", "seed"])["s"].sum().groupby("recipe").mean()
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cohorts", type=Path)
    parser.add_argument("--recipes", nargs="+", choices=[*CONFIGS, "ridge"], default=[*CONFIGS, "ridge"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--model", default="dsca-low")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as work, ProcessPoolExecutor(arguments.workers, get_context("spawn")) as pool:
        cohorts = sorted(labels.parent for labels in arguments.cohorts.glob("*/labels.csv"))
        studies = {cohort.name: pool.submit(load_study, cohort, Path(work)) for cohort in cohorts}
        running = [
            (
                {"recipe": recipe, "cohort": name, "seed": seed, "fold": fold.index},
                pool.submit(score_fold, study.result(), fold, recipe, arguments.model, seed, arguments.device),
            )
            for recipe in arguments.recipes
            for seed in (arguments.seeds[:1] if recipe == "ridge" else arguments.seeds)
            for name, study in studies.items()
            for fold in study.result().folds
        ]
        rows = []
        for labels, scores in running:
            rows.append(labels | scores.result())
            say(str(rows[-1]))
    print(summary(pd.DataFrame(rows)).round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main()
