import json

import pandas as pd
import pytest
import ray
import yaml

import dsca_ray as product
from dsca_ray.config.resources import ResourceSettings
from dsca_ray.distributed.runtime import ray_session
from tests.support.cohorts import token_cohort
from tests.support.commands import dsca_ray


@pytest.fixture
def study(tmp_path):
    token_cohort(tmp_path)
    paths = {"tokens": str(tmp_path / "tokens"), "labels": str(tmp_path / "labels.csv"), "out": str(tmp_path / "run")}
    return paths | {"splits.folds": 2, "train.epochs": 4}


def test_a_comparison_ends_in_its_tables_and_is_not_trained_twice(study, tmp_path):
    variants = {"=<b>x_1</b>": {"model.name": "attention-mil"}, "DSCA": {"model.width": 16}}
    config = tmp_path / "grid.yaml"
    config.write_text(yaml.safe_dump(study | {"tune": {"variants": variants, "seeds": [0, 1]}}))
    job = dsca_ray("tune", config)
    assert job.survivors() == []

    out = tmp_path / "run/tune/default"
    table = pd.read_csv(out / "comparison.csv")
    assert table["variant"].tolist() == ["'=<b>x_1</b>", "DSCA"]
    assert table["difference"][0] == pytest.approx(table["c_mean"][0] - table["c_mean"][1])
    by_seed = [product.evaluate(run).metrics["c_index"]["mean"] for run in tmp_path.glob("run/trials/dsca-seed*")]
    assert table["c_mean"][1] == pytest.approx(sum(by_seed) / 2)
    assert r"=\<b\>x\_1" in (out / "comparison.md").read_text()
    assert r"=$<$b$>$x\_1" in (out / "comparison.tex").read_text()
    assert job.stdout.startswith("Variant")

    again = dsca_ray("tune", config)
    assert (again.stdout, "Tuning" in again.stderr) == (job.stdout, False)


def test_a_search_prunes_and_leaves_no_worker(study, tmp_path):
    search = {"method": "grid", "wave": 1, "search": {"train.learning_rate": [3e-3, 1e-9]}}
    with ray_session(ResourceSettings()):
        result = product.tune(study | {"tune": search, "model.width": 16})
        assert {group["state"] for group in ray.util.placement_group_table().values()} == {"REMOVED"}
        assert ray.available_resources()["CPU"] == ray.cluster_resources()["CPU"]
    assert result.table["status"].tolist() == ["complete", "pruned"] * 2
    assert result.table["winner"].tolist() == [True, False] * 2
    assert len(json.loads((tmp_path / "run/tune/default/metrics.json").read_text())["c_index"]["folds"]) == 2


def test_a_search_that_cannot_go_on_says_why_and_frees_its_trainers(study, tmp_path):
    search = {"method": "grid", "wave": 1, "search": {"train.learning_rate": [3e-3, 1e-3]}}
    (blocked := tmp_path / "not a folder").touch()
    with ray_session(ResourceSettings()):
        with pytest.raises(product.InputError, match="not a folder"):
            product.tune(study | {"tune": search, "resources.cache_dir": str(blocked)})
        assert {group["state"] for group in ray.util.placement_group_table().values()} == {"REMOVED"}
