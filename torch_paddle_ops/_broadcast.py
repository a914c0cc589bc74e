"""The shape and dtype that two operands give together."""

import torch
from torch import Tensor

Shape = tuple[int, ...]


def align(op: str, x: Shape, y: Shape, axis: int) -> tuple[Shape, Shape]:
    """The shapes, padded with 1s so that lining up their ends lines them up at `axis`."""
    big, small = (x, y) if len(x) >= len(y) else (y, x)
    if len(x) == len(y) and axis not in (-1, 0) and x == y:
        return x, y
    first = len(big) - len(small) if axis == -1 else axis
    while len(x) != len(y) and first + len(small) > len(big) and len(small) > 1 and small[-1] == 1:
        small = small[:-1]
    if not 0 <= first <= len(big) - len(small):
        raise ValueError(
            f"{op}: axis should be -1 or from 0 to {len(big) - len(small)} for x of shape {x} and "
            f"y of shape {y}, but got {axis}"
        )
    for size, against in zip(small, big[first:], strict=False):
        if size != 1 and against != 1 and size != against:
            raise ValueError(
                f"{op}: x of shape {x} and y of shape {y} do not line up at axis {axis}: size "
                f"{size} meets size {against}; pass the axis of {big} at which {small} starts"
            )
    if small:
        small += (1,) * (len(big) - first - len(small))
    return (x, small) if len(x) >= len(y) else (small, y)


def result_dtype(x: Tensor, y: Tensor) -> torch.dtype:
    """torch.result_type for real tensors of which one is floating, in a form Dynamo can trace."""
    x_rank, y_rank = (x.is_floating_point(), x.dim() > 0), (y.is_floating_point(), y.dim() > 0)
    if x_rank == y_rank:
        return torch.promote_types(x.dtype, y.dtype)
    return x.dtype if x_rank > y_rank else y.dtype
