"""Macenko stain normalisation (Macenko et al., ISBI 2009), as one 3 × 3 map of optical densities per slide."""

from dataclasses import dataclass

import cv2
import numpy as np

from dsca_ray.slides.geometry import Pixels

# The target in common use since the method's MATLAB implementation: columns are haematoxylin and eosin.
REFERENCE_STAINS = np.array([[0.5626, 0.2159], [0.7201, 0.8012], [0.4062, 0.5581]])
REFERENCE_STRENGTHS = np.array([1.9705, 1.0308])
_LIGHT = 240.0
_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / np.float32(_LIGHT))

_LEAST_DENSITY = 0.3
_LEAST_PIXELS = 2000
_LEAST_ANGLE = np.radians(6)
_MAX_GAIN = 4.0
_ROWS_AT_ONCE = 32  # the float32 steps then stay in the processor's cache


@dataclass(frozen=True)
class StainMap:
    matrix: np.ndarray  # optical density on the slide to optical density in the reference

    def apply(self, pixels: Pixels) -> Pixels:
        exponent = np.column_stack([-self.matrix, np.full(3, np.log(_LIGHT))]).astype(np.float32)
        out = np.empty(pixels.shape, np.uint8)
        for top in range(0, len(pixels), _ROWS_AT_ONCE):
            rows = slice(top, top + _ROWS_AT_ONCE)
            logarithm = cv2.transform(cv2.LUT(pixels[rows], _DENSITY), exponent)
            # Capped just above white: a huge value would overflow on its way to a byte, and come out black.
            cv2.threshold(logarithm, 6.0, 0, cv2.THRESH_TRUNC, dst=logarithm)
            cv2.convertScaleAbs(cv2.exp(logarithm, dst=logarithm), dst=out[rows])
        return out


def fit_macenko(sample: np.ndarray) -> StainMap | None:
    """The map for a slide, from uint8 [n, 3] pixels of its tissue; None if they do not show two stains."""
    density = _DENSITY[sample].astype(np.float64)
    # By the strongest channel: asking it of all three would discard pure eosin, which absorbs hardly any red.
    stained = density[density.max(axis=1) > _LEAST_DENSITY]
    if len(stained) < _LEAST_PIXELS:
        return None
    # Second moments rather than the covariance: the plane of two stains passes through zero density.
    plane = np.linalg.eigh(stained.T @ stained)[1][:, [2, 1]]
    plane *= np.sign(plane[0]) + (plane[0] == 0)
    along, across = (stained @ plane).T
    extremes = np.percentile(np.arctan2(across, along), [1, 99])
    if extremes[1] - extremes[0] < _LEAST_ANGLE:
        return None
    stains = plane @ np.stack([np.cos(extremes), np.sin(extremes)])
    unmix = np.linalg.pinv(stains[:, np.argsort(-stains[0])])  # haematoxylin absorbs more red than eosin does
    strengths = np.percentile(stained @ unmix.T, 99, axis=0)
    gains = REFERENCE_STRENGTHS / np.maximum(strengths, REFERENCE_STRENGTHS / _MAX_GAIN)
    return StainMap(REFERENCE_STAINS * gains @ unmix)
