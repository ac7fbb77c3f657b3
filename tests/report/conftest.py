import shutil

import pytest

from dsca_ray.stages.evaluate import evaluate
from tests.report.studies import AWKWARD_IDS, QUICK, trained_run, write_cohort


@pytest.fixture(scope="package")
def study(tmp_path_factory):
    """A folder with `tokens`, `labels.csv` and an evaluated `run`. Tests that change anything use `copied`."""
    path = write_cohort(tmp_path_factory.mktemp("study"), ids=AWKWARD_IDS)
    with open(path / "labels.csv", "a") as table:
        table.write("<script>lost</script>,<u>nobody</u>,100,1,50,I,hospital 0\n")
    trained_run(path / "run", path / "tokens", path / "labels.csv", QUICK | {"cohort.covariates": ["age", "stage"]})
    evaluate(path / "run")
    return path


@pytest.fixture
def copied(study, tmp_path):
    return shutil.copytree(study / "run", tmp_path / "run")


@pytest.fixture(scope="package")
def newcomers(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("newcomers"), 45, seed=1, prefix="q")


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing is most of an evaluation's time, and tests of numbers can do without it."""
    monkeypatch.setattr("dsca_ray.report.figures.rendered", lambda figure, kind: b"")
