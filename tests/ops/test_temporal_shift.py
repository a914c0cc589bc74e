import numpy as np
import pytest
import torch
from torch import ones

import torch_paddle_ops as ops
from support.harness import assert_values, bad_arguments


def test_first_channels_read_the_earlier_frame_and_clips_stay_apart(route, device):
    x = torch.arange(1.0, 7.0, device=device).view(6, 1, 1, 1).repeat(1, 4, 1, 1)
    expected = [[0, 1, 2, 0, 4, 5], [2, 3, 0, 5, 6, 0], [1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5, 6]]
    assert_values(ops.temporal_shift(x, 3).view(6, 4).T, expected)
    nhwc = ops.temporal_shift(x.view(6, 1, 1, 4), 3, data_format="NHWC")
    assert_values(nhwc.view(6, 4).T, expected)


def test_clip_of_one_frame(route, device):
    assert_values(
        ops.temporal_shift(torch.ones(1, 4, 1, 1, device=device), 1).flatten(), [0, 0, 1, 1]
    )


@pytest.mark.parametrize("channels", [1, 3, 10, 100, 150, 1000])
def test_channels_are_counted_in_float32(channels, route, device):
    x = torch.ones(2, channels, 1, 1, device=device)
    for ratio in [*(np.arange(1, 50) / 100), 1 / 3, 0.49999999]:
        first_end, second_end = (int(np.float32(channels * k) * np.float32(ratio)) for k in (1, 2))
        zeros = (ops.temporal_shift(x, 2, ratio) == 0).sum((1, 2, 3))
        assert zeros.tolist() == [first_end, second_end - first_end]


test_bad_arguments = bad_arguments(
    (ops.temporal_shift, (ones(4, 4, 1), 2), {}, ValueError, "4 dimensions"),
    (ops.temporal_shift, (ones(4, 4, 1, 1), 3), {}, ValueError, r"multiple of seg_num \(3\)"),
    (ops.temporal_shift, (ones(4, 4, 1, 1), 0), {}, ValueError, "seg_num"),
    (ops.temporal_shift, (ones(4, 4, 1, 1), 2, 0.5), {}, ValueError, "shift_ratio"),
    (ops.temporal_shift, (ones(4, 4, 1, 1), 2), {"data_format": "NCL"}, ValueError, "NHWC"),
)
