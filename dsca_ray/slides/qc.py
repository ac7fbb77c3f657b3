"""The picture by which a person checks one slide's tissue mask and grid."""

import cv2
import numpy as np
import simplejpeg

from dsca_ray.slides.geometry import Box, Pixels, resize

_SIDE_PX = 1024
_CAPTION_PX = 22
_OUTLINE, _GRID, _INK = (0, 170, 0), (20, 40, 120), (0, 0, 0)


def draw_qc(overview: Pixels, tissue: np.ndarray, bounds: Box, regions: list[Box], caption: str) -> bytes:
    """A JPEG of the overview with the tissue outlined in green and each kept region framed in blue."""
    scale = _SIDE_PX / max(bounds.width, bounds.height)
    width, height = max(round(bounds.width * scale), 1), max(round(bounds.height * scale), 1)
    picture = resize(overview, width, height).copy()
    mask = (resize(tissue.astype(np.uint8) * 255, width, height) > 127).astype(np.uint8)
    cv2.drawContours(picture, cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0], -1, _OUTLINE)
    for region in regions:
        corner = round((region.x - bounds.x) * scale), round((region.y - bounds.y) * scale)
        opposite = round((region.right - bounds.x) * scale), round((region.bottom - bounds.y) * scale)
        cv2.rectangle(picture, corner, opposite, _GRID)
    margin = max(_SIDE_PX // 2 - width, 0)
    picture = cv2.copyMakeBorder(picture, 0, _CAPTION_PX, 0, margin, cv2.BORDER_CONSTANT, value=(255, 255, 255))
    cv2.putText(picture, caption, (4, height + 16), cv2.FONT_HERSHEY_SIMPLEX, 0.45, _INK, 1, cv2.LINE_AA)
    return simplejpeg.encode_jpeg(picture, quality=80, colorsubsampling="420")
