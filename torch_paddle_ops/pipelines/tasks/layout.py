"""PaddleX's rules for the boxes of a page's layout. Boxes are (N, 4), as x1, y1, x2, y2."""

import numpy as np

from ..steps.sample import Size

_MAX_OVERLAP_IN_CLASS, _MAX_OVERLAP_ACROSS_CLASSES = 0.6, 0.98
_MAX_SHARE_OF_LANDSCAPE, _MAX_SHARE_OF_PORTRAIT = 0.82, 0.93
_LEAST_SHARE_INSIDE = 0.9


def _areas(boxes: np.ndarray, extra: int = 0) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2] + extra).clip(0).prod(-1)


def _shared_areas(boxes: np.ndarray, extra: int = 0) -> np.ndarray:
    """(N, N). `extra` is added to each side."""
    starts = np.maximum(boxes[:, None, :2], boxes[None, :, :2])
    ends = np.minimum(boxes[:, None, 2:], boxes[None, :, 2:])
    return _areas(np.concatenate([starts, ends], -1), extra)


def survivors(boxes: np.ndarray, scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Greedy suppression that also works across classes. It gives indices, best first."""
    areas, shared = _areas(boxes, extra=1), _shared_areas(boxes, extra=1)
    is_same_class = classes[:, None] == classes
    limits = np.where(is_same_class, _MAX_OVERLAP_IN_CLASS, _MAX_OVERLAP_ACROSS_CLASSES)
    suppresses = shared >= limits * (areas[:, None] + areas - shared)
    kept: list[int] = []
    for index in np.argsort(-scores, kind="stable"):
        if not suppresses[kept, index].any():
            kept.append(index)
    return np.array(kept, np.int64)


def covers_page(boxes: np.ndarray, page: Size) -> np.ndarray:
    share = _MAX_SHARE_OF_LANDSCAPE if page.width > page.height else _MAX_SHARE_OF_PORTRAIT
    return _areas(clipped(boxes, page)) > share * page.height * page.width


def is_merged_away(
    boxes: np.ndarray, groups: np.ndarray, modes: np.ndarray, is_formula: np.ndarray
) -> np.ndarray:
    """A box of the mode "large" drops what lies inside it, and one of "small" what holds it.

    A holder stays if it is in the same group as the small box, and lies inside another itself.
    """
    areas = _areas(boxes)[:, None]
    # The inner box is the row, and the outer one the column.
    is_inside = (_shared_areas(boxes) >= _LEAST_SHARE_INSIDE * areas) & (areas > 0)
    np.fill_diagonal(is_inside, False)
    is_inside[np.ix_(is_formula, ~is_formula)] = False
    is_in_large = is_inside[:, modes == "large"].any(1)
    holds_small = is_inside & (modes == "small")[:, None]
    is_spared = (groups[:, None] == groups) & is_inside.any(1)
    return is_in_large | (holds_small & ~is_spared).any(0)


def scaled_about_centers(boxes: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    """`ratios` is (N, 2), for the widths and the heights."""
    growth = (boxes[:, 2:] - boxes[:, :2]) * (ratios - 1) / 2
    return boxes + np.concatenate([-growth, growth], 1)


def clipped(points: np.ndarray, page: Size) -> np.ndarray:
    """The columns alternate between x and y."""
    return points.clip(0, np.tile(page[::-1], points.shape[1] // 2).astype(points.dtype))
