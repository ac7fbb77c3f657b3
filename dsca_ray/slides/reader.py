"""An open slide: its scale, its bounds, and any rectangle of it at any size.

Only the pyramid is read. Labels and macro images, which can identify a patient, are never touched.
"""

import os
from contextlib import ExitStack
from itertools import pairwise, product
from typing import Self

import numpy as np
import openslide

from dsca_ray.errors import SlideError
from dsca_ray.slides.geometry import BACKGROUND, Box, Pixels, resize
from dsca_ray.slides.planes import OpenSlidePlane, Plane, damaged
from dsca_ray.slides.scale import SNAP_TOLERANCE, resolve_mpp
from dsca_ray.slides.tiff import DIRECT_VENDORS, direct_planes

MAX_GIGAPIXELS = 200

_BLOCK_PX = 2304  # the most that is held at once, along each side; a 40× region at 0.225 µm/px just fits


class Slide:
    """Made by `open_slide`. Coordinates are level-0 pixels, as OpenSlide counts them. For one thread at a time."""

    def __init__(self, path: str, mpp: float | None, direct: bool) -> None:
        self.path = path
        with ExitStack() as opened:
            slide = opened.enter_context(_open(path))
            self.vendor = slide.properties.get("openslide.vendor", "")
            self.size: tuple[int, int] = slide.dimensions  # width, height
            self.bounds = _bounds(path, slide)  # the scanned area
            self.mpp, self.mpp_source = resolve_mpp(path, slide.properties, mpp)
            levels = [OpenSlidePlane(path, slide, level) for level in range(slide.level_count)]
            self._planes: list[Plane] = []
            if direct and self.vendor in DIRECT_VENDORS:
                self._planes += direct_planes(path, opened.enter_context(open(path, "rb")).fileno(), levels)[::-1]
            self._planes += levels
            self._opened = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._planes = []
        self._opened.close()

    def thumbnail(self, max_px: int) -> Pixels:
        """All of `bounds` as a uint8 RGB array, with no side over `max_px`."""
        return self.read(self.bounds, *self.bounds.fitted(max_px))

    def read(self, box: Box, width: int, height: int) -> Pixels:
        """`box` as a uint8 RGB array of this size. What is transparent or out of bounds is white."""
        plane = self._plane_for(box.width / width)
        source = box.shrunk(plane.downsample)
        if max(source.width, source.height) <= _BLOCK_PX:
            return resize(self._pixels(plane, source), width, height)
        out = np.empty((height, width, 3), np.uint8)
        for (top, bottom, y, tall), (left, right, x, wide) in product(
            _spans(height, source.y, source.height), _spans(width, source.x, source.width)
        ):
            out[top:bottom, left:right] = resize(self._pixels(plane, Box(x, y, wide, tall)), right - left, bottom - top)
        return out

    def _plane_for(self, downsample: float) -> Plane:
        """The coarsest plane that is fine enough; among equals, the first, which is the cheapest to decode."""
        fine_enough = max(downsample * (1 + SNAP_TOLERANCE), 1)
        return max((one for one in self._planes if one.downsample <= fine_enough), key=lambda one: one.downsample)

    def _pixels(self, plane: Plane, box: Box) -> Pixels:
        pixels = np.empty((box.height, box.width, 3), np.uint8)
        scanned = box.overlap(self.bounds.shrunk(plane.downsample)).overlap(plane.extent)
        if scanned != box:
            pixels.fill(BACKGROUND)
        if not scanned.is_empty:
            plane.fill(scanned, pixels[scanned.within(box)])
        return pixels


def open_slide(path: str, mpp: float | None = None, *, direct: bool = True) -> Slide:
    """Open a local slide. `mpp` overrides its header; with `direct=False`, OpenSlide decodes every pixel."""
    return Slide(os.fspath(path), mpp, direct)


def _spans(size: int, start: int, length: int) -> list[tuple[int, int, int, int]]:
    """Cut one axis into blocks: where each begins and ends in the output, and its start and length in the source."""
    most = max(_BLOCK_PX * size // length, 1)
    step = 1 << (most.bit_length() - 1)  # a power of two, so that whole reductions stay exact
    edges = [(edge, start + round(edge * length / size)) for edge in [*range(0, size, step), size]]
    return [(begin, end, first, max(last - first, 1)) for (begin, first), (end, last) in pairwise(edges)]


def _open(path: str) -> openslide.OpenSlide:
    try:
        with open(path, "rb") as file:
            if not file.read(1):
                raise damaged(path, "the file is empty")
        return openslide.OpenSlide(path)
    except OSError as error:
        raise SlideError(f"{path} cannot be opened ({error.strerror}); check the path and its permissions.") from error
    except openslide.OpenSlideUnsupportedFormatError as error:
        convert = "convert it to a tiled TIFF (`vips tiffsave --tile --pyramid`) and give its µm per pixel"
        if path.lower().endswith((".ome.tif", ".ome.tiff")):
            raise SlideError(f"{path} is an OME-TIFF that OpenSlide does not read; {convert}.") from error
        raise SlideError(
            f"{path} is cut short or in a format that OpenSlide does not read; copy it again, or {convert}."
        ) from error
    except openslide.OpenSlideError as error:
        raise damaged(path, error) from error


def _bounds(path: str, slide: openslide.OpenSlide) -> Box:
    whole = Box(0, 0, *slide.dimensions)
    stated = (int(slide.properties.get(f"openslide.bounds-{key}", value)) for key, value in whole._asdict().items())
    bounds = Box(*stated).overlap(whole)
    if bounds.is_empty:
        raise damaged(path, "its scanned area is empty")
    if (gigapixels := bounds.width * bounds.height / 1e9) > MAX_GIGAPIXELS:
        raise SlideError(
            f"{path} has {gigapixels:,.0f} gigapixels, over the limit of {MAX_GIGAPIXELS}; split the scan."
        )
    return bounds
