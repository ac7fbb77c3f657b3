"""Which pixels of a slide's overview are tissue."""

import numpy as np

from dsca_ray.slides.geometry import Pixels


def detect_tissue(overview: Pixels, mpp: float) -> np.ndarray:
    red, green, blue = overview.astype(np.int16).transpose(2, 0, 1)
    return (blue - green > 6) & (red - green > -12) & (blue > 60)
