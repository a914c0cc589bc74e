"""What the operators on images share: their layouts, and the padding of their windows."""

from collections.abc import Sequence
from typing import Any, Literal

from torch import Tensor

from ..runtime.padding import same_padding
from ..translate import UnsupportedError, call, is_constant

# Paddle uses these names at any rank. The oldest files have "AnyLayout", for channels first.
Layout = Literal["NCHW", "NCDHW", "AnyLayout", "NHWC", "NDHWC"]
PaddingAlgorithm = Literal["EXPLICIT", "SAME", "VALID"]


def has_channels_last(layout: str) -> bool:
    return layout.endswith("C")


def channels_first(x: Tensor, layout: str) -> Tensor:
    """A view of `x` in torch's order of dimensions."""
    return x.movedim(-1, 1) if has_channels_last(layout) else x


def in_layout(x: Tensor, layout: str) -> Tensor:
    """Undoes channels_first."""
    return x.movedim(1, -1) if has_channels_last(layout) else x


def check_sizes(rank: int, **lists: Sequence[int]) -> None:
    """Each list must hold a positive number for each spatial dimension."""
    for name, sizes in lists.items():
        if len(sizes) != rank or any(is_constant(size) and size < 1 for size in sizes):
            raise UnsupportedError(f"{name}={sizes!r:.60}")


def window_padding(
    x: Tensor,
    kernel_size: Sequence[int],
    strides: Sequence[int],
    paddings: list[int],
    algorithm: str,
) -> tuple[list[int], list[int]]:
    """The padding before and after each spatial dimension of `x`, which has its channels first."""
    rank = len(strides)
    if algorithm == "VALID":
        return [0] * rank, [0] * rank
    if algorithm == "SAME":
        before, after = [], []
        for dim, (window, stride) in enumerate(zip(kernel_size, strides, strict=True), start=2):
            if stride == 1:  # the size then makes no difference
                pair = ((window - 1) // 2, window // 2)
            else:
                pair = call(same_padding, x.size(dim), window, stride)
            before.append(pair[0])
            after.append(pair[1])
        return before, after
    if len(paddings) not in (rank, 2 * rank) or min(paddings) < 0:
        raise UnsupportedError(f"paddings={paddings!r:.60}")
    return (paddings, paddings) if len(paddings) == rank else (paddings[::2], paddings[1::2])


def are_constants(*lists: Sequence[Any]) -> bool:
    return all(is_constant(item) for items in lists for item in items)
