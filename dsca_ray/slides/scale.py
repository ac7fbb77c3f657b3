"""How large a slide's pixels are, and how many of them make a region."""

from collections.abc import Mapping
from typing import Literal

from dsca_ray.config.tiling import TilingSettings
from dsca_ray.errors import SlideError

MppSource = Literal["override", "header", "objective"]

SNAP_TOLERANCE = 0.02
PLAUSIBLE_MPP = (0.05, 20.0)
MAX_ENLARGEMENT = 1.25

_MPP_TIMES_OBJECTIVE = 10.0  # 0.5 µm/px at 20×, 0.25 at 40×
_KEYS = ("mpp-x", "mpp-y", "objective-power")
_REMEDY = "give the true value with --mpp or in a manifest's mpp column"


def resolve_mpp(path: str, properties: Mapping[str, str], override: float | None) -> tuple[float, MppSource]:
    """µm per level-0 pixel, and where the figure comes from. It is never guessed."""
    across, down, objective = (float(properties.get(f"openslide.{key}", 0)) for key in _KEYS)
    source: MppSource
    if override is not None:
        mpp, source = override, "override"
    elif across or down:
        mpp, source = across or down, "header"
        if down and abs(mpp / down - 1) > SNAP_TOLERANCE:
            raise SlideError(
                f"{path} says that its pixels are not square ({across:.4g} by {down:.4g} µm); "
                f"if the header is wrong, {_REMEDY}."
            )
    elif objective:
        mpp, source = _MPP_TIMES_OBJECTIVE / objective, "objective"
    else:
        raise SlideError(f"{path} states neither µm per pixel nor objective power; {_REMEDY}.")
    least, most = PLAUSIBLE_MPP
    if not least <= mpp <= most:
        raise SlideError(
            f"{path} has an implausible scale of {mpp:.4g} µm per pixel (from the {source}), "
            f"outside {least:g} to {most:g}; {_REMEDY}."
        )
    return mpp, source


def region_size(path: str, mpp: float, tiling: TilingSettings) -> int:
    """Side of a region in level-0 pixels. A scan within 2% of a whole multiple is taken as that multiple."""
    factor = tiling.high_mpp / mpp
    if factor * MAX_ENLARGEMENT < 1:
        raise SlideError(
            f"{path} was scanned at {mpp:.4g} µm per pixel, too coarse for patches at {tiling.high_mpp:g}; "
            "leave it out, or raise tiling.high_mpp for the whole cohort."
        )
    if abs(round(factor) / factor - 1) <= SNAP_TOLERANCE + 1e-9:
        factor = round(factor)
    # Whole level-0 pixels for each high patch, so that every patch has exact coordinates.
    return tiling.ratio * round(tiling.patch_px * factor)
