"""The overlap of polygons, convex or not. Each is a row of x1, y1, x2, y2, and so on."""

import torch
from torch import Tensor

POLYGON_SIZES = (8, 16, 24, 32)  # the numbers of coordinates that Paddle takes
# Polygons that share nothing still get this much of their areas from rounding, at most.
_ROUNDING = 1e-12


def bounding_boxes(polygons: Tensor) -> Tensor:
    x, y = polygons[:, 0::2], polygons[:, 1::2]
    return torch.stack([x.amin(1), y.amin(1), x.amax(1), y.amax(1)], 1)


def polygon_iou(first: Tensor, second: Tensor) -> Tensor:
    """The IoU of each pair of rows. As in Paddle, it is 0 if either has no area."""
    # Coordinates relative to one corner keep their digits in the products below.
    origin = first[:, :2].double().repeat(1, first.shape[1] // 2)
    first_edges, second_edges = _edges(first.double() - origin), _edges(second.double() - origin)
    first_area, second_area = _area(first_edges), _area(second_edges)
    shared = _shared_area(first_edges, second_edges)
    both = first_area + second_area
    shares_nothing = (first_area == 0) | (second_area == 0) | (shared <= _ROUNDING * both)
    return torch.where(shares_nothing, 0, shared / (both - shared)).to(first.dtype)


def _edges(polygons: Tensor) -> Tensor:
    """(4, polygons, edges): the x and y where each edge starts, and where it ends."""
    ends = torch.cat([polygons[:, 2:], polygons[:, :2]], 1)
    return torch.stack([polygons[:, 0::2], polygons[:, 1::2], ends[:, 0::2], ends[:, 1::2]])


def _area(edges: Tensor) -> Tensor:
    x0, y0, x1, y1 = edges.unbind()
    return (x0 * y1 - x1 * y0).sum(1).abs() / 2


def _shared_area(first: Tensor, second: Tensor) -> Tensor:
    """The area of the intersection, with no need to find its outline.

    A polygon is the region under its edges that run one way, less that under the others. So the
    intersection is a signed sum, over pairs of edges, of the area under the lower of the two. The
    lower is their mean less half their distance, and around a closed outline the means cancel.
    """
    signed_areas = [_area_between(edge, second).sum(1) for edge in first.split(1, dim=2)]
    return torch.stack(signed_areas).sum(0).abs() / 2


def _area_between(first: Tensor, second: Tensor) -> Tensor:
    """Between two edges, over the x that both span. It is negative if they run opposite ways."""
    left = torch.maximum(first[0].minimum(first[2]), second[0].minimum(second[2]))
    right = torch.minimum(first[0].maximum(first[2]), second[0].maximum(second[2]))
    left_gap = _height_at(left, first) - _height_at(left, second)
    right_gap = _height_at(right, first) - _height_at(right, second)
    trapezium = left_gap.abs() + right_gap.abs()
    two_triangles = (left_gap.square() + right_gap.square()) / trapezium
    area = torch.where(left_gap * right_gap < 0, two_triangles, trapezium) * (right - left) / 2
    sign = (first[2] - first[0]).sign() * (second[2] - second[0]).sign()
    return torch.where(left < right, sign * area, 0)


def _height_at(x: Tensor, edges: Tensor) -> Tensor:
    x0, y0, x1, y1 = edges.unbind()
    return y0 + (y1 - y0) * ((x - x0) / (x1 - x0))
