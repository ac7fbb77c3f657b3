import pytest

import dsca_ray
from dsca_ray.errors import InputError
from tests.support.cohorts import token_cohort


def test_a_users_own_files_are_not_overwritten(tmp_path):
    token_cohort(tmp_path)
    (tmp_path / "splits.csv").write_text("mine")
    with pytest.raises(InputError, match=r"would overwrite its splits\.csv"):
        dsca_ray.train(tmp_path / "tokens", tmp_path / "labels.csv", tmp_path)
    assert (tmp_path / "splits.csv").read_text() == "mine"


def test_results_never_go_into_a_jobs_temporary_copy(tmp_path, monkeypatch):
    copy = tmp_path / "session/runtime_resources/working_dir_files/_ray_pkg_1"
    copy.mkdir(parents=True)
    monkeypatch.chdir(copy)
    with pytest.raises(InputError, match="temporary copy"):
        dsca_ray.run({"slides": "s", "labels": "l.csv", "out": "runs/study"})
