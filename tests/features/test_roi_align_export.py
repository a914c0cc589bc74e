"""Captured programs of roi_align, on other numbers and sizes of boxes and maps than they saw."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import torch_paddle_ops as ops
from support.harness import evaluate

LAYER = ops.nn.RoIAlign((2, 3), 0.5).eval()
SHAPES = [{dim: torch.export.Dim.DYNAMIC for dim in dims} for dims in [(0, 2, 3), (0,), (0,)]]


def arguments(counts, height, width, largest):
    corners = torch.rand(sum(counts), 2) * 20 - 4
    boxes = torch.cat([corners, corners + torch.rand(sum(counts), 2) * largest], 1)
    return torch.randn(len(counts), 4, height, width), boxes, torch.tensor(counts)


def assert_replays(program):
    for counts, *sizes in [([9, 0, 30], 12, 17, 80), ([1], 8, 3, 1e7), ([0, 0], 5, 6, 1)]:
        tensors = arguments(counts, *sizes)
        torch.testing.assert_close(program(*tensors), LAYER(*tensors))


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict):
    example = arguments([2, 3], 6, 7, 4)
    program = torch.export.export(LAYER, example, dynamic_shapes=SHAPES, strict=strict)
    assert_replays(program.module())


@pytest.mark.parametrize("largest", [0, 4, 80], ids="boxes up to {}".format)
def test_gradient_of_an_exported_program(largest):
    program = torch.export.export(LAYER, arguments([2, 3], 6, 7, 4)).module()
    tensors = dict(zip(["x", "boxes", "boxes_num"], arguments([4, 1], 6, 7, largest), strict=True))
    actual = evaluate(lambda t: program(*t.values()), tensors, ["x"])
    torch.testing.assert_close(actual, evaluate(lambda t: LAYER(**t), tensors, ["x"]))


def test_compiled_transform_leaves_the_graph():
    x, *boxes = arguments([2, 3], 6, 7, 20)
    gradient = torch.func.grad(lambda x: LAYER(x, *boxes).square().sum())
    torch.testing.assert_close(torch.compile(gradient, backend="aot_eager")(x), gradient(x))


@pytest.mark.host
def test_onnx(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    example, path = arguments([2, 3], 6, 7, 4), tmp_path / "roi_align.onnx"
    torch.onnx.export(LAYER, example, path, dynamic_shapes=SHAPES, verbose=False)
    session = onnxruntime.InferenceSession(path)

    def run(*tensors):
        ports = zip(session.get_inputs(), tensors, strict=True)
        return torch.as_tensor(session.run(None, {port.name: t.numpy() for port, t in ports})[0])

    assert_replays(run)


@pytest.mark.parametrize("ratio", [-1, 2])
def test_make_fx_keeps_every_step(ratio):
    def pool(x, boxes, boxes_num):
        return ops.roi_align(x, boxes, boxes_num, (2, 3), 0.5, ratio)

    graph = make_fx(pool)(*arguments([2, 3], 6, 7, 1))
    tensors = arguments([4, 1], 6, 7, 40)
    torch.testing.assert_close(graph(*tensors), pool(*tensors))


@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has dropped it")
def test_jit_trace_refuses_to_fix_the_number_of_samples():
    with pytest.raises(RuntimeError, match="pass a positive sampling_ratio"):
        torch.jit.trace(LAYER, arguments([2, 3], 6, 7, 4))
