"""Rectangles, and the one way in which pixels are resized."""

from typing import NamedTuple

import cv2
import numpy as np

# Work is spread over processes, one to a core; a thread pool in each would only fight the others.
cv2.setNumThreads(0)

Pixels = np.ndarray  # uint8 [height, width, 3], RGB
BACKGROUND = 255

_MILD_REDUCTION = 1.3


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    @property
    def right(self) -> int:
        return self.x + self.width

    @property
    def bottom(self) -> int:
        return self.y + self.height

    @property
    def is_empty(self) -> bool:
        return self.width <= 0 or self.height <= 0

    def overlap(self, other: "Box") -> "Box":
        x, y = max(self.x, other.x), max(self.y, other.y)
        return Box(x, y, min(self.right, other.right) - x, min(self.bottom, other.bottom) - y)

    def within(self, outer: "Box") -> tuple[slice, slice]:
        """The rows and columns of this box in an array that holds `outer`."""
        return slice(self.y - outer.y, self.bottom - outer.y), slice(self.x - outer.x, self.right - outer.x)

    def shrunk(self, factor: float) -> "Box":
        """The same area on a level that is `factor` times smaller."""
        width, height = max(round(self.width / factor), 1), max(round(self.height / factor), 1)
        return Box(round(self.x / factor), round(self.y / factor), width, height)

    def fitted(self, max_px: int) -> tuple[int, int]:
        """Width and height of a picture of this box with no side over `max_px`; never enlarged."""
        return self.shrunk(max(self.width / max_px, self.height / max_px, 1))[2:]


def resize(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Average over areas; for changes so mild that averaging would only blur, interpolate."""
    # OpenCV vectorises halving alone, so two halvings are several times faster than one quartering.
    while image.shape[0] % (2 * height) == 0 and image.shape[1] % (2 * width) == 0:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_AREA)
    if image.shape[:2] == (height, width):
        return image
    mild = image.shape[1] < _MILD_REDUCTION * width
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_CUBIC if mild else cv2.INTER_AREA)
