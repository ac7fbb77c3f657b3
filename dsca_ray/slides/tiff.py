"""The direct path: planes that decode a TIFF or SVS file's tiles themselves, each once and no finer than needed."""

import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import tifffile

from dsca_ray.slides.codecs import Jpeg2000Codec, JpegCodec
from dsca_ray.slides.geometry import BACKGROUND, Box, Pixels, resize
from dsca_ray.slides.planes import OpenSlidePlane, damaged

# Other formats built on TIFF overlap, shift or pad their tiles, which only OpenSlide knows how to undo.
DIRECT_VENDORS = ("aperio", "generic-tiff")

_APERIO_JPEG2000_YCBCR, _APERIO_JPEG2000_RGB = 33003, 33005
_MAX_TILE_PX = 4096
_KEPT_TILE_BYTES = 64 << 20


@dataclass(frozen=True)
class _Level:
    path: str
    descriptor: int
    reference: OpenSlidePlane
    codec: JpegCodec | Jpeg2000Codec
    tile_width: int
    tile_height: int
    offsets: np.ndarray  # [rows, columns]
    lengths: np.ndarray

    def encoded(self, row: int, column: int) -> bytes:
        return os.pread(self.descriptor, self.lengths[row, column], self.offsets[row, column])

    def halvings(self) -> range:
        """The reductions at which its tiles can be decoded; none if they are of a kind to leave to OpenSlide."""
        row, column = np.unravel_index(np.argmax(self.lengths > 0), self.lengths.shape)
        try:
            most = self.codec.halvings(self.encoded(int(row), int(column)))
        except (ValueError, IndexError):
            return range(0)
        sides = self.tile_width | self.tile_height
        return range(min(most + 1, (sides & -sides).bit_length()))  # only while both sides stay whole


class TilePlane:
    def __init__(self, level: _Level, halvings: int) -> None:
        self._level, self._halvings = level, halvings
        self._width, self._height = level.tile_width >> halvings, level.tile_height >> halvings
        self.downsample = level.reference.downsample * 2**halvings
        self.extent = Box(0, 0, level.reference.extent.width >> halvings, level.reference.extent.height >> halvings)
        self._kept: dict[tuple[int, int], Pixels] = {}
        self._most_kept = _KEPT_TILE_BYTES // (3 * self._width * self._height)

    def fill(self, box: Box, out: Pixels) -> None:
        columns = list(_crossed(box.x, box.right, self._width))
        for row, tile_rows, out_rows, goes_below in _crossed(box.y, box.bottom, self._height):
            for column, tile_columns, out_columns, goes_right in columns:
                pixels = self._kept.pop((row, column), None)
                if pixels is None:
                    pixels = self._decode(row, column)
                out[out_rows, out_columns] = pixels[tile_rows, tile_columns]
                # Reads go row by row, so only a tile that sticks out to the right or below is wanted again.
                if goes_right or goes_below:
                    self._kept[row, column] = pixels
                    if len(self._kept) > self._most_kept:
                        del self._kept[next(iter(self._kept))]

    def _decode(self, row: int, column: int) -> Pixels:
        level = self._level
        if not level.lengths[row, column]:
            return self._missing(row, column)
        try:
            pixels = level.codec.decode(level.encoded(row, column), self._width, self._height, self._halvings)
            if pixels.shape != (self._height, self._width, 3):
                raise ValueError("it has the wrong size")
        except (ValueError, OSError, SyntaxError, struct.error) as error:  # the last two are Pillow's
            where = f"column {column}, row {row} of level {level.reference.level}"
            raise damaged(level.path, f"the tile at {where} cannot be decoded: {error}") from error
        return pixels

    def _missing(self, row: int, column: int) -> Pixels:
        """A tile that was never written is background, unless OpenSlide can redraw it from a finer level."""
        level = self._level
        pixels = np.full((level.tile_height, level.tile_width, 3), BACKGROUND, np.uint8)
        if level.reference.level > 0:
            tile = Box(column * level.tile_width, row * level.tile_height, level.tile_width, level.tile_height)
            level.reference.fill(tile, pixels)
        return resize(pixels, self._width, self._height)


def _crossed(start: int, stop: int, side: int) -> Iterator[tuple[int, slice, slice, bool]]:
    """Each tile under a span: its number, the common part as it and as the span count it, and whether it ends later."""
    for edge in range(start - start % side, stop, side):
        first, last = max(start, edge), min(stop, edge + side)
        yield edge // side, slice(first - edge, last - edge), slice(first - start, last - start), edge + side > stop


def direct_planes(path: str, descriptor: int, levels: list[OpenSlidePlane]) -> list[TilePlane]:
    """Planes for those of OpenSlide's levels that hold plain JPEG or JPEG 2000 tiles."""
    try:
        found = list(_levels(path, descriptor, levels))
    except (ValueError, struct.error) as error:
        raise damaged(path, error) from error
    return [TilePlane(level, halvings) for level in found for halvings in level.halvings()]


def _levels(path: str, descriptor: int, levels: list[OpenSlidePlane]) -> Iterator[_Level]:
    wanted = {(level.extent.width, level.extent.height): level for level in levels}
    with tifffile.TiffFile(path) as file:
        for page in file.pages:
            if not isinstance(page, tifffile.TiffPage) or not page.is_tiled:
                continue
            if not (reference := wanted.pop((page.imagewidth, page.imagelength), None)):
                continue
            offsets, lengths = np.array(page.dataoffsets, np.int64), np.array(page.databytecounts, np.int64)
            if (offsets + lengths)[lengths > 0].max(initial=0) > file.filehandle.size:
                raise ValueError("the file ends before its last tile")
            if codec := _codec(page):
                grid = -(-page.imagelength // page.tilelength), -(-page.imagewidth // page.tilewidth)
                offsets, lengths = offsets.reshape(grid), lengths.reshape(grid)
                yield _Level(path, descriptor, reference, codec, page.tilewidth, page.tilelength, offsets, lengths)


def _codec(page: tifffile.TiffPage) -> JpegCodec | Jpeg2000Codec | None:
    layout = page.samplesperpixel, page.bitspersample, page.planarconfig, page.imagedepth
    if layout != (3, 8, tifffile.PLANARCONFIG.CONTIG, 1) or max(page.tilewidth, page.tilelength) > _MAX_TILE_PX:
        return None
    if page.compression in (_APERIO_JPEG2000_YCBCR, _APERIO_JPEG2000_RGB):
        return Jpeg2000Codec(ycbcr=page.compression == _APERIO_JPEG2000_YCBCR)
    ycbcr = page.photometric == tifffile.PHOTOMETRIC.YCBCR
    if page.compression == tifffile.COMPRESSION.JPEG and (ycbcr or page.photometric == tifffile.PHOTOMETRIC.RGB):
        return JpegCodec(page.jpegtables, ycbcr=ycbcr)
    return None
