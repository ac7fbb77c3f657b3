import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsca_ray.slides.geometry import Box, resize
from dsca_ray.slides.survey import kept_cells, tissue_shares
from dsca_ray.slides.tissue import detect_tissue
from tests.slides.drawn import field

TISSUE = np.s_[60:260, 60:260]
PENS = {
    "green": (40, 150, 120),
    "blue": (40, 80, 190),
    "red": (215, 35, 60),
    "black": (35, 35, 38),
    "grey": (140, 140, 142),
    "yellow": (240, 225, 70),
    "orange": (245, 140, 40),
    "brown": (140, 90, 55),
    "purple": (130, 60, 165),
    "pink": (240, 110, 180),
}


def overview(strength=1.0, glass=(243, 242, 244)):
    """3 mm of tissue on 7 mm of glass, at 16 µm/px."""
    light = np.ones((440, 440, 3))
    light[TISSUE] = (np.tile(resize(field(1600, 1600), 50, 50), (4, 4, 1)) / 244) ** strength
    return (light * glass + np.random.default_rng(0).normal(0, 0.5, light.shape)).clip(0, 255).astype(np.uint8)


def assert_only_tissue(found):
    assert found[TISSUE].mean() > 0.95
    assert found.sum() - found[TISSUE].sum() < 200


@pytest.mark.parametrize("glass", [(243, 242, 244), (255, 255, 255), (232, 222, 230), (215, 215, 210)])
@pytest.mark.parametrize("strength", [0.2, 1, 2])
def test_faint_and_dark_tissue_on_any_glass(strength, glass):
    assert_only_tissue(detect_tissue(overview(strength, glass), 16))


@pytest.mark.parametrize("pen", PENS)
def test_pen_of_any_colour_is_rejected(pen):
    stroke = cv2.ellipse(np.zeros((440, 440), np.float32), (200, 200), (170, 170), 0, -20, 110, 1, 36)
    absorbed = (np.array(PENS[pen]) / 244) ** cv2.GaussianBlur(stroke, (0, 0), 1.5)[..., None]
    assert_only_tissue(detect_tissue((overview() * absorbed).clip(0, 255).astype(np.uint8), 16))


def test_black_borders_coverslip_edges_and_unscanned_white_are_rejected():
    image = overview(glass=(238, 230, 236))
    image[:30], image[400:], image[:, 380:] = 0, (12, 8, 14), 255
    image[:, 300:304], image[320:345] = (120, 118, 122), image[320:345] * np.linspace(0.5, 1, 25)[:, None, None]
    assert_only_tissue(detect_tissue(image, 16))


def test_a_small_fragment_is_kept_and_dust_is_not():
    image = overview()
    image[350:360, 350:360], image[400, 100:102] = image[100:110, 100:110], (150, 90, 160)
    found = detect_tissue(image, 16)
    assert found[350:360, 350:360].mean() > 0.9
    assert not found[390:410, 90:110].any()


def thumbnail(data, name):
    return cv2.imread(str(data / "thumbnails" / name), cv2.IMREAD_COLOR_RGB)


@pytest.mark.parametrize("mpp", [16, 25, 35])  # the thumbnails do not state their scale
@pytest.mark.parametrize(("colour", "tissue"), [("green", np.s_[250:380, 450:650]), ("red", np.s_[250:650, 280:700])])
def test_histoqc_pen_is_rejected_and_its_tissue_kept(data, colour, tissue, mpp):
    found = detect_tissue(thumbnail(data, f"histoqc_pen_{colour}.png"), mpp)
    pen = thumbnail(data, f"histoqc_pen_{colour}_mask.png")[..., 0] > 0
    assert found[pen].mean() <= 0.05
    assert found[tissue].mean() > 0.95


@pytest.mark.parametrize(
    ("name", "tissue", "glass"),
    [
        ("deron_21-rgb.png", np.s_[270:345, 90:390], np.s_[:80]),
        ("deron_purple-slide.png", np.s_[150:240, 250:445], np.s_[320:]),
    ],
)
def test_real_faint_and_purple_tissue_is_kept(data, name, tissue, glass):
    found = detect_tissue(thumbnail(data, name), 35)
    assert found[tissue].mean() > 0.95
    assert not found[glass].any()


@given(st.integers(1, 12), st.integers(1, 12), st.integers(1, 5), st.integers(1, 20))
def test_tissue_shares_equal_a_count_at_full_resolution(rows, columns, scale, region_px):
    mask = np.random.default_rng(0).random((rows, columns)) > 0.5
    full = mask.repeat(scale, 0).repeat(scale, 1)
    full = np.pad(full, [(0, -length % region_px) for length in full.shape])
    counted = full.reshape(-1, region_px, full.shape[1] // region_px, region_px).mean(axis=(1, 3))
    assert tissue_shares(mask, Box(7, 3, columns * scale, rows * scale), region_px) == pytest.approx(counted, abs=1e-9)


def test_a_fragment_that_the_grid_cuts_in_four_keeps_one_region():
    mask = np.zeros((64, 64), bool)
    mask[26:40, 26:40] = True
    assert kept_cells(mask, Box(0, 0, 2048, 2048), 1024, 0.1).tolist() == [[False, False], [False, True]]
    assert not kept_cells(mask, Box(0, 0, 2048, 2048), 1024, 0.2).any()
