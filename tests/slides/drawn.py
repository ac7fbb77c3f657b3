"""Small synthetic slides, and the plain OpenSlide reading that ours is held against."""

from functools import cache

import numpy as np
import openslide
import tifffile
from PIL import Image

from dsca_ray.config.tiling import TilingSettings
from dsca_ray.demo.histology import Painter, Tumour
from dsca_ray.demo.svs import TileFormat, write_svs
from dsca_ray.slides.reader import open_slide
from dsca_ray.slides.regions import RegionReader
from dsca_ray.slides.survey import survey

SMALL = TilingSettings(patch_px=64)  # regions of 256 pixels at 20×
JPEG = TileFormat()


@cache
def _section():
    random = np.random.default_rng(0)
    return Painter(random).slide(random, np.array([[True, False], [False, True]]), Tumour(0.5, 0.5))[0]


def section():
    """A rounded section on glass, 2048 pixels square."""
    return _section().copy()


def field(width=512, height=512):
    """Tissue from edge to edge."""
    return _section()[200 : 200 + height, 200 : 200 + width].copy()


def svs(path, image, mpp=0.5, tiles=JPEG, downsamples=(1, 4), objective=None):
    write_svs(str(path), tiles.pyramid(image, downsamples), tiles, mpp=mpp, objective=objective)
    return str(path)


def read_all(path, tiling=SMALL, **options):
    with open_slide(str(path), **options) as slide:
        found = survey(slide, tiling)
        return found, RegionReader(slide, found).read(found.origins)


def reassemble(patches):
    """One region's high patches, as a picture."""
    ratio = round((len(patches) - 1) ** 0.5)
    return np.vstack([np.hstack(patches[1 + row * ratio : 1 + (row + 1) * ratio]) for row in range(ratio)])


def plain(path, x, y, side, px):
    """A square of level 0 by OpenSlide and Pillow alone, on white."""
    with openslide.OpenSlide(str(path)) as slide:
        region = slide.read_region((int(x), int(y)), 0, (side, side))
    rgb = Image.alpha_composite(Image.new("RGBA", region.size, "white"), region).convert("RGB")
    return np.asarray(rgb.reduce(side // px))


def difference(one, other):
    return np.abs(one.astype(np.int16) - other)


def set_tile_length(path, index, change, level=0):
    with tifffile.TiffFile(path, mode="r+b") as file:
        lengths = list(file.pages[level].databytecounts)
        lengths[index] = change(lengths[index])
        file.pages[level].tags["TileByteCounts"].overwrite(lengths)
