"""A 0-d CPU tensor meets tensors on another device by value, as in torch's own operators.

A copy would wait for a GPU and break graph capture. Without a GPU, the meta device stands in.
"""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import torch_paddle_ops as ops

CALLS = {
    "normalizer": lambda x, s: ops.sigmoid_focal_loss(x, x, s),
    "ranking label": lambda x, s: ops.margin_ranking_loss(x, x.flip(0), s),
    "ranking score": lambda x, s: ops.margin_ranking_loss(s.float(), x, x),
    "ranking scalars": lambda x, s: ops.margin_ranking_loss(s.float(), x[1], s),
    "rank scalars": lambda x, s: ops.margin_rank_loss(s, x[1], s.float()),
    "class index": lambda x, s: ops.cross_entropy(x, s),
    "pointwise label": lambda x, s: ops.modified_huber_loss(x[1], s),
    "operand": lambda x, s: ops.elementwise_div(x, s) + ops.elementwise_add(s, x),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
every_kind = pytest.mark.parametrize("value", [1, 1.0, True])


class NoCopies(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func in (torch.ops.aten._to_copy.default, torch.ops.aten.copy_.default):
            assert all(arg.device == result.device for arg in args if torch.is_tensor(arg))
        return result


@every_call
@every_kind
def test_nothing_is_copied_to_the_device(call, value):
    with NoCopies():
        assert call(torch.ones(3, device="meta"), torch.tensor(value)).is_meta


@every_call
@every_kind
def test_graph_capture(call, value, device):
    if device.type != "cuda":
        pytest.skip("needs --device cuda")
    x, scalar, graph = torch.rand(3, device=device), torch.tensor(value), torch.cuda.CUDAGraph()
    call(x, scalar)
    with torch.cuda.graph(graph):
        captured = call(x, scalar)
    graph.replay()
    torch.testing.assert_close(captured.cpu(), call(x.cpu(), scalar))
