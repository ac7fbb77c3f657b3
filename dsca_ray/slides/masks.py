"""A user's own tissue mask, as an image or as QuPath's GeoJSON."""

import io
import json
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from PIL import Image

from dsca_ray import storage
from dsca_ray.errors import SlideError
from dsca_ray.slides.geometry import Box

MAX_MASK_MEGAPIXELS = 80
MAX_MASK_MEGABYTES = 256

_SHAPE_TOLERANCE = 0.02
_FRACTION_BITS = 4


def load_mask(path: str, size: tuple[int, int], bounds: Box, shape: tuple[int, ...]) -> np.ndarray:
    """The mask as booleans of `shape` that cover `bounds`, on a slide of `size`."""
    try:
        if storage.info(path).size > MAX_MASK_MEGABYTES * 1e6:
            raise SlideError(f"The mask {path} is over the limit of {MAX_MASK_MEGABYTES} MB; save a coarser one.")
        data = storage.read_bytes(path)
    except OSError as error:
        raise SlideError(f"The mask {path} cannot be opened; check the path and its permissions.") from error
    if path.lower().endswith((".geojson", ".json")):
        return _from_geojson(path, data, bounds, shape)
    marked = _marked_pixels(path, data)
    part = _scanned_part(path, marked, Box(0, 0, *size), bounds)
    return cv2.resize(part.astype(np.uint8) * 255, (shape[1], shape[0]), interpolation=cv2.INTER_AREA) > 127


def _marked_pixels(path: str, data: bytes) -> np.ndarray:
    too_large = SlideError(f"The mask {path} is over the limit of {MAX_MASK_MEGAPIXELS} megapixels; save it smaller.")
    try:
        with Image.open(io.BytesIO(data)) as image:
            if image.width * image.height > MAX_MASK_MEGAPIXELS * 1e6:
                raise too_large
            if len(image.getbands()) == 1 and image.mode != "P":
                values = np.asarray(image)
            else:
                rgba = np.asarray(image.convert("RGBA"))
                values = rgba[..., :3].max(axis=2) * (rgba[..., 3] > 0)
            marked = values > (values.max() / 2 if image.format == "JPEG" else 0)  # JPEG rings around every edge
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, ValueError, SyntaxError) as error:
        raise SlideError(f"The mask {path} is not a readable image; save it as PNG, or as .geojson.") from error
    if marked.all() and values.min() != values.max():
        raise SlideError(f"The mask {path} has no black background; make everything but the tissue black (0).")
    return marked


def _scanned_part(path: str, marked: np.ndarray, whole: Box, bounds: Box) -> np.ndarray:
    """A mask shows either the whole slide or only its scanned area, and its proportions say which."""
    height, width = marked.shape

    def fits(box: Box) -> bool:
        rounding = 1 / width + 1 / height
        return abs(width / height * box.height / box.width - 1) <= _SHAPE_TOLERANCE + rounding

    if not fits(whole) and not fits(bounds):
        raise SlideError(
            f"The mask {path} is {width} × {height} pixels, not the proportions of its slide "
            f"({bounds.width} × {bounds.height}); check that it is this slide's, and neither cropped nor turned."
        )
    if not fits(whole):
        return marked
    if fits(bounds) and bounds.width < whole.width * (1 - _SHAPE_TOLERANCE):
        raise SlideError(f"The mask {path} could show the whole slide or only its scanned area; give it as GeoJSON.")
    across, down = width / whole.width, height / whole.height
    left, top = int(bounds.x * across), int(bounds.y * down)
    return marked[top : max(round(bounds.bottom * down), top + 1), left : max(round(bounds.right * across), left + 1)]


def _from_geojson(path: str, data: bytes, bounds: Box, shape: tuple[int, ...]) -> np.ndarray:
    """QuPath counts level-0 pixels from the corner of the scanned area."""
    kept, ignored = np.zeros((2, shape[0], shape[1]), np.uint8)
    scale = np.array([shape[1] / bounds.width, shape[0] / bounds.height])
    try:
        polygons = list(_polygons(json.loads(data)))
        for rings, ignore in polygons:
            points = [np.array([point[:2] for point in ring], float) * scale - 0.5 for ring in rings]
            if not all(np.abs(ring).max() < 1e6 for ring in points):
                raise ValueError("coordinates out of range")
            fixed = [np.rint(ring * 2**_FRACTION_BITS).astype(np.int32) for ring in points]
            cv2.fillPoly(ignored if ignore else kept, fixed, 1, shift=_FRACTION_BITS)  # inner rings become holes
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, cv2.error) as error:
        raise SlideError(f"The mask {path} is not valid GeoJSON; export the annotations from QuPath again.") from error
    if all(ignore for _, ignore in polygons):
        raise SlideError(f"The mask {path} outlines no tissue; draw it as areas, not as points, lines or Ignore*.")
    if not kept.any():
        raise SlideError(f"The mask {path} lies outside its slide; check that it is this slide's, in level-0 pixels.")
    return kept > ignored


def _polygons(node: Any, ignore: bool = False) -> Iterator[tuple[Any, bool]]:
    """The rings of each polygon, and whether it has QuPath's class for areas to leave out."""
    if isinstance(node, list):
        for child in node:
            yield from _polygons(child, ignore)
    elif node["type"] == "Feature":
        label = (node.get("properties") or {}).get("classification")
        name = label.get("name") if isinstance(label, dict) else label
        yield from _polygons(node["geometry"] or [], name == "Ignore*")
    elif node["type"] == "Polygon":
        yield node["coordinates"], ignore
    elif node["type"] == "MultiPolygon":
        yield from ((rings, ignore) for rings in node["coordinates"])
    else:
        yield from _polygons(node.get("features") or node.get("geometries") or [], ignore)
