"""Run by record.py: two small detectors, with Paddle's rows for several batches.

Each takes a `gain` for each image, which scales the features. With 0 it finds nothing there.
"""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import inference, nn
from paddle.base.layer_helper import LayerHelper
from paddle.static import InputSpec
from paddle.vision import ops as vision

from models.live.export_cases import remove_call_stacks

SIDE, STRIDE, CLASSES = 16, 4, 2
GAINS = {"batch": [8, 0, 9], "nothing": [0, 0], "single": [-9]}
SPECS = [
    InputSpec([None, 3, SIDE, SIDE], "float32", "image"),
    InputSpec([None, 2], "float32", "size"),
    InputSpec([None, 1, 1, 1], "float32", "gain"),
]


class OneStage(nn.Layer):
    """Like PP-YOLO: a deformable convolution, a YOLO head and matrix NMS."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2D(3, 4, STRIDE, STRIDE)
        self.offsets = nn.Conv2D(4, 27, 1)
        self.deformed = vision.DeformConv2D(4, 4, 3, padding=1)
        self.head = nn.Conv2D(4, 5 + CLASSES, 1)

    def forward(self, image, size, gain):
        features = paddle.tanh(self.stem(image))
        offset, mask = paddle.split(self.offsets(features), [18, 9], 1)
        features = paddle.tanh(self.deformed(features, offset, F.sigmoid(mask)))
        head = self.head(features * gain) - 0.5
        boxes, scores = vision.yolo_box(head, size.astype("int32"), [9, 12], CLASSES, 0.4, STRIDE)
        return vision.matrix_nms(boxes, scores.transpose([0, 2, 1]), 0.1, 0.1, -1, 6, True, 2.0, -1)


def multiclass_nms(boxes, scores, counts=None, **changes):
    options = {"score_threshold": 0.5, "nms_top_k": -1, "keep_top_k": 5, "nms_threshold": 0.4}
    options |= {"normalized": True, "nms_eta": 1.0, "background_label": -1} | changes
    if paddle.__version__ != "2.6.2":
        rows, _, counts = paddle._C_ops.multiclass_nms3(boxes, scores, counts, *options.values())
        return rows, counts
    helper = LayerHelper("multiclass_nms3")
    rows = helper.create_variable_for_type_inference("float32")
    index = helper.create_variable_for_type_inference("int32")
    found = helper.create_variable_for_type_inference("int32")
    helper.append_op(
        type="multiclass_nms3",
        inputs={"BBoxes": boxes, "Scores": scores}
        | ({} if counts is None else {"RoisNum": counts}),
        outputs={"Out": rows, "Index": index, "NmsRoisNum": found},
        attrs=options,
    )
    return rows, found


class TwoStage(nn.Layer):
    """Like Faster R-CNN: it loops over the images, and gives a row of -1 if it finds nothing."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2D(3, 4, STRIDE, STRIDE)
        self.proposer = nn.Conv2D(4, 5, 1)
        self.classifier = nn.Linear(16, CLASSES)
        self.regressor = nn.Linear(16, 4 * CLASSES)

    def propose(self, image, features, size):
        anchors, variances = vision.prior_box(features, image, [7.0])
        head = self.proposer(features)
        scores, deltas = head[:, :1], head[:, 1:]
        all_rois, all_counts = [], []
        for i in range(paddle.shape(image)[0]):
            rois, _, _ = vision.generate_proposals(
                paddle.slice(scores, [0], [i], [i + 1]),
                paddle.slice(deltas, [0], [i], [i + 1]),
                paddle.slice(size, [0], [i], [i + 1]),
                anchors * SIDE,
                variances,
                12,
                6,
                return_rois_num=True,
            )
            all_rois.append(rois)
            # Paddle 3 declares the third result as floats, and then cannot join it.
            all_counts.append(paddle.shape(rois)[:1])
        return paddle.concat(all_rois), paddle.concat(all_counts).astype("int32")

    def before_nms(self, image, size, gain):
        features = paddle.tanh(self.stem(image))
        rois, counts = self.propose(image.detach(), features.detach(), size)
        levels, order, level_counts = vision.distribute_fpn_proposals(
            rois, 2, 3, 3, 7, rois_num=counts
        )
        fine = features * gain
        coarse = F.avg_pool2d(fine, 2)
        small = vision.roi_align(fine, levels[0], level_counts[0], 2, 1 / STRIDE, aligned=False)
        large = vision.roi_align(coarse, levels[1], level_counts[1], 2, 0.5 / STRIDE, aligned=False)
        pooled = paddle.gather(paddle.concat([small, large]), order.flatten()).reshape([-1, 16])
        offsets = self.regressor(pooled).reshape([-1, CLASSES, 4])
        boxes = vision.box_coder(rois, [0.1, 0.1, 0.2, 0.2], offsets, "decode_center_size", axis=1)
        return boxes, F.sigmoid(self.classifier(pooled) - 0.125), counts

    def forward(self, image, size, gain):
        boxes, scores, counts = self.before_nms(image, size, gain)
        rows, found = multiclass_nms(boxes, scores, counts)
        if paddle.shape(rows)[0] == 0:
            rows = paddle.full([1, 6], -1.0)
        return rows, found


def batch(gains):
    images = np.random.default_rng(len(gains)).normal(size=(len(gains), 3, SIDE, SIDE))
    arrays = {"image": images, "size": [[SIDE, SIDE - 2]] * len(gains)}
    arrays["gain"] = np.reshape(gains, (-1, 1, 1, 1))
    return {name: np.array(array, "float32") for name, array in arrays.items()}


def predict(folder, inputs):
    graph = folder / ("inference.pdmodel" if paddle.__version__ == "2.6.2" else "inference.json")
    config = inference.Config(str(graph), str(folder / "inference.pdiparams"))
    config.switch_ir_optim(False)
    config.disable_mkldnn()
    config.disable_glog_info()
    predictor = inference.create_predictor(config)
    for name, array in inputs.items():
        predictor.get_input_handle(name).copy_from_cpu(array)
    predictor.run()
    return [predictor.get_output_handle(n).copy_to_cpu() for n in predictor.get_output_names()]


def gradients_of_scores(model, inputs):
    """From Paddle's dynamic mode, under the keys that compare.py reads."""
    _, scores, _ = model.before_nms(*map(paddle.to_tensor, inputs.values()))
    upstream = paddle.rand(scores.shape)
    scores.backward(upstream)
    arrays = {"upstream 0": upstream.numpy()}
    for name, parameter in model.named_parameters():
        if name.startswith(("stem", "classifier")):
            arrays[f"weight {name}"] = parameter.numpy()
            arrays[f"gradient {name}"] = parameter.grad.numpy()
    return arrays


def record_detectors(root):
    for kind, folder in [(OneStage, root / "one_stage"), (TwoStage, root / "two_stage")]:
        paddle.seed(0)
        with paddle.utils.unique_name.guard():
            model = kind()
            model.eval()
            gradients = (
                gradients_of_scores(model, batch(GAINS["batch"])) if kind is TwoStage else {}
            )
            paddle.jit.save(model, str(folder / "inference"), SPECS)
        remove_call_stacks(folder / "inference.pdmodel")
        for run, gains in GAINS.items():
            inputs = batch(gains)
            arrays = {f"input {name}": array for name, array in inputs.items()}
            arrays |= {f"output {n}": array for n, array in enumerate(predict(folder, inputs))}
            np.savez(folder / f"{run}.npz", **arrays, **(gradients if run == "batch" else {}))
