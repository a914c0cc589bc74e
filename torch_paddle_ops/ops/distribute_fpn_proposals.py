"""Sorts boxes into the levels of a feature pyramid. It is composed of torch's operators."""

from torch import Tensor

from .._core.overrides import overridable
from ._support import checks as check
from ._support import options as option
from ._support.boxes import check_boxes, sizes_of
from ._support.dtypes import compute_dtype
from ._support.groups import group_sizes, groups_of_sizes, positions, stable_order, true_positions
from ._support.options import Number
from ._support.values import require

_OP = "distribute_fpn_proposals"
MAX_LEVEL = 1000
MAX_LEVELS = 99  # as in Paddle


@overridable
def distribute_fpn_proposals(
    fpn_rois: Tensor,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: float,
    pixel_offset: bool = False,
    rois_num: Tensor | None = None,
    name: str | None = None,
) -> tuple[list[Tensor], Tensor, list[Tensor] | None]:
    """Sends each box to the level ``floor(log2(sqrt(area) / refer_scale)) + refer_level``.

    Args:
        fpn_rois: (R, 4) as ``x1, y1, x2, y2``. An inverted box has no area.
        min_level: The lowest level, which also takes all smaller boxes.
        max_level: The highest level, which also takes all larger boxes.
        refer_level: The level of a square whose side is ``refer_scale``.
        refer_scale: That side.
        pixel_offset: If true, coordinates count pixels, and a side is ``x2 - x1 + 1`` long.
        rois_num: Each image's share of R, in shape (N,).
        name: Ignored.

    Returns:
        ``(multi_rois, restore_index, rois_num_per_level)``. The first lists each level's boxes, in
        the order of the input. The second is (R, 1), and gives each box's row in their
        concatenation. The third lists each level's counts by image, or is ``None`` without
        ``rois_num``.

    Example:
        >>> rois = torch.tensor([[0.0, 0, 64, 64], [0, 0, 8, 8]])
        >>> levels, restore_index, _ = distribute_fpn_proposals(rois, 2, 3, 3, 64)
        >>> [level.tolist() for level in levels], restore_index.tolist()
        ([[[0.0, 0.0, 8.0, 8.0]], [[0.0, 0.0, 64.0, 64.0]]], [[1], [0]])
    """
    if name is not None:
        option.unused_name(_OP, name)
    check_boxes(_OP, "fpn_rois", fpn_rois)
    min_level = _read_level("min_level", min_level)
    max_level = _read_level("max_level", max_level)
    if not min_level <= max_level < min_level + MAX_LEVELS:
        raise ValueError(
            f"{_OP}: min_level and max_level should span 1 to {MAX_LEVELS} levels, but got "
            f"{min_level} and {max_level}"
        )
    refer_level = _read_level("refer_level", refer_level)
    refer_scale = option.number(_OP, "refer_scale", refer_scale, low=0)
    if not isinstance(refer_scale, Tensor) and refer_scale == 0:
        raise ValueError(f"{_OP}: refer_scale should be positive, but got 0")
    option.flag(_OP, "pixel_offset", pixel_offset)
    if rois_num is not None:
        check.counts(_OP, "rois_num", rois_num)

    level = _exact_levels(fpn_rois.detach(), refer_level, refer_scale, pixel_offset)
    level = level.nan_to_num(nan=min_level).floor().clamp(min_level, max_level).long() - min_level
    level_count = max_level - min_level + 1
    counts = None if rois_num is None else _counts_by_image(level, level_count, rois_num)
    members = [true_positions(level == each) for each in range(level_count)]
    restore_index = level.scatter(0, stable_order(level), positions(level))
    return (
        [fpn_rois.index_select(0, rows) for rows in members],
        restore_index[:, None].int(),
        counts,
    )


def _read_level(name: str, value: int) -> int:
    level = option.integer(_OP, name, value)
    if abs(level) > MAX_LEVEL:
        raise ValueError(f"{_OP}: {name} should be in [{-MAX_LEVEL}, {MAX_LEVEL}], but got {level}")
    return level


def _exact_levels(boxes: Tensor, refer_level: int, refer_scale: Number, is_pixels: bool) -> Tensor:
    sizes = sizes_of(boxes.to(compute_dtype(boxes.dtype)), extra=0)
    width, height = sizes.unbind(1)
    area = (width + 1) * (height + 1) if is_pixels else width * height
    area = area.masked_fill((width < 0) | (height < 0), 0)
    # The small term keeps a box that lies exactly on a boundary in the higher level.
    return (area.sqrt() / refer_scale + 1e-6).log2() + refer_level


def _counts_by_image(level: Tensor, level_count: int, rois_num: Tensor) -> list[Tensor]:
    boxes, images, rois_num = level.shape[0], rois_num.shape[0], rois_num.long()
    require(
        ((rois_num >= 0) & (rois_num <= boxes)).all() & (rois_num.sum() == boxes),
        ValueError,
        f"{_OP}: rois_num should hold counts that add up to the boxes",
        lambda: f", of which there are {boxes}, but got {rois_num.tolist()!s:.80}",
    )
    image = groups_of_sizes(rois_num.to(level.device), boxes)
    counts = group_sizes(level * images + image, level_count * images)
    return [row.int() for row in counts.reshape(level_count, images).unbind()]
