from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sksurv.metrics import concordance_index_censored

from dsca_ray.config.tiling import TilingSettings
from dsca_ray.demo.cohort import generate, simulate_patients
from dsca_ray.errors import InputError
from tests.slides.drawn import read_all


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return generate(str(tmp_path_factory.mktemp("demo")), patients=3, seed=2)


def test_both_traits_drive_survival_and_covariates_are_mild():
    table = simulate_patients(1000, 0)
    c = {name: concordance_index_censored(table.event > 0, table.time, table[name])[0] for name in table}
    assert 0.86 < c["risk"] < 0.92
    assert min(c["atypia"], c["disorder"]) > 0.72
    assert 0.5 < c["age"] < c["stage"] < 0.67


def test_labels_name_every_slide(cohort):
    labels = pd.read_csv(cohort.labels)
    assert list(labels) == ["slide_id", "patient_id", "time", "event", "age", "stage"]
    assert list(labels.slide_id) == sorted(path.stem for path in Path(cohort.slides).iterdir()) == list(cohort.planted)
    assert labels.patient_id.nunique() == 3 < len(labels)
    assert {one.mpp for one in cohort.planted.values()} == {0.25, 0.5}


def test_the_tumour_is_where_the_record_says(cohort):
    for slide_id, planted in cohort.planted.items():
        found, patches = read_all(f"{cohort.slides}/{slide_id}.svs", TilingSettings())
        assert set(planted.regions) < set(map(tuple, found.origins.tolist()))
        offsets = [np.array([column, row]) * planted.region_px // 4 for row, column in np.ndindex(4, 4)]
        in_nest = np.array([[tuple(origin + one) in planted.patches for one in offsets] for origin in found.origins])
        elsewhere = [tuple(origin) not in planted.regions for origin in found.origins]
        purple = (patches[:, 1:, ::4, ::4, 0] < 210).mean(axis=(2, 3))
        assert purple[in_nest].min() > purple[elsewhere].max()


def test_a_rerun_draws_only_what_is_missing_and_the_same(cohort):
    first, *others = sorted(Path(cohort.slides).iterdir())
    content, stamps = first.read_bytes(), [path.stat().st_mtime_ns for path in others]
    first.unlink()
    assert generate(str(Path(cohort.truth).parent), patients=3, seed=2) == cohort
    assert first.read_bytes() == content
    assert [path.stat().st_mtime_ns for path in others] == stamps


def test_other_data_is_never_overwritten(cohort, tmp_path):
    (tmp_path / "labels.csv").write_text("mine")
    for folder in (tmp_path, Path(cohort.truth).parent):
        with pytest.raises(InputError, match="Choose another folder"):
            generate(str(folder), patients=3, seed=7)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
