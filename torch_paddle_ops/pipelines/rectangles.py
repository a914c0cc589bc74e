"""The least rectangle around some points, with the same rounding in every version of OpenCV.

Corners are truncated later, so the last bit of one that should be whole decides a pixel. Newer
versions round otherwise than 4.10, which PaddleX pins, and would move one tilted box in seven.
"""

import math

import cv2
import numpy as np

_QUARTER_TURN = math.pi / 2


def least_rectangle(points: np.ndarray) -> tuple[np.ndarray, float]:
    """Its corners, clockwise from the upper of the two leftmost, and its short side."""
    center, (width, height), degrees = cv2.minAreaRect(points)
    radians = _direction_of_edge(cv2.convexHull(points)[:, 0].tolist(), math.radians(degrees))
    if round((radians - math.radians(degrees)) / _QUARTER_TURN) % 2:
        width, height = height, width
    # 4.10 goes through degrees in float32.
    radians = math.radians(np.float32(float(np.float32(radians) * np.float32(180)) / math.pi))

    cos, sin = math.cos(radians), math.sin(radians)
    along = np.array([cos, sin], np.float32) * np.float32(width / 2)
    across = np.array([-sin, cos], np.float32) * np.float32(height / 2)
    middle = np.array(center, np.float32)
    one_end = np.array([middle + across - along, middle - across - along])
    return _clockwise(np.vstack([one_end, 2 * middle - one_end])), min(width, height)


def _direction_of_edge(hull: list[list[int]], roughly: float) -> float:
    """A least rectangle lies along an edge of the hull, which gives its angle, below 90 degrees."""
    edges = zip(hull, hull[1:] + hull[:1], strict=True)
    directions = [math.atan2(y2 - y1, x2 - x1) for (x1, y1), (x2, y2) in edges]
    nearest = min(directions, key=lambda each: abs(math.remainder(each - roughly, _QUARTER_TURN)))
    return nearest % _QUARTER_TURN


def _clockwise(corners: np.ndarray) -> np.ndarray:
    by_x = sorted(corners.tolist(), key=lambda corner: corner[0])
    top_left, bottom_left = sorted(by_x[:2], key=lambda corner: corner[1])
    top_right, bottom_right = sorted(by_x[2:], key=lambda corner: corner[1])
    return np.array([top_left, top_right, bottom_right, bottom_left], np.float32)
