"""PaddleDetection's own loss of PP-YOLOE, from the copy that the Makefile installs."""

import importlib
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parent.parent / "build/paddledet/ppdet"
_PARTS = ("heads", "assigners", "backbones", "losses")
_FOLDERS = ("", "modeling", *(f"modeling/{name}" for name in _PARTS))


def module(name: str) -> Any:
    """One of ppdet.modeling. Its packages stay empty, since they import all of its dependencies."""
    if str(PACKAGE.parent) not in sys.path:
        sys.path.append(str(PACKAGE.parent))  # for six, which lies beside it
    for folder in _FOLDERS:
        package = types.ModuleType(".".join(("ppdet", *Path(folder).parts)))
        package.__path__ = [str(PACKAGE / folder)]
        sys.modules.setdefault(package.__name__, package)
    losses: Any = sys.modules["ppdet.modeling.losses"]
    losses.GIoULoss = importlib.import_module("ppdet.modeling.losses.iou_loss").GIoULoss
    return importlib.import_module(f"ppdet.modeling.{name}")


class Loss:
    """Takes what nn.PPYOLOELoss takes, as Paddle's tensors, and gives a dict of losses."""

    def __init__(self, classes: int, bins: int, strides: Sequence[int], **assigning: Any) -> None:
        self.head = module("heads.ppyoloe_head").PPYOLOEHead(
            in_channels=[1] * len(strides),
            num_classes=classes,
            fpn_strides=strides,
            reg_max=bins - 1,
            static_assigner_epoch=0,
            assigner=module("assigners.task_aligned_assigner").TaskAlignedAssigner(**assigning),
        )

    def __call__(self, class_maps: Any, box_maps: Any, labels: Any, boxes: Any, mask: Any) -> Any:
        paddle = importlib.import_module("paddle")
        grid = module("assigners.utils").generate_anchors_for_grid_cell
        scores = [paddle.nn.functional.sigmoid(each) for each in class_maps]
        predictions = [
            paddle.concat([each.flatten(2).transpose([0, 2, 1]) for each in maps], axis=1)
            for maps in (scores, box_maps)
        ]
        truth = {"gt_class": labels, "gt_bbox": boxes, "pad_gt_mask": mask, "epoch_id": 0}
        return self.head.get_loss([*predictions, *grid(class_maps, self.head.fpn_strides)], truth)
