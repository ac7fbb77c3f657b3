"""Regions as patches. Each region is read once, and both resolutions come from those pixels."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dsca_ray.slides.geometry import Box, resize
from dsca_ray.slides.reader import Slide
from dsca_ray.slides.survey import Survey


class RegionReader:
    """Fastest when regions are asked for in the survey's order; their pixels are the same in any order."""

    def __init__(self, slide: Slide, survey: Survey) -> None:
        self._slide, self._survey = slide, survey

    def read(self, origins: ArrayLike) -> NDArray[np.uint8]:
        """[n, 1 + λ², px, px, 3] for n origins (x, y): the low patch, then the high patches row by row."""
        survey = self._survey
        ratio, px = survey.tiling.ratio, survey.tiling.patch_px
        corners = np.reshape(origins, (-1, 2)).tolist()
        patches = np.empty((len(corners), 1 + ratio**2, px, px, 3), np.uint8)
        for out, (x, y) in zip(patches, corners, strict=True):
            region = self._slide.read(Box(x, y, survey.region_px, survey.region_px), ratio * px, ratio * px)
            if survey.stain:
                region = survey.stain.apply(region)
            out[0] = resize(region, px, px)
            out[1:].reshape(ratio, ratio, px, px, 3)[:] = region.reshape(ratio, px, ratio, px, 3).swapaxes(1, 2)
        return patches
