"""NMS in exported programs and in ONNX, on other inputs than the example.

An export takes seconds, so each one is replayed on many scenes.
"""

import pytest
import torch

import torch_paddle_ops as ops
from support.harness import kernels_run, needs_kernels
from support.nms_calls import random_polygons, with_special_values
from support.suites import run_python

pytestmark = needs_kernels  # to compare with; an export is the same without them

CLASSES = 3
DYNAMIC = torch.export.Dim.DYNAMIC
LIMITS = {"score_threshold": 0.125, "nms_top_k": 300, "keep_top_k": 20, "return_index": True}


class OneStage(torch.nn.Module):
    """Its boxes and scores are views of one tensor, as they are in a detector."""

    kernel = "multiclass_nms"
    dynamic_shapes = ({0: DYNAMIC, 1: DYNAMIC},)

    def arguments(self, head):
        return (head,)

    def forward(self, head):
        return ops.multiclass_nms(head[..., :4], head[..., 4:].mT, **LIMITS, nms_threshold=0.25)


class Matrix(OneStage):
    kernel = "matrix_nms"

    def forward(self, head):
        return ops.matrix_nms(head[..., :4], head[..., 4:].mT, **LIMITS, post_threshold=0.25)


class TwoStage(torch.nn.Module):
    """It has the options that ONNX's NonMaxSuppression lacks, and a threshold in a buffer."""

    kernel = "multiclass_nms"
    dynamic_shapes = ({0: DYNAMIC},) * 3

    def __init__(self):
        super().__init__()
        self.register_buffer("nms_threshold", torch.tensor(0.875))

    def arguments(self, head):
        images, rows = len(head), head.flatten(0, 1)
        bboxes = torch.stack([rows[:, :4].roll(label, 0) for label in range(CLASSES)], 1)
        owners = torch.randint(images, (len(rows),), device=head.device)
        return bboxes, rows[:, 4:].clone(), owners.bincount(minlength=images).int()

    def forward(self, bboxes, scores, rois_num):
        options = {"normalized": False, "nms_eta": 0.9375, "background_label": 1}
        return ops.multiclass_nms(
            bboxes, scores, **LIMITS, **options, nms_threshold=self.nms_threshold, rois_num=rois_num
        )


def random_head(images, boxes, spread=12, least_side=1):
    """Boxes on a grid and scores in eighths, so that ties abound."""
    corners = torch.randint(spread, (images, boxes, 2))
    sides = torch.randint(least_side, 9, (images, boxes, 2))
    scores = torch.randint(9, (images, boxes, CLASSES)) / 8
    return torch.cat([corners, corners + sides, scores], -1)


def scenes():
    yield random_head(1, 1)
    yield random_head(2, 0)
    yield torch.zeros(2, 9, 4 + CLASSES)  # nothing above the threshold
    yield random_head(5, 40)
    yield random_head(3, 500, spread=2)  # so crowded that the search takes several rounds
    yield random_head(1, 700, spread=200)
    for _ in range(8):
        yield random_head(3, 12, spread=3, least_side=-2)  # boxes that are empty or inverted
        yield with_special_values(random_head(3, 12))


def calls_and_results(model, device="cpu"):
    for head in scenes():
        arguments = model.arguments(head.to(device))
        with kernels_run(model.kernel):
            expected = model(*arguments)
        yield arguments, expected


LOAD_ALONE = """
import pathlib, sys, torch
for path in pathlib.Path(sys.argv[1]).glob("*.pt2"):
    program = torch.export.load(path).module()
    for arguments, expected in torch.load(path.with_suffix(".pt")):
        torch.testing.assert_close(program(*arguments), expected, rtol=0, atol=0, equal_nan=True)
    print(path.stem)
assert "torch_paddle_ops" not in sys.modules
"""


def test_export_loads_without_this_package(device, tmp_path):
    for kind, strict in [(OneStage, False), (Matrix, True), (TwoStage, True)]:
        model = kind().to(device)
        example = model.arguments(random_head(2, 50).to(device))
        program = torch.export.export(
            model, example, dynamic_shapes=model.dynamic_shapes, strict=strict
        )
        torch.export.save(program, tmp_path / f"{kind.__name__}.pt2")
        torch.save(list(calls_and_results(model, device)), tmp_path / f"{kind.__name__}.pt")
    loaded = run_python("-c", LOAD_ALONE, tmp_path).stdout.split()
    assert sorted(loaded) == ["Matrix", "OneStage", "TwoStage"]

    if device.type == "cpu":  # on CUDA, a failed assert ends the process
        bboxes, scores, rois_num = example
        with pytest.raises(RuntimeError, match="rois_num should hold counts that add up"):
            program.module()(bboxes, scores, rois_num - 1)


@pytest.mark.host
@pytest.mark.parametrize("kind", [OneStage, Matrix, TwoStage])
def test_onnx(kind, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, path = kind().eval(), tmp_path / "nms.onnx"
    example = model.arguments(random_head(2, 50))
    torch.onnx.export(model, example, path, dynamic_shapes=model.dynamic_shapes, verbose=False)
    assert (b"NonMaxSuppression" in path.read_bytes()) == (kind is OneStage)

    session = onnxruntime.InferenceSession(path)
    for arguments, expected in calls_and_results(model):
        ports = zip(session.get_inputs(), arguments, strict=True)
        outputs = session.run(None, {port.name: value.numpy() for port, value in ports})
        actual = tuple(map(torch.as_tensor, outputs))
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


class Polygons(torch.nn.Module):
    def forward(self, polygons, scores):
        return ops.multiclass_nms(polygons, scores, **LIMITS)


@pytest.mark.host
@pytest.mark.parametrize("tracer", ["compile", "onnx"])
def test_polygons(tracer):
    """ONNX goes through torch.export, and so tests that too."""
    example, other = [(random_polygons(2, 40, 4), torch.rand(2, CLASSES, 40)) for _ in range(2)]
    model = Polygons().eval()
    if tracer == "compile":
        traced = torch.compile(model, fullgraph=True, backend="aot_eager")
    else:
        pytest.importorskip("onnxruntime")
        traced = torch.onnx.export(model, example, verbose=False)
    torch.testing.assert_close(tuple(traced(*other)), model(*other))
