from dataclasses import dataclass

import pandas as pd

from dsca_ray import storage
from dsca_ray.config.load import ConfigSource, load_config, to_yaml
from dsca_ray.config.study import Config
from dsca_ray.distributed.tune import tune_on_ray
from dsca_ray.errors import InputError
from dsca_ray.lease import lease
from dsca_ray.runs.claim import claimed
from dsca_ray.runs.folder import RunFolder
from dsca_ray.runs.latest import remember
from dsca_ray.runs.study import Study, cohort_with_tokens
from dsca_ray.spreadsheet import write_csv
from dsca_ray.stages.evaluate import evaluate
from dsca_ray.stages.extract import extract
from dsca_ray.stages.outputs import with_tokens
from dsca_ray.stages.preflight import preflight
from dsca_ray.tokens.folder import SlideStatus, TokenFolder
from dsca_ray.training.job import FoldFolder
from dsca_ray.tuning.comparison import Comparison
from dsca_ray.tuning.search import Search
from dsca_ray.tuning.table import as_text, tabulate, write_table
from dsca_ray.tuning.variants import variants_of


@dataclass(frozen=True)
class Tuning:
    path: str
    table: pd.DataFrame  # a row per variant of a comparison, or per candidate of a search
    text: str
    failed: list[SlideStatus]  # slides, if any had to be extracted

    def summary(self) -> str:
        return f"{self.text}\nResults: {self.path}"


def tune(config: ConfigSource = None) -> Tuning:
    """Run the config's comparison or search, extracting first if it names slides."""
    settings = with_tokens(load_config(config))
    if not settings.tune.wanted:
        raise InputError("The config has nothing to tune. Add tune.variants, tune.grid or tune.search.")
    preflight(settings)
    rows = [settings] if settings.tune.search else [variant.config for variant in variants_of(settings)]
    by_tokens = {row.path("tokens"): row for row in rows}
    slides = [slide for row in by_tokens.values() if row.slides for slide in extract(config=row).slides]
    cohort, folds = cohort_with_tokens(settings, [TokenFolder(path) for path in by_tokens], slides or None)
    studies = {path: Study.of(row, cohort, folds) for path, row in by_tokens.items()}
    out = storage.join(settings.path("out"), "tune", settings.tune.name)
    table, text = (_search if settings.tune.search else _compare)(settings, studies, out)
    return Tuning(out, table, text, [slide for slide in slides if slide.status == "failed"])


def _trials_folder(config: Config) -> str:
    return storage.join(config.path("out"), "trials")


def _compare(config: Config, studies: dict[str, Study], out: str) -> tuple[pd.DataFrame, str]:
    rows = {one.name: studies[one.config.path("tokens")].with_config(one.config) for one in variants_of(config)}
    with lease(_trials_folder(config)):
        plan = Comparison(rows, _trials_folder(config))
        plan.describe_runs()
        if not plan.done:
            tune_on_ray(plan, next(iter(rows.values())).bags.first_table, _trials_folder(config), config.resources)
        if plan.errors:
            raise plan.errors[0]
        table = tabulate(plan)
        write_table(table, out)
        storage.write_text(storage.join(out, "comparison.yaml"), to_yaml(config))
    return table, as_text(table)


def _search(config: Config, studies: dict[str, Study], out: str) -> tuple[pd.DataFrame, str]:
    """The folds' winners together make an ordinary run, with its report and its model."""
    study, run = studies[config.path("tokens")], RunFolder(out)
    plan = Search(study, _trials_folder(config))
    with lease(_trials_folder(config)), claimed(run, study, study.key(config.tune)):
        tune_on_ray(plan, study.bags.first_table, _trials_folder(config), config.resources)
        for search in plan.by_fold:
            won, kept = FoldFolder(search.winner().trial.jobs[0].out), FoldFolder(run.fold_path(search.fold.index))
            for file in ("model_path", "predictions_path", "result_path"):
                storage.write_bytes(getattr(kept, file), storage.read_bytes(getattr(won, file)))
        table = plan.table()
        write_csv(run.file("search.csv"), table)
        remember(run.path)
        winners = table[table["winner"]].drop(columns=["winner", "status"]).to_string(index=False, float_format="%.4g")
        return table, f"Each fold's winner, chosen on its validation patients:\n{winners}\n{evaluate(out).summary()}"
