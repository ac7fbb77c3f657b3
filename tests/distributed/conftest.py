import pytest

from dsca_ray.demo.cohort import generate
from tests.support.cohorts import extract_without_ray


@pytest.fixture(scope="session")
def small_patches():
    """The demo's regions, in patches so small that the real encoder costs little."""
    return {"tiling.patch_px": 32, "tiling.high_mpp": 4.0}


@pytest.fixture(scope="session")
def slides(tmp_path_factory, small_patches):
    """A few synthetic patients' `slides` and `labels.csv`, and their `tokens` as extracted without Ray."""
    folder = tmp_path_factory.mktemp("cohort")
    generate(str(folder), patients=24)
    extract_without_ray(folder / "slides", folder / "tokens", small_patches)
    return folder
