import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsca_ray.config.tiling import TilingSettings
from dsca_ray.slides.stain import REFERENCE_STAINS, REFERENCE_STRENGTHS, StainMap, fit_macenko
from tests.slides.drawn import difference, field, read_all, svs


def stained(stains, amounts):
    return (240 * np.exp(-amounts @ (stains / np.linalg.norm(stains, axis=0)).T) - 1).round().clip(0).astype(np.uint8)


@pytest.mark.parametrize("strength", [(0.6, 0.9), (1.0, 1.5)])
def test_known_stains_are_mapped_to_the_reference(strength):
    random = np.random.default_rng(0)
    amounts = random.uniform(0.2, 1, (100, 200, 2)) * np.eye(3, 2, dtype=int)[random.integers(3, size=(100, 200))]
    amounts *= REFERENCE_STRENGTHS / np.percentile(amounts, 99, axis=(0, 1))
    scanned = stained(np.array([[0.65, 0.3], [0.7, 0.9], [0.29, 0.3]]), amounts * strength)
    normalised = fit_macenko(scanned.reshape(-1, 3)).apply(scanned)
    assert difference(normalised, stained(REFERENCE_STAINS, amounts)).mean() < 2


def test_two_stainings_of_one_section_come_together(tmp_path):
    darker = (243 * (field(1024, 1024) / 243) ** np.array([1.5, 1.3, 1.6])).clip(0, 255).astype(np.uint8)
    paths = svs(tmp_path / "a.svs", field(1024, 1024)), svs(tmp_path / "b.svs", darker)
    before, after = (
        difference(*(read_all(path, TilingSettings(stain=stain))[1] for path in paths)).mean()
        for stain in ("none", "macenko")
    )
    assert after < before / 4


@pytest.mark.parametrize("colour", [(243, 243, 243), (170, 90, 150), (0, 0, 0)])
def test_glass_or_one_stain_is_left_alone(colour):
    assert fit_macenko(np.full((5000, 3), colour, np.uint8)) is None


@given(st.integers(0, 1000), st.floats(0.1, 30))
def test_applying_follows_the_formula_and_saturates(seed, scale):
    random = np.random.default_rng(seed)
    matrix, pixels = random.normal(0, scale, (3, 3)), random.integers(0, 256, (40, 8, 3), np.uint8)
    expected = 240 * np.exp(np.minimum(np.log((pixels + 1.0) / 240) @ matrix.T, 1))
    assert np.abs(StainMap(matrix).apply(pixels) - expected.clip(0, 255)).max() < 0.6
