"""What a comparison with Paddle at one size cannot show about the operators on images."""

import pytest
import torch
from torch import nn

from torch_paddle_ops.models.runtime import interpolation, pooling

FUNCTIONS = {
    "adaptive average": lambda x: pooling.adaptive_avg_pool(x, [3, 4]),
    "adaptive maximum": lambda x: pooling.adaptive_max_pool(x, [3, 4]),
    "uneven average": lambda x: pooling.avg_pool(x, [3, 3], [2, 2], [0, 1], [2, 0], False, False),
    "unshifted bilinear": lambda x: interpolation.interpolate(
        x, scale_factor=[2.0, 2.0], mode="bilinear", alignment="origin"
    ),
}


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_export_is_right_at_other_sizes(name, device):
    module, random = Calling(FUNCTIONS[name]), torch.Generator().manual_seed(0)
    open_sizes = {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
    example = torch.zeros(1, 2, 12, 16, device=device)
    exported = torch.export.export(module, (example,), dynamic_shapes=(open_sizes,))
    # ONNX decomposes the calls first, and that is where torch's adaptive pooling fixes its windows.
    decomposed = exported.run_decompositions().module()
    for height, width in [(7, 9), (20, 13)]:
        x = torch.randn(1, 2, height, width, generator=random).to(device)
        torch.testing.assert_close(decomposed(x), module(x))


@pytest.mark.host
def test_a_pooling_window_that_cannot_fit_is_an_error():
    with pytest.raises(ValueError, match="window of 7 does not fit in a size of 5"):
        pooling.max_pool(torch.zeros(1, 1, 5, 5), [7, 7], [2, 2], [0, 0], [0, 0], False)
