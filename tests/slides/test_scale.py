import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsca_ray.config.tiling import TilingSettings
from dsca_ray.errors import SlideError
from dsca_ray.slides.scale import region_size, resolve_mpp


def header(**values):
    return {f"openslide.{key.replace('_', '-')}": str(value) for key, value in values.items()}


@pytest.mark.parametrize(
    ("properties", "override", "expected"),
    [
        (header(mpp_x=0.2525, mpp_y=0.2526, objective_power=20), None, (0.2525, "header")),
        (header(objective_power=40), None, (0.25, "objective")),
        (header(mpp_x=0, mpp_y=0, objective_power=20), None, (0.5, "objective")),
        (header(mpp_x=352.8, mpp_y=352.8), 0.5, (0.5, "override")),
    ],
)
def test_override_beats_header_beats_objective(properties, override, expected):
    assert resolve_mpp("a.svs", properties, override) == expected


@pytest.mark.parametrize(
    ("properties", "override", "cause"),
    [
        ({}, None, "neither"),
        (header(mpp_x=0.027, objective_power=40), None, "implausible"),
        (header(mpp_x=352.8), None, "implausible"),
        (header(mpp_x=0.25), 40, "implausible"),
        (header(mpp_x=0.25), float("nan"), "implausible"),
        (header(mpp_x=0.25, mpp_y=0.5), None, "not square"),
    ],
)
def test_a_doubtful_scale_is_refused_with_the_remedy(properties, override, cause):
    with pytest.raises(SlideError, match=f"a.svs .*{cause}.*--mpp"):
        resolve_mpp("a.svs", properties, override)


@pytest.mark.parametrize(
    ("mpp", "pixels"), [(0.499, 1024), (0.51, 1024), (0.2525, 2048), (0.245, 2048), (0.2325, 2204), (0.55, 932)]
)
def test_snaps_only_within_two_percent(mpp, pixels):
    assert region_size("a.svs", mpp, TilingSettings()) == pixels


@given(st.floats(0.11, 0.6), st.sampled_from([2, 4, 8]))
def test_every_scanner_gives_the_same_field(mpp, ratio):
    pixels = region_size("a.svs", mpp, TilingSettings(ratio=ratio))
    assert pixels * mpp == pytest.approx(128 * ratio, rel=0.0201)
    assert pixels % ratio == 0


def test_a_coarse_scan_is_refused():
    with pytest.raises(SlideError, match=r"too coarse.*high_mpp"):
        region_size("a.svs", 1.0, TilingSettings())
