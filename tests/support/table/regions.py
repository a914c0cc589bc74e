"""roi_align."""

import math

import torch

import torch_paddle_ops as ops

from .row import EVERY_FEATURE, Row, normal

OUTPUT_SIZE = (2, 3)
SCALE = 0.5
# With these bins, float32 holds each sample's position exactly, as float64 does.
BIN_SIZES = (0.5, 1.0, 1.5, 2.0, 3.5, 4.0)
REACH = 24  # cells, within which bfloat16 holds the coordinates


def box_sides(count, cells, bins):
    """The starts and stops of boxes, some partly off the map. The last ends where the map does."""
    end = min(cells, REACH)
    stops = torch.randint(4 * end + 8, (count,)).double() / 4
    sizes = torch.tensor(BIN_SIZES).double()[torch.randint(len(BIN_SIZES), (count,))]
    stops[-1:], sizes[-1:] = end, 1.5
    return stops - sizes * bins, stops


def roi_row(name, each, options=None, **fields):
    """With `each` boxes in every image."""

    def make(shape):
        images, channels, height, *rest = (*shape, 1, 1)
        width = math.prod(rest)
        y1, y2 = box_sides(images * each, height, OUTPUT_SIZE[0])
        x1, x2 = box_sides(images * each, width, OUTPUT_SIZE[1])
        return {
            "x": normal((images, channels, height, width)),
            "boxes": torch.stack([x1, y1, x2, y2], 1) / SCALE,
            "boxes_num": torch.full((images,), each),
        }

    return Row(
        name,
        ops.roi_align,
        make,
        {"output_size": OUTPUT_SIZE, "spatial_scale": SCALE, **(options or {})},
        terms=lambda *_, **options: {"output": 2.0, "x": 2.0 * each},
        compiles_to_kernel_from=0,
        grads=("x",),
        on_host=("boxes_num",),
        keeps_layout=False,
        **fields,
    )


# The tests of captured programs give all tensors one batch size, and so each image one box.
# Without a fixed grid, neither jit.trace nor a compiled transform gives one graph.
ROWS = [
    roi_row(
        "roi_align", 1, features=EVERY_FEATURE - {"dtensor", "trace", "func"}, layer=ops.nn.RoIAlign
    ),
    roi_row("roi_align-fixed-grid", 1, {"sampling_ratio": 1}, features=EVERY_FEATURE - {"dtensor"}),
    roi_row("roi_align-unaligned", 3, {"aligned": False}, features=frozenset({"func"})),
]
