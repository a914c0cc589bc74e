"""Run by record.py: models with nested blocks, and detectors whose graphs hold their class count.

Each has 4 classes, which is also a box's size and the width of its features.
"""

import paddle
import paddle.nn.functional as F
from paddle import nn

from models.recordings.detectors import multiclass_nms

CLASSES = WIDTH = 4


def conv_norm_relu(inputs, outputs, stride=1):
    conv = nn.Conv2D(inputs, outputs, 3, stride, 1, bias_attr=False)
    return nn.Sequential(conv, nn.BatchNorm2D(outputs), nn.ReLU())


class Gate(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc = nn.Conv2D(WIDTH, WIDTH, 1)

    def forward(self, x):
        return x * F.sigmoid(self.fc(F.adaptive_avg_pool2d(x, 1)))


class Residual(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2D(WIDTH, WIDTH, 3, padding=1)
        self.drop = nn.Dropout(0.5)
        self.gate = Gate()

    def forward(self, x):
        return F.relu(x + self.gate(self.drop(self.conv(x))))


class Backbone(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2D(3, WIDTH, 1), nn.Identity(), nn.Conv2D(WIDTH, WIDTH, 1))
        self.blocks = nn.LayerList([Residual() for _ in range(3)])

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = block(x)
        return x


class ResNet(nn.Layer):
    """Its `sides` are called far apart, and so are no block."""

    def __init__(self):
        super().__init__()
        self.sides = nn.LayerList([nn.Conv2D(3, 3, 1), nn.Conv2D(WIDTH, WIDTH, 1)])
        self.backbone = Backbone()
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, image):
        features = self.sides[1](self.backbone(self.sides[0](image)))
        return F.softmax(self.head(features.mean([2, 3])))


class Detr(nn.Layer):
    """It takes the best of all scores, and splits each index into a query and a class."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2D(3, WIDTH, 4, 4)
        self.scorer = nn.Linear(WIDTH, CLASSES)
        self.placer = nn.Linear(WIDTH, 4)

    def forward(self, image):
        queries = self.stem(image).flatten(2).transpose([0, 2, 1])
        scores, indices = F.sigmoid(self.scorer(queries)).flatten(1).topk(4)
        boxes = paddle.take_along_axis(self.placer(queries), (indices // CLASSES).unsqueeze(-1), 1)
        return indices % CLASSES, scores, boxes


class Ssd(nn.Layer):
    """Each cell has two priors, each of which has the classes and then a background."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2D(3, WIDTH, 4, 4)
        self.scorer = nn.Conv2D(WIDTH, 2 * (CLASSES + 1), 1)
        self.placer = nn.Conv2D(WIDTH, 2 * 4, 1)

    def forward(self, image):
        features = self.stem(image)
        logits = self.scorer(features).transpose([0, 2, 3, 1]).reshape([0, -1, CLASSES + 1])
        boxes = self.placer(features).transpose([0, 2, 3, 1]).reshape([0, -1, 4])
        scores = F.softmax(logits).transpose([0, 2, 1])[:, :-1]
        return multiclass_nms(boxes, scores, score_threshold=0.1)


class YoloeHead(nn.Layer):
    STRIDES, BINS = (16, 8), 6

    def __init__(self, width, classes):
        super().__init__()
        self.classes = classes
        self.pred_cls = nn.LayerList([nn.Conv2D(width, classes, 1) for _ in self.STRIDES])
        self.pred_reg = nn.LayerList([nn.Conv2D(width, 4 * self.BINS, 1) for _ in self.STRIDES])

    def forward(self, maps):
        all_boxes, all_scores = [], []
        for level, stride in enumerate(self.STRIDES):
            side = maps[level].shape[-1]
            scores = F.sigmoid(self.pred_cls[level](maps[level]))
            all_scores.append(scores.reshape([-1, self.classes, side * side]))
            logits = self.pred_reg[level](maps[level]).reshape([-1, 4, self.BINS, side * side])
            bins = paddle.arange(self.BINS, dtype="float32")
            reach = (F.softmax(logits.transpose([0, 3, 1, 2])) * bins).sum(-1)
            rows, columns = paddle.meshgrid(*[paddle.arange(side, dtype="float32") + 0.5] * 2)
            points = paddle.stack([columns, rows], -1).reshape([-1, 2])
            corners = [points - reach[:, :, :2], points + reach[:, :, 2:]]
            all_boxes.append(paddle.concat(corners, -1) * stride)
        return paddle.concat(all_boxes, 1), paddle.concat(all_scores, -1)


class Yoloe(nn.Layer):
    """It ends as PP-YOLOE does. With a larger width, it is the detector of the examples."""

    def __init__(self, width=WIDTH, classes=CLASSES):
        super().__init__()
        steps = [(3, width // 2, 2), (width // 2, width, 2), (width, width, 2), (width, width, 1)]
        self.fine = nn.Sequential(*(conv_norm_relu(*step) for step in steps))
        self.coarse = conv_norm_relu(width, width, 2)
        self.yolo_head = YoloeHead(width, classes)

    def forward(self, image, scale_factor):
        fine = self.fine(image)
        boxes, scores = self.yolo_head([self.coarse(fine), fine])
        boxes /= scale_factor.flip(1).tile([1, 2]).unsqueeze(1)
        return multiclass_nms(boxes, scores, score_threshold=0.3, keep_top_k=20)
