"""Outputs that PaddleX cannot decode, or decodes wrongly, with values worked out by hand."""

import numpy as np
import pytest
import torch

from torch_paddle_ops.pipelines.steps.sample import Placement, Size
from torch_paddle_ops.pipelines.tasks.classification import ClassesAbove, ClassOrDefault, Features
from torch_paddle_ops.pipelines.tasks.detection import Boxes
from torch_paddle_ops.pipelines.tasks.picodet import PicoDetHead
from torch_paddle_ops.pipelines.tasks.segmentation import ClassMap
from torch_paddle_ops.pipelines.tasks.table import TableTokens
from torch_paddle_ops.pipelines.tasks.text_recognition import CtcText

# A picture of 100 x 40 that was halved, and then padded.
HALVED = Placement(Size(40, 100), Size(20, 50), (0.5, 0.5), Size(32, 64))


@pytest.fixture
def decode(device):
    def run(decoder, *outputs):
        (arrays,) = decoder.split([torch.as_tensor(each).to(device) for each in outputs], 1)
        return decoder.decode(arrays, HALVED)

    return run


def test_thresholds_of_classifiers(decode):
    scores = [[0.5, 0.75, 0.25]]
    assert decode(ClassesAbove(), scores).classes.tolist() == [1]
    assert decode(ClassesAbove(is_inclusive=True), scores).classes.tolist() == [1, 0]
    assert decode(ClassesAbove(None, {1: 0.8, 2: 0.1, "default": 0.9}), scores).labels == ["2"]
    assert decode(ClassOrDefault(None, 0.75, 2), scores).to_dict()["scores"] == [0.25]
    assert decode(ClassOrDefault(None, 0.7, 2), scores).labels == ["1"]
    assert decode(ClassOrDefault(("no", "yes"), 0.25), [[0.75, 0.25]]).labels == ["yes"]
    assert decode(ClassesAbove(("a", "b", "a"), {"a": 0.1, "b": 1}), scores).labels == ["a", "a"]
    assert decode(ClassesAbove(None, (0.1, 1, 0.3)), scores).labels == ["0"]
    with pytest.raises(ValueError, match="2 thresholds for 3 classes"):
        decode(ClassesAbove(None, (0.1, 1)), scores)
    assert decode(Features(), [[0.0, 0.0]]).features.tolist() == [0, 0]


def test_raw_picodet(decode):
    scores = [torch.zeros(1, 2 * 4, 2), torch.zeros(1, 1 * 2, 2)]
    bins = [torch.full((1, len(each[0]), 4, 3), -99.0) for each in scores]
    # The cell at (24, 8) reaches 1 cell left, a half up, 1 right and none down.
    scores[0][0, 1] = torch.tensor([0.3, 0.9])
    bins[0][0, 1, [0, 1, 1, 2, 3], [1, 0, 1, 1, 0]] = 0
    # The cell at (40, 8) has nearly the same box, and is suppressed.
    scores[0][0, 2, 1] = 0.8
    bins[0][0, 2, [0, 1, 1, 2, 3], [2, 0, 1, 0, 0]] = 0
    # The coarse cell at (48, 16) reaches 1 cell each way, past the picture's edges.
    scores[1][0, 1, 0] = 0.6
    bins[1][0, 1, :, 1] = 0
    outputs = [*scores, *(each.flatten(2) for each in bins)]
    decoder = Boxes(head=PicoDetHead((16, 32), 0.5))
    found = decode(decoder, *outputs)
    assert found.classes.tolist() == [0, 1]
    assert found.boxes.tolist() == [[32, 0, 100, 40], [16, 0, 80, 16]]
    assert len(decode(Boxes(threshold=0.2, head=decoder.head), *outputs).boxes) == 3
    assert (
        decode(Boxes(threshold=0.95, head=decoder.head), *(each * 0 for each in outputs)).labels
        == []
    )
    with pytest.raises(ValueError, match="stride 8 gives 32 cells"):
        decode(Boxes(head=PicoDetHead((8, 16), 0.5)), *outputs)


def test_rows_of_paddle_1(decode):
    found = decode(Boxes(are_fractions=True), [[1, 0.9, 0.25, 0.5, 0.5, 2]])
    assert found.boxes.tolist() == [[25, 20, 50, 40]]
    assert decode(Boxes(), [[-1.0]]).boxes.shape == (0, 4)


def test_masks_stay_with_their_boxes(decode):
    rows = [[0, 0.9, 200, 0, 300, 9], [1, 0.8, 0, 0, 9, 9], [-1, 0.9, 0, 0, 9, 9]]
    masks = torch.zeros(3, 41, 99, dtype=torch.int32)
    masks[1, 2:4, 0] = 1
    found = decode(Boxes(), rows, [3], masks)
    assert found.classes.tolist() == [1] and found.masks.shape == (1, 40, 100)
    assert found.to_dict()["masks"] == [{"size": [40, 100], "counts": [2, 2, 3996]}]


def test_masks_without_boxes(decode):
    masks = torch.zeros(2, 40, 100, dtype=torch.uint8)
    masks[:, 5:10, 20:50] = 1
    found = decode(Boxes(("a", "b")), [2], [0, 1], [0.1, 0.9], masks)
    assert (found.labels, found.boxes.tolist()) == (["b"], [[20, 5, 50, 10]])


def test_photograph_of_the_page_is_no_image_on_it(decode):
    whole, part = [0, 0.9, 0, 0, 90, 40], [0, 0.9, 0, 0, 80, 40]
    assert len(decode(Boxes(("image",)), [whole, part]).boxes) == 1
    assert len(decode(Boxes(("image",)), [whole, whole]).boxes) == 2


def test_class_past_the_labels_is_an_error(decode):
    with pytest.raises(ValueError, match="class 2, but there are only 2 labels"):
        decode(Boxes(("a", "b")), [[2, 0.9, 0, 0, 9, 9]])
    with pytest.raises(ValueError, match="class 2, but there are only 2 labels"):
        decode(ClassMap(("a", "b")), torch.full((1, 32, 64), 2))


@pytest.mark.parametrize("shape", [(1, 8, 16), (1, 1, 8, 16), (1, 8, 16, 1)], ids=str)
def test_maps_of_classes(shape, decode):
    classes = torch.full((8, 16), 7)
    classes[:5, :12] = torch.arange(12) // 6
    mask = decode(ClassMap(), classes.reshape(shape)).mask
    assert torch.equal(mask, (torch.arange(100) // 50).expand(40, 100))


def test_one_map_of_scores_is_refused(decode):
    with pytest.raises(ValueError, match="two classes or more"):
        decode(ClassMap(), torch.rand(1, 1, 32, 64))


def test_ctc(decode):
    best = torch.tensor([0.9, 0.5, 0.6, 0.7, 0.8, 0.9, 0.9])
    probabilities = torch.eye(4)[[1, 1, 0, 1, 3, 2, 2]] * best[:, None]
    found = decode(CtcText(("a", "b")), probabilities[None])
    assert (found.text, found.score) == ("aa b", pytest.approx(np.mean([0.9, 0.7, 0.8, 0.9])))
    assert decode(CtcText(("a", "b", " ")), probabilities[None]).text == "aa b"
    assert decode(CtcText(("a", "b", "c"), append_space=False), probabilities[None]).text == "aacb"
    assert decode(CtcText(("a", "b")), torch.eye(4)[None, :1]).to_dict() == {"text": "", "score": 0}


def test_table_with_upright_boxes_and_its_outputs_swapped(decode):
    probabilities = torch.eye(5)[None, [4, 1, 3, 2, 4, 3]]
    boxes = torch.tensor([0.25, 0.5, 0.5, 0.75]).expand(1, 6, 4)
    found = decode(TableTokens(("<tr>", "</tr>", "<td></td>"), False), probabilities, boxes)
    assert found.html == "<html><body><table><tr><td></td></tr></table></body></html>"
    assert found.cells.tolist() == [[[25, 20], [50, 20], [50, 30], [25, 30]]]
