import pytest

from dsca_ray.config.load import load_config
from dsca_ray.demo.cohort import generate
from dsca_ray.extraction.local import extract_here
from dsca_ray.slides.discovery import find_slides
from dsca_ray.tokens.folder import TokenFolder


@pytest.fixture(scope="session")
def small_patches():
    """The demo's regions, in patches so small that the real encoder costs little."""
    return {"tiling.patch_px": 32, "tiling.high_mpp": 4.0}


@pytest.fixture(scope="session")
def slides(tmp_path_factory, small_patches):
    """A few synthetic patients' `slides` and `labels.csv`, and their `tokens` as extracted without Ray."""
    folder = tmp_path_factory.mktemp("cohort")
    generate(str(folder), patients=24)
    extract_here(find_slides(str(folder / "slides")), TokenFolder(str(folder / "tokens")), load_config(small_patches))
    return folder
