"""The fast paths coalesce: nearly every byte of each sector that a warp touches is wanted."""

import ctypes
from functools import partial

import pytest
import torch

import torch_paddle_ops as ops
from support import layouts

MAP = (2, 64, 16, 16)
smoothed = partial(ops.cross_entropy, label_smoothing=0.1)


def count_bytes(library, call):
    """What the call returns, the bytes in the sectors that it touches, and the bytes it wants."""
    touched, wanted = ctypes.c_int64(), ctypes.c_int64()
    library.start_counting_sectors()
    result = call()
    library.stop_counting_sectors(ctypes.byref(touched), ctypes.byref(wanted))
    return result, touched.value, wanted.value


def test_scattered_access_is_seen(library):
    _, touched, wanted = count_bytes(library, lambda: library.run_fault(b"gaps", 1, 32))
    assert (touched, wanted) == (32 * 32 + 128, 128 + 128)


def cases(rand):
    """A name, a function and its tensors, of which the first is the largest."""

    def classes(*shape):
        return rand(*shape), torch.randint(shape[1], (shape[0], *shape[2:]))

    nhwc = layouts.channels_last(rand(*MAP))
    yield "bias", partial(ops.elementwise_add, axis=1), rand(*MAP), rand(64)
    yield "gate", partial(ops.elementwise_mul, axis=0), nhwc, rand(2, 64)
    yield "mask", ops.elementwise_mul, rand(*MAP), rand(2, 1, 16, 16)
    yield "float32 bias", partial(ops.elementwise_add, axis=1), rand(*MAP), torch.rand(64)
    yield "margin", ops.margin_ranking_loss, rand(*MAP), rand(*MAP), rand(*MAP)
    yield "focal", ops.sigmoid_focal_loss, rand(*MAP), rand(*MAP), torch.tensor(3)
    yield "float32 label", ops.sigmoid_focal_loss, rand(*MAP), torch.rand(MAP)
    yield "10 classes", smoothed, *classes(4096, 10)
    yield "100 classes", smoothed, *classes(512, 100)
    yield "1000 classes", smoothed, *classes(64, 1000)
    yield "vocabulary", smoothed, *classes(3, 50257)
    yield "padded", smoothed, rand(3, 50304)[:, :50257], torch.arange(3)
    yield "soft", smoothed, rand(3, 50257), rand(3, 50257)
    yield "segmentation", partial(smoothed, axis=1), *classes(2, 19, 32, 32)
    yield "maxout", partial(ops.maxout, groups=4), rand(*MAP)
    yield "maxout, channels last", partial(ops.maxout, groups=2), nhwc
    yield "maxout of 5", partial(ops.maxout, groups=5), rand(64, 1200)
    yield "shift", partial(ops.temporal_shift, seg_num=2), rand(*MAP)
    yield "varifocal", partial(ops.varifocal_loss, use_sigmoid=False), rand(*MAP), rand(*MAP)
    yield (
        "yolo",
        lambda *t: ops.yolo_box(*t, [8, 8], 80, 0.0, 8)[1],
        rand(2, 85, 16, 16),
        rand(2, 2),
    )
    smooth = partial(ops.label_smooth, num_classes=1000, dtype=nhwc.dtype)
    yield "smoothed indices", smooth, torch.arange(64)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", [name for name, *_ in cases(torch.empty)])
def test_few_sectors_are_wasted(name, dtype, library):
    rand = partial(torch.rand, dtype=dtype)
    function, first, *rest = next(case for other, *case in cases(rand) if other == name)
    first.requires_grad_(first.is_floating_point())

    def step():
        output = function(first, *rest)
        if output.requires_grad:
            output.backward(torch.ones_like(output))
        return output

    output, touched, wanted = count_bytes(library, step)
    assert wanted >= first.nbytes + output.nbytes  # or some access went uncounted
    assert touched < 1.15 * wanted
