"""A plane is a slide at one resolution. OpenSlide gives one for every level of every format."""

from typing import Protocol

import cv2
import numpy as np
import openslide

from dsca_ray.errors import SlideError
from dsca_ray.slides.geometry import BACKGROUND, Box, Pixels


class Plane(Protocol):
    downsample: float  # level-0 pixels along one side of a pixel
    extent: Box

    def fill(self, box: Box, out: Pixels) -> None:
        """Write the pixels of `box`, which lies within the extent, to `out`."""


def damaged(path: str, cause: object) -> SlideError:
    detail = " ".join(str(cause).split()).rstrip(".")
    return SlideError(f"{path} is damaged ({detail}); copy, download or scan it again.")


class OpenSlidePlane:
    def __init__(self, path: str, slide: openslide.OpenSlide, level: int) -> None:
        self._path, self._slide, self.level = path, slide, level
        self.extent = Box(0, 0, *slide.level_dimensions[level])
        self._reported = slide.level_downsamples[level]
        # OpenSlide derives 3.999 or 4.0001 from level sizes that the scanner rounded; the pixels are 4 apart.
        whole = round(self._reported)
        sizes = zip(slide.dimensions, slide.level_dimensions[level], strict=True)
        self.downsample = float(whole) if all(abs(full / whole - own) <= 1 for full, own in sizes) else self._reported

    def fill(self, box: Box, out: Pixels) -> None:
        corner = round(box.x * self._reported), round(box.y * self._reported)
        try:
            rgba = np.asarray(self._slide.read_region(corner, self.level, (box.width, box.height)))
        except openslide.OpenSlideError as error:
            raise damaged(self._path, error) from error
        rgb, alpha = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), cv2.extractChannel(rgba, 3)
        if alpha.min() < 255:
            rgb = BACKGROUND - cv2.multiply(BACKGROUND - rgb, cv2.merge([alpha] * 3), scale=1 / 255)
        out[:] = rgb
